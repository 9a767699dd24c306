use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use crate::{Refusal, invalid, limits, require};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

/// A length of time in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub i64);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(Span::from(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()).0)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const UNLIMITED: Self = Self(i64::MAX);

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn from_minutes(minutes: i64) -> Self {
        Self::from_seconds(minutes * 60)
    }

    pub const fn from_hours(hours: i64) -> Self {
        Self::from_minutes(hours * 60)
    }

    pub const fn seconds(self) -> i64 {
        self.0 / 1000
    }

    /// The span, unless it is unlimited.
    pub fn finite(self) -> Option<Self> {
        (self != Self::UNLIMITED).then_some(self)
    }

    /// Negative spans become zero.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.max(0) as u64)
    }

    /// A time limit, where zero means none, as in Slurm.
    pub fn parse_limit(text: &str) -> Result<Self, Refusal> {
        text.parse().map(|span| if span == Self::ZERO { Self::UNLIMITED } else { span })
    }

    /// `[D-]HH:MM:SS`, as sacct and scontrol print it. `Display` gives squeue's shorter form.
    pub fn padded(self) -> String {
        match self.parts() {
            (0, hours, minutes, seconds) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
            _ => self.to_string(),
        }
    }

    fn parts(self) -> (i64, i64, i64, i64) {
        let seconds = self.seconds().max(0);
        (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.parts() {
            _ if *self == Self::UNLIMITED => f.write_str("UNLIMITED"),
            (0, 0, minutes, seconds) => write!(f, "{minutes}:{seconds:02}"),
            (0, hours, minutes, seconds) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
            (days, hours, minutes, seconds) => write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}"),
        }
    }
}

impl FromStr for Span {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = text.trim();
        if ["unlimited", "infinite", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(Self::UNLIMITED);
        }
        let seconds = clock_seconds(text).ok_or_else(|| {
            invalid!("{text:?} is not a time: write MINUTES, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS")
        })?;
        let days = limits::TIME_DAYS;
        require!(seconds <= days * 86_400, "{text:?} is more than {days} days: write UNLIMITED for no limit");
        Ok(Self::from_seconds(seconds))
    }
}

fn clock_seconds(text: &str) -> Option<i64> {
    let number = |part: &str| part.parse::<u32>().ok().filter(|_| !part.starts_with('+')).map(i64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<i64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match (days, &parts[..]) {
        (None, &[minutes]) => (0, minutes, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (Some(_), &[hours]) => (hours, 0, 0),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        _ => return None,
    };
    Some(((days.unwrap_or(0) * 24 + hours) * 60 + minutes) * 60 + seconds)
}

macro_rules! saturating {
    ($($trait:ident $method:ident $with:ident: $left:ty, $right:ty => $output:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$with(other.0))
            }
        }
    )*};
}

saturating! {
    Add add saturating_add: Timestamp, Span => Timestamp;
    Sub sub saturating_sub: Timestamp, Span => Timestamp;
    Sub sub saturating_sub: Timestamp, Timestamp => Span;
    Add add saturating_add: Span, Span => Span;
    Sub sub saturating_sub: Span, Span => Span;
}
