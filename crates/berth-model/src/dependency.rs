use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{JobRef, Refusal, Span, invalid, limits, parse_choice, require};

/// What `--dependency` asks for, and how far it has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependency {
    /// One term is enough (`?`), rather than all (`,`).
    pub any: bool,
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub condition: Condition,
    /// `singleton` has none.
    pub target: Option<JobRef>,
    /// `after:ID+MINUTES`.
    pub delay: Span,
    pub progress: Progress,
    /// One of the target's tasks has ended badly.
    pub saw_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Condition {
    After,
    AfterAny,
    AfterOk,
    AfterNotOk,
    AfterCorr,
    Singleton,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Progress {
    Unfulfilled,
    Met,
    Failed,
}

impl Dependency {
    pub fn progress(&self) -> Progress {
        let (decisive, otherwise) =
            if self.any { (Progress::Met, Progress::Failed) } else { (Progress::Failed, Progress::Met) };
        let has = |progress| self.terms.iter().any(|term| term.progress == progress);
        if has(decisive) {
            decisive
        } else if has(Progress::Unfulfilled) {
            Progress::Unfulfilled
        } else {
            otherwise
        }
    }

    pub fn open_terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(|term| term.progress == Progress::Unfulfilled)
    }

    pub fn targets(&self) -> impl Iterator<Item = &JobRef> {
        self.open_terms().filter_map(|term| term.target.as_ref())
    }
}

impl FromStr for Dependency {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let text = text.trim();
        let any = text.contains('?');
        require!(!(any && text.contains(',')), "a dependency joins its parts with either , or ? but not both");
        let mut terms = Vec::new();
        for clause in text.split([',', '?']).filter(|clause| !["", "0"].contains(clause)) {
            let mut words = clause.split(':').peekable();
            let condition = match words.next_if(|word| !word.starts_with(|c: char| c.is_ascii_digit())) {
                Some(word) => parse_choice(word)?,
                None => Condition::AfterAny,
            };
            let term =
                |target, delay| Term { condition, target, delay, progress: Progress::Unfulfilled, saw_failure: false };
            if condition == Condition::Singleton {
                require!(words.peek().is_none(), "singleton takes no job id");
                terms.push(term(None, Span::ZERO));
                continue;
            }
            require!(words.peek().is_some(), "{condition} needs a job id, as in {condition}:42");
            for word in words {
                let (target, minutes) =
                    word.split_once('+').filter(|_| condition == Condition::After).unwrap_or((word, "0"));
                let minutes: u32 = minutes.parse().map_err(|_| invalid!("+{minutes} is not a number of minutes"))?;
                let target: JobRef = target.parse()?;
                require!(target.step.is_none(), "a job cannot depend on a step: write {}", target.id);
                terms.push(term(Some(target), Span::from_minutes(minutes.into())));
            }
        }
        let most = limits::DEPENDENCY_TERMS;
        require!(terms.len() <= most, "a job can depend on {most} jobs at most: depend on an array instead");
        Ok(Self { any: any && !terms.is_empty(), terms })
    }
}

/// The terms that are not met, as squeue shows them.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.progress() == Progress::Met {
            return Ok(());
        }
        let unmet = self.terms.iter().filter(|term| term.progress != Progress::Met);
        unmet.format(if self.any { "?" } else { "," }).fmt(f)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.condition.fmt(f)?;
        if let Some(target) = &self.target {
            write!(f, ":{target}")?;
        }
        if self.delay > Span::ZERO {
            write!(f, "+{}", self.delay.seconds() / 60)?;
        }
        write!(f, "({})", self.progress)
    }
}
