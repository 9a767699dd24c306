use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{IndexSet, Refusal, invalid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub u32);

/// The hash of a script or an environment, which the store keeps once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobId(pub [u8; 32]);

pub type NodeName = Arc<str>;

/// One step of one attempt at a job. Orders and reports carry it, which makes them safe to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepKey {
    pub job: JobId,
    pub attempt: u32,
    pub step: StepId,
}

/// Jobs as users name them: `7`, `7_3`, `7_[1-4]`, `7+1`, `7.0` or `7_3.batch`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub id: JobId,
    pub tasks: Option<IndexSet>,
    pub component: Option<u32>,
    pub step: Option<StepId>,
}

impl StepId {
    pub const BATCH: Self = Self(u32::MAX);
    /// Stands for what a node keeps for a job between its steps, until it is told to forget it.
    pub const JOB: Self = Self(u32::MAX - 1);
    pub const PROLOG: Self = Self(u32::MAX - 2);
    pub const EPILOG: Self = Self(u32::MAX - 3);
    pub const HEALTH_CHECK: Self = Self(u32::MAX - 4);

    /// An admin's script runs as a step that users never see.
    pub fn script_name(self) -> Option<&'static str> {
        match self {
            Self::PROLOG => Some("prolog"),
            Self::EPILOG => Some("epilog"),
            Self::HEALTH_CHECK => Some("health check"),
            _ => None,
        }
    }
}

impl Uid {
    pub const ROOT: Self = Self(0);
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None, component: None, step: None }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::BATCH { f.write_str("batch") } else { self.0.fmt(f) }
    }
}

impl FromStr for StepId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "batch" { Ok(Self::BATCH) } else { text.parse().map(Self) }
    }
}

impl fmt::Display for StepKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.job, self.attempt, self.step)
    }
}

impl StepKey {
    pub fn parse(text: &str) -> Option<Self> {
        let (job, rest) = text.split_once('.')?;
        let (attempt, step) = rest.split_once('.')?;
        Some(Self { job: JobId(job.parse().ok()?), attempt: attempt.parse().ok()?, step: step.parse().ok()? })
    }
}

impl FromStr for JobRef {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        fn split(text: &str, separator: char) -> (&str, Option<&str>) {
            text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
        }
        let parse = || {
            let (job, step) = split(text.trim(), '.');
            let (job, tasks) = split(job, '_');
            let (id, component) = split(job, '+');
            // squeue prints the throttle inside the brackets, and people paste that back.
            let tasks = tasks.filter(|tasks| *tasks != "*").map(|tasks| split(tasks.trim_matches(['[', ']']), '%').0);
            Some(Self {
                id: JobId(id.parse().ok()?),
                tasks: tasks.map(str::parse).transpose().ok()?,
                component: component.map(str::parse).transpose().ok()?,
                step: step.map(str::parse).transpose().ok()?,
            })
        };
        parse().ok_or_else(|| invalid!("Invalid job id {text:?}: write it like 42, 42_7, 42_[1-4] or 42.0"))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.id.fmt(f)?;
        match &self.tasks {
            Some(tasks) if tasks.len() == 1 => write!(f, "_{tasks}")?,
            Some(tasks) => write!(f, "_[{tasks}]")?,
            None => {}
        }
        self.component.map_or(Ok(()), |component| write!(f, "+{component}"))?;
        self.step.map_or(Ok(()), |step| write!(f, ".{step}"))
    }
}
