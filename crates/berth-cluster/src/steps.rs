//! Starting steps, and hearing how they ended.

use std::sync::Arc;

use berth_model::{
    Caller, Change, Ending, Job, JobState, Launch, NodeName, Order, Reason, Refusal, RefusalKind, Step, StepId,
    StepOrder, StepPart, StepProgram, StepReport, StepRequest, Timestamp, limits, require,
};

use crate::lifecycle::control;
use crate::{Cluster, scripts, step_layout};

impl Cluster {
    /// A refusal of kind `Busy` means that the same request may succeed once the job has changed.
    pub fn start_step(
        &mut self,
        caller: &Caller,
        wish: &StepRequest,
        program: Arc<StepProgram>,
        now: Timestamp,
    ) -> Result<Step, Refusal> {
        let mut job = self.jobs.edit(wish.job).ok_or_else(|| Refusal::unknown_job(wish.job))?;
        // A step runs as the job's user, so not even an admin may start one.
        if caller.user.uid != job.spec.user.uid {
            return Err(Refusal::denied(format!("job {} belongs to {}", job.id, job.spec.user.name)));
        }
        require!(job.state != JobState::Completing, "job {} is ending, and takes no more steps", job.id);
        require!(wish.name.len() <= limits::TEXT_BYTES, "a step's name has {} bytes at most", limits::TEXT_BYTES);
        let is_ready = job.state == JobState::Running && !job.is_in_prolog();
        let parts = if is_ready { step_layout::lay_out(&job, wish)? } else { None };
        let is_reachable = |part: &StepPart| self.nodes.get(&part.node).is_some_and(|node| node.connected);
        let Some(parts) = parts.filter(|parts| parts.iter().all(is_reachable)) else {
            return Err(Refusal { kind: RefusalKind::Busy, message: "Requested nodes are busy".into() });
        };
        for part in &parts {
            step_layout::check_node(&job, &wish.request, part, self.scheduler.site().node(&part.node)?)?;
        }
        let step = Step {
            id: StepId(job.next_step),
            name: wish.name.clone(),
            state: JobState::Running,
            started: now,
            time_limit: wish.request.time_limit.and_then(|limit| limit.finite()),
            holds_cpus: !wish.overlap && !program.terminal,
            holds_gpus: !wish.overlap && !program.terminal && wish.request.wants_gpus(),
            parts,
            ..Step::default()
        };
        job.next_step += 1;
        self.launch(&job, &step, program, now);
        job.steps.push(step.clone());
        self.put(job);
        Ok(step)
    }

    pub(crate) fn add_batch_step(&mut self, job: &mut Job, now: Timestamp) {
        let Some(share) = job.shares().first().filter(|_| job.spec.batch.is_some()) else { return };
        let name = StepId::BATCH.to_string();
        let step = Step {
            id: StepId::BATCH,
            name,
            state: JobState::Running,
            started: now,
            parts: vec![StepPart::whole(share)],
            ..Step::default()
        };
        self.launch(job, &step, Arc::default(), now);
        job.steps.push(step);
    }

    pub(crate) fn launch(&mut self, job: &Job, step: &Step, program: Arc<StepProgram>, now: Timestamp) {
        let bare = |job: &Job| Arc::new(Job { steps: Vec::new(), dependency: Default::default(), ..job.clone() });
        let family = job.heterogeneous.into_iter().flat_map(|part| self.jobs.family(part.leader));
        let launch = Launch {
            job: bare(job),
            components: family.map(|other| bare(if other.id == job.id { job } else { other })).collect(),
            step: Arc::new(step.clone()),
            part: 0,
            control: control(job, step, now),
            kill_wait: self.config.kill_wait,
            unkillable_after: self.config.unkillable_after,
            cluster_name: self.config.cluster_name.clone(),
            tmp_fs: self.config.tmp_fs.clone(),
            program,
            script: Vec::new(),
            groups: Vec::new(),
        };
        for (part, StepPart { node, .. }) in (0..).zip(&step.parts).filter(|(_, part)| !part.ended) {
            self.effects.orders.push((node.clone(), Order::Launch(Box::new(Launch { part, ..launch.clone() }))));
        }
    }

