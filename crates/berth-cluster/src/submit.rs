use std::sync::Arc;

use berth_model::{
    ArrayPart, Caller, Change, HeterogeneousPart, History, Hold, Job, JobId, JobSpec, Planned, Refusal, Span,
    Submission, Timestamp, invalid, limits, require,
};
use berth_sched::Minimum;
use itertools::Itertools;

use crate::Cluster;
use crate::records::latest_start;

impl Cluster {
    /// Queues a job as the caller, whatever user its spec names.
    pub fn submit(
        &mut self,
        caller: &Caller,
        submission: Submission,
        history: &dyn History,
        now: Timestamp,
    ) -> Result<JobId, Refusal> {
        self.refresh_site(now);
        let Submission { mut components, array, mut dependency, hold, begin } = submission;
        let (count, most) = (components.len(), limits::HETEROGENEOUS_COMPONENTS);
        require!((1..=most).contains(&count), "a job has 1 to {most} components");
        require!(count == 1 || array.is_none(), "a heterogeneous job cannot be an array");
        require!(array.is_none() || components[0].batch.is_some(), "only a batch job can be an array");
        // Only the leader runs the script.
        components[1..].iter_mut().for_each(|spec| spec.batch = None);
        for spec in &mut components {
            spec.user = caller.user.clone();
            spec.requeue &= count == 1 && spec.batch.is_some();
            self.complete(spec)?;
            check_nice(caller, spec.nice)?;
        }
        let demand =
            self.scheduler.admit(caller.user.uid, &components.iter().map(|spec| &spec.request).collect_vec())?;
        let ended_targets = self.ended_targets(&dependency, history)?;
        let array = match array {
            Some(array) => {
                let bounds = array.tasks.bounds().ok_or_else(|| invalid!("the array has no tasks"))?;
                Some(ArrayPart {
                    id: self.next_id,
                    count: array.tasks.len(),
                    bounds,
                    tasks: array.tasks,
                    throttle: array.throttle,
                })
            }
            None => None,
        };
        let ids_left = u64::from(u32::MAX - self.next_id.0).saturating_sub(self.jobs.pending);
        let wanted = array.as_ref().map_or(count as u32, |array| array.count);
        require!(
            ids_left > wanted.into(),
            "the cluster has run out of job ids: wait for queued arrays, or start a new state directory"
        );

        let (leader, rank) = (self.next_id, self.rank(caller.user.uid, &demand, now));
        let job = |(index, spec): (usize, JobSpec)| {
            let Minimum { totals, memory, time_limit } = demand.minimum(index);
            Job {
                id: JobId(leader.0 + index as u32),
                array: array.clone(),
                heterogeneous: (count > 1).then_some(HeterogeneousPart { leader, components: count as u32 }),
                hold: hold.then_some(Hold::User),
                dependency: std::mem::take(&mut dependency),
                rank: rank + Span::from_seconds(spec.nice.into()),
                requested: totals,
                memory,
                time_limit,
                submitted: now,
                begin,
                spec: Arc::new(spec),
                ..Job::default()
            }
        };
        let mut jobs = components.into_iter().enumerate().map(job).collect_vec();
        let in_time = jobs.iter().filter_map(latest_start).all(|latest| begin.unwrap_or(now).max(now) < latest);
        require!(in_time, "the job cannot end by its deadline: move --deadline, or lower --time or --time-min");
        self.take_ids(count as u32);
        self.counts.submitted += u64::from(wanted);
        jobs.drain(1..).for_each(|component| self.put(component));
        self.settle_dependency(jobs.remove(0), &ended_targets, Some(demand), now);
        Ok(leader)
    }

    /// The id that the job would get, and its start if that can be known. Nothing is queued.
    pub fn test_submission(
        &self,
        caller: &Caller,
        submission: Submission,
        history: &dyn History,
        now: Timestamp,
    ) -> Result<(Arc<Job>, Option<Planned>), Refusal> {
        let (mut trial, begin) = (self.clone(), submission.begin.unwrap_or(now));
        let id = trial.submit(caller, Submission { hold: false, begin: None, ..submission }, history, now)?;
        let job = trial.jobs.get(id).cloned().ok_or_else(|| invalid!("the job's dependency can never be met"))?;
        let planned = trial.start_of(id, now).or_else(|| trial.scheduler.plan_up_to(id, now).of(id)?.component(0));
        Ok((job, planned.map(|planned| Planned { start: planned.start.max(begin), ..planned })))
    }

    /// Fills in the defaults, and checks what the scheduler does not.
    pub(crate) fn complete(&self, spec: &mut JobSpec) -> Result<(), Refusal> {
        let (site, request) = (self.scheduler.site(), &mut spec.request);
        if request.partitions.is_empty() {
            let default = site.partitions().iter().find(|partition| partition.default);
            let names = || site.partitions().iter().map(|partition| &partition.name).join(", ");
            let default =
                default.ok_or_else(|| invalid!("no partition is the default: give --partition, one of {}", names()))?;
            request.partitions.push(default.name.clone());
        }
        for name in &request.partitions {
            let open = site.partitions()[site.partition_index(name)?].state.takes_jobs();
            require!(open, "Required partition not available: {name} is drained or inactive, and takes no jobs");
        }
        request.required_nodes = std::mem::take(&mut request.required_nodes).into_iter().sorted().dedup().collect();
        if spec.qos.is_empty() {
            spec.qos = "normal".into();
        }
        check_texts(spec)
    }

    pub(crate) fn take_ids(&mut self, count: u32) -> JobId {
        let first = self.next_id;
        self.next_id.0 += count;
        self.effects.changes.push(Change::NextJobId(self.next_id));
        first
    }
}

pub fn check_nice(caller: &Caller, nice: i32) -> Result<(), Refusal> {
    if nice >= 0 || caller.is_admin { Ok(()) } else { Err(Refusal::denied("only an admin can give a negative nice")) }
}

pub fn check_texts(spec: &JobSpec) -> Result<(), Refusal> {
    let path = |path: &Option<std::path::PathBuf>| path.as_ref().map_or(0, |path| path.as_os_str().len());
    let lengths = [
        ("name", spec.name.len()),
        ("comment", spec.comment.len()),
        ("account", spec.account.len()),
        ("QOS", spec.qos.len()),
        ("wckey", spec.wckey.len()),
        ("command", spec.command.len()),
        ("submit host", spec.submit_host.len()),
        ("constraint", spec.request.constraint.as_ref().map_or(0, String::len)),
        ("directory", spec.work_dir.as_os_str().len().max(spec.submit_dir.as_os_str().len())),
        ("file name", path(&spec.streams.input).max(path(&spec.streams.output)).max(path(&spec.streams.error))),
    ];
    for (what, length) in lengths {
        require!(
            length <= limits::TEXT_BYTES,
            "the job's {what} has {length} bytes: the limit is {}",
            limits::TEXT_BYTES
        );
    }
    Ok(())
}
