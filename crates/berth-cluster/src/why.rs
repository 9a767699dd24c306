//! `berth why`.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_model::{Explanation, Job, JobState, NodeName, NodeShare, Progress, Reason, StepId, Timestamp, counted};
use berth_sched::Plan;
use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::Cluster;

const MOST_NAMED: usize = 20;

pub fn explain_ended(job: &Job) -> Explanation {
    let (elapsed, cause) = (job.elapsed(job.ended.unwrap_or_default()), &job.cause);
    let summary = match (job.outcome.unwrap_or(job.state), job.reason) {
        (_, Reason::JobLaunchFailure) => format!("It could not be started: {cause}."),
        (_, Reason::SystemFailure) => format!("Its result was lost: {cause}."),
        (_, Reason::NodeDown) => format!("It lost a node after {elapsed}: {cause}."),
        (_, Reason::DependencyNeverSatisfied) => format!("Its dependency can never be met: {}.", job.dependency),
        (JobState::OutOfMemory, _) => format!("After {elapsed}, {cause}. Raise --mem."),
        (JobState::Timeout, _) => format!("It reached its time limit of {}. Raise --time.", job.time_limit),
        (JobState::Deadline, _) => "It could not start in time to end by its --deadline.".into(),
        (JobState::Requeued, _) => format!("It was requeued after {elapsed}."),
        (JobState::Cancelled, _) => {
            let by = match job.cancelled_by {
                Some(uid) if uid == job.spec.user.uid => format!(" by {}", job.spec.user.name),
                Some(uid) => format!(" by the admin with uid {uid}"),
                None if cause.is_empty() => String::new(),
                None => return ended_with(job, format!("It was cancelled: {cause}.")),
            };
            let when = if job.started.is_some() { format!("after {elapsed}") } else { "before it started".into() };
            format!("It was cancelled{by} {when}.")
        }
        _ if job.exit.signal > 0 => format!("It was killed by signal {} after {elapsed}.", job.exit.signal),
        _ => format!("It exited with code {} after {elapsed}.", job.exit.code),
    };
    ended_with(job, summary)
}

fn ended_with(job: &Job, summary: String) -> Explanation {
    Explanation { job: job.label(), state: job.state, reason: job.reason, summary, ..Explanation::default() }
}

impl Cluster {
    pub fn explain(&self, job: &Arc<Job>, plan: &Plan, now: Timestamp) -> Explanation {
        let view = self.viewer(Some(plan))(job);
        let mut explanation = Explanation {
            job: job.label(),
            state: job.state,
            reason: view.reason,
            planned: view.planned,
            ..Explanation::default()
        };
        explanation.summary = match job.state {
            JobState::Pending => self.explain_wait(self.leader(job), plan, &mut explanation, now),
            _ => self.explain_started(job, now),
        };
        explanation
    }

    fn explain_started(&self, job: &Job, now: Timestamp) -> String {
        let nodes = job.node_list();
        let summary = match (job.state, job.time_left(now).finite()) {
            _ if job.is_in_prolog() => format!("It waits for the prolog on {nodes}."),
            _ if job.steps.iter().any(|step| step.id == StepId::EPILOG) => {
                format!("{} The epilog is running.", explain_ended(job).summary)
            }
            (JobState::Completing, _) => format!("{} Its processes are being stopped.", explain_ended(job).summary),
            (JobState::Suspended, _) => format!("An admin suspended it on {nodes}."),
            (_, Some(left)) => format!("It has run for {} on {nodes}, and has {left} left.", job.elapsed(now)),
            (_, None) => format!("It has run for {} on {nodes}, and has no time limit.", job.elapsed(now)),
        };
        match job.shares().iter().find(|share| self.nodes.get(&share.node).is_some_and(|status| !status.connected)) {
            Some(share) => format!(
                "{summary} Node {0} is silent, which does not prove the job dead. It stays as it is until {0} reconnects, \
                 or an admin runs: scontrol update NodeName={0} State=DOWN Reason=...",
                share.node
            ),
            None => summary,
        }
    }

