//! A cluster with a pretended store and pretended agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_cluster::Cluster;
use berth_model::*;

use crate::spelling::{EPOCH, submission};

#[derive(Clone)]
pub struct Lab {
    pub cluster: Cluster,
    pub now: Timestamp,
    /// Who submits.
    pub user: u32,
    pub disk: Disk,
    pub agents: BTreeMap<NodeName, Agent>,
    launched: BTreeSet<StepKey>,
}

#[derive(Clone, Default)]
pub struct Disk {
    /// The latest record of every job.
    pub jobs: BTreeMap<JobId, Arc<Job>>,
    nodes: BTreeMap<NodeName, NodeRecord>,
    next_job_id: Option<JobId>,
}

#[derive(Clone, Default)]
pub struct Agent {
    pub connected: bool,
    pub running: BTreeSet<StepKey>,
    unacknowledged: Vec<StepReport>,
    boots: u32,
}

impl History for Disk {
    fn ended(&self, reference: &JobRef) -> Result<Vec<Job>, Refusal> {
        let ended = self.jobs.values().filter(|job| job.state.has_ended() && job.is_named_by(reference));
        Ok(ended.map(|job| Job::clone(job)).collect())
    }
}

pub fn caller(uid: u32) -> Caller {
    Caller { user: User { uid: Uid(uid), gid: uid, name: format!("user{uid}") }, is_admin: uid == 0 }
}

impl Lab {
    pub fn new(config: &str) -> Self {
        let config = berth_config::parse("test.toml", config).unwrap();
        let agents = config.nodes.iter().map(|node| (node.name.clone(), Agent::default())).collect();
        let cluster = Cluster::new(config, Stored::default(), EPOCH);
        let mut lab = Self { cluster, now: EPOCH, user: 1, disk: Disk::default(), agents, launched: BTreeSet::new() };
        lab.agents.clone().keys().for_each(|node| lab.connect(node));
        lab.sync();
        lab
    }

    /// Settings, then nodes as the inside of an inline table.
    pub fn with_nodes(settings: &str, nodes: &[&str]) -> Self {
        Self::new(&format!("node = [{{ {} }}]\n{settings}", nodes.join(" }, { ")))
    }

    pub fn connect(&mut self, node: &NodeName) {
        let agent = self.agents.get_mut(node).unwrap();
        agent.connected = true;
        let hello = Hello {
            node: node.clone(),
            hardware: Hardware::default(),
            boot_id: agent.boots.to_string(),
            running: agent.running.iter().copied().collect(),
            ended: agent.unacknowledged.clone(),
        };
        self.cluster.node_connected(hello, self.now);
    }

    pub fn disconnect(&mut self, node: &NodeName) {
        self.agents.get_mut(node).unwrap().connected = false;
        self.cluster.node_disconnected(node);
    }

    pub fn reboot(&mut self, node: &NodeName) {
        self.disconnect(node);
        let agent = self.agents.get_mut(node).unwrap();
        (agent.running, agent.boots) = (BTreeSet::new(), agent.boots + 1);
        self.connect(node);
    }

    /// The controller dies after it has stored its changes, and before it has sent its orders.
    pub fn restart(&mut self) {
        self.cluster.schedule(self.now);
        self.store();
        let stored = Stored {
            jobs: self.disk.jobs.values().filter(|job| !job.state.has_ended()).map(|job| Job::clone(job)).collect(),
            nodes: self.disk.nodes.values().cloned().collect(),
            partition_updates: Vec::new(),
            next_job_id: self.disk.next_job_id,
        };
        self.cluster = Cluster::new(self.cluster.config().clone(), stored, self.now);
        self.agents.clone().iter().filter(|(_, agent)| agent.connected).for_each(|(node, _)| self.connect(node));
    }

    fn store(&mut self) -> Vec<(NodeName, Order)> {
        let effects = self.cluster.take_effects();
        for change in effects.changes {
            match change {
                Change::Job(job) => drop(self.disk.jobs.insert(job.id, job)),
                Change::Node(node) => drop(self.disk.nodes.insert(node.name.clone(), node)),
                Change::NextJobId(id) => self.disk.next_job_id = Some(id),
                _ => {}
            }
        }
        effects.orders
    }

    /// Schedules, stores and delivers until nothing more happens.
    pub fn sync(&mut self) {
        loop {
            self.cluster.schedule(self.now);
            let orders = self.store();
            if orders.is_empty() {
                return;
            }
            orders.into_iter().for_each(|(node, order)| self.deliver(&node, order));
        }
    }

