//! What changes only with the config or the hardware.

use berth_model::{Amount, Config, GpuSet, NodeName, NodeSpec, Partition, Refusal, invalid, suggestion};
use rustc_hash::FxHashMap;

use crate::room::{Room, clamp};

pub struct Site {
    pub(crate) nodes: Vec<Node>,
    by_name: FxHashMap<NodeName, usize>,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) members: Vec<NodeSet>,
    pub(crate) licenses: Vec<Amount>,
    pub(crate) reservation_depth: u32,
}

pub struct Node {
    pub spec: NodeSpec,
    pub total: Room,
    pub counters: Vec<Counter>,
}

/// What one of a room's `counts` stands for.
#[derive(PartialEq, Eq)]
pub enum Counter {
    Consumable(String),
    /// The CPUs left to the partition with this index.
    CpuCap(usize),
}

/// A bit for each node, in words that match the capacity's blocks.
#[derive(Clone, Debug, Default)]
pub struct NodeSet(pub Vec<u64>);

pub fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

impl NodeSet {
    pub fn contains(&self, node: usize) -> bool {
        self.0.get(node / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    pub fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().enumerate().flat_map(|(block, &word)| bits(word).map(move |bit| block * 64 + bit))
    }
}

impl FromIterator<usize> for NodeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(nodes: I) -> Self {
        let mut words = Vec::new();
        for node in nodes {
            words.resize(words.len().max(node / 64 + 1), 0);
            words[node / 64] |= 1 << (node % 64);
        }
        Self(words)
    }
}

impl Node {
    fn new(spec: NodeSpec) -> Self {
        let hardware = &spec.hardware;
        let gpus: GpuSet = (0..hardware.gpus.len()).collect();
        let total =
            Room { cpus: clamp(hardware.cpus.into()), memory: clamp(hardware.memory.0), gpus, ..Room::default() };
        let mut node = Self { spec, total, counters: Vec::new() };
        for Amount { name, count } in node.spec.consumables.clone() {
            node.add_counter(Counter::Consumable(name), count);
        }
        node
    }

    fn add_counter(&mut self, counter: Counter, count: u64) {
        if let Some(slot) = self.total.counts.get_mut(self.counters.len()) {
            *slot = count as i64;
            self.counters.push(counter);
        }
    }

    /// `scratch` also names `scratch:fast`.
    pub fn consumable(&self, wanted: &str) -> Option<usize> {
        let named = |name: &str| name == wanted || name.split_once(':').is_some_and(|(kind, _)| kind == wanted);
        self.counters.iter().position(|counter| matches!(counter, Counter::Consumable(name) if named(name)))
    }

    /// The consumables that a job takes here, and its charge against its partition's CPU cap.
    pub fn count(&self, room: &mut Room, consumables: &[Amount], partition: Option<usize>) {
        for amount in consumables {
            if let Some(slot) = self.consumable(&amount.name) {
                room.counts[slot] = room.counts[slot].saturating_add_unsigned(amount.count);
            }
        }
        if let Some(slot) = self.cpu_cap(partition) {
            room.counts[slot] = room.cpus.into();
        }
    }

    /// A job that has the node to itself gets every CPU, and uses up its partition's cap.
    pub fn keep_within_cap(&self, room: &mut Room, partition: Option<usize>) {
        if let Some(slot) = self.cpu_cap(partition) {
            room.counts[slot] = self.total.counts[slot].min(room.cpus.into());
        }
    }

    fn cpu_cap(&self, partition: Option<usize>) -> Option<usize> {
        self.counters.iter().position(|counter| Some(counter) == partition.map(Counter::CpuCap).as_ref())
    }
}

impl Site {
    pub fn new(config: &Config, nodes: Vec<NodeSpec>, partitions: Vec<Partition>) -> Self {
        let by_name: FxHashMap<_, _> =
            nodes.iter().enumerate().map(|(index, node)| (node.name.clone(), index)).collect();
        let mut nodes: Vec<Node> = nodes.into_iter().map(Node::new).collect();
        let mut members = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            members.push(match &partition.nodes {
                Some(names) => names.iter().filter_map(|name| by_name.get(name.as_str()).copied()).collect(),
                None => (0..nodes.len()).collect(),
            });
            for cap in &partition.cpu_caps {
                if let Some(&node) = by_name.get(cap.name.as_str()) {
                    nodes[node].add_counter(Counter::CpuCap(index), cap.count);
                }
            }
        }
        let (licenses, reservation_depth) = (config.licenses.clone(), config.reservation_depth);
        Self { nodes, by_name, partitions, members, licenses, reservation_depth }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeSpec> {
        self.nodes.iter().map(|node| &node.spec)
    }

    pub fn node(&self, name: &str) -> Result<&NodeSpec, Refusal> {
        Ok(&self.nodes[self.known_node(name)?].spec)
    }

    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub fn nodes_of(&self, partition: usize) -> impl Iterator<Item = &NodeSpec> {
        self.members[partition].iter().map(|node| &self.nodes[node].spec)
    }

    pub fn partition_index(&self, name: &str) -> Result<usize, Refusal> {
        let names = self.partitions.iter().map(|partition| partition.name.as_str());
        let index = names.clone().position(|known| known == name);
        index.ok_or_else(|| invalid!("Invalid partition name specified: {name:?}: {}", suggestion(name, names)))
    }

    pub(crate) fn node_index(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn known_node(&self, name: &str) -> Result<usize, Refusal> {
        let hint = || suggestion(name, self.nodes().map(|node| &*node.name));
        self.node_index(name).ok_or_else(|| invalid!("Invalid node name specified: {name:?}: {}", hint()))
    }

    pub(crate) fn license_index(&self, name: &str) -> Option<usize> {
        self.licenses.iter().position(|license| license.name == name)
    }
}
