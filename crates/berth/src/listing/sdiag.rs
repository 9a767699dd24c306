use std::io::Write;
use std::process::ExitCode;

use berth_model::Cycles;
use serde_json::json;

use super::json;
use super::options::{self, Output, Run, Target};
use crate::clock;

/// Show the controller's counts and timings
#[derive(clap::Parser)]
pub struct Sdiag {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Changes nothing: everything is shown
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    target: Target,
}

/// A line's label, its key in JSON and its figure.
type Line = (&'static str, String, u64);

fn cycles(key: &str, cycles: Cycles) -> Vec<Line> {
    let mean = cycles.total.checked_div(cycles.count).unwrap_or(0);
    let lines = [
        ("Last cycle:", "last", cycles.last),
        ("Max cycle: ", "max", cycles.longest),
        ("Mean cycle:", "mean", mean),
        ("Total cycles:", if key == "bf" { "counter" } else { "total" }, cycles.count),
    ];
    lines.map(|(label, suffix, figure)| (label, format!("{key}_cycle_{suffix}"), figure)).into()
}

impl Run for Sdiag {
    const LACKING: &str = "-r/--reset -i/--sort-by-id -t/--sort-by-time -T/--sort-by-time2 --yaml";

    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        let (figures, now) = (self.target.connect().await?.statistics().await?, clock::now());
        let jobs = [
            ("Jobs submitted:", "jobs_submitted", figures.submitted),
            ("Jobs started:  ", "jobs_started", figures.started),
            ("Jobs completed:", "jobs_completed", figures.completed),
            ("Jobs canceled: ", "jobs_canceled", figures.cancelled),
            ("Jobs failed:   ", "jobs_failed", figures.failed),
            ("Jobs pending:  ", "jobs_pending", figures.pending),
            ("Jobs running:  ", "jobs_running", figures.running),
        ];
        let mut plans = cycles("bf", figures.plans);
        plans.push(("Last depth cycle:", "bf_last_depth".into(), figures.last_plan_depth));
        let sections = [
            (None, jobs.map(|(label, key, figure)| (label, key.into(), figure)).into()),
            (Some("Main schedule statistics (microseconds):"), cycles("schedule", figures.passes)),
            (Some("Backfilling stats"), plans),
            (Some("Store commit statistics (microseconds):"), cycles("commit", figures.commits)),
        ];
        if self.json {
            let all: serde_json::Value =
                sections.into_iter().flat_map(|(_, lines)| lines).map(|(_, key, figure)| (key, figure)).collect();
            json::print(out, &json!({"statistics": all, "errors": [], "warnings": []}), "")?;
            writeln!(out)?;
            return Ok(ExitCode::SUCCESS);
        }
        for (label, time) in [("sdiag output at", now), ("Data since     ", figures.since)] {
            writeln!(out, "{label} {} ({})", options::date(time), time.seconds())?;
        }
        for (title, lines) in sections {
            writeln!(out)?;
            title.iter().try_for_each(|title| writeln!(out, "{title}"))?;
            let indent = title.map_or("", |_| "\t");
            lines.iter().try_for_each(|(label, _, figure)| writeln!(out, "{indent}{label} {figure}"))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
