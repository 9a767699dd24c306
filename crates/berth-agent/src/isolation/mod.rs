//! Keeps jobs apart. On each node a job has one cell, shared by its steps: cores, a cgroup and a TMPDIR.
//!
//! The agent makes the cell and records it in the spool, where supervisors and the next agent read it.

mod cell;
mod cells;
mod cgroup;
mod cores;
mod device_filter;
mod hierarchy;
mod systemd;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

pub use cell::Cell;
pub use cells::Cells;
pub use cgroup::Cgroup;
use itertools::Itertools;

use crate::inventory::{self, Core};
use crate::spool::Spool;

/// What this machine can enforce.
pub struct Isolation {
    spool: Spool,
    /// The parent of every cell's cgroup.
    root: Cgroup,
    /// None where the nodes are emulated.
    cores: Vec<Core>,
    /// Starts from the time, so that no name of an earlier agent's is used again.
    next_name: AtomicU64,
}

/// Differs between the clusters on one machine. FNV-1a, because it must be the same in every version.
fn cluster_tag(dir: &Path) -> String {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!("berth-{:016x}", dir.as_os_str().as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix))
}

impl Isolation {
    pub async fn start(dir: &Path, launcher: u32, pins: bool, fences: bool) -> anyhow::Result<Self> {
        let tag = cluster_tag(dir);
        systemd::move_to_scope(&tag, launcher).await;
        let root = hierarchy::make_root(&tag, launcher, pins, fences);
        let gaps = [
            (root.memory.is_none(), "limit memory"),
            (pins && root.cpuset.is_none(), "keep a job from changing its CPU affinity"),
            (fences && root.devices.is_none(), "keep a job from other jobs' GPUs"),
            (root.freezer.is_none(), "end a job whose supervisor is killed"),
        ];
        let gaps = gaps.iter().filter(|gap| gap.0).map(|gap| gap.1).join(", or ");
        if !gaps.is_empty() {
            tracing::warn!("for want of cgroups, this agent cannot {gaps}. Run it as root, in a cgroup of its own");
        }
        Ok(Self {
            spool: Spool::of(dir),
            root,
            cores: if pins { inventory::cores()? } else { Vec::new() },
            next_name: AtomicU64::new(SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64),
        })
    }

    fn new_name(&self) -> String {
        format!("{:x}", self.next_name.fetch_add(1, Ordering::Relaxed))
    }
}

/// Removes the cgroups that no job has. The launcher does it last, so it is done even if the agent was killed.
pub fn remove_idle_cgroups(dir: &Path) {
    let cells = Spool::of(dir).cells();
    let in_use: Vec<PathBuf> = cells.iter().flat_map(|(.., cell)| cell.cgroup.dirs().map(Into::into)).collect();
    for root in hierarchy::root_of(&cluster_tag(dir), std::process::id()).dirs() {
        let children = std::fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
        for idle in children.filter(|child| !in_use.contains(child)).chain([root.into()]) {
            let _ = std::fs::remove_dir(idle);
        }
    }
}

/// For a cluster whose jobs have ended, and whose directory is about to be deleted.
pub fn discard_cells(dir: &Path) {
    let spool = Spool::of(dir);
    for (node, key, cell) in spool.cells() {
        cell.remove_tmp_dir();
        spool.slot(&node, key).remove_cell();
    }
}
