use std::io::Write;
use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use berth_model::{JobFilter, JobQuery, JobState, Refusal, Span, Timestamp, invalid, require};
use itertools::Itertools;

use super::job_fields::Kind;
use super::jobs::{JobRow, Listing};
use super::json::{self, Shape};
use super::options::{self, Output, Run, Target};
use super::report::{self, Report, ReportOptions};
use crate::{clock, spelling};

/// Show jobs and steps, past and present, with what they used
#[derive(clap::Parser)]
#[command(after_help = "With no time given, sacct shows your jobs since midnight; with --jobs, those of any time; \
    and with --state alone, those in that state now. SACCT_FORMAT replaces the default fields.")]
pub struct Sacct {
    /// Only these jobs or steps, such as 42,43_7,44.0
    #[arg(short, long, value_name = "IDS")]
    jobs: Vec<String>,
    /// Only jobs that had not ended by this time, such as 2027-01-31T16:00 or now-2days
    #[arg(short = 'S', long, value_name = "TIME", value_parser = clock::parse_past)]
    starttime: Option<Timestamp>,
    /// Only jobs that had been submitted by this time
    #[arg(short = 'E', long, value_name = "TIME", value_parser = clock::parse_past)]
    endtime: Option<Timestamp>,
    /// Only jobs that were in one of these states between those times
    #[arg(short, long, value_name = "STATES")]
    state: Vec<String>,
    /// Only the jobs of these users
    #[arg(short, long, aliases = ["uid", "users"], value_name = "USERS")]
    user: Vec<String>,
    /// The jobs of every user
    #[arg(short, long)]
    allusers: bool,
    /// Only the jobs of these groups
    #[arg(short, long, alias = "gid", value_name = "GROUPS")]
    group: Vec<String>,
    /// Only jobs with these names
    #[arg(long, value_name = "NAMES")]
    name: Vec<String>,
    /// Only jobs in these partitions
    #[arg(short = 'r', long, value_name = "NAMES")]
    partition: Vec<String>,
    /// Only jobs that ran on these nodes
    #[arg(short = 'N', long, value_name = "NODES")]
    nodelist: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_name = "NAMES")]
    accounts: Vec<String>,
    /// Only jobs with one of these qualities of service
    #[arg(short, long, value_name = "NAMES")]
    qos: Vec<String>,
    /// Only jobs with these workload keys
    #[arg(short = 'W', long, value_name = "KEYS")]
    wckeys: Vec<String>,
    /// Only jobs with this many nodes
    #[arg(short = 'i', long, value_name = "MIN[-MAX]", value_parser = spelling::node_range)]
    nnodes: Option<(u32, u32)>,
    /// Only jobs with this many CPUs
    #[arg(short = 'I', long, value_name = "MIN[-MAX]", value_parser = spelling::node_range)]
    ncpus: Option<(u32, u32)>,
    /// Only jobs with this time limit, or from it up to --timelimit-max
    #[arg(short = 'k', long, value_name = "TIME")]
    timelimit_min: Option<Span>,
    /// Only jobs with at most this time limit
    #[arg(short = 'K', long, value_name = "TIME")]
    timelimit_max: Option<Span>,
    /// Show jobs without their steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// Also show the attempts that were requeued
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// Give each waiting task of an array its own line
    #[arg(long)]
    array: bool,
    /// Cut starts and ends to --starttime and --endtime
    #[arg(short = 'T', long)]
    truncate: bool,
    /// Show only the id, the state and the exit code
    #[arg(short, long)]
    brief: bool,
    /// Show what was asked for and what was used
    #[arg(short, long)]
    long: bool,
    /// Print the scripts of the jobs named with --jobs
    #[arg(short = 'B', long, requires = "jobs")]
    batch_script: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Say which times are searched
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Changes nothing: there is one cluster
    #[arg(short = 'L', long)]
    allclusters: bool,
    /// Changes nothing: file names are always shown with their patterns filled in
    #[arg(long)]
    expand_patterns: bool,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    target: Target,
}

const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF: &str = "JobID,State,ExitCode";
const LONG: &str = "JobID,JobIDRaw,JobName,Partition,MaxRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,\
    ReqTRES,AllocTRES";

