//! Times as users write and read them, in the local zone.

use std::sync::LazyLock;

use berth_model::{Refusal, Span, Timestamp, invalid};
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{ToSpan, ZonedDateTime};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

pub fn local(time: Timestamp) -> ZonedDateTime {
    jiff::Timestamp::from_millisecond(time.0).unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(ZONE.clone())
}

/// `2027-01-04T18:56:24`, or as `SLURM_TIME_FORMAT` says if that is a strftime pattern.
pub fn spell(time: Timestamp) -> String {
    static PATTERN: LazyLock<Option<String>> =
        LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").ok().filter(|pattern| pattern.contains('%')));
    let time = local(time);
    let custom = PATTERN.as_ref().and_then(|pattern| jiff::fmt::strtime::format(pattern, &time).ok());
    custom.unwrap_or_else(|| format!("{:.0}", time.datetime()))
}

/// A time to come. A time of day that has passed means tomorrow's.
pub fn parse_future(text: &str) -> Result<Timestamp, Refusal> {
    parse(text, true)
}

/// A time in a query. A time of day means today's.
pub fn parse_past(text: &str) -> Result<Timestamp, Refusal> {
    parse(text, false)
}

fn parse(text: &str, future: bool) -> Result<Timestamp, Refusal> {
    let (lower, now) = (text.trim().to_lowercase(), now());
    let parsed = match lower.strip_prefix("now") {
        Some(rest) => offset(rest).map(|offset| now + offset),
        None => calendar(&lower, &local(now), future).map(|time| Timestamp(time.timestamp().as_millisecond())),
    };
    parsed.ok_or_else(|| {
        invalid!("{text:?} is not a time: write it like 2027-01-31T16:00, 16:00, tomorrow or now+2hours")
    })
}

/// `+90`, `-2hours`, or nothing.
fn offset(text: &str) -> Option<Span> {
    let units = [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let Some(rest) = text.strip_prefix(['+', '-']) else { return text.is_empty().then_some(Span::ZERO) };
    let (count, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit.trim()))?;
    Some(Span::from_seconds(
        i64::from(count.parse::<u32>().ok()?) * if text.starts_with('-') { -seconds } else { seconds },
    ))
}

fn calendar(text: &str, now: &ZonedDateTime, future: bool) -> Option<ZonedDateTime> {
    let at = |date: Date, time: Time| date.to_datetime(time).to_zoned_datetime(ZONE.clone()).ok();
    if let Some(time) = time_of_day(text) {
        let today = at(now.date(), time)?;
        return if future && today < *now { at(now.date().checked_add(1.day()).ok()?, time) } else { Some(today) };
    }
    if let Some(date) = day(text, now.date()) {
        return at(date, Time::midnight());
    }
    text.match_indices(['t', '-', ' '])
        .find_map(|(split, _)| at(day(&text[..split], now.date())?, time_of_day(&text[split + 1..])?))
}

fn day(text: &str, today: Date) -> Option<Date> {
    let numbers =
        |separators: &[char]| text.split(separators).map(|part| part.parse().ok()).collect::<Option<Vec<i16>>>();
    let parts = match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if text.contains('-') => numbers(&['-'])
            .filter(|parts| parts.len() == 3 && parts[0] > 99)
            .map(|parts| vec![parts[1], parts[2], parts[0]])?,
        _ if text.contains(['/', '.']) => numbers(&['/', '.'])?,
        _ => text
            .as_bytes()
            .chunks(2)
            .map(|pair| str::from_utf8(pair).ok().filter(|pair| pair.len() == 2)?.parse().ok())
            .collect::<Option<_>>()?,
    };
    let (month, day, year) = match parts[..] {
        [month, day] => (month, day, today.year()),
        [month, day, year] => (month, day, if year < 100 { 2000 + year } else { year }),
        _ => return None,
    };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn time_of_day(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.into_iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(suffix, hours)| Some((text.strip_suffix(suffix)?.trim(), hours)));
    let parts: Vec<i8> =
        half.map_or(text, |half| half.0).split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    Time::new(half.map_or(hour, |half| hour % 12 + half.1), minute, second, 0).ok()
}
