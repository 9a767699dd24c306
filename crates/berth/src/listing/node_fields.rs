//! Every field of a node or a partition.

use berth_model::{GpuSet, MemoryRequest, NodeView, Partition, Sharing, Span};
use itertools::Itertools;

use super::field::{Field, Record, fields};
use super::nodes::{NodeRow, NodeState, in_service};
use super::value::Value;

/// How a field bears on which nodes share a line of sinfo.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Nodes that differ in it get lines of their own.
    Node,
    /// So do partitions, even those with no nodes.
    Partition,
    /// Nodes that differ in it share a line, except with --exact.
    Spread,
    /// It covers all the nodes of the line.
    Total,
}

use Kind::{Partition as Part, Spread, Total};

const NULL: &str = "(null)";
const UNLIMITED: &str = "UNLIMITED";

impl Record for NodeRow {
    type Kind = Kind;
    const PLAIN: Kind = Kind::Node;

    const FIELDS: &[Field<Self>] = fields! { r;
        { letter: 'N', name: "NodeList", kind: Total } => node_list(r);
        { letter: 'n', name: "NodeHost NodeName", title: "HOSTNAMES" } => node_list(r);
        { letter: 'o', name: "NodeAddr", title: "NODE_ADDR" } => node_list(r);
        { name: "NodeNames", kind: Total } => Value::list(r.nodes().map(|node| &node.spec.name));
        { letter: 'V', name: "Cluster" } => &r.inventory.cluster.name;
        { letter: 'v', name: "Version" } => super::options::release();
        { name: "Partitions" } => partitions(r);

        // How they stand.
        { letter: 't', name: "StateCompact", title: "STATE", missing: "n/a" } => r.node().map(|node| state(node, 0));
        { letter: 'T', name: "StateLong", title: "STATE", missing: "n/a" } => r.node().map(|node| state(node, 1));
        { name: "StateComplete", missing: "n/a" } => r.node().map(|node| complete_state(node, str::to_lowercase));
        { name: "State" } => r.node().map(|node| complete_state(node, str::to_uppercase));
        { letter: 'E', name: "Reason", missing: "none" } => r.node().map_or("", reason);
        { letter: 'H', name: "TimeStamp" } => Value::time(drain(r).map(|drain| drain.at));
        { letter: 'u', name: "User", missing: "Unknown" } => drain(r).map_or("", |drain| &drain.by);
        { letter: 'U', name: "UserLong", title: "USER", missing: "Unknown" } => drain(r).map(|drain| {
            crate::spelling::user(&drain.by).map_or(drain.by.clone(), |uid| format!("{}({uid})", drain.by))
        });
        { name: "SignedReason" } => match drain(r) {
            Some(drain) => format!("{} [{}@{}]", drain.reason, drain.by, crate::clock::spell(drain.at)),
            None => r.node().map_or("", reason).into(),
        };
        { letter: 'O', name: "CPUsLoad", title: "CPU_LOAD", missing: "N/A", kind: Spread } => {
            let loads = r.nodes().filter(|node| node.connected).map(|node| (node.load * 100.0).round() as u64);
            loads.minmax().into_option().map(|(least, most)| Value::Load(least, most))
        };

        // What they have.
        { letter: 'c', name: "CPUs", kind: Spread } => spread(r, cpus);
        { letter: 'X', name: "Sockets", kind: Spread } => spread(r, sockets);
        { letter: 'Y', name: "Cores", kind: Spread } => spread(r, cores);
        { letter: 'Z', name: "Threads", kind: Spread } => spread(r, threads);
        { letter: 'z', name: "SocketCoreThread", title: "S:C:T", kind: Spread } =>
            [sockets, cores, threads].map(|count| {
            let (least, most) = bounds(r, count);
            format!("{least}{}", if least < most { "+" } else { "" })
        }).join(":");
        { letter: 'm', name: "Memory", kind: Spread } => spread(r, memory);
        { name: "AllocMem" } => r.node().map_or(0, |node| node.used_memory.0);
        { letter: 'e', name: "FreeMem", title: "FREE_MEM", kind: Spread } =>
            spread(r, |node| memory(node).saturating_sub(node.used_memory.0));
        { letter: 'd', name: "Disk", title: "TMP_DISK", kind: Spread } =>
            spread(r, |node| node.spec.tmp_disk.unwrap_or_default().0);
        { letter: 'w', name: "Weight", kind: Spread } => spread(r, |node| node.spec.weight.into());
        { letter: 'f', name: "Features", title: "AVAIL_FEATURES", missing: NULL } => features(r);
        { letter: 'b', name: "features_act", title: "ACTIVE_FEATURES", missing: NULL } => features(r);
        { letter: 'G', name: "Gres", missing: NULL } => r.node().map(gres).unwrap_or_default();
        { name: "GresUsed", title: "GRES_USED", missing: NULL } => r.node().map(gpus_in_use).unwrap_or_default();

        // Sums.
        { letter: 'D', name: "Nodes", kind: Total } => r.nodes.len();
        { letter: 'A', name: "NodeAI", title: "NODES(A/I)", kind: Total } => node_counts(r)[..2].iter().join("/");
        { letter: 'F', name: "NodeAIOT", title: "NODES(A/I/O/T)", kind: Total } => node_counts(r).iter().join("/");
        { name: "NodesAllocated", kind: Total } => node_counts(r)[0];
        { name: "NodesIdle", kind: Total } => node_counts(r)[1];
        { name: "NodesOther", kind: Total } => node_counts(r)[2];
        { letter: 'C', name: "CPUsState", title: "CPUS(A/I/O/T)", kind: Total } => cpu_counts(r).iter().join("/");
        { name: "CPUsAllocated", kind: Total } => cpu_counts(r)[0];
        { name: "CPUsIdle", kind: Total } => cpu_counts(r)[1];
        { name: "CPUsOther", kind: Total } => cpu_counts(r)[2];
        { name: "CPUsTotal", kind: Total } => r.sum(cpus);
        { name: "TRES", missing: NULL, kind: Total } => Value::tres([
            ("cpu", r.sum(cpus)),
            ("mem", r.sum(memory)),
            ("node", r.partition.map_or(0, |_| r.nodes.len() as u64)),
            ("billing", r.sum(cpus)),
            ("gres/gpu", r.sum(|node| node.spec.hardware.gpus.len() as u64)),
        ]);
        { name: "AllocTRES", kind: Total } => Value::tres([
            ("cpu", cpu_counts(r)[0]),
            ("mem", r.sum(|node| node.used_memory.0)),
            ("gres/gpu", r.sum(|node| node.used_gpus.len().into())),
        ]);

        // Their partition.
        { letter: 'P', name: "Partition", kind: Part } =>
            r.partition().map(|part| format!("{}{}", part.name, if part.default { "*" } else { "" }));
        { letter: 'R', name: "PartitionName", title: "PARTITION", kind: Part } => r.partition().map(|part| &part.name);
        { name: "PartitionOrder", kind: Part } => r.partition;
        { name: "PartitionNodes", missing: NULL, kind: Part } =>
            r.partition.map(|index| r.with_nodes(r.inventory.members[index].clone()).node_list());
        { letter: 'a', name: "Available", title: "AVAIL", kind: Part } =>
            r.partition().map(|part| <&str>::from(part.state));
        { name: "PartitionState", kind: Part } => r.partition().map(|part| <&str>::from(part.state).to_uppercase());
        { name: "Default", kind: Part } => yes_or_no(r, |part| part.default);
        { name: "PartitionFlags", kind: Part } => r.partition().map(|part| if part.default { "DEFAULT" } else { "" });
        { letter: 'l', name: "Time MaxTime", title: "TIMELIMIT", kind: Part } =>
            r.partition().map(|part| Value::Limit(part.max_time));
        { letter: 'L', name: "DefaultTime", missing: "n/a", kind: Part } => default_time(r).map(Value::Limit);
        { name: "DefaultTimeOrNone", missing: "NONE", kind: Part } => default_time(r);
        { name: "MaxNodes", missing: UNLIMITED, kind: Part } => max_nodes(r);
        { letter: 's', name: "Size", title: "JOB_SIZE", kind: Part } =>
            max_nodes(r).map_or("1-infinite".into(), |most| format!("1-{most}"));
        { letter: 'B', name: "MaxCPUsPerNode", title: "MAX_CPUS_PER_NODE", missing: UNLIMITED, kind: Part } =>
            cpu_caps(r).map(|(least, most)| Value::Spread(least, most));
        { letter: 'h', name: "OverSubscribe", kind: Part } =>
            r.partition().map(|part| if part.sharing == Sharing::Exclusive { "EXCLUSIVE" } else { "NO" });
        { name: "ExclusiveUser", kind: Part } => yes_or_no(r, |part| part.sharing == Sharing::ExclusiveUser);
        { name: "NodeChoice", kind: Part } => r.partition().map(|part| <&str>::from(part.node_choice));
        { name: "DefMemPerCPU", kind: Part } => default_memory(r, MemoryRequest::PerCpu);
        { name: "DefMemPerNode", kind: Part } => default_memory(r, MemoryRequest::PerNode);
        { name: "DefMemPerGPU", kind: Part } => r.partition().and_then(|part| Some(part.default_memory_per_gpu?.0));
        { name: "DefCpuPerGPU", kind: Part } => r.partition().and_then(|part| part.default_cpus_per_gpu);
        { name: "MaxMemPerJob", missing: UNLIMITED, kind: Part } =>
            r.partition().and_then(|part| Some(part.max_memory_per_job?.0));

        // These are the same for every partition in berth.
        { letter: 'g', name: "Groups" } => "all";
        { letter: 'S', name: "AllocNodes" } => "all";
        { name: "AllowGroups AllowAccounts AllowQos" } => "ALL";
        { letter: 'r', name: "Root" } => "no";
        { letter: 'M', name: "PreemptMode", title: "PREEMPT_MODE" } => "OFF";
        { letter: 'p', name: "PriorityTier Priority", title: "PRIO_TIER" } => 1_u32;
        { letter: 'I', name: "PriorityJobFactor", title: "PRIO_JOB_FACTOR" } => 1_u32;
    };
}

