//! How a job ends, or goes back to the queue.

use berth_model::{Change, Control, Job, JobId, JobState, Order, Reason, Span, Step, StepId, StepOrder, Timestamp};
use itertools::Itertools;

use crate::Cluster;

pub fn control(job: &Job, step: &Step, now: Timestamp) -> Control {
    Control {
        job_time_left: job.time_left(now),
        suspended: job.state == JobState::Suspended,
        terminate: job.state == JobState::Completing || step.cancelled,
    }
}

impl Cluster {
    pub(crate) fn order(&mut self, job: &Job, step: &Step, order: StepOrder) {
        self.effects
            .orders
            .extend(step.open_parts().map(|part| (part.node.clone(), Order::Step(job.key(step.id), order))));
    }

    /// Stores a job that holds resources, and tells its steps what they should now be doing.
    pub(crate) fn direct(&mut self, job: Job, now: Timestamp) {
        for step in &job.steps {
            self.order(&job, step, StepOrder::Control(control(&job, step, now)));
        }
        self.put(job);
    }

    /// Ends a job in this state, as soon as all its processes are gone.
    pub(crate) fn terminate(&mut self, mut job: Job, outcome: JobState, now: Timestamp) {
        // Components end with their leader, and wait together or not at all.
        let leader = job
            .heterogeneous
            .filter(|part| part.leader == job.id || job.state == JobState::Pending)
            .map(|part| part.leader);
        (job.state, job.outcome, job.ended) = (JobState::Completing, Some(outcome), job.ended.or(Some(now)));
        let (reason, cancelled_by) = (job.reason, job.cancelled_by);
        if job.steps.is_empty() {
            self.clean_up(job, now)
        } else {
            self.direct(job, now)
        }

        let others = leader.into_iter().flat_map(|leader| self.jobs.family(leader));
        for id in others.map(|job| job.id).collect_vec() {
            if let Some(component) = self.jobs.edit(id).filter(|job| job.state != JobState::Completing) {
                self.terminate(Job { reason, cancelled_by, ..component }, outcome, now);
            }
        }
    }

    /// The srun or salloc that held this allocation has gone without giving it up.
    pub fn abandon(&mut self, id: JobId, now: Timestamp) {
        if let Some(job) =
            self.jobs.edit(id).filter(|job| job.spec.batch.is_none() && job.state != JobState::Completing)
        {
            let cause = "the srun or salloc that held it went away".into();
            self.terminate(Job { reason: Reason::None, cause, ..job }, JobState::Cancelled, now);
        }
    }

    /// For a completing job whose processes are gone. It holds its resources until its epilog ends.
    pub(crate) fn clean_up(&mut self, mut job: Job, now: Timestamp) {
        if job.spec.batch.is_some() || job.next_step > 0 {
            let forget = Order::Step(job.key(StepId::JOB), StepOrder::Forget);
            self.effects.orders.extend(job.shares().iter().map(|share| (share.node.clone(), forget.clone())));
        }
        if self.add_script_step(&mut job, StepId::EPILOG, now) { self.put(job) } else { self.finish(job, now) }
    }

    /// For a completing job with no steps left.
    pub(crate) fn finish(&mut self, mut job: Job, now: Timestamp) {
        job.state = job.outcome.take().unwrap_or(JobState::Completed);
        // Only now, because a job that is ended while suspended does not get its CPUs back.
        if let Some((since, ended)) = job.suspended_at.take().zip(job.ended) {
            job.suspended_for = job.suspended_for + (ended - since).max(Span::ZERO);
        }
        self.scheduler.dequeue(job.id);
        self.scheduler.vacate(job.id);
        self.site_is_stale |= job.shares().iter().any(|share| self.has_remnants(&share.node));
        self.needs_pass = true;
        if job.started.is_some() {
            self.ranking.record_run(job.spec.user.uid, job.elapsed(now));
        }
        *match job.state {
            JobState::Requeued => {
                self.effects.changes.push(Change::Job(job.clone().into()));
                return self.queue_again(job, now);
            }
            JobState::Completed => &mut self.counts.completed,
            JobState::Cancelled => &mut self.counts.cancelled,
            _ => &mut self.counts.failed,
        } += u64::from(job.copies());
        self.announce(job, now);
    }

    /// Starts the next attempt. One that a node's failure cut short keeps its place in the queue.
    pub(crate) fn queue_again(&mut self, last: Job, now: Timestamp) {
        let mut job = Job {
            id: last.id,
            spec: last.spec,
            array: last.array,
            hold: last.hold,
            rank: last.rank,
            requested: last.requested,
            memory: last.memory,
            time_limit: last.time_limit,
            attempt: last.attempt + 1,
            false_starts: last.false_starts,
            submitted: now,
            begin: last.begin,
            ..Job::default()
        };
        let demand = self.demand(&job).ok();
        if let Some(demand) = &demand {
            job.time_limit = demand.minimum(0).time_limit;
            if last.reason != Reason::NodeDown {
                job.rank = self.rank(job.spec.user.uid, demand, now) + Span::from_seconds(job.spec.nice.into());
            }
        }
        self.settle(job, demand, now);
    }

    /// For a job that has lost a node, or whose processes there are known to be dead.
    pub(crate) fn fail_for_node(&mut self, job: Job, cause: String, now: Timestamp) {
        let outcome = if job.spec.requeue { JobState::Requeued } else { JobState::NodeFail };
        self.terminate(Job { reason: Reason::NodeDown, cause, ..job }, outcome, now);
    }
}
