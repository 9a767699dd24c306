//! What the controller tells commands.

use std::sync::Arc;

use crate::{Drain, GpuSet, Job, Mebibytes, NodeName, NodeSpec, Partition, Reason, Span, Step, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobView {
    pub job: Arc<Job>,
    pub reason: Reason,
    pub planned: Option<Planned>,
    /// Steps that have ended, if they were asked for.
    pub ended_steps: Vec<Step>,
}

/// When and where a pending job should start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    pub start: Timestamp,
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    pub spec: NodeSpec,
    pub connected: bool,
    pub drain: Option<Drain>,
    pub load: f32,
    pub used_cpus: u32,
    pub used_memory: Mebibytes,
    pub used_gpus: GpuSet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterView {
    pub name: String,
    /// Names and values, as `scontrol show config` prints them.
    pub settings: Vec<Setting>,
    pub nodes: Vec<NodeView>,
    /// Each with its nodes listed.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    pub value: String,
}

/// What sdiag prints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub since: Timestamp,
    pub submitted: u64,
    pub started: u64,
    pub completed: u64,
    pub cancelled: u64,
    pub failed: u64,
    pub pending: u64,
    pub running: u64,
    pub passes: Cycles,
    pub commits: Cycles,
    pub plans: Cycles,
    pub last_plan_depth: u64,
}

/// Timings of something that repeats, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cycles {
    pub count: u64,
    pub last: u64,
    pub longest: u64,
    pub total: u64,
}

/// One job on the chart of the coming schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub job: String,
    pub running: bool,
    pub start: Timestamp,
    pub length: Span,
    pub nodes: Vec<crate::NodeShare>,
}

/// With only what the record itself says.
impl From<Arc<Job>> for JobView {
    fn from(job: Arc<Job>) -> Self {
        Self { reason: job.reason, job, planned: None, ended_steps: Vec::new() }
    }
}

impl Cycles {
    pub fn record(&mut self, took: std::time::Duration) {
        self.last = took.as_micros() as u64;
        self.count += 1;
        self.longest = self.longest.max(self.last);
        self.total += self.last;
    }
}
