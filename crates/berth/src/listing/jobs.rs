//! Jobs and their steps as rows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use berth_model::{
    IndexSet, Job, JobId, JobQuery, JobRef, JobState, JobView, Mebibytes, NodeShare, Planned, Reason, Refusal, Request,
    Span, Step, StepId, Timestamp, Totals, Usage,
};
use berth_proto::Client;
use itertools::Itertools;

use crate::clock;

/// What the rows of one listing share.
pub struct Listing {
    pub now: Timestamp,
    pub cluster: String,
    named: HashMap<JobId, Vec<JobRef>>,
    groups: RefCell<HashMap<u32, String>>,
}

/// A job, one task of an array that is still one record, or a step.
#[derive(Clone)]
pub struct JobRow {
    pub view: Rc<JobView>,
    pub listing: Rc<Listing>,
    task: Option<u32>,
    /// A position among the ended steps and then the running ones.
    step: Option<usize>,
}

impl Listing {
    /// Asks for the jobs. The cluster's name costs a second request, so it is left empty unless it is wanted.
    pub async fn load(
        client: &mut Client,
        query: &JobQuery,
        with_name: bool,
    ) -> Result<(Rc<Self>, Vec<JobRow>), Refusal> {
        let views = client.jobs(query).await?;
        let listing = Rc::new(Self {
            cluster: if with_name { client.cluster().await?.name } else { String::new() },
            now: clock::now(),
            named: query.filter.jobs.iter().cloned().into_group_map_by(|reference| reference.id),
            groups: RefCell::default(),
        });
        let row = |mut view: JobView| {
            listing.narrow(&mut view.job)?;
            Ok(JobRow { view: Rc::new(view), listing: listing.clone(), task: None, step: None })
        };
        let rows = views.into_iter().map(row).collect::<Result<_, Refusal>>()?;
        Ok((listing, rows))
    }

    fn references(&self, job: &Job) -> impl Iterator<Item = &JobRef> {
        let candidates = [job.family(), job.id].into_iter().dedup().filter_map(|id| self.named.get(&id)).flatten();
        candidates.filter(|reference| job.is_named_by(reference))
    }

    /// Leaves an array only the tasks that were named.
    fn narrow(&self, job: &mut Arc<Job>) -> Result<(), Refusal> {
        if job.copies() == 1 || self.named.is_empty() {
            return Ok(());
        }
        let parts: Option<Vec<_>> = self.references(job).map(|reference| reference.tasks.as_ref()).collect();
        if let Some(list) = parts.map(|parts| parts.iter().join(","))
            && let Some(array) = &mut Arc::make_mut(job).array
        {
            array.tasks = array.tasks.intersection(&list.parse::<IndexSet>()?);
        }
        Ok(())
    }

    pub fn group_name(&self, gid: u32) -> String {
        let look_up = || {
            nix::unistd::Group::from_gid(gid.into()).ok().flatten().map_or_else(|| gid.to_string(), |group| group.name)
        };
        self.groups.borrow_mut().entry(gid).or_insert_with(look_up).clone()
    }
}

impl JobRow {
    pub fn job(&self) -> &Job {
        &self.view.job
    }

    pub fn request(&self) -> &Request {
        &self.job().spec.request
    }

    pub fn step(&self) -> Option<&Step> {
        let (index, ended) = (self.step?, &self.view.ended_steps);
        ended.get(index).or_else(|| self.job().steps.get(index - ended.len()))
    }

    /// Whether the ids that were asked for take in this row, and not only others of its job.
    pub fn is_named(&self) -> bool {
        let step = self.step().map(|step| step.id);
        self.listing.named.is_empty()
            || self.listing.references(self.job()).any(|reference| reference.step.is_none() || reference.step == step)
    }

    /// Whether a step of this job was asked for by its id.
    pub fn has_named_step(&self) -> bool {
        self.listing.references(self.job()).any(|reference| reference.step.is_some())
    }

    /// The job's steps that were asked for, the batch script first.
    pub fn steps(&self) -> Vec<Self> {
        let count = self.view.ended_steps.len() + self.job().steps.len();
        let steps = (0..count).map(|index| Self { step: Some(index), ..self.clone() }).filter(Self::is_named);
        steps.sorted_by_key(|row| row.step().map(|step| (step.id != StepId::BATCH, step.id))).collect()
    }

    /// A row for each task.
    pub fn unfold(self) -> Vec<Self> {
        match &self.job().array {
            Some(array) => array.tasks.iter().map(|task| Self { task: Some(task), ..self.clone() }).collect(),
            None => vec![self],
        }
    }

    pub fn first_task(&self) -> Option<u32> {
        self.task.or_else(|| self.job().array.as_ref()?.tasks.first())
    }

