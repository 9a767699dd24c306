//! The Standard Workload Format of the Parallel Workloads Archive.

use anyhow::{Context, Result, anyhow, ensure};
use berth_model::{Span, Timestamp};
use itertools::Itertools;

use super::{Fault, Format, Trace, TraceJob, seconds};

const FIELDS: usize = 18;

/// It begins with a comment or a job's number, where a table begins with names.
pub fn recognises(text: &str) -> bool {
    let first = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    first.trim_start().starts_with(';') || first.split_whitespace().next().is_some_and(|id| id.parse::<u64>().is_ok())
}

pub fn read(text: &str) -> Result<Trace, Fault> {
    let (mut max_procs, mut jobs) = (None, Vec::new());
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
        let fault = |cause| Fault(number, cause);
        match line.strip_prefix(';') {
            Some(comment) => max_procs = stated_size(comment).map_err(fault)?.or(max_procs),
            None => jobs.push(job(line).map_err(fault)?),
        }
    }
    let all = jobs.len();
    let jobs = jobs.into_iter().flatten().filter(|job| max_procs.is_none_or(|most| job.cpus <= most)).collect_vec();
    Ok(Trace { format: Format::Swf { max_procs }, skipped: all - jobs.len(), jobs })
}

fn stated_size(comment: &str) -> Result<Option<u32>> {
    let Some((_, value)) = comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case("MaxProcs"))
    else {
        return Ok(None);
    };
    count(value.split_whitespace().next().unwrap_or_default()).context("MaxProcs")
}

/// The format writes -1 for what is not known.
fn count(text: &str) -> Result<Option<u32>> {
    let count: i32 = text.parse().map_err(|_| anyhow!("{text:?} is not a whole number"))?;
    Ok((count > 0).then_some(count as u32))
}

/// `None` if its run time, requested time or size is not positive.
fn job(line: &str) -> Result<Option<TraceJob>> {
    let fields = line.split_whitespace().collect_vec();
    ensure!(fields.len() == FIELDS, "an SWF job has {FIELDS} fields, and this line has {}", fields.len());
    let submit = seconds(fields[1]).context("submit time (field 2)")?;
    let run = seconds(fields[3]).context("run time (field 4)")?;
    let allocated = count(fields[4]).context("allocated processors (field 5)")?;
    let requested = count(fields[7]).context("requested processors (field 8)")?;
    let limit = seconds(fields[8]).context("requested time (field 9)")?;
    let cpus = requested.or(allocated).filter(|_| run > Span::ZERO && limit > Span::ZERO);
    Ok(cpus.map(|cpus| TraceJob {
        id: fields[0].into(),
        user: fields[11].into(),
        submit: Timestamp(submit.0),
        run: run.min(limit),
        time_limit: Some(limit),
        cpus,
        ..TraceJob::default()
    }))
}
