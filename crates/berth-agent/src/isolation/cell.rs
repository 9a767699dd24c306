//! What a job has on one node.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use berth_model::{GpuSet, Mebibytes, User};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::cgroup::Cgroup;

const TMP_PREFIX: &str = "berth-job-";

/// A later version of berth may read it, so a field's tag and type never change.
#[derive(Clone, prost::Message)]
pub struct Cell {
    #[prost(message, required, tag = 1)]
    pub cgroup: Cgroup,
    #[prost(message, required, tag = 2)]
    pub limits: Limits,
    /// The first thread of each of its cores.
    #[prost(uint32, repeated, tag = 3)]
    pub cores: Vec<u32>,
    #[prost(string, tag = 4)]
    pub tmp_dir: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Limits {
    #[prost(uint64, tag = 1)]
    pub mebibytes: u64,
    /// Empty for a job that is not pinned.
    #[prost(uint32, repeated, tag = 2)]
    pub cpus: Vec<u32>,
    /// The minors of the GPUs that it cannot open.
    #[prost(uint32, repeated, tag = 3)]
    pub hidden_gpus: Vec<u32>,
}

impl Cell {
    pub fn make_tmp_dir(tmp_fs: &Path, job: &str, user: &User) -> io::Result<String> {
        let dir = nix::unistd::mkdtemp(&tmp_fs.join(format!("{TMP_PREFIX}{job}-XXXXXX")))?;
        if nix::unistd::geteuid().is_root() {
            std::os::unix::fs::lchown(&dir, Some(user.uid.0), Some(user.gid))?;
        }
        Ok(dir.to_string_lossy().into())
    }

    /// Whether a TMPDIR that came with a job is the user's own choice, and is of use on this node.
    pub fn gives_way_to(tmp_dir: &Path) -> bool {
        let is_a_jobs = tmp_dir.file_name().is_some_and(|name| name.as_bytes().starts_with(TMP_PREFIX.as_bytes()));
        !is_a_jobs && tmp_dir != "/tmp" && tmp_dir.is_dir()
    }

    /// `rm` follows no link, stops at a mount, and copes with a tree of any depth.
    pub fn remove_tmp_dir(&self) {
        let run = |program, options: [&str; 2]| {
            Command::new(program).args(options).arg(&self.tmp_dir).output().is_ok_and(|output| output.status.success())
        };
        // A read-only directory stops only an ordinary user.
        if !nix::unistd::geteuid().is_root() {
            run("chmod", ["-R", "u+rwX"]);
        }
        if !run("rm", ["-rf", "--one-file-system"]) {
            tracing::warn!("cannot remove {}, the TMPDIR of a job that has ended", self.tmp_dir);
        }
    }

    /// Binds the calling process, which is all the pinning there is without a cpuset.
    pub fn set_affinity(&self, one_thread_per_core: bool) -> nix::Result<()> {
        let (cpus, mut set) = (if one_thread_per_core { &self.cores } else { &self.limits.cpus }, CpuSet::new());
        cpus.iter().try_for_each(|&cpu| set.set(cpu as usize))?;
        if cpus.is_empty() { Ok(()) } else { sched_setaffinity(Pid::from_raw(0), &set) }
    }

    /// The ordinals that CUDA gives to some of the job's GPUs. Behind a fence it counts only those that it can open.
    pub fn cuda_ordinals(&self, some: GpuSet, of_job: GpuSet) -> GpuSet {
        let is_chosen = |(_, gpu): &(usize, usize)| some.iter().any(|chosen| chosen == *gpu);
        match self.limits.hidden_gpus[..] {
            [] => some,
            _ => of_job.iter().enumerate().filter(is_chosen).map(|(ordinal, _)| ordinal).collect(),
        }
    }

    /// The largest process stands in for the peak on kernels that keep none.
    pub fn describe_oom(&self, node: &str, largest_process_kib: u64) -> String {
        let peak = Mebibytes(self.cgroup.peak_bytes().unwrap_or(largest_process_kib << 10).div_ceil(1 << 20));
        format!(
            "it ran out of memory on {node}, with a limit of {} and a peak of {peak}",
            Mebibytes(self.limits.mebibytes)
        )
    }
}
