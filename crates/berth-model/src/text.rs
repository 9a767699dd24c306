use std::borrow::Cow;

use itertools::Itertools;

use crate::{Refusal, invalid};

/// The text with every character that could move a terminal's cursor or reorder a line escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hazardous = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(hazardous) {
        return text.into();
    }
    text.chars().map(|c| if hazardous(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// "did you mean ...?" if one of the choices is close to the word, or else the first choices.
pub fn suggestion<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 20;
    let plain = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let choices: Vec<&str> = choices.into_iter().unique().collect();
    let word = plain(word);
    let scored = choices.iter().map(|choice| (strsim::jaro_winkler(&word, &plain(choice)), choice));
    match scored.min_by(|a, b| b.0.total_cmp(&a.0)) {
        None => "there are none".into(),
        Some((likeness, nearest)) if likeness > 0.85 => format!("did you mean \"{nearest}\"?"),
        _ if choices.len() > MOST_LISTED => format!("choose from {}, ...", choices[..MOST_LISTED].join(", ")),
        _ => format!("choose from {}", choices.join(", ")),
    }
}

/// One of an enum's names, in any letter case.
pub fn parse_choice<T: strum::VariantArray + Copy + Into<&'static str>>(text: &str) -> Result<T, Refusal> {
    let names = T::VARIANTS.iter().map(|&variant| variant.into());
    let position = names.clone().position(|name: &str| name.eq_ignore_ascii_case(text));
    position
        .map(|index| T::VARIANTS[index])
        .ok_or_else(|| invalid!("unknown value {text:?}: {}", suggestion(text, names)))
}

/// Splits at commas outside square brackets, and drops empty items.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let separates = move |c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    };
    text.split(separates).filter(|item| !item.is_empty())
}

/// "1 node", "2 nodes".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(0);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
