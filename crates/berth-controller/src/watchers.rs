//! Commands that wait on a job.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use berth_cluster::Cluster;
use berth_model::{Change, History, Job, JobId, JobState, JobView, Refusal};
use berth_proto::{Wire, pb, to_status};
use berth_store::Reader;
use tokio::sync::mpsc::UnboundedSender;
use tonic::Status;

pub type Watcher = UnboundedSender<Result<pb::JobViews, Status>>;

#[derive(Default)]
pub struct Watchers {
    by_job: HashMap<JobId, Vec<Watcher>>,
    /// They hear nothing until the batch that they came in is on disk.
    new: Vec<(JobId, Watcher)>,
}

fn message(cluster: &Cluster, jobs: impl IntoIterator<Item = Arc<Job>>) -> pb::JobViews {
    let view = |job: Arc<Job>| JobView::from(job).pack();
    pb::JobViews { items: jobs.into_iter().map(view).collect(), cluster_name: cluster.config().cluster_name.clone() }
}

fn present_state(id: JobId, cluster: &Cluster, history: &Reader) -> Result<pb::JobViews, Refusal> {
    let ended = history.ended(&id.into())?.into_iter().filter(|job| cluster.job(job.id).is_none()).map(Arc::new);
    let state = message(cluster, cluster.named(&id.into()).cloned().chain(ended));
    if state.items.is_empty() { Err(Refusal::unknown_job(id)) } else { Ok(state) }
}

impl Watchers {
    pub fn add(&mut self, job: JobId, watcher: Watcher) {
        self.new.push((job, watcher));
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
