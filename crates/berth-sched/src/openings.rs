//! The moments at which nodes free something, in time order, with hints that let a search skip most of them.
//!
//! Within a draft capacity only shrinks, so a hint that was true stays an upper bound.

use berth_model::{GpuSet, Span, Timestamp};

use crate::capacity::Capacity;
use crate::room::Gist;
use crate::timeline::Timeline;

const CHUNK: usize = 32;
/// Jobs are told apart by whether they want at least 0, 1, 2, 4 or 8 GPUs.
const LEVELS: [u32; 5] = [0, 1, 2, 4, 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub time: Timestamp,
    pub node: usize,
}

/// CPUs, memory and GPUs at the opening, then the seconds for which each level of GPUs stays free.
#[derive(Clone, Copy, Default)]
pub struct Reach([i32; 3 + LEVELS.len()]);

pub struct Openings {
    chunks: Vec<Vec<(Opening, Reach)>>,
    /// For each chunk, its last opening and the most that any in it reaches.
    summaries: Vec<(Opening, Reach)>,
}

/// Where a search has come to. It is void once an opening is added.
pub struct Search {
    wanted: Reach,
    chunk: usize,
    position: usize,
}

impl Opening {
    pub const FIRST: Self = Self { time: Timestamp::MIN, node: 0 };
    pub const LAST: Self = Self { time: Timestamp::MAX, node: usize::MAX };
}

fn seconds(span: Span) -> i32 {
    span.seconds().try_into().unwrap_or(i32::MAX)
}

impl Reach {
    fn of(timeline: &Timeline, time: Timestamp) -> Self {
        const FARTHEST: usize = 24;
        let mut steps = timeline.from(time).take(FARTHEST).peekable();
        let first = steps.peek().map(|(_, room)| room.gist()).unwrap_or_default();
        let mut reach = Self([i32::MAX; 8]);
        reach.0[..3].copy_from_slice(&[first.cpus, first.memory, first.gpus]);
        let (mut gpus, mut levels) = (GpuSet::ALL, LEVELS.len());
        for (start, room) in steps {
            gpus = gpus.and(room.gpus);
            while levels > 0 && (room.cpus <= 0 || gpus.len() < LEVELS[levels - 1]) {
                levels -= 1;
                reach.0[3 + levels] = seconds(time.max(start) - time);
            }
            if levels == 0 {
                break;
            }
        }
        reach
    }

    #[inline]
    fn covers(&self, wanted: &Self) -> bool {
        self.0.iter().zip(wanted.0).fold(true, |all, (&has, wants)| all & (has >= wants))
    }

    #[inline]
    fn max(self, other: &Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }
}

fn summary(chunk: &[(Opening, Reach)]) -> (Opening, Reach) {
    let last = chunk.last().map_or(Opening::FIRST, |entry| entry.0);
    (last, chunk.iter().fold(Reach::default(), |most, entry| most.max(&entry.1)))
}

impl Openings {
    /// Every available node opens at `first`, and then whenever a job on it is due to end.
    pub fn new(capacity: &Capacity, nodes: usize, first: Timestamp) -> Self {
        let mut all = Vec::new();
        for node in (0..nodes).filter(|&node| capacity.is_available(node)) {
            for (time, room) in capacity.node(node).timeline.from(first) {
                let Gist { cpus, memory, gpus } = room.gist();
                let lasts = |level: usize| if gpus as u32 >= LEVELS[level] { i32::MAX } else { 0 };
                let reach = Reach([cpus, memory, gpus, lasts(0), lasts(1), lasts(2), lasts(3), lasts(4)]);
                all.push((Opening { time: first.max(time), node }, reach));
            }
        }
        all.sort_unstable_by_key(|entry| entry.0);
        let chunks: Vec<Vec<_>> = all.chunks(CHUNK).map(<[_]>::to_vec).collect();
        Self { summaries: chunks.iter().map(|chunk| summary(chunk)).collect(), chunks }
    }

    pub fn add(&mut self, opening: Opening, timeline: &Timeline) {
        let Some(last) = self.chunks.len().checked_sub(1) else { return };
        let index = self.summaries.partition_point(|summary| summary.0 < opening).min(last);
        let chunk = &mut self.chunks[index];
        let Err(position) = chunk.binary_search_by_key(&opening, |entry| entry.0) else { return };
        let reach = Reach::of(timeline, opening.time);
        chunk.insert(position, (opening, reach));
        let (end, most) = self.summaries[index];
        self.summaries[index] = (end.max(opening), most.max(&reach));
        if chunk.len() >= 2 * CHUNK {
            let tail = chunk.split_off(CHUNK);
            self.summaries.splice(index..=index, [summary(chunk), summary(&tail)]);
            self.chunks.insert(index + 1, tail);
        }
    }

    pub fn search(&self, from: Opening, floor: Gist, length: Span) -> Search {
        let mut wanted = Reach::default();
        wanted.0[..3].copy_from_slice(&[floor.cpus, floor.memory, floor.gpus]);
        wanted.0[2 + LEVELS.partition_point(|&level| level <= floor.gpus as u32)] = seconds(length);
        let chunk = self.summaries.partition_point(|summary| summary.0 < from);
        let position = self.chunks.get(chunk).map_or(0, |chunk| chunk.partition_point(|entry| entry.0 < from));
        Search { wanted, chunk, position }
    }

    /// The next opening that may reach far enough, unless it comes after `last`.
    pub fn next(&mut self, search: &mut Search, last: Opening) -> Option<Opening> {
        loop {
            let chunk = self.chunks.get(search.chunk)?;
            if let Some(skipped) = chunk[search.position..].iter().position(|entry| entry.1.covers(&search.wanted)) {
                search.position += skipped + 1;
                return Some(chunk[search.position - 1].0).filter(|&opening| opening <= last);
            }
            self.summaries[search.chunk] = summary(chunk);
            let ends = |most: &(Opening, Reach)| most.1.covers(&search.wanted) || most.0 > last;
            let skipped = self.summaries[search.chunk + 1..].iter().position(ends);
            search.chunk += 1 + skipped.filter(|_| self.summaries[search.chunk].0 < last)?;
            search.position = 0;
        }
    }

    /// Tightens the hint of the opening that `next` last gave, once it has proved too hopeful.
    pub fn correct(&mut self, search: &Search, timeline: &Timeline) {
        let (opening, reach) = &mut self.chunks[search.chunk][search.position - 1];
        *reach = Reach::of(timeline, opening.time);
    }

    pub fn time_after(&self, time: Timestamp) -> Option<Timestamp> {
        let chunk = self.chunks.get(self.summaries.partition_point(|summary| summary.0.time <= time))?;
        chunk.iter().map(|entry| entry.0.time).find(|&later| later > time)
    }
}
