//! Every field of a job or a step.

use berth_model::{JobState, Mebibytes, MemoryRequest, Sharing, Span, StepId, Totals, file_pattern, hostlist};
use itertools::Itertools;

use super::field::{Field, Record, fields};
use super::jobs::JobRow;
use super::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// Needs the plan of the queue.
    Planned,
    /// Needs the cluster's name.
    Cluster,
    /// sacct leaves it blank for a step.
    JobOnly,
}

use Kind::{Cluster, JobOnly, Planned};

const NULL: &str = "(null)";
const NA: &str = "N/A";

impl Record for JobRow {
    type Kind = Kind;
    const PLAIN: Kind = Kind::Plain;

    // Where a short name in sacct fits several fields, the first is taken.
    const FIELDS: &[Field<Self>] = fields! { r;
        { letter: 'i', name: "JobArrayID StepID", title: "JOBID", acct: "JobID%-12" } =>
            Value::Ranked(r.place(), r.label());
        { letter: 'A', name: "JobID" } => r.job().id.0;
        { name: "JobIDRaw", acct: "JobIDRaw%-12" } => r.with_step(r.job().id.to_string());
        { letter: 'j', name: "Name StepName", acct: "JobName" } =>
            r.step().map_or(&r.job().spec.name, |step| &step.name);
        { letter: 'F', name: "ArrayJobID", title: "ARRAY_JOB_ID" } => array_id(r).unwrap_or(r.job().id.0);
        { name: "ArrayParent", missing: NA } => array_id(r);
        { letter: 'K', name: "ArrayTaskID", title: "ARRAY_TASK_ID", missing: NA } =>
            r.first_task().zip(r.tasks()).map(|(first, tasks)| Value::Ranked(first.into(), tasks));
        { name: "ArrayIndex", missing: NA } => r.task();
        { name: "ArrayRange", missing: NA } => r.tasks().filter(|_| r.task().is_none()).unwrap_or_default();
        { name: "ArrayTaskThrottle", missing: NA } => r.job().array.as_ref().and_then(|array| array.throttle);
        { name: "HetJobID", title: "HET_JOB_ID", missing: NA } => r.job().heterogeneous.map(|part| part.leader.0);
        { name: "HetJobOffset", title: "HET_JOB_OFFSET", missing: NA } => r.job().component();
        { name: "HetJobIDSet", title: "HET_JOB_ID_SET", missing: NA } =>
            r.job().heterogeneous.map(|part| format!("{}-{}", part.leader, part.leader.0 + part.components - 1));
        { name: "Cluster", acct: "Cluster", kind: Cluster } => &r.listing.cluster;

        // Whose it is.
        { letter: 'u', name: "UserName", title: "USER", acct: "User%9", kind: JobOnly } => &r.job().spec.user.name;
        { letter: 'U', name: "UserID", title: "UID", acct: "UID%6", kind: JobOnly } => r.job().spec.user.uid.0;
        { letter: 'g', name: "GroupName", title: "GROUP", acct: "Group%9", kind: JobOnly } => group(r);
        { letter: 'G', name: "GroupID", title: "GROUP", acct: "GID%6", kind: JobOnly } => r.job().spec.user.gid;
        { name: "UserAndID" } => format!("{}({})", r.job().spec.user.name, r.job().spec.user.uid);
        { name: "GroupAndID" } => format!("{}({})", group(r), r.job().spec.user.gid);
        { letter: 'a', name: "Account", acct: "Account", missing: NULL } => &r.job().spec.account;
        { letter: 'q', name: "QOS", acct: "QOS", missing: NULL, kind: JobOnly } => &r.job().spec.qos;
        { letter: 'w', name: "WCKey", acct: "WCKey", missing: NULL, kind: JobOnly } => &r.job().spec.wckey;
        { letter: 'k', name: "Comment", acct: "Comment%14", missing: NULL, kind: JobOnly } => &r.job().spec.comment;
        { letter: 'P', name: "Partition", acct: "Partition", kind: JobOnly } => r.job().partitions();

        // How it stands.
        { letter: 't', name: "StateCompact", title: "ST" } => r.state().code();
        { letter: 'T', name: "State StepState" } => <&str>::from(r.state());
        { name: "AccountedState" } => <&str>::from(r.accounted_state());
        { name: "Outcome", acct: "State" } => outcome(r);
        { letter: 'r', name: "Reason", acct: "Reason%22", kind: JobOnly } => <&str>::from(r.view.reason);
        { letter: 'R', name: "ReasonList", title: "NODELIST(REASON)" } => nodes_or_reason(r);
        { name: "SystemComment system_comment", acct: "SystemComment%15", missing: NULL, kind: JobOnly } =>
            &r.job().cause;
        { letter: 'E', name: "Dependency", missing: NULL } => r.job().dependency.to_string();
        { letter: 'Q', name: "PriorityLong", title: "PRIORITY", acct: "Priority", kind: JobOnly } => r.priority();
        { letter: 'p', name: "Priority" } => format!("{:.14}", r.priority() as f64 / f64::from(u32::MAX));
        { letter: 'y', name: "Nice" } => i64::from(r.job().spec.nice);
        { name: "Hold" } => r.job().hold.is_some();
        { name: "Requeue" } => r.job().spec.requeue;
        { name: "RestartCnt", title: "RESTART_COUNT", acct: "Restarts%8", kind: JobOnly } => r.job().restarts();
        { name: "ExitCode exit_code", title: "EXIT_CODE", acct: "ExitCode%8" } =>
            r.step().map_or(r.job().exit, |step| step.exit);
        { name: "DerivedExitCode", acct: "DerivedExitCode", kind: JobOnly } => worst_step(r);

        // Times.
        { letter: 'V', name: "SubmitTime", title: "SUBMIT_TIME", acct: "Submit%19" } =>
            r.step().map_or(r.job().submitted, |step| step.started);
        { letter: 'S', name: "StartTime", title: "START_TIME", kind: Planned } => Value::time(r.expected_start());
        { letter: 'e', name: "EndTime", title: "END_TIME", kind: Planned } => Value::time(r.expected_end());
        { name: "Started", acct: "Start%19" } =>
            if r.started().is_none() && r.ended().is_some() { Value::Never } else { Value::time(r.started()) };
        { name: "Ended", acct: "End%19" } => Value::time(r.ended());
        { letter: 'M', name: "TimeUsed", title: "TIME", acct: "Elapsed" } => r.elapsed();
        { name: "ElapsedRaw", acct: "ElapsedRaw" } => r.elapsed().seconds();
        { name: "EligibleTime AccrueTime", title: "ELIGIBLE_TIME", acct: "Eligible%19" } => Value::time(r.eligible());
        { letter: 'l', name: "TimeLimit", title: "TIME_LIMIT", acct: "Timelimit", kind: JobOnly } =>
            Value::Limit(r.step().map_or(r.job().time_limit, |step| step.time_limit.unwrap_or(Span::UNLIMITED)));
        { name: "TimeLimitRaw", acct: "TimelimitRaw%10", kind: JobOnly } =>
            r.job().time_limit.finite().map_or("UNLIMITED".into(), |limit| Value::from((limit.seconds() + 59) / 60));
        { letter: 'L', name: "TimeLeft", title: "TIME_LEFT" } => r.job().time_left(r.listing.now);
        { name: "MinTime TimeMin", title: "TIME_MIN", missing: NA } => r.request().time_min.map(Value::Limit);
        { name: "Deadline", missing: NA } => r.job().spec.deadline;
        { name: "PendingTime", title: "PENDING_TIME" } => r.waited().seconds();
        { name: "Waited", acct: "Planned Reserved", kind: JobOnly } => r.waited();
        { name: "SuspendTime", missing: "None" } => r.job().suspended_at;
        { name: "Suspended", acct: "Suspended" } =>
            r.job().suspended_for + r.job().suspended_at.map_or(Span::ZERO, |since| r.listing.now - since);

        // What it has, or else asks for.
        { letter: 'C', name: "NumCPUs", title: "CPUS", acct: "AllocCPUS NCPUS" } => r.totals().cpus;
        { letter: 'N', name: "NodeList Nodes" } => r.node_list();
        { name: "AssignedNodes", acct: "NodeList%15" } =>
            if r.job().shares().is_empty() { "None assigned".into() } else { r.node_list() };
        { letter: 'D', name: "NumNodes", title: "NODES", acct: "NNodes%8 AllocNodes" } => r.totals().nodes;
        { name: "NumTasks", title: "TASKS" } => r.totals().tasks;
        { name: "StepTasks", acct: "NTasks%8" } => r.step().map(|step| step.tasks());
        { letter: 'Y', name: "SchedNodes", missing: NULL, kind: Planned } =>
            hostlist::fold(r.planned().iter().flat_map(|planned| &planned.nodes).map(|node| &**node));
        { letter: 'B', name: "BatchHost", title: "EXEC_HOST", missing: "n/a" } =>
            r.job().shares().first().map_or("", |share| &share.node);
        { name: "tres-alloc", title: "TRES_ALLOC" } => tres(r, r.totals());
        { name: "AllocTRES", acct: "AllocTRES", missing: NULL } =>
            tres(r, if r.job().shares().is_empty() { Totals::default() } else { r.totals() });
        { name: "GresDetail" } => Value::list(r.job().shares().iter().filter_map(|share| r.spell_gpus(share)));

        // What it asks for.
        { name: "ReqCPUs", acct: "ReqCPUS%8" } => asked(r).cpus;
        { name: "ReqMem", acct: "ReqMem", kind: JobOnly } => r.job().requested.memory;
        { name: "ReqNodeCount", acct: "ReqNodes%8" } => asked(r).nodes;
        { name: "ReqTRES", acct: "ReqTRES", kind: JobOnly } => tres(r, r.job().requested);
        { name: "MaxNodes", title: "MAX_NODES" } => r.request().max_nodes.unwrap_or(r.job().requested.nodes);
        { name: "cpus-per-task", title: "CPUS_PER_TASK" } => r.request().cpus_per_task.unwrap_or(1);
        { name: "NTPerNode", title: "NTASKS_PER_NODE" } => r.request().tasks_per_node.unwrap_or(0);
        { letter: 'c', name: "MinCPUs", title: "MIN_CPUS" } => min_cpus(r);
        { letter: 'm', name: "MinMemory", title: "MIN_MEMORY" } => memory_per_cpu(r).or(memory_per_node(r));
        { name: "MinMemoryCPU" } => memory_per_cpu(r);
        { name: "MinMemoryNode" } => memory_per_node(r);
        { letter: 'd', name: "MinTmpDisk", title: "MIN_TMP_DISK" } => r.request().min_tmp_disk.unwrap_or_default();
        { letter: 'b', name: "tres-per-node Gres", title: "TRES_PER_NODE", missing: NA } =>
            gpus(r, r.request().gpus_per_node).into_iter()
                .chain(r.request().consumables.iter().map(|amount| format!("gres/{amount}"))).join(",");
        { name: "tres-per-job", title: "TRES_PER_JOB", missing: NA } => gpus(r, r.request().gpus).unwrap_or_default();
        { name: "tres-per-task", title: "TRES_PER_TASK", missing: NA } =>
            gpus(r, r.request().gpus_per_task).unwrap_or_default();
        { name: "cpus-per-tres", title: "CPUS_PER_TRES", missing: NA } =>
            per_gpu(r.request().cpus_per_gpu.map(u64::from));
        { name: "mem-per-tres", title: "MEM_PER_TRES", missing: NA } =>
            per_gpu(if let Some(MemoryRequest::PerGpu(size)) = r.job().memory { Some(size.0) } else { None });
        { letter: 'W', name: "Licenses", acct: "Licenses", missing: NULL, kind: JobOnly } =>
            r.request().licenses.iter().join(",");
        { letter: 'f', name: "Feature", title: "FEATURES", acct: "Constraints%19", missing: NULL, kind: JobOnly } =>
            r.request().constraint.as_deref().unwrap_or_default();
        { letter: 'n', name: "ReqNodes", title: "REQ_NODES" } => folded(&r.request().required_nodes);
        { letter: 'x', name: "ExcNodes", title: "EXC_NODES" } => folded(&r.request().excluded_nodes);
        { name: "ReqNodeList", missing: NULL } => folded(&r.request().required_nodes);
        { name: "ExcNodeList", missing: NULL } => folded(&r.request().excluded_nodes);
        { letter: 'h', name: "OverSubscribe", title: "OVER_SUBSCRIBE" } => match r.request().sharing {
            Sharing::Shared => "OK",
            Sharing::ExclusiveUser => "USER",
            Sharing::Exclusive => "NO",
        };
        { letter: 'J', name: "Threads", title: "THREADS_PER_CORE" } => threads(r);
        { letter: 'z', name: "SCT", title: "S:C:T" } => format!("*:*:{}", threads(r));

        // What it runs.
        { letter: 'o', name: "Command", missing: NULL } => &r.job().spec.command;
        { letter: 'Z', name: "WorkDir", title: "WORK_DIR", acct: "WorkDir%20", kind: JobOnly } =>
            &*r.job().spec.work_dir;
        { name: "AllocNodes", title: "ALLOC_NODES" } => &r.job().spec.submit_host;
        { name: "BatchFlag", title: "BATCH_FLAG" } => r.job().spec.batch.is_some();
        { name: "StdIn", acct: "StdIn%20", kind: JobOnly } => file(r, 0);
        { name: "StdOut", acct: "StdOut%20", kind: JobOnly } => file(r, 1);
        { name: "StdErr", acct: "StdErr%20", kind: JobOnly } => file(r, 2);

        // What it has used.
        { name: "CPUTime", acct: "CPUTime" } => Span::from_seconds(cpu_seconds(r));
        { name: "CPUTimeRaw", acct: "CPUTimeRAW" } => cpu_seconds(r);
        { name: "TotalCPU", acct: "TotalCPU" } => Value::CpuTime(r.usage().cpu_time());
        { name: "UserCPU", acct: "UserCPU" } => Value::CpuTime(r.usage().user_time);
        { name: "SystemCPU", acct: "SystemCPU" } => Value::CpuTime(r.usage().system_time);
        { name: "AveCPU", acct: "AveCPU" } =>
            r.step().map(|step| Span(step.usage.cpu_time().0 / step.tasks().max(1) as i64));
        { name: "MaxRSS", acct: "MaxRSS" } => r.step().map(|step| step.usage.max_rss_kib)
            .filter(|&size| size > 0 || r.ended().is_some()).map(Value::Kibibytes);
        // In bytes, as Slurm's JSON has it.
        { name: "PeakUsage" } => Value::tres([("mem", r.usage().max_rss_kib << 10)]);

        // No job in berth has these, and tools ask for them all the same.
        { letter: 'v', name: "Reservation", acct: "Reservation%20", missing: NULL } => "";
        { name: "AdminComment admin_comment", title: "ADMIN_COMMENT", acct: "AdminComment%15", missing: NULL } => "";
        { letter: 'O', name: "Contiguous" } => false;
        { letter: 'X', name: "CoreSpec", title: "CORE_SPEC" } => NA;
        { letter: 'H', name: "Sockets", title: "SOCKETS_PER_NODE" } => "*";
        { letter: 'I', name: "Cores", title: "CORES_PER_SOCKET" } => "*";
    };
}

