//! The state machine of jobs and nodes. An event and the time go in; changes and orders come out.
//!
//! After any events, call [`Cluster::schedule`], then store the changes of [`Cluster::take_effects`],
//! and only then send its orders. A clone is cheap, so it serves as a snapshot and for trying things out.

mod actions;
mod dependencies;
mod lifecycle;
mod nodes;
mod queueing;
mod records;
mod scripts;
mod step_layout;
mod steps;
mod submit;
mod suggest;
mod troubled_nodes;
mod update;
mod views;
mod why;

use std::collections::VecDeque;
use std::sync::Arc;

use berth_model::{
    Change, Config, Job, JobId, NodeName, NodeRecord, Order, PartitionUpdate, Statistics, Stored, Timestamp,
};
pub use berth_sched::Plan;
use berth_sched::{Ranking, Scheduler, Site};
use imbl::{OrdMap, OrdSet};
use records::Records;
pub use why::explain_ended;

#[derive(Clone)]
pub struct Cluster {
    config: Arc<Config>,
    partition_updates: Vec<PartitionUpdate>,
    nodes: OrdMap<NodeName, NodeStatus>,
    jobs: Records,
    next_id: JobId,
    scheduler: Scheduler,
    /// The nodes or partitions have changed since the scheduler was built.
    site_is_stale: bool,
    /// Something has happened since the last pass that may let a job start.
    needs_pass: bool,
    /// When to look for nodes that have been set aside for long enough.
    next_probe: Option<Timestamp>,
    /// Throttled arrays whose queued tasks must be counted again.
    stale_arrays: OrdSet<JobId>,
    /// Starts and ends that dependents have yet to hear of.
    news: VecDeque<Arc<Job>>,
    ranking: Ranking,
    last_health_check: Timestamp,
    counts: Statistics,
    effects: Effects,
}

#[derive(Clone, Default)]
pub struct Effects {
    pub changes: Vec<Change>,
    pub orders: Vec<(NodeName, Order)>,
}

#[derive(Clone, Default)]
struct NodeStatus {
    record: NodeRecord,
    connected: bool,
    load: f32,
}

impl Cluster {
    pub fn new(config: Config, stored: Stored, now: Timestamp) -> Self {
        let status = |record: NodeRecord| (record.name.clone(), NodeStatus { record, ..NodeStatus::default() });
        let stored_until = stored.nodes.iter().filter_map(|node| node.drain.as_ref()?.until).min();
        let mut cluster = Self {
            scheduler: Scheduler::new(Site::new(&config, Vec::new(), Vec::new())),
            config: Arc::new(config),
            partition_updates: stored.partition_updates,
            nodes: stored.nodes.into_iter().map(status).collect(),
            jobs: Records::default(),
            next_id: stored.next_job_id.unwrap_or(JobId(1)),
            site_is_stale: true,
            needs_pass: true,
            next_probe: stored_until,
            stale_arrays: OrdSet::new(),
            news: Default::default(),
            ranking: Ranking::default(),
            last_health_check: now,
            counts: Statistics { since: now, ..Statistics::default() },
            effects: Effects::default(),
        };
        for job in stored.jobs {
            cluster.remember_rank(&job, now);
            cluster.jobs.put(&Arc::new(job));
        }
        cluster.adopt_declared_nodes();
        cluster.refresh_site(now);
        cluster
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }
}
