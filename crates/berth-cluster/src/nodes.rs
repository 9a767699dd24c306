//! Nodes and partitions: agents coming and going, admins' changes, and a new config.

use std::sync::Arc;

use berth_model::{
    Caller, Change, Config, Control, DeclaredNode, Drain, Ending, Hello, Job, JobState, NodeCommand, NodeName,
    NodeRecord, NodeSpec, NodeUpdate, Order, Partition, PartitionUpdate, Refusal, Span, StepId, StepKey, StepOrder,
    StepReport, Timestamp, hostlist, limits, require,
};
use berth_sched::{Scheduler, Site};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::actions::admin_only;
use crate::lifecycle::control;
use crate::{Cluster, NodeStatus};

fn spec(declared: Option<&DeclaredNode>, record: &NodeRecord) -> NodeSpec {
    let undeclared = DeclaredNode { weight: 1, ..DeclaredNode::default() };
    let declared = declared.unwrap_or(&undeclared);
    NodeSpec {
        name: record.name.clone(),
        hardware: declared.hardware(record.detected.as_ref()),
        features: record.features.as_ref().unwrap_or(&declared.features).clone(),
        weight: record.weight.unwrap_or(declared.weight),
        consumables: declared.consumables.clone(),
        tmp_disk: declared.tmp_disk,
        max_load: declared.max_load,
    }
}

fn apply(update: &PartitionUpdate, partitions: &mut [Partition]) {
    for partition in partitions {
        partition.default &= update.default != Some(true);
        if partition.name == update.name {
            partition.state = update.state.unwrap_or(partition.state);
            partition.default = update.default.unwrap_or(partition.default);
            partition.max_time = update.max_time.unwrap_or(partition.max_time);
            partition.default_time =
                update.default_time.or(partition.default_time).map(|time| time.min(partition.max_time));
            partition.max_nodes = update.max_nodes.or(partition.max_nodes).filter(|&most| most != u32::MAX);
            partition.nodes = update.nodes.clone().or(partition.nodes.take());
        }
    }
}

impl Cluster {
    /// Brings the controller's and the node's ideas of what runs there together.
    pub fn node_connected(&mut self, hello: Hello, now: Timestamp) {
        let Hello { node, hardware, boot_id, running, ended } = hello;
        let old = self.nodes.entry(node.clone()).or_default().record.clone();
        let same_spool = old.boot_id == boot_id;
        let rebooted = !old.boot_id.is_empty() && old.boot_id.split('/').next() != boot_id.split('/').next();
        let record = NodeRecord { name: node.clone(), detected: Some(hardware), boot_id, ..old.clone() };
        self.site_is_stale |= record.detected != old.detected;
        self.change_node(&node, |status| (status.record, status.connected) = (record, true));

        let restarted = format!("{node} restarted");
        let (lost, ended): (Vec<_>, Vec<_>) =
            ended.into_iter().partition(|report| rebooted && report.ending == Ending::Lost);
        ended.into_iter().for_each(|report| self.step_ended(&node, report, now));
        if rebooted {
            self.evict(&node, &restarted, true, now);
        }
        lost.into_iter().for_each(|report| self.step_ended(&node, report, now));

        for &key in running.iter().filter(|key| key.step == StepId::JOB) {
            if self.jobs.get(key.job).is_none_or(|job| job.attempt != key.attempt || !job.state.is_active()) {
                self.effects.orders.push((node.clone(), Order::Step(key, StepOrder::Forget)));
            }
        }
        self.check_health(vec![node.clone()], now);
        self.drop_remnants(&node, |key| !running.contains(&key));

        let mut unclaimed: FxHashSet<StepKey> = running.into_iter().filter(|key| key.step != StepId::JOB).collect();
        for job in self.jobs.on_node(&node).cloned().collect_vec() {
            for step in job.steps.iter().filter(|step| step.open_parts().any(|part| part.node == node)) {
                let (key, control) = (job.key(step.id), control(&job, step, now));
                if unclaimed.remove(&key) {
                    self.effects.orders.push((node.clone(), Order::Step(key, StepOrder::Control(control))));
                } else if step.id == StepId::BATCH && !control.terminate && same_spool
                    || step.id.script_name().is_some()
                {
                    // The node keeps a trace of every step until it is told to forget it, so this one never began.
                    self.launch(&job, step, self.program_of(step.id), now);
                } else {
                    self.end_part(
                        &node,
                        StepReport::without_exit(key, Ending::Lost, format!("{node} has no trace of it")),
                        now,
                    );
                }
            }
        }
        let stop = StepOrder::Control(Control { job_time_left: Span::UNLIMITED, suspended: false, terminate: true });
        self.effects.orders.extend(unclaimed.into_iter().map(|key| (node.clone(), Order::Step(key, stop))));
    }

