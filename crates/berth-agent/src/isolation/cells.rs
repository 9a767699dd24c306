//! The cells on one node. Each lasts from its job's first step there until the controller says that the job is over.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use berth_model::{Hardware, Job, NodeName, StepId, StepKey, StepOrder};
use berth_proto::{Wire, pb};
use bstr::ByteSlice;
use itertools::Itertools;

use super::cell::{Cell, Limits};
use super::cgroup::Cgroup;
use super::{Isolation, cores};

const LEAST_MEBIBYTES: u64 = 30;
/// A cgroup that has never held more than this is as good as new: it has no peak or cache to speak of.
const UNUSED_BYTES: u64 = 16 << 20;
const MOST_SPARES: usize = 256;

pub struct Cells {
    isolation: Arc<Isolation>,
    node: NodeName,
    /// By position on the bus.
    gpu_minors: Vec<Option<u32>>,
    jobs: HashMap<StepKey, Tenancy>,
    /// For the next job with the same limits, because making a cgroup costs more than the rest of a launch.
    spares: VecDeque<(Limits, Cgroup)>,
}

#[derive(Default)]
struct Tenancy {
    cell: Cell,
    running: HashSet<StepId>,
    suspended: bool,
    /// The job is over, and the cell goes with its last step.
    is_over: bool,
    is_recorded: bool,
    is_reusable: bool,
}

fn of_job(key: StepKey) -> StepKey {
    StepKey { step: StepId::JOB, ..key }
}

impl Cells {
    /// With the cells that an earlier agent left, for these steps among others.
    pub fn adopt(isolation: Arc<Isolation>, node: NodeName, hardware: &Hardware, keys: &[StepKey]) -> Self {
        let adopt = |&key: &StepKey| {
            let cell = isolation.spool.slot(&node, key).cell().ok()?;
            let running = keys.iter().filter(|&&other| of_job(other) == key && other != key).map(|other| other.step);
            Some((key, Tenancy { cell, running: running.collect(), is_recorded: true, ..Tenancy::default() }))
        };
        let jobs = keys.iter().filter_map(adopt).collect();
        let gpu_minors = hardware.gpus.iter().map(|gpu| gpu.minor).collect();
        Self { isolation, node, gpu_minors, jobs, spares: VecDeque::new() }
    }

    pub fn keys(&self) -> impl Iterator<Item = StepKey> {
        self.jobs.keys().copied()
    }

    /// Sees that a step that is about to start has a cell. An admin's script runs outside it.
    pub fn admit(&mut self, key: StepKey, job: &pb::Job, tmp_fs: &[u8]) -> anyhow::Result<()> {
        if key.step.script_name().is_some() {
            return Ok(());
        }
        let (step, key) = (key.step, of_job(key));
        let mut tenancy = match self.jobs.remove(&key) {
            Some(tenancy) => tenancy,
            None => {
                Tenancy { cell: self.furnish(&Job::unpack(job.clone())?, tmp_fs.to_path()?)?, ..Tenancy::default() }
            }
        };
        // The cgroup of a job between steps goes with the scope of the agent that made it.
        let is_ready = tenancy.is_recorded && tenancy.cell.cgroup.exists();
        let enclosed = if is_ready { Ok(()) } else { self.enclose(key, &mut tenancy) };
        tenancy.running.insert(step);
        self.jobs.insert(key, tenancy);
        enclosed
    }

    /// All of a cell but its cgroup.
    fn furnish(&self, job: &Job, tmp_fs: &Path) -> anyhow::Result<Cell> {
        let share =
            job.shares().iter().find(|share| share.node == self.node).context("it has no share of this node")?;
        let taken = self.jobs.values().flat_map(|other| other.cell.cores.iter().map(|&core| (core, other.suspended)));
        let cores = cores::choose(&self.isolation.cores, taken, share.cpus.max(1) as usize);
        let others = self.gpu_minors.iter().enumerate().filter(|(gpu, _)| !share.gpus.iter().contains(gpu));
        let limits = Limits {
            mebibytes: share.memory.0.max(LEAST_MEBIBYTES),
            cpus: cores.iter().flat_map(|core| &core.threads).copied().sorted().collect(),
            hidden_gpus: self
                .isolation
                .root
                .devices
                .as_ref()
                .and(others.map(|gpu| *gpu.1).collect())
                .unwrap_or_default(),
        };
        let tmp_dir = Cell::make_tmp_dir(tmp_fs, &job.id.to_string(), &job.spec.user)
            .with_context(|| format!("cannot make a TMPDIR in {}", tmp_fs.display()))?;
        Ok(Cell { limits, cores: cores.iter().map(|core| core.threads[0]).collect(), tmp_dir, ..Cell::default() })
    }

    fn enclose(&mut self, key: StepKey, tenancy: &mut Tenancy) -> anyhow::Result<()> {
        let cell = &mut tenancy.cell;
        let spare = self.spares.iter().rposition(|spare| spare.0 == cell.limits);
        let cgroup = match spare.and_then(|index| self.spares.remove(index)) {
            Some((_, cgroup)) => cgroup,
            None => self.isolation.root.make_child(&self.isolation.new_name(), &cell.limits)?,
        };
        std::mem::replace(&mut cell.cgroup, cgroup).remove();
        self.isolation.spool.slot(&self.node, key).save_cell(cell).context("cannot write to the spool")?;
        (tenancy.is_recorded, tenancy.is_reusable) = (true, true);
        Ok(())
    }

    pub fn follow(&mut self, key: StepKey, order: StepOrder) {
        let Some(tenancy) = self.jobs.get_mut(&of_job(key)) else { return };
        match order {
            StepOrder::Control(control) => tenancy.suspended = control.suspended,
            StepOrder::Forget if key.step == StepId::JOB => tenancy.is_over = true,
            _ => {}
        }
        self.close_if_done(of_job(key));
    }

    /// Whether a step's end may be reported. A job's last step waits until the cell is empty, and kills to
    /// empty it, so that nothing outlives a supervisor that was itself killed.
    pub fn release(&mut self, key: StepKey) -> bool {
        let Some(tenancy) = self.jobs.get_mut(&of_job(key)) else { return true };
        if tenancy.running.iter().all(|&step| step == key.step) && tenancy.cell.cgroup.kill() {
            return false;
        }
        tenancy.running.remove(&key.step);
        self.close_if_done(of_job(key));
        true
    }

    fn close_if_done(&mut self, key: StepKey) {
        let is_done = self.jobs.get(&key).is_some_and(|tenancy| tenancy.is_over && tenancy.running.is_empty());
        let Some(Tenancy { cell, is_reusable, .. }) = is_done.then(|| self.jobs.remove(&key)).flatten() else { return };
        if is_reusable && cell.cgroup.peak_bytes().is_some_and(|peak| peak <= UNUSED_BYTES) {
            self.spares.push_back((cell.limits.clone(), cell.cgroup.clone()));
        } else {
            cell.cgroup.remove();
        }
        if self.spares.len() > MOST_SPARES {
            self.spares.pop_front().into_iter().for_each(|(_, oldest)| oldest.remove());
        }
        if std::fs::remove_dir(&cell.tmp_dir).is_ok() {
            return self.isolation.spool.slot(&self.node, key).remove_cell();
        }
        // The record stays until the files have gone, so that the next agent finishes what this one does not.
        let (isolation, node) = (self.isolation.clone(), self.node.clone());
        std::thread::spawn(move || {
            cell.remove_tmp_dir();
            isolation.spool.slot(&node, key).remove_cell();
        });
    }
}
