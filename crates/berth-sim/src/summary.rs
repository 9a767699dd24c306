//! The figures of a run.

use berth_model::printable;
use itertools::Itertools;
use serde::Serialize;

use crate::{Outcome, Resource, Run};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub name: String,
    pub jobs: usize,
    pub refused: usize,
    pub mean_bounded_slowdown: f64,
    pub mean_wait_s: f64,
    pub median_wait_s: f64,
    pub p95_wait_s: f64,
    pub max_wait_s: f64,
    /// From 0 to 1, between the first submission and the last end.
    pub utilization: f64,
    pub resource: Resource,
    pub capacity: u64,
}

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

impl Run<'_> {
    /// In seconds, from the shortest.
    pub(crate) fn waits(&self) -> Vec<f64> {
        self.outcomes.iter().map(Outcome::wait).sorted().map(|wait| wait.duration().as_secs_f64()).collect()
    }

    pub fn summary(&self) -> Summary {
        let (waits, (first, last)) = (self.waits(), self.period());
        let work = |job: &Outcome| f64::from(job.size(self.resource)) * (job.end - job.start).0 as f64;
        let offered = self.capacity as f64 * (last - first).0 as f64;
        Summary {
            name: self.name.clone(),
            jobs: waits.len(),
            refused: self.refusals.len(),
            mean_bounded_slowdown: mean(self.outcomes.iter().map(Outcome::bounded_slowdown)),
            mean_wait_s: mean(waits.iter().copied()),
            median_wait_s: percentile(&waits, 50),
            p95_wait_s: percentile(&waits, 95),
            max_wait_s: percentile(&waits, 100),
            utilization: self.outcomes.iter().map(work).sum::<f64>() / offered.max(1.0),
            resource: self.resource,
            capacity: self.capacity,
        }
    }
}

/// By nearest rank.
pub fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0)
}

fn spell_wait(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A row for each figure, with its label and then a cell for each run. The first row has the runs' names.
pub fn rows(summaries: &[Summary]) -> Vec<Vec<String>> {
    let row = |label: &str, cell: fn(&Summary) -> String| {
        std::iter::once(label.to_string()).chain(summaries.iter().map(cell)).collect()
    };
    let mut rows = vec![row("", |run| printable(&run.name).into()), row("jobs", |run| run.jobs.to_string())];
    if summaries.iter().any(|run| run.refused > 0) {
        rows.push(row("refused", |run| run.refused.to_string()));
    }
    rows.extend([
        row("mean bounded slowdown", |run| format!("{:.1}", run.mean_bounded_slowdown)),
        row("mean wait", |run| spell_wait(run.mean_wait_s)),
        row("median wait", |run| spell_wait(run.median_wait_s)),
        row("95th percentile wait", |run| spell_wait(run.p95_wait_s)),
        row("longest wait", |run| spell_wait(run.max_wait_s)),
        row("utilization", |run| format!("{:.1}%", 100.0 * run.utilization)),
        row("cluster", |run| format!("{} {}", run.capacity, run.resource)),
    ]);
    rows
}

/// The runs side by side, for a terminal.
pub fn table(summaries: &[Summary]) -> String {
    let rows = rows(summaries);
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match column {
        0 => format!("{text:<0$}", width(column)),
        _ => format!("{text:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).join("   ") + "\n").collect()
}
