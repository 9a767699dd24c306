use std::fmt;
use std::str::FromStr;

use strum::{IntoStaticStr, VariantArray};

use crate::{Mebibytes, Refusal, Span, invalid, parse_count, require, spell_count};

/// The resources that a job or a step asks for, as its options state them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub partitions: Vec<String>,
    pub time_limit: Option<Span>,
    pub time_min: Option<Span>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    pub one_thread_per_core: bool,
    /// Tasks share their CPUs.
    pub overcommit: bool,
    pub memory: Option<MemoryRequest>,
    pub gpu_model: Option<String>,
    pub gpus: Option<u32>,
    pub gpus_per_node: Option<u32>,
    pub gpus_per_task: Option<u32>,
    /// On each node.
    pub consumables: Vec<Amount>,
    pub licenses: Vec<Amount>,
    pub min_tmp_disk: Option<Mebibytes>,
    pub constraint: Option<String>,
    pub required_nodes: Vec<String>,
    pub excluded_nodes: Vec<String>,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryRequest {
    /// Zero means all of the node's memory.
    PerNode(Mebibytes),
    PerCpu(Mebibytes),
    PerGpu(Mebibytes),
}

/// Who else may use a job's nodes, from the most open to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Sharing {
    #[default]
    Shared,
    ExclusiveUser,
    Exclusive,
}

/// So many of a consumable or a licence.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Amount {
    pub name: String,
    pub count: u64,
}

/// One item of a `--gres` list: `NAME[:TYPE][:COUNT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gres {
    pub name: String,
    pub model: Option<String>,
    pub count: u64,
}

/// Resources summed over a job's nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub nodes: u32,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: Mebibytes,
    pub gpus: u32,
}

impl Request {
    pub fn wants_gpus(&self) -> bool {
        self.gpus.or(self.gpus_per_node).or(self.gpus_per_task).is_some()
    }

    /// Takes the model and the count of a GPU option, where zero asks for none.
    pub fn take_gpus(&mut self, gpus: Gres) -> Result<Option<u32>, Refusal> {
        if gpus.model.is_some() && gpus.count > 0 {
            self.gpu_model = gpus.model;
        }
        let count = u32::try_from(gpus.count).map_err(|_| invalid!("{} GPUs are too many", gpus.count))?;
        Ok((count > 0).then_some(count))
    }

    /// Replaces what an earlier `--gres` asked for.
    pub fn set_gres(&mut self, list: &str) -> Result<(), Refusal> {
        self.consumables.clear();
        if list.eq_ignore_ascii_case("none") {
            self.gpus_per_node = Some(0);
            return Ok(());
        }
        let items = list.split(',').filter(|item| !item.is_empty()).map(str::parse::<Gres>);
        let (gpus, others): (Vec<_>, Vec<_>) =
            items.collect::<Result<Vec<_>, _>>()?.into_iter().partition(Gres::is_gpu);
        require!(gpus.len() <= 1, "berth gives a job GPUs of one type: name one, or none for any type");
        if let Some(gpus) = gpus.into_iter().next() {
            self.gpus_per_node = self.take_gpus(gpus)?;
        }
        self.consumables.extend(others.into_iter().filter(|gres| gres.count > 0).map(Amount::from));
        Ok(())
    }

    /// `a100:2`, as the GPU options are spelled.
    pub fn spell_gpus(&self, count: u32) -> String {
        self.gpu_model.as_ref().map_or_else(|| count.to_string(), |model| format!("{model}:{count}"))
    }
}

impl MemoryRequest {
    pub fn size(self) -> Mebibytes {
        let (Self::PerNode(size) | Self::PerCpu(size) | Self::PerGpu(size)) = self;
        size
    }
}

impl Gres {
    pub fn is_gpu(&self) -> bool {
        self.name == "gpu"
    }
}

impl FromStr for Gres {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let lower = text.trim().to_lowercase();
        let bare = lower.strip_prefix("gres/").or(lower.strip_prefix("gres:")).unwrap_or(&lower);
        let mut words: Vec<&str> = bare.split([':', '=']).collect();
        let count = words.last().and_then(|last| parse_count(last)).filter(|_| words.len() > 1);
        words.truncate(words.len() - usize::from(count.is_some()));
        let is_name = |word: &&str| word.starts_with(char::is_alphanumeric);
        require!(
            words.len() <= 2 && words.iter().all(is_name),
            "{text:?} is not NAME[:TYPE][:COUNT], such as gpu:a100:2"
        );
        Ok(Self { name: words[0].into(), model: words.get(1).map(|&model| model.into()), count: count.unwrap_or(1) })
    }
}

impl From<Gres> for Amount {
    fn from(Gres { name, model, count }: Gres) -> Self {
        Self { name: model.map_or_else(|| name.clone(), |model| format!("{name}:{model}")), count }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.name, spell_count(self.count))
    }
}

impl Totals {
    /// Slurm's TRES string.
    pub fn tres(&self) -> String {
        let gpus = if self.gpus > 0 { format!(",gres/gpu={}", self.gpus) } else { String::new() };
        format!("cpu={},mem={},node={},billing={}{gpus}", self.cpus, self.memory, self.nodes, self.cpus)
    }
}
