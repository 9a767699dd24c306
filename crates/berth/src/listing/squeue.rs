use std::process::ExitCode;

use berth_model::{JobFilter, JobQuery, JobState, Refusal, RefusalKind};
use berth_proto::Client;

use super::columns::{self, Columns};
use super::field::Order;
use super::job_fields::{JOB_JSON, Kind, STEP_JSON};
use super::jobs::{JobRow, Listing};
use super::json::{self, Shape};
use super::options::{self, Output, Run, TableOptions};
use super::value::{Dialect, Style};

/// Show the jobs in the queue
#[derive(clap::Parser)]
#[command(after_help = "Variables stand in for options: SQUEUE_FORMAT (-o), SQUEUE_FORMAT2 (-O), SQUEUE_ACCOUNT, \
    SQUEUE_ARRAY, SQUEUE_LICENSES, SQUEUE_NAMES, SQUEUE_PARTITION, SQUEUE_QOS, SQUEUE_SORT, SQUEUE_STATES and \
    SQUEUE_USERS. `berth why JOB` explains a wait.")]
pub struct Squeue {
    /// Only these jobs, such as 42,43_7
    #[arg(short, long, value_name = "IDS")]
    jobs: Option<String>,
    /// Only the jobs of these users
    #[arg(short, long, alias = "users", value_name = "USERS")]
    user: Option<String>,
    /// Only your own jobs
    #[arg(long, overrides_with = "user")]
    me: bool,
    /// Only jobs in these states, or "all" to add those that have just ended
    #[arg(short = 't', long)]
    states: Option<String>,
    /// Only jobs with these names
    #[arg(short, long, alias = "names", value_name = "NAMES")]
    name: Option<String>,
    /// Only jobs in these partitions
    #[arg(short, long, alias = "partitions", value_name = "NAMES")]
    partition: Option<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long, alias = "nodes", value_name = "NODES")]
    nodelist: Option<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, alias = "accounts", value_name = "NAMES")]
    account: Option<String>,
    /// Only jobs with one of these qualities of service
    #[arg(short, long, value_name = "NAMES")]
    qos: Option<String>,
    /// Only jobs that ask for one of these licences
    #[arg(short = 'L', long, value_name = "NAMES")]
    licenses: Option<String>,
    /// Give each task of an array its own line
    #[arg(short = 'r', long)]
    array: bool,
    /// Show running steps in place of jobs: all, or these, such as 42.0
    #[arg(short, long, value_name = "IDS", num_args = 0..=1)]
    steps: Option<Option<String>>,
    /// Show when and where pending jobs should start
    #[arg(long)]
    start: bool,
    /// Changes nothing
    #[arg(long)]
    only_job_state: bool,
    /// Changes nothing: file names are always shown with their patterns filled in
    #[arg(long)]
    expand_patterns: bool,
    #[command(flatten)]
    table: TableOptions,
}

impl Run for Squeue {
    const LACKING: &str = "-P/--priority -R/--reservation --array-unique --yaml";

    async fn run(mut self, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.table.helpformat {
            columns::print_choices::<JobRow>(out)?;
            return Ok(ExitCode::SUCCESS);
        }
        self.read_variables();
        let result = self.table.repeat(out, async |out| self.print(out).await).await;
        // Workflow tools match this wording from the start of the line.
        match result.as_ref().err().and_then(anyhow::Error::downcast_ref::<Refusal>) {
            Some(refusal) if matches!(refusal.kind, RefusalKind::Unreachable | RefusalKind::UnknownJob) => {
                eprintln!("slurm_load_jobs error: {refusal}");
                Ok(ExitCode::FAILURE)
            }
            _ => result,
        }
    }
}

impl Squeue {
    fn read_variables(&mut self) {
        if !self.start && self.steps.is_none() {
            self.table.read_formats("SQUEUE_FORMAT", "SQUEUE_FORMAT2");
        }
        if self.start {
            self.states.get_or_insert("PENDING".into());
            self.table.sort.get_or_insert("S".into());
        }
        self.array |= options::variable("SQUEUE_ARRAY").is_some();
        options::read_variables([
            ("SQUEUE_ACCOUNT", &mut self.account),
            ("SQUEUE_LICENSES", &mut self.licenses),
            ("SQUEUE_NAMES", &mut self.name),
            ("SQUEUE_PARTITION", &mut self.partition),
            ("SQUEUE_QOS", &mut self.qos),
            ("SQUEUE_SORT", &mut self.table.sort),
            ("SQUEUE_STATES", &mut self.states),
            ("SQUEUE_USERS", &mut self.user),
        ]);
    }

