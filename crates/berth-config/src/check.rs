//! From the file's keys to a cluster that makes sense.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use berth_model::{
    Access, Amount, Config, DeclaredNode, Gres, Mebibytes, MemoryRequest, Partition, Script, Scripts, Sharing, Span,
    limits, suggestion,
};
use toml::Spanned;

use crate::values::{Hosts, Text};
use crate::{Fault, schema};

macro_rules! check {
    ($condition:expr, $at:expr, $($format:tt)*) => {
        if !$condition {
            return Err(Fault { span: $at.span(), cause: format!($($format)*) });
        }
    };
}

/// For each declared node, how many consumables and CPU caps it has.
type Counts = HashMap<String, usize>;

pub fn config(file: schema::File) -> Result<Config, Fault> {
    let mut config = Config::default();
    if let Some(name) = &file.cluster_name {
        config.cluster_name = plain_name(name, name.get_ref())?;
    }
    config.kill_wait = file.kill_wait.map_or(config.kill_wait, |value| value.0.0);
    config.unkillable_after =
        file.unkillable_step_timeout.map_or(config.unkillable_after, |value| value.0.0.max(berth_model::Span(100)));
    config.min_job_age = file.min_job_age.map_or(config.min_job_age, |value| value.0.0);
    config.detect_gpus = file.gpu_detection.is_none_or(|value| value.0.0);
    config.tmp_fs = path(&file.tmp_fs)?.unwrap_or(config.tmp_fs);
    let interval = period(&file.health_check_interval, 300)?;
    config.scripts = Scripts {
        prolog: script(&file.prolog, period(&file.prolog_timeout, 300)?)?,
        epilog: script(&file.epilog, period(&file.epilog_timeout, 300)?)?,
        health_check: script(&file.health_check_program, period(&file.health_check_timeout, 60)?)?.zip(Some(interval)),
    };
    config.order = file.queue_order.unwrap_or_default().0;
    config.reservation_depth = file.reservation_depth.map_or(config.reservation_depth, |value| value.0.0);
    if let Some(licenses) = &file.licenses {
        config.licenses = amounts(licenses, licenses.get_ref().0.iter())?;
    }

    config.access = access(&file)?;
    if let Some(age) = &file.purge_job_after {
        check!(age.get_ref().0.0 >= config.min_job_age, age, "purge_job_after is below min_job_age: raise it");
        config.purge_after = Some(age.get_ref().0.0);
    }

    let mut counts = Counts::new();
    for section in &file.node {
        for node in nodes(section)? {
            let name = &section.get_ref().name;
            let first = counts.insert(node.name.to_string(), node.consumables.len()).is_none();
            check!(first, name, "node {} is declared twice: keep one", node.name);
            check!(
                counts.len() <= limits::HOSTS_IN_LIST,
                name,
                "a cluster has {} nodes at most",
                limits::HOSTS_IN_LIST
            );
            config.nodes.push(node);
        }
    }

    let shared = Partition {
        default_memory: default_memory(&file.def_mem_per_cpu, &file.def_mem_per_node)?,
        default_memory_per_gpu: size(&file.def_mem_per_gpu)?,
        default_cpus_per_gpu: file.def_cpu_per_gpu.map(NonZeroU32::get),
        node_choice: file.node_choice.unwrap_or_default().0,
        ..config.partitions.remove(0)
    };
    for section in &file.partition {
        let partition = partition(section.get_ref(), &shared, &mut counts)?;
        for other in &config.partitions {
            check!(other.name != partition.name, section, "partition {} is declared twice: keep one", other.name);
            check!(!(other.default && partition.default), section, "{} is already the default partition", other.name);
        }
        config.partitions.push(partition);
    }
    match &mut config.partitions[..] {
        [] => config.partitions.push(shared),
        [only] => only.default = true,
        _ => {}
    }
    Ok(config)
}

fn access(file: &schema::File) -> Result<Access, Fault> {
    let default = Access::default();
    if let Some(timeout) = &file.slurmd_timeout {
        check!(timeout.get_ref().0.0.seconds() >= 1, timeout, "slurmd_timeout is at least 1 second");
    }
    if let Some(program) = &file.fence_program {
        check!(program.get_ref().is_absolute(), program, "give fence_program with its whole path");
    }
    Ok(Access {
        fence_program: file.fence_program.clone().map(Spanned::into_inner),
        listen: file.listen.unwrap_or(default.listen),
        node_timeout: file.slurmd_timeout.as_ref().map_or(default.node_timeout, |timeout| timeout.get_ref().0.0),
        admin_hosts: file
            .admin_hosts
            .as_ref()
            .map_or(Vec::new(), |hosts| hosts.0.0.clone().unwrap_or(vec![Access::EVERY_HOST.into()])),
        admins: file.admins.0.0.clone(),
        operators: file.operators.0.0.clone(),
        rate: file.rl_refill_rate.map_or(default.rate, NonZeroU32::get),
        burst: file.rl_bucket_size.map_or(default.burst, NonZeroU32::get),
    })
}

