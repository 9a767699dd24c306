//! The one thread that changes state: events, a scheduling pass, one sync, and only then replies and orders.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Context;
use berth_cluster::Cluster;
use berth_model::{Change, Cycles, JobFilter, JobId, Refusal, Span, Timestamp};
use berth_proto::socket;
use berth_store::{Reader, Store};
use tokio::sync::{oneshot, watch};

use crate::leases::Leases;
use crate::links::Links;
use crate::now;
use crate::watchers::Watchers;

/// Bounds how long the first event of a batch waits for its reply.
const LARGEST_BATCH: usize = 4096;
const SWEEP_INTERVAL: Span = Span::from_seconds(60);

/// Far longer than any command goes on trying.
const RECEIPT_AGE: Span = Span::from_minutes(10);

type Reply = Box<dyn FnOnce() + Send>;
type Event = Box<dyn FnOnce(&mut Writer) -> Reply + Send>;

pub struct Writer {
    pub cluster: Cluster,
    pub store: Store,
    pub history: Reader,
    pub links: Links,
    pub watchers: Watchers,
    pub leases: Leases,
    pub now: Timestamp,
    next_sweep: Timestamp,
}

/// The state as it is on disk.
#[derive(Clone)]
pub struct Snapshot {
    pub cluster: Cluster,
    pub version: u64,
    /// Records from this id on are newer than the snapshot.
    pub next_job_id: JobId,
    pub passes: Cycles,
    pub commits: Cycles,
}

#[derive(Clone)]
pub struct Handle {
    events: mpsc::Sender<Event>,
    config_source: berth_config::Source,
    pub(crate) snapshots: watch::Receiver<Arc<Snapshot>>,
}

pub fn spawn(
    cluster: Cluster,
    store: Store,
    config_source: berth_config::Source,
) -> anyhow::Result<(Handle, oneshot::Receiver<anyhow::Error>)> {
    let (passes, commits) = Default::default();
    let first = Snapshot { cluster: cluster.clone(), version: 0, next_job_id: JobId(u32::MAX), passes, commits };
    let ((events, inbox), (publisher, snapshots), (fail, failure)) =
        (mpsc::channel(), watch::channel(Arc::new(first)), oneshot::channel());
    let (history, now) = (store.reader(), now());
    let (leases, watchers) = (Leases::new(&cluster, now), Watchers::default());
    let writer = Writer { cluster, store, history, links: Links::default(), watchers, leases, now, next_sweep: now };
    std::thread::Builder::new()
        .name("writer".into())
        .spawn(move || writer.run(&inbox, &publisher).map_err(|error| fail.send(error)))?;
    Ok((Handle { events, config_source, snapshots }, failure))
}

impl Writer {
    fn run(mut self, inbox: &mpsc::Receiver<Event>, publisher: &watch::Sender<Arc<Snapshot>>) -> anyhow::Result<()> {
        let Snapshot { mut version, mut next_job_id, mut passes, mut commits, .. } = **publisher.borrow();
        let mut unlaunched = Vec::new();
        loop {
            let alarm =
                self.cluster.next_alarm().into_iter().chain(self.leases.next_expiry()).fold(self.next_sweep, Ord::min);
            let wait = if unlaunched.is_empty() { alarm - now() } else { Span::ZERO };
            let first = match inbox.recv_timeout(wait.duration()) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
                received => received.ok(),
            };
            self.now = now();
            for (node, report) in unlaunched {
                self.cluster.step_ended(&node, report, self.now);
            }
            let events = first.into_iter().chain(inbox.try_iter().take(LARGEST_BATCH));
            let replies: Vec<Reply> = events.map(|event| event(&mut self)).collect();
            self.tidy().context("cannot read the store")?;

            let began = Instant::now();
            self.cluster.schedule(self.now);
            passes.record(began.elapsed());
            let (effects, began) = (self.cluster.take_effects(), Instant::now());
            if self.store.commit(&effects.changes, self.now).context("cannot write to the store")? {
                commits.record(began.elapsed());
            }

            for change in &effects.changes {
                if let Change::NextJobId(id) = change {
                    next_job_id = *id;
                }
            }
            version += 1;
            let old = publisher.send_replace(Arc::new(Snapshot {
                cluster: self.cluster.clone(),
                version,
                next_job_id,
                passes,
                commits,
            }));
            unlaunched = self.links.send(effects.orders, &self.history);
            replies.into_iter().for_each(|reply| reply());
            self.watchers.tell(&effects.changes, &self.cluster, &self.history);
            drop(old);
        }
    }

    fn tidy(&mut self) -> Result<(), berth_store::StoreError> {
        for job in self.leases.take_expired(self.now) {
            self.cluster.abandon(job, self.now);
        }
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_INTERVAL;
            let (everything, kept_since) =
                (JobFilter::default(), self.now - self.cluster.config().min_job_age - SWEEP_INTERVAL);
            self.store.sweep_blobs(self.cluster.jobs(&everything).filter_map(|job| job.spec.batch), kept_since);
            self.store.sweep_receipts(self.now - RECEIPT_AGE)?;
            if let Some(age) = self.cluster.config().purge_after
                && self.store.purge_history(self.now - age)?
            {
                self.next_sweep = self.now + Span::from_seconds(1);
            }
        }
        Ok(())
    }
}

impl Handle {
    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Gives the event's result once its changes are on disk.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        event: impl FnOnce(&mut Writer) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.events.send(Box::new(|writer| {
            let result = event(writer);
            Box::new(|| drop(sender.send(result)))
        }));
        receiver.await.map_err(|_| socket::unreachable("it is shutting down"))?
    }

    pub(crate) fn tell(&self, event: impl FnOnce(&mut Writer) + Send + 'static) {
        let _ = self.events.send(Box::new(|writer| {
            event(writer);
            Box::new(|| ())
        }));
    }

    pub fn live_jobs(&self) -> u64 {
        let counts = self.snapshot().cluster.statistics();
        counts.pending + counts.running
    }

    /// Returns once the event loop has been round.
    pub async fn ping(&self) -> Result<(), Refusal> {
        self.ask(|_| Ok(())).await
    }

    /// Reads the config again. If it is faulty, the old one stays.
    pub async fn reconfigure(&self) -> Result<(), Refusal> {
        let config = self.config_source.load();
        let config = config.map_err(|error| berth_model::invalid!("{error}. The old config stays in force"))?;
        self.ask(move |writer| {
            let (old, new) = (&writer.cluster.config().access, &config.access);
            let same = (old.listen, old.node_timeout) == (new.listen, new.node_timeout);
            berth_model::require!(
                same,
                "to change listen or slurmd_timeout, restart the controller. The old config stays in force"
            );
            writer.cluster.reconfigure(config);
            Ok(())
        })
        .await
    }

    /// Waits for a state, as it is on disk, that meets the condition.
    pub async fn wait_until(&self, condition: impl Fn(&Cluster) -> bool) {
        let _ = self.snapshots.clone().wait_for(|snapshot| condition(&snapshot.cluster)).await;
    }
}
