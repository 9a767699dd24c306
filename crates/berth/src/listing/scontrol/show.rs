//! `scontrol show`.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, bail, ensure};
use berth_model::{JobFilter, JobQuery, Refusal, hostlist, parse_count, printable};
use itertools::Itertools;

use super::Scontrol;
use crate::clock;
use crate::listing::field::{self, Record};
use crate::listing::job_fields::{JOB_JSON, STEP_JSON};
use crate::listing::jobs::{JobRow, Listing};
use crate::listing::json::{self, Shape};
use crate::listing::node_fields::PARTITION_JSON;
use crate::listing::nodes::{Inventory, NodeRow};
use crate::listing::options::{self, Output, choose};
use crate::listing::value::{Dialect, Style};

/// How one kind of record is printed.
struct Form {
    plural: &'static str,
    /// A label that ends in `?` is left out when its value is missing.
    lines: &'static str,
    json: &'static str,
}

const JOB: Form = Form {
    plural: "jobs",
    json: JOB_JSON,
    lines: "JobId ArrayJobId?=ArrayParent ArrayTaskId? ArrayTaskThrottle? HetJobId? HetJobOffset? JobName=Name
        HetJobIdSet?
        UserId=UserAndID GroupId=GroupAndID
        Priority=PriorityLong Nice Account QOS WCKey?
        JobState=State Reason Dependency
        Requeue Restarts=RestartCnt BatchFlag ExitCode
        RunTime=TimeUsed TimeLimit TimeMin
        SubmitTime EligibleTime
        StartTime EndTime Deadline
        SuspendTime
        Partition AllocNode=AllocNodes
        ReqNodeList ExcNodeList
        NodeList SchedNodeList?=SchedNodes
        BatchHost?
        NumNodes NumCPUs NumTasks CPUs/Task=cpus-per-task
        ReqTRES
        AllocTRES
        MinCPUsNode=MinCPUs MinMemoryCPU? MinMemoryNode? MinTmpDiskNode=MinTmpDisk
        Features=Feature
        OverSubscribe Contiguous Licenses
        Command
        WorkDir
        Comment?
        SystemComment?
        StdErr?
        StdIn?
        StdOut?
        CpusPerTres?=cpus-per-tres
        MemPerTres?=mem-per-tres
        TresPerJob?=tres-per-job
        TresPerNode?=tres-per-node
        TresPerTask?=tres-per-task",
};

const STEP: Form = Form {
    plural: "steps",
    json: STEP_JSON,
    lines: "StepId UserId StartTime TimeLimit
        State Partition NodeList
        Nodes=NumNodes CPUs=NumCPUs Tasks=NumTasks Name
        TRES=AllocTRES",
};

const NODE: Form = Form {
    plural: "nodes",
    json: "name=NodeName hostname=NodeHost address=NodeAddr state[]=State partitions[]=Partitions cpus=CPUs \
        effective_cpus=CPUs alloc_cpus=CPUsAllocated alloc_idle_cpus=CPUsIdle cpu_load=CPUsLoad sockets=Sockets \
        cores=Cores threads=Threads real_memory=Memory alloc_memory=AllocMem free_mem#=FreeMem temporary_disk=Disk \
        features[]=Features active_features[]=features_act gres=Gres gres_used=GresUsed tres=TRES tres_used=AllocTRES \
        weight=Weight reason=Reason reason_changed_at#=TimeStamp reason_set_by_user=User version=Version",
    lines: "NodeName CoresPerSocket=Cores
        CPUAlloc=CPUsAllocated CPUEfctv=CPUs CPUTot=CPUs CPULoad=CPUsLoad
        AvailableFeatures=Features
        ActiveFeatures=features_act
        Gres
        GresUsed?
        NodeAddr NodeHostName=NodeHost Version
        RealMemory=Memory AllocMem FreeMem Sockets
        State ThreadsPerCore=Threads TmpDisk=Disk Weight
        Partitions?
        CfgTRES=TRES
        AllocTRES
        Reason?=SignedReason",
};

