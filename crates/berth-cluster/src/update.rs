//! `scontrol update job`. An update is taken whole or not at all.

use std::sync::Arc;

use berth_model::{
    IndexSet, Job, JobSpec, JobState, JobUpdate, QueuedJobUpdate, Refusal, Span, invalid, limits, require,
};
use berth_sched::Minimum;
use itertools::Itertools;

use crate::Cluster;
use crate::actions::{Deed, admin_only};
use crate::submit::{check_nice, check_texts};

fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    value.iter().for_each(|value| field.clone_from(value));
}

fn set_some<T: Clone>(field: &mut Option<T>, value: &Option<T>) {
    *field = value.clone().or(field.take());
}

fn apply_to_queued(spec: &mut JobSpec, update: &QueuedJobUpdate) -> Result<(), Refusal> {
    let request = &mut spec.request;
    set(&mut spec.nice, &update.nice);
    set_some(&mut spec.deadline, &update.deadline);
    set_some(&mut spec.streams.output, &update.output);
    set_some(&mut spec.streams.error, &update.error);
    set(&mut request.partitions, &update.partitions);
    set(&mut request.required_nodes, &update.required_nodes);
    set(&mut request.excluded_nodes, &update.excluded_nodes);
    set_some(&mut request.time_min, &update.time_min);
    set_some(&mut request.min_nodes, &update.min_nodes);
    set_some(&mut request.max_nodes, &update.max_nodes);
    set_some(&mut request.tasks, &update.tasks);
    set_some(&mut request.tasks_per_node, &update.tasks_per_node);
    set_some(&mut request.cpus_per_task, &update.cpus_per_task);
    set_some(&mut request.min_cpus_per_node, &update.min_cpus_per_node);
    set_some(&mut request.memory, &update.memory);
    set_some(&mut request.constraint, &update.constraint);
    request.constraint.take_if(|constraint| constraint.is_empty());
    if let Some(gres) = &update.gres {
        (request.gpu_model, request.gpus, request.gpus_per_node, request.gpus_per_task) = (None, None, None, None);
        request.set_gres(gres)?;
    }
    Ok(())
}

impl Cluster {
    /// `tasks` are those of an array that the update is for, if it is not for all.
    pub(crate) fn update(
        &mut self,
        deed: &Deed,
        old: Job,
        update: &JobUpdate,
        tasks: Option<IndexSet>,
    ) -> Result<(), Refusal> {
        let mut spec = JobSpec::clone(&old.spec);
        set(&mut spec.name, &update.name);
        set(&mut spec.comment, &update.comment);
        set(&mut spec.account, &update.account);
        set(&mut spec.qos, &update.qos);
        set(
            &mut spec.requeue,
            &update.requeue.map(|requeue| requeue && old.spec.batch.is_some() && old.heterogeneous.is_none()),
        );
        check_texts(&spec)?;
        let extended =
            |extra| Ok(old.time_limit.finite().ok_or_else(|| invalid!("the job has no time limit to change"))? + extra);
        let limit = update.extra_time.map(extended).transpose()?.or(update.time_limit);
        let is_limit =
            |limit: Span| limit.finite().is_none() || (1..=limits::TIME_DAYS * 86_400).contains(&limit.seconds());
        require!(limit.is_none_or(is_limit), "that would leave the job no time");
        require!(update.array_throttle.is_none() || old.array.is_some(), "job {} is not an array", old.label());

        if old.state == JobState::Pending {
            set_some(&mut spec.request.time_limit, &limit);
            self.update_pending(deed, old.clone(), spec, &update.queued, tasks)?;
        } else {
            // An update of a whole array is for the tasks that still wait.
            let others_wait =
                tasks.is_none() && self.jobs.family(old.family()).any(|job| job.state == JobState::Pending);
            let applies = others_wait || update.queued == QueuedJobUpdate::default();
            require!(applies, "Job is no longer pending execution: job {} has started", old.label());
            if limit.is_some_and(|limit| limit > old.time_limit) {
                admin_only(deed.caller, "raise the time limit of a running job")?;
            }
            self.rebook(
                Job { spec: Arc::new(spec), time_limit: limit.unwrap_or(old.time_limit), ..old.clone() },
                deed.now,
            );
        }
        if update.name.is_some() {
            self.notify_namesakes(&old, deed.now);
        }
        if let Some(throttle) = update.array_throttle {
            self.set_throttle(&old, (throttle > 0).then_some(throttle), deed);
        }
        Ok(())
    }

    fn update_pending(
        &mut self,
        deed: &Deed,
        old: Job,
        mut spec: JobSpec,
        update: &QueuedJobUpdate,
        tasks: Option<IndexSet>,
    ) -> Result<(), Refusal> {
        apply_to_queued(&mut spec, update)?;
        check_nice(deed.caller, update.nice.unwrap_or(0))?;
        if spec.request != old.spec.request {
            self.complete(&mut spec)?;
        }
        check_texts(&spec)?;
        let mut job = Job { spec: Arc::new(spec), begin: update.begin.or(old.begin), ..old.clone() };
        job.rank = job.rank + Span::from_seconds(i64::from(job.spec.nice) - i64::from(old.spec.nice));
        if job.spec.request != old.spec.request {
            let (before, demand) = (self.demand(&old).ok(), self.demand(&job)?);
            let Minimum { totals, memory, time_limit } = demand.minimum(job.component().unwrap_or(0) as usize);
            (job.requested, job.memory, job.time_limit) = (totals, memory, time_limit);
            // A job that grows moves back, or a small one could be queued to hold a place for a large one.
            let shift = |demand| self.ranking.shift(self.config.order, job.spec.user.uid, demand);
            job.rank = job.rank + (shift(&demand) - before.as_deref().map_or(Span::ZERO, shift)).max(Span::ZERO);
        }
        let mut ended_targets = Vec::new();
        if let Some(dependency) = update.dependency.as_ref().filter(|_| job.component().unwrap_or(0) == 0) {
            self.check_for_cycle(&job, dependency)?;
            ended_targets = self.ended_targets(dependency, deed.history)?;
            job.dependency = dependency.clone();
        }
        if let Some(tasks) = tasks {
            let Job { id, array, .. } = self.split(old, tasks);
            (job.id, job.array) = (id, array);
        }
        self.settle_dependency(job, &ended_targets, None, deed.now);
        Ok(())
    }

    fn set_throttle(&mut self, member: &Job, throttle: Option<u32>, deed: &Deed) {
        let differs = |job: &&Arc<Job>| job.array.as_ref().is_some_and(|array| array.throttle != throttle);
        for mut job in self.jobs.family(member.family()).filter(differs).map(|job| Job::clone(job)).collect_vec() {
            job.array.iter_mut().for_each(|array| array.throttle = throttle);
            if job.state == JobState::Pending { self.settle(job, None, deed.now) } else { self.put(job) }
        }
    }
}
