use berth_model::{GpuSet, limits};

/// An amount of one node's resources. It goes negative if a node shrinks under running jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub cpus: i32,
    pub memory: i32,
    pub gpus: GpuSet,
    /// The node's consumables and CPU caps, in the order of its `counters`.
    pub counts: [i64; limits::COUNTS_PER_NODE],
}

/// What a job wants of one node: a room, with its GPUs still to be picked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// Its `gpus` are those to pick from.
    pub room: Room,
    pub gpus: u32,
}

/// The figures that rule most nodes out, small enough to scan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gist {
    pub cpus: i32,
    pub memory: i32,
    pub gpus: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Gpus,
    Cpus,
    Memory,
    Count(usize),
}

impl Room {
    #[inline]
    fn combine(&self, other: &Self, gpus: GpuSet, with: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            cpus: with(self.cpus.into(), other.cpus.into()) as i32,
            memory: with(self.memory.into(), other.memory.into()) as i32,
            gpus,
            counts: std::array::from_fn(|slot| with(self.counts[slot], other.counts[slot])),
        }
    }

    /// What is free in both. A GPU counts only if it is the same one.
    #[inline]
    pub fn common(&self, other: &Self) -> Self {
        self.combine(other, self.gpus.and(other.gpus), i64::min)
    }

    #[inline]
    pub fn minus(&self, taken: &Self) -> Self {
        self.combine(taken, self.gpus.without(taken.gpus), |free, taken| free - taken)
    }

    #[inline]
    pub fn plus(&self, freed: &Self) -> Self {
        self.combine(freed, self.gpus.or(freed.gpus), |free, freed| free + freed)
    }

    #[inline]
    pub fn gist(&self) -> Gist {
        Gist { cpus: self.cpus, memory: self.memory, gpus: self.gpus.len() as i32 }
    }

    /// The first resource of which there is too little.
    #[inline]
    pub fn lacks(&self, need: &Need) -> Option<Resource> {
        if self.gpus.and(need.room.gpus).len() < need.gpus {
            Some(Resource::Gpus)
        } else if self.cpus < need.room.cpus {
            Some(Resource::Cpus)
        } else {
            let short = |(&free, wanted): (&i64, i64)| wanted > 0 && free < wanted;
            let count = self.counts.iter().zip(need.room.counts).position(short).map(Resource::Count);
            count.or((self.memory < need.room.memory).then_some(Resource::Memory))
        }
    }

    /// The part of this room that meets the need.
    pub fn take(&self, need: &Need) -> Self {
        Self { gpus: self.gpus.and(need.room.gpus).lowest(need.gpus), ..need.room }
    }
}

impl Need {
    /// This very room, with the same GPUs.
    pub fn exactly(room: &Room) -> Self {
        Self { room: *room, gpus: room.gpus.len() }
    }
}

impl Gist {
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory && self.gpus >= other.gpus
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, i32::max)
    }

    pub fn min(self, other: Self) -> Self {
        self.combine(other, i32::min)
    }

    fn combine(self, other: Self, with: impl Fn(i32, i32) -> i32) -> Self {
        Self {
            cpus: with(self.cpus, other.cpus),
            memory: with(self.memory, other.memory),
            gpus: with(self.gpus, other.gpus),
        }
    }
}

/// Too large an amount becomes one that no node has.
pub fn clamp(amount: u64) -> i32 {
    amount.try_into().unwrap_or(i32::MAX)
}
