//! What is free on every node and for how long. A copy is cheap, and shares what it does not change.

use std::sync::Arc;

use berth_model::{Timestamp, Uid};

use crate::room::{Gist, Room};
use crate::site::{NodeSet, Site, bits};
use crate::timeline::{Timeline, Window};

#[derive(Clone)]
pub struct Capacity {
    blocks: Vec<Arc<Block>>,
    /// Each uses the first count of its rooms.
    licenses: Vec<Arc<Timeline>>,
    /// Whether anyone has ever had a node to themselves, so that who asks can matter.
    pub has_sole_tenants: bool,
}

/// Up to 64 nodes, with summaries of what they have free now.
#[derive(Clone, Default)]
struct Block {
    nodes: Vec<Arc<NodeUse>>,
    present: Vec<Present>,
    most: Gist,
    available: u64,
    with_cpus: u64,
    with_gpus: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Present {
    pub free: Gist,
    pub load: f32,
}

#[derive(Clone)]
pub struct NodeUse {
    pub timeline: Timeline,
    tenancies: Vec<(Tenant, Window)>,
    sole_tenancies: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub user: Uid,
    /// Shares a node with no other user.
    pub sole: bool,
}

/// Everything that one job holds.
#[derive(Clone, Debug)]
pub struct Booking {
    pub tenant: Tenant,
    pub window: Window,
    pub nodes: Vec<(usize, Room)>,
    pub licenses: Vec<(usize, i64)>,
}

fn license_room(count: i64) -> Room {
    let mut room = Room::default();
    room.counts[0] = count;
    room
}

impl NodeUse {
    #[inline]
    pub fn minds(&self, tenant: Tenant) -> bool {
        tenant.sole || self.sole_tenancies > 0
    }

    #[inline]
    pub fn welcomes(&self, tenant: Tenant, window: Window) -> bool {
        let clashes = |(other, held): &(Tenant, Window)| {
            other.user != tenant.user && (other.sole || tenant.sole) && held.overlaps(window)
        };
        !self.minds(tenant) || !self.tenancies.iter().any(clashes)
    }
}

impl Block {
    fn summarise(&mut self, position: usize) {
        let free = self.nodes[position].timeline.present().gist();
        self.present[position].free = free;
        self.most = self.present.iter().fold(Gist::default(), |most, present| most.max(present.free));
        set_bit(&mut self.with_cpus, position, free.cpus > 0);
        set_bit(&mut self.with_gpus, position, free.cpus > 0 && free.gpus > 0);
    }
}

fn set_bit(word: &mut u64, position: usize, value: bool) {
    *word = *word & !(1 << position) | u64::from(value) << position;
}

impl Capacity {
    /// Idle, with every node available or none.
    pub fn new(site: &Site, available: bool) -> Self {
        let block = |nodes: &[crate::site::Node]| {
            let mut block = Block { available: if available { u64::MAX } else { 0 }, ..Block::default() };
            for (position, node) in nodes.iter().enumerate() {
                let timeline = Timeline::new(node.total);
                block.nodes.push(Arc::new(NodeUse { timeline, tenancies: Vec::new(), sole_tenancies: 0 }));
                block.present.push(Present::default());
                block.summarise(position);
            }
            Arc::new(block)
        };
        let licenses = site.licenses.iter().map(|license| Arc::new(Timeline::new(license_room(license.count as i64))));
        Self {
            blocks: site.nodes.chunks(64).map(block).collect(),
            licenses: licenses.collect(),
            has_sole_tenants: false,
        }
    }

    #[inline]
    pub fn node(&self, node: usize) -> &NodeUse {
        &self.blocks[node / 64].nodes[node % 64]
    }

    #[inline]
    pub fn present(&self, node: usize) -> Present {
        self.blocks[node / 64].present[node % 64]
    }

    pub fn is_available(&self, node: usize) -> bool {
        self.blocks[node / 64].available >> (node % 64) & 1 == 1
    }

    pub fn set_condition(&mut self, node: usize, available: bool, load: f32) {
        let block = Arc::make_mut(&mut self.blocks[node / 64]);
        set_bit(&mut block.available, node % 64, available);
        block.present[node % 64].load = load;
    }

    /// The available nodes among these that have at least `floor` free now, if there is a floor.
    #[inline]
    pub fn candidates<'a>(&'a self, among: &'a NodeSet, floor: Option<Gist>) -> impl Iterator<Item = usize> + 'a {
        self.blocks.iter().zip(&among.0).enumerate().flat_map(move |(index, (block, eligible))| {
            let promising = match floor {
                None => u64::MAX,
                Some(floor) if !block.most.covers(floor) => 0,
                Some(floor) if floor.gpus > 0 => block.with_gpus,
                Some(_) => block.with_cpus,
            };
            let has_floor =
                move |&position: &usize| floor.is_none_or(|floor| block.present[position].free.covers(floor));
            bits(eligible & block.available & promising).filter(has_floor).map(move |position| index * 64 + position)
        })
    }

    /// The most of each resource that any one node has free now.
    pub fn most(&self) -> Gist {
        self.blocks.iter().fold(Gist::default(), |most, block| most.max(block.most))
    }

    pub fn free_licenses(&self, license: usize, window: Window) -> i64 {
        self.licenses[license].free(window, Gist::default()).map_or(0, |room| room.counts[0])
    }

    pub fn has_licenses(&self, wanted: &[(usize, i64)], window: Window) -> bool {
        wanted.iter().all(|&(license, count)| self.free_licenses(license, window) >= count)
    }

    /// The next time that the free count of one of these licences changes.
    pub fn next_license_change(&self, wanted: &[(usize, i64)], after: Timestamp) -> Option<Timestamp> {
        wanted.iter().filter_map(|&(license, _)| Some(self.licenses[license].from(after).nth(1)?.0)).min()
    }

    pub fn book(&mut self, booking: &Booking) {
        self.has_sole_tenants |= booking.tenant.sole;
        self.change(
            booking,
            |timeline, taken| timeline.book(booking.window, taken),
            |node| {
                node.tenancies.push((booking.tenant, booking.window));
                node.sole_tenancies += u32::from(booking.tenant.sole);
            },
        );
    }

    /// For a running job.
    pub fn release(&mut self, booking: &Booking) {
        self.change(
            booking,
            |timeline, taken| timeline.release(booking.window.end, taken),
            |node| {
                if let Some(at) = node.tenancies.iter().position(|&held| held == (booking.tenant, booking.window)) {
                    node.tenancies.swap_remove(at);
                    node.sole_tenancies -= u32::from(booking.tenant.sole);
                }
            },
        );
    }

    fn change(&mut self, booking: &Booking, timeline: impl Fn(&mut Timeline, &Room), tenancy: impl Fn(&mut NodeUse)) {
        for (index, taken) in &booking.nodes {
            let block = Arc::make_mut(&mut self.blocks[index / 64]);
            let node = Arc::make_mut(&mut block.nodes[index % 64]);
            timeline(&mut node.timeline, taken);
            tenancy(node);
            if booking.window.start == Timestamp::MIN {
                block.summarise(index % 64);
            }
        }
        for &(license, count) in &booking.licenses {
            timeline(Arc::make_mut(&mut self.licenses[license]), &license_room(count));
        }
    }
}
