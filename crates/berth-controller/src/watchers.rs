//! Commands that wait on a job, and the lease by which srun or salloc holds an allocation.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_cluster::Cluster;
use berth_model::{Change, History, Job, JobFilter, JobId, JobState, JobView, Refusal, Span, Timestamp};
use berth_proto::{Wire, pb, to_status};
use berth_store::Reader;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

/// How long an allocation waits for its holder to come back after the controller restarts.
const GRACE: Span = Span::from_seconds(60);

pub type Watcher = UnboundedSender<Result<pb::JobViews, Status>>;

#[derive(Default)]
pub struct Watchers {
    by_job: HashMap<JobId, Vec<Watcher>>,
    /// They hear nothing until the batch that they came in is on disk.
    new: Vec<(JobId, Watcher)>,
    unheld: HashMap<JobId, Timestamp>,
}

fn message(cluster: &Cluster, jobs: impl IntoIterator<Item = Arc<Job>>) -> pb::JobViews {
    let view = |job: Arc<Job>| JobView { reason: job.reason, job, planned: None, ended_steps: Vec::new() }.pack();
    pb::JobViews { items: jobs.into_iter().map(view).collect(), cluster_name: cluster.config().cluster_name.clone() }
}

fn present_state(id: JobId, cluster: &Cluster, history: &Reader) -> Result<pb::JobViews, Refusal> {
    let ended = history.ended(&id.into())?.into_iter().filter(|job| cluster.job(job.id).is_none()).map(Arc::new);
    let state = message(cluster, cluster.named(&id.into()).cloned().chain(ended));
    if state.items.is_empty() { Err(Refusal::unknown_job(id)) } else { Ok(state) }
}

impl Watchers {
    pub fn new(cluster: &Cluster, now: Timestamp) -> Self {
        let (mut watchers, everything) = (Self::default(), JobFilter::default());
        let allocations = cluster.jobs(&everything).filter(|job| job.spec.batch.is_none() && job.family() == job.id);
        allocations.for_each(|job| watchers.await_holder(job.id, now));
        watchers
    }

    pub fn await_holder(&mut self, job: JobId, now: Timestamp) {
        self.unheld.insert(job, now + GRACE);
    }

    pub fn add(&mut self, job: JobId, watcher: Watcher, holds: bool) {
        self.new.push((job, watcher));
        if holds {
            self.unheld.remove(&job);
        }
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.unheld.values().min().copied()
    }

    pub fn take_expired(&mut self, now: Timestamp) -> Vec<JobId> {
        self.unheld.extract_if(|_, until| *until <= now).map(|(job, _)| job).collect()
    }

    pub fn tell(&mut self, changes: &[Change], cluster: &Cluster, history: &Reader) {
        let mut changed: BTreeMap<JobId, Vec<Arc<Job>>> = BTreeMap::new();
        for change in changes {
            // Steps that come and go are no news.
            if let Change::Job(job) = change
                && self.by_job.contains_key(&job.family())
                && (job.state != JobState::Running || job.steps.is_empty() && job.next_step == 0)
            {
                changed.entry(job.family()).or_default().push(job.clone());
            }
        }
        for (id, jobs) in changed {
            let (news, watchers) = (message(cluster, jobs), self.by_job.remove(&id).unwrap_or_default());
            watchers.into_iter().for_each(|watcher| self.send(id, watcher, Ok(news.clone()), cluster));
        }
        for (id, watcher) in std::mem::take(&mut self.new) {
            self.send(id, watcher, present_state(id, cluster, history).map_err(to_status), cluster);
        }
    }

    /// Keeps the watcher only while there is more to tell.
    fn send(&mut self, id: JobId, watcher: Watcher, news: Result<pb::JobViews, Status>, cluster: &Cluster) {
        if watcher.send(news).is_ok() && cluster.named(&id.into()).next().is_some() {
            self.by_job.entry(id).or_default().push(watcher);
        }
    }
}
