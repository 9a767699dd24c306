//! Picks nodes and devices for a shape that starts at a given moment.

use std::cmp::Reverse;

use berth_model::{Allocation, Mebibytes, NodeChoice, NodeShare, Span};
use itertools::Itertools;

use crate::capacity::{Booking, Capacity, Present};
use crate::room::{Gist, Need, Room};
use crate::shape::{Layout, Shape};
use crate::site::{Node, Site};
use crate::timeline::{Moment, Window};

/// A node that can take part, and the most units that it can take.
#[derive(Clone, Copy)]
pub struct Offer {
    pub node: usize,
    pub units: u32,
}

pub struct Placement<'a> {
    pub shape: &'a Shape,
    pub length: Span,
    pub booking: Booking,
    /// On each of the booking's nodes.
    tasks: Vec<u32>,
}

#[derive(Clone, Copy)]
pub struct Placer<'a, 'c> {
    pub site: &'c Site,
    pub capacity: &'c Capacity,
    pub shape: &'a Shape,
}

impl<'a> Placer<'a, '_> {
    /// At the full time limit if that fits, or else for as long as `--time-min` and the nodes allow.
    pub fn place(self, moment: Moment) -> Option<Placement<'a>> {
        let Shape { time_limit, shortest, .. } = *self.shape;
        self.place_for(moment, time_limit)
            .or_else(|| (shortest < time_limit).then(|| self.place_for(moment, shortest))?)
    }

    fn place_for(self, moment: Moment, length: Span) -> Option<Placement<'a>> {
        let (shape, window) = (self.shape, moment.needed(length));
        if !self.capacity.has_licenses(&shape.licenses, window) {
            return None;
        }
        let floor = matches!(moment, Moment::Now(_)).then_some(shape.floor);
        let candidates = self.capacity.candidates(&shape.eligible, floor);
        let offers = if *shape.layout.nodes.end() == 1 {
            let mut best = None;
            for node in candidates {
                let score = self.score(node);
                if best.is_none_or(|(lowest, _)| score < lowest) {
                    best = self.offer(node, window).map(|offer| (score, offer)).or(best);
                }
            }
            vec![best?.1]
        } else {
            let mut offers = candidates.filter_map(|node| self.offer(node, window)).collect_vec();
            if offers.len() < shape.layout.fewest_nodes() {
                return None;
            }
            offers.sort_by_cached_key(|offer| self.score(offer.node));
            offers
        };
        self.accept(offers, moment, length)
    }

    #[inline]
    pub fn room(self, node: usize, window: Window) -> Option<Room> {
        let used = self.capacity.node(node);
        used.timeline.free(window, self.shape.floor).filter(|_| used.welcomes(self.shape.tenant, window))
    }

    #[inline]
    pub fn offer(self, node: usize, window: Window) -> Option<Offer> {
        Some(Offer { node, units: self.shape.units_in(&self.site.nodes[node], &self.room(node, window)?)? })
    }

    /// Makes a placement from offers that hold for `length`, the preferred ones first.
    pub fn accept(self, offers: Vec<Offer>, moment: Moment, length: Span) -> Option<Placement<'a>> {
        let (shape, layout, window) = (self.shape, &self.shape.layout, moment.needed(length));
        let mut chosen = select(shape, offers)?;
        chosen.sort_by_key(|offer| offer.node);
        let units = deal(chosen.iter().map(|offer| offer.units).collect(), layout.fewest_units(), layout.units);
        let tasks = deal(units.iter().map(|&units| layout.tasks_on(units)).collect(), 1, layout.tasks);
        let take = |((offer, &units), &tasks): ((&Offer, &u32), &u32)| {
            let need = shape.need_for(&self.site.nodes[offer.node], tasks, layout.gpus_on(units));
            Some((offer.node, self.room(offer.node, window)?.take(&need)))
        };
        let nodes = chosen.iter().zip(&units).zip(&tasks).map(take).collect::<Option<_>>()?;
        let mut booking = Booking { tenant: shape.tenant, window, nodes, licenses: shape.licenses.clone() };
        let length = self.stretch(&booking, moment, length);
        booking.window = moment.booked(length);
        Some(Placement { shape, length, booking, tasks })
    }

    /// The longest that the booking can last, in whole seconds, from `length` up to the time limit.
    fn stretch(self, booking: &Booking, moment: Moment, length: Span) -> Span {
        let holds = |length: Span| {
            let window = moment.needed(length);
            let has = |(node, taken): &(usize, Room)| {
                self.room(*node, window).is_some_and(|room| room.lacks(&Need::exactly(taken)).is_none())
            };
            booking.nodes.iter().all(has) && self.capacity.has_licenses(&booking.licenses, window)
        };
        if length == self.shape.time_limit || holds(self.shape.time_limit) {
            return self.shape.time_limit;
        }
        let longest = self.shape.time_limit.min(Span::from_hours(24 * berth_model::limits::TIME_DAYS));
        let (mut low, mut high) = (length.seconds(), longest.seconds());
        while low < high {
            let middle = high - (high - low) / 2;
            if holds(Span::from_seconds(middle)) { low = middle } else { high = middle - 1 }
        }
        Span::from_seconds(low)
    }

    /// Lower is better. A policy only ranks the nodes that fit.
    #[inline]
    fn score(self, index: usize) -> (u32, [i32; 4]) {
        let (node, Present { free, load }) = (&self.site.nodes[index], self.capacity.present(index));
        let total = node.total.gist();
        let used = total.cpus - free.cpus;
        let fraction = |cpus: f32| (cpus * 1e6 / total.cpus as f32) as i32;
        let key = match self.site.partitions[self.shape.partition].node_choice {
            NodeChoice::Pack => [self.newly_stranded(node, free), free.gpus, i32::from(used == 0), free.cpus],
            NodeChoice::Spread => [fraction(used as f32), -free.gpus, -free.cpus, 0],
            // A job that has just started does not show in the load yet.
            NodeChoice::LeastLoad => [fraction(load.max(used as f32)), used, 0, 0],
            NodeChoice::Smallest => [total.gpus, total.cpus, total.memory, free.cpus],
        };
        (node.spec.weight, key)
    }

    /// How many more free GPUs the job would leave without their share of the node's CPUs and memory.
    #[inline]
    fn newly_stranded(self, node: &Node, free: Gist) -> i32 {
        let (total, taken) = (node.total.gist(), self.shape.floor);
        let stranded = |cpus: i32, memory: i32, gpus: i32| {
            let served = (cpus as f32 / total.cpus as f32).min(memory as f32 / total.memory as f32) * total.gpus as f32;
            (gpus - (served + 1e-3) as i32).max(0)
        };
        if free.gpus <= taken.gpus {
            return 0;
        }
        let after = stranded(free.cpus - taken.cpus, free.memory - taken.memory, free.gpus - taken.gpus);
        (after - stranded(free.cpus, free.memory, free.gpus)).max(0)
    }
}

