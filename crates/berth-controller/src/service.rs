//! The calls that commands make.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use berth_cluster::explain_ended;
use berth_model::{
    History, JobAction, JobFilter, JobId, JobQuery, JobRef, JobState, Refusal, Statistics, Timestamp, invalid,
};
use berth_proto::pb::controller_server::Controller;
use berth_proto::{Wire, pb, to_status};
use berth_store::Reader;
use itertools::Itertools;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status};

use crate::callers::{Callers, Role, Visitor};
use crate::listing::{self, Listing};
use crate::planner::Planner;
use crate::writer::Handle;
use crate::{now, submissions};

const BATCH: usize = 256;

type Reply<P> = Result<Response<P>, Status>;
type Stream<P> = ReceiverStream<Result<P, Status>>;

pub struct Service {
    pub writer: Handle,
    pub history: Reader,
    pub callers: Arc<Callers>,
    pub planner: Planner,
    pub dir: PathBuf,
}

/// Produces messages on a thread of its own, no faster than the caller reads them.
fn stream<P: Send + 'static>(
    produce: impl FnOnce(&dyn Fn(P) -> bool) -> Result<(), Refusal> + Send + 'static,
) -> Stream<P> {
    let (sender, receiver) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        produce(&|message| sender.blocking_send(Ok(message)).is_ok())
            .map_err(|refusal| sender.blocking_send(Err(to_status(refusal))).is_ok())
    });
    ReceiverStream::new(receiver)
}

pub async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| invalid!("{error}"))?
}

impl Service {
    /// Every call goes through here, so that none is served before its caller is known.
    async fn answer<Q, P, F: Future<Output = Result<P, Refusal>>>(
        &self,
        request: Request<Q>,
        needs: Role,
        serve: impl FnOnce(Visitor, Q) -> F,
    ) -> Reply<P> {
        let (visitor, delay) =
            self.callers.admit(&request, needs, &self.writer.snapshot().cluster.config().access).map_err(to_status)?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        serve(visitor, request.into_inner()).await.map(Response::new).map_err(to_status)
    }

    async fn explanations(&self, reference: JobRef) -> Result<pb::Explanations, Refusal> {
        const MOST: usize = 20;
        let (snapshot, history) = (self.writer.snapshot(), self.history.clone());
        let is_pending = snapshot.cluster.named(&reference).any(|job| job.state == JobState::Pending);
        let plan = if is_pending { self.planner.plan(snapshot.clone()).await.plan } else { Arc::default() };
        aside(move || {
            let cluster = &snapshot.cluster;
            let live = cluster.named(&reference).sorted_by_key(|job| job.state).take(MOST + 1);
            let mut items = live.map(|job| cluster.explain(job, &plan, now())).collect_vec();
            if items.is_empty() {
                let worst_first =
                    history.ended(&reference)?.into_iter().sorted_by_key(|job| job.state == JobState::Completed);
                items.extend(worst_first.take(MOST + 1).map(|job| explain_ended(&job)));
            }
            if let Some(more) = items.get_mut(MOST) {
                let summary = format!("Any further tasks are left out. Ask about one as in: berth why {}", more.job);
                more.summary = format!("{} {summary}", more.summary);
            }
            if items.is_empty() {
                Err(Refusal::unknown_job(reference.id))
            } else {
                Ok(pb::Explanations { items: items.pack() })
            }
        })
        .await
    }
}

#[tonic::async_trait]
impl Controller for Service {
    type WatchStream = UnboundedReceiverStream<Result<pb::JobViews, Status>>;
    type ListJobsStream = Stream<pb::JobViews>;
    type ListSlotsStream = Stream<pb::Slots>;
    type BackupStream = Stream<pb::Chunk>;

    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Reply<pb::Receipt> {
        self.answer(request, Role::User, async |caller, request| {
            Ok(self.queue(caller, Wire::unpack(request)?).await?.pack())
        })
        .await
    }

