//! What must hold whenever the cluster has been scheduled.

use std::collections::BTreeSet;

use berth_cluster::Plan;
use berth_model::*;
use itertools::Itertools;

use crate::lab::Lab;
use crate::oracle::Oracle;

pub fn check(lab: &Lab) {
    let everything = JobFilter::default();
    assert!(lab.cluster.jobs(&everything).eq(lab.live()), "the store and the memory differ");
    assert_eq!(Oracle::of_running(lab).fault(), None, "over-allocated");
    let view = lab.cluster.view();
    for node in &view.nodes {
        let shares = lab.live().flat_map(|job| job.shares()).filter(|share| share.node == node.spec.name);
        assert_eq!(node.used_memory.0, shares.map(|share| share.memory.0).sum(), "{} leaks", node.spec.name);
    }
    for job in lab.live() {
        job.allocation.iter().for_each(|allocation| check_grant(job, allocation, &view));
        check_dependency(lab, job);
    }
    let pending = lab.live().filter(|job| job.state == JobState::Pending).map(|job| u64::from(job.copies()));
    assert_eq!(lab.cluster.statistics().pending, pending.sum());
    check_arrays(lab);
    check_agents(lab);
    check_nothing_waits_needlessly(lab);
}

/// The job was given what it asked for.
pub fn check_grant(job: &Job, allocation: &Allocation, view: &ClusterView) {
    let (request, totals) = (&job.spec.request, Totals::of(&allocation.nodes));
    assert!(request.partitions.contains(&allocation.partition));
    assert!((request.min_nodes.unwrap_or(1)..=request.max_nodes.unwrap_or(u32::MAX)).contains(&totals.nodes));
    assert!(request.tasks.is_none_or(|tasks| tasks == totals.tasks) && totals.gpus >= request.gpus.unwrap_or(0));
    assert!(request.required_nodes.iter().all(|name| allocation.nodes.iter().any(|share| *share.node == **name)));
    for share in &allocation.nodes {
        let node = &view.nodes.iter().find(|node| node.spec.name == share.node).unwrap().spec;
        let gpus = share.gpus.and(node.hardware.gpus_matching(request.gpu_model.as_deref())).len();
        assert!(gpus >= request.gpus_per_node.unwrap_or(0).max(share.tasks * request.gpus_per_task.unwrap_or(0)));
        assert!(share.tasks > 0 && share.cpus >= share.tasks * request.cpus_per_task.unwrap_or(1));
        assert!(request.memory.is_none_or(|memory| share.memory >= memory.size()));
        assert!(request.constraint.iter().all(|feature| node.features.contains(feature)));
        assert!(!request.excluded_nodes.contains(&node.name.to_string()));
    }
}

fn check_dependency(lab: &Lab, job: &Job) {
    if job.state != JobState::Pending {
        return assert!(job.dependency.progress() == Progress::Met, "job {} ignored its dependency", job.id);
    }
    let is_awaited = |term: &Term| match &term.target {
        Some(target) => lab.cluster.named(target).next().is_some(),
        None => lab.live().any(|other| {
            other.family() < job.family() && (&other.spec.name, &other.spec.user) == (&job.spec.name, &job.spec.user)
        }),
    };
    let waits = job.dependency.progress() == Progress::Unfulfilled;
    assert!(!waits || job.dependency.open_terms().all(is_awaited), "job {} waits for nothing", job.id);
}

fn check_arrays(lab: &Lab) {
    let records = lab.disk.jobs.values().filter_map(|job| Some((job.family(), (job, job.array.as_ref()?))));
    for (id, records) in records.into_group_map() {
        let tasks = records.iter().flat_map(|(_, array)| array.tasks.iter()).collect_vec();
        assert!(tasks.iter().all_unique() && tasks.len() as u32 == records[0].1.count, "array {id} has {tasks:?}");
        let started = records.iter().filter(|(job, _)| job.state != JobState::Pending && !job.state.has_ended());
        assert!(started.count() as u32 <= records[0].1.throttle.unwrap_or(u32::MAX), "array {id} is over its throttle");
    }
}

