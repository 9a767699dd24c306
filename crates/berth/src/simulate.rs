//! `berth simulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_model::{Config, counted, parse_choice};
use berth_sim::{Policy, Run, Trace};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

/// Replay a workload through the scheduler in virtual time, and compare configs or policies
#[derive(clap::Args)]
pub struct Options {
    /// An SWF trace, the output of `sacct -P`, or a CSV of GPU jobs; it may be gzipped
    trace: PathBuf,
    /// A cluster to run on; repeat it to compare several. Without one, an SWF trace gets one node
    /// of MaxProcs CPUs, and a CSV of GPU jobs gets enough 8-GPU nodes to be 80% busy
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// In place of the config's queue order and reservation depth: easy (submission order, one
    /// reservation), fifo (submission order, every job reserved) or default; list several to compare
    #[arg(long, value_delimiter = ',', value_parser = parse_choice::<Policy>)]
    policy: Vec<Policy>,
    /// Print the figures as JSON: an object for one run, an array for several
    #[arg(long)]
    json: bool,
    /// Write job,submit,start,end,cpus of one run as CSV
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// Write a self-contained HTML report with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let setups = setups(&options)?;
    let count = setups.len();
    ensure!(count == 1 || options.schedule.is_none(), "--schedule writes one run, and there are {count}: choose one");
    let (trace, trace_name) = (Trace::load(&options.trace)?, options.trace.display().to_string());
    if trace.skipped > 0 {
        eprintln!("{trace_name}: skipped {} that did not run or cannot be replayed", counted(trace.skipped, "job"));
    }
    let runs: Vec<Run> = setups.into_iter().map(|(name, config)| replay(&name, &trace, config)).try_collect()?;

    if let Some(path) = &options.schedule {
        let write = || runs[0].write_schedule(std::fs::File::create(path)?);
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    if let Some(path) = &options.report {
        let page = berth_sim::html(&trace_name, &runs);
        std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let text = match &runs.iter().map(Run::summary).collect_vec()[..] {
        [only] if options.json => serde_json::to_string_pretty(only)? + "\n",
        several if options.json => serde_json::to_string_pretty(several)? + "\n",
        summaries => berth_sim::table(summaries),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Each config under each policy, with a name.
fn setups(options: &Options) -> Result<Vec<(String, Config)>> {
    let load = |path: &PathBuf| berth_config::load(path).map(|config| (path.display().to_string(), config));
    let mut configs: Vec<_> = options.config.iter().map(load).try_collect()?;
    if configs.is_empty() {
        configs.push((Policy::Default.to_string(), Config::default()));
    }
    if options.policy.is_empty() {
        return Ok(configs);
    }
    let under = |((name, config), policy): (&(String, Config), &Policy)| {
        let name = if configs.len() > 1 { format!("{name} {policy}") } else { policy.to_string() };
        (name, policy.apply(config.clone()))
    };
    Ok(configs.iter().cartesian_product(&options.policy).map(under).collect())
}

fn replay<'a>(name: &str, trace: &'a Trace, config: Config) -> Result<Run<'a>> {
    // It is drawn only on a terminal.
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} jobs")?;
    let bar = ProgressBar::new(trace.jobs.len() as u64).with_style(style).with_message(name.to_string());
    let run = berth_sim::replay(name, trace, trace.furnish(config)?, |started| bar.set_position(started as u64));
    bar.finish_and_clear();
    let run = run?;
    if let Some(first) = run.refusals.first() {
        eprintln!(
            "{name}: the figures leave out {} that cannot run, such as {first}",
            counted(run.refusals.len(), "job")
        );
    }
    Ok(run)
}
