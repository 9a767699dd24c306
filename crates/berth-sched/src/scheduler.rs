use std::sync::Arc;

use berth_model::{
    GpuSet, Job, JobId, Mebibytes, NodeName, NodeShare, Reason, Refusal, Request, Sharing, Span, Timestamp, Uid,
};
use rustc_hash::FxHashMap;

use crate::capacity::{Booking, Capacity, Tenant};
use crate::demand::{ClassId, Compiler, Demand, Eligibility, place_somewhere};
use crate::draft::Draft;
use crate::explain::{self, Diagnosis};
use crate::pass::{Pass, Plan, Start};
use crate::place::Placer;
use crate::queue::{Queue, Rank};
use crate::room::{Need, Room, clamp};
use crate::site::Site;
use crate::timeline::Moment;

/// The queue and the capacity. A clone is cheap, and is a snapshot.
#[derive(Clone)]
pub struct Scheduler {
    site: Arc<Site>,
    idle: Arc<Capacity>,
    capacity: Capacity,
    queue: Queue,
    running: imbl::HashMap<JobId, Arc<Booking>>,
    eligibility: Eligibility,
}

/// Gives queued jobs Slurm's one word for why they wait.
pub struct WaitReasons<'a> {
    scheduler: &'a Scheduler,
    /// A reason that holds for a whole class.
    by_class: FxHashMap<ClassId, Option<Reason>>,
    /// The first job of each partition that only lacks free resources.
    firsts: Vec<Option<Option<JobId>>>,
}

impl Scheduler {
    /// No node is available until it is said to be.
    pub fn new(site: Site) -> Self {
        let (idle, capacity) = (Arc::new(Capacity::new(&site, true)), Capacity::new(&site, false));
        let (queue, running, eligibility) = Default::default();
        Self { site: Arc::new(site), idle, capacity, queue, running, eligibility }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub fn set_condition(&mut self, node: &str, in_service: bool, load: f32) {
        if let Some(index) = self.site.node_index(node) {
            let calm = self.site.nodes[index].spec.max_load.is_none_or(|limit| load <= limit);
            self.capacity.set_condition(index, in_service && calm, load);
        }
    }

    /// The CPUs, memory and GPUs that jobs hold on a node.
    pub fn in_use(&self, node: &str) -> (u32, Mebibytes, GpuSet) {
        let used = |index: usize| self.site.nodes[index].total.minus(self.capacity.node(index).timeline.present());
        let used = self.site.node_index(node).map(used).unwrap_or_default();
        (used.cpus as u32, Mebibytes(used.memory as u64), used.gpus)
    }

    /// Refuses requests that could not be met even on an idle cluster.
    pub fn admit(&mut self, user: Uid, requests: &[&Request]) -> Result<Arc<Demand>, Refusal> {
        match self.queue.demand_of(ClassId::of(user, requests)) {
            Some(demand) => Ok(demand.clone()),
            None => {
                let mut compiler = Compiler { site: &self.site, idle: &self.idle, eligibility: &mut self.eligibility };
                compiler.demand(user, requests).map(Arc::new)
            }
        }
    }

    /// Replaces any earlier entry of the job. `copies` is how many of its array tasks may start.
    pub fn enqueue(&mut self, rank: Rank, demand: Arc<Demand>, copies: u32) {
        self.queue.insert(rank, demand, copies);
    }

    /// For an array that has fewer tasks left, if it is queued.
    pub fn set_copies(&mut self, job: JobId, copies: u32) {
        self.queue.set_copies(job, copies);
    }

    pub fn dequeue(&mut self, job: JobId) {
        self.queue.remove(job);
    }

    pub fn is_queued(&self, job: JobId) -> bool {
        self.queue.turn_of(job).is_some()
    }

    pub fn first_rank(&self) -> Option<Rank> {
        self.queue.heads().next().map(|turn| turn.rank)
    }

    /// Books what a job holds until its time limit, in place of what it held before.
    pub fn occupy(&mut self, job: &Job) {
        self.vacate(job.id);
        let booking = self.booking(job);
        self.capacity.book(&booking);
        self.running.insert(job.id, Arc::new(booking));
    }

    /// A node on which a suspended job cannot have its CPUs back. `resumed` is the job as it would then be.
    pub fn crowded_node(&self, resumed: &Job) -> Option<&NodeName> {
        let mut trial = self.clone();
        trial.vacate(resumed.id);
        let is_crowded = |(node, room): &(usize, Room)| {
            trial.capacity.node(*node).timeline.present().lacks(&Need::exactly(room)).is_some()
        };
        self.booking(resumed).nodes.into_iter().find(is_crowded).map(|(node, _)| &self.site.nodes[node].spec.name)
    }

    fn booking(&self, job: &Job) -> Booking {
        let (site, request) = (&self.site, &job.spec.request);
        let partition = job.partitions().first().and_then(|name| site.partition_index(name).ok());
        let sharing = request.sharing.max(partition.map_or(Sharing::Shared, |index| site.partitions[index].sharing));
        let room = |share: &NodeShare| {
            let index = site.node_index(&share.node)?;
            let node = &site.nodes[index];
            // As in Slurm, a suspended job gives up only its CPUs.
            let cpus = if job.suspended_at.is_some() { 0 } else { clamp(share.cpus.into()) };
            let mut room =
                Room { cpus, memory: clamp(share.memory.0), gpus: share.gpus.and(node.total.gpus), ..Room::default() };
            node.count(&mut room, &request.consumables, partition);
            if sharing == Sharing::Exclusive {
                node.keep_within_cap(&mut room, partition);
            }
            Some((index, room))
        };
        let start = Moment::Now(job.started.unwrap_or_default());
        Booking {
            tenant: Tenant { user: job.spec.user.uid, sole: sharing == Sharing::ExclusiveUser },
            window: start.booked(job.expiry().map_or(Span::UNLIMITED, |expiry| expiry - start.time())),
            nodes: job.shares().iter().filter_map(room).collect(),
            licenses: request
                .licenses
                .iter()
                .filter_map(|held| Some((site.license_index(&held.name)?, held.count as i64)))
                .collect(),
        }
    }

    pub fn vacate(&mut self, job: JobId) {
        if let Some(booking) = self.running.remove(&job) {
            self.capacity.release(&booking);
        }
    }

    /// The jobs that start now, and whether another pass may find more once those have.
    pub fn starts(&self, now: Timestamp) -> (Vec<Start>, bool) {
        if self.queue.is_empty() {
            return (Vec::new(), false);
        }
        let mut pass = Pass::new(self.draft(now), &self.queue);
        pass.run(None);
        let again = pass.held_back && !pass.starts.is_empty();
        (pass.starts, again)
    }

    pub fn plan(&self, now: Timestamp) -> Plan {
        Plan::make(self.draft(now), &self.queue, None)
    }

    /// The plan of a job and of those ahead of it.
    pub fn plan_up_to(&self, job: JobId, now: Timestamp) -> Plan {
        let plan = |turn: crate::queue::Turn| Plan::make(self.draft(now), &self.queue, Some(turn.rank));
        self.queue.turn_of(job).map(plan).unwrap_or_default()
    }

    /// What a queued job met when its turn came.
    pub fn diagnose(&self, job: JobId, now: Timestamp) -> Option<Diagnosis> {
        let turn = self.queue.turn_of(job)?;
        let mut pass = Pass::new(self.draft(now), &self.queue);
        pass.run(Some(turn.rank));
        pass.reserve_before(turn);
        Some(explain::diagnose(&pass, turn.demand))
    }

    pub fn wait_reasons(&self) -> WaitReasons<'_> {
        WaitReasons { scheduler: self, by_class: FxHashMap::default(), firsts: vec![None; self.site.partitions.len()] }
    }

