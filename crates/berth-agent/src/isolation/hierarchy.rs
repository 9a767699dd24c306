//! Where a cluster's cgroups go: below the launcher's own, in each hierarchy.

use std::fs;
use std::path::Path;

use super::cgroup::{Cgroup, inherit, read, write};
use super::device_filter;

/// In version 2, a cgroup that hands controllers down may hold no process. So berth's own move to this child.
const LEAF: &str = "berth-supervisors";

/// The directory of a process's cgroup for a version 1 controller, or else its version 2 cgroup.
fn own_dir(pid: u32, controller: Option<&str>) -> Option<String> {
    let process = procfs::process::Process::new(pid as i32).ok()?;
    let is_wanted = |cgroup: &procfs::ProcessCGroup| match controller {
        Some(wanted) => cgroup.controllers.iter().any(|name| name == wanted),
        None => cgroup.hierarchy == 0,
    };
    let own = process.cgroups().ok()?.into_iter().find(is_wanted)?.pathname;
    process.mountinfo().ok()?.into_iter().find_map(|mount| {
        let is_wanted = match controller {
            Some(wanted) => mount.fs_type == "cgroup" && mount.super_options.contains_key(wanted),
            None => mount.fs_type == "cgroup2",
        };
        let dir = mount.mount_point.join(Path::new(&own).strip_prefix(&mount.root).ok().filter(|_| is_wanted)?);
        Some(dir.to_str()?.trim_end_matches(LEAF).trim_end_matches('/').into())
    })
}

/// Every directory that the cluster's root may have, whether it exists or not.
pub fn root_of(tag: &str, launcher: u32) -> Cgroup {
    let is_v2 = own_dir(launcher, Some("memory")).is_none();
    let dir = |controller| Some(format!("{}/{tag}", own_dir(launcher, Some(controller).filter(|_| !is_v2))?));
    Cgroup { is_v2, memory: dir("memory"), cpuset: dir("cpuset"), devices: dir("devices"), freezer: dir("freezer") }
}

/// With only those controllers that are wanted, and that this process has the right to use.
pub fn make_root(tag: &str, launcher: u32, pins: bool, fences: bool) -> Cgroup {
    let Cgroup { is_v2, memory, cpuset, devices, freezer } = root_of(tag, launcher);
    let made = |dir: Option<String>| dir.filter(|dir| fs::create_dir_all(dir).is_ok());
    let freezer = made(freezer);
    if let Some((parent, _)) = freezer.as_ref().filter(|_| is_v2).and_then(|dir| dir.rsplit_once('/')) {
        vacate(parent, launcher);
    }
    let hands_down = |dir: &String, controller| {
        let enable = |dir: &str| write(dir, "cgroup.subtree_control", format_args!("+{controller}")).is_ok();
        enable(&format!("{dir}/..")) && enable(dir)
    };
    let has_cpus = |dir: &String| ["cpuset.cpus", "cpuset.mems"].iter().all(|file| inherit(dir, file).is_ok());
    let memory = made(memory).filter(|dir| !is_v2 || hands_down(dir, "memory"));
    // A cgroup with processes refuses to hand down memory. It would hand down cpuset, but then its children
    // could take no process.
    let pins = pins && (!is_v2 || memory.is_some());
    Cgroup {
        is_v2,
        memory,
        cpuset: made(cpuset.filter(|_| pins))
            .filter(|dir| if is_v2 { hands_down(dir, "cpuset") } else { has_cpus(dir) }),
        devices: made(devices.filter(|_| fences)).filter(|_| !is_v2 || device_filter::load(&[]).is_ok()),
        freezer,
    }
}

/// Leaves the cgroup alone if anything but the agent and its launcher is in it.
fn vacate(dir: &str, launcher: u32) {
    let (processes, leaf) = (read(dir, "cgroup.procs").unwrap_or_default(), format!("{dir}/{LEAF}"));
    if processes.lines().all(|pid| pid.parse().is_ok_and(|pid| [launcher, std::process::id()].contains(&pid))) {
        for pid in processes.lines() {
            let _ = fs::create_dir(&leaf);
            let _ = write(&leaf, "cgroup.procs", pid);
        }
    }
}