/// The JSON of squeue and of `scontrol show job`.
pub const JOB_JSON: &str = "account=Account allocating_node=AllocNodes array_job_id#=ArrayParent \
    array_task_id#=ArrayIndex array_max_tasks#=ArrayTaskThrottle array_task_string=ArrayRange batch_flag=BatchFlag \
    batch_host=BatchHost cluster=Cluster command=Command comment=Comment cpus#=NumCPUs cpus_per_task#=cpus-per-task \
    cpus_per_tres=cpus-per-tres current_working_directory=WorkDir deadline#=Deadline dependency=Dependency \
    eligible_time#=EligibleTime end_time#=EndTime excluded_nodes=ExcNodes exit_code=ExitCode features=Feature \
    gres_detail[]=GresDetail group_id=GroupID group_name=GroupName het_job_id#=HetJobID het_job_offset#=HetJobOffset \
    hold=Hold job_id=JobID job_state[]=State licenses=Licenses max_nodes#=MaxNodes memory_per_cpu#=MinMemoryCPU \
    memory_per_node#=MinMemoryNode memory_per_tres=mem-per-tres minimum_cpus_per_node#=MinCPUs \
    minimum_tmp_disk_per_node#=MinTmpDisk name=Name nice=Nice node_count#=NumNodes nodes=NodeList partition=Partition \
    priority#=PriorityLong qos=QOS requeue=Requeue required_nodes=ReqNodes restart_cnt=RestartCnt \
    resv_name=Reservation scheduled_nodes=SchedNodes standard_error=StdErr standard_input=StdIn standard_output=StdOut \
    start_time#=StartTime state_reason=Reason submit_time#=SubmitTime suspend_time#=SuspendTime \
    system_comment=SystemComment tasks#=NumTasks tasks_per_node#=NTPerNode time_limit#=TimeLimit time_minimum#=MinTime \
    tres_alloc_str=AllocTRES tres_per_job=tres-per-job tres_per_node=tres-per-node tres_per_task=tres-per-task \
    tres_req_str=ReqTRES user_id=UserID user_name=UserName wckey=WCKey";