    /// Its jobs may well be running still, so they stay as they are.
    pub fn node_disconnected(&mut self, node: &NodeName) {
        self.change_node(node, |status| status.connected = false);
    }

    /// Only a node with `max_load` can come to fit a job by its load alone.
    pub fn node_load(&mut self, node: &NodeName, load: f32) {
        let limited = self.scheduler.site().node(node).is_ok_and(|spec| spec.max_load.is_some());
        let needs_pass = self.needs_pass;
        self.change_node(node, |status| status.load = load);
        self.needs_pass = needs_pass || limited;
    }

    pub fn update_nodes(&mut self, caller: &Caller, update: &NodeUpdate, now: Timestamp) -> Result<(), Refusal> {
        admin_only(caller, "change a node")?;
        self.refresh_site(now);
        let names: Vec<NodeName> = update
            .nodes
            .iter()
            .map(|name| self.scheduler.site().node(name).map(|spec| spec.name.clone()))
            .try_collect()?;
        let reason = update.reason.clone().unwrap_or_default();
        let stops = matches!(update.state, Some(NodeCommand::Drain | NodeCommand::Down));
        require!(!stops || !reason.is_empty(), "say why the node is taken out of service, with Reason=...");
        require!(reason.len() <= limits::TEXT_BYTES, "a reason has {} bytes at most", limits::TEXT_BYTES);
        let down = update.state == Some(NodeCommand::Down);
        self.site_is_stale |= update.features.is_some() || update.weight.is_some();
        for name in names {
            self.change_node(&name, |NodeStatus { record, .. }| {
                record.drain = match (update.state, record.drain.take()) {
                    (Some(NodeCommand::Resume), _) => None,
                    (Some(_), _) => {
                        Some(Drain { reason: reason.clone(), by: caller.user.name.clone(), at: now, down, until: None })
                    }
                    (None, drain) => {
                        drain.map(|drain| Drain { reason: update.reason.clone().unwrap_or(drain.reason), ..drain })
                    }
                };
                record.features = update.features.clone().or(record.features.take());
                record.weight = update.weight.or(record.weight);
            });
            if down {
                let silent = self.nodes.get(&name).is_some_and(|status| !status.connected);
                self.evict(&name, &format!("{} set {name} down: {reason}", caller.user.name), silent, now);
            }
        }
        Ok(())
    }

    pub fn update_partition(&mut self, caller: &Caller, update: PartitionUpdate) -> Result<(), Refusal> {
        admin_only(caller, "change a partition")?;
        self.scheduler.site().partition_index(&update.name)?;
        update.nodes.iter().flatten().try_for_each(|name| self.scheduler.site().node(name).map(drop))?;
        require!(update.max_nodes != Some(0), "MaxNodes must be at least 1");
        self.partition_updates.push(update);
        self.effects.changes.push(Change::PartitionUpdates(self.partition_updates.clone()));
        self.site_is_stale = true;
        Ok(())
    }

