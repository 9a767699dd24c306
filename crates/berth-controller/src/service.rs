//! The calls that commands make.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::explain_ended;
use berth_model::{
    BatchFiles, Caller, History, JobAction, JobFilter, JobId, JobQuery, JobRef, JobState, JobView, Mebibytes, Receipt,
    Refusal, RefusalKind, Statistics, StepProgram, StepRequest, SubmitRequest, Timestamp, invalid, limits, require,
};
use berth_proto::pb::controller_server::Controller;
use berth_proto::{Message, Wire, pb, to_status};
use berth_store::{Reader, blob_id};
use itertools::Itertools;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status};

use crate::callers::Callers;
use crate::listing::{self, Listing};
use crate::now;
use crate::planner::Planner;
use crate::writer::Handle;

const BATCH: usize = 256;

type Reply<P> = Result<Response<P>, Status>;
type Stream<P> = ReceiverStream<Result<P, Status>>;

pub struct Service {
    pub writer: Handle,
    pub history: Reader,
    pub callers: Callers,
    pub planner: Planner,
    pub config_file: Option<PathBuf>,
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

async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T, Refusal> + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|error| invalid!("{error}"))?
}

fn check_owner(caller: &Caller, job: &berth_model::Job) -> Result<(), Refusal> {
    let allowed = caller.is_admin || caller.user.uid == job.spec.user.uid;
    if allowed {
        Ok(())
    } else {
        Err(Refusal::denied(format!("job {} belongs to {}", job.label(), job.spec.user.name)))
    }
}

impl Service {
    /// Every call goes through here, so that none is served before its caller is known.
    async fn answer<Q, P, F: Future<Output = Result<P, Refusal>>>(
        &self,
        request: Request<Q>,
        serve: impl FnOnce(Caller, Q) -> F,
    ) -> Reply<P> {
        let caller = self.callers.of(&request).map_err(to_status)?;
        serve(caller, request.into_inner()).await.map(Response::new).map_err(to_status)
    }

    async fn queue(&self, caller: Caller, request: SubmitRequest) -> Result<Receipt, Refusal> {
        let SubmitRequest { mut submission, script, context, test_only } = request;
        context.check_size()?;
        let most = Mebibytes(limits::SCRIPT_BYTES as u64 >> 20);
        require!(
            script.as_ref().is_none_or(|script| script.len() <= limits::SCRIPT_BYTES),
            "a script has {most} at most"
        );
        let blobs = script.map(|script| [script, context.to_bytes()].map(|bytes| (blob_id(&bytes), bytes)));
        let mut files = blobs.as_ref().map(|[script, context]| BatchFiles { script: script.0, context: context.0 });
        submission.components.iter_mut().for_each(|spec| spec.batch = files.take());

        let (snapshot, history) = (self.writer.snapshot(), self.history.clone());
        let cluster_name = snapshot.cluster.config().cluster_name.clone();
        if test_only {
            let (job, planned) =
                aside(move || snapshot.cluster.test_submission(&caller, submission, &history, now())).await?;
            return Ok(Receipt {
                job: job.id,
                cluster_name,
                trial: Some(JobView { reason: job.reason, job, planned, ended_steps: Vec::new() }),
            });
        }
        let job = self.writer.ask(move |writer| {
            let job = writer.cluster.submit(&caller, submission, &writer.history, writer.now)?;
            match blobs {
                Some(blobs) => blobs.into_iter().for_each(|(id, bytes)| writer.store.add_blob(id, bytes, writer.now)),
                None => writer.watchers.await_holder(job, writer.now),
            }
            Ok(job)
        });
        Ok(Receipt { job: job.await?, cluster_name, trial: None })
    }

    async fn run_step(&self, caller: Caller, request: pb::StartStepRequest) -> Result<pb::Step, Refusal> {
        let (wish, program) =
            (Arc::<StepRequest>::unpack(request.request)?, Arc::<StepProgram>::unpack(request.program)?);
        program.context.check_size()?;
        loop {
            let record = |cluster: &berth_cluster::Cluster| cluster.job(wish.job).cloned();
            let before = record(&self.writer.snapshot().cluster);
            let (caller, own_wish, program) = (caller.clone(), wish.clone(), program.clone());
            match self
                .writer
                .ask(move |writer| writer.cluster.start_step(&caller, &own_wish, program, writer.now))
                .await
            {
                Err(refusal) if refusal.kind == RefusalKind::Busy && request.wait => {}
                started => return started.map(|step| step.pack()),
            }
            // A node that comes back does not change the job, so that is tried for now and then.
            let changed = self
                .writer
                .wait_until(|cluster| record(cluster).zip(before.as_ref()).is_none_or(|(a, b)| !Arc::ptr_eq(&a, b)));
            let _ = tokio::time::timeout(Duration::from_secs(1), changed).await;
        }
    }

