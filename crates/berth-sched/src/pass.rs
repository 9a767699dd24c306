//! The two walks over the queue: what starts now, and when the rest will.

use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use berth_model::{Allocation, JobId, MemoryRequest, Planned, Span, Timestamp};
use rustc_hash::FxHashMap;

use crate::draft::{Draft, Reservation};
use crate::place::Placement;
use crate::queue::{Queue, Rank, Turn};
use crate::site::Site;

/// A queued job, or its next array task, that starts now.
pub struct Start {
    pub job: JobId,
    /// One for each component.
    pub grants: Vec<Grant>,
}

pub struct Grant {
    pub allocation: Allocation,
    pub time_limit: Span,
    pub memory: Option<MemoryRequest>,
}

/// When and where each queued job should start, if every job runs to its time limit.
#[derive(Default)]
pub struct Plan {
    /// In rank order, with an entry for each task of an array.
    pub jobs: Vec<PlannedJob>,
    first: FxHashMap<JobId, usize>,
}

pub struct PlannedJob {
    pub job: JobId,
    pub start: Timestamp,
    pub grants: Vec<Grant>,
}

pub struct Pass<'a> {
    pub draft: Draft<'a>,
    queue: &'a Queue,
    /// Jobs that cannot start now, and the next job of each class that has a reservation.
    waiting: BinaryHeap<Turn<'a>>,
    /// The first waiting job of each class that the reservation depth left out.
    unreserved: Vec<Turn<'a>>,
    depth_left: Vec<u32>,
    pub reservations: Vec<(JobId, Reservation<'a>)>,
    pub starts: Vec<Start>,
    /// A reservation kept a job from starting.
    pub held_back: bool,
}

fn grants(site: &Site, placements: &[Placement]) -> Vec<Grant> {
    let grant = |placement: &Placement| Grant {
        allocation: placement.allocation(site),
        time_limit: placement.length,
        memory: placement.shape.sizing.memory,
    };
    placements.iter().map(grant).collect()
}

impl<'a> Pass<'a> {
    pub fn new(draft: Draft<'a>, queue: &'a Queue) -> Self {
        let depth_left = vec![draft.site.reservation_depth; draft.site.partitions.len()];
        let (waiting, unreserved, reservations, starts) = Default::default();
        Self { draft, queue, waiting, unreserved, depth_left, reservations, starts, held_back: false }
    }

    /// Gives each job that ranks before `end` its turn.
    pub fn run(&mut self, end: Option<Rank>) {
        let mut heads = self.queue.heads().peekable();
        let mut followers: BinaryHeap<Turn> = BinaryHeap::new();
        let most = self.draft.capacity.most();
        loop {
            let head = heads.next_if(|head| followers.peek().is_none_or(|follower| head.rank < follower.rank));
            let Some(turn) = head.or_else(|| followers.pop()).filter(|turn| end.is_none_or(|end| turn.rank < end))
            else {
                return;
            };
            if most.covers(turn.floor) && self.start(turn) {
                followers.extend(self.queue.after(turn));
            } else {
                self.waiting.push(turn);
            }
        }
    }

    fn start(&mut self, turn: Turn<'a>) -> bool {
        // Reservations matter only to a job that would otherwise start, so they are made only then.
        let mut placed = self.draft.place_now(turn.demand);
        if placed.is_some() && self.reserve_before(turn) {
            placed = self.draft.place_now(turn.demand);
        }
        let Some(placements) = placed else {
            self.held_back |= !self.reservations.is_empty();
            return false;
        };
        self.draft.book(&placements);
        self.starts.push(Start { job: turn.rank.job, grants: grants(self.draft.site, &placements) });
        true
    }

    /// Makes the reservations that this job must respect, and says whether any were new.
    pub fn reserve_before(&mut self, candidate: Turn<'a>) -> bool {
        let (before, is_unlimited) = (self.reservations.len(), candidate.demand.is_unlimited());
        while (is_unlimited || self.depth_left.iter().any(|&left| left > 0))
            && let Some(turn) = self.waiting.peek_mut().filter(|next| next.rank < candidate.rank).map(PeekMut::pop)
        {
            if !turn.demand.shapes().any(|shape| self.depth_left[shape.partition] > 0) {
                self.unreserved.push(turn);
            } else if let Some(partition) = self.reserve(turn) {
                self.depth_left[partition] = self.depth_left[partition].saturating_sub(1);
                self.waiting.extend(self.queue.after(turn));
            }
        }
        // What a job with no time limit takes may never come back, so it yields to every kind of job ahead of it.
        if is_unlimited {
            for turn in std::mem::take(&mut self.unreserved) {
                self.reserve(turn);
            }
        }
        self.reservations.len() > before
    }

    /// The partition of the reservation, if its start is known. Only then does it count towards the depth.
    fn reserve(&mut self, turn: Turn<'a>) -> Option<usize> {
        let reservation = self.draft.reserve(turn.demand)?;
        let partition = self.draft.is_known(reservation.start).then_some(reservation.placements[0].shape.partition);
        self.reservations.push((turn.rank.job, reservation));
        partition
    }
}

impl Plan {
    /// Reserves for every job in rank order, as far as `last`.
    pub(crate) fn make<'a>(mut draft: Draft<'a>, queue: &'a Queue, last: Option<Rank>) -> Self {
        let mut plan = Self::default();
        let mut turns: BinaryHeap<Turn> = queue.heads().collect();
        while let Some(turn) = turns.pop().filter(|turn| last.is_none_or(|last| turn.rank <= last)) {
            let Some(Reservation { start, placements }) = draft.reserve(turn.demand) else { continue };
            if draft.is_known(start) {
                plan.first.entry(turn.rank.job).or_insert(plan.jobs.len());
                plan.jobs.push(PlannedJob { job: turn.rank.job, start, grants: grants(draft.site, &placements) });
                turns.extend(queue.after(turn).filter(|_| Some(turn.rank) != last));
            }
        }
        plan
    }

    /// For an array, its next task.
    pub fn of(&self, job: JobId) -> Option<&PlannedJob> {
        self.first.get(&job).map(|&index| &self.jobs[index])
    }
}

impl PlannedJob {
    pub fn component(&self, component: usize) -> Option<Planned> {
        let nodes = self.grants.get(component)?.allocation.nodes.iter().map(|share| share.node.clone());
        Some(Planned { start: self.start, nodes: nodes.collect() })
    }
}
