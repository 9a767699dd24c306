mod show;
mod update;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use berth_model::{Hold, JobAction, JobFilter, JobId, JobQuery, JobRef, printable};

use super::options::{self, Output, Run, Target, abbreviates, choose};
use crate::tool::VERSION;

/// Show and change jobs, nodes and partitions
#[derive(clap::Parser)]
#[command(after_help = "\
Commands:
  show job|step|node|partition [NAME]  Show one in full, or all
  show config|licenses                 Show the settings, or the licences
  show hostnames [LIST]                Expand a host list, or the job's
  show hostlist|hostlistsorted NAMES   Fold names into a host list
  hold|release JOBS                    Keep jobs from starting, or let them
  uhold JOBS                           Hold so that the owner can release
  requeue|requeuehold JOBS             Stop batch jobs and queue them again
  suspend|resume JOBS                  Pause running jobs, or let them go on
  top JOBS                             Put pending jobs first in the queue
  update JobId=JOBS KEY=VALUE...       Such as TimeLimit=2:00:00 Partition=gpu
  update NodeName=NODES KEY=VALUE...   Such as State=DRAIN Reason=TEXT
  update PartitionName=P KEY=VALUE...  Such as State=DOWN MaxTime=1-0
  write batch_script JOB [FILE|-]      Save a job's script
  ping                                 Say whether the controller answers
  reconfigure                          Read the config file again")]
pub struct Scontrol {
    /// A command and its arguments. Words may be shortened
    #[arg(value_name = "COMMAND", required = true)]
    words: Vec<String>,
    /// Print each record on one line
    #[arg(short, long)]
    oneliner: bool,
    /// Add what a job holds on each of its nodes
    #[arg(short, long, action = clap::ArgAction::Count)]
    details: u8,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Do not say which jobs could not be changed. The exit status still does
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Changes nothing: no partition is hidden
    #[arg(short, long, alias = "hide")]
    all: bool,
    /// Changes nothing
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone)]
enum Verb {
    Show,
    Update,
    Act(JobAction),
    Write,
    Ping,
    Reconfigure,
    Version,
}

const VERBS: &[(&str, Verb)] = &[
    ("show", Verb::Show),
    ("update", Verb::Update),
    ("hold holdjob", Verb::Act(JobAction::Hold(Hold::Admin))),
    ("uhold", Verb::Act(JobAction::Hold(Hold::User))),
    ("release", Verb::Act(JobAction::Release)),
    ("requeue", Verb::Act(JobAction::Requeue)),
    ("requeuehold", Verb::Act(JobAction::RequeueHold)),
    ("suspend", Verb::Act(JobAction::Suspend)),
    ("resume", Verb::Act(JobAction::Resume)),
    ("top", Verb::Act(JobAction::Top)),
    ("write", Verb::Write),
    ("ping", Verb::Ping),
    ("reconfigure", Verb::Reconfigure),
    ("version", Verb::Version),
];

impl Run for Scontrol {
    const LACKING: &str = "-F/--future -u/--uid --yaml";

    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        let (verb, words) = self.words.split_first().context("give a command")?;
        let verb = choose(verb, "command", VERBS)?;
        ensure!(!self.json || matches!(verb, Verb::Show), "berth implements --json only for show");
        match (verb, words) {
            (Verb::Show, _) => self.show(out, words).await?,
            (Verb::Update, _) => return self.update(words).await,
            (Verb::Act(action), _) => return self.act(&selection(words)?, action).await,
            (Verb::Write, [what, job, file @ ..]) if abbreviates(what, "batch_script") && file.len() <= 1 => {
                self.write_script(out, &job.parse()?, file.first()).await?
            }
            (Verb::Write, _) => bail!("berth implements only: write batch_script JOB [FILE]"),
            (_, [extra, ..]) => bail!("{} takes no argument, but got {extra:?}", self.words[0]),
            (Verb::Ping, []) => return self.ping(out).await,
            (Verb::Reconfigure, []) => self.target.connect().await?.reconfigure().await?,
            (Verb::Version, []) => writeln!(out, "slurm {VERSION}")?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Job ids, each with or without `JobId=`, or `Name=NAME`.
fn selection(words: &[String]) -> anyhow::Result<JobFilter> {
    let mut filter = JobFilter::default();
    for word in words.iter().filter(|word| !abbreviates(word, "jobid")) {
        match word.split_once('=').unwrap_or(("JobId", word)) {
            (key, list) if abbreviates(key, "JobId") => filter.jobs.extend(options::job_refs([&list.into()])?),
            (key, name) if abbreviates(key, "Name") || abbreviates(key, "JobName") => filter.names.push(name.into()),
            _ => bail!("berth does not implement {word:?} here: give job ids, or Name=NAME"),
        }
    }
    ensure!(filter != JobFilter::default(), "give the ids of the jobs");
    Ok(filter)
}

impl Scontrol {
    async fn act(&self, filter: &JobFilter, action: &JobAction) -> anyhow::Result<ExitCode> {
        let refusals = self.target.connect().await?.act(filter, action).await?;
        for refusal in refusals.iter().filter(|_| !self.quiet) {
            eprintln!("scontrol: error: {}", printable(&refusal.message));
        }
        Ok(if refusals.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn write_script(&self, out: &mut Output, job: &JobRef, file: Option<&String>) -> anyhow::Result<()> {
        let script = self.target.connect().await?.script(job).await?;
        let file = file.cloned().unwrap_or_else(|| format!("slurm-{job}.sh"));
        if file == "-" {
            return Ok(out.write_all(&script)?);
        }
        std::fs::write(&file, script).with_context(|| format!("cannot write {file}"))?;
        Ok(writeln!(out, "batch script for job {job} written to {file}")?)
    }

    async fn ping(&self, out: &mut Output) -> anyhow::Result<ExitCode> {
        // Looking up one id is the cheapest request there is.
        let query = JobQuery { filter: JobFilter::of(JobId(0)), ..JobQuery::default() };
        let answer = async { self.target.connect().await?.jobs(&query).await }.await;
        let host = nix::unistd::gethostname()?;
        writeln!(out, "Slurmctld(primary) at {} is {}", host.display(), if answer.is_ok() { "UP" } else { "DOWN" })?;
        out.flush()?;
        Ok(answer.map(|_| ExitCode::SUCCESS)?)
    }
}
