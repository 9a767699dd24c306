//! Finds a shape's earliest start by walking the openings in time order until enough nodes fit at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_model::Timestamp;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::openings::{Opening, Openings, Search};
use crate::place::{Offer, Placement, Placer, select};
use crate::timeline::Moment;

/// A node on which the shape could start at the time that the sweep has reached.
struct Fitting {
    since: Opening,
    units: u32,
    /// The latest start for which `units` is known to hold.
    until: Timestamp,
}

struct Sweep<'a, 'c> {
    placer: Placer<'a, 'c>,
    openings: &'c mut Openings,
    search: Search,
    not_before: Timestamp,
    fitting: FxHashMap<usize, Fitting>,
    expiries: BinaryHeap<Reverse<(Timestamp, usize)>>,
    units: u64,
    required: usize,
}

/// The earliest start from `not_before`. `resume` is moved to where the next search for this shape can begin.
///
/// Of nodes that fit at the same time it takes the first. Unlike the best, they stay the same from
/// one pass to the next, so that one reservation does not move into another's way.
pub fn earliest<'a>(
    placer: Placer<'a, '_>,
    openings: &mut Openings,
    resume: &mut Opening,
    not_before: Timestamp,
) -> Option<(Timestamp, Placement<'a>)> {
    let (shape, length) = (placer.shape, placer.shape.shortest);
    let search = openings.search(std::mem::replace(resume, Opening::LAST), shape.floor, length);
    let (fitting, expiries) = Default::default();
    let mut sweep = Sweep { placer, openings, search, not_before, fitting, expiries, units: 0, required: 0 };
    while let Some((opening, offer)) = sweep.next_offer(Opening::LAST) {
        let time = opening.time.max(not_before);
        let found = match *shape.layout.nodes.end() {
            1 => placer.accept(vec![offer], Moment::Later(time), length).map(|placement| (opening, placement)),
            _ => sweep.join(opening, offer, time),
        };
        if let Some((since, placement)) = found {
            *resume = since;
            return Some((time, placement));
        }
    }
    None
}

impl<'a> Sweep<'a, '_> {
    /// The next opening, up to `last`, at which its node can take part.
    fn next_offer(&mut self, last: Opening) -> Option<(Opening, Offer)> {
        let Placer { shape, capacity, .. } = self.placer;
        while let Some(opening) = self.openings.next(&mut self.search, last) {
            if !shape.eligible.contains(opening.node) {
                continue;
            }
            let window = Moment::Later(opening.time.max(self.not_before)).needed(shape.shortest);
            match self.placer.offer(opening.node, window) {
                Some(offer) => return Some((opening, offer)),
                None => self.openings.correct(&self.search, &capacity.node(opening.node).timeline),
            }
        }
        None
    }

    /// Adds a node. Once there are enough, gives a placement and the oldest opening that is still of use.
    fn join(&mut self, opening: Opening, offer: Offer, time: Timestamp) -> Option<(Opening, Placement<'a>)> {
        self.set(opening, Some(offer), time);
        self.expire(time);
        let layout = &self.placer.shape.layout;
        let chosen = self.may_suffice().then(|| select(self.placer.shape, self.offers()))??;
        // A node that opens at this very time must count the same as one that has long been free.
        let wants_more = layout.prefers_many && chosen.len() < *layout.nodes.end() as usize;
        let node = if wants_more { usize::MAX } else { chosen.iter().map(|offer| offer.node).max()? };
        while let Some((opening, offer)) = self.next_offer(Opening { time, node }) {
            self.set(opening, Some(offer), time);
        }
        let since = self.fitting.values().map(|fitting| fitting.since).min()?;
        Some((since, self.placer.accept(self.offers(), Moment::Later(time), self.placer.shape.shortest)?))
    }

    fn offers(&self) -> Vec<Offer> {
        let offers = self.fitting.iter().map(|(&node, fitting)| Offer { node, units: fitting.units });
        offers.sorted_unstable_by_key(|offer| offer.node).collect()
    }

    fn set(&mut self, since: Opening, offer: Option<Offer>, time: Timestamp) {
        let required = usize::from(self.placer.shape.required.binary_search(&since.node).is_ok());
        if let Some(old) = self.fitting.remove(&since.node) {
            self.units -= u64::from(old.units);
            self.required -= required;
        }
        if let Some(offer) = offer {
            let until = self.latest_start(offer, time);
            self.fitting.insert(offer.node, Fitting { since, units: offer.units, until });
            self.expiries.push(Reverse((until, offer.node)));
            self.units += u64::from(offer.units);
            self.required += required;
        }
    }

    fn expire(&mut self, time: Timestamp) {
        while let Some(&Reverse((until, node))) = self.expiries.peek().filter(|next| next.0.0 < time) {
            self.expiries.pop();
            if let Some(fitting) = self.fitting.get(&node).filter(|fitting| fitting.until == until) {
                let offer = self.placer.offer(node, Moment::Later(time).needed(self.placer.shape.shortest));
                self.set(fitting.since, offer, time);
            }
        }
    }

    fn may_suffice(&self) -> bool {
        let shape = self.placer.shape;
        self.fitting.len() >= shape.layout.fewest_nodes()
            && self.units >= shape.layout.units.unwrap_or(0).into()
            && self.required == shape.required.len()
    }

    /// A start up to which the offer certainly holds.
    fn latest_start(&self, offer: Offer, time: Timestamp) -> Timestamp {
        const FARTHEST: usize = 64;
        let (shape, used) = (self.placer.shape, self.placer.capacity.node(offer.node));
        if used.minds(shape.tenant) {
            return time;
        }
        let need = shape.need(&self.placer.site.nodes[offer.node], offer.units);
        let mut free = self.placer.site.nodes[offer.node].total;
        for (index, (start, room)) in used.timeline.from(time).enumerate() {
            free = free.common(room);
            if index == FARTHEST || free.lacks(&need).is_some() {
                return time.max(start - shape.shortest);
            }
        }
        Timestamp::MAX
    }
}