/// The JSON of a partition, in sinfo and in `scontrol show partition`.
pub const PARTITION_JSON: &str = "name=PartitionName cluster=Cluster flags[]=PartitionFlags \
    partition.state[]=PartitionState nodes.configured=PartitionNodes nodes.total=Nodes cpus.total=CPUsTotal \
    tres.configured=TRES defaults.time#=DefaultTime defaults.partition_memory_per_cpu#=DefMemPerCPU \
    defaults.partition_memory_per_node#=DefMemPerNode maximums.time#=Time maximums.nodes#=MaxNodes \
    maximums.cpus_per_node#=MaxCPUsPerNode";

fn node_list(row: &NodeRow) -> Value<'static> {
    Value::Ranked(row.nodes.first().map_or(u64::MAX, |&first| first as u64), row.node_list())
}

fn partitions(row: &NodeRow) -> Value<'static> {
    let all = row.inventory.cluster.partitions.iter().zip(&row.inventory.members);
    let holding = all.filter(|(_, members)| row.nodes.iter().any(|node| members.binary_search(node).is_ok()));
    Value::list(holding.map(|(partition, _)| &partition.name))
}

fn state(node: &NodeView, length: usize) -> Value<'static> {
    let state = NodeState::of(node);
    let text = format!("{}{}", state.names()[length], if node.connected { "" } else { "*" });
    Value::Ranked(u64::from(!node.connected) << 8 | state as u64, text)
}

