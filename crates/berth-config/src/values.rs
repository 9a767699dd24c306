//! The kinds of value in the file, each with the spellings that admins use.

use std::collections::BTreeMap;
use std::fmt;

use berth_model::{
    Gres, Mebibytes, NodeChoice, PartitionState, QueueOrder, Refusal, Span, hostlist, invalid, parse_choice, split_list,
};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// A value that is read from text. A number, or a list of texts, counts as the text that spells it.
#[derive(Clone, Copy, Default)]
pub struct Text<T>(pub T);

pub trait Spelled: Sized {
    fn read(text: &str) -> Result<Self, Refusal>;
}

/// Seconds, unless it has a unit or colons.
#[derive(Clone, Copy)]
pub struct Seconds(pub Span);

/// Minutes, unless it has a unit or colons.
#[derive(Clone, Copy)]
pub struct TimeLimit(pub Span);

/// It must have a unit, because a wrong guess would delete history.
#[derive(Clone, Copy)]
pub struct Days(pub Span);

/// A count, or "all".
#[derive(Clone, Copy)]
pub struct Depth(pub u32);

#[derive(Clone, Copy)]
pub struct Switch(pub bool);

/// Slurm's `OverSubscribe`.
#[derive(Clone, Copy)]
pub struct Exclusive(pub bool);

/// `None` is every node.
pub struct Hosts(pub Option<Vec<String>>);

#[derive(Default)]
pub struct Words(pub Vec<String>);

/// Host lists, each with a number. A bare number stands for every node.
pub struct PerNode(pub Vec<(Hosts, u32)>);

fn with_unit(text: &str) -> Option<Span> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let text = text.to_lowercase();
    let (number, unit) = units.into_iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    Some(Span::from_seconds(i64::from(number.trim().parse::<u32>().ok()?) * unit))
}

fn either(text: &str, yes: &str, no: &str) -> Result<bool, Refusal> {
    let is = |word: &str| word.eq_ignore_ascii_case(text);
    (is(yes) || is(no))
        .then_some(is(yes))
        .ok_or_else(|| invalid!("unknown value {text:?}: write \"{yes}\" or \"{no}\""))
}

macro_rules! spelled {
    ($($kind:ty: $read:expr;)*) => {$(
        impl Spelled for $kind {
            fn read(text: &str) -> Result<Self, Refusal> {
                let read: fn(&str) -> Result<Self, Refusal> = $read;
                read(text.trim())
            }
        }
    )*};
}

spelled! {
    Mebibytes: str::parse;
    Days: |text| with_unit(text).map(Days).ok_or_else(|| invalid!("{text:?} is not an age: write it like \"365d\""));
    NodeChoice: parse_choice;
    QueueOrder: parse_choice;
    PartitionState: parse_choice;
    Vec<Gres>: |text| split_list(text).map(str::parse).collect();
    Words: |text| Ok(Words(split_list(text).map(Into::into).collect()));
    Switch: |text| either(text, "auto", "off").map(Switch);
    Exclusive: |text| either(text, "exclusive", "no").map(Exclusive);
    Hosts: |text| (!text.eq_ignore_ascii_case("all")).then(|| hostlist::expand(text)).transpose().map(Hosts);
    TimeLimit: |text| with_unit(text).filter(|&span| span > Span::ZERO).map_or_else(|| Span::parse_limit(text), Ok).map(TimeLimit);
    Seconds: |text| {
        let span = with_unit(text).or(with_unit(&format!("{text}s"))).or(text.parse().ok().and_then(Span::finite));
        span.map(Seconds).ok_or_else(|| invalid!("{text:?} is not a length of time: write it like \"30s\" or \"5m\""))
    };
    Depth: |text| match text.parse() {
        Ok(depth @ 1..) => Ok(Depth(depth)),
        _ if text.eq_ignore_ascii_case("all") => Ok(Depth(u32::MAX)),
        _ => Err(invalid!("{text:?} is not a depth: write a number from 1, or \"all\"")),
    };
}

struct TextVisitor<T>(std::marker::PhantomData<T>);

impl<'de, T: Spelled> Visitor<'de> for TextVisitor<T> {
    type Value = Text<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Text<T>, E> {
        T::read(text).map(Text).map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Text<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Text<T>, A::Error> {
        self.visit_str(&Vec::<String>::deserialize(serde::de::value::SeqAccessDeserializer::new(items))?.join(","))
    }
}

impl<'de, T: Spelled> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor(std::marker::PhantomData))
    }
}

struct PerNodeVisitor;

impl<'de> Visitor<'de> for PerNodeVisitor {
    type Value = PerNode;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, or a table such as { \"n[1-4]\" = 8, n5 = 16 }")
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<PerNode, E> {
        Ok(PerNode(vec![(Hosts(None), number.try_into().map_err(|_| E::custom(format!("{number} is not a count")))?)]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<PerNode, A::Error> {
        let table = BTreeMap::<String, u32>::deserialize(serde::de::value::MapAccessDeserializer::new(map))?;
        let entry = |(hosts, number): (String, u32)| Ok((Hosts::read(&hosts).map_err(A::Error::custom)?, number));
        table.into_iter().map(entry).collect::<Result<_, _>>().map(PerNode)
    }
}

impl<'de> Deserialize<'de> for PerNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PerNodeVisitor)
    }
}
