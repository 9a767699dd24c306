//! A private copy of the capacity, on which one pass books starts and reservations.

use berth_model::{Span, Timestamp, Uid};
use rustc_hash::FxHashMap;

use crate::capacity::Capacity;
use crate::demand::{ClassId, Demand};
use crate::openings::{Opening, Openings};
use crate::place::{Placement, Placer};
use crate::shape::Shape;
use crate::site::Site;
use crate::sweep;
use crate::timeline::{FOREVER, Moment};

pub struct Draft<'a> {
    pub site: &'a Site,
    pub capacity: Capacity,
    pub now: Timestamp,
    /// Built for the first reservation. Most passes make none.
    openings: Option<Openings>,
    /// Capacity only shrinks, so each shape's search goes on from where its last one ended.
    resume: FxHashMap<(u64, Option<Uid>), Opening>,
    heterogeneous_starts: FxHashMap<ClassId, Timestamp>,
}

pub struct Reservation<'a> {
    pub start: Timestamp,
    pub placements: Vec<Placement<'a>>,
}

impl<'a> Draft<'a> {
    pub fn new(site: &'a Site, capacity: &Capacity, now: Timestamp) -> Self {
        let (resume, heterogeneous_starts) = Default::default();
        Self { site, capacity: capacity.clone(), now, openings: None, resume, heterogeneous_starts }
    }

    pub fn place_now(&self, demand: &'a Demand) -> Option<Vec<Placement<'a>>> {
        demand.place(self.site, &self.capacity, Moment::Now(self.now))
    }

    pub fn book(&mut self, placements: &[Placement]) {
        for Placement { booking, .. } in placements {
            self.capacity.book(booking);
            if let Some(openings) = &mut self.openings {
                for &(node, _) in &booking.nodes {
                    openings.add(Opening { time: booking.window.end, node }, &self.capacity.node(node).timeline);
                }
            }
        }
    }

    /// Whether a start does not wait on a job with no time limit.
    pub fn is_known(&self, start: Timestamp) -> bool {
        start - self.now < Span(FOREVER.0 / 2)
    }

    /// Books the earliest start. There is none while nodes that the job needs are unavailable.
    pub fn reserve(&mut self, demand: &'a Demand) -> Option<Reservation<'a>> {
        let reservation = match &demand.components[..] {
            [only] => {
                let starts = only.shapes.iter().filter_map(|shape| self.earliest(shape));
                starts
                    .min_by_key(|found| found.0)
                    .map(|(start, placement)| Reservation { start, placements: vec![placement] })?
            }
            _ => self.earliest_together(demand)?,
        };
        self.book(&reservation.placements);
        Some(reservation)
    }

    fn first_start(&self) -> Timestamp {
        self.now + Span(1)
    }

    fn earliest(&mut self, shape: &'a Shape) -> Option<(Timestamp, Placement<'a>)> {
        let (site, capacity, mut not_before) = (self.site, &self.capacity, self.first_start());
        if !site.partitions[shape.partition].state.starts_jobs() {
            return None;
        }
        let openings = self.openings.get_or_insert_with(|| Openings::new(capacity, site.nodes.len(), not_before));
        let user = (capacity.has_sole_tenants || shape.tenant.sole).then_some(shape.tenant.user);
        let resume = self.resume.entry((shape.signature, user)).or_insert(Opening::FIRST);
        let has_licenses = |time| capacity.has_licenses(&shape.licenses, Moment::Later(time).needed(shape.shortest));
        loop {
            let (start, placement) = sweep::earliest(Placer { site, capacity, shape }, openings, resume, not_before)?;
            not_before = start;
            while !has_licenses(not_before) {
                not_before = capacity.next_license_change(&shape.licenses, not_before)?;
            }
            if not_before == start {
                return Some((start, placement));
            }
        }
    }

    /// Tries each moment at which something is freed, from when every component could start on its own.
    fn earliest_together(&mut self, demand: &'a Demand) -> Option<Reservation<'a>> {
        let mut start = self.heterogeneous_starts.get(&demand.class).copied().unwrap_or(Timestamp::MIN);
        for component in &demand.components {
            start = start.max(component.shapes.iter().filter_map(|shape| Some(self.earliest(shape)?.0)).min()?);
        }
        loop {
            self.heterogeneous_starts.insert(demand.class, start);
            if let Some(placements) = demand.place(self.site, &self.capacity, Moment::Later(start)) {
                return Some(Reservation { start, placements });
            }
            let licenses =
                demand.shapes().filter_map(|shape| self.capacity.next_license_change(&shape.licenses, start));
            start = licenses.chain(self.openings.as_ref()?.time_after(start)).min()?;
        }
    }
}