    fn deliver(&mut self, node: &NodeName, order: Order) {
        let agent = self.agents.get_mut(node).unwrap();
        match order {
            _ if !agent.connected => {}
            Order::Launch(launch) => {
                let key = launch.job.key(launch.step.id);
                assert!(self.launched.insert(key), "{key} was launched twice");
                agent.running.insert(key);
            }
            Order::Step(key, StepOrder::Control(Control { terminate: true, .. })) => {
                self.exit(key, Ending::Terminated, 0)
            }
            Order::Step(key, StepOrder::Forget) => agent.unacknowledged.retain(|report| report.key != key),
            Order::Step(..) => {}
        }
    }

    /// A script ends, if it was running.
    pub fn exit(&mut self, key: StepKey, ending: Ending, code: u32) {
        for (node, agent) in &mut self.agents {
            if agent.running.remove(&key) {
                let report = StepReport { exit: Exit { code, signal: 0 }, ..StepReport::without_exit(key, ending, "") };
                agent.unacknowledged.push(report.clone());
                if agent.connected {
                    self.cluster.step_ended(node, report, self.now);
                }
            }
        }
    }

    /// Queues a job, and does not yet schedule.
    pub fn offer(&mut self, options: &str) -> Result<JobId, Refusal> {
        self.cluster.submit(&caller(self.user), submission(options), &self.disk, self.now)
    }

    pub fn submit(&mut self, options: &str) -> JobId {
        let id = self.offer(options).unwrap();
        self.sync();
        id
    }

    pub fn refusal(&mut self, options: &str) -> String {
        self.offer(options).unwrap_err().message
    }

    /// As an admin.
    pub fn act(&mut self, job: impl ToString, action: JobAction) -> Vec<Refusal> {
        let filter = JobFilter::of(job.to_string().parse::<JobRef>().unwrap());
        let refusals = self.cluster.act(&caller(0), &filter, &action, &self.disk, self.now);
        self.sync();
        refusals
    }

    pub fn command(&mut self, node: &str, state: NodeCommand) {
        let (nodes, reason) = (vec![node.into()], Some("test".into()));
        let update = NodeUpdate { nodes, state: Some(state), reason, ..NodeUpdate::default() };
        self.cluster.update_nodes(&caller(0), &update, self.now).unwrap();
    }

    pub fn finish(&mut self, job: impl ToString, code: u32) {
        self.exit(self.job(job).key(StepId::BATCH), Ending::Exited, code);
        self.sync();
    }

    /// Lets time pass. Jobs run to their limits.
    pub fn wait(&mut self, minutes: i64) {
        let until = self.now + Span::from_minutes(minutes);
        while self.now < until {
            let expiries = self.live().filter_map(|job| job.expiry()).chain(self.cluster.next_alarm());
            self.now = expiries.filter(|&time| time > self.now).fold(until, Timestamp::min);
            let due = self.live().filter(|job| job.expiry().is_some_and(|expiry| expiry <= self.now));
            for key in due.map(|job| job.key(StepId::BATCH)).collect::<Vec<_>>() {
                self.exit(key, Ending::JobTimedOut, 0);
            }
            self.sync();
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.disk.jobs.values().filter(|job| !job.state.has_ended())
    }

    /// The first record of `7`, `7_2` or `7+1`.
    pub fn job(&self, name: impl ToString) -> &Arc<Job> {
        let reference = name.to_string().parse().unwrap();
        self.disk.jobs.values().find(|job| job.is_named_by(&reference)).unwrap()
    }

    pub fn state(&self, job: impl ToString) -> JobState {
        self.job(job).state
    }

    /// Empty while the job waits.
    pub fn nodes(&self, job: impl ToString) -> String {
        self.job(job).node_list()
    }

    /// Submits a job, and says where it started.
    pub fn place(&mut self, options: &str) -> String {
        let id = self.submit(options);
        self.nodes(id)
    }

    pub fn why(&self, job: impl ToString) -> Explanation {
        self.cluster.explain(self.job(job), &self.cluster.plan(self.now), self.now)
    }

    /// Minutes from now.
    pub fn planned_start(&self, job: JobId) -> Option<i64> {
        self.cluster.plan(self.now).of(job).map(|planned| (planned.start - self.now).seconds() / 60)
    }
}