    async fn watch(&self, request: Request<pb::WatchRequest>) -> Reply<Self::WatchStream> {
        self.answer(request, Role::User, async |Visitor { caller, via }, pb::WatchRequest { job, holds }| {
            let (job, (watcher, news)) = (JobId(job), mpsc::unbounded_channel());
            if let Some(held) = self.writer.snapshot().cluster.job(job).filter(|_| holds) {
                caller.check_owner(held)?;
                tokio::spawn(submissions::hold(self.writer.clone(), job, watcher.clone(), via.map(|(node, _)| node)));
            }
            self.writer.tell(move |writer| writer.watchers.add(job, watcher));
            Ok(UnboundedReceiverStream::new(news))
        })
        .await
    }

    async fn start_step(&self, request: Request<pb::StartStepRequest>) -> Reply<pb::Step> {
        self.answer(request, Role::User, |caller, request| self.run_step(caller, request)).await
    }

    async fn act(&self, request: Request<pb::ActRequest>) -> Reply<pb::Refusals> {
        self.answer(request, Role::User, async |Visitor { caller, .. }, request| {
            let (filter, action) = (JobFilter::unpack(request.filter)?, JobAction::unpack(request.action)?);
            let refusals = self
                .writer
                .ask(move |writer| Ok(writer.cluster.act(&caller, &filter, &action, &writer.history, writer.now)));
            Ok(pb::Refusals { items: refusals.await?.pack() })
        })
        .await
    }

    async fn list_jobs(&self, request: Request<pb::JobQuery>) -> Reply<Self::ListJobsStream> {
        self.answer(request, Role::Reader, async |_, query| {
            let (query, snapshot) = (JobQuery::unpack(query)?, self.writer.snapshot());
            let waits =
                query.with_plan && snapshot.cluster.jobs(&query.filter).any(|job| job.state == JobState::Pending);
            let plan = if waits { Some(self.planner.plan(snapshot.clone()).await.plan) } else { None };
            let usage = if query.with_usage {
                listing::measure(&self.writer, &snapshot, &query).await?
            } else {
                Default::default()
            };
            let listing = Listing { query, snapshot, history: self.history.clone(), plan, usage };
            Ok(stream(move |send| {
                for views in &listing.views(now())?.chunks(BATCH) {
                    if !send(pb::JobViews {
                        items: views.map_ok(|view| view.pack()).try_collect()?,
                        ..Default::default()
                    }) {
                        break;
                    }
                }
                Ok(())
            }))
        })
        .await
    }

    async fn read_script(&self, request: Request<pb::JobRef>) -> Reply<pb::Script> {
        self.answer(request, Role::User, async |Visitor { caller, .. }, reference| {
            let reference = JobRef::unpack(reference)?;
            let live = self.writer.snapshot().cluster.named(&reference).next().cloned();
            let job = match live {
                Some(job) => job,
                None => self.history.ended(&reference)?.pop().ok_or_else(|| Refusal::unknown_job(reference.id))?.into(),
            };
            caller.check_owner(&job)?;
            let text = job.spec.batch.map(|files| self.history.blob(files.script)).transpose()?.flatten();
            Ok(pb::Script {
                text: text.ok_or_else(|| invalid!("job {reference} has no script, or it ended too long ago"))?,
            })
        })
        .await
    }

    async fn explain(&self, request: Request<pb::JobRef>) -> Reply<pb::Explanations> {
        self.answer(request, Role::Reader, async |_, reference| self.explanations(Wire::unpack(reference)?).await).await
    }

    async fn list_slots(&self, request: Request<pb::SlotQuery>) -> Reply<Self::ListSlotsStream> {
        self.answer(request, Role::Reader, async |_, query| {
            let snapshot = self.writer.snapshot();
            let plan = self.planner.plan(snapshot.clone()).await.plan;
            Ok(stream(move |send| {
                let batches = snapshot.cluster.slots(&plan, Timestamp(query.until), now()).chunks(BATCH);
                batches.into_iter().all(|slots| send(pb::Slots { items: slots.map(|slot| slot.pack()).collect() }));
                Ok(())
            }))
        })
        .await
    }

