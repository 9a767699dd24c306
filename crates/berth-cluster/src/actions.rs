//! What users and admins do to jobs.

use berth_model::{
    Caller, History, Hold, Job, JobAction, JobFilter, JobId, JobRef, JobState, Reason, Refusal, RefusalKind,
    SignalRequest, SignalTarget, Span, StepId, StepOrder, Timestamp, invalid, require,
};
use itertools::Itertools;

use crate::Cluster;

const SIGKILL: i32 = 9;

/// One request, as it applies to each job that it selects.
#[derive(Clone, Copy)]
pub struct Deed<'a> {
    pub caller: &'a Caller,
    pub action: &'a JobAction,
    pub history: &'a dyn History,
    pub now: Timestamp,
}

pub fn admin_only(caller: &Caller, what: &str) -> Result<(), Refusal> {
    if caller.is_admin { Ok(()) } else { Err(Refusal::denied(format!("only an admin can {what}"))) }
}

fn already_ended(what: impl std::fmt::Display) -> Refusal {
    Refusal { kind: RefusalKind::Ended, message: format!("Job/step already completing or completed: {what}") }
}

impl Cluster {
    /// Does what it can, and returns what it could not. A filter with no ids selects only jobs that the caller may change.
    pub fn act(
        &mut self,
        caller: &Caller,
        filter: &JobFilter,
        action: &JobAction,
        history: &dyn History,
        now: Timestamp,
    ) -> Vec<Refusal> {
        self.refresh_site(now);
        let deed = Deed { caller, action, history, now };
        if filter.jobs.is_empty() {
            let selected = self.jobs.all().filter(|job| filter.admits(job) && caller.check_owner(job).is_ok());
            let ids = selected.map(|job| job.id).collect_vec();
            return ids.into_iter().filter_map(|id| self.act_on(&deed, id, &id.into()).err()).collect();
        }
        let mut refusals = Vec::new();
        for reference in &filter.jobs {
            let named = self.jobs.named(reference).map(|job| (job.id, filter.admits(job))).collect_vec();
            let requeues = matches!(action, JobAction::Requeue | JobAction::RequeueHold);
            if named.is_empty() || requeues {
                refusals.extend(self.act_on_ended(&deed, reference, named.is_empty()).err());
            }
            let admitted = named.into_iter().filter(|(_, admitted)| *admitted);
            refusals.extend(admitted.filter_map(|(id, _)| self.act_on(&deed, id, reference).err()));
        }
        refusals
    }

    fn act_on_ended(&mut self, deed: &Deed, reference: &JobRef, none_live: bool) -> Result<(), Refusal> {
        let ended = self.ended(reference, deed.history)?;
        let hold = match deed.action {
            _ if ended.is_empty() && none_live => return Err(Refusal::unknown_job(reference.id)),
            JobAction::Requeue => None,
            JobAction::RequeueHold => Some(Hold::User),
            _ => return Err(already_ended(reference)),
        };
        for mut job in ended {
            deed.caller.check_owner(&job)?;
            check_requeue(&job)?;
            let unmet = job.dependency.progress() != berth_model::Progress::Met;
            require!(!unmet, "job {} ended before its dependency was met: submit it again", job.label());
            let age = self.config.min_job_age;
            let kept = job.ended.is_some_and(|ended| deed.now - ended < age);
            require!(
                kept,
                "job {} ended more than {age} ago (min_job_age), and its script is gone: submit it again",
                job.label()
            );
            if let Some((array, tasks)) = job.array.as_mut().zip(reference.tasks.as_ref()) {
                let whole = array.tasks.intersection(tasks).len() == array.tasks.len();
                require!(whole, "tasks {} were cancelled as one, and can only be requeued as one", array.tasks);
            }
            self.queue_again(Job { hold, reason: Reason::None, ..job }, deed.now);
        }
        Ok(())
    }

