//! The commands that show and change what is in a cluster.
//!
//! A record (`jobs`, `nodes`) has one table of fields (`job_fields`, `node_fields`), each of which gives a typed
//! `value`. Every way to print or sort picks from that table: `columns` (-o and -O), `report` (sacct and sstat),
//! `json` and `scontrol show`.

mod columns;
mod field;
mod job_fields;
mod jobs;
mod json;
mod node_fields;
mod nodes;
mod options;
mod plan;
mod report;
mod sacct;
mod scancel;
mod scontrol;
mod sdiag;
mod sinfo;
mod squeue;
mod sstat;
mod value;
mod why;

use options::tool;

use crate::tool::Tool;

pub const TOOLS: &[Tool] = &[
    tool::<squeue::Squeue>("squeue"),
    tool::<sinfo::Sinfo>("sinfo"),
    tool::<sacct::Sacct>("sacct"),
    tool::<sstat::Sstat>("sstat"),
    tool::<scancel::Scancel>("scancel"),
    tool::<scontrol::Scontrol>("scontrol"),
    tool::<sdiag::Sdiag>("sdiag"),
];

/// The commands that Slurm does not have.
pub const EXTRAS: &[Tool] = &[tool::<why::Why>("why"), tool::<plan::Plan>("plan")];