fn complete_state(node: &NodeView, case: fn(&str) -> String) -> Value<'static> {
    let drains = node.drain.as_ref().is_some_and(|drain| !drain.down);
    let flags = [drains.then_some("drain"), (!node.connected).then_some("not_responding")];
    let words = [NodeState::of_work(node).names()[1]].into_iter().chain(flags.into_iter().flatten());
    Value::List(words.map(case).collect(), "+")
}

fn drain(row: &NodeRow) -> Option<&berth_model::Drain> {
    row.node()?.drain.as_ref()
}

fn reason(node: &NodeView) -> &str {
    node.drain.as_ref().map_or(if node.connected { "" } else { "Not responding" }, |drain| &drain.reason)
}

fn bounds(row: &NodeRow, amount: fn(&NodeView) -> u64) -> (u64, u64) {
    row.nodes().map(amount).minmax().into_option().unwrap_or_default()
}

fn spread(row: &NodeRow, amount: fn(&NodeView) -> u64) -> Value<'static> {
    let (least, most) = bounds(row, amount);
    Value::Spread(least, most)
}

fn cpus(node: &NodeView) -> u64 {
    node.spec.hardware.cpus.into()
}

fn sockets(node: &NodeView) -> u64 {
    node.spec.hardware.sockets.into()
}

