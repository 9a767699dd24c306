//! An allocation lasts as long as the srun or salloc that holds it. But a holder that is cut off
//! is not known to be gone, so its time runs only while the controller and its node are in touch.

use std::collections::HashMap;

use berth_cluster::Cluster;
use berth_model::{JobFilter, JobId, Span, Timestamp};

/// How long an allocation waits for its holder to come back.
const GRACE: Span = Span::from_seconds(60);

#[derive(Default)]
pub struct Leases {
    holders: HashMap<JobId, u32>,
    expiring: HashMap<JobId, Timestamp>,
    /// By the silent node that their holders are on.
    cut_off: HashMap<String, Vec<JobId>>,
}

impl Leases {
    pub fn new(cluster: &Cluster, now: Timestamp) -> Self {
        let (mut leases, everything) = (Self::default(), JobFilter::default());
        for job in cluster.jobs(&everything).filter(|job| job.spec.batch.is_none() && job.family() == job.id) {
            match &job.spec.relayed_by {
                Some(node) => leases.cut_off.entry(node.clone()).or_default().push(job.id),
                None => leases.await_holder(job.id, now),
            }
        }
        leases
    }

    pub fn await_holder(&mut self, job: JobId, now: Timestamp) {
        if !self.holders.contains_key(&job) {
            self.expiring.insert(job, now + GRACE);
        }
    }

    pub fn hold(&mut self, job: JobId) {
        *self.holders.entry(job).or_default() += 1;
        self.expiring.remove(&job);
    }

    /// Says whether no holder is left.
    pub fn let_go(&mut self, job: JobId) -> bool {
        let others = self.holders.remove(&job).unwrap_or(1) - 1;
        self.holders.extend((others > 0).then_some((job, others)));
        others == 0
    }

    pub fn await_node(&mut self, job: JobId, node: String) {
        self.cut_off.entry(node).or_default().push(job);
    }

    pub fn node_is_back(&mut self, node: &str, now: Timestamp) {
        self.cut_off.remove(node).into_iter().flatten().for_each(|job| self.await_holder(job, now));
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.expiring.values().min().copied()
    }

    pub fn take_expired(&mut self, now: Timestamp) -> Vec<JobId> {
        self.expiring.extract_if(|_, until| *until <= now).map(|(job, _)| job).collect()
    }
}
