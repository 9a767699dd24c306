//! A brute-force planner that shares no code with the real one: it tries every moment and every set of nodes.

use berth_cluster::Plan;
use berth_model::*;
use itertools::Itertools;

use crate::generate;
use crate::lab::Lab;

/// What one job holds, from `start` up to `end`.
#[derive(Clone)]
pub struct Use {
    job: Job,
    allocation: Allocation,
    start: Timestamp,
    end: Timestamp,
}

pub struct Oracle {
    view: ClusterView,
    licenses: Vec<Amount>,
    uses: Vec<Use>,
}

fn amount(amounts: &[Amount], name: &str) -> u64 {
    amounts.iter().filter(|amount| amount.name == name).map(|amount| amount.count).sum()
}

impl Use {
    fn cpus(&self, share: &NodeShare) -> u32 {
        if self.job.suspended_at.is_some() { 0 } else { share.cpus }
    }
}

impl Oracle {
    pub fn of_running(lab: &Lab) -> Self {
        let held = |job: &std::sync::Arc<Job>| {
            let (allocation, end) = (Allocation::clone(job.allocation.as_ref()?), job.expiry());
            // A job that is past its limit holds its resources now, and is expected to go at any moment.
            let end = end.map_or(Timestamp::MAX, |end| end.max(lab.now + Span(1)));
            Some(Use { job: Job::clone(job), allocation, start: lab.now, end })
        };
        let licenses = lab.cluster.config().licenses.clone();
        Self { view: lab.cluster.view(), licenses, uses: lab.live().filter_map(held).collect() }
    }

    /// Books the plan's entry at this position.
    pub fn book(&mut self, lab: &Lab, plan: &Plan, position: usize) {
        let planned = &plan.jobs[position];
        for (component, grant) in (0..).zip(&planned.grants) {
            let job = Job::clone(&lab.disk.jobs[&JobId(planned.job.0 + component)]);
            let (start, allocation) = (planned.start, grant.allocation.clone());
            self.uses.push(Use { job, allocation, start, end: start + grant.time_limit });
        }
    }

    /// What is over-allocated at some moment, if anything is.
    pub fn fault(&self) -> Option<String> {
        self.uses.iter().map(|held| held.start).unique().find_map(|time| {
            let uses = self.uses.iter().filter(|held| held.start <= time && time < held.end).collect_vec();
            let on_nodes = self.view.nodes.iter().find_map(|node| self.node_fault(&node.spec, &uses));
            on_nodes.or_else(|| self.license_fault(&uses))
        })
    }

    fn license_fault(&self, uses: &[&Use]) -> Option<String> {
        let used = |name| uses.iter().map(|held| amount(&held.job.spec.request.licenses, name)).sum::<u64>();
        self.licenses.iter().find(|all| used(&all.name) > all.count).map(|all| all.name.clone())
    }

    fn node_fault(&self, node: &NodeSpec, uses: &[&Use]) -> Option<String> {
        let shares = uses.iter().flat_map(|held| held.allocation.nodes.iter().map(move |share| (*held, share)));
        let here = shares.filter(|(_, share)| share.node == node.name).collect_vec();
        let sum = |of: &dyn Fn(&Use, &NodeShare) -> u64| here.iter().map(|(held, share)| of(held, share)).sum::<u64>();
        let sharing = |held: &Use| held.job.spec.request.sharing;
        let devices = here.iter().fold(GpuSet::default(), |all, (_, share)| all.or(share.gpus));
        let over_cap = |partition: &Partition| {
            partition.cpu_caps.iter().filter(|cap| *cap.name == *node.name).any(|cap| {
                cap.count
                    < sum(&|held, share| match sharing(held) {
                        _ if held.allocation.partition != partition.name => 0,
                        Sharing::Exclusive => cap.count.min(held.cpus(share).into()),
                        _ => held.cpus(share).into(),
                    })
            })
        };
        let scratch = sum(&|held, _| amount(&held.job.spec.request.consumables, "scratch"));
        let one_user = here.iter().map(|(held, _)| held.job.spec.user.uid).all_equal();
        let faults = [
            ("CPUs", sum(&|held, share| held.cpus(share).into()) > node.hardware.cpus.into()),
            ("memory", sum(&|_, share| share.memory.0) > node.hardware.memory.0),
            ("a GPU", sum(&|_, share| share.gpus.len().into()) > devices.len().into()),
            ("a GPU that is not there", devices.iter().any(|index| index >= node.hardware.gpus.len())),
            ("scratch", scratch > amount(&node.consumables, "scratch")),
            ("a CPU cap", self.view.partitions.iter().any(over_cap)),
            ("one user's node", !one_user && here.iter().any(|(held, _)| sharing(held) == Sharing::ExclusiveUser)),
        ];
        faults.iter().find(|fault| fault.1).map(|fault| format!("{} on {}", fault.0, node.name))
    }

    /// Whether the job could run from `start` for the least time that it accepts.
    pub fn fits(&self, job: &Job, start: Timestamp) -> bool {
        let request = &job.spec.request;
        self.view.partitions.iter().filter(|partition| request.partitions.contains(&partition.name)).any(|partition| {
            let length = request.time_min.or(request.time_limit).unwrap_or(partition.max_time);
            let allocation = Allocation { partition: partition.name.clone(), nodes: Vec::new() };
            let wish = Use { job: job.clone(), allocation, start, end: start + length };
            length <= partition.max_time
                && self.throughout(&wish, |uses| self.license_fault(uses))
                && self.fits_in(partition, &wish)
        })
    }