    fn columns(&self) -> Result<Columns<JobRow>, Refusal> {
        let default = match (self.steps.is_some(), self.start, self.table.long) {
            (true, ..) => "%.15i %.8j %.9P %.8u %.9M %N",
            (_, true, _) => "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
            (.., true) => "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
            _ => "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
        };
        let mut table = self.table.columns(default)?;
        for column in table.columns.iter_mut().filter(|column| self.steps.is_some() && column.field.letter == 'i') {
            column.title = "STEPID".into();
        }
        Ok(table)
    }

    async fn print(&self, out: &mut Output) -> anyhow::Result<()> {
        let (table, mut columns) = (&self.table, self.columns()?);
        let order = Order::parse(table.sort.as_deref().unwrap_or(if self.steps.is_some() { "P,i" } else { "P,t,-Q" }))?;
        let needs = |kind| table.json || columns.fields().chain(order.fields()).any(|field| field.kind == kind);
        let every_state =
            self.states.as_ref().is_some_and(|list| list.split(',').any(|word| word.eq_ignore_ascii_case("all")));
        let states = self.states.as_ref().filter(|_| !every_state).map(options::states).transpose()?;
        let filter = JobFilter {
            jobs: options::job_refs(self.jobs.iter().chain(self.steps.iter().flatten()))?,
            users: if self.me { vec![options::own_uid()] } else { options::users(&self.user)? },
            names: options::words(&self.name)?,
            states: states.clone().unwrap_or_default(),
            partitions: options::words(&self.partition)?,
            accounts: options::words(&self.account)?,
            qos: options::words(&self.qos)?,
            nodes: options::hosts(&self.nodelist)?,
        };
        let query = JobQuery {
            recently_ended: every_state || filter.states.iter().copied().any(JobState::has_ended),
            with_plan: needs(Kind::Planned) && self.steps.is_none(),
            filter,
            ..JobQuery::default()
        };
        let licenses = options::words(&self.licenses)?;

        let mut client = table.target.connect().await?;
        let with_name = needs(Kind::Cluster) || table.target.clusters.is_some();
        let (listing, mut rows) = Listing::load(&mut client, &query, with_name).await?;
        if rows.is_empty() {
            check_known(&mut client, &query.filter).await?;
        }
        rows.retain(|row| {
            states.as_ref().is_none_or(|states| states.contains(&row.state()))
                && (licenses.is_empty() || row.request().licenses.iter().any(|own| licenses.contains(&own.name)))
        });
        if self.steps.is_some() {
            rows = rows.iter().flat_map(JobRow::steps).collect();
        } else if self.array {
            rows = rows.into_iter().flat_map(JobRow::unfold).collect();
        }
        let rows = order.sorted(&rows);
        if table.json {
            let (key, layout) = if self.steps.is_some() { ("steps", STEP_JSON) } else { ("jobs", JOB_JSON) };
            let shape = Shape::new(layout)?;
            return Ok(json::print_list(out, key, &listing.cluster, rows.iter().map(|&row| shape.of(row)))?);
        }
        table.introduce(out, &listing.cluster)?;
        Ok(columns.print(out, &rows, !table.noheader, Style::new(Dialect::Squeue, table.noconvert))?)
    }
}

/// As in Slurm, one id alone must be of a job that is live or has just ended. Among several, it need not.
async fn check_known(client: &mut Client, filter: &JobFilter) -> Result<(), Refusal> {
    let [only] = &filter.jobs[..] else { return Ok(()) };
    let query = JobQuery { filter: JobFilter::of(only.id), recently_ended: true, ..JobQuery::default() };
    match client.job_batches(&query).await?.next().await? {
        Some(batch) if !batch.is_empty() => Ok(()),
        _ => Err(Refusal::unknown_job(only.id)),
    }
}