    fn explain_wait(&self, job: &Arc<Job>, plan: &Plan, explanation: &mut Explanation, now: Timestamp) -> String {
        let family = job.family();
        match explanation.reason {
            Reason::JobHeldUser => return format!("It is held. To let it start: scontrol release {family}"),
            Reason::JobHeldAdmin => return "An admin holds it, and only an admin can release it.".into(),
            Reason::BeginTime => return format!("It may not begin for another {}.", job.begin.unwrap_or(now) - now),
            Reason::DependencyNeverSatisfied => {
                let failed = job
                    .dependency
                    .terms
                    .iter()
                    .filter(|term| term.progress == Progress::Failed)
                    .take(MOST_NAMED)
                    .join(", ");
                return format!(
                    "Its dependency can never be met: {failed}. Cancel it, or run: scontrol update JobId={family} Dependency="
                );
            }
            Reason::Dependency => {
                let singleton = job.dependency.open_terms().any(|term| term.target.is_none());
                let namesakes = self.jobs.first_namesakes(job).filter(|_| singleton);
                let targets = job.dependency.targets().flat_map(|target| self.jobs.named(target));
                explanation.waits_for =
                    targets.chain(namesakes).map(|other| other.label()).unique().take(MOST_NAMED).collect();
                return format!(
                    "It waits for its dependency: {}.",
                    job.dependency.open_terms().take(MOST_NAMED).join(", ")
                );
            }
            Reason::JobArrayTaskLimit => {
                let running = self.jobs.family(family).filter(|other| other.state != JobState::Pending);
                explanation.waits_for = running.map(|other| other.label()).take(MOST_NAMED).collect();
                let throttle = job.array.as_ref().and_then(|array| array.throttle).unwrap_or_default();
                return format!("Its array runs at most {} at once.", counted(throttle, "task"));
            }
            Reason::PartitionConfig => {
                let cause = self.clone().demand(job).err().map(|refusal| refusal.message).unwrap_or_default();
                return format!("The cluster has changed since it was submitted. {cause}.");
            }
            _ => {}
        }
        let diagnosis = self.scheduler.diagnose(job.id, now).unwrap_or_default();
        let ahead = diagnosis.reserved_for.iter().filter_map(|&id| self.jobs.get(id));
        let in_the_way = self.holders(job, plan, &diagnosis.busy_nodes);
        explanation.waits_for = ahead.chain(in_the_way).map(|other| other.label()).unique().take(MOST_NAMED).collect();
        explanation.findings = diagnosis.findings;
        explanation.suggestions = self.suggest(job, now);
        let cause = match explanation.reason {
            Reason::PartitionDown => return "Its partition is down.".into(),
            Reason::ReqNodeNotAvail => return "Nodes that it needs are down, drained or overloaded.".into(),
            Reason::Licenses => "It waits for licences.",
            _ if !diagnosis.reserved_for.is_empty() => "Starting it now would delay a job ahead of it.",
            _ => "It waits for resources that other jobs hold.",
        };
        if explanation.planned.is_some() {
            return cause.into();
        }
        let mut on_busy_nodes = diagnosis.busy_nodes.iter().flat_map(|node| self.jobs.on_node(node));
        let suspended = on_busy_nodes.any(|other| other.state == JobState::Suspended);
        let endless = if suspended { "that is suspended or has no time limit" } else { "with no time limit" };
        format!("{cause} Its start is unknown, because it waits on a job {endless}.")
    }

    /// The jobs that must end first: on its planned nodes, or else on any that it could use.
    fn holders<'a>(&'a self, job: &'a Job, plan: &'a Plan, busy: &'a [NodeName]) -> impl Iterator<Item = &'a Arc<Job>> {
        let planned = plan.of(job.id);
        let start = planned.map_or(Timestamp::MAX, |planned| planned.start);
        let nodes: FxHashSet<&NodeName> = match planned {
            Some(planned) => {
                planned.grants.iter().flat_map(|grant| &grant.allocation.nodes).map(|share| &share.node).collect()
            }
            None => busy.iter().collect(),
        };
        let licenses = &job.spec.request.licenses;
        let competes = move |other: &Job, shares: &[NodeShare]| {
            shares.iter().any(|share| nodes.contains(&share.node))
                || other.spec.request.licenses.iter().any(|held| licenses.iter().any(|own| own.name == held.name))
        };
        let running = self.jobs.all().filter(|other| other.allocation.is_some());
        let running = running.map(|other| (other, other.shares(), other.expiry().unwrap_or(Timestamp::MAX)));
        let ahead = plan.jobs.iter().flat_map(move |other| {
            let grants = self.jobs.get(other.job).into_iter().cartesian_product(&other.grants);
            grants.map(|(job, grant)| (job, &grant.allocation.nodes[..], other.start + grant.time_limit))
        });
        let ahead = ahead.filter(|(other, ..)| (other.rank, other.id) < (job.rank, job.id));
        let holders = running.chain(ahead).filter(move |(other, shares, end)| *end <= start && competes(other, shares));
        // The last to end is the one that decides the start.
        holders.sorted_by_key(|(.., end)| Reverse(*end)).map(|(other, ..)| other)
    }
}
