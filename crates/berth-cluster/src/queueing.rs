//! Which pending jobs the scheduler sees, and starting those that it picks.

use std::sync::Arc;

use berth_model::{
    Change, Hold, IndexSet, Job, JobId, JobState, Planned, Progress, Reason, Refusal, Span, StepId, Timestamp, Uid,
};
use berth_sched::{ClassId, Demand, Rank, Start};
use itertools::Itertools;

use crate::Cluster;
use crate::records::latest_start;

impl Cluster {
    /// Does what is due by now, and starts every job that can start.
    pub fn schedule(&mut self, now: Timestamp) {
        self.refresh_site(now);
        self.check_health_if_due(now);
        while let Some(job) =
            self.jobs.next_alarm().filter(|alarm| alarm.0 <= now).and_then(|alarm| self.jobs.edit(alarm.1))
        {
            match job.state {
                JobState::Pending => self.settle(job, None, now),
                _ => self.terminate(Job { reason: Reason::TimeLimit, ..job }, JobState::Timeout, now),
            }
        }
        self.probe_if_due(now);
        self.refresh_site(now);
        self.apply_throttles();
        while std::mem::take(&mut self.needs_pass) {
            let (starts, again) = self.scheduler.starts(now);
            self.needs_pass = again;
            starts.into_iter().for_each(|start| self.start(start, now));
            self.apply_throttles();
        }
    }