    fn throughout(&self, wish: &Use, fault: impl Fn(&[&Use]) -> Option<String>) -> bool {
        let times = self.uses.iter().map(|held| held.start).filter(|&time| wish.start < time && time < wish.end);
        times.chain([wish.start]).all(|time| {
            let uses = self.uses.iter().filter(|held| held.start <= time && time < held.end);
            fault(&uses.chain([wish]).collect_vec()).is_none()
        })
    }

    fn fits_in(&self, partition: &Partition, wish: &Use) -> bool {
        let request = &wish.job.spec.request;
        let listed = |names: &[String], node: &NodeSpec| names.iter().any(|name| **name == *node.name);
        let usable = self.view.nodes.iter().filter(|node| node.connected && node.drain.is_none());
        let usable = usable.map(|node| &node.spec).filter(|node| {
            listed(partition.nodes.as_ref().unwrap(), node)
                && !listed(&request.excluded_nodes, node)
                && request.constraint.iter().all(|feature| node.features.contains(feature))
        });
        // What is dealt out among the nodes is GPUs with --gpus, and otherwise tasks.
        let total = request.gpus.or(request.tasks);
        let each = request.tasks_per_node.unwrap_or(1);
        let counts = total.map_or(each..=each, |total| 1..=total);
        let most = |node| counts.clone().take_while(|&count| self.has_room(node, count, wish)).last();
        let offers = usable.filter_map(|node| Some((node, most(node)?))).collect_vec();
        let sizes = request.min_nodes.unwrap_or(1)..=request.max_nodes.or(total).unwrap_or(1);
        offers.iter().powerset().filter(|set| sizes.contains(&(set.len() as u32))).any(|set| {
            set.iter().map(|offer| offer.1).sum::<u32>() >= total.unwrap_or(0)
                && set.iter().filter(|offer| listed(&request.required_nodes, offer.0)).count()
                    == request.required_nodes.len()
        })
    }

    fn has_room(&self, node: &NodeSpec, count: u32, wish: &Use) -> bool {
        let (request, hardware) = (&wish.job.spec.request, &node.hardware);
        let (tasks, gpus) = match request.gpus {
            Some(_) => (1, count),
            None => (count, request.gpus_per_node.or(request.gpus_per_task.map(|each| each * count)).unwrap_or(0)),
        };
        let cpus = tasks * request.cpus_per_task.unwrap_or(1);
        let memory = match request.memory {
            Some(MemoryRequest::PerCpu(size)) => size.0 * u64::from(cpus),
            Some(size) => size.size().0,
            None => (hardware.memory.0 * u64::from(cpus) / u64::from(hardware.cpus))
                .max(hardware.memory.0 * u64::from(gpus) / hardware.gpus.len().max(1) as u64),
        };
        let holds = |share: NodeShare, alone: bool| {
            let mut wish = wish.clone();
            wish.allocation.nodes.push(share);
            if !alone {
                return self.throughout(&wish, |uses| self.node_fault(node, uses));
            }
            std::sync::Arc::make_mut(&mut wish.job.spec).request.sharing = Sharing::Shared;
            self.node_fault(node, &[&wish]).is_none()
        };
        let devices = hardware.gpus.iter().positions(|gpu| request.gpu_model.iter().all(|model| gpu.model == *model));
        devices.combinations(gpus as usize).any(|devices| {
            let gpus = devices.into_iter().collect();
            let share = NodeShare { node: node.name.clone(), tasks, cpus, memory: Mebibytes(memory), gpus };
            if request.sharing != Sharing::Exclusive {
                return holds(share, false);
            }
            let memory = match request.memory {
                Some(MemoryRequest::PerCpu(size)) => Mebibytes(size.0 * u64::from(hardware.cpus)).min(hardware.memory),
                stated => stated.map_or(hardware.memory, MemoryRequest::size),
            };
            let whole = NodeShare { cpus: hardware.cpus, memory, gpus: hardware.gpus_matching(None), ..share.clone() };
            holds(share, true) && holds(whole, false)
        })
    }

    fn earliest(&self, job: &Job, now: Timestamp) -> Option<Timestamp> {
        let times = self.uses.iter().map(|held| held.end).chain([now + Span(1)]);
        times.sorted().dedup().find(|&time| self.fits(job, time))
    }
}

#[test]
fn every_planned_start_is_the_earliest_that_the_jobs_ahead_allow() {
    let mut compared = 0;
    for mut rng in generate::seeds(30) {
        let lab = generate::backlog(&mut rng, 36);
        let (plan, mut oracle) = (lab.cluster.plan(lab.now), Oracle::of_running(&lab));
        let pending = lab.live().filter(|job| job.state == JobState::Pending);
        let queue = pending.sorted_by_key(|job| (job.rank, job.id)).collect_vec();
        assert_eq!(plan.jobs.len(), queue.len());
        for (position, (job, planned)) in queue.iter().zip(&plan.jobs).enumerate() {
            assert_eq!((planned.job, Some(planned.start)), (job.id, oracle.earliest(job, lab.now)));
            crate::invariants::check_grant(job, &planned.grants[0].allocation, &lab.cluster.view());
            oracle.book(&lab, &plan, position);
            compared += 1;
        }
        assert_eq!(oracle.fault(), None);
    }
    assert!(compared > 300, "only {compared} jobs waited");
}
