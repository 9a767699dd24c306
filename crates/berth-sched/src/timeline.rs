use berth_model::{Span, Timestamp};

use crate::room::{Gist, Room};

/// How long a job with no time limit is booked for. It is finite so that such jobs can queue behind one another.
pub const FOREVER: Span = Span(1 << 44);

/// From `start` up to but not including `end`. What runs now starts at `Timestamp::MIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// When a job would start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Jobs that are past their limit but have not yet ended still hold their resources.
    Now(Timestamp),
    Later(Timestamp),
}

/// Free room over time: each step lasts until the next, and the first is the present.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// Apart from the rooms, so that a search by time touches little memory.
    times: Vec<Timestamp>,
    rooms: Vec<Room>,
}

impl Moment {
    pub fn time(self) -> Timestamp {
        let (Self::Now(time) | Self::Later(time)) = self;
        time
    }

    /// When the resources must be free. With no time limit that is always, so nothing can be reserved after it.
    pub fn needed(self, length: Span) -> Window {
        let start = if let Self::Later(time) = self { time } else { Timestamp::MIN };
        Window { start, end: if length == Span::UNLIMITED { Timestamp::MAX } else { self.time() + length } }
    }

    pub fn booked(self, length: Span) -> Window {
        self.needed(length.min(FOREVER))
    }
}

impl Window {
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

impl Timeline {
    pub fn new(room: Room) -> Self {
        Self { times: vec![Timestamp::MIN], rooms: vec![room] }
    }

    pub fn present(&self) -> &Room {
        &self.rooms[0]
    }

    /// The step that holds at this time, and the later ones.
    #[inline]
    pub fn from(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, &Room)> {
        let index = self.index(time);
        self.times[index..].iter().copied().zip(&self.rooms[index..])
    }

    /// What is free throughout the window, unless that is less than `floor`.
    #[inline]
    pub fn free(&self, window: Window, floor: Gist) -> Option<Room> {
        let mut steps = self.from(window.start);
        let mut free = *steps.next()?.1;
        for (_, room) in steps.take_while(|(time, _)| *time < window.end) {
            if !free.gist().covers(floor) {
                return None;
            }
            free = free.common(room);
        }
        free.gist().covers(floor).then_some(free)
    }

    pub fn book(&mut self, window: Window, taken: &Room) {
        let (first, end) = (self.split(window.start), self.split(window.end));
        self.rooms[first..end].iter_mut().for_each(|room| *room = room.minus(taken));
    }

    /// Undoes the booking of a running job.
    pub fn release(&mut self, until: Timestamp, taken: &Room) {
        let end = self.split(until);
        self.rooms[..end].iter_mut().for_each(|room| *room = room.plus(taken));
        if self.rooms[end - 1] == self.rooms[end] {
            self.times.remove(end);
            self.rooms.remove(end);
        }
    }

    #[inline]
    fn index(&self, time: Timestamp) -> usize {
        // A plan grows at its far end, so that is where most searches lead.
        let tail = self.times.len().saturating_sub(16);
        match time {
            Timestamp::MIN => 0,
            _ if self.times[tail] <= time => tail + self.times[tail..].partition_point(|&start| start <= time) - 1,
            _ => self.times[..tail].partition_point(|&start| start <= time) - 1,
        }
    }

    fn split(&mut self, time: Timestamp) -> usize {
        let index = self.index(time);
        if self.times[index] == time {
            return index;
        }
        self.times.insert(index + 1, time);
        self.rooms.insert(index + 1, self.rooms[index]);
        index + 1
    }
}
