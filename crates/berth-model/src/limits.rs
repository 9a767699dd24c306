//! Bounds on what users and admins can ask for. docs/configuration.md lists them.

pub const SCRIPT_BYTES: usize = 4 << 20;
/// The environment and the arguments together.
pub const ENVIRONMENT_BYTES: usize = 2 << 20;
/// Job names, comments and the like.
pub const TEXT_BYTES: usize = 4096;
pub const ARRAY_INDEX: u32 = 4_000_000;
pub const HOSTS_IN_LIST: usize = 200_000;
pub const HOST_NAME_BYTES: usize = 255;
pub const DEPENDENCY_TERMS: usize = 10_000;
pub const CONSTRAINT_NESTING: usize = 32;
/// Any count of nodes, tasks, CPUs or GPUs in a request.
pub const COUNT: u32 = 10_000_000;
pub const CPUS_PER_NODE: u32 = 1 << 20;
pub const GPUS_PER_NODE: usize = 64;
/// Consumables and per-partition CPU caps on one node, together.
pub const COUNTS_PER_NODE: usize = 6;
pub const HETEROGENEOUS_COMPONENTS: usize = 128;
pub const TIME_DAYS: i64 = 3650;