/// The JSON of `squeue --steps` and of `scontrol show step`.
pub const STEP_JSON: &str = "id=JobIDRaw name=Name cluster=Cluster partition=Partition user_id=UserID \
    user_name=UserName state[]=State nodes=NodeList number_cpus=NumCPUs number_tasks=NumTasks run_time=TimeUsed \
    start_time#=Started time_limit#=TimeLimit tres.allocation=AllocTRES";

fn array_id(row: &JobRow) -> Option<u32> {
    row.job().array.as_ref().map(|array| array.id.0)
}

fn group(row: &JobRow) -> String {
    row.listing.group_name(row.job().spec.user.gid)
}

fn outcome(row: &JobRow) -> Value<'_> {
    match (row.accounted_state(), row.job().cancelled_by) {
        (JobState::Cancelled, Some(uid)) if row.step().is_none() => format!("CANCELLED by {uid}").into(),
        (state, _) => <&str>::from(state).into(),
    }
}

fn nodes_or_reason(row: &JobRow) -> String {
    match row.state() {
        JobState::Pending | JobState::Failed | JobState::Timeout | JobState::Deadline => {
            format!("({})", row.view.reason)
        }
        _ => row.node_list(),
    }
}

fn worst_step(row: &JobRow) -> berth_model::Exit {
    let steps = row.view.ended_steps.iter().filter(|step| step.id != StepId::BATCH);
    steps.fold(Default::default(), |worst, step| step.exit.worst(worst))
}

