//! The jobs that may start, by class. If one job of a class does not fit, the later ones do not either.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use berth_model::{JobId, Timestamp};
use imbl::{HashMap, OrdMap};

use crate::demand::{ClassId, Demand};
use crate::room::Gist;

/// A place in the queue. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub time: Timestamp,
    pub job: JobId,
}

#[derive(Clone)]
struct Entry {
    demand: Arc<Demand>,
    copies: u32,
    floor: Gist,
}

#[derive(Clone, Default)]
pub struct Queue {
    members: OrdMap<(ClassId, Rank), Entry>,
    /// The first member of each class.
    heads: OrdMap<Rank, Entry>,
    places: HashMap<JobId, (ClassId, Rank)>,
}

/// One job's turn in a walk over the queue. A `BinaryHeap` of them gives the lowest rank first.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub rank: Rank,
    pub demand: &'a Demand,
    /// The demand's, kept at hand because most turns end with a look at it.
    pub floor: Gist,
    /// Tasks of an array that are still to come, this one included.
    copies: u32,
}

impl Entry {
    fn turn(&self, rank: Rank) -> Turn<'_> {
        Turn { rank, demand: &self.demand, floor: self.floor, copies: self.copies }
    }
}

impl Queue {
    pub fn insert(&mut self, rank: Rank, demand: Arc<Demand>, copies: u32) {
        self.remove(rank.job);
        let (class, entry) = (demand.class, Entry { floor: demand.floor(), demand, copies });
        let head = self.first_of(class).map(|(head, _)| head);
        if head.is_none_or(|head| rank < head) {
            head.and_then(|head| self.heads.remove(&head));
            self.heads.insert(rank, entry.clone());
        }
        self.members.insert((class, rank), entry);
        self.places.insert(rank.job, (class, rank));
    }

    pub fn remove(&mut self, job: JobId) {
        let Some((class, rank)) = self.places.remove(&job) else { return };
        self.members.remove(&(class, rank));
        if self.heads.remove(&rank).is_some()
            && let Some((next, entry)) = self.first_of(class)
        {
            self.heads.insert(next, entry.clone());
        }
    }

    pub fn set_copies(&mut self, job: JobId, copies: u32) {
        let Some(place) = self.places.get(&job) else { return };
        for entry in self.members.get_mut(place).into_iter().chain(self.heads.get_mut(&place.1)) {
            entry.copies = copies;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn demand_of(&self, class: ClassId) -> Option<&Arc<Demand>> {
        self.first_of(class).map(|(_, entry)| &entry.demand)
    }

    pub fn turn_of(&self, job: JobId) -> Option<Turn<'_>> {
        let place = self.places.get(&job)?;
        Some(self.members.get(place)?.turn(place.1))
    }

    pub fn heads(&self) -> impl Iterator<Item = Turn<'_>> {
        self.heads.iter().map(|(&rank, entry)| entry.turn(rank))
    }

    /// The next turn in the same class.
    pub fn after<'a>(&'a self, turn: Turn<'a>) -> Option<Turn<'a>> {
        if turn.copies > 1 {
            return Some(Turn { copies: turn.copies - 1, ..turn });
        }
        let class = turn.demand.class;
        let (place, entry) = self.members.range((Bound::Excluded((class, turn.rank)), Bound::Unbounded)).next()?;
        (place.0 == class).then(|| entry.turn(place.1))
    }

    fn first_of(&self, class: ClassId) -> Option<(Rank, &Entry)> {
        let (place, entry) = self.members.get_next(&(class, Rank { time: Timestamp::MIN, job: JobId(0) }))?;
        (place.0 == class).then_some((place.1, entry))
    }
}

impl Ord for Turn<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Turn<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Turn<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Turn<'_> {}
