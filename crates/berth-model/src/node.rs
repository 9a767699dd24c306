use itertools::Itertools;

use crate::{Amount, Mebibytes, NodeName, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hardware {
    /// Hardware threads.
    pub cpus: u32,
    pub sockets: u32,
    pub threads_per_core: u32,
    pub memory: Mebibytes,
    /// In PCI bus order, so that a GPU's position is its CUDA ordinal.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gpu {
    pub model: String,
    /// Empty for a GPU that was declared and not detected.
    pub uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub memory: Mebibytes,
}

/// Some of one node's GPUs, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuSet(pub u64);

/// A node as the scheduler sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSpec {
    pub name: NodeName,
    pub hardware: Hardware,
    pub features: Vec<String>,
    /// Lighter nodes are used first.
    pub weight: u32,
    pub consumables: Vec<Amount>,
    pub tmp_disk: Option<Mebibytes>,
    pub max_load: Option<f32>,
}

/// What the store remembers of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRecord {
    pub name: NodeName,
    pub detected: Option<Hardware>,
    pub boot_id: String,
    pub drain: Option<Drain>,
    /// Set by scontrol, until the config is next read by `scontrol reconfigure`.
    pub features: Option<Vec<String>>,
    pub weight: Option<u32>,
    pub remnants: Vec<Remnant>,
}

/// A step that has ended but for a process that cannot be killed. It keeps its job's share of the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remnant {
    pub key: crate::StepKey,
    pub share: crate::NodeShare,
}

/// An admin took the node out of service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub reason: String,
    pub by: String,
    pub at: Timestamp,
    /// The admin also declared its jobs dead.
    pub down: bool,
    /// When berth lifts a drain of its own, to try the node again.
    pub until: Option<Timestamp>,
}

impl Hardware {
    pub fn cores_per_socket(&self) -> u32 {
        self.cpus / (self.sockets * self.threads_per_core).max(1)
    }

    /// The GPUs that satisfy a request for this model, or for any.
    pub fn gpus_matching(&self, model: Option<&str>) -> GpuSet {
        self.gpus.iter().positions(|gpu| model.is_none_or(|model| gpu.model == model)).collect()
    }

    /// `gpu:a100:2` for each model, counting only the given GPUs.
    pub fn spell_gpus(&self, among: GpuSet) -> Vec<String> {
        let models = self.gpus.iter().map(|gpu| gpu.model.as_str()).unique();
        let spell = |model: &str| match (model, self.gpus_matching(Some(model)).and(among).len()) {
            ("", count) => format!("gpu:{count}"),
            (model, count) => format!("gpu:{model}:{count}"),
        };
        models.map(spell).collect()
    }
}

impl GpuSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..64).filter(move |index| self.0 >> index & 1 == 1)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn lowest(self, count: u32) -> Self {
        self.without(Self((0..count.min(64)).fold(self.0, |rest, _| rest & rest.wrapping_sub(1))))
    }
}

impl FromIterator<usize> for GpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        Self(indices.into_iter().filter(|&index| index < 64).fold(0, |mask, index| mask | 1 << index))
    }
}

impl std::fmt::Display for GpuSet {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.iter().format(",").fmt(f)
    }
}