/// A node that can be reached runs exactly the scripts that the controller believes it does.
fn check_agents(lab: &Lab) {
    for (node, agent) in lab.agents.iter().filter(|(_, agent)| agent.connected) {
        let is_here = |step: &&Step| step.open_parts().any(|part| part.node == *node);
        let believed = lab.live().flat_map(|job| job.steps.iter().filter(is_here).map(|step| job.key(step.id)));
        assert_eq!(believed.collect::<BTreeSet<_>>(), agent.running, "on {node}");
    }
}

/// How many of the plan's first entries are certainly reservations rather than forecasts.
fn reserved(lab: &Lab, plan: &Plan) -> usize {
    plan.jobs.len().min(lab.cluster.config().reservation_depth as usize)
}

fn check_nothing_waits_needlessly(lab: &Lab) {
    let (plan, mut oracle, mut booked) = (lab.cluster.plan(lab.now), Oracle::of_running(lab), 0);
    // Another partition, or a job with no time limit, brings reservations that the plan does not single out.
    let has_unlimited = lab.live().any(|job| job.state == JobState::Pending && job.time_limit.finite().is_none());
    let may_reserve_more = has_unlimited || lab.cluster.config().partitions.len() > 1;
    let mut viewer = lab.cluster.viewer(None);
    let is_queued = |job: &&std::sync::Arc<Job>| {
        job.state == JobState::Pending && job.reason == Reason::None && viewer(job).reason != Reason::JobArrayTaskLimit
    };
    for (position, job) in lab.live().filter(is_queued).sorted_by_key(|job| (job.rank, job.id)).enumerate() {
        let is_ahead = |id: JobId| (lab.disk.jobs[&id].rank, id) < (job.rank, job.id);
        while booked < plan.jobs.len() && is_ahead(plan.jobs[booked].job) {
            if booked < reserved(lab, &plan) {
                oracle.book(lab, &plan, booked);
            } else if may_reserve_more {
                return;
            }
            booked += 1;
        }
        // A job with no time limit also yields to reservations that have no known start.
        if job.heterogeneous.is_none() && (job.time_limit.finite().is_some() || position == 0) {
            assert!(!oracle.fits(job, lab.now), "job {} could start", job.id);
        }
    }
}

fn spell(plan: &Plan) -> String {
    let entry = |entry: &berth_sched::PlannedJob| {
        format!("{} at {} on {:?}", entry.job, entry.start - crate::spelling::EPOCH, entry.grants[0].allocation.nodes)
    };
    plan.jobs.iter().map(entry).join("\n")
}

/// Schedules once, and checks that jobs which pass a reserved one do not delay it.
pub fn check_backfill(lab: &Lab) {
    let mut lab = lab.clone();
    let before = lab.cluster.plan(lab.now);
    let everything = JobFilter::default();
    let queued = lab.cluster.jobs(&everything).filter(|job| job.state == JobState::Pending).cloned().collect_vec();
    lab.cluster.schedule(lab.now);
    let after = lab.cluster.plan(lab.now);
    // From the first job that started or otherwise changed, the queue is a different one.
    let changed = queued.iter().filter(|job| lab.cluster.job(job.id) != Some(job)).map(|job| (job.rank, job.id)).min();
    for (old, new) in before.jobs.iter().zip(&after.jobs).take(reserved(&lab, &before)) {
        let job = queued.iter().find(|job| job.id == old.job).unwrap();
        let throttled = job.array.as_ref().is_some_and(|array| array.throttle.is_some());
        // Components are placed one after another, so their start is not always the earliest.
        if throttled
            || job.heterogeneous.is_some()
            || old.job != new.job
            || changed.is_some_and(|changed| changed <= (job.rank, job.id))
        {
            return;
        }
        assert!(new.start <= old.start, "backfill delayed job {}:\n{}\n{}", old.job, spell(&before), spell(&after));
        // A job that can be laid out in several ways may keep its start and change its nodes, which moves those behind.
        let request = &job.spec.request;
        let is_flexible = request.tasks.or(request.gpus).is_some();
        if is_flexible && old.grants.iter().zip(&new.grants).any(|(old, new)| old.allocation != new.allocation) {
            return;
        }
    }
}
