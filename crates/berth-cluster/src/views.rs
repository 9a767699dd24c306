//! Answers to queries. None of them changes anything.

use std::sync::Arc;

use berth_model::{
    ClusterView, Job, JobFilter, JobId, JobRef, JobState, JobView, Mebibytes, NodeSpec, NodeView, Partition, Reason,
    Script, Scripts, Setting, Slot, Span, Statistics, Timestamp, limits,
};
use berth_sched::{Plan, WaitReasons};
use itertools::{Either, Itertools};

use crate::Cluster;

impl Cluster {
    pub fn job(&self, id: JobId) -> Option<&Arc<Job>> {
        self.jobs.get(id)
    }

    pub fn named<'a>(&'a self, reference: &JobRef) -> impl Iterator<Item = &'a Arc<Job>> {
        self.jobs.named(reference)
    }

    /// The live jobs that pass the filter.
    pub fn jobs<'a>(&'a self, filter: &'a JobFilter) -> impl Iterator<Item = &'a Arc<Job>> {
        let selected = match filter.jobs.is_empty() {
            true => Either::Left(self.jobs.all()),
            false => Either::Right(
                filter.jobs.iter().flat_map(|reference| self.jobs.named(reference)).unique_by(|job| job.id),
            ),
        };
        selected.filter(|job| filter.admits(job))
    }

    /// Makes views of live jobs, with their starts if there is a plan.
    pub fn viewer<'a>(&'a self, plan: Option<&'a Plan>) -> impl FnMut(&Arc<Job>) -> JobView + 'a {
        let mut reasons = self.scheduler.wait_reasons();
        move |job| {
            let planned = plan.filter(|_| job.state == JobState::Pending).and_then(|plan| plan.of(self.leader(job).id));
            let planned = planned.and_then(|planned| planned.component(job.component().unwrap_or(0) as usize));
            JobView { job: job.clone(), reason: self.reason(job, &mut reasons), planned, ended_steps: Vec::new() }
        }
    }

    /// The record that stands in the queue for this one.
    pub(crate) fn leader<'a>(&'a self, job: &'a Arc<Job>) -> &'a Arc<Job> {
        job.heterogeneous.and_then(|part| self.jobs.get(part.leader)).unwrap_or(job)
    }

    fn reason(&self, job: &Arc<Job>, reasons: &mut WaitReasons) -> Reason {
        match self.leader(job) {
            _ if job.state != JobState::Pending => job.reason,
            leader if leader.reason != Reason::None => leader.reason,
            leader => reasons.of(leader.id).unwrap_or(Reason::JobArrayTaskLimit),
        }
    }

    pub fn plan(&self, now: Timestamp) -> Plan {
        self.scheduler.plan(now)
    }

    pub fn statistics(&self) -> Statistics {
        Statistics { pending: self.jobs.pending, running: self.jobs.allocated, ..self.counts }
    }

    /// The running jobs, and the planned ones that start before `until`.
    pub fn slots<'a>(&'a self, plan: &'a Plan, until: Timestamp, now: Timestamp) -> impl Iterator<Item = Slot> + 'a {
        let running = self.jobs.all().filter(|job| job.state != JobState::Pending).map(move |job| Slot {
            job: job.label(),
            running: true,
            start: now,
            length: job.time_left(now).max(Span::ZERO),
            nodes: job.shares().to_vec(),
        });
        let planned = plan.jobs.iter().filter(move |planned| planned.start < until).flat_map(|planned| {
            let job = self.jobs.get(planned.job).filter(|job| job.state == JobState::Pending);
            job.into_iter().cartesian_product(&planned.grants).map(|(job, grant)| Slot {
                job: job.label(),
                running: false,
                start: planned.start,
                length: grant.time_limit,
                nodes: grant.allocation.nodes.clone(),
            })
        });
        running.chain(planned)
    }

    pub fn view(&self) -> ClusterView {
        let site = self.scheduler.site();
        let node = |spec: &NodeSpec| {
            let (status, (used_cpus, used_memory, used_gpus)) =
                (self.nodes.get(&spec.name)?, self.scheduler.in_use(&spec.name));
            let (connected, drain, load) = (status.connected, status.record.drain.clone(), status.load);
            Some(NodeView { spec: spec.clone(), connected, drain, load, used_cpus, used_memory, used_gpus })
        };
        let listed = |(index, partition): (usize, &Partition)| Partition {
            nodes: Some(site.nodes_of(index).map(|spec| spec.name.to_string()).collect()),
            ..partition.clone()
        };
        ClusterView {
            name: self.config.cluster_name.clone(),
            settings: self.settings(),
            nodes: site.nodes().filter_map(node).collect(),
            partitions: site.partitions().iter().enumerate().map(listed).collect(),
        }
    }

    fn settings(&self) -> Vec<Setting> {
        let config = &self.config;
        let depth =
            if config.reservation_depth == u32::MAX { "all".into() } else { config.reservation_depth.to_string() };
        let Scripts { prolog, epilog, health_check } = &config.scripts;
        let path = |script: Option<&Script>| script.map_or("(null)".into(), |script| script.path.display().to_string());
        let settings = [
            ("ClusterName", config.cluster_name.clone()),
            ("Epilog", path(epilog.as_ref())),
            ("GpuDetection", if config.detect_gpus { "auto" } else { "off" }.into()),
            ("GresTypes", "gpu".into()),
            ("HealthCheckProgram", path(health_check.as_ref().map(|(script, _)| script))),
            ("KillWait", format!("{} sec", config.kill_wait.seconds())),
            ("Licenses", config.licenses.iter().join(",")),
            ("MaxArraySize", (limits::ARRAY_INDEX + 1).to_string()),
            ("MaxScriptSize", Mebibytes(limits::SCRIPT_BYTES as u64 >> 20).to_string()),
            ("MinJobAge", format!("{} sec", config.min_job_age.seconds())),
            ("NEXT_JOB_ID", self.next_id.to_string()),
            ("Prolog", path(prolog.as_ref())),
            ("QueueOrder", <&str>::from(config.order).into()),
            ("ReservationDepth", depth),
            ("SchedulerType", "sched/backfill".into()),
            ("SelectType", "select/cons_tres".into()),
            ("TmpFS", config.tmp_fs.display().to_string()),
        ];
        settings.map(|(name, value)| Setting { name: name.into(), value }).into()
    }
}
