use std::io::{self, Write};
use std::process::ExitCode;

use berth_model::{Explanation, JobRef, Planned, Reason, Refusal, Span, counted, hostlist, printable};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::json;
use super::options::{Output, Run};
use crate::{clock, connection};

/// Say why a job waits, or why it ended
#[derive(clap::Parser)]
pub struct Why {
    /// The job, such as 42 or 43_7
    job: JobRef,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Run for Why {
    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        let explanations = connection::connect().await?.explain(&self.job).await?;
        if explanations.is_empty() {
            return Err(Refusal::unknown_job(self.job.id).into());
        }
        if self.json {
            json::print(out, &json!({"jobs": explanations.iter().map(to_json).collect_vec()}), "")?;
            writeln!(out)?;
        } else {
            for (index, explanation) in explanations.iter().enumerate() {
                write!(out, "{}", if index > 0 { "\n" } else { "" })?;
                print(out, explanation)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn nodes(planned: &Planned) -> String {
    hostlist::fold(planned.nodes.iter().map(|node| &**node))
}

/// The command that makes a change, quoted for a shell.
fn command(job: &str, setting: &str) -> String {
    let word = |word: &str| match word.contains(|c: char| !c.is_ascii_alphanumeric() && !"=_-+:,.".contains(c)) {
        true => shlex::try_quote(word).unwrap_or_default().into_owned(),
        false => word.into(),
    };
    format!("scontrol update {} {}", word(&format!("JobId={job}")), word(setting))
}

fn print(out: &mut Output, explanation: &Explanation) -> io::Result<()> {
    let Explanation { job, state, reason, summary, findings, waits_for, planned, suggestions } = explanation;
    let reason = if *reason == Reason::None { String::new() } else { format!(" ({reason})") };
    writeln!(out, "Job {job}: {state}{reason}\n{}", printable(summary))?;
    for (partition, findings) in &findings.iter().chunk_by(|finding| &finding.partition) {
        writeln!(out, "\nIn partition {partition}:")?;
        for finding in findings {
            match finding.nodes {
                0 => writeln!(out, "  {}", printable(&finding.cause))?,
                nodes => writeln!(out, "  {}: {}", counted(nodes, "node"), printable(&finding.cause))?,
            }
        }
    }
    if !waits_for.is_empty() || planned.is_some() {
        writeln!(out)?;
    }
    if !waits_for.is_empty() {
        writeln!(out, "It waits on {} {}.", if waits_for.len() == 1 { "job" } else { "jobs" }, waits_for.join(", "))?;
    }
    if let Some(planned) = planned {
        let (start, wait) = (clock::spell(planned.start), (planned.start - clock::now()).max(Span::ZERO));
        writeln!(out, "It should start at {start} (in {wait}) on {}.", nodes(planned))?;
    }
    for suggestion in suggestions {
        writeln!(out, "\nWith {} it starts now on {}:", printable(&suggestion.option), suggestion.nodes)?;
        writeln!(out, "  {}", printable(&command(job, &suggestion.update)))?;
    }
    Ok(())
}

fn to_json(explanation: &Explanation) -> Json {
    let Explanation { job, state, reason, summary, findings, waits_for, planned, suggestions } = explanation;
    let findings = findings.iter().map(|it| json!({"partition": it.partition, "nodes": it.nodes, "cause": it.cause}));
    let suggestions = suggestions.iter().map(
        |it| json!({"option": it.option, "update": it.update, "command": command(job, &it.update), "nodes": it.nodes}),
    );
    json!({
        "job": job,
        "state": state.to_string(),
        "reason": reason.to_string(),
        "summary": summary,
        "findings": findings.collect_vec(),
        "waits_for": waits_for,
        "planned": planned.as_ref().map(|planned| json!({"start": planned.start.seconds(), "nodes": nodes(planned)})),
        "suggestions": suggestions.collect_vec(),
    })
}