fn plain_name<T>(at: &Spanned<T>, name: &str) -> Result<String, Fault> {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c));
    check!(plain, at, "{name:?} is not a name: use letters, digits, - _ . and +");
    Ok(name.into())
}

fn path(value: &schema::Path) -> Result<Option<PathBuf>, Fault> {
    let Some(value) = value else { return Ok(None) };
    check!(value.get_ref().is_absolute(), value, "write the whole path, from /");
    Ok(Some(value.get_ref().clone()))
}

fn period(value: &schema::Period, default_seconds: i64) -> Result<Span, Fault> {
    let Some(value) = value else { return Ok(Span::from_seconds(default_seconds)) };
    check!(value.get_ref().0.0 > Span::ZERO, value, "this must be a second at least");
    Ok(value.get_ref().0.0)
}

fn script(program: &schema::Path, timeout: Span) -> Result<Option<Script>, Fault> {
    Ok(path(program)?.map(|path| Script { path, timeout }))
}

fn size(value: &schema::Size) -> Result<Option<Mebibytes>, Fault> {
    let Some(value) = value else { return Ok(None) };
    check!(value.get_ref().0.0 > 0, value, "a size of 0 leaves no memory: remove the key, or raise it");
    Ok(Some(value.get_ref().0))
}

fn default_memory(per_cpu: &schema::Size, per_node: &schema::Size) -> Result<Option<MemoryRequest>, Fault> {
    if let Some(per_node) = per_node {
        check!(per_cpu.is_none(), per_node, "def_mem_per_node and def_mem_per_cpu exclude each other: keep one");
    }
    Ok(size(per_cpu)?.map(MemoryRequest::PerCpu).or(size(per_node)?.map(MemoryRequest::PerNode)))
}

fn amounts<'a, T>(at: &Spanned<T>, items: impl Iterator<Item = &'a Gres>) -> Result<Vec<Amount>, Fault> {
    let mut amounts: Vec<Amount> = Vec::new();
    for amount in items.cloned().map(Amount::from) {
        check!(amounts.iter().all(|other| other.name != amount.name), at, "{} is listed twice: keep one", amount.name);
        check!(amount.count <= 1 << 50, at, "{} is more than 1P, the largest count", amount.name);
        amounts.push(amount);
    }
    Ok(amounts)
}

fn nodes(section: &Spanned<schema::Node>) -> Result<Vec<DeclaredNode>, Fault> {
    let node = section.get_ref();
    let [cpus, sockets, cores, threads] =
        [node.cpus, node.sockets, node.cores_per_socket, node.threads_per_core].map(|count| count.map(NonZeroU32::get));
    let times = |factors: &[Option<u32>]| factors.iter().flatten().fold(1, |all: u32, &one| all.saturating_mul(one));
    let cpus = cpus.or(cores.map(|_| times(&[sockets, cores, threads])));
    if let Some(cpus) = cpus {
        let layout = times(&[sockets, cores, threads]);
        let agrees = if sockets.and(cores).is_some() { cpus == layout } else { cpus.is_multiple_of(layout) };
        check!(agrees, section, "cpus = {cpus} does not match sockets x cores_per_socket x threads_per_core");
        check!(cpus <= limits::CPUS_PER_NODE, section, "a node has {} CPUs at most", limits::CPUS_PER_NODE);
    }
    let mut declared = DeclaredNode {
        cpus,
        sockets: sockets.or(cpus.zip(cores).map(|(cpus, cores)| cpus / times(&[Some(cores), threads]))),
        threads_per_core: threads.or(cores.map(|_| 1)),
        memory: size(&node.real_memory)?,
        features: node.features.0.0.iter().map(|name| plain_name(section, name)).collect::<Result<_, _>>()?,
        weight: node.weight.unwrap_or(1),
        tmp_disk: node.tmp_disk.map(|size| size.0),
        ..DeclaredNode::default()
    };
    if let Some(load) = &node.max_load {
        check!(load.get_ref().is_normal() && load.get_ref().is_sign_positive(), load, "max_load must be above 0");
        declared.max_load = Some(*load.get_ref());
    }
    if let Some(gres) = &node.gres {
        let (gpus, others): (Vec<&Gres>, Vec<&Gres>) = gres.get_ref().0.iter().partition(|gres| gres.is_gpu());
        let count = gpus.iter().fold(0, |sum: u64, gres| sum.saturating_add(gres.count));
        check!(count <= limits::GPUS_PER_NODE as u64, gres, "a node has {} GPUs at most", limits::GPUS_PER_NODE);
        let models = gpus.iter().flat_map(|gres| vec![gres.model.clone().unwrap_or_default(); gres.count as usize]);
        declared.gpus = (!gpus.is_empty()).then(|| models.collect());
        declared.consumables = amounts(gres, others.into_iter())?;
        let most = limits::COUNTS_PER_NODE;
        check!(declared.consumables.len() <= most, gres, "a node has {most} consumables at most");
    }
    let names = node.name.get_ref().0.0.as_deref().unwrap_or_default();
    check!(!names.is_empty(), node.name, "name the node, or several as in \"n[01-16]\"");
    let named = |name: &String| Ok(DeclaredNode { name: plain_name(&node.name, name)?.into(), ..declared.clone() });
    names.iter().map(named).collect()
}

