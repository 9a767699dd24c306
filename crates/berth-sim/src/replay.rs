//! Plays the users and the nodes: submits each job at its time, and ends it when it has run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::{Result, bail, ensure};
use berth_cluster::Cluster;
use berth_model::{
    Caller, Change, Config, Exit, Hello, JobAction, JobFilter, JobId, JobSpec, JobState, Mebibytes, MemoryRequest,
    Request, Span, Stored, Submission, Timestamp, Uid, User, printable,
};

use crate::{Resource, Trace, TraceJob};

/// What became of a trace under one config.
pub struct Run<'a> {
    pub name: String,
    /// In order of submission.
    pub outcomes: Vec<Outcome<'a>>,
    /// Jobs that the cluster turned down or never started, each with the cause.
    pub refusals: Vec<String>,
    pub resource: Resource,
    pub capacity: u64,
}

pub struct Outcome<'a> {
    pub job: &'a TraceJob,
    pub start: Timestamp,
    pub end: Timestamp,
    pub cpus: u32,
    pub gpus: u32,
}

struct Replay<'a> {
    cluster: Cluster,
    most_gpus: u32,
    users: HashMap<&'a str, Uid>,
    waiting: HashMap<JobId, &'a TraceJob>,
    ends: BinaryHeap<Reverse<(Timestamp, JobId)>>,
    started: Vec<(JobId, Outcome<'a>)>,
    refusals: Vec<String>,
}

fn caller(uid: Uid) -> Caller {
    Caller { user: User { uid, ..User::default() }, is_admin: uid == Uid::ROOT }
}

/// The config must declare its nodes. `progress` is told how many jobs have started.
pub fn replay<'a>(name: &str, trace: &'a Trace, config: Config, mut progress: impl FnMut(usize)) -> Result<Run<'a>> {
    let mut replay = Replay::new(config)?;
    let mut arrivals = trace.jobs.iter().peekable();
    loop {
        let next_end = replay.ends.peek().map(|end| end.0.0);
        let Some(now) = next_end.into_iter().chain(arrivals.peek().map(|job| job.submit)).min() else { break };
        replay.end_jobs(now);
        while let Some(job) = arrivals.next_if(|job| job.submit == now) {
            replay.submit(job);
        }
        replay.start_jobs(now);
        progress(replay.started.len());
    }

    let Replay { cluster, waiting, mut started, mut refusals, .. } = replay;
    refusals.extend(itertools::sorted(waiting.keys()).map(|id| refusal(waiting[id], "its partition starts no jobs")));
    if started.is_empty() {
        bail!("no job can run under {name}: {}", refusals.first().map_or("the trace is empty", String::as_str));
    }
    started.sort_by_key(|(id, _)| *id);
    let resource = trace.resource();
    let size = |node: &berth_model::NodeView| match resource {
        Resource::Cpus => u64::from(node.spec.hardware.cpus),
        Resource::Gpus => node.spec.hardware.gpus.len() as u64,
    };
    let (capacity, outcomes) = (cluster.view().nodes.iter().map(size).sum(), started.into_iter().map(|job| job.1));
    Ok(Run { name: name.into(), outcomes: outcomes.collect(), refusals, resource, capacity })
}

fn refusal(job: &TraceJob, cause: impl std::fmt::Display) -> String {
    printable(&format!("job {}: {cause}", job.id)).into()
}

impl<'a> Replay<'a> {
    fn new(config: Config) -> Result<Self> {
        let without_scripts = Config { scripts: Default::default(), ..config.clone() };
        let (mut cluster, mut most_gpus) = (Cluster::new(without_scripts, Stored::default(), Timestamp(0)), 1);
        for node in config.nodes {
            let is_sized = node.cpus.is_some() && node.memory.is_some();
            ensure!(is_sized, "a simulation detects no hardware: give node {} its cpus and real_memory", node.name);
            most_gpus = most_gpus.max(node.gpus.as_ref().map_or(0, Vec::len) as u32);
            let hello = Hello { hardware: node.hardware(None), node: node.name, ..Hello::default() };
            cluster.node_connected(hello, Timestamp(0));
        }
        let (users, waiting, ends, started, refusals) = Default::default();
        Ok(Self { cluster, most_gpus, users, waiting, ends, started, refusals })
    }

