//! What passes between the state machine, the store and the agents.

use std::path::PathBuf;
use std::sync::Arc;

use crate::{
    Control, Hardware, Job, JobId, JobRef, NodeName, NodeRecord, PartitionUpdate, Refusal, Span, Step, StepKey,
    StepProgram, StepReport, Usage,
};

/// Something that must be on disk before anyone hears of it.
#[derive(Clone, Debug)]
pub enum Change {
    /// A job or an attempt that has ended goes to history.
    Job(Arc<Job>),
    EndedStep(StepKey, Step),
    Node(NodeRecord),
    NodeRemoved(NodeName),
    PartitionUpdates(Vec<PartitionUpdate>),
    NextJobId(JobId),
}

/// Everything that the changes so far add up to, apart from history.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub jobs: Vec<Job>,
    pub nodes: Vec<NodeRecord>,
    pub partition_updates: Vec<PartitionUpdate>,
    pub next_job_id: Option<JobId>,
}

pub trait History {
    /// The last ended attempt of each job record that the reference names.
    fn ended(&self, reference: &JobRef) -> Result<Vec<Job>, Refusal>;
}

/// For a cluster that keeps none.
impl History for () {
    fn ended(&self, _: &JobRef) -> Result<Vec<Job>, Refusal> {
        Ok(Vec::new())
    }
}

/// From the controller to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    Launch(Box<Launch>),
    Step(StepKey, StepOrder),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepOrder {
    Control(Control),
    Signal(i32),
    /// To the batch shell and not to its children.
    SignalShell(i32),
    /// Asks for its usage so far.
    Measure,
    /// Its report is on the controller's disk.
    Forget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Without its steps.
    pub job: Arc<Job>,
    /// All of a heterogeneous job's.
    pub components: Vec<Arc<Job>>,
    pub step: Arc<Step>,
    /// Which of the step's parts.
    pub part: u32,
    pub control: Control,
    pub kill_wait: Span,
    pub unkillable_after: Span,
    pub cluster_name: String,
    pub tmp_fs: PathBuf,
    /// For a batch step, the controller adds the script and the context from the store.
    pub program: Arc<StepProgram>,
    pub script: Vec<u8>,
    /// The user's, which the agent adds.
    pub groups: Vec<u32>,
}

/// From a node to the controller.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Hello(Hello),
    Ended(StepReport),
    /// It has ended, except for a process that KILL does not end. `Ended` follows if that ever goes.
    Stuck(StepReport),
    Usage(StepKey, Usage),
    Load(f32),
}

/// What an agent says first, each time it connects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hello {
    pub node: NodeName,
    pub hardware: Hardware,
    /// The kernel's, then a slash and what tells this spool from any other.
    pub boot_id: String,
    pub running: Vec<StepKey>,
    pub ended: Vec<StepReport>,
}
