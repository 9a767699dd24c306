//! Replays a workload through the real state machine in virtual time.
//!
//! ```text
//! file ─→ Trace ─┐
//!                ├─ replay ─→ Run ─→ Summary ─→ table, JSON, HTML
//! config, Policy ┘
//! ```

mod plot;
mod policy;
mod replay;
mod report;
mod summary;
mod trace;

pub use policy::Policy;
pub use replay::{Outcome, Run, replay};
pub use report::html;
pub use summary::{Summary, table};
pub use trace::{Format, Resource, Trace, TraceJob};
