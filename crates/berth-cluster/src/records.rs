//! The live jobs, and every index over them.

use std::hash::BuildHasher;
use std::sync::Arc;

use berth_model::{Job, JobId, JobRef, JobState, NodeName, Reason, Span, Timestamp};
use imbl::{OrdMap, OrdSet};

const FIRST: JobId = JobId(0);
const LAST: JobId = JobId(u32::MAX);

#[derive(Clone, Default)]
pub struct Records {
    by_id: OrdMap<JobId, Arc<Job>>,
    /// The records of arrays and heterogeneous jobs, by the id that users know.
    families: OrdSet<(JobId, JobId)>,
    /// By the id that they wait on.
    dependents: OrdSet<(JobId, JobId)>,
    /// By the hash of user and name, then by family.
    namesakes: OrdSet<(u64, JobId, JobId)>,
    on_node: OrdSet<(NodeName, JobId)>,
    alarms: OrdSet<(Timestamp, JobId)>,
    /// Jobs, counting each task of an array.
    pub pending: u64,
    pub allocated: u64,
}

fn name_hash(job: &Job) -> u64 {
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default().hash_one((job.spec.user.uid, &job.spec.name))
}

/// After this, a pending job cannot end by its deadline.
pub fn latest_start(job: &Job) -> Option<Timestamp> {
    let shortest = job.spec.request.time_min.or(job.time_limit.finite()).unwrap_or(Span::from_seconds(1));
    job.spec.deadline.map(|deadline| deadline - shortest)
}

/// When the job must be looked at though nothing else happens. A batch job's supervisor keeps its time.
fn alarm(job: &Job) -> Option<Timestamp> {
    match job.state {
        JobState::Pending => {
            job.begin.filter(|_| job.reason == Reason::BeginTime).into_iter().chain(latest_start(job)).min()
        }
        JobState::Running if job.spec.batch.is_none() => job.expiry(),
        _ => None,
    }
}

/// Moves a job's entries in one index.
fn reindex<K: Ord + Clone, I: IntoIterator<Item = K>>(index: &mut OrdSet<K>, old: Option<I>, new: Option<I>) {
    let [old, new] = [old, new].map(|keys| keys.into_iter().flatten().collect::<Vec<K>>());
    let same_head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let (old, new) = (&old[same_head..], &new[same_head..]);
    let same_tail = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    for key in &old[..old.len() - same_tail] {
        index.remove(key);
    }
    index.extend(new[..new.len() - same_tail].iter().cloned());
}

impl Records {
    /// Replaces the job's record, or drops it if the job has ended.
    pub fn put(&mut self, job: &Arc<Job>) {
        use itertools::Itertools;
        let (id, new) = (job.id, (!job.state.has_ended()).then_some(&**job));
        let old = if new.is_some() { self.by_id.insert(id, job.clone()) } else { self.by_id.remove(&id) };
        let old = old.as_deref();

        let family = |job: &Job| (job.array.is_some() || job.heterogeneous.is_some()).then(|| (job.family(), id));
        reindex(&mut self.families, old.map(family), new.map(family));
        let targets = |job: &Job| job.dependency.targets().map(|target| (target.id, id)).sorted().dedup();
        reindex(&mut self.dependents, old.map(targets), new.map(targets));
        if old.zip(new).is_none_or(|(old, new)| !Arc::ptr_eq(&old.spec, &new.spec)) {
            let name = |job: &Job| [(name_hash(job), job.family(), id)];
            reindex(&mut self.namesakes, old.map(name), new.map(name));
        }
        let nodes = |job: &Job| job.shares().iter().map(|share| (share.node.clone(), id)).collect_vec();
        reindex(&mut self.on_node, old.map(nodes), new.map(nodes));
        let alarm = |job: &Job| alarm(job).map(|time| (time, id));
        reindex(&mut self.alarms, old.map(alarm), new.map(alarm));

        let count = |job: Option<&Job>, pending| {
            job.filter(|job| (job.state == JobState::Pending) == pending).map_or(0, Job::copies)
        };
        self.pending = self.pending + u64::from(count(new, true)) - u64::from(count(old, true));
        self.allocated = self.allocated + u64::from(count(new, false)) - u64::from(count(old, false));
    }

    pub fn get(&self, id: JobId) -> Option<&Arc<Job>> {
        self.by_id.get(&id)
    }

    /// A copy to change and put back.
    pub fn edit(&self, id: JobId) -> Option<Job> {
        self.get(id).map(|job| Job::clone(job))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.by_id.values()
    }

    /// The records of an array or a heterogeneous job, by id.
    pub fn family(&self, id: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.families.range((id, FIRST)..=(id, LAST)).filter_map(|entry| self.get(entry.1))
    }

    pub fn named<'a>(&'a self, reference: &JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        let own = self
            .get(reference.id)
            .filter(|job| job.family() != job.id || job.array.is_none() && job.heterogeneous.is_none());
        own.into_iter().chain(self.family(reference.id)).filter(|job| job.is_named_by(reference))
    }

    pub fn dependents(&self, target: JobId) -> impl Iterator<Item = JobId> {
        self.dependents.range((target, FIRST)..=(target, LAST)).map(|entry| entry.1)
    }

    /// The records of the earliest live job with this one's user and name.
    pub fn first_namesakes(&self, job: &Job) -> impl Iterator<Item = &Arc<Job>> {
        let hash = name_hash(job);
        let family = self.namesakes.get_next(&(hash, FIRST, FIRST)).map_or(LAST, |entry| entry.1);
        self.namesakes.range((hash, family, FIRST)..=(hash, family, LAST)).filter_map(|entry| self.get(entry.2))
    }

    pub fn on_node(&self, node: &NodeName) -> impl Iterator<Item = &Arc<Job>> {
        self.on_node.range((node.clone(), FIRST)..=(node.clone(), LAST)).filter_map(|entry| self.get(entry.1))
    }

    pub fn next_alarm(&self) -> Option<(Timestamp, JobId)> {
        self.alarms.get_min().copied()
    }
}