    async fn show_cluster(&self, request: Request<pb::Nothing>) -> Reply<pb::ClusterView> {
        let snapshot = self.writer.snapshot();
        self.answer(request, Role::Reader, |_, _| aside(move || Ok(snapshot.cluster.view().pack()))).await
    }

    async fn show_statistics(&self, request: Request<pb::Nothing>) -> Reply<pb::Statistics> {
        self.answer(request, Role::Reader, async |_, _| {
            let snapshot = self.writer.snapshot();
            let planned = self.planner.plan(snapshot.clone()).await;
            let (passes, commits, last_plan_depth) =
                (snapshot.passes, snapshot.commits, planned.plan.jobs.len() as u64);
            Ok(Statistics { passes, commits, plans: planned.cycles, last_plan_depth, ..snapshot.cluster.statistics() }
                .pack())
        })
        .await
    }

    async fn update_nodes(&self, request: Request<pb::NodeUpdate>) -> Reply<pb::Nothing> {
        self.answer(request, Role::Admin, |Visitor { caller, .. }, update| {
            self.writer.ask(move |writer| {
                writer.cluster.update_nodes(&caller, &Wire::unpack(update)?, writer.now).map(|()| pb::Nothing {})
            })
        })
        .await
    }

    async fn update_partition(&self, request: Request<pb::PartitionUpdate>) -> Reply<pb::Nothing> {
        self.answer(request, Role::Admin, |Visitor { caller, .. }, update| {
            self.writer.ask(move |writer| {
                writer.cluster.update_partition(&caller, Wire::unpack(update)?).map(|()| pb::Nothing {})
            })
        })
        .await
    }

    async fn reconfigure(&self, request: Request<pb::Nothing>) -> Reply<pb::Nothing> {
        self.answer(request, Role::Admin, async |_, _| self.writer.reconfigure().await.map(|()| pb::Nothing {})).await
    }

    async fn revoke(&self, request: Request<pb::NodeName>) -> Reply<pb::Nothing> {
        self.answer(request, Role::Admin, async |_, pb::NodeName { name }| {
            self.callers.authority()?.revoke(&name).map_err(|error| invalid!("{error}"))?;
            let farewell = to_status(Refusal::denied(format!("node {name} has been revoked: it must join again")));
            self.writer
                .ask(move |writer| {
                    writer.cluster.forget_node(&name.as_str().into());
                    Ok(writer.links.nodes.get(&*name).map(|link| link.send(Err(farewell)).is_ok()))
                })
                .await?;
            Ok(pb::Nothing {})
        })
        .await
    }

    async fn backup(&self, request: Request<pb::Nothing>) -> Reply<Self::BackupStream> {
        self.answer(request, Role::Admin, async |_, _| {
            let failed = |error: std::io::Error| invalid!("the controller cannot write a copy of its store: {error}");
            // Through a file, so that the writer does not wait for the caller.
            let mut copy = tempfile::tempfile_in(&self.dir).map_err(failed)?;
            let mut sink = std::io::BufWriter::new(copy.try_clone().map_err(failed)?);
            self.writer
                .ask(move |writer| {
                    writer.store.back_up(&mut sink).map_err(|error| invalid!("the backup failed: {error}"))
                })
                .await?;
            Ok(stream(move |send| {
                copy.rewind().map_err(failed)?;
                loop {
                    let mut data = Vec::new();
                    if (&mut copy).take(1 << 20).read_to_end(&mut data).map_err(failed)? == 0
                        || !send(pb::Chunk { data })
                    {
                        return Ok(());
                    }
                }
            }))
        })
        .await
    }
}