    /// When `schedule` has something to do even if nothing else happens.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.jobs
            .next_alarm()
            .map(|alarm| alarm.0)
            .into_iter()
            .chain(self.next_health_check().into_iter().chain(self.next_probe).min())
            .min()
    }

    /// Schedules, and tells where the job or one of its tasks started, if it did.
    pub(crate) fn start_of(&mut self, id: JobId, now: Timestamp) -> Option<Planned> {
        let (family, first_new_id) = (self.jobs.get(id)?.family(), self.next_id);
        self.schedule(now);
        let mut records =
            self.jobs.get(id).into_iter().chain(self.jobs.family(family).filter(|job| job.id >= first_new_id));
        let started = records.find(|job| job.state == JobState::Running)?;
        Some(Planned { start: now, nodes: started.shares().iter().map(|share| share.node.clone()).collect() })
    }

    /// The one way that a job's record changes.
    pub(crate) fn put(&mut self, job: impl Into<Arc<Job>>) {
        let job = job.into();
        if let Some(array) = job.array.as_ref().filter(|array| array.throttle.is_some()) {
            self.stale_arrays.insert(array.id);
        }
        self.jobs.put(&job);
        self.effects.changes.push(Change::Job(job));
    }

    /// Stores a pending job, and puts it in the queue or takes it out.
    pub(crate) fn settle(&mut self, mut job: Job, demand: Option<Arc<Demand>>, now: Timestamp) {
        if latest_start(&job).is_some_and(|latest| now >= latest) {
            return self.terminate(Job { reason: Reason::DeadLine, ..job }, JobState::Deadline, now);
        } else if let Some(part) = job.heterogeneous.filter(|part| part.leader != job.id) {
            self.put(Job { reason: Reason::None, ..job });
            return self.jobs.edit(part.leader).into_iter().for_each(|leader| self.settle(leader, None, now));
        }
        let progress = job.dependency.progress();
        if progress == Progress::Failed && (job.spec.kill_on_invalid_dependency || job.spec.batch.is_none()) {
            return self.terminate(Job { reason: Reason::DependencyNeverSatisfied, ..job }, JobState::Cancelled, now);
        }
        let others = job.heterogeneous.into_iter().flat_map(|_| self.jobs.family(job.id).skip(1));
        let hold = job.hold.or_else(|| others.filter_map(|component| component.hold).next());
        job.reason = match (hold, progress) {
            (Some(Hold::User), _) => Reason::JobHeldUser,
            (Some(Hold::Admin), _) => Reason::JobHeldAdmin,
            (_, Progress::Failed) => Reason::DependencyNeverSatisfied,
            (_, Progress::Unfulfilled) => Reason::Dependency,
            _ if job.begin.is_some_and(|begin| begin > now) => Reason::BeginTime,
            _ => Reason::None,
        };
        let demand = (job.reason == Reason::None).then(|| demand.map_or_else(|| self.demand(&job), Ok));
        match demand {
            Some(Ok(demand)) => self.scheduler.enqueue(Rank { time: job.rank, job: job.id }, demand, job.copies()),
            _ => self.scheduler.dequeue(job.id),
        }
        if job.reason == Reason::None && !self.scheduler.is_queued(job.id) {
            job.reason = Reason::PartitionConfig;
        }
        self.needs_pass = true;
        match self.jobs.get(job.id) {
            Some(stored) if **stored == job => self.stale_arrays.extend(job.array.map(|array| array.id)),
            _ => self.put(job),
        }
    }

    /// What the job asks for, with its other components if it has any.
    pub(crate) fn demand(&mut self, job: &Job) -> Result<Arc<Demand>, Refusal> {
        let requests = match job.heterogeneous {
            Some(part) => {
                self.jobs.family(part.leader).map(|other| if other.id == job.id { job } else { other }).collect()
            }
            None => vec![job],
        };
        self.scheduler.admit(job.spec.user.uid, &requests.into_iter().map(|job| &job.spec.request).collect_vec())
    }

    pub(crate) fn rank(&mut self, user: Uid, demand: &Demand, now: Timestamp) -> Timestamp {
        self.ranking.keep_in_order(demand.class, now + self.ranking.shift(self.config.order, user, demand), now)
    }

    pub(crate) fn remember_rank(&mut self, job: &Job, now: Timestamp) {
        let rank = job.rank - Span::from_seconds(job.spec.nice.into());
        self.ranking.keep_in_order(ClassId::of(job.spec.user.uid, &[&job.spec.request]), rank, now);
    }

    /// Queues only as many tasks of each changed array as its throttle has room for.
    fn apply_throttles(&mut self) {
        for id in std::mem::take(&mut self.stale_arrays) {
            let throttle = self.jobs.family(id).next().and_then(|job| job.array.as_ref()?.throttle);
            let Some(throttle) = throttle else { continue };
            let (pending, started): (Vec<_>, Vec<_>) =
                self.jobs.family(id).cloned().partition(|job| job.state == JobState::Pending);
            let mut room = throttle.saturating_sub(started.len() as u32);
            let eligible = pending.iter().filter(|job| job.reason == Reason::None);
            // A start may have passed the room on from one record to another.
            self.needs_pass |= room > 0 && pending.len() > 1;
            for job in eligible.sorted_by_key(|job| (job.rank, job.array.as_ref().map(|array| array.tasks.first()))) {
                let copies = job.copies().min(room);
                room -= copies;
                match (copies > 0).then(|| self.demand(job)) {
                    Some(Ok(demand)) => self.scheduler.enqueue(Rank { time: job.rank, job: job.id }, demand, copies),
                    _ => self.scheduler.dequeue(job.id),
                }
            }
        }
    }

    /// Gives some of a pending record's tasks a record of their own, which the caller must store.
    pub(crate) fn split(&mut self, mut rest: Job, tasks: IndexSet) -> Job {
        let Some(mut array) = rest.array.take_if(|array| array.tasks.len() > tasks.len()) else { return rest };
        tasks.iter().for_each(|task| array.tasks.remove(task));
        let own = berth_model::ArrayPart { tasks, ..array };
        let part = Job { id: self.take_ids(1), array: Some(own), ..rest.clone() };
        self.scheduler.set_copies(rest.id, array.tasks.len());
        self.put(Job { array: Some(array), ..rest });
        part
    }

    fn start(&mut self, start: Start, now: Timestamp) {
        let mut started = Vec::new();
        for (component, grant) in (0..).zip(start.grants) {
            let Some(mut job) = self.jobs.edit(JobId(start.job.0 + component)) else { return };
            if let Some(task) = job.array.as_ref().and_then(|array| array.tasks.first()) {
                job = self.split(job, IndexSet::single(task));
            }
            let until_deadline = job.spec.deadline.map_or(Span::UNLIMITED, |deadline| deadline - now);
            let job = Job {
                state: JobState::Running,
                started: Some(now),
                allocation: Some(Arc::new(grant.allocation)),
                time_limit: grant.time_limit.min(until_deadline),
                memory: grant.memory,
                ..job
            };
            self.scheduler.dequeue(job.id);
            self.scheduler.occupy(&job);
            self.counts.started += 1;
            started.push(job);
        }
        // The leader goes last, because its script is told about the others.
        for mut job in started.into_iter().rev() {
            if !self.add_script_step(&mut job, StepId::PROLOG, now) {
                self.add_batch_step(&mut job, now);
            }
            self.announce(job, now);
        }
    }
}
