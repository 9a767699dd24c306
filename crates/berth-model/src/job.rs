use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::{
    ArrayPart, BlobId, Dependency, Exit, GpuSet, JobId, JobRef, Mebibytes, MemoryRequest, NodeName, Refusal, Request,
    Span, Step, StepId, StepKey, Timestamp, Totals, Uid, Usage, hostlist, parse_choice,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct User {
    pub uid: Uid,
    pub gid: u32,
    pub name: String,
}

/// What was submitted. The tasks of an array share one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobSpec {
    pub name: String,
    pub user: User,
    pub request: Request,
    pub account: String,
    pub qos: String,
    pub comment: String,
    pub wckey: String,
    /// Seconds later in the queue.
    pub nice: i32,
    pub requeue: bool,
    pub kill_on_invalid_dependency: bool,
    pub deadline: Option<Timestamp>,
    pub warning: Option<WarningSignal>,
    pub work_dir: PathBuf,
    pub submit_dir: PathBuf,
    pub submit_host: String,
    /// The node whose agent passed the submission on.
    pub relayed_by: Option<String>,
    /// For display only.
    pub command: String,
    pub streams: Streams,
    /// `None` for an allocation that srun or salloc holds.
    pub batch: Option<BatchFiles>,
}

/// File name patterns for a job's or a task's standard streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Streams {
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub error: Option<PathBuf>,
    pub append: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchFiles {
    pub script: BlobId,
    pub context: BlobId,
}

/// The part of the submitter's process that a job or a step starts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Context {
    pub arguments: Vec<OsString>,
    /// `NAME=value` each.
    pub environment: Vec<OsString>,
    /// Start from what the user's login shell sets.
    pub login_environment: bool,
    pub umask: u32,
    pub limits: Vec<ResourceLimit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceLimit {
    /// As `--propagate` spells it, such as `NOFILE`.
    pub name: String,
    pub soft: u64,
}

/// `--signal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarningSignal {
    pub signal: i32,
    pub lead: Span,
    /// To the batch shell rather than to the steps.
    pub batch: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub id: JobId,
    pub spec: Arc<JobSpec>,
    pub array: Option<ArrayPart>,
    pub heterogeneous: Option<HeterogeneousPart>,
    pub state: JobState,
    /// What keeps the job out of the queue, or why it ended. The scheduler explains queued jobs.
    pub reason: Reason,
    pub hold: Option<Hold>,
    pub dependency: Dependency,
    /// The job's place in the queue, as a submit time that the order policy has shifted.
    pub rank: Timestamp,
    /// The smallest allocation that satisfies the request.
    pub requested: Totals,
    /// The request's, or else the partition's default.
    pub memory: Option<MemoryRequest>,
    pub time_limit: Span,
    pub submitted: Timestamp,
    pub begin: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub suspended_at: Option<Timestamp>,
    pub suspended_for: Span,
    /// Counts from 0, and rises with each requeue.
    pub attempt: u32,
    /// Attempts that a node could not prepare for, in which nothing of the user's ran.
    pub false_starts: u32,
    pub allocation: Option<Arc<Allocation>>,
    /// The steps that are running. Ended ones are in history.
    pub steps: Vec<Step>,
    pub next_step: u32,
    /// While the job is completing, the state it will end in.
    pub outcome: Option<JobState>,
    pub exit: Exit,
    pub usage: Usage,
    pub cancelled_by: Option<Uid>,
    /// Why the job ended as it did, where the state does not say.
    pub cause: String,
}

/// The components of a heterogeneous job have consecutive ids, from the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeterogeneousPart {
    pub leader: JobId,
    pub components: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub partition: String,
    /// The batch script runs on the first.
    pub nodes: Vec<NodeShare>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeShare {
    pub node: NodeName,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: Mebibytes,
    pub gpus: GpuSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    User,
    Admin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    #[default]
    Pending,
    Running,
    Suspended,
    Completing,
    Completed,
    Cancelled,
    Failed,
    Timeout,
    NodeFail,
    Deadline,
    OutOfMemory,
    /// An earlier attempt of a job that was requeued.
    Requeued,
}

/// Slurm's one word for why a job waits or ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, IntoStaticStr)]
pub enum Reason {
    #[default]
    None,
    Resources,
    Priority,
    Licenses,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    JobHeldUser,
    JobHeldAdmin,
    JobArrayTaskLimit,
    PartitionDown,
    PartitionConfig,
    ReqNodeNotAvail,
    NonZeroExitCode,
    JobLaunchFailure,
    SystemFailure,
    TimeLimit,
    NodeDown,
    DeadLine,
}

