//! The variables that describe a job, a step and a task to the processes in them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;

use crate::{GpuSet, Job, MemoryRequest, Request, Step, StepId};

/// `NAME=value` each. A later one replaces an earlier one of the same name.
#[derive(Default)]
pub struct Variables(pub Vec<OsString>);

/// Whether a variable describes the job that the submitter ran in, and so must not reach a new one.
pub fn describes_a_job(name: &OsStr) -> bool {
    const PREFIXES: &str = "ARRAY_ CPUS_ CLUSTER_NAME GPUS GTIDS HET_ JOB LOCALID MEM_PER_ NNODES NODE NPROCS NTASKS \
        PROCID RESTART_COUNT STEP SUBMIT_ TASK";
    let slurms = |rest: &[u8]| PREFIXES.split(' ').any(|prefix| rest.starts_with(prefix.as_bytes()));
    name.as_bytes().strip_prefix(b"SLURM_").is_some_and(slurms) || name == "SLURMD_NODENAME"
}

/// The name and the value in `NAME=value`.
pub fn split_variable(variable: &[u8]) -> Option<(&OsStr, &OsStr)> {
    let equals = variable.iter().position(|&byte| byte == b'=')?;
    Some((OsStr::from_bytes(&variable[..equals]), OsStr::from_bytes(&variable[equals + 1..])))
}

/// `2(x3),1`.
fn repeated(counts: impl Iterator<Item = u32>) -> String {
    let spell = |(times, count)| if times == 1 { format!("{count}") } else { format!("{count}(x{times})") };
    counts.dedup_with_count().map(spell).join(",")
}

impl Variables {
    pub fn set(&mut self, name: &str, value: impl std::fmt::Display) {
        self.0.push(format!("{name}={value}").into());
    }

    pub fn set_path(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.0.push([name.as_ref(), "=".as_ref(), value.as_ref()].into_iter().collect());
    }

    fn set_some(&mut self, name: &str, value: Option<impl std::fmt::Display>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    fn set_both(&mut self, names: [&str; 2], value: impl std::fmt::Display) {
        names.into_iter().for_each(|name| self.set(name, &value));
    }

    /// What holds on every node of the job.
    pub fn describe_job(&mut self, job: &Job, cluster_name: &str) {
        let (spec, shares) = (&job.spec, job.shares());
        let request = &spec.request;
        self.set("SLURM_CLUSTER_NAME", cluster_name);
        self.set_both(["SLURM_JOB_ID", "SLURM_JOBID"], job.id);
        self.set("SLURM_JOB_NAME", &spec.name);
        self.set("SLURM_JOB_PARTITION", job.partitions().join(","));
        self.set("SLURM_JOB_USER", &spec.user.name);
        self.set("SLURM_JOB_UID", spec.user.uid);
        self.set("SLURM_JOB_GID", spec.user.gid);
        self.set_some("SLURM_JOB_ACCOUNT", Some(&spec.account).filter(|account| !account.is_empty()));
        self.set("SLURM_JOB_QOS", &spec.qos);
        self.set_path("SLURM_SUBMIT_DIR", &spec.submit_dir);
        self.set("SLURM_SUBMIT_HOST", &spec.submit_host);
        self.set_both(["SLURM_JOB_NODELIST", "SLURM_NODELIST"], job.node_list());
        self.set_both(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], shares.len());
        self.set("SLURM_JOB_CPUS_PER_NODE", repeated(shares.iter().map(|share| share.cpus)));
        if request.tasks.or(request.tasks_per_node).or(request.tasks_per_gpu).is_some() {
            self.set_both(["SLURM_NTASKS", "SLURM_NPROCS"], job.totals().tasks);
            self.set("SLURM_TASKS_PER_NODE", repeated(shares.iter().map(|share| share.tasks)));
        } else {
            // mpirun takes this as its slots.
            let slots = shares.iter().map(|share| (share.cpus / request.cpus_per_task.unwrap_or(1)).max(1));
            self.set("SLURM_TASKS_PER_NODE", repeated(slots));
        }
        self.set_some("SLURM_JOB_START_TIME", job.started.map(|start| start.seconds()));
        self.set_some("SLURM_JOB_END_TIME", job.expiry().map(|end| end.seconds()));
        self.set_some("SLURM_RESTART_COUNT", Some(job.restarts()).filter(|&count| count > 0));
        self.set_some("SLURM_JOB_LICENSES", Some(request.licenses.iter().join(",")).filter(|list| !list.is_empty()));
        self.describe_request(request);
        match job.memory {
            Some(MemoryRequest::PerCpu(size)) => self.set("SLURM_MEM_PER_CPU", size.0),
            Some(MemoryRequest::PerGpu(size)) => self.set("SLURM_MEM_PER_GPU", size.0),
            Some(MemoryRequest::PerNode(_)) | None => {
                self.set_some("SLURM_MEM_PER_NODE", shares.iter().map(|share| share.memory.0).min());
            }
        }
        if let Some(array) = &job.array {
            self.set("SLURM_ARRAY_JOB_ID", array.id);
            self.set("SLURM_ARRAY_TASK_ID", &array.tasks);
            self.set("SLURM_ARRAY_TASK_COUNT", array.count);
            self.set("SLURM_ARRAY_TASK_MIN", array.bounds.first);
            self.set("SLURM_ARRAY_TASK_MAX", array.bounds.last);
            self.set("SLURM_ARRAY_TASK_STEP", array.bounds.step);
        }
    }

