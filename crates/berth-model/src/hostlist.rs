//! Slurm's host lists, such as `n[01-03,07],login`.

use std::fmt::Write;

use itertools::Itertools;

use crate::{Refusal, invalid, limits, require, split_list};

pub fn expand(list: &str) -> Result<Vec<String>, Refusal> {
    let mut hosts = Vec::new();
    for item in split_list(list) {
        let room = limits::HOSTS_IN_LIST - hosts.len();
        hosts.extend(expand_item(item, room).map_err(|cause| invalid!("bad host list {item:.80}: {cause}"))?);
    }
    Ok(hosts)
}

fn expand_item(item: &str, room: usize) -> Result<Vec<String>, Refusal> {
    let too_many = || invalid!("it has more than {} hosts, the most in one list", limits::HOSTS_IN_LIST);
    let mut names = vec![String::new()];
    let mut rest = item;
    loop {
        let (literal, bracketed) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        require!(!literal.contains(']'), "a ] has no [");
        let most = limits::HOST_NAME_BYTES;
        require!(names[0].len() + literal.len() <= most, "a name is longer than {most} characters");
        names.iter_mut().for_each(|name| name.push_str(literal));
        if bracketed.is_empty() {
            return if names.len() <= room { Ok(names) } else { Err(too_many()) };
        }
        let (ranges, tail) = bracketed[1..].split_once(']').ok_or_else(|| invalid!("a [ has no ]"))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (low, high) = match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(low), Ok(high)) if low <= high && first.len() <= most => (low, high),
                _ => return Err(invalid!("{range:.40} is not a rising range of numbers such as 01-16")),
            };
            if (numbers.len() + (high - low) as usize + 1).saturating_mul(names.len()) > room {
                return Err(too_many());
            }
            numbers.extend((low..=high).map(|number| format!("{number:00$}", first.len())));
        }
        names = names.iter().cartesian_product(&numbers).map(|(name, number)| format!("{name}{number}")).collect();
        rest = tail;
    }
}

/// A name's prefix and the digits it ends in.
fn split_number(name: &str) -> (&str, &str) {
    name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
}

/// Orders `n2` before `n10`.
pub fn sort_key(name: &str) -> (&str, usize, &str) {
    let (prefix, digits) = split_number(name);
    (prefix, digits.len(), digits)
}

/// Folds neighbours that share a prefix, and keeps the order.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut list = String::new();
    let mut names = names.into_iter().map(split_number).peekable();
    while let Some((prefix, digits)) = names.next() {
        let numbered = |digits: &str| digits.parse::<u32>().is_ok();
        let mut ranges = vec![(digits, digits)];
        while let Some((_, next)) =
            names.next_if(|&(other, next)| other == prefix && numbered(digits) && numbered(next))
        {
            match ranges.last_mut() {
                Some((first, last)) if follows(next, last, first.len()) => *last = next,
                _ => ranges.push((next, next)),
            }
        }
        list.push_str(if list.is_empty() { "" } else { "," });
        let _ = match ranges[..] {
            [(first, last)] if first == last => write!(list, "{prefix}{first}"),
            _ => {
                let spell = |&(first, last): &(&str, &str)| {
                    if first == last { first.into() } else { format!("{first}-{last}") }
                };
                write!(list, "{prefix}[{}]", ranges.iter().map(spell).format(","))
            }
        };
    }
    list
}

fn follows(next: &str, last: &str, width: usize) -> bool {
    last.parse::<u64>().is_ok_and(|last| next == format!("{:0width$}", last + 1))
}