    fn act_on(&mut self, deed: &Deed, id: JobId, reference: &JobRef) -> Result<(), Refusal> {
        // An earlier job's end may have taken this one with it.
        let Some(mut job) = self.jobs.edit(id) else { return Ok(()) };
        let (Deed { caller, now, .. }, label) = (*deed, job.label());
        caller.check_owner(&job)?;
        if let Some(step) = reference.step {
            return self.act_on_step(deed, job, step);
        }
        let pending = job.state == JobState::Pending;
        // Nothing is split until the action is known to succeed.
        let tasks =
            job.array.as_ref().zip(reference.tasks.as_ref()).map(|(array, tasks)| array.tasks.intersection(tasks));
        let own = |cluster: &mut Self, job: Job| match tasks.clone() {
            Some(tasks) => cluster.split(job, tasks),
            None => job,
        };
        match deed.action {
            JobAction::Cancel | JobAction::Signal(SignalRequest { signal: SIGKILL, target: SignalTarget::Steps }) => {
                if let JobAction::Signal(request) = deed.action {
                    self.signal(&job, SignalRequest { target: SignalTarget::Everything, ..*request });
                }
                if job.outcome.is_none_or(|outcome| outcome == JobState::Requeued) {
                    let job = Job { cancelled_by: Some(caller.user.uid), reason: Reason::None, ..own(self, job) };
                    self.terminate(job, JobState::Cancelled, now);
                }
            }
            JobAction::Signal(request) => {
                let is_part = job.array.is_some() && reference.tasks.is_none();
                require!(!pending || is_part, "job {label} is pending, and has no process to signal");
                self.signal(&job, *request);
            }
            JobAction::Hold(_) | JobAction::Release => {
                let hold = match deed.action {
                    JobAction::Hold(hold) if caller.is_admin && caller.user.uid != job.spec.user.uid => Some(*hold),
                    JobAction::Hold(_) => Some(Hold::User),
                    _ => None,
                };
                if job.hold == Some(Hold::Admin) {
                    admin_only(caller, "lift an admin's hold")?;
                }
                // As in Slurm, holding a running job takes effect if it is requeued.
                let job = Job { hold, ..own(self, job) };
                if pending { self.settle(job, None, now) } else { self.put(job) }
            }
            JobAction::Requeue | JobAction::RequeueHold => {
                check_requeue(&job)?;
                require!(
                    job.outcome != Some(JobState::Cancelled),
                    "job {label} is being cancelled: requeue it once it has ended"
                );
                let hold = job.hold.or((*deed.action == JobAction::RequeueHold).then_some(Hold::User));
                let job = Job { hold, reason: Reason::None, ..own(self, job) };
                if pending { self.settle(job, None, now) } else { self.terminate(job, JobState::Requeued, now) }
            }
            JobAction::Suspend | JobAction::Resume => self.suspend(deed, job)?,
            JobAction::Top => {
                admin_only(caller, "put a job first")?;
                require!(pending, "job {label} is not pending");
                let first = self.scheduler.first_rank().map_or(now, |rank| rank.time).min(now).min(job.rank);
                let job = Job { rank: first - Span::from_seconds(1), ..own(self, job) };
                self.settle(job, None, now);
            }
            JobAction::Update(update) => self.update(deed, job, update, tasks)?,
            JobAction::Finish(exit) => {
                require!(job.spec.batch.is_none(), "job {label} is a batch job, which ends with its script");
                let (outcome, reason) = match exit.is_success() {
                    _ if job.state == JobState::Completing => return Ok(()),
                    _ if pending => (JobState::Cancelled, Reason::None),
                    true => (JobState::Completed, Reason::None),
                    // Only a step that ran out of memory leaves a cause in a job that is still running.
                    false if !job.cause.is_empty() => (JobState::OutOfMemory, Reason::NonZeroExitCode),
                    false => (JobState::Failed, Reason::NonZeroExitCode),
                };
                job.cancelled_by = pending.then_some(caller.user.uid);
                self.terminate(Job { exit: *exit, reason, ..job }, outcome, now);
            }
        }
        Ok(())
    }

    fn act_on_step(&mut self, deed: &Deed, mut job: Job, id: StepId) -> Result<(), Refusal> {
        let index = job
            .steps
            .iter()
            .position(|step| step.id == id)
            .ok_or_else(|| already_ended(format!("{}.{id}", job.label())))?;
        match deed.action {
            JobAction::Signal(request) => self.order(&job, &job.steps[index], StepOrder::Signal(request.signal)),
            JobAction::Cancel => {
                job.steps[index].cancelled = true;
                self.direct(job, deed.now);
            }
            _ => return Err(invalid!("that applies to a whole job: write {}", job.label())),
        }
        Ok(())
    }

    fn signal(&mut self, job: &Job, SignalRequest { signal, target }: SignalRequest) {
        for step in &job.steps {
            match (target, step.id == StepId::BATCH) {
                (SignalTarget::BatchShell, true) => self.order(job, step, StepOrder::SignalShell(signal)),
                (SignalTarget::Steps, false) | (SignalTarget::Everything, _) => {
                    self.order(job, step, StepOrder::Signal(signal))
                }
                _ => {}
            }
        }
    }

    fn suspend(&mut self, deed: &Deed, mut job: Job) -> Result<(), Refusal> {
        admin_only(deed.caller, "suspend or resume a job")?;
        if *deed.action == JobAction::Suspend {
            require!(job.state == JobState::Running, "job {} is not running", job.label());
            (job.state, job.suspended_at) = (JobState::Suspended, Some(deed.now));
        } else {
            let since = job.suspended_at.take().filter(|_| job.state == JobState::Suspended);
            let since = since.ok_or_else(|| invalid!("job {} is not suspended", job.label()))?;
            (job.state, job.suspended_for) = (JobState::Running, job.suspended_for + (deed.now - since));
            if let Some(node) = self.scheduler.crowded_node(&job) {
                return Err(invalid!("other jobs have taken its CPUs on {node}: suspend them, or wait"));
            }
        }
        self.rebook(job, deed.now);
        Ok(())
    }

    /// For a running job whose time or resources have changed.
    pub(crate) fn rebook(&mut self, job: Job, now: Timestamp) {
        self.scheduler.occupy(&job);
        self.needs_pass = true;
        self.direct(job, now);
    }
}

fn check_requeue(job: &Job) -> Result<(), Refusal> {
    let label = job.label();
    require!(
        job.spec.batch.is_some() && job.heterogeneous.is_none(),
        "job {label} is not a plain batch job, and cannot be requeued"
    );
    require!(
        job.spec.requeue,
        "Requested operation is presently disabled for job {label}: it was submitted with --no-requeue"
    );
    Ok(())
}
