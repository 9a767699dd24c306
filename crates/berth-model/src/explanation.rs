use crate::{JobState, Planned, Reason};

/// Why a job waits, or why it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub job: String,
    pub state: JobState,
    pub reason: Reason,
    pub summary: String,
    pub findings: Vec<Finding>,
    /// The jobs that stand in its way.
    pub waits_for: Vec<String>,
    pub planned: Option<Planned>,
    pub suggestions: Vec<Suggestion>,
}

/// Nodes that one condition rules out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub partition: String,
    pub nodes: u32,
    pub cause: String,
}

/// A change with which the scheduler was seen to start the job at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suggestion {
    /// As an sbatch option.
    pub option: String,
    /// As a setting of `scontrol update`.
    pub update: String,
    pub nodes: String,
}