const JOB_JSON: &str = "job_id=JobID name=Name account=Account cluster=Cluster partition=Partition qos=QOS \
    user=UserName group=GroupName allocation_nodes=NumNodes nodes=AssignedNodes array.job_id=ArrayParent \
    array.task_id#=ArrayIndex array.task=ArrayRange het.job_id=HetJobID het.job_offset#=HetJobOffset \
    comment.job=Comment comment.system=SystemComment constraints=Feature hold=Hold priority#=PriorityLong \
    restart_cnt=RestartCnt state.current[]=AccountedState state.reason=Reason exit_code=ExitCode \
    derived_exit_code=DerivedExitCode required.CPUs=ReqCPUs required.memory_per_cpu#=MinMemoryCPU \
    required.memory_per_node#=MinMemoryNode time.submission=SubmitTime time.eligible=EligibleTime time.start=Started \
    time.end=Ended time.elapsed=TimeUsed time.suspended=Suspended time.limit#=TimeLimit time.total=TotalCPU \
    time.user=UserCPU time.system=SystemCPU tres.allocated[]=AllocTRES tres.requested[]=ReqTRES stdin=StdIn \
    stdout=StdOut stderr=StdErr wckey.wckey=WCKey working_directory=WorkDir";

const STEP_JSON: &str = "step.id=JobIDRaw step.name=Name state[]=AccountedState exit_code=ExitCode \
    nodes.count=NumNodes nodes.range=NodeList tasks.count=NumTasks time.start#=Started time.end#=Ended \
    time.elapsed=TimeUsed time.total=TotalCPU time.user=UserCPU time.system=SystemCPU tres.allocated[]=AllocTRES \
    tres.requested.max[]=PeakUsage";

type Window = RangeInclusive<Timestamp>;

impl Run for Sacct {
    const LACKING: &str = "-x/--associations -c/--completion -C/--constraints -f/--file -F/--flags -R/--reason \
        --env-vars --whole-hetjob --use-local-uid --yaml";

    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        if self.report.helpformat {
            report::print_choices(out)?;
            return Ok(ExitCode::SUCCESS);
        }
        let preset = self.brief.then_some(BRIEF).or(self.long.then_some(LONG));
        let default = options::variable("SACCT_FORMAT").unwrap_or(DEFAULT.into());
        let report = Report::new("sacct", &self.report, preset, &default)?;
        let window = self.window()?;
        let steps_matter = self.json || report.fields().any(|field| field.name == "DerivedExitCode");
        let query = JobQuery {
            filter: self.filter()?,
            ended_since: Some(*window.start()),
            submitted_by: Some(*window.end()).filter(|&end| end < Timestamp::MAX),
            every_attempt: self.duplicates,
            with_ended_steps: !self.allocations || steps_matter,
            ..JobQuery::default()
        };
        let admits = self.tests(&window)?;