    /// Each component's variables, with `_HET_GROUP_n` after their names.
    pub fn describe_components<'a>(&mut self, components: impl Iterator<Item = &'a Job>, cluster_name: &str) {
        for (index, component) in components.enumerate() {
            let mut own = Self::default();
            own.describe_job(component, cluster_name);
            let renamed = own.0.iter().filter_map(|variable| variable.to_str());
            self.0.extend(renamed.map(|variable| variable.replacen('=', &format!("_HET_GROUP_{index}="), 1).into()));
            self.set_some("SLURM_HET_SIZE", component.heterogeneous.map(|part| part.components));
        }
    }

    /// Options that were given. The others stay unset.
    pub fn describe_request(&mut self, request: &Request) {
        self.set_some("SLURM_CPUS_PER_TASK", request.cpus_per_task);
        self.set_some("SLURM_CPUS_PER_GPU", request.cpus_per_gpu);
        self.set_some("SLURM_NTASKS_PER_NODE", request.tasks_per_node);
        self.set_some("SLURM_NTASKS_PER_GPU", request.tasks_per_gpu);
        let gpus = |count: Option<u32>| count.map(|count| request.spell_gpus(count));
        self.set_some("SLURM_GPUS", gpus(request.gpus));
        self.set_some("SLURM_GPUS_PER_NODE", gpus(request.gpus_per_node));
        self.set_some("SLURM_GPUS_PER_TASK", gpus(request.gpus_per_task));
    }

    /// What holds for every task of a step on one of its nodes.
    pub fn describe_step(&mut self, job: &Job, step: &Step, node_index: usize) {
        let part = &step.parts[node_index];
        self.set("SLURMD_NODENAME", &part.node);
        self.set("SLURM_NODEID", node_index);
        self.set("SLURM_CPUS_ON_NODE", part.cpus);
        self.set("SLURM_GTIDS", part.ranks.iter().join(","));
        self.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        self.set_some("SLURM_GPUS_ON_NODE", Some(part.gpus.len()).filter(|&count| count > 0));
        let share = job.shares().iter().find(|share| share.node == part.node);
        self.set_some("SLURM_JOB_GPUS", share.map(|share| share.gpus).filter(|gpus| !gpus.is_empty()));
        if step.id == StepId::BATCH {
            self.set("ENVIRONMENT", "BATCH");
            self.set("HOSTNAME", &part.node);
            return;
        }
        let tasks_per_node = repeated(step.parts.iter().map(|part| part.ranks.len() as u32));
        self.set_both(["SLURM_STEP_ID", "SLURM_STEPID"], step.id);
        self.set("SLURM_STEP_NODELIST", step.node_list());
        self.set_both(["SLURM_STEP_NUM_NODES", "SLURM_NNODES"], step.parts.len());
        self.set("SLURM_STEP_NUM_TASKS", step.tasks());
        self.set_both(["SLURM_NTASKS", "SLURM_NPROCS"], step.tasks());
        self.set_both(["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"], tasks_per_node);
        self.set_some("SLURM_STEP_GPUS", Some(part.gpus).filter(|gpus| !gpus.is_empty()));
    }

    pub fn describe_task(&mut self, rank: u32, local_index: usize, gpus: GpuSet) {
        self.set("SLURM_PROCID", rank);
        self.set("SLURM_LOCALID", local_index);
        self.set("CUDA_VISIBLE_DEVICES", gpus);
    }
}