const PARTITION: Form = Form {
    plural: "partitions",
    json: PARTITION_JSON,
    lines: "PartitionName
        AllowGroups AllowAccounts AllowQos
        Default DefaultTime=DefaultTimeOrNone ExclusiveUser
        MaxNodes MaxTime MaxCPUsPerNode
        Nodes=PartitionNodes
        PriorityJobFactor PriorityTier OverSubscribe PreemptMode NodeChoice
        State=PartitionState TotalCPUs=CPUsTotal TotalNodes=Nodes
        DefMemPerCPU? DefMemPerNode? DefMemPerGPU? DefCpuPerGPU? MaxMemPerJob
        TRES",
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entity {
    Jobs,
    Steps,
    Nodes,
    Partitions,
    Config,
    Licenses,
    Reservations,
    Hostnames,
    Hostlist,
    SortedHostlist,
}

const ENTITIES: &[(&str, Entity)] = &[
    ("jobs jobid", Entity::Jobs),
    ("steps stepid", Entity::Steps),
    ("nodes nodename", Entity::Nodes),
    ("partitions partitionname", Entity::Partitions),
    ("configuration", Entity::Config),
    ("licenses", Entity::Licenses),
    ("reservations", Entity::Reservations),
    ("hostnames", Entity::Hostnames),
    ("hostlist", Entity::Hostlist),
    ("hostlistsorted", Entity::SortedHostlist),
];

impl Scontrol {
    pub(super) async fn show(&self, out: &mut Output, words: &[String]) -> anyhow::Result<()> {
        let (what, rest) = words.split_first().context("say what to show, such as: show job 42")?;
        let (what, attached) = what.split_once('=').map_or((&**what, None), |(what, name)| (what, Some(name.into())));
        let names: Vec<String> = attached.into_iter().chain(rest.iter().cloned()).collect();
        // People have long typed `show host`, which would otherwise fit three.
        let entity = *choose(if what == "host" { "hostnames" } else { what }, "listing", ENTITIES)?;
        match entity {
            Entity::Jobs | Entity::Steps => self.show_jobs(out, entity == Entity::Steps, &names).await,
            Entity::Nodes | Entity::Partitions => self.show_nodes(out, entity == Entity::Partitions, &names).await,
            _ if self.json => bail!("berth implements --json only for jobs, steps, nodes and partitions"),
            Entity::Config => self.show_config(out, &names).await,
            Entity::Licenses => self.show_licenses(out, &names).await,
            Entity::Reservations => Ok(writeln!(out, "No reservations in the system")?),
            Entity::Hostnames | Entity::Hostlist | Entity::SortedHostlist => show_hosts(out, entity, &names),
        }
    }

    async fn show_jobs(&self, out: &mut Output, steps: bool, ids: &[String]) -> anyhow::Result<()> {
        let filter = JobFilter { jobs: options::job_refs(ids)?, ..JobFilter::default() };
        let query = JobQuery { filter, recently_ended: true, with_plan: !steps, ..JobQuery::default() };
        let (listing, mut rows) = Listing::load(&mut self.target.connect().await?, &query, self.json).await?;
        if let Some(unknown) = query.filter.jobs.iter().find(|id| !rows.iter().any(|row| row.job().is_named_by(id))) {
            return Err(Refusal::unknown_job(unknown.id).into());
        }
        rows.sort_by_key(JobRow::place);
        if steps {
            rows = rows.iter().flat_map(JobRow::steps).collect();
            ensure!(ids.is_empty() || !rows.is_empty(), "Job step {} not found", ids.join(","));
        }
        let shares = |row: &JobRow| {
            let spell = |share: &berth_model::NodeShare| {
                let gpus = row.spell_gpus(share).unwrap_or_default();
                format!("Nodes={} CPUs={} Mem={} GRES={gpus}", share.node, share.cpus, share.memory.0)
            };
            row.job().shares().iter().filter(|_| self.details > 0 && !steps).map(spell).collect()
        };
        self.print(out, if steps { STEP } else { JOB }, &listing.cluster, &rows, shares)
    }

    async fn show_nodes(&self, out: &mut Output, partitions: bool, names: &[String]) -> anyhow::Result<()> {
        let inventory = Inventory::new(self.target.connect().await?.cluster().await?);
        let (form, noun, mut rows, names) = match partitions {
            true => (PARTITION, "Partition", inventory.partitions().collect_vec(), options::words(names)?),
            false => (NODE, "Node", inventory.nodes().collect_vec(), options::hosts(names)?),
        };
        if !names.is_empty() {
            let name =
                |row: &NodeRow| row.partition().map_or_else(|| row.node_list(), |partition| partition.name.clone());
            let by_name: HashMap<_, _> = rows.into_iter().map(|row| (name(&row), row)).collect();
            let find = |name: &String| by_name.get(name).cloned().with_context(|| format!("{noun} {name} not found"));
            rows = names.iter().map(find).try_collect()?;
        }
        self.print(out, form, &inventory.cluster.name, &rows, |_| Vec::new())
    }

    fn print<R: Record>(
        &self,
        out: &mut Output,
        form: Form,
        cluster: &str,
        rows: &[R],
        details: impl Fn(&R) -> Vec<String>,
    ) -> anyhow::Result<()> {
        if self.json {
            let shape = Shape::new(form.json)?;
            return Ok(json::print_list(out, form.plural, cluster, rows.iter().map(|row| shape.of(row)))?);
        }
        if rows.is_empty() && !self.quiet {
            writeln!(out, "No {} in the system", form.plural)?;
        }
        let layout: Vec<_> = form.lines.lines().map(field::layout::<R>).try_collect()?;
        let (style, mut cell) = (Style::new(Dialect::Scontrol, false), String::new());
        for row in rows {
            let mut pair = |&(label, field): &(&str, &field::Field<R>)| {
                field.spell(row, style, &mut cell);
                let hidden = label.ends_with('?') && (field.value)(row).is_missing();
                (!hidden).then(|| format!("{}={cell}", label.trim_end_matches('?')))
            };
            let lines = layout.iter().map(|line| line.iter().filter_map(&mut pair).join(" "));
            self.print_record(out, lines.filter(|line| !line.is_empty()).chain(details(row)))?;
        }
        Ok(())
    }

    fn print_record(&self, out: &mut Output, lines: impl IntoIterator<Item = String>) -> std::io::Result<()> {
        let (between, after) = if self.oneliner { (" ", "") } else { ("\n   ", "\n") };
        writeln!(out, "{}{after}", lines.into_iter().format(between))
    }

    async fn show_config(&self, out: &mut Output, names: &[String]) -> anyhow::Result<()> {
        ensure!(names.is_empty(), "show config takes no argument");
        let settings = self.target.connect().await?.cluster().await?.settings;
        let version = ("SLURM_VERSION", options::release());
        writeln!(out, "Configuration data as of {}", clock::spell(clock::now()))?;
        for (name, value) in settings.iter().map(|setting| (&*setting.name, &*setting.value)).chain([version]) {
            writeln!(out, "{name:23} = {}", printable(if value.is_empty() { "(null)" } else { value }))?;
        }
        Ok(())
    }

    async fn show_licenses(&self, out: &mut Output, names: &[String]) -> anyhow::Result<()> {
        let mut client = self.target.connect().await?;
        let (settings, jobs) = (client.cluster().await?.settings, client.jobs(&JobQuery::default()).await?);
        let list = settings.iter().find(|setting| setting.name == "Licenses").map_or("", |setting| &setting.value);
        let held =
            jobs.iter().filter(|view| view.job.allocation.is_some()).flat_map(|view| &view.job.spec.request.licenses);
        let used = held.map(|amount| (&*amount.name, amount.count)).into_grouping_map().sum();
        let configured = list.split(',').filter_map(|item| item.rsplit_once(':'));
        let shown =
            configured.filter(|(name, _)| names.is_empty() || names.iter().any(|own| own == name)).collect_vec();
        if shown.is_empty() {
            ensure!(names.is_empty(), "License {} not found", names.join(","));
            writeln!(out, "No licenses configured")?;
        }
        for (name, total) in shown {
            let (total, used) = (parse_count(total).unwrap_or(0), used.get(name).copied().unwrap_or(0));
            let counts = format!("Total={total} Used={used} Free={}", total.saturating_sub(used));
            self.print_record(out, [format!("LicenseName={name}"), counts])?;
        }
        Ok(())
    }
}

fn show_hosts(out: &mut Output, entity: Entity, lists: &[String]) -> anyhow::Result<()> {
    let list = match lists {
        [] if entity == Entity::Hostnames => {
            options::variable("SLURM_JOB_NODELIST").or(options::variable("SLURM_NODELIST"))
        }
        [file] if file.starts_with('/') => {
            Some(std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?)
        }
        _ => Some(lists.join(",")),
    };
    let mut hosts = hostlist::expand(&list.unwrap_or_default())?;
    ensure!(!hosts.is_empty(), "the host list is empty: give one, such as n[1-4]");
    if entity == Entity::SortedHostlist {
        hosts.sort_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b)));
    }
    let text =
        if entity == Entity::Hostnames { hosts.join("\n") } else { hostlist::fold(hosts.iter().map(String::as_str)) };
    Ok(writeln!(out, "{text}")?)
}