    fn draft(&self, now: Timestamp) -> Draft<'_> {
        Draft::new(&self.site, &self.capacity, now)
    }
}

impl WaitReasons<'_> {
    pub fn of(&mut self, job: JobId) -> Option<Reason> {
        let demand = self.scheduler.queue.turn_of(job)?.demand;
        self.of_class(demand).or_else(|| {
            let is_first = demand.shapes().any(|shape| self.first_of(shape.partition) == Some(job));
            Some(if is_first { Reason::Resources } else { Reason::Priority })
        })
    }

    fn first_of(&mut self, partition: usize) -> Option<JobId> {
        if self.firsts[partition].is_none() {
            let mut heads = self.scheduler.queue.heads();
            let first = heads.find(|turn| {
                turn.demand.shapes().any(|shape| shape.partition == partition) && self.of_class(turn.demand).is_none()
            });
            self.firsts[partition] = Some(first.map(|turn| turn.rank.job));
        }
        self.firsts[partition].flatten()
    }

    fn of_class(&mut self, demand: &Demand) -> Option<Reason> {
        let Scheduler { site, idle, capacity, .. } = self.scheduler;
        let present = Moment::Now(Timestamp::MIN).needed(Span(1));
        let reason = |component: &crate::demand::Component| {
            let mut open =
                component.shapes.iter().filter(|shape| site.partitions[shape.partition].state.starts_jobs()).peekable();
            let in_service = |node| capacity.is_available(node);
            if open.peek().is_none() {
                Some(Reason::PartitionDown)
            } else if !open.any(|shape| place_somewhere(Placer { site, capacity: idle, shape }, in_service).is_some()) {
                Some(Reason::ReqNodeNotAvail)
            } else {
                (!capacity.has_licenses(&component.shapes[0].licenses, present)).then_some(Reason::Licenses)
            }
        };
        *self.by_class.entry(demand.class).or_insert_with(|| demand.components.iter().find_map(reason))
    }
}
