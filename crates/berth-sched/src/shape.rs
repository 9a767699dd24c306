//! One way to meet a request, and what it needs of each node.

use std::ops::RangeInclusive;
use std::sync::Arc;

use berth_model::{
    Amount, GpuSet, Mebibytes, MemoryRequest, Partition, Refusal, Request, Sharing, Span, counted, require,
};

use crate::capacity::Tenant;
use crate::room::{Gist, Need, Room, clamp};
use crate::site::{Node, NodeSet};

pub struct Shape {
    pub partition: usize,
    pub eligible: Arc<NodeSet>,
    pub required: Vec<usize>,
    pub tenant: Tenant,
    pub time_limit: Span,
    /// The time limit, unless `--time-min` allows less.
    pub shortest: Span,
    pub layout: Layout,
    pub sizing: Sizing,
    pub licenses: Vec<(usize, i64)>,
    /// No node with less than this can take part.
    pub floor: Gist,
    /// The same for shapes that fit in the same places, whoever asks.
    pub signature: u64,
}

/// How many nodes, and how many units on them.
pub struct Layout {
    pub nodes: RangeInclusive<u32>,
    /// A range that the user gave gets as many nodes as are free. Otherwise the fewest will do.
    pub prefers_many: bool,
    pub units_per_node: RangeInclusive<u32>,
    /// Over all nodes. Without it, every node takes the same number.
    pub units: Option<u32>,
    /// Over all nodes, where the unit is a GPU.
    pub tasks: Option<u32>,
    tasks_by: Scale,
    gpus_by: Scale,
}

/// A count on one node, from that node's units.
#[derive(Clone, Copy)]
enum Scale {
    Fixed(u32),
    /// Times the first and over the second, rounded up.
    Ratio(u32, u32),
}

/// From a node's tasks and GPUs to the rest of what it gives.
pub struct Sizing {
    cpus_per_task: u32,
    cpus_per_gpu: u32,
    min_cpus: u32,
    overcommit: bool,
    one_thread_per_core: bool,
    pub exclusive: bool,
    pub memory: Option<MemoryRequest>,
    /// Keeps a default share of the node within the partition's limit for a job.
    largest_share: u64,
    pub gpu_model: Option<String>,
    pub consumables: Vec<Amount>,
}

impl Scale {
    #[inline]
    fn of(self, units: u32) -> u32 {
        match self {
            Self::Fixed(count) => count,
            Self::Ratio(times, 1) => units.saturating_mul(times),
            Self::Ratio(times, over) => (u64::from(units) * u64::from(times)).div_ceil(over.into()) as u32,
        }
    }
}

