//! Some nodes, of one partition or of none, as a row.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use berth_model::{ClusterView, NodeView, Partition, hostlist};

/// A cluster with its nodes in the order of their names, and its partitions' nodes looked up.
pub struct Inventory {
    pub cluster: ClusterView,
    /// For each partition, the positions of its nodes in rising order.
    pub members: Vec<Vec<usize>>,
}

#[derive(Clone)]
pub struct NodeRow {
    pub inventory: Rc<Inventory>,
    pub partition: Option<usize>,
    /// Positions in the inventory, in rising order.
    pub nodes: Vec<usize>,
}

/// In the order in which Slurm sorts them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Down,
    Idle,
    Allocated,
    Mixed,
    Drained,
    Draining,
}

impl Inventory {
    pub fn new(mut cluster: ClusterView) -> Rc<Self> {
        cluster.nodes.sort_by(|a, b| hostlist::sort_key(&a.spec.name).cmp(&hostlist::sort_key(&b.spec.name)));
        let positions: HashMap<&str, usize> = cluster.nodes.iter().map(|node| &*node.spec.name).zip(0..).collect();
        let members = |partition: &Partition| {
            let mut members: Vec<usize> =
                partition.nodes.iter().flatten().filter_map(|name| positions.get(name.as_str()).copied()).collect();
            members.sort_unstable();
            members
        };
        Rc::new(Self { members: cluster.partitions.iter().map(members).collect(), cluster })
    }

    /// A row for each node, outside any partition.
    pub fn nodes(self: &Rc<Self>) -> impl Iterator<Item = NodeRow> {
        (0..self.cluster.nodes.len()).map(|node| NodeRow {
            inventory: self.clone(),
            partition: None,
            nodes: vec![node],
        })
    }

    /// A row for each partition, with all its nodes.
    pub fn partitions(self: &Rc<Self>) -> impl Iterator<Item = NodeRow> {
        let row = |(index, nodes)| NodeRow { inventory: self.clone(), partition: Some(index), nodes };
        self.members.iter().cloned().enumerate().map(row)
    }

    /// The named partitions, each with those of its nodes that are named. No names means all.
    pub fn select(self: &Rc<Self>, partitions: &[String], nodes: &[String]) -> Vec<NodeRow> {
        let nodes: HashSet<&str> = nodes.iter().map(String::as_str).collect();
        let mut rows: Vec<NodeRow> = self.partitions().collect();
        rows.retain(|row| partitions.is_empty() || row.partition().is_some_and(|own| partitions.contains(&own.name)));
        for row in &mut rows {
            row.nodes.retain(|&node| nodes.is_empty() || nodes.contains(&*self.cluster.nodes[node].spec.name));
        }
        rows
    }
}

impl NodeRow {
    pub fn nodes(&self) -> impl Iterator<Item = &NodeView> + Clone {
        self.nodes.iter().map(|&node| &self.inventory.cluster.nodes[node])
    }

    /// The first node, which stands for the others in the fields that they were grouped by.
    pub fn node(&self) -> Option<&NodeView> {
        self.nodes().next()
    }

    pub fn partition(&self) -> Option<&Partition> {
        self.partition.map(|index| &self.inventory.cluster.partitions[index])
    }

    pub fn with_nodes(&self, nodes: Vec<usize>) -> Self {
        Self { inventory: self.inventory.clone(), partition: self.partition, nodes }
    }

    pub fn node_list(&self) -> String {
        hostlist::fold(self.nodes().map(|node| &*node.spec.name))
    }

    pub fn sum(&self, amount: impl Fn(&NodeView) -> u64) -> u64 {
        self.nodes().map(amount).sum()
    }
}

impl NodeState {
    pub fn of(node: &NodeView) -> Self {
        match (&node.drain, Self::of_work(node)) {
            (Some(_), Self::Idle) => Self::Drained,
            (Some(_), Self::Allocated | Self::Mixed) => Self::Draining,
            (_, state) => state,
        }
    }

    /// Without regard to a drain. A silent node with jobs is not down, since they may be alive.
    pub fn of_work(node: &NodeView) -> Self {
        let busy = node.used_cpus > 0 || node.used_memory.0 > 0;
        match busy {
            _ if node.drain.as_ref().is_some_and(|drain| drain.down) => Self::Down,
            false if node.connected => Self::Idle,
            false => Self::Down,
            true if node.used_cpus >= node.spec.hardware.cpus => Self::Allocated,
            true => Self::Mixed,
        }
    }

    /// The short name and the long one.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            Self::Down => ["down", "down"],
            Self::Idle => ["idle", "idle"],
            Self::Allocated => ["alloc", "allocated"],
            Self::Mixed => ["mix", "mixed"],
            Self::Drained => ["drain", "drained"],
            Self::Draining => ["drng", "draining"],
        }
    }
}

pub fn in_service(node: &NodeView) -> bool {
    node.connected && node.drain.is_none()
}
