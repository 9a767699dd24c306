use std::process::ExitCode;

use anyhow::ensure;
use berth_model::{JobAction, JobFilter, JobQuery, JobRef, RefusalKind, SignalRequest, SignalTarget, Uid, printable};
use berth_proto::Client;

use super::jobs::Listing;
use super::options::{self, Output, Run, Target};
use crate::spelling;

/// Cancel jobs or steps, or send them a signal
#[derive(clap::Parser)]
#[command(after_help = "A job must pass every filter that is given. Variables stand in for options: SCANCEL_ACCOUNT, \
    SCANCEL_BATCH, SCANCEL_FULL, SCANCEL_INTERACTIVE, SCANCEL_NAME, SCANCEL_PARTITION, SCANCEL_QOS, SCANCEL_STATE, \
    SCANCEL_USER and SCANCEL_WCKEY.")]
pub struct Scancel {
    /// Jobs or steps, such as 42 43_7 44_[1-4] 45.0
    ids: Vec<String>,
    /// Send this signal to the steps, and let the job go on
    #[arg(short, long, value_parser = spelling::signal)]
    signal: Option<i32>,
    /// Send the signal to the batch shell alone
    #[arg(short, long)]
    batch: bool,
    /// Send the signal to the steps, the batch shell and its children
    #[arg(short, long)]
    full: bool,
    /// Only the jobs of these users
    #[arg(short, long, value_name = "USERS")]
    user: Option<String>,
    /// Only your own jobs
    #[arg(long, overrides_with = "user")]
    me: bool,
    /// Only jobs with this name
    #[arg(short, long, alias = "jobname")]
    name: Option<String>,
    /// Only jobs in these states
    #[arg(short = 't', long, value_name = "STATES")]
    state: Option<String>,
    /// Only jobs in these partitions
    #[arg(short, long, value_name = "NAMES")]
    partition: Option<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_name = "NAMES")]
    account: Option<String>,
    /// Only jobs with one of these qualities of service
    #[arg(short, long, value_name = "NAMES")]
    qos: Option<String>,
    /// Only jobs with this workload key
    #[arg(long, value_name = "KEY")]
    wckey: Option<String>,
    /// Ask before each job
    #[arg(short, long)]
    interactive: bool,
    /// Take an id that no job has as no error
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Say which jobs had already ended
    #[arg(short, long, action = clap::ArgAction::Count, overrides_with = "quiet")]
    verbose: u8,
    /// Changes nothing: every request goes through the controller
    #[arg(long)]
    ctld: bool,
    /// Changes nothing: berth has no burst buffers to skip
    #[arg(short = 'H', long)]
    hurry: bool,
    #[command(flatten)]
    target: Target,
}

impl Run for Scancel {
    const LACKING: &str = "-R/--reservation -c/--cron";

    async fn run(mut self, _: &mut Output) -> anyhow::Result<ExitCode> {
        self.read_variables();
        let mut filter = JobFilter {
            jobs: options::job_refs(&self.ids)?,
            users: if self.me { vec![options::own_uid()] } else { options::users(&self.user)? },
            names: self.name.iter().cloned().collect(),
            states: self.state.as_ref().map(options::states).transpose()?.unwrap_or_default(),
            partitions: options::words(&self.partition)?,
            accounts: options::words(&self.account)?,
            qos: options::words(&self.qos)?,
            nodes: options::hosts(&self.nodelist)?,
        };
        if self.state.is_some() && filter.states.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(
            filter != JobFilter::default() || self.wckey.is_some(),
            "No job identification provided: give job ids, or a filter such as --me or --name"
        );
        let target = match (self.full, self.batch) {
            (true, _) => SignalTarget::Everything,
            (_, true) => SignalTarget::BatchShell,
            _ => SignalTarget::Steps,
        };
        let action =
            self.signal.map_or(JobAction::Cancel, |signal| JobAction::Signal(SignalRequest { signal, target }));

        let mut client = self.target.connect().await?;
        if self.interactive || self.wckey.is_some() {
            filter.jobs = self.choose(&mut client, filter.clone()).await?;
            if filter.jobs.is_empty() {
                return Ok(ExitCode::SUCCESS);
            }
        }
        let mut status = ExitCode::SUCCESS;
        for refusal in client.act(&filter, &action).await? {
            match refusal.kind {
                RefusalKind::Ended if self.verbose > 0 => eprintln!("scancel: {refusal}"),
                RefusalKind::Ended => {}
                RefusalKind::UnknownJob if self.quiet => {}
                _ => {
                    eprintln!("scancel: error: {}", printable(&refusal.message));
                    status = ExitCode::FAILURE;
                }
            }
        }
        Ok(status)
    }
}

impl Scancel {
    fn read_variables(&mut self) {
        let is_on = |name| options::variable(name).is_some_and(|value| spelling::yes_or_no(&value) == Ok(true));
        self.batch |= is_on("SCANCEL_BATCH");
        self.full |= is_on("SCANCEL_FULL");
        self.interactive |= is_on("SCANCEL_INTERACTIVE");
        options::read_variables([
            ("SCANCEL_ACCOUNT", &mut self.account),
            ("SCANCEL_NAME", &mut self.name),
            ("SCANCEL_PARTITION", &mut self.partition),
            ("SCANCEL_QOS", &mut self.qos),
            ("SCANCEL_STATE", &mut self.state),
            ("SCANCEL_USER", &mut self.user),
            ("SCANCEL_WCKEY", &mut self.wckey),
        ]);
    }

    /// Picks jobs one by one, by their key and by the user's answers.
    async fn choose(&self, client: &mut Client, mut filter: JobFilter) -> anyhow::Result<Vec<JobRef>> {
        if filter.jobs.is_empty() && filter.users.is_empty() && options::own_uid() != Uid::ROOT {
            filter.users.push(options::own_uid());
        }
        let (_, jobs) = Listing::load(client, &JobQuery { filter, ..JobQuery::default() }, false).await?;
        let keyed = jobs.into_iter().filter(|row| self.wckey.as_ref().is_none_or(|key| *key == row.job().spec.wckey));
        let mut chosen = Vec::new();
        for row in keyed.flat_map(|row| if row.is_named() { vec![row] } else { row.steps() }) {
            let job = row.job();
            if self.interactive {
                let verb = if self.signal.is_some() { "Signal" } else { "Cancel" };
                let (name, partition) = (printable(&job.spec.name), job.partitions().join(","));
                eprint!("{verb} job_id={} name={name} partition={partition} [y/n]? ", row.label());
                let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
                if spelling::yes_or_no(answer.trim()) != Ok(true) {
                    continue;
                }
            }
            let tasks = job.array.as_ref().map(|array| array.tasks.clone());
            chosen.push(JobRef {
                id: job.family(),
                tasks,
                component: job.component(),
                step: row.step().map(|step| step.id),
            });
        }
        Ok(chosen)
    }
}