/// Chooses among the offers, preferring the earlier ones. It fails only if no choice would do.
pub fn select(shape: &Shape, mut offers: Vec<Offer>) -> Option<Vec<Offer>> {
    let Layout { ref nodes, prefers_many, units, .. } = shape.layout;
    let is_required = |offer: &Offer| shape.required.binary_search(&offer.node).is_ok();
    let mut chosen = offers.extract_if(.., |offer| is_required(offer)).collect_vec();
    let most = (*nodes.end() as usize).min(chosen.len() + offers.len());
    if chosen.len() < shape.required.len() || most < shape.layout.fewest_nodes() {
        return None;
    }
    let Some(units) = units.filter(|&units| units > shape.layout.fewest_units()) else {
        chosen.extend(offers.iter().take(most - chosen.len()));
        return Some(chosen);
    };

    let sum = |offers: &[Offer]| offers.iter().map(|offer| u64::from(offer.units)).sum::<u64>();
    let mut missing = u64::from(units).saturating_sub(sum(&chosen));
    let mut largest = offers.clone();
    largest.sort_by_key(|offer| Reverse(offer.units));
    let (mut count, mut covered) = (0, 0);
    let wanted = if prefers_many { most } else { shape.layout.fewest_nodes() };
    while chosen.len() + count < most && (covered < missing || chosen.len() + count < wanted) {
        covered += u64::from(largest[count].units);
        count += 1;
    }
    if covered < missing {
        return None;
    }
    // Follow the preferences as far as each node carries its part of what is left.
    let mut preferred = Vec::new();
    for offer in offers {
        let places = (count - preferred.len()) as u64;
        if places > 0 && u64::from(offer.units) * places >= missing {
            missing = missing.saturating_sub(offer.units.into());
            preferred.push(offer);
        }
    }
    chosen.extend(if preferred.len() == count { &preferred } else { &largest[..count] });
    Some(chosen)
}

/// Cuts the counts down to `total`, leaving each at least `least`. As in Slurm, the first nodes fill first.
fn deal(mut counts: Vec<u32>, least: u32, total: Option<u32>) -> Vec<u32> {
    let Some(total) = total else { return counts };
    let mut spare = total.saturating_sub(least * counts.len() as u32);
    for count in &mut counts {
        let extra = spare.min(*count - least);
        (*count, spare) = (least + extra, spare - extra);
    }
    counts
}

impl Placement<'_> {
    pub fn allocation(&self, site: &Site) -> Allocation {
        let share = |((node, taken), &tasks): (&(usize, Room), &u32)| NodeShare {
            node: site.nodes[*node].spec.name.clone(),
            tasks,
            cpus: taken.cpus as u32,
            memory: Mebibytes(taken.memory as u64),
            gpus: taken.gpus,
        };
        let nodes = self.booking.nodes.iter().zip(&self.tasks).map(share).collect();
        Allocation { partition: site.partitions[self.shape.partition].name.clone(), nodes }
    }
}