/// With no node declared, the nodes are whichever join, and names cannot be checked.
fn known<T>(at: &Spanned<T>, hosts: &Hosts, counts: &Counts) -> Result<Option<Vec<String>>, Fault> {
    for name in hosts.0.iter().flatten() {
        let declared = counts.is_empty() || counts.contains_key(name);
        check!(declared, at, "no [[node]] is named {name}: {}", suggestion(name, counts.keys().map(String::as_str)));
    }
    Ok(hosts.0.clone())
}

fn partition(section: &schema::Partition, shared: &Partition, counts: &mut Counts) -> Result<Partition, Fault> {
    let nodes = section.nodes.as_ref().map(|hosts| known(hosts, &hosts.get_ref().0, counts)).transpose()?.flatten();
    let mut partition = Partition {
        name: plain_name(&section.name, section.name.get_ref())?,
        default: section.default,
        state: section.state.0,
        max_time: section.max_time.map_or(shared.max_time, |limit| limit.0.0),
        default_time: section.default_time.as_ref().map(|limit| limit.get_ref().0.0),
        max_nodes: section.max_nodes.map(NonZeroU32::get),
        default_memory: default_memory(&section.def_mem_per_cpu, &section.def_mem_per_node)?.or(shared.default_memory),
        default_memory_per_gpu: size(&section.def_mem_per_gpu)?.or(shared.default_memory_per_gpu),
        default_cpus_per_gpu: section.def_cpu_per_gpu.map(NonZeroU32::get).or(shared.default_cpus_per_gpu),
        max_memory_per_job: size(&section.max_mem_per_job)?,
        cpu_caps: Vec::new(),
        node_choice: section.node_choice.map_or(shared.node_choice, |Text(choice)| choice),
        sharing: match section.over_subscribe {
            Some(exclusive) if exclusive.0.0 => Sharing::Exclusive,
            _ if section.exclusive_user => Sharing::ExclusiveUser,
            _ => Sharing::Shared,
        },
        nodes,
    };
    if let Some(time) = &section.default_time {
        check!(time.get_ref().0.0 <= partition.max_time, time, "default_time is above max_time: lower it");
    }
    if let Some(at) = &section.max_cpus_per_node {
        let mut caps = HashMap::new();
        for (hosts, cap) in &at.get_ref().0 {
            let names = known(at, hosts, counts)?.or(partition.nodes.clone());
            let names = names.unwrap_or_else(|| counts.keys().cloned().collect());
            check!(!names.is_empty(), at, "max_cpus_per_node needs the partition's nodes to be named");
            for name in names {
                check!(caps.insert(name.clone(), *cap).is_none(), at, "{name} has two caps: keep one");
                let most = limits::COUNTS_PER_NODE;
                let room = counts.get_mut(&name).is_none_or(|count| std::mem::replace(count, *count + 1) < most);
                check!(room, at, "{name} has more than {most} consumables and CPU caps, which is the limit");
            }
        }
        partition.cpu_caps = caps.into_iter().map(|(name, cap)| Amount { name, count: cap.into() }).collect();
        partition.cpu_caps.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(partition)
}
