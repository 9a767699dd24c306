//! What a supervisor must do at some time.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use berth_model::{Control, Launch, Span, StepId, WarningSignal};

/// A step follows its job's limit, or its cancellation, this far behind, so that the script is stopped before it
/// can take the end of a step for the end of its work.
pub const STEP_LAG: Span = Span(100);

#[derive(Clone, Copy)]
pub enum Alarm {
    Warning(WarningSignal),
    JobLimit,
    StepLimit,
    Cancel,
    Search,
    Kill,
    /// Kills the whole job, once its steps too have had their time.
    Purge,
    /// KILL has had its time.
    Stuck,
    Save,
}

pub struct Alarms {
    due: Vec<(Instant, Alarm)>,
    /// `--signal`, if it is for this step and has not been sent.
    warning: Option<WarningSignal>,
    lag: Span,
    /// What is left of the step's own limit, while it is suspended.
    paused: Option<Duration>,
    /// The job's limit no longer matters, or never did.
    ending: bool,
}

impl Alarms {
    pub fn new(launch: &Launch) -> Self {
        let is_batch = launch.step.id == StepId::BATCH;
        // A step that starts after the warning's time would be killed by it before it could set a handler.
        let warning = launch
            .job
            .spec
            .warning
            .filter(|warning| warning.batch == is_batch && warning.lead < launch.control.job_time_left);
        let (lag, ending) = (if is_batch { Span::ZERO } else { STEP_LAG }, launch.step.id.script_name().is_some());
        let mut alarms = Self { due: Vec::new(), warning, lag, paused: None, ending };
        launch.step.time_limit.into_iter().for_each(|limit| alarms.set(Alarm::StepLimit, limit.duration()));
        alarms
    }

    pub fn follow(&mut self, control: Control) {
        if control.suspended {
            let limit = self.due.extract_if(.., |(_, alarm)| matches!(alarm, Alarm::StepLimit)).next();
            self.paused = self.paused.or(limit.map(|(time, _)| time.saturating_duration_since(Instant::now())));
        } else if let Some(left) = self.paused.take() {
            self.set(Alarm::StepLimit, left);
        }
        self.due.retain(|(_, alarm)| !matches!(alarm, Alarm::Warning(_) | Alarm::JobLimit));
        if let Some(left) = control.job_time_left.finite().filter(|_| !control.suspended && !self.ending) {
            self.warning
                .into_iter()
                .for_each(|warning| self.set(Alarm::Warning(warning), (left - warning.lead).duration()));
            self.set(Alarm::JobLimit, (left + self.lag).duration());
        }
    }

    pub fn set(&mut self, alarm: Alarm, after: Duration) {
        self.due.retain(|(_, other)| discriminant(other) != discriminant(&alarm));
        self.due.push((Instant::now() + after, alarm));
    }

    /// For a batch step that is ending. A process that forks without end can outrun a search, but not a cgroup.
    pub fn set_purge(&mut self, launch: &Launch) {
        if launch.step.id == StepId::BATCH {
            self.set(Alarm::Purge, (launch.kill_wait + STEP_LAG + STEP_LAG).duration());
        }
    }

    pub fn clear(&mut self) {
        self.due.clear();
        self.ending = true;
    }

    pub fn take_due(&mut self) -> Option<Alarm> {
        let (_, alarm) = self.due.remove(self.due.iter().position(|(time, _)| *time <= Instant::now())?);
        self.warning.take_if(|_| matches!(alarm, Alarm::Warning(_)));
        Some(alarm)
    }

    pub fn time_to_next(&self) -> Option<Duration> {
        Some(self.due.iter().map(|(time, _)| time).min()?.saturating_duration_since(Instant::now()))
    }
}
