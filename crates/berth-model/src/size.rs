use std::fmt;
use std::str::FromStr;

use crate::{Refusal, invalid, require};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mebibytes(pub u64);

/// Splits `12G` into 12 and the power of 1,024 that its suffix stands for.
fn split_suffix(text: &str) -> Option<(u64, Option<u32>)> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let suffix = suffix.trim_start().to_ascii_uppercase();
    let power = match suffix.as_bytes() {
        [] => None,
        [unit] | [unit, b'B'] | [unit, b'I', b'B'] => Some(b"KMGTP".iter().position(|known| known == unit)? as u32 + 1),
        _ => return None,
    };
    Some((digits.parse().ok()?, power))
}

/// A count with an optional binary suffix, as in `--gres=scratch:10G`.
pub fn parse_count(text: &str) -> Option<u64> {
    let (number, power) = split_suffix(text)?;
    number.checked_mul(1024_u64.pow(power.unwrap_or(0)))
}

/// The inverse of [`parse_count`], with the largest suffix that is exact.
pub fn spell_count(count: u64) -> String {
    let power = if count == 0 { 0 } else { (count.trailing_zeros() / 10).min(5) };
    format!("{}{}", count >> (10 * power), ["", "K", "M", "G", "T", "P"][power as usize])
}

impl FromStr for Mebibytes {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let (number, power) = split_suffix(text.trim())
            .ok_or_else(|| invalid!("{text:?} is not a size: write a whole number with K, M, G or T, such as 1500M"))?;
        let bytes = number.saturating_mul(1024_u64.pow(power.unwrap_or(2)));
        require!(bytes <= 1 << 50, "{text:?} is more than 1P, the largest size");
        Ok(Self(bytes.div_ceil(1 << 20)))
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&spell_count(self.0.saturating_mul(1 << 20)))
    }
}
