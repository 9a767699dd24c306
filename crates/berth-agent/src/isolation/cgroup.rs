//! One cgroup, in either version of the kernel's interface.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Context;
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid};

use super::cell::Limits;
use super::device_filter::{self, NVIDIA_MAJOR};

/// The directory for each controller that is in use. In version 2 they are all the same one.
#[derive(Clone, prost::Message)]
pub struct Cgroup {
    #[prost(bool, tag = 1)]
    pub is_v2: bool,
    #[prost(string, optional, tag = 2)]
    pub memory: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub cpuset: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub devices: Option<String>,
    /// Where its processes are listed and killed.
    #[prost(string, optional, tag = 5)]
    pub freezer: Option<String>,
}

pub fn write(dir: &str, file: &str, value: impl Display) -> anyhow::Result<()> {
    let path = format!("{dir}/{file}");
    let written =
        File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.with_context(|| format!("cannot write to {path}"))
}

pub fn read(dir: &str, file: &str) -> Option<String> {
    fs::read_to_string(format!("{dir}/{file}")).ok()
}

/// A version 1 cpuset takes no process until it has CPUs and memory nodes.
pub fn inherit(dir: &str, file: &str) -> anyhow::Result<()> {
    write(dir, file, read(&format!("{dir}/.."), file).unwrap_or_default())
}

impl Cgroup {
    pub fn dirs(&self) -> impl Iterator<Item = &str> {
        [&self.memory, &self.cpuset, &self.devices, &self.freezer].into_iter().flatten().map(String::as_str).dedup()
    }

    pub fn make_child(&self, name: &str, limits: &Limits) -> anyhow::Result<Self> {
        let below = |dir: &Option<String>| dir.as_ref().map(|dir| format!("{dir}/{name}"));
        let child = Self {
            is_v2: self.is_v2,
            memory: below(&self.memory),
            cpuset: below(&self.cpuset),
            devices: below(&self.devices),
            freezer: below(&self.freezer),
        };
        child.create(limits).inspect_err(|_| child.remove()).map(|()| child)
    }

    fn create(&self, limits: &Limits) -> anyhow::Result<()> {
        self.dirs().unique().try_for_each(|dir| fs::create_dir(dir).with_context(|| format!("cannot make {dir}")))?;
        if let Some(dir) = &self.memory {
            write(dir, if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" }, limits.mebibytes << 20)?;
            // Or a job over its limit would crawl on in swap. A kernel without swap lacks the file.
            let _ = write(dir, if self.is_v2 { "memory.swap.max" } else { "memory.swappiness" }, 0);
        }
        if let Some(dir) = &self.cpuset {
            if !self.is_v2 {
                inherit(dir, "cpuset.mems")?;
            }
            write(dir, "cpuset.cpus", limits.cpus.iter().format(","))?;
        }
        match self.devices.as_ref().filter(|_| !limits.hidden_gpus.is_empty()) {
            Some(dir) if self.is_v2 => device_filter::attach(dir, &limits.hidden_gpus).context("cannot fence GPUs"),
            Some(dir) => {
                let deny = |minor| write(dir, "devices.deny", format_args!("c {NVIDIA_MAJOR}:{minor} rwm"));
                limits.hidden_gpus.iter().try_for_each(deny)
            }
            None => Ok(()),
        }
    }

    pub fn exists(&self) -> bool {
        self.dirs().all(|dir| Path::new(dir).exists())
    }

    pub fn remove(&self) {
        self.dirs().for_each(|dir| drop(fs::remove_dir(dir)));
    }

    /// Forks, and tells the child whether it got into the cgroup.
    ///
    /// Moving a whole process waits for every CPU, which takes milliseconds. Being born in a cgroup
    /// does not, and nor does a thread that moves itself.
    ///
    /// # Safety
    /// The process must have one thread.
    pub unsafe fn fork(&self) -> io::Result<(ForkResult, anyhow::Result<()>)> {
        if let Some(dir) = self.freezer.as_ref().filter(|_| self.is_v2).and_then(|dir| File::open(dir).ok()) {
            const CLONE_INTO_CGROUP: u64 = 1 << 33;
            // `struct clone_args`, which Linux has had in this form since 5.7.
            let arguments = [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, dir.as_raw_fd() as u64];
            // SAFETY: with no stack given, this is a fork.
            match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) } {
                0 => return Ok((ForkResult::Child, Ok(()))),
                child @ 1.. => return Ok((ForkResult::Parent { child: Pid::from_raw(child as i32) }, Ok(()))),
                _ => {}
            }
        }
        // SAFETY: the caller's promise.
        let side = unsafe { nix::unistd::fork() }?;
        let file = if self.is_v2 { "cgroup.procs" } else { "tasks" };
        Ok((side, self.dirs().filter(|_| side.is_child()).try_for_each(|dir| write(dir, file, 0))))
    }

    /// Sends KILL to every process, and says whether there was any.
    pub fn kill(&self) -> bool {
        let Some(dir) = &self.freezer else { return false };
        let list = || read(dir, "cgroup.procs").unwrap_or_default();
        if list().is_empty() {
            return false;
        }
        // Frozen, none can fork its way out of the list.
        let (file, [frozen, thawed]) =
            if self.is_v2 { ("cgroup.freeze", ["1", "0"]) } else { ("freezer.state", ["FROZEN", "THAWED"]) };
        let _ = write(dir, file, frozen);
        // A process in another pid namespace is listed as 0.
        for pid in list().lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid > 0) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        let _ = write(dir, file, thawed);
        true
    }

    pub fn oom_kills(&self) -> u64 {
        let file = if self.is_v2 { "memory.events" } else { "memory.oom_control" };
        let events = self.memory.as_ref().and_then(|dir| read(dir, file)).unwrap_or_default();
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }

    pub fn peak_bytes(&self) -> Option<u64> {
        let file = if self.is_v2 { "memory.peak" } else { "memory.max_usage_in_bytes" };
        read(self.memory.as_ref()?, file)?.trim().parse().ok()
    }
}
