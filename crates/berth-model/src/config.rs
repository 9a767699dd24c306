use std::path::PathBuf;

use strum::{IntoStaticStr, VariantArray};

use crate::{Amount, Gpu, Hardware, Mebibytes, MemoryRequest, NodeName, Sharing, Span};

/// What the config file says, checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub cluster_name: String,
    pub kill_wait: Span,
    /// From KILL until a process counts as unkillable.
    pub unkillable_after: Span,
    /// How long an ended job stays in `squeue -t all` and can be requeued.
    pub min_job_age: Span,
    pub detect_gpus: bool,
    /// Where each job's TMPDIR is made.
    pub tmp_fs: PathBuf,
    pub scripts: Scripts,
    pub order: QueueOrder,
    /// How many waiting jobs of each partition hold a reservation.
    pub reservation_depth: u32,
    pub licenses: Vec<Amount>,
    pub nodes: Vec<DeclaredNode>,
    pub partitions: Vec<Partition>,
    pub access: Access,
    /// How long history keeps an ended job. `None` is for ever.
    pub purge_after: Option<Span>,
}

/// Who may reach the controller, and as what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// Only a cluster that `berth init` has set up listens.
    pub listen: std::net::SocketAddr,
    /// A node that has been silent for this long gets no new work.
    pub node_timeout: Span,
    /// Given a silent node's name, it succeeds only if nothing runs there any more.
    pub fence_program: Option<std::path::PathBuf>,
    /// The nodes from which root, admins and operators are believed, beside the controller's own machine.
    pub admin_hosts: Vec<String>,
    pub admins: Vec<String>,
    pub operators: Vec<String>,
    /// Calls that one user may make each second, and at once after a pause.
    pub rate: u32,
    pub burst: u32,
}

impl Access {
    /// In `admin_hosts`. No node can have this name.
    pub const EVERY_HOST: &str = "*";
}

impl Default for Access {
    fn default() -> Self {
        let (admin_hosts, admins, operators) = Default::default();
        let (listen, node_timeout) = (([0, 0, 0, 0], 6820).into(), Span::from_seconds(30));
        Self { listen, node_timeout, fence_program: None, admin_hosts, admins, operators, rate: 2000, burst: 20_000 }
    }
}

/// What the admin has each node run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scripts {
    pub prolog: Option<Script>,
    pub epilog: Option<Script>,
    /// With the time from one check to the next.
    pub health_check: Option<(Script, Span)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    pub path: PathBuf,
    pub timeout: Span,
}

/// A node in the config. What it leaves out is detected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeclaredNode {
    pub name: NodeName,
    pub cpus: Option<u32>,
    pub sockets: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub memory: Option<Mebibytes>,
    /// The model of each GPU.
    pub gpus: Option<Vec<String>>,
    pub features: Vec<String>,
    pub weight: u32,
    pub consumables: Vec<Amount>,
    pub tmp_disk: Option<Mebibytes>,
    pub max_load: Option<f32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    /// `None` is every node.
    pub nodes: Option<Vec<String>>,
    pub default: bool,
    pub state: PartitionState,
    pub max_time: Span,
    pub default_time: Option<Span>,
    pub max_nodes: Option<u32>,
    pub default_memory: Option<MemoryRequest>,
    /// For jobs with GPUs, in place of `default_memory`.
    pub default_memory_per_gpu: Option<Mebibytes>,
    pub default_cpus_per_gpu: Option<u32>,
    pub max_memory_per_job: Option<Mebibytes>,
    /// By node name: the CPUs that this partition's jobs may use there, together.
    pub cpu_caps: Vec<Amount>,
    pub node_choice: NodeChoice,
    pub sharing: Sharing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum PartitionState {
    #[default]
    Up,
    /// Takes jobs and starts none.
    Down,
    /// Takes no jobs and starts those it has.
    Drain,
    Inactive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum QueueOrder {
    #[default]
    SmallFirst,
    Fifo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum NodeChoice {
    #[default]
    Pack,
    Spread,
    LeastLoad,
    Smallest,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_name: "berth".into(),
            kill_wait: Span::from_seconds(30),
            unkillable_after: Span::from_seconds(60),
            min_job_age: Span::from_seconds(300),
            detect_gpus: true,
            tmp_fs: "/tmp".into(),
            scripts: Scripts::default(),
            order: QueueOrder::default(),
            reservation_depth: 1,
            licenses: Vec::new(),
            nodes: Vec::new(),
            access: Access::default(),
            purge_after: None,
            partitions: vec![Partition { default: true, ..Partition::named("main") }],
        }
    }
}

impl Partition {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            nodes: None,
            default: false,
            state: PartitionState::Up,
            max_time: Span::UNLIMITED,
            default_time: None,
            max_nodes: None,
            default_memory: None,
            default_memory_per_gpu: None,
            default_cpus_per_gpu: None,
            max_memory_per_job: None,
            cpu_caps: Vec::new(),
            node_choice: NodeChoice::default(),
            sharing: Sharing::default(),
        }
    }
}

impl PartitionState {
    pub fn takes_jobs(self) -> bool {
        matches!(self, Self::Up | Self::Down)
    }

    pub fn starts_jobs(self) -> bool {
        matches!(self, Self::Up | Self::Drain)
    }
}

impl DeclaredNode {
    /// The declared figures, and the detected ones for the rest.
    pub fn hardware(&self, detected: Option<&Hardware>) -> Hardware {
        let unknown = Hardware::default();
        let detected = detected.unwrap_or(&unknown);
        let cpus = self.cpus.unwrap_or(detected.cpus);
        // A detected layout says nothing about a different number of CPUs.
        let layout = if cpus == detected.cpus { detected } else { &unknown };
        let gpus = match &self.gpus {
            None => detected.gpus.clone(),
            Some(models) => {
                // Two jobs must never be handed one device, so a count above the detected one is cut.
                let present = if detected.gpus.is_empty() { models.len() } else { detected.gpus.len() };
                let declare = |(index, model): (usize, &String)| {
                    let found = detected.gpus.get(index).cloned().unwrap_or_default();
                    if model.is_empty() { found } else { Gpu { model: model.clone(), ..found } }
                };
                models.iter().take(present).enumerate().map(declare).collect()
            }
        };
        Hardware {
            cpus,
            sockets: self.sockets.unwrap_or(layout.sockets).max(1),
            threads_per_core: self.threads_per_core.unwrap_or(layout.threads_per_core).max(1),
            memory: self.memory.unwrap_or(detected.memory),
            gpus,
        }
    }
}
