use std::str::FromStr;

use crate::{Refusal, invalid, limits, require};

/// A condition on a node's features, as `--constraint` spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constraint {
    Feature(String),
    All(Vec<Constraint>),
    Any(Vec<Constraint>),
    /// `[a|b]`: one of these, the same on all of the job's nodes.
    Matching(Vec<Constraint>),
}

impl Constraint {
    pub fn admits(&self, features: &[String]) -> bool {
        match self {
            Self::Feature(name) => features.contains(name),
            Self::All(parts) => parts.iter().all(|part| part.admits(features)),
            Self::Any(parts) | Self::Matching(parts) => parts.iter().any(|part| part.admits(features)),
        }
    }

    /// Conditions of which one must hold on every node of a job.
    pub fn alternatives(&self) -> Vec<Constraint> {
        match self {
            Self::Matching(parts) => parts.clone(),
            Self::All(parts) if let Some(at) = parts.iter().position(|part| part.alternatives().len() > 1) => {
                let with = |choice| Self::All([&parts[..at], &[choice], &parts[at + 1..]].concat());
                parts[at].alternatives().into_iter().map(with).collect()
            }
            _ => vec![self.clone()],
        }
    }
}

impl FromStr for Constraint {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parse = || {
            require!(!text.contains('*'), "berth does not implement feature counts such as a*2");
            require!(text.matches('[').count() <= 1, "only one [a|b] is allowed");
            let compact: String = text.split_whitespace().collect();
            let mut rest = compact.as_str();
            let constraint = expression(&mut rest, 0)?;
            require!(rest.is_empty(), "unexpected {rest:?}");
            Ok(constraint)
        };
        parse().map_err(|cause: Refusal| invalid!("Invalid feature specification {text:?}: {cause}"))
    }
}

/// As in Slurm, & and | bind equally, from left to right.
fn expression(rest: &mut &str, mut depth: usize) -> Result<Constraint, Refusal> {
    let mut left = operand(rest, depth)?;
    while let Some(tail) = rest.strip_prefix(['&', ',', '|']) {
        let either = rest.starts_with('|');
        *rest = tail;
        let right = operand(rest, depth)?;
        match (&mut left, either) {
            (Constraint::Any(parts), true) | (Constraint::All(parts), false) => parts.push(right),
            _ => {
                depth += 1;
                left = if either { Constraint::Any(vec![left, right]) } else { Constraint::All(vec![left, right]) };
            }
        }
    }
    Ok(left)
}

fn operand(rest: &mut &str, depth: usize) -> Result<Constraint, Refusal> {
    require!(depth < limits::CONSTRAINT_NESTING, "it nests more than {} deep", limits::CONSTRAINT_NESTING);
    if let Some(tail) = rest.strip_prefix(['(', '[']) {
        let close = if rest.starts_with('(') { ')' } else { ']' };
        *rest = tail;
        let inner = expression(rest, depth + 1)?;
        *rest = rest.strip_prefix(close).ok_or_else(|| invalid!("a {close} is missing"))?;
        return Ok(match inner {
            Constraint::Any(parts) if close == ']' => Constraint::Matching(parts),
            inner => inner,
        });
    }
    let (name, tail) = rest.split_at(rest.find(['&', ',', '|', '(', ')', '[', ']']).unwrap_or(rest.len()));
    require!(!name.is_empty(), "a feature name is missing");
    *rest = tail;
    Ok(Constraint::Feature(name.into()))
}