impl Layout {
    pub fn new(request: &Request) -> Result<Self, Refusal> {
        let Request { mut tasks, mut tasks_per_node, mut gpus, mut min_nodes, mut max_nodes, .. } = *request;
        let Request { gpus_per_task, tasks_per_gpu, .. } = *request;
        let gpus_per_node = request.gpus_per_node.filter(|&count| count > 0);
        require!(gpus_per_task.and(tasks_per_gpu).is_none(), "give --gpus-per-task or --ntasks-per-gpu, not both");
        if let Some(each) = tasks_per_gpu {
            gpus = gpus.or(tasks.filter(|_| gpus_per_node.is_none()).map(|tasks| tasks.div_ceil(each)));
            require!(gpus.or(gpus_per_node).is_some(), "--ntasks-per-gpu needs --ntasks or a number of GPUs");
            tasks_per_node = tasks_per_node.or(gpus_per_node.map(|gpus| gpus.saturating_mul(each)));
            tasks = tasks.or(gpus.map(|gpus| gpus.saturating_mul(each)));
        }
        if let Some((all, each)) = gpus.zip(gpus_per_task) {
            let agrees = all.is_multiple_of(each) && tasks.is_none_or(|tasks| tasks == all / each);
            require!(agrees, "--gpus={all} is not --gpus-per-task={each} times the number of tasks");
            (tasks, gpus) = (Some(all / each), None);
        }
        if let Some((all, each)) = gpus.zip(gpus_per_node) {
            let allowed = min_nodes.unwrap_or(1)..=max_nodes.unwrap_or(u32::MAX);
            let agrees = all.is_multiple_of(each) && allowed.contains(&(all / each));
            require!(agrees, "--gpus={all} is not {each} for each node times the number of nodes");
            (min_nodes, max_nodes, gpus) = (Some(all / each), Some(all / each), None);
        }

        // As in Slurm, nodes that would have no task are dropped.
        let mut most = max_nodes.unwrap_or(u32::MAX).min(tasks.unwrap_or(u32::MAX));
        let mut fewest = min_nodes.unwrap_or(1).min(most);
        let named = request.required_nodes.len() as u32;
        if named <= most {
            fewest = fewest.max(named);
        }
        if let Some((tasks, each)) = tasks.zip(tasks_per_node) {
            let needed = tasks.div_ceil(each);
            require!(needed <= most, "{tasks} tasks at {each} for each node need {needed} nodes, not {most}");
            fewest = fewest.max(needed);
            most = if max_nodes.is_some() { most } else { fewest };
        }
        if let Some(gpus) = gpus {
            require!(fewest <= gpus, "{} cannot be spread over {fewest} nodes: ask for more", counted(gpus, "GPU"));
            most = most.min(gpus);
        }
        let units = gpus.or(tasks);
        if units.is_none() && max_nodes.is_none() {
            most = fewest;
        }
        let units_per_node = match (units, tasks_per_node) {
            (None, each) => each.unwrap_or(1)..=each.unwrap_or(1),
            (Some(all), each) => {
                let largest = match gpus {
                    Some(_) => each
                        .zip(tasks)
                        .map(|(each, tasks)| (u64::from(each) * u64::from(all) / u64::from(tasks)) as u32),
                    None => each,
                };
                1..=largest.unwrap_or(all).clamp(1, all - (fewest - 1))
            }
        };
        let (tasks_by, gpus_by) = match (gpus, tasks) {
            (Some(gpus), Some(tasks)) => (Scale::Ratio(tasks, gpus), Scale::Ratio(1, 1)),
            (Some(_), None) => (Scale::Fixed(tasks_per_node.unwrap_or(1)), Scale::Ratio(1, 1)),
            (None, _) => match (gpus_per_node, gpus_per_task) {
                (None, Some(each)) => (Scale::Ratio(1, 1), Scale::Ratio(each, 1)),
                (each, _) => (Scale::Ratio(1, 1), Scale::Fixed(each.unwrap_or(0))),
            },
        };
        let prefers_many = max_nodes.is_some();
        Ok(Self {
            nodes: fewest..=most,
            prefers_many,
            units_per_node,
            units,
            tasks: gpus.and(tasks),
            tasks_by,
            gpus_by,
        })
    }

    /// Allows no more than this many nodes, unless the request needs more.
    pub fn limit_nodes(&mut self, most: u32) {
        let most = most.clamp(*self.nodes.start(), *self.nodes.end());
        self.nodes = *self.nodes.start()..=most;
        if let Some(all) = self.units {
            // What the other nodes cannot take, each node must.
            let largest = *self.units_per_node.end();
            self.units_per_node = all.saturating_sub(largest.saturating_mul(most - 1)).clamp(1, largest)..=largest;
        }
    }

    #[inline]
    pub fn tasks_on(&self, units: u32) -> u32 {
        self.tasks_by.of(units)
    }

    #[inline]
    pub fn gpus_on(&self, units: u32) -> u32 {
        self.gpus_by.of(units)
    }

    pub fn fewest_nodes(&self) -> usize {
        *self.nodes.start() as usize
    }

    pub fn fewest_units(&self) -> u32 {
        *self.units_per_node.start()
    }
}

impl Sizing {
    pub fn new(request: &Request, partition: &Partition, layout: &Layout) -> Self {
        let has_gpus = layout.gpus_on(1) > 0;
        let per_gpu = partition.default_memory_per_gpu.filter(|_| has_gpus).map(MemoryRequest::PerGpu);
        let default_cpus_per_gpu = partition.default_cpus_per_gpu.filter(|_| request.cpus_per_task.is_none());
        Self {
            cpus_per_task: request.cpus_per_task.unwrap_or(1),
            cpus_per_gpu: request.cpus_per_gpu.or(default_cpus_per_gpu).unwrap_or(0),
            min_cpus: request.min_cpus_per_node.unwrap_or(1),
            overcommit: request.overcommit,
            one_thread_per_core: request.one_thread_per_core,
            exclusive: request.sharing.max(partition.sharing) == Sharing::Exclusive,
            memory: request.memory.or(per_gpu).or(partition.default_memory),
            largest_share: partition
                .max_memory_per_job
                .map_or(u64::MAX, |limit| limit.0 / u64::from(*layout.nodes.end())),
            gpu_model: request.gpu_model.clone().filter(|_| has_gpus),
            consumables: request.consumables.clone(),
        }
    }

