use std::fmt;
use std::path::PathBuf;

use crate::{
    Context, GpuSet, JobId, JobState, NodeName, NodeShare, Request, Span, StepId, StepKey, Streams, Timestamp, hostlist,
};

/// The batch script, or one srun, within a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub id: StepId,
    pub name: String,
    pub state: JobState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// Its own, apart from the job's.
    pub time_limit: Option<Span>,
    /// Whether other steps must wait for its CPUs, and for its GPUs.
    pub holds_cpus: bool,
    pub holds_gpus: bool,
    pub cancelled: bool,
    pub parts: Vec<StepPart>,
    pub exit: Exit,
    pub usage: Usage,
}

/// A step on one of its nodes, where one supervisor runs it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepPart {
    pub node: NodeName,
    pub ranks: Vec<u32>,
    pub cpus: u32,
    pub gpus: GpuSet,
    pub ended: bool,
}

/// What srun asks of a job's allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepRequest {
    pub job: JobId,
    pub name: String,
    pub request: Request,
    /// Only the CPUs that the tasks need, rather than all of the job's on each node.
    pub exact: bool,
    pub overlap: bool,
    /// The step that srun itself runs in, which must not be waited for.
    pub parent: Option<StepId>,
    /// How many consecutive ranks go to one node in each round. `None` is all of that node's.
    pub plane: Option<u32>,
    /// Skip this many of the job's nodes.
    pub relative: u32,
}

/// How to run a step's tasks. It goes from srun to the nodes and is not stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepProgram {
    pub context: Context,
    pub work_dir: PathBuf,
    /// Files that each task opens itself. The other streams go through srun.
    pub streams: Streams,
    /// The abstract unix socket where srun waits for the step's supervisors.
    pub callback: String,
    /// Where supervisors on other machines reach srun.
    pub origin: Option<Origin>,
    /// Rank 0 gets a terminal.
    pub terminal: bool,
    /// Each task sees only this many of the step's GPUs.
    pub gpus_per_task: Option<u32>,
    /// Variables that describe the step's own options.
    pub request: Request,
}

/// srun's TLS listener. The controller fills in the node and the host, which are empty for its own machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub node: String,
    pub host: String,
    pub port: u32,
    /// The hash of its certificate.
    pub pin: String,
}

/// How a process ended: with a code, or by a signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: u32,
    pub signal: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub user_time: Span,
    pub system_time: Span,
    pub max_rss_kib: u64,
}

/// How one part of a step ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepReport {
    pub key: StepKey,
    pub ending: Ending,
    pub exit: Exit,
    pub usage: Usage,
    /// Lengths of time, unlike clock readings, mean the same on every machine.
    pub ran_for: Span,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited,
    /// It was told to stop.
    Terminated,
    JobTimedOut,
    StepTimedOut,
    LaunchFailed,
    /// Its supervisor vanished.
    Lost,
    /// The node restarted, or was declared down.
    NodeFailed,
    /// The kernel killed one of the job's processes for want of memory.
    OutOfMemory,
    /// The node could not make the job's cgroup or its TMPDIR.
    SetupFailed,
}

/// What a running step should be doing. Sending it again changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    pub job_time_left: Span,
    pub suspended: bool,
    pub terminate: bool,
}

impl Step {
    pub fn tasks(&self) -> usize {
        self.parts.iter().map(|part| part.ranks.len()).sum()
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.parts.iter().map(|part| &*part.node))
    }

    pub fn open_parts(&self) -> impl Iterator<Item = &StepPart> {
        self.parts.iter().filter(|part| !part.ended)
    }
}

impl StepPart {
    /// One task with all that the job has on a node.
    pub fn whole(share: &NodeShare) -> Self {
        Self { node: share.node.clone(), ranks: vec![0], cpus: share.cpus, gpus: share.gpus, ended: false }
    }
}

impl StepReport {
    /// For a part whose processes cannot speak for themselves.
    pub fn without_exit(key: StepKey, ending: Ending, cause: impl Into<String>) -> Self {
        let exit = Exit { code: 1, signal: 0 };
        Self { key, ending, exit, usage: Usage::default(), ran_for: Span::UNLIMITED, cause: cause.into() }
    }
}

impl Exit {
    pub fn is_success(self) -> bool {
        self == Self::default()
    }

    /// As a shell would report it.
    pub fn status(self) -> u8 {
        (if self.signal > 0 { 128 + self.signal } else { self.code }) as u8
    }

    pub fn worst(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |exit| exit.status())
    }
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Self {
        use std::os::unix::process::ExitStatusExt;
        Self { code: status.code().unwrap_or(0) as u32, signal: status.signal().unwrap_or(0) as u32 }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.user_time = self.user_time + other.user_time;
        self.system_time = self.system_time + other.system_time;
        self.max_rss_kib = self.max_rss_kib.max(other.max_rss_kib);
    }

    pub fn cpu_time(self) -> Span {
        self.user_time + self.system_time
    }
}
