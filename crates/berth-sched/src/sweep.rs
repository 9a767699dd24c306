//! Finds a shape's earliest start by walking the openings in time order until enough nodes fit at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use berth_model::Timestamp;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::openings::{Opening, Openings};
use crate::place::{Offer, Placement, Placer};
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
    let mut sweep = Sweep { placer, fitting: FxHashMap::default(), expiries: BinaryHeap::new(), units: 0, required: 0 };
    let mut search = openings.search(std::mem::replace(resume, Opening::LAST), shape.floor, length);
    while let Some(opening) = openings.next(&mut search) {
        if !shape.eligible.contains(opening.node) {
            continue;
        }
        let time = opening.time.max(not_before);
        let Some(offer) = placer.offer(opening.node, Moment::Later(time).needed(length)) else {
            openings.correct(&search, &placer.capacity.node(opening.node).timeline);
            continue;
        };
        let (since, offers) = if *shape.layout.nodes.end() == 1 {
            (opening, vec![offer])
        } else {
            sweep.set(opening, Some(offer), time);
            sweep.expire(time);
            if !sweep.may_suffice() {
                continue;
            }
            let offers = sweep.fitting.iter().map(|(&node, fitting)| Offer { node, units: fitting.units });
            let since = sweep.fitting.values().map(|fitting| fitting.since).min().unwrap_or(opening);
            (since, offers.sorted_unstable_by_key(|offer| offer.node).collect())
        };
        if let Some(placement) = placer.accept(offers, Moment::Later(time), length) {
            *resume = since;
            return Some((time, placement));
        }
    }
    None
}

impl Sweep<'_, '_> {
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
        let steps = used.timeline.from(time);
        let mut free = steps[0].1;
        for (index, (start, room)) in steps.iter().enumerate() {
            free = free.common(room);
            if index == FARTHEST || free.lacks(&need).is_some() {
                return time.max(*start - shape.shortest);
            }
        }
        Timestamp::MAX
    }
}