    /// A node says that its part of a step has ended. Hearing it twice changes nothing.
    pub fn step_ended(&mut self, node: &NodeName, report: StepReport, now: Timestamp) {
        self.effects.orders.push((node.clone(), Order::Step(report.key, StepOrder::Forget)));
        if let Some(fault) = scripts::fault(&report).filter(|_| report.key.step == StepId::HEALTH_CHECK) {
            self.drain(node, fault, false, now);
        }
        self.drop_remnants(node, |key| key == report.key);
        self.end_part(node, report, now);
    }

    pub(crate) fn end_part(&mut self, node: &NodeName, report: StepReport, now: Timestamp) {
        let Some(mut job) = self.jobs.edit(report.key.job).filter(|job| job.attempt == report.key.attempt) else {
            return;
        };
        let Some(index) = job.steps.iter().position(|step| step.id == report.key.step) else { return };
        let step = &mut job.steps[index];
        let Some(part) = step.parts.iter_mut().find(|part| part.node == *node && !part.ended) else { return };
        part.ended = true;
        let at = now.min(step.started + report.ran_for);
        let state = match report.ending {
            Ending::Exited if report.exit.is_success() => JobState::Completed,
            Ending::Exited if report.exit.signal > 0 => JobState::Cancelled,
            Ending::Terminated | Ending::JobTimedOut => JobState::Cancelled,
            Ending::Exited | Ending::LaunchFailed | Ending::Lost => JobState::Failed,
            Ending::StepTimedOut => JobState::Timeout,
            Ending::NodeFailed | Ending::SetupFailed => JobState::NodeFail,
            Ending::OutOfMemory => JobState::OutOfMemory,
        };
        (step.state, step.ended, step.exit) =
            (step.state.max(state), step.ended.max(Some(at)), step.exit.worst(report.exit));
        step.usage.add(report.usage);
        let is_batch = step.id == StepId::BATCH;
        let has_ended = step.open_parts().next().is_none();
        if let Some(step) = has_ended.then(|| job.steps.remove(index)).filter(|step| step.id.script_name().is_none()) {
            job.usage.add(step.usage);
            // As in Slurm, how a script took being stopped is not the job's result.
            if is_batch && job.state != JobState::Completing && report.ending != Ending::JobTimedOut {
                job.exit = step.exit;
            }
            self.effects.changes.push(Change::EndedStep(report.key, step));
        }

        if let Some(fault) = scripts::fault(&report) {
            self.drain(node, format!("job {}: {fault}", job.id), report.ending == Ending::SetupFailed, now);
            if job.state.is_active() && (is_batch || report.key.step == StepId::PROLOG) {
                return self.start_elsewhere(job, format!("on {node}, {fault}"), now);
            }
        }
        // srun may give up its allocation, as failed, before the node has said why.
        if report.ending == Ending::OutOfMemory && job.spec.batch.is_none() {
            job.cause.clone_from(&report.cause);
            job.outcome = job.outcome.map(|outcome| if outcome == JobState::Failed { state } else { outcome });
        }
        let (outcome, reason) = match report.ending {
            _ if report.key.step == StepId::EPILOG && job.steps.is_empty() => return self.finish(job, now),
            _ if job.state == JobState::Completing && job.steps.is_empty() => return self.clean_up(job, now),
            _ if job.state == JobState::Completing => return self.put(job),
            Ending::NodeFailed => return self.fail_for_node(job, report.cause, now),
            Ending::JobTimedOut => (JobState::Timeout, Reason::TimeLimit),
            _ if report.key.step == StepId::PROLOG && job.steps.is_empty() => {
                self.add_batch_step(&mut job, now);
                return self.put(job);
            }
            // PSI/J, for one, fails on Slurm's own reason, OutOfMemory.
            Ending::OutOfMemory if is_batch => (state, Reason::NonZeroExitCode),
            _ if !is_batch => return self.put(job),
            Ending::LaunchFailed => (JobState::Failed, Reason::JobLaunchFailure),
            Ending::Lost => (JobState::Failed, Reason::SystemFailure),
            Ending::Exited if state != JobState::Completed => (JobState::Failed, Reason::NonZeroExitCode),
            _ => (state, Reason::None),
        };
        self.terminate(Job { reason, cause: report.cause, ended: Some(at), ..job }, outcome, now);
    }
}