    #[inline]
    fn cpus(&self, tasks: u32, gpus: u32) -> u64 {
        let for_tasks = u64::from(if self.overcommit { 1 } else { tasks }) * u64::from(self.cpus_per_task);
        for_tasks.max(u64::from(gpus) * u64::from(self.cpus_per_gpu)).max(self.min_cpus.into())
    }

    /// The memory that is asked for, if it does not depend on the node.
    #[inline]
    fn stated_memory(&self, cpus: u64, gpus: u32) -> Option<u64> {
        match self.memory? {
            MemoryRequest::PerNode(Mebibytes(0)) | MemoryRequest::PerCpu(Mebibytes(0)) => None,
            MemoryRequest::PerNode(size) => Some(size.0),
            MemoryRequest::PerCpu(size) => Some(size.0.saturating_mul(cpus)),
            MemoryRequest::PerGpu(size) => Some(size.0.saturating_mul(gpus.into())),
        }
    }

    pub fn floor(&self, layout: &Layout) -> Gist {
        let (tasks, gpus) = (layout.tasks_on(layout.fewest_units()), layout.gpus_on(layout.fewest_units()));
        let cpus = self.cpus(tasks, gpus);
        Gist { cpus: clamp(cpus), memory: clamp(self.stated_memory(cpus, gpus).unwrap_or(0)), gpus: clamp(gpus.into()) }
    }
}

impl Shape {
    #[inline]
    pub fn need(&self, node: &Node, units: u32) -> Need {
        self.need_for(node, self.layout.tasks_on(units), self.layout.gpus_on(units))
    }

    pub fn need_for(&self, node: &Node, tasks: u32, gpus: u32) -> Need {
        let (sizing, hardware) = (&self.sizing, &node.spec.hardware);
        let (asked, threads) = (sizing.cpus(tasks, gpus), u64::from(hardware.threads_per_core));
        let (all_cpus, all_memory) = (u64::from(hardware.cpus), hardware.memory.0);
        let cpus = match threads {
            ..=1 => asked,
            _ if sizing.one_thread_per_core => asked * threads,
            _ => asked.next_multiple_of(threads).min(all_cpus.max(asked)),
        };
        let memory = match sizing.stated_memory(if sizing.one_thread_per_core { asked } else { cpus }, gpus) {
            Some(stated) if sizing.exclusive => {
                stated.max(all_memory.min(sizing.stated_memory(all_cpus, gpus).unwrap_or(0)))
            }
            Some(stated) => stated,
            None if sizing.memory.is_some() => all_memory,
            None if sizing.exclusive => all_memory.min(sizing.largest_share),
            None => {
                let share = |part: u64, whole: u64| all_memory * part.min(whole) / whole.max(1);
                share(cpus, all_cpus)
                    .max(share(gpus.into(), hardware.gpus.len() as u64))
                    .min(sizing.largest_share)
                    .max(1)
            }
        };
        let among = sizing.gpu_model.as_ref().map_or(GpuSet::ALL, |model| hardware.gpus_matching(Some(model)));
        let mut need =
            Need { room: Room { cpus: clamp(cpus), memory: clamp(memory), gpus: among, ..Room::default() }, gpus };
        if !node.counters.is_empty() {
            node.count(&mut need.room, &sizing.consumables, Some(self.partition));
        }
        if sizing.exclusive && node.total.lacks(&need).is_none() {
            need = Need {
                room: Room { cpus: node.total.cpus, gpus: GpuSet::ALL, ..need.room },
                gpus: node.total.gpus.len(),
            };
            node.keep_within_cap(&mut need.room, Some(self.partition));
        }
        need
    }

    /// The most units that fit in this much of the node, if any do.
    #[inline]
    pub fn units_in(&self, node: &Node, room: &Room) -> Option<u32> {
        let fits = |units| room.lacks(&self.need(node, units)).is_none();
        let (mut low, mut high) = self.layout.units_per_node.clone().into_inner();
        if !fits(low) {
            return None;
        }
        while low < high {
            let middle = high - (high - low) / 2;
            if fits(middle) { low = middle } else { high = middle - 1 }
        }
        Some(low)
    }
}