fn tres(row: &JobRow, Totals { nodes, cpus, memory, gpus, .. }: Totals) -> Value<'static> {
    let billing = if row.step().is_some() { 0 } else { cpus };
    let counts = [("node", nodes), ("billing", billing), ("gres/gpu", gpus)].map(|(name, count)| (name, count.into()));
    Value::tres([("cpu", cpus.into()), ("mem", memory.0)].into_iter().chain(counts))
}

fn asked(row: &JobRow) -> Totals {
    if row.step().is_some() { row.totals() } else { row.job().requested }
}

fn min_cpus(row: &JobRow) -> u32 {
    let request = row.request();
    let for_tasks = request.cpus_per_task.unwrap_or(1).saturating_mul(request.tasks_per_node.unwrap_or(1));
    for_tasks.max(request.min_cpus_per_node.unwrap_or(1))
}

fn memory_per_cpu(row: &JobRow) -> Option<Mebibytes> {
    if let Some(MemoryRequest::PerCpu(size)) = row.job().memory { Some(size) } else { None }
}

fn memory_per_node(row: &JobRow) -> Option<Mebibytes> {
    let totals = row.job().totals();
    match row.job().memory {
        Some(MemoryRequest::PerCpu(_)) => None,
        Some(MemoryRequest::PerNode(size)) => Some(size),
        Some(MemoryRequest::PerGpu(_)) | None => totals.memory.0.checked_div(totals.nodes.into()).map(Mebibytes),
    }
}

fn gpus(row: &JobRow, count: Option<u32>) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| format!("gres/gpu:{}", row.request().spell_gpus(count)))
}

fn per_gpu(amount: Option<u64>) -> String {
    amount.map(|amount| format!("gres/gpu:{amount}")).unwrap_or_default()
}

fn folded(nodes: &[String]) -> String {
    hostlist::fold(nodes.iter().map(String::as_str))
}

fn threads(row: &JobRow) -> &'static str {
    if row.request().one_thread_per_core { "1" } else { "*" }
}

fn file(row: &JobRow, descriptor: usize) -> String {
    let path = |_| file_pattern::batch_files(row.job())[descriptor].to_string_lossy().into_owned();
    row.job().spec.batch.map(path).unwrap_or_default()
}

fn cpu_seconds(row: &JobRow) -> i64 {
    row.elapsed().seconds() * i64::from(row.totals().cpus)
}
