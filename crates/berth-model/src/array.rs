use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use crate::{JobId, Refusal, invalid, limits, require};

/// `first`, `first + step`, and so on up to `last`, which is one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexRun {
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

/// Array indices as sorted runs that do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IndexSet {
    pub runs: Vec<IndexRun>,
}

/// What `--array` asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayRequest {
    pub tasks: IndexSet,
    pub throttle: Option<u32>,
}

/// The tasks of an array that one job record stands for. A record that has started has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayPart {
    pub id: JobId,
    pub tasks: IndexSet,
    pub throttle: Option<u32>,
    /// The whole array as submitted: its size, and its lowest index, highest index and step.
    pub count: u32,
    pub bounds: IndexRun,
}

impl IndexRun {
    fn contains(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index) && (index - self.first).is_multiple_of(self.step)
    }
}

impl IndexSet {
    pub fn single(index: u32) -> Self {
        Self { runs: vec![IndexRun { first: index, last: index, step: 1 }] }
    }

    pub fn len(&self) -> u32 {
        self.runs.iter().map(|run| (run.last - run.first) / run.step + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.runs.first().map(|run| run.first)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize))
    }

    pub fn contains(&self, index: u32) -> bool {
        self.run_of(index).is_some()
    }

    pub fn bounds(&self) -> Option<IndexRun> {
        let (head, tail) = (self.runs.first()?, self.runs.last()?);
        Some(IndexRun { first: head.first, last: tail.last, step: if self.runs.len() == 1 { head.step } else { 1 } })
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (small, large) = if self.len() <= other.len() { (self, other) } else { (other, self) };
        let mut common = Self::default();
        for index in small.iter() {
            if let Some(position) = large.run_of(index) {
                common.push(index, large.runs[position].step);
            }
        }
        common
    }

    pub fn remove(&mut self, index: u32) {
        let Some(position) = self.run_of(index) else { return };
        let run = self.runs[position];
        let below = (index > run.first).then(|| IndexRun { last: index - run.step, ..run });
        let above = (index < run.last).then(|| IndexRun { first: index + run.step, ..run });
        self.runs.splice(position..=position, below.into_iter().chain(above));
    }

    /// Whether the runs keep the order and the bounds that the other methods rely on.
    pub fn is_well_formed(&self) -> bool {
        self.runs.iter().all(|run| run.step > 0 && run.last <= limits::ARRAY_INDEX && run.contains(run.last))
            && self.runs.is_sorted_by(|a, b| a.last < b.first)
    }

    fn run_of(&self, index: u32) -> Option<usize> {
        let position = self.runs.partition_point(|run| run.last < index);
        self.runs.get(position).is_some_and(|run| run.contains(index)).then_some(position)
    }

    /// Adds an index above all others.
    fn push(&mut self, index: u32, step: u32) {
        match self.runs.last_mut() {
            Some(run) if index - run.last == run.step => run.last = index,
            _ => self.runs.push(IndexRun { first: index, last: index, step }),
        }
    }
}

impl FromStr for IndexRun {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |digits: &str| digits.trim().parse::<u32>();
        let (Ok(first), Ok(last), Ok(step @ 1..)) = (number(first), number(last), number(step)) else {
            return Err(invalid!("{text:?} is not an array index or range: write 7, 0-99 or 0-99:3"));
        };
        require!(first <= last, "the array range {text} runs backwards: write {last}-{first}");
        let most = limits::ARRAY_INDEX;
        require!(last <= most, "the array index {last} is above the limit of {most}");
        Ok(Self { first, last: last - (last - first) % step, step })
    }
}

impl FromStr for IndexSet {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let mut set = Self { runs: text.split(',').map(str::parse).collect::<Result<_, _>>()? };
        set.runs.sort_by_key(|run| run.first);
        if set.runs.len() == 1 || set.is_well_formed() && set.runs.iter().any(|run| run.step > 1) {
            return Ok(set);
        }
        let most = limits::ARRAY_INDEX as usize + 1;
        let mut indices: Vec<u32> = set.iter().take(most + 1).collect();
        require!(indices.len() <= most, "the array lists more than {most} tasks, which is the limit");
        indices.sort_unstable();
        let mut merged = Self::default();
        indices.into_iter().dedup().for_each(|index| merged.push(index, 1));
        Ok(merged)
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let runs = self.runs.iter().format_with(",", |&IndexRun { first, last, step }, put| match step {
            _ if first == last => put(&first),
            1 => put(&format_args!("{first}-{last}")),
            _ => put(&format_args!("{first}-{last}:{step}")),
        });
        runs.fmt(f)
    }
}

impl FromStr for ArrayRequest {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (tasks, throttle) = text.split_once('%').unwrap_or((text, "0"));
        let throttle: u32 = throttle.parse().map_err(|_| invalid!("%{throttle} is not a number of tasks at once"))?;
        Ok(Self { tasks: tasks.trim_matches(['[', ']']).parse()?, throttle: (throttle > 0).then_some(throttle) })
    }
}

impl ArrayPart {
    /// The index, if this record is a single task.
    pub fn task(&self) -> Option<u32> {
        self.tasks.first().filter(|_| self.tasks.len() == 1)
    }

    /// `7`, or `1-3,7%2` for several tasks.
    pub fn spell_tasks(&self) -> String {
        match self.throttle {
            Some(throttle) if self.task().is_none() => format!("{}%{throttle}", self.tasks),
            _ => self.tasks.to_string(),
        }
    }
}
