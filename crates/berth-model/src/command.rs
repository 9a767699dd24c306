//! What users and admins can ask the controller to do.

use crate::{
    ArrayRequest, Dependency, Exit, Hold, Job, JobRef, JobSpec, JobState, MemoryRequest, PartitionState, Span,
    Timestamp, Uid, User,
};

/// Who is asking, as the kernel tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub user: User,
    /// An operator or an admin, who may change anyone's jobs.
    pub is_admin: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    /// One, unless the job is heterogeneous.
    pub components: Vec<JobSpec>,
    pub array: Option<ArrayRequest>,
    pub dependency: Dependency,
    pub hold: bool,
    pub begin: Option<Timestamp>,
}

/// Selects jobs. An empty list lets every job through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobFilter {
    pub jobs: Vec<JobRef>,
    pub users: Vec<Uid>,
    pub names: Vec<String>,
    pub states: Vec<JobState>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub qos: Vec<String>,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobAction {
    Cancel,
    Signal(SignalRequest),
    /// An admin's hold, unless the owner may release it.
    Hold(Hold),
    Release,
    Requeue,
    RequeueHold,
    Suspend,
    Resume,
    Top,
    Update(Box<JobUpdate>),
    /// srun or salloc gives up its allocation.
    Finish(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalRequest {
    pub signal: i32,
    pub target: SignalTarget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalTarget {
    Steps,
    BatchShell,
    Everything,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobUpdate {
    pub name: Option<String>,
    pub comment: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub requeue: Option<bool>,
    pub time_limit: Option<Span>,
    /// Added to the time limit. It may be negative.
    pub extra_time: Option<Span>,
    pub array_throttle: Option<u32>,
    pub queued: QueuedJobUpdate,
}

/// Changes that only a pending job can take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueuedJobUpdate {
    pub begin: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub dependency: Option<Dependency>,
    pub nice: Option<i32>,
    pub partitions: Option<Vec<String>>,
    pub time_min: Option<Span>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub memory: Option<MemoryRequest>,
    pub gres: Option<String>,
    pub constraint: Option<String>,
    pub required_nodes: Option<Vec<String>>,
    pub excluded_nodes: Option<Vec<String>>,
    pub output: Option<std::path::PathBuf>,
    pub error: Option<std::path::PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeUpdate {
    pub nodes: Vec<String>,
    pub state: Option<NodeCommand>,
    pub reason: Option<String>,
    pub features: Option<Vec<String>>,
    pub weight: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeCommand {
    Drain,
    Down,
    Resume,
}

/// Changes to a partition, which last until `scontrol reconfigure`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionUpdate {
    pub name: String,
    pub state: Option<PartitionState>,
    pub default: Option<bool>,
    pub max_time: Option<Span>,
    pub default_time: Option<Span>,
    pub max_nodes: Option<u32>,
    pub nodes: Option<Vec<String>>,
}

impl Caller {
    pub fn check_owner(&self, job: &Job) -> Result<(), crate::Refusal> {
        let allowed = self.is_admin || self.user.uid == job.spec.user.uid;
        allowed
            .then_some(())
            .ok_or_else(|| crate::Refusal::denied(format!("job {} belongs to {}", job.label(), job.spec.user.name)))
    }
}

impl JobFilter {
    pub fn of(job: impl Into<JobRef>) -> Self {
        Self { jobs: vec![job.into()], ..Self::default() }
    }

    /// Whether the job passes everything but `jobs`, which callers look up by id.
    pub fn admits(&self, job: &Job) -> bool {
        fn among<T: PartialEq>(wanted: &[T], value: &T) -> bool {
            wanted.is_empty() || wanted.contains(value)
        }
        let spec = &job.spec;
        among(&self.users, &spec.user.uid)
            && among(&self.states, &job.state)
            && among(&self.names, &spec.name)
            && among(&self.accounts, &spec.account)
            && among(&self.qos, &spec.qos)
            && job.partitions().iter().any(|partition| among(&self.partitions, partition))
            && (self.nodes.is_empty()
                || job.shares().iter().any(|share| self.nodes.iter().any(|node| **node == *share.node)))
    }
}

/// Which jobs to list, and with what.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobQuery {
    pub filter: JobFilter,
    /// Also those that ended within `min_job_age`.
    pub recently_ended: bool,
    /// Also those that ended at or after this time.
    pub ended_since: Option<Timestamp>,
    pub submitted_by: Option<Timestamp>,
    /// Also the attempts that were requeued.
    pub every_attempt: bool,
    pub with_plan: bool,
    pub with_ended_steps: bool,
    /// Asks the nodes what the running steps have used so far.
    pub with_usage: bool,
}

/// A submission with the files of a batch job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SubmitRequest {
    pub submission: Submission,
    pub script: Option<Vec<u8>>,
    pub context: crate::Context,
    pub test_only: bool,
    /// Random. A request that repeats one of the same user's keys gets the first one's job.
    pub key: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub job: crate::JobId,
    pub cluster_name: String,
    /// For a test: the job as it would be queued, and its start.
    pub trial: Option<crate::JobView>,
}