        let mut client = self.target.connect().await?;
        if self.batch_script {
            for job in &query.filter.jobs {
                let script = client.script(job).await?;
                writeln!(out, "Batch Script for {job}\n{}", "-".repeat(80))?;
                out.write_all(&script)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        let with_name = self.json || report.fields().any(|field| field.kind == Kind::Cluster);
        let (listing, mut jobs) = Listing::load(&mut client, &query, with_name).await?;
        jobs.retain(admits);
        if self.truncate {
            jobs.iter_mut().for_each(|row| truncate(row, &window));
        }
        if self.array {
            jobs = jobs.into_iter().flat_map(JobRow::unfold).collect();
        }
        jobs.sort_by_key(|row| (row.place(), row.job().attempt));
        let steps = |row: &JobRow| if self.allocations { Vec::new() } else { row.steps() };
        if self.json {
            let (of_job, of_step) = (Shape::new(JOB_JSON)?, Shape::new(STEP_JSON)?);
            let record = |row: &JobRow| {
                let mut record = of_job.of(row);
                record["steps"] = steps(row).iter().map(|step| of_step.of(step)).collect();
                record
            };
            json::print_list(out, "jobs", &listing.cluster, jobs.iter().map(record))?;
        } else {
            let own = |row: &JobRow| (self.allocations || row.is_named()).then(|| row.clone());
            report.print(out, jobs.iter().flat_map(|row| own(row).into_iter().chain(steps(row))))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Sacct {
    fn window(&self) -> Result<Window, Refusal> {
        let start = match self.starttime {
            Some(start) => start,
            None if !self.jobs.is_empty() => Timestamp(0),
            None if !self.state.is_empty() => clock::now(),
            None => clock::parse_past("today")?,
        };
        // As in Slurm, a state with a start and no end asks about that one second.
        let end = self.endtime.or(self.starttime.filter(|_| !self.state.is_empty()));
        let end = end.map(|end| Timestamp::from_seconds(end.seconds() + 1) - Span(1));
        let spelled = || format!("{} to {}", clock::spell(start), end.map_or("now".into(), clock::spell));
        require!(
            end.is_none_or(|end| start <= end),
            "the times run backwards, from {}: give an earlier --starttime",
            spelled()
        );
        if self.verbose > 0 {
            eprintln!("sacct: jobs from {}", spelled());
        }
        Ok(start..=end.unwrap_or(Timestamp::MAX))
    }

    fn filter(&self) -> Result<JobFilter, Refusal> {
        let (mut users, own) = (options::users(&self.user)?, options::own_uid());
        if self.allusers {
            users.clear();
        } else if users.is_empty() && self.jobs.is_empty() && self.group.is_empty() && own != berth_model::Uid::ROOT {
            users.push(own);
        }
        Ok(JobFilter {
            jobs: options::job_refs(&self.jobs)?,
            users,
            names: options::words(&self.name)?,
            states: Vec::new(),
            partitions: options::words(&self.partition)?,
            accounts: options::words(&self.accounts)?,
            qos: options::words(&self.qos)?,
            nodes: options::hosts(&self.nodelist)?,
        })
    }

    /// The filters that the controller does not apply.
    fn tests(&self, window: &Window) -> Result<impl Fn(&JobRow) -> bool, Refusal> {
        let states: Vec<_> = self.state.iter().map(options::states).flatten_ok().try_collect()?;
        let groups: Vec<_> = options::words(&self.group)?.iter().map(|name| gid(name)).try_collect()?;
        let wckeys = options::words(&self.wckeys)?;
        let limits = self.timelimit_min.unwrap_or(Span::ZERO)
            ..=self.timelimit_max.or(self.timelimit_min).unwrap_or(Span::UNLIMITED);
        let within =
            |range: Option<(u32, u32)>, count| range.is_none_or(|(least, most)| (least..=most).contains(&count));
        Ok(move |row: &JobRow| {
            let job = row.job();
            job.submitted <= *window.end()
                && (self.state.is_empty() || states.iter().any(|&state| was_in(row, state, window)))
                && (groups.is_empty() || groups.contains(&job.spec.user.gid))
                && (wckeys.is_empty() || wckeys.contains(&job.spec.wckey))
                && limits.contains(&job.time_limit)
                && within(self.nnodes, job.totals().nodes)
                && within(self.ncpus, job.totals().cpus)
        })
    }
}

fn gid(name: &str) -> Result<u32, Refusal> {
    let named = nix::unistd::Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    named.or(name.parse().ok()).ok_or_else(|| invalid!("Invalid group: {name}"))
}

fn was_in(row: &JobRow, state: JobState, window: &Window) -> bool {
    let (from, until) = match state {
        JobState::Pending => (Some(row.job().submitted), row.started().or(row.ended())),
        JobState::Running if row.state() != JobState::Suspended => (row.started(), row.ended()),
        JobState::Running => (row.started(), row.job().suspended_at),
        _ if row.state() != state => return false,
        _ => (row.ended().or(row.job().suspended_at).or(row.started()), row.ended()),
    };
    from.is_some_and(|from| from <= *window.end()) && until.is_none_or(|until| until >= *window.start())
}

fn truncate(row: &mut JobRow, window: &Window) {
    let (now, view) = (row.listing.now, Rc::make_mut(&mut row.view));
    let cut = |time: Timestamp| time.clamp(*window.start(), *window.end());
    let cut_end = |end: Option<Timestamp>| end.or((*window.end() < now).then_some(now)).map(cut);
    let job = Arc::make_mut(&mut view.job);
    (job.started, job.ended) = (job.started.map(cut), job.started.map_or(job.ended, |_| cut_end(job.ended)));
    for step in view.ended_steps.iter_mut().chain(&mut job.steps) {
        (step.started, step.ended) = (cut(step.started), cut_end(step.ended));
        step.parts.iter_mut().for_each(|part| part.ended |= *window.end() < now);
    }
}
