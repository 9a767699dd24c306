//! `--json`, with the keys and shapes of Slurm's.
//!
//! A layout's labels are paths such as `time.start`. One that ends in `#` is a number that may be unset or infinite,
//! and one that ends in `[]` is a list.

use std::io::{self, Write};

use berth_model::{Refusal, Span};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::field::{self, Field, Record};
use super::value::{Dialect, Style, Value};

pub struct Shape<R: Record>(Vec<(&'static str, &'static Field<R>)>);

impl<R: Record> Shape<R> {
    pub fn new(layout: &'static str) -> Result<Self, Refusal> {
        field::layout(layout).map(Self)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.0.iter().map(|&(_, field)| field)
    }

    pub fn of(&self, row: &R) -> Json {
        let mut record = json!({});
        for (label, field) in &self.0 {
            let (path, value) = (label.trim_end_matches(['#', '[', ']']), (field.value)(row));
            *path.split('.').fold(&mut record, |parent, key| &mut parent[key]) = match &label[path.len()..] {
                "#" => optional(&value),
                "[]" => list(&value),
                _ => plain(&value),
            };
        }
        record
    }
}

fn plain(value: &Value) -> Json {
    match *value {
        Value::Text(ref text) => json!(text),
        Value::Ranked(_, ref text) => json!(text),
        Value::List(ref items, separator) => json!(items.join(separator)),
        Value::Number(number) => json!(number),
        Value::Spread(number, _) | Value::Load(number, _) | Value::Kibibytes(number) => json!(number),
        Value::Flag(flag) => json!(flag),
        Value::Limit(Span::UNLIMITED) | Value::UnknownTime | Value::Never | Value::Absent => json!(0),
        Value::Limit(span) => json!((span.seconds() + 59) / 60),
        Value::Span(span) => json!(span.seconds()),
        Value::CpuTime(span) => json!({"seconds": span.seconds(), "microseconds": span.0 % 1000 * 1000}),
        Value::Time(time) => json!(time.seconds()),
        Value::Memory(size) => json!(size.0),
        Value::Exit(code, signal) => {
            let status = match (code, signal) {
                (0, 0) => "SUCCESS",
                (_, 0) => "ERROR",
                _ => "SIGNALED",
            };
            let name = nix::sys::signal::Signal::try_from(signal as i32).map_or("", |signal| &signal.as_str()[3..]);
            json!({
                "status": [status],
                "return_code": optional(&(signal == 0).then_some(code).into()),
                "signal": {"id": optional(&(signal > 0).then_some(signal).into()), "name": name},
            })
        }
        Value::Tres(_) => {
            let mut text = String::new();
            value.write(&mut text, Style::new(Dialect::Scontrol, false)).expect("a string takes any text");
            json!(text)
        }
    }
}

fn optional(value: &Value) -> Json {
    let infinite = *value == Value::Limit(Span::UNLIMITED);
    json!({"set": !infinite && !value.is_missing(), "infinite": infinite, "number": plain(value)})
}

fn list(value: &Value) -> Json {
    let Value::Tres(amounts) = value else {
        return match value {
            Value::List(items, _) => json!(items),
            _ if value.is_missing() => json!([]),
            _ => json!([plain(value)]),
        };
    };
    let item = |&(full, count): &(&str, u64)| {
        let (kind, name) = full.split_once('/').unwrap_or((full, ""));
        json!({"type": kind, "name": name, "count": count})
    };
    amounts.iter().map(item).collect()
}

/// Prints indented JSON in ASCII, since serde leaves some of the characters that terminals obey.
pub fn print(out: &mut impl Write, value: &Json, indent: &str) -> io::Result<()> {
    let text = serde_json::to_string_pretty(value)?.replace('\n', &format!("\n{indent}"));
    for piece in text.split_inclusive(|c| c > '~') {
        let ascii = piece.trim_end_matches(|c| c > '~');
        out.write_all(ascii.as_bytes())?;
        piece[ascii.len()..].encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
    }
    Ok(())
}

/// Prints a whole answer. Only one of its records is in memory at a time.
pub fn print_list(
    out: &mut impl Write,
    key: &str,
    cluster: &str,
    records: impl Iterator<Item = Json>,
) -> io::Result<()> {
    write!(out, "{{\n  \"{key}\": [")?;
    for (index, record) in records.enumerate() {
        write!(out, "{}\n    ", if index > 0 { "," } else { "" })?;
        print(out, &record, "    ")?;
    }
    write!(out, "\n  ],\n  \"meta\": ")?;
    let release = super::options::release();
    let (major, minor, micro) = release.split('.').collect_tuple().unwrap_or_default();
    let version = json!({"major": major, "minor": minor, "micro": micro});
    print(out, &json!({"slurm": {"version": version, "release": release, "cluster": cluster}}), "  ")?;
    writeln!(out, ",\n  \"errors\": [],\n  \"warnings\": []\n}}")
}
