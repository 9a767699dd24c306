//! The keys of the file. etc/berth.toml explains each.

use std::num::NonZeroU32;
use std::path::PathBuf;

use berth_model::{Gres, Mebibytes, NodeChoice, PartitionState, QueueOrder};
use serde::Deserialize;
use toml::Spanned;

use crate::values::{Days, Depth, Exclusive, Hosts, PerNode, Seconds, Switch, Text, TimeLimit, Words};

pub type Size = Option<Spanned<Text<Mebibytes>>>;
pub type Path = Option<Spanned<PathBuf>>;
pub type Period = Option<Spanned<Text<Seconds>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub cluster_name: Option<Spanned<String>>,
    pub kill_wait: Option<Text<Seconds>>,
    pub unkillable_step_timeout: Option<Text<Seconds>>,
    pub min_job_age: Option<Text<Seconds>>,
    pub gpu_detection: Option<Text<Switch>>,
    pub tmp_fs: Path,
    pub prolog: Path,
    pub prolog_timeout: Period,
    pub epilog: Path,
    pub epilog_timeout: Period,
    pub health_check_program: Path,
    pub health_check_interval: Period,
    pub health_check_timeout: Period,
    pub queue_order: Option<Text<QueueOrder>>,
    pub reservation_depth: Option<Text<Depth>>,
    pub node_choice: Option<Text<NodeChoice>>,
    pub def_mem_per_cpu: Size,
    pub def_mem_per_node: Size,
    pub def_mem_per_gpu: Size,
    pub def_cpu_per_gpu: Option<NonZeroU32>,
    pub listen: Option<std::net::SocketAddr>,
    pub slurmd_timeout: Option<Spanned<Text<Seconds>>>,
    pub fence_program: Option<Spanned<std::path::PathBuf>>,
    pub admin_hosts: Option<Text<Hosts>>,
    #[serde(default)]
    pub admins: Text<Words>,
    #[serde(default)]
    pub operators: Text<Words>,
    pub rl_refill_rate: Option<NonZeroU32>,
    pub rl_bucket_size: Option<NonZeroU32>,
    pub purge_job_after: Option<Spanned<Text<Days>>>,
    pub licenses: Option<Spanned<Text<Vec<Gres>>>>,
    #[serde(default)]
    pub node: Vec<Spanned<Node>>,
    #[serde(default)]
    pub partition: Vec<Spanned<Partition>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: Spanned<Text<Hosts>>,
    pub cpus: Option<NonZeroU32>,
    pub sockets: Option<NonZeroU32>,
    pub cores_per_socket: Option<NonZeroU32>,
    pub threads_per_core: Option<NonZeroU32>,
    pub real_memory: Size,
    pub gres: Option<Spanned<Text<Vec<Gres>>>>,
    #[serde(default)]
    pub features: Text<Words>,
    pub weight: Option<u32>,
    pub tmp_disk: Option<Text<Mebibytes>>,
    pub max_load: Option<Spanned<f32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub name: Spanned<String>,
    pub nodes: Option<Spanned<Text<Hosts>>>,
    #[serde(default)]
    pub default: bool,
    #[serde(default)]
    pub state: Text<PartitionState>,
    pub max_time: Option<Text<TimeLimit>>,
    pub default_time: Option<Spanned<Text<TimeLimit>>>,
    pub max_nodes: Option<NonZeroU32>,
    pub def_mem_per_cpu: Size,
    pub def_mem_per_node: Size,
    pub def_mem_per_gpu: Size,
    pub def_cpu_per_gpu: Option<NonZeroU32>,
    pub max_mem_per_job: Size,
    pub max_cpus_per_node: Option<Spanned<PerNode>>,
    pub node_choice: Option<Text<NodeChoice>>,
    pub over_subscribe: Option<Text<Exclusive>>,
    #[serde(default)]
    pub exclusive_user: bool,
}
