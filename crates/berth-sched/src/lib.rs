//! Decides what starts now, and when and where the rest will start. No I/O and no clock.
//!
//! ```text
//! Request ─compile→ Demand ─→ Queue ─in rank order→ Pass ─→ starts
//!                   (Shapes)                          │
//! running jobs ─→ Capacity ─copy→ Draft ←─reservations┘ ─→ Plan, explanations
//!                 (Timelines)     (Openings)
//! ```
//!
//! - A **room** is an amount of one node's resources. A **timeline** is a node's free room over time.
//! - A **shape** is one way to meet a request: a partition, its eligible nodes, and what each must give.
//! - A **unit** is what a shape deals out among nodes: a task, or a GPU.
//! - A **demand** is a job's shapes. One user's equal requests share it, and form a **class**.
//! - An **opening** is a moment when a node frees something. A job can only start at one.

mod capacity;
mod demand;
mod draft;
mod explain;
mod openings;
mod pass;
mod place;
mod queue;
mod ranking;
mod room;
mod scheduler;
mod shape;
mod site;
mod sweep;
mod timeline;

pub use demand::{ClassId, Demand, Minimum};
pub use explain::Diagnosis;
pub use pass::{Grant, Plan, PlannedJob, Start};
pub use queue::Rank;
pub use ranking::Ranking;
pub use scheduler::{Scheduler, WaitReasons};
pub use site::Site;
