//! What a field holds, and how each command spells it.

use std::borrow::Cow;
use std::fmt::{self, Write};

use berth_model::{Exit, Mebibytes, Span, Timestamp, printable};

use crate::clock;

/// Values sort by their meaning, and those that are missing come last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    /// Text that sorts by the number.
    Ranked(u64, String),
    /// Items, and what goes between them.
    List(Vec<String>, &'static str),
    Number(i64),
    /// The least and the most among some nodes.
    Spread(u64, u64),
    /// The least and the most load average, in hundredths.
    Load(u64, u64),
    Flag(bool),
    Span(Span),
    /// A span that JSON gives in minutes.
    Limit(Span),
    /// A span whose milliseconds matter.
    CpuTime(Span),
    Time(Timestamp),
    Memory(Mebibytes),
    Kibibytes(u64),
    Exit(u32, u32),
    /// Amounts by their TRES names. `mem` is in MiB.
    Tres(Vec<(&'static str, u64)>),
    UnknownTime,
    /// The time of something that will not happen.
    Never,
    Absent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Squeue,
    Sinfo,
    Sacct,
    Scontrol,
}

#[derive(Clone, Copy)]
pub enum Units {
    /// The largest unit in which the size is a whole number or a half.
    Exact,
    Unconverted,
    /// A position in `UNIT_LETTERS`.
    Fixed(usize),
}

pub const UNIT_LETTERS: &str = "KMGTP";

#[derive(Clone, Copy)]
pub struct Style {
    pub dialect: Dialect,
    pub units: Units,
}

impl Style {
    pub fn new(dialect: Dialect, unconverted: bool) -> Self {
        Self { dialect, units: if unconverted { Units::Unconverted } else { Units::Exact } }
    }
}

impl Value<'_> {
    pub fn time(time: Option<Timestamp>) -> Self {
        time.map_or(Self::UnknownTime, Self::Time)
    }

    pub fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::List(items.into_iter().map(|item| item.to_string()).collect(), ",")
    }

    /// Leaves out the amounts that are zero.
    pub fn tres(amounts: impl IntoIterator<Item = (&'static str, u64)>) -> Self {
        Self::Tres(amounts.into_iter().filter(|&(_, count)| count > 0).collect())
    }

    pub fn is_missing(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Ranked(_, text) => text.is_empty(),
            Self::List(items, _) => items.is_empty(),
            Self::Tres(amounts) => amounts.is_empty(),
            _ => *self >= Self::UnknownTime,
        }
    }

    /// Appends the value, with nothing in it that a terminal would obey.
    pub fn write(&self, out: &mut String, style: Style) -> fmt::Result {
        match *self {
            Self::Text(ref text) => out.write_str(&printable(text)),
            Self::Ranked(_, ref text) => out.write_str(&printable(text)),
            Self::List(ref items, separator) => out.write_str(&printable(&items.join(separator))),
            Self::Number(number) => write!(out, "{number}"),
            Self::Spread(least, most) => write!(out, "{least}{}", if least < most { "+" } else { "" }),
            Self::Load(least, most) if least == most => write!(out, "{:.2}", least as f64 / 100.0),
            Self::Load(least, most) => write!(out, "{:.2}-{:.2}", least as f64 / 100.0, most as f64 / 100.0),
            Self::Flag(flag) => write!(out, "{}", u8::from(flag)),
            Self::CpuTime(span) if span > Span::ZERO && span < Span::from_hours(1) => {
                write!(out, "{:02}:{:02}.{:03}", span.seconds() / 60, span.seconds() % 60, span.0 % 1000)
            }
            Self::Span(span) | Self::Limit(span) | Self::CpuTime(span) => match style.dialect {
                Dialect::Sinfo if span == Span::UNLIMITED => out.write_str("infinite"),
                Dialect::Squeue | Dialect::Sinfo => write!(out, "{span}"),
                Dialect::Sacct | Dialect::Scontrol => out.write_str(&span.padded()),
            },
            Self::Time(time) => out.write_str(&clock::spell(time)),
            Self::Memory(size) => write_size(out, size.0, 1, style.units),
            Self::Kibibytes(size) => write_size(out, size, 0, style.units),
            Self::Exit(code, signal) => write!(out, "{}", Exit { code, signal }),
            Self::Tres(ref amounts) => write_tres(out, amounts.clone(), style),
            Self::UnknownTime => out.write_str(if style.dialect == Dialect::Squeue { "N/A" } else { "Unknown" }),
            Self::Never => out.write_str("None"),
            Self::Absent => Ok(()),
        }
    }
}

fn write_size(out: &mut String, size: u64, mut unit: usize, units: Units) -> fmt::Result {
    let mut size = size as f64;
    match units {
        _ if size == 0.0 => return out.write_char('0'),
        Units::Unconverted => {}
        Units::Fixed(wanted) => (size, unit) = (size * 1024_f64.powi(unit as i32 - wanted as i32), wanted),
        Units::Exact => {
            while size >= 1024.0 && size % 512.0 == 0.0 && unit + 1 < UNIT_LETTERS.len() {
                (size, unit) = (size / 1024.0, unit + 1);
            }
        }
    }
    let decimals = if size.fract() == 0.0 { 0 } else { 2 };
    write!(out, "{size:.decimals$}{}", &UNIT_LETTERS[unit..=unit])
}

fn write_tres(out: &mut String, mut amounts: Vec<(&str, u64)>, style: Style) -> fmt::Result {
    if style.dialect == Dialect::Sacct {
        amounts.sort_unstable();
    }
    for (index, (name, count)) in amounts.into_iter().enumerate() {
        write!(out, "{}{name}=", if index > 0 { "," } else { "" })?;
        if name == "mem" { write_size(out, count, 1, style.units)? } else { write!(out, "{count}")? }
    }
    Ok(())
}

macro_rules! from {
    ($($name:ident: $type:ty => $value:expr;)*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from($name: $type) -> Self {
                $value
            }
        }
    )*};
}

from! {
    text: &'a str => Self::Text(text.into());
    text: &'a String => Self::Text(text.into());
    text: String => Self::Text(text.into());
    list: &'a [String] => if let [only] = list { only.into() } else { list.join(",").into() };
    path: &'a std::path::Path => Self::Text(path.to_string_lossy());
    number: i64 => Self::Number(number);
    number: u32 => Self::Number(number.into());
    number: u64 => Self::Number(number as i64);
    number: usize => Self::Number(number as i64);
    flag: bool => Self::Flag(flag);
    span: Span => Self::Span(span);
    time: Timestamp => Self::Time(time);
    size: Mebibytes => Self::Memory(size);
    exit: Exit => Self::Exit(exit.code, exit.signal);
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}