    /// Takes a new config, which undoes scontrol's changes to partitions, features and weights, but no drain.
    pub fn reconfigure(&mut self, config: Config) {
        self.config = Arc::new(config);
        self.partition_updates.clear();
        self.effects.changes.push(Change::PartitionUpdates(Vec::new()));
        for name in self.nodes.keys().cloned().collect_vec() {
            self.change_node(&name, |status| (status.record.features, status.record.weight) = (None, None));
        }
        self.adopt_declared_nodes();
        self.site_is_stale = true;
    }

    /// Where the config lists nodes, one that it no longer lists goes once it is silent, with no jobs and no drain.
    pub(crate) fn adopt_declared_nodes(&mut self) {
        let declared: FxHashSet<&NodeName> = self.config.nodes.iter().map(|node| &node.name).collect();
        let is_gone = |(name, status): &(&NodeName, &NodeStatus)| {
            !declared.is_empty()
                && !declared.contains(name)
                && !status.connected
                && status.record.drain.is_none()
                && self.jobs.on_node(name).next().is_none()
        };
        for name in self.nodes.iter().filter(is_gone).map(|(name, _)| name.clone()).collect_vec() {
            self.nodes.remove(&name);
            self.effects.changes.push(Change::NodeRemoved(name));
        }
        for name in declared {
            let record = NodeRecord { name: name.clone(), ..NodeRecord::default() };
            self.nodes.entry(name.clone()).or_insert(NodeStatus { record, ..NodeStatus::default() });
        }
    }

    /// Builds the scheduler again if the nodes or partitions are no longer those that it was built for.
    pub(crate) fn refresh_site(&mut self, now: Timestamp) {
        if !std::mem::take(&mut self.site_is_stale) {
            return;
        }
        let declared: FxHashMap<_, _> = self.config.nodes.iter().map(|node| (&node.name, node)).collect();
        let mut specs =
            self.nodes.iter().map(|(name, status)| spec(declared.get(name).copied(), &status.record)).collect_vec();
        specs.sort_by(|a, b| hostlist::sort_key(&a.name).cmp(&hostlist::sort_key(&b.name)));
        let mut partitions = self.config.partitions.clone();
        self.partition_updates.iter().for_each(|update| apply(update, &mut partitions));
        self.scheduler = Scheduler::new(Site::new(&self.config, specs, partitions));
        for (name, status) in &self.nodes {
            self.scheduler.set_condition(name, status.is_in_service(), status.load);
        }
        self.book_remnants();
        for id in self.jobs.all().map(|job| job.id).collect_vec() {
            match self.jobs.get(id).cloned() {
                Some(job) if job.state != JobState::Pending => self.scheduler.occupy(&job),
                Some(job) if job.component().unwrap_or(0) == 0 => self.settle(Job::clone(&job), None, now),
                _ => {}
            }
        }
    }

    pub(crate) fn change_node(&mut self, name: &NodeName, change: impl FnOnce(&mut NodeStatus)) {
        let Some(status) = self.nodes.get_mut(name) else { return };
        let before = status.record.clone();
        change(status);
        self.scheduler.set_condition(name, status.is_in_service(), status.load);
        self.needs_pass = true;
        if status.record != before {
            self.effects.changes.push(Change::Node(status.record.clone()));
        }
    }

    /// Ends or requeues the node's jobs. Unless their processes there are known dead, it waits for them to die.
    pub(crate) fn evict(&mut self, node: &NodeName, cause: &str, known_dead: bool, now: Timestamp) {
        for job in self.jobs.on_node(node).cloned().collect_vec() {
            if let Some(job) = self.jobs.edit(job.id).filter(|job| job.state.is_active()) {
                self.fail_for_node(job, cause.into(), now);
            }
            for step in job.steps.iter().filter(|_| known_dead) {
                self.end_part(node, StepReport::without_exit(job.key(step.id), Ending::NodeFailed, cause), now);
            }
        }
    }
}

impl NodeStatus {
    fn is_in_service(&self) -> bool {
        self.connected && self.record.drain.is_none()
    }
}