impl JobState {
    pub fn code(self) -> &'static str {
        match self {
            Self::Pending => "PD",
            Self::Running => "R",
            Self::Suspended => "S",
            Self::Completing => "CG",
            Self::Completed => "CD",
            Self::Cancelled => "CA",
            Self::Failed => "F",
            Self::Timeout => "TO",
            Self::NodeFail => "NF",
            Self::Deadline => "DL",
            Self::OutOfMemory => "OOM",
            Self::Requeued => "RQ",
        }
    }

    /// A state's name or code, in any letter case.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let by_code = Self::VARIANTS.iter().find(|state| state.code().eq_ignore_ascii_case(text));
        by_code.map_or_else(|| parse_choice(text), |&state| Ok(state))
    }

    pub fn has_ended(self) -> bool {
        self >= Self::Completed
    }

    /// Running or suspended.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Suspended)
    }
}

impl Job {
    /// The id that users know: the array's or the heterogeneous job's, if the job is part of one.
    pub fn family(&self) -> JobId {
        self.array.as_ref().map(|array| array.id).or(self.heterogeneous.map(|part| part.leader)).unwrap_or(self.id)
    }

    /// How many jobs this record stands for.
    pub fn copies(&self) -> u32 {
        self.array.as_ref().map_or(1, |array| array.tasks.len())
    }

    pub fn component(&self) -> Option<u32> {
        self.heterogeneous.map(|part| self.id.0 - part.leader.0)
    }

    /// Whether the reference names this record, or some of its tasks.
    pub fn is_named_by(&self, reference: &JobRef) -> bool {
        match (&reference.tasks, &self.array, reference.component) {
            (Some(tasks), Some(array), _) => array.id == reference.id && !array.tasks.intersection(tasks).is_empty(),
            (Some(_), None, _) => false,
            (None, _, Some(_)) => self.family() == reference.id && self.component() == reference.component,
            (None, _, None) => self.id == reference.id || self.family() == reference.id,
        }
    }

    /// `7`, `7_3`, `7_[4-9%2]` or `7+1`.
    pub fn label(&self) -> String {
        match (&self.array, self.component()) {
            (Some(array), _) if array.task().is_some() => format!("{}_{}", array.id, array.tasks),
            (Some(array), _) => format!("{}_[{}]", array.id, array.spell_tasks()),
            (None, Some(component)) => format!("{}+{component}", self.family()),
            (None, None) => self.id.to_string(),
        }
    }

    pub fn key(&self, step: StepId) -> StepKey {
        StepKey { job: self.id, attempt: self.attempt, step }
    }

    /// It holds its resources, but may not use them yet.
    pub fn is_in_prolog(&self) -> bool {
        self.steps.first().is_some_and(|step| step.id == StepId::PROLOG)
    }

    pub fn shares(&self) -> &[NodeShare] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.nodes)
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.shares().iter().map(|share| &*share.node))
    }

    /// The partition that the job runs in, or those that it may run in.
    pub fn partitions(&self) -> &[String] {
        self.allocation.as_ref().map_or(&self.spec.request.partitions, |given| std::slice::from_ref(&given.partition))
    }

    /// What the job was given, or else what it asks for.
    pub fn totals(&self) -> Totals {
        self.allocation.as_ref().map_or(self.requested, |allocation| Totals::of(&allocation.nodes))
    }

    /// Time spent running.
    pub fn elapsed(&self, now: Timestamp) -> Span {
        let until = self.suspended_at.or(self.ended).unwrap_or(now);
        self.started.map_or(Span::ZERO, |started| until - started - self.suspended_for)
    }

    pub fn time_left(&self, now: Timestamp) -> Span {
        self.time_limit.finite().map_or(Span::UNLIMITED, |limit| limit - self.elapsed(now))
    }

    /// When the time limit runs out, for a job that has one and whose clock is running.
    pub fn expiry(&self) -> Option<Timestamp> {
        Some(self.started? + self.suspended_for + self.time_limit.finite()?).filter(|_| self.suspended_at.is_none())
    }

    pub fn restarts(&self) -> u32 {
        self.attempt.saturating_sub(self.false_starts)
    }

    /// A requeued job appends to its files unless it was told to truncate them.
    pub fn appends(&self) -> bool {
        self.spec.streams.append.unwrap_or(self.restarts() > 0)
    }
}

impl Totals {
    pub fn of(shares: &[NodeShare]) -> Self {
        shares.iter().fold(Self::default(), |sum, share| Self {
            nodes: sum.nodes + 1,
            tasks: sum.tasks + share.tasks,
            cpus: sum.cpus + share.cpus,
            memory: Mebibytes(sum.memory.0 + share.memory.0),
            gpus: sum.gpus + share.gpus.len(),
        })
    }
}

impl Context {
    pub fn check_size(&self) -> Result<(), Refusal> {
        let size: usize = self.arguments.iter().chain(&self.environment).map(|word| word.len() + 1).sum();
        let most = crate::limits::ENVIRONMENT_BYTES;
        crate::require!(
            size <= most,
            "the environment and arguments have {size} bytes, and the limit is {most}: use --export"
        );
        Ok(())
    }
}
