use crate::JobId;

/// Why input or a request was turned down, in words for the person who gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    UnknownJob,
    /// The job has ended, so there is nothing left to do.
    Ended,
    Denied,
    /// The request is sound, but cannot be met yet.
    Busy,
    /// The controller did not answer.
    Unreachable,
}

impl Refusal {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Invalid, message: message.into() }
    }

    pub fn denied(cause: impl std::fmt::Display) -> Self {
        Self { kind: RefusalKind::Denied, message: format!("Access/permission denied: {cause}") }
    }

    /// Workflow tools match this wording.
    pub fn unknown_job(id: JobId) -> Self {
        Self { kind: RefusalKind::UnknownJob, message: format!("Invalid job id specified: {id}") }
    }
}

/// A [`Refusal`] of invalid input, with the arguments of `format!`.
#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => { $crate::Refusal::invalid(format!($($format)*)) };
}

/// Returns a [`Refusal`] of invalid input unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($format:tt)*) => {
        if !$condition {
            return Err($crate::invalid!($($format)*).into());
        }
    };
}