    async fn explanations(&self, reference: JobRef) -> Result<pb::Explanations, Refusal> {
        const MOST: usize = 20;
        let (snapshot, history) = (self.writer.snapshot(), self.history.clone());
        let is_pending = snapshot.cluster.named(&reference).any(|job| job.state == JobState::Pending);
        let plan = if is_pending { self.planner.plan(snapshot.clone()).await.plan } else { Arc::default() };
        aside(move || {
            let cluster = &snapshot.cluster;
            let live = cluster.named(&reference).sorted_by_key(|job| job.state).take(MOST);
            let mut items = live.map(|job| cluster.explain(job, &plan, now())).collect_vec();
            if items.is_empty() {
                let worst_first =
                    history.ended(&reference)?.into_iter().sorted_by_key(|job| job.state == JobState::Completed);
                items.extend(worst_first.take(MOST).map(|job| explain_ended(&job)));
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

    async fn submit(&self, request: Request<pb::SubmitRequest>) -> Reply<pb::Receipt> {
        self.answer(request, async |caller, request| Ok(self.queue(caller, Wire::unpack(request)?).await?.pack())).await
    }

    async fn watch(&self, request: Request<pb::WatchRequest>) -> Reply<Self::WatchStream> {
        self.answer(request, async |caller, pb::WatchRequest { job, holds }| {
            let (job, (watcher, news)) = (JobId(job), mpsc::unbounded_channel());
            if let Some(held) = self.writer.snapshot().cluster.job(job).filter(|_| holds) {
                check_owner(&caller, held)?;
                let (writer, watcher) = (self.writer.clone(), watcher.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        () = watcher.closed() => writer.tell(move |writer| writer.cluster.abandon(job, writer.now)),
                        () = writer.wait_until(|cluster| cluster.job(job).is_none()) => {}
                    }
                });
            }
            self.writer.tell(move |writer| writer.watchers.add(job, watcher, holds));
            Ok(UnboundedReceiverStream::new(news))
        })
        .await
    }

    async fn start_step(&self, request: Request<pb::StartStepRequest>) -> Reply<pb::Step> {
        self.answer(request, |caller, request| self.run_step(caller, request)).await
    }

    async fn act(&self, request: Request<pb::ActRequest>) -> Reply<pb::Refusals> {
        self.answer(request, async |caller, request| {
            let (filter, action) = (JobFilter::unpack(request.filter)?, JobAction::unpack(request.action)?);
            let refusals = self
                .writer
                .ask(move |writer| Ok(writer.cluster.act(&caller, &filter, &action, &writer.history, writer.now)));
            Ok(pb::Refusals { items: refusals.await?.pack() })
        })
        .await
    }

    async fn list_jobs(&self, request: Request<pb::JobQuery>) -> Reply<Self::ListJobsStream> {
        self.answer(request, async |_, query| {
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
        self.answer(request, async |caller, reference| {
            let reference = JobRef::unpack(reference)?;
            let live = self.writer.snapshot().cluster.named(&reference).next().cloned();
            let job = match live {
                Some(job) => job,
                None => self.history.ended(&reference)?.pop().ok_or_else(|| Refusal::unknown_job(reference.id))?.into(),
            };
            check_owner(&caller, &job)?;
            let text = job.spec.batch.map(|files| self.history.blob(files.script)).transpose()?.flatten();
            Ok(pb::Script {
                text: text.ok_or_else(|| invalid!("job {reference} has no script, or it ended too long ago"))?,
            })
        })
        .await
    }

    async fn explain(&self, request: Request<pb::JobRef>) -> Reply<pb::Explanations> {
        self.answer(request, async |_, reference| self.explanations(Wire::unpack(reference)?).await).await
    }

    async fn list_slots(&self, request: Request<pb::SlotQuery>) -> Reply<Self::ListSlotsStream> {
        self.answer(request, async |_, query| {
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
        self.answer(request, |_, _| aside(move || Ok(snapshot.cluster.view().pack()))).await
    }

    async fn show_statistics(&self, request: Request<pb::Nothing>) -> Reply<pb::Statistics> {
        self.answer(request, async |_, _| {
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
        self.answer(request, |caller, update| {
            self.writer.ask(move |writer| {
                writer.cluster.update_nodes(&caller, &Wire::unpack(update)?, writer.now).map(|()| pb::Nothing {})
            })
        })
        .await
    }

    async fn update_partition(&self, request: Request<pb::PartitionUpdate>) -> Reply<pb::Nothing> {
        self.answer(request, |caller, update| {
            self.writer.ask(move |writer| {
                writer.cluster.update_partition(&caller, Wire::unpack(update)?).map(|()| pb::Nothing {})
            })
        })
        .await
    }

    async fn reconfigure(&self, request: Request<pb::Nothing>) -> Reply<pb::Nothing> {
        self.answer(request, async |caller, _| {
            if !caller.is_admin {
                return Err(Refusal::denied("only an admin can reconfigure"));
            }
            let config = self.config_file.as_deref().map(berth_config::load).transpose();
            let config =
                config.map_err(|error| invalid!("{error}. The old config stays in force"))?.unwrap_or_default();
            self.writer
                .ask(move |writer| {
                    writer.cluster.reconfigure(config);
                    Ok(pb::Nothing {})
                })
                .await
        })
        .await
    }
}
