//! A job's place in the queue: its submit time, put later the larger and longer the job is.
//!
//! The shift is fixed at submission and bounded, so a job can be passed only by jobs that arrive
//! within that bound of it. Nothing starves.

use berth_model::{QueueOrder, Span, Timestamp, Uid};
use imbl::HashMap;

use crate::demand::{ClassId, Demand};

const LARGEST_SHIFT: Span = Span::from_hours(48);
/// Seconds of shift for each second of expected run time on one CPU.
const SHIFT_RATE: f64 = 4.0;

#[derive(Clone, Default)]
pub struct Ranking {
    /// Each user's last two run times, which foretell the next better than a time limit does.
    recent_runs: HashMap<Uid, [Span; 2]>,
    latest_ranks: HashMap<ClassId, Timestamp>,
    prune_at: usize,
}

impl Ranking {
    pub fn shift(&self, order: QueueOrder, user: Uid, demand: &Demand) -> Span {
        if order == QueueOrder::Fifo {
            return Span::ZERO;
        }
        let minimums = || demand.components.iter().map(|component| component.minimum);
        let limit = minimums().map(|minimum| minimum.time_limit).max().unwrap_or_default();
        let size: f64 = minimums().map(|minimum| f64::from(minimum.totals.cpus.max(minimum.totals.gpus))).sum();
        let recent = self.recent_runs.get(&user).map(|[a, b]| Span((a.0 + b.0) / 2));
        let expected = recent.map_or(limit, |recent| recent.min(limit));
        Span((SHIFT_RATE * expected.0 as f64 * size.sqrt()) as i64).min(LARGEST_SHIFT)
    }

    /// The rank, or a later one if an identical job that was submitted before has that.
    pub fn keep_in_order(&mut self, class: ClassId, rank: Timestamp, now: Timestamp) -> Timestamp {
        if self.latest_ranks.len() > self.prune_at {
            self.latest_ranks.retain(|_, latest| *latest > now);
            self.prune_at = 2 * self.latest_ranks.len() + 64;
        }
        let latest = self.latest_ranks.entry(class).or_insert(rank);
        *latest = rank.max(*latest);
        *latest
    }

    pub fn record_run(&mut self, user: Uid, ran_for: Span) {
        let runs = self.recent_runs.entry(user).or_insert([ran_for; 2]);
        *runs = [runs[1], ran_for];
    }
}