    /// The trace's own if the config has it. A GPU job may otherwise use any, since the default often has no GPUs.
    fn partitions(&self, job: &TraceJob) -> Vec<String> {
        let all = self.cluster.config().partitions.iter();
        match all.clone().find(|known| Some(&known.name) == job.partition.as_ref()) {
            Some(own) => vec![own.name.clone()],
            None => all.filter(|any| job.gpus > 0 && any.state.takes_jobs()).map(|any| any.name.clone()).collect(),
        }
    }

    fn request(&self, job: &TraceJob) -> Request {
        // A training job takes as few nodes as can hold its GPUs.
        let nodes = job.nodes.or((job.gpus > 0).then(|| job.gpus.div_ceil(self.most_gpus)));
        let each = |all: Mebibytes| MemoryRequest::PerNode(Mebibytes(all.0 / u64::from(nodes.unwrap_or(1))));
        let request = Request {
            partitions: self.partitions(job),
            time_limit: job.time_limit,
            min_nodes: nodes,
            max_nodes: nodes,
            memory: job.memory.map(each),
            ..Request::default()
        };
        match nodes.filter(|_| job.gpus > 0) {
            Some(nodes) => {
                let cpus_per_task = (job.cpus > 0).then(|| job.cpus.div_ceil(nodes));
                Request { gpus: Some(job.gpus), cpus_per_task, ..request }
            }
            None => Request { tasks: Some(job.cpus), ..request },
        }
    }

    fn submit(&mut self, job: &'a TraceJob) {
        let next_uid = Uid(self.users.len() as u32 + 1);
        let caller = caller(*self.users.entry(&job.user).or_insert(next_uid));
        let spec = JobSpec { request: self.request(job), ..JobSpec::default() };
        let submission = Submission { components: vec![spec], ..Submission::default() };
        match self.cluster.submit(&caller, submission, &(), job.submit) {
            Ok(id) => drop(self.waiting.insert(id, job)),
            Err(cause) => self.refusals.push(refusal(job, cause)),
        }
    }

    fn start_jobs(&mut self, now: Timestamp) {
        self.cluster.schedule(now);
        for change in self.cluster.take_effects().changes {
            if let Change::Job(record) = change
                && record.state == JobState::Running
                && let Some(job) = self.waiting.remove(&record.id)
            {
                let (end, totals) = (now + job.run.min(record.time_limit), record.totals());
                self.ends.push(Reverse((end, record.id)));
                self.started.push((record.id, Outcome { job, start: now, end, cpus: totals.cpus, gpus: totals.gpus }));
            }
        }
    }

    fn end_jobs(&mut self, now: Timestamp) {
        while let Some(&Reverse((_, id))) = self.ends.peek().filter(|end| end.0.0 <= now) {
            self.ends.pop();
            self.cluster.act(&caller(Uid::ROOT), &JobFilter::of(id), &JobAction::Finish(Exit::default()), &(), now);
        }
    }
}

impl Outcome<'_> {
    pub fn wait(&self) -> Span {
        self.start - self.job.submit
    }

    /// A run shorter than ten seconds counts as ten, or it would swamp the mean.
    pub fn bounded_slowdown(&self) -> f64 {
        let run = (self.end - self.start).max(Span::from_seconds(10));
        ((self.end - self.job.submit).0 as f64 / run.0 as f64).max(1.0)
    }

    pub fn size(&self, resource: Resource) -> u32 {
        match resource {
            Resource::Cpus => self.cpus,
            Resource::Gpus => self.gpus,
        }
    }
}

impl Run<'_> {
    /// From the first submission to the last end.
    pub fn period(&self) -> (Timestamp, Timestamp) {
        let first = self.outcomes.first().map(|outcome| outcome.job.submit).unwrap_or_default();
        (first, self.outcomes.iter().map(|outcome| outcome.end).max().unwrap_or(first))
    }

    /// As CSV, in the trace's own ids and seconds.
    pub fn write_schedule(&self, out: impl std::io::Write) -> Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(["job", "submit", "start", "end", "cpus"])?;
        for Outcome { job, start, end, cpus, .. } in &self.outcomes {
            let [submit, start, end] = [job.submit, *start, *end].map(|time| (time.0 as f64 / 1000.0).to_string());
            writer.write_record([&job.id, &submit, &start, &end, &cpus.to_string()])?;
        }
        Ok(writer.flush()?)
    }
}
