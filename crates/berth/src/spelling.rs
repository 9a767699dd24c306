//! Values that several commands read.

use berth_model::{Refusal, Uid, invalid, parse_count, require};
use nix::sys::signal::Signal;

/// `USR1`, `SIGUSR1` or `10`.
pub fn signal(text: &str) -> Result<i32, Refusal> {
    let upper = text.trim().to_uppercase();
    let named = format!("SIG{}", upper.trim_start_matches("SIG")).parse::<Signal>().ok().map(|signal| signal as i32);
    let signal = named.or(upper.parse().ok().filter(|number| (1..=64).contains(number)));
    signal.ok_or_else(|| invalid!("{text:?} is not a signal: write a name such as USR1, or a number"))
}

/// A login name or a uid.
pub fn user(text: &str) -> Result<Uid, Refusal> {
    let named = nix::unistd::User::from_name(text).ok().flatten().map(|user| user.uid.as_raw());
    named.or(text.parse().ok()).map(Uid).ok_or_else(|| invalid!("Invalid user: {text}"))
}

/// A whole number from 1, which may end in k.
pub fn count(text: &str) -> Result<u32, Refusal> {
    let count = parse_count(text.trim()).and_then(|count| u32::try_from(count).ok()).filter(|&count| count > 0);
    count.ok_or_else(|| invalid!("{text:?} is not a whole number from 1"))
}

/// `2` or `2-4`, as the fewest and the most.
pub fn node_range(text: &str) -> Result<(u32, u32), Refusal> {
    let (fewest, most) = text.split_once('-').unwrap_or((text, text));
    let (fewest, most) = (count(fewest)?, count(most)?);
    require!(fewest <= most, "the range runs backwards: write {most}-{fewest}");
    Ok((fewest, most))
}

pub fn yes_or_no(text: &str) -> Result<bool, Refusal> {
    match text.to_lowercase().as_str() {
        "yes" | "y" | "1" | "true" => Ok(true),
        "no" | "n" | "0" | "false" => Ok(false),
        _ => Err(invalid!("{text:?} is neither yes nor no")),
    }
}
