//! Nodes that go silent, fail to launch jobs, or have a process that cannot be killed.

use std::sync::Arc;

use berth_model::{Allocation, Change, Drain, Job, JobId, NodeName, Remnant, Span, StepKey, StepReport, Timestamp};
use itertools::Itertools;

use crate::Cluster;

/// The next job is the probe, and loses nothing if the node fails again.
const PROBE_DELAY: Span = Span::from_seconds(60);

impl Cluster {
    pub fn silent_nodes_with_jobs(&self) -> impl Iterator<Item = &NodeName> {
        let silent = self.nodes.iter().filter(|(_, status)| !status.connected).map(|(name, _)| name);
        silent.filter(|name| self.jobs.on_node(name).next().is_some())
    }

    /// Whatever ran on the node when the fencing began is dead. If it has come back since, its hello has said more.
    pub fn node_fenced(&mut self, node: &NodeName, began: Timestamp, now: Timestamp) {
        let is_silent = self.nodes.get(node).is_some_and(|status| !status.connected);
        if is_silent && self.jobs.on_node(node).all(|job| job.started <= Some(began)) {
            self.evict(node, &format!("{node} went silent and was fenced"), true, now);
        }
    }

    /// Takes a node that has failed out of service, unless it is out already.
    pub(crate) fn drain(&mut self, node: &NodeName, reason: String, probes: bool, now: Timestamp) {
        let drain =
            Drain { reason, by: "berth".into(), at: now, down: false, until: probes.then_some(now + PROBE_DELAY) };
        self.next_probe = self.next_probe.or(drain.until);
        self.change_node(node, |status| _ = status.record.drain.get_or_insert(drain));
    }

    pub(crate) fn probe_if_due(&mut self, now: Timestamp) {
        if self.next_probe.take_if(|due| *due <= now).is_none() {
            return;
        }
        let set_aside =
            self.nodes.iter().filter_map(|(name, status)| Some((status.record.drain.as_ref()?.until?, name.clone())));
        for (until, node) in set_aside.sorted().collect_vec() {
            match until <= now {
                true => self.change_node(&node, |status| status.record.drain = None),
                false => self.next_probe = self.next_probe.or(Some(until)),
            }
        }
    }

    /// For a node that may no longer connect. One that the config lists, or that has jobs, stays.
    pub fn forget_node(&mut self, node: &NodeName) {
        let stays =
            self.config.nodes.iter().any(|declared| declared.name == *node) || self.jobs.on_node(node).next().is_some();
        if !stays && self.nodes.remove(node).is_some() {
            self.effects.changes.push(Change::NodeRemoved(node.clone()));
            self.site_is_stale = true;
        }
    }

    /// Lets the job end. A process that has had KILL never runs again, so the job may even be requeued.
    pub fn step_is_stuck(&mut self, node: &NodeName, report: StepReport, now: Timestamp) {
        let key = report.key;
        let job = self
            .jobs
            .get(key.job)
            .filter(|job| job.attempt == key.attempt && job.steps.iter().any(|step| step.id == key.step));
        let Some(share) = job.and_then(|job| job.shares().iter().find(|share| share.node == *node)).cloned() else {
            return;
        };
        self.drop_remnants(node, |other| other == key);
        self.change_node(node, |status| status.record.remnants.push(Remnant { key, share }));
        self.end_part(node, report, now);
    }

    pub(crate) fn has_remnants(&self, node: &NodeName) -> bool {
        self.nodes.get(node).is_some_and(|status| !status.record.remnants.is_empty())
    }

    pub(crate) fn drop_remnants(&mut self, node: &NodeName, is_gone: impl Fn(StepKey) -> bool) {
        if self.has_remnants(node) {
            let mut dropped = false;
            self.change_node(node, |status| {
                dropped = status.record.remnants.extract_if(.., |left| is_gone(left.key)).count() > 0
            });
            self.site_is_stale |= dropped;
        }
    }

    /// Books the shares that their own jobs no longer hold, under ids that no job has.
    pub(crate) fn book_remnants(&mut self) {
        let remnants = self.nodes.values().flat_map(|status| &status.record.remnants);
        let is_alone = |left: &&Remnant| self.jobs.get(left.key.job).is_none_or(|job| job.attempt != left.key.attempt);
        for (left, number) in
            remnants.filter(is_alone).unique_by(|left| (left.key.job, left.key.attempt, &left.share.node)).zip(0..)
        {
            let allocation = Some(Arc::new(Allocation { nodes: vec![left.share.clone()], ..Allocation::default() }));
            let started = Some(self.counts.since);
            self.scheduler.occupy(&Job {
                id: JobId(u32::MAX - number),
                allocation,
                started,
                time_limit: Span::UNLIMITED,
                ..Job::default()
            });
        }
    }
}
