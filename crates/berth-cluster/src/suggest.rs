//! The smallest changes that would start a job now. Each is tried on a copy of the cluster first.

use berth_model::{
    Caller, Job, JobAction, JobFilter, JobRef, JobUpdate, Mebibytes, MemoryRequest, QueuedJobUpdate, Span, Suggestion,
    Timestamp, hostlist,
};

use crate::Cluster;

/// An update, as an option of sbatch and as a setting of scontrol.
struct Idea {
    update: JobUpdate,
    option: String,
    setting: String,
}

fn idea(option: String, setting: String, change: impl FnOnce(&mut QueuedJobUpdate)) -> Idea {
    let mut update = JobUpdate::default();
    change(&mut update.queued);
    Idea { update, option, setting }
}

struct Trial<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
    now: Timestamp,
}

impl Trial<'_> {
    fn check(&self, Idea { update, option, setting }: Idea) -> Option<Suggestion> {
        let (mut copy, job) = (self.cluster.clone(), self.job);
        let owner = Caller { user: job.spec.user.clone(), is_admin: false };
        let tasks = job.array.as_ref().map(|array| array.tasks.clone());
        let filter = JobFilter::of(JobRef { tasks, ..job.family().into() });
        if !copy.act(&owner, &filter, &JobAction::Update(Box::new(update)), &(), self.now).is_empty() {
            return None;
        }
        let nodes = hostlist::fold(copy.start_of(job.id, self.now)?.nodes.iter().map(|node| &**node));
        Some(Suggestion { option, update: setting, nodes })
    }

    /// The largest amount from 1 up to but not including `asked` that works.
    fn largest(&self, asked: u64, with: impl Fn(u64) -> Idea) -> Option<(u64, Suggestion)> {
        let mut best = (1, self.check(with(1)).filter(|_| asked > 1)?);
        let mut too_large = asked;
        while too_large - best.0 > 1 {
            let middle = best.0.midpoint(too_large);
            match self.check(with(middle)) {
                Some(suggestion) => best = (middle, suggestion),
                None => too_large = middle,
            }
        }
        Some(best)
    }

    fn shorter(&self) -> Option<Suggestion> {
        const A_MONTH: Span = Span::from_hours(30 * 24);
        let with = |minutes: u64| {
            let limit = Span::from_minutes(minutes as i64);
            let update = JobUpdate { time_limit: Some(limit), ..JobUpdate::default() };
            Idea { update, option: format!("--time={limit} or less"), setting: format!("TimeLimit={limit}") }
        };
        let (minutes, exact) = self.largest((self.job.time_limit.min(A_MONTH).seconds() as u64).div_ceil(60), with)?;
        // The gap closes while the user reads, so a minute is kept in hand.
        if minutes > 1 { self.check(with(minutes - 1)) } else { Some(exact) }
    }

    fn less_memory(&self) -> Option<Suggestion> {
        let (kind, option, setting): (fn(Mebibytes) -> MemoryRequest, _, _) = match self.job.memory {
            Some(MemoryRequest::PerCpu(_)) => (MemoryRequest::PerCpu, "--mem-per-cpu", "MinMemoryCPU"),
            _ => (MemoryRequest::PerNode, "--mem", "MinMemoryNode"),
        };
        let asked = match self.job.memory {
            Some(MemoryRequest::PerCpu(size)) => size.0,
            _ => self.job.requested.memory.0 / u64::from(self.job.requested.nodes),
        };
        let with = |size| {
            let size = Mebibytes(size);
            idea(format!("{option}={size} or less"), format!("{setting}={size}"), |update| {
                update.memory = Some(kind(size))
            })
        };
        // Less than this would start the job only to have it killed.
        const LEAST_USEFUL: u64 = 100;
        self.largest(asked, with).filter(|best| best.0 >= LEAST_USEFUL).map(|best| best.1)
    }

    fn fewer(
        &self,
        asked: Option<u32>,
        option: &str,
        setting: &str,
        change: impl Fn(&mut QueuedJobUpdate, u32),
    ) -> Option<Suggestion> {
        let with = |count| {
            idea(format!("{option}{count}"), format!("{setting}{count}"), |update| change(update, count as u32))
        };
        Some(self.largest(asked?.into(), with)?.1)
    }
}

impl Cluster {
    pub(crate) fn suggest(&self, job: &Job, now: Timestamp) -> Vec<Suggestion> {
        if job.heterogeneous.is_some() {
            return Vec::new();
        }
        let (trial, request) = (Trial { cluster: self, job, now }, &job.spec.request);
        let gres = |gpus: String| {
            request.consumables.iter().fold(format!("gpu:{gpus}"), |list, other| format!("{list},{other}"))
        };
        let gpus = request.gpus_per_node.or(request.gpus.filter(|_| job.requested.nodes == 1));
        let with_gpus = |gpus: String| {
            let list = gres(gpus);
            idea(format!("--gres={list}"), format!("Gres={list}"), |update| update.gres = Some(list.clone()))
        };
        let smaller = [
            trial.shorter(),
            trial.less_memory(),
            trial.fewer(request.cpus_per_task, "--cpus-per-task=", "CPUsPerTask=", |update, count| {
                update.cpus_per_task = Some(count)
            }),
            trial.fewer(request.tasks, "--ntasks=", "NumTasks=", |update, count| update.tasks = Some(count)),
            trial.fewer(request.min_nodes, "--nodes=", "NumNodes=", |update, count| {
                (update.min_nodes, update.max_nodes) = (Some(count), Some(count))
            }),
            gpus.and_then(|gpus| trial.largest(gpus.into(), |count| with_gpus(request.spell_gpus(count as u32))))
                .map(|best| best.1),
        ];

        let mut ideas = Vec::new();
        ideas.extend(gpus.filter(|_| request.gpu_model.is_some()).map(|gpus| with_gpus(gpus.to_string())));
        if request.constraint.is_some() {
            ideas.push(idea("no --constraint".into(), "Features=".into(), |update| {
                update.constraint = Some(String::new())
            }));
        }
        if !request.required_nodes.is_empty() {
            ideas.push(idea("no --nodelist".into(), "ReqNodeList=".into(), |update| {
                update.required_nodes = Some(Vec::new())
            }));
        }
        for name in self.scheduler.site().partitions().iter().map(|partition| &partition.name) {
            let change = |update: &mut QueuedJobUpdate| update.partitions = Some(vec![name.clone()]);
            ideas.extend(
                (!request.partitions.contains(name))
                    .then(|| idea(format!("--partition={name}"), format!("Partition={name}"), change)),
            );
        }
        smaller.into_iter().flatten().chain(ideas.into_iter().filter_map(|idea| trial.check(idea))).collect()
    }
}
