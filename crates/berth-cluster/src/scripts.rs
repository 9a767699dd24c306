//! The admin's prolog, epilog and health check. Each runs as a step, and so outlives both daemons.

use std::sync::Arc;

use berth_model::{
    Context, Ending, Job, JobState, NodeName, Reason, Script, Step, StepId, StepPart, StepProgram, StepReport,
    Timestamp,
};
use itertools::Itertools;

use crate::Cluster;

fn step(id: StepId, script: &Script, parts: Vec<StepPart>, now: Timestamp) -> Step {
    Step { id, state: JobState::Running, started: now, time_limit: Some(script.timeout), parts, ..Step::default() }
}

/// What is wrong with the node, if the report shows that something is.
pub fn fault(report: &StepReport) -> Option<String> {
    let (cause, script) = (&report.cause, report.key.step.script_name());
    let how = match report.ending {
        Ending::SetupFailed => return Some(cause.clone()),
        Ending::Exited if report.exit.signal > 0 => format!("was killed by signal {}", report.exit.signal),
        Ending::Exited if report.exit.code > 0 => format!("exited with code {}", report.exit.code),
        Ending::StepTimedOut => "ran out of time".into(),
        // A health check will run again, and may only have been cut short by a reboot.
        Ending::Lost if report.key.step == StepId::HEALTH_CHECK => return None,
        Ending::LaunchFailed | Ending::Lost => "failed".into(),
        _ => return None,
    };
    Some(format!("{} {how}{}{cause}", script?, if cause.is_empty() { "" } else { ": " }))
}

impl Cluster {
    fn script(&self, id: StepId) -> Option<&Script> {
        let scripts = &self.config.scripts;
        match id {
            StepId::PROLOG => scripts.prolog.as_ref(),
            StepId::EPILOG => scripts.epilog.as_ref(),
            StepId::HEALTH_CHECK => scripts.health_check.as_ref().map(|(script, _)| script),
            _ => None,
        }
    }

    /// For a batch step, the controller fills it in from the store.
    pub(crate) fn program_of(&self, id: StepId) -> Arc<StepProgram> {
        let arguments = self.script(id).map(|script| script.path.clone().into()).into_iter().collect();
        Arc::new(StepProgram { context: Context { arguments, ..Context::default() }, ..StepProgram::default() })
    }

    /// Starts the prolog or the epilog on the job's nodes, and says whether there is any to wait for.
    pub(crate) fn add_script_step(&mut self, job: &mut Job, id: StepId, now: Timestamp) -> bool {
        let Some(script) = self.script(id) else { return false };
        let is_dead = |node: &NodeName| {
            let status = self.nodes.get(node);
            status.is_none_or(|node| !node.connected && node.record.drain.as_ref().is_some_and(|drain| drain.down))
        };
        let shares = job.shares().iter().filter(|share| !is_dead(&share.node));
        let parts = shares.map(StepPart::whole).collect_vec();
        if parts.is_empty() {
            return false;
        }
        let step = step(id, script, parts, now);
        self.launch(job, &step, self.program_of(id), now);
        job.steps.push(step);
        true
    }

    /// Sends a job that a node could not prepare for back to its place in the queue, even with --no-requeue.
    pub(crate) fn start_elsewhere(&mut self, job: Job, cause: String, now: Timestamp) {
        let outcome = if job.heterogeneous.is_none() { JobState::Requeued } else { JobState::NodeFail };
        self.terminate(
            Job { reason: Reason::NodeDown, cause, false_starts: job.false_starts + 1, ..job },
            outcome,
            now,
        );
    }

    /// A node whose last check is still running ignores the order.
    pub(crate) fn check_health(&mut self, nodes: Vec<NodeName>, now: Timestamp) {
        let id = StepId::HEALTH_CHECK;
        let Some(script) = self.script(id).cloned() else { return };
        for node in nodes {
            let part = StepPart { node, ranks: vec![0], ..StepPart::default() };
            self.launch(&Job::default(), &step(id, &script, vec![part], now), self.program_of(id), now);
        }
    }

    pub(crate) fn next_health_check(&self) -> Option<Timestamp> {
        self.config.scripts.health_check.as_ref().map(|&(_, interval)| self.last_health_check + interval)
    }

    pub(crate) fn check_health_if_due(&mut self, now: Timestamp) {
        if self.next_health_check().is_some_and(|due| due <= now) {
            self.last_health_check = now;
            let connected = self.nodes.iter().filter(|(_, status)| status.connected);
            self.check_health(connected.map(|(name, _)| name.clone()).collect(), now);
        }
    }
}
