//! A job's place in the queue: its submit time, put later the larger and longer the job is.
//!
//! The shift is fixed at submission and bounded, so a job can be passed only by jobs that arrive
//! within that bound of it. Nothing starves.

use berth_model::{QueueOrder, Span, Timestamp, Uid};
use imbl::HashMap;

use crate::demand::{ClassId, Demand};

// docs/scheduling.md says how these were chosen.
const LARGEST_SHIFT: Span = Span::from_hours(72);
/// For a small job, seconds of shift for each second of expected run time.
const SHIFT_RATE: f64 = 8.0;
/// How long a job with no time limit is expected to run.
const ASSUMED_RUN: Span = Span::from_hours(24);
/// How far the expected run time moves from the limit towards the user's usual run time, as an exponent.
const HABIT_WEIGHT: f64 = 0.25;
/// How far each run moves its user's usual run time.
const LEARNING_RATE: f64 = 0.3;

#[derive(Clone, Default)]
pub struct Ranking {
    usual_runs: HashMap<Uid, Span>,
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
        let expected = limit.finite().map_or(ASSUMED_RUN.0 as f64, |limit| {
            let usual = self.usual_runs.get(&user).map_or(limit, |&usual| usual.min(limit));
            limit.0 as f64 * (usual.0 as f64 / limit.0 as f64).powf(HABIT_WEIGHT)
        });
        // It nears the bound and never meets it, so that large jobs too are ordered by size.
        let (wanted, bound) = (SHIFT_RATE * expected * size.cbrt(), LARGEST_SHIFT.0 as f64);
        Span((bound * wanted / (bound + wanted)) as i64)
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
        // Without a floor, one job that ends at once would put its user's next job first, whatever its size.
        let ran_for = ran_for.max(Span::from_seconds(10));
        let usual = self.usual_runs.entry(user).or_insert(ran_for);
        usual.0 += (LEARNING_RATE * (ran_for - *usual).0 as f64) as i64;
    }
}