    pub fn task(&self) -> Option<u32> {
        self.task.or_else(|| self.job().array.as_ref()?.task())
    }

    /// `7`, or `1-3,7%2` for several tasks.
    pub fn tasks(&self) -> Option<String> {
        self.task.map(|task| task.to_string()).or_else(|| Some(self.job().array.as_ref()?.spell_tasks()))
    }

    /// Puts the parts of an array or of a heterogeneous job together, in their order.
    pub fn place(&self) -> u64 {
        u64::from(self.job().family().0) << 32 | u64::from(self.first_task().or(self.job().component()).unwrap_or(0))
    }

    pub fn label(&self) -> String {
        self.with_step(self.task.map_or_else(|| self.job().label(), |task| format!("{}_{task}", self.job().family())))
    }

    pub fn with_step(&self, job: String) -> String {
        match self.step() {
            Some(step) => format!("{job}.{}", step.id),
            None => job,
        }
    }

    pub fn state(&self) -> JobState {
        self.step().map_or(self.job().state, |step| step.state)
    }

    /// To accounting, a job or a step runs until its last process has gone.
    fn is_unfinished(&self) -> bool {
        self.step().map_or(self.job().state == JobState::Completing, |step| step.open_parts().next().is_some())
    }

    pub fn accounted_state(&self) -> JobState {
        if self.is_unfinished() { JobState::Running } else { self.state() }
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.step().map_or(self.job().started, |step| Some(step.started))
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.step().map_or(self.job().ended, |step| step.ended).filter(|_| !self.is_unfinished())
    }

    /// The plan is for an array's next task only.
    pub fn planned(&self) -> Option<&Planned> {
        let is_next = |task| self.job().array.as_ref().is_some_and(|array| array.tasks.first() == Some(task));
        self.view.planned.as_ref().filter(|_| self.task.is_none_or(is_next))
    }

    pub fn expected_start(&self) -> Option<Timestamp> {
        let begin = self.job().begin.filter(|_| self.view.reason == Reason::BeginTime);
        self.started().or(self.planned().map(|planned| planned.start)).or(begin)
    }

    pub fn expected_end(&self) -> Option<Timestamp> {
        let job = self.job();
        job.ended.or(job.expiry()).or_else(|| Some(self.planned()?.start + job.time_limit.finite()?))
    }

    pub fn eligible(&self) -> Option<Timestamp> {
        let job = self.job();
        let barred =
            job.hold.is_some() || matches!(self.view.reason, Reason::Dependency | Reason::DependencyNeverSatisfied);
        let of_job = (job.started.is_some() || !barred).then(|| job.submitted.max(job.begin.unwrap_or_default()));
        self.step().map(|step| step.started).or(of_job)
    }

    /// How long the job waited, or has waited, once it could start.
    pub fn waited(&self) -> Span {
        let until = self.started().or(self.ended()).unwrap_or(self.listing.now);
        self.eligible().map_or(Span::ZERO, |eligible| until - eligible).max(Span::ZERO)
    }

    pub fn elapsed(&self) -> Span {
        let now = self.listing.now;
        self.step()
            .map_or_else(|| self.job().elapsed(now), |step| self.ended().unwrap_or(now) - step.started)
            .max(Span::ZERO)
    }

    pub fn node_list(&self) -> String {
        self.step().map_or_else(|| self.job().node_list(), Step::node_list)
    }

    /// `gpu:2(IDX:0,1)`, if the job has GPUs on that node.
    pub fn spell_gpus(&self, NodeShare { gpus, .. }: &NodeShare) -> Option<String> {
        (!gpus.is_empty()).then(|| format!("gpu:{}(IDX:{gpus})", self.request().spell_gpus(gpus.len())))
    }

    pub fn usage(&self) -> Usage {
        self.step().map_or(self.job().usage, |step| step.usage)
    }

    pub fn totals(&self) -> Totals {
        let Some(step) = self.step() else { return self.job().totals() };
        let shares = self.job().shares().iter().filter(|share| step.parts.iter().any(|part| part.node == share.node));
        Totals {
            nodes: step.parts.len() as u32,
            tasks: step.tasks() as u32,
            cpus: step.parts.iter().map(|part| part.cpus).sum(),
            memory: Mebibytes(shares.map(|share| share.memory.0).sum()),
            gpus: step.parts.iter().map(|part| part.gpus.len()).sum(),
        }
    }

    /// Higher is sooner, and a held job has none, as in Slurm.
    pub fn priority(&self) -> i64 {
        let (job, highest) = (self.job(), i64::from(u32::MAX));
        if job.hold.is_some() { 0 } else { (highest - job.rank.seconds()).clamp(1, highest) }
    }
}