fn cores(node: &NodeView) -> u64 {
    node.spec.hardware.cores_per_socket().into()
}

fn threads(node: &NodeView) -> u64 {
    node.spec.hardware.threads_per_core.into()
}

fn memory(node: &NodeView) -> u64 {
    node.spec.hardware.memory.0
}

fn features(row: &NodeRow) -> Value<'static> {
    Value::list(row.node().iter().flat_map(|node| &node.spec.features))
}

fn gres(node: &NodeView) -> String {
    let consumables = node.spec.consumables.iter().map(ToString::to_string);
    node.spec.hardware.spell_gpus(GpuSet::ALL).into_iter().chain(consumables).join(",")
}

fn gpus_in_use(node: &NodeView) -> String {
    let hardware = &node.spec.hardware;
    let with_indices = |(count, model): (String, &str)| match hardware.gpus_matching(Some(model)).and(node.used_gpus) {
        used if used.is_empty() => format!("{count}(IDX:N/A)"),
        used => format!("{count}(IDX:{used})"),
    };
    let models = hardware.gpus.iter().map(|gpu| gpu.model.as_str()).unique();
    hardware.spell_gpus(node.used_gpus).into_iter().zip(models).map(with_indices).join(",")
}

/// Allocated, idle, other and total.
fn counts(row: &NodeRow, size: fn(&NodeView) -> u64, used: fn(&NodeView) -> u64) -> [u64; 4] {
    let (allocated, total) = (row.sum(used), row.sum(size));
    let idle = row.sum(|node| if in_service(node) { size(node) - used(node) } else { 0 });
    [allocated, idle, total - allocated - idle, total]
}

fn node_counts(row: &NodeRow) -> [u64; 4] {
    counts(row, |_| 1, |node| (node.used_cpus > 0).into())
}

fn cpu_counts(row: &NodeRow) -> [u64; 4] {
    counts(row, cpus, |node| cpus(node).min(node.used_cpus.into()))
}

fn yes_or_no(row: &NodeRow, holds: fn(&Partition) -> bool) -> &'static str {
    if row.partition().is_some_and(holds) { "YES" } else { "NO" }
}

fn default_time(row: &NodeRow) -> Option<Span> {
    row.partition()?.default_time
}

fn max_nodes(row: &NodeRow) -> Option<u32> {
    row.partition()?.max_nodes
}

fn cpu_caps(row: &NodeRow) -> Option<(u64, u64)> {
    let caps = row.partition()?.cpu_caps.iter().filter(|cap| row.nodes().any(|node| *node.spec.name == cap.name));
    caps.map(|cap| cap.count).minmax().into_option()
}

fn default_memory(row: &NodeRow, kind: fn(berth_model::Mebibytes) -> MemoryRequest) -> Option<u64> {
    row.partition()?.default_memory.filter(|default| *default == kind(default.size())).map(|default| default.size().0)
}
