//! Every option of sbatch, srun and salloc, for the command line, `#SBATCH` lines and the environment.

use std::ffi::OsStr;

use berth_model::MemoryRequest::{PerCpu, PerGpu, PerNode};
use berth_model::{JobId, Span};

use super::Options;
use super::values::{self, Applied, number, or, set};
use crate::launch::context::Export;
use crate::spelling::{self, count};
use crate::{clock, launch::Launcher};

pub struct Entry {
    /// `-J job-name|alias=VALUE`. A value in square brackets may be left out.
    syntax: &'static str,
    pub launchers: u8,
    /// What follows `SBATCH_`, `SALLOC_`, or for srun `SLURM_` or `SRUN_`.
    pub variables: &'static str,
    /// Empty to leave it out of the help.
    pub help: &'static str,
    pub effect: Effect,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Text(fn(&mut Options, &str) -> Applied),
    /// For file names and commands, which need not be UTF-8.
    Bytes(fn(&mut Options, &OsStr)),
    /// It cannot change the job's result, so it gets a warning.
    Ignored,
    /// It could, so it is an error.
    Missing,
}

#[derive(PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value(&'static str),
    Optional(&'static str),
}

impl Entry {
    pub fn short(&self) -> Option<char> {
        self.syntax.strip_prefix('-')?.chars().next()
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let long = if self.short().is_some() { &self.syntax[3..] } else { self.syntax };
        long[..long.find(['=', '[']).unwrap_or(long.len())].split('|')
    }

    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn takes(&self) -> Takes {
        match self.syntax.split_once('=') {
            Some((names, value)) if names.ends_with('[') => Takes::Optional(&value[..value.len() - 1]),
            Some((_, value)) => Takes::Value(value),
            None => Takes::Nothing,
        }
    }
}

const BATCH: u8 = 1 << Launcher::Sbatch as u8;
const RUN: u8 = 1 << Launcher::Srun as u8;
const ALLOC: u8 = 1 << Launcher::Salloc as u8;
const ALL: u8 = BATCH | RUN | ALLOC;

const fn text(
    syntax: &'static str,
    launchers: u8,
    variables: &'static str,
    help: &'static str,
    apply: fn(&mut Options, &str) -> Applied,
) -> Entry {
    Entry { syntax, launchers, variables, help, effect: Effect::Text(apply) }
}

const fn bytes(
    syntax: &'static str,
    launchers: u8,
    variables: &'static str,
    help: &'static str,
    apply: fn(&mut Options, &OsStr),
) -> Entry {
    Entry { syntax, launchers, variables, help, effect: Effect::Bytes(apply) }
}

const fn ignored(syntax: &'static str, launchers: u8) -> Entry {
    Entry { syntax, launchers, variables: "", help: "", effect: Effect::Ignored }
}

const fn missing(syntax: &'static str, launchers: u8) -> Entry {
    Entry { syntax, launchers, variables: "", help: "", effect: Effect::Missing }
}

/// It asks for what berth always does.
const fn always(syntax: &'static str, launchers: u8) -> Entry {
    bytes(syntax, launchers, "", "", |_, _| ())
}

#[rustfmt::skip]
pub static TABLE: &[Entry] = &[
    text("-J job-name=NAME", ALL, "JOB_NAME", "The job's name", |o, v| set(&mut o.spec.name, v.into())),
    text("-p partition=NAMES", ALL, "PARTITION", "Run in whichever of these partitions starts it first", |o, v| set(&mut o.spec.request.partitions, values::words(v))),
    text("-t time=TIME", ALL, "TIMELIMIT", "The time limit: MINUTES, MM:SS, HH:MM:SS or D-HH[:MM[:SS]]", |o, v| set(&mut o.spec.request.time_limit, Some(Span::parse_limit(v)?))),
    text("time-min=TIME", ALL, "TIME_MIN", "Accept a limit as short as this, to start sooner", |o, v| set(&mut o.spec.request.time_min, Span::parse_limit(v)?.finite())),

    text("-N nodes=MIN[-MAX]", ALL, "", "How many nodes", |o, v| {
        let (fewest, most) = spelling::node_range(v)?;
        o.spec.request.min_nodes = Some(fewest);
        set(&mut o.spec.request.max_nodes, Some(most))
    }),
    text("-n ntasks=COUNT", BATCH | ALLOC, "", "How many tasks", |o, v| set(&mut o.spec.request.tasks, Some(count(v)?))),
    text("-n ntasks=COUNT", RUN, "NTASKS", "How many tasks", |o, v| set(&mut o.spec.request.tasks, Some(count(v)?))),
    text("ntasks-per-node|tasks-per-node=COUNT", ALL, "NTASKS_PER_NODE", "Tasks on each node", |o, v| set(&mut o.spec.request.tasks_per_node, Some(count(v)?))),
    text("ntasks-per-gpu=COUNT", ALL, "NTASKS_PER_GPU", "Tasks for each GPU", |o, v| set(&mut o.spec.request.tasks_per_gpu, Some(count(v)?))),
    text("-c cpus-per-task=COUNT", ALL, "CPUS_PER_TASK", "CPUs for each task", |o, v| set(&mut o.spec.request.cpus_per_task, Some(count(v)?))),
    text("cpus-per-gpu=COUNT", ALL, "CPUS_PER_GPU", "CPUs for each GPU", |o, v| set(&mut o.spec.request.cpus_per_gpu, Some(count(v)?))),
    text("mincpus=COUNT", ALL, "", "At least this many CPUs on each node", |o, v| set(&mut o.spec.request.min_cpus_per_node, Some(count(v)?))),
    text("hint=HINT", ALL, "HINT", "nomultithread gives each CPU that is asked for a core to itself", values::hint),
    text("threads-per-core|ntasks-per-core=COUNT", ALL, "THREADS_PER_CORE", "With 1, the same as --hint=nomultithread", |o, v| set(&mut o.spec.request.one_thread_per_core, count(v)? == 1)),
    bytes("-O overcommit", ALL, "OVERCOMMIT", "Let tasks share CPUs", |o, _| {
        o.spec.request.overcommit = true;
        o.for_steps.push("SLURM_OVERCOMMIT=1".into());
    }),
    text("mem=SIZE", ALL, "MEM_PER_NODE", "Memory on each node, such as 500M or 16G. 0 is all of it", |o, v| set(&mut o.spec.request.memory, Some(PerNode(v.parse()?)))),
    text("mem-per-cpu=SIZE", ALL, "MEM_PER_CPU", "Memory for each CPU", |o, v| set(&mut o.spec.request.memory, Some(PerCpu(v.parse()?)))),
    text("mem-per-gpu=SIZE", ALL, "MEM_PER_GPU", "Memory for each GPU", |o, v| set(&mut o.spec.request.memory, Some(PerGpu(v.parse()?)))),
    text("gres=LIST", ALL, "GRES", "GPUs and consumables on each node, such as gpu:a100:2,scratch:10G", |o, v| o.spec.request.set_gres(v)),
    text("-G gpus=[TYPE:]COUNT", ALL, "GPUS", "GPUs in all", |o, v| values::gpus(o, v).map(|gpus| o.spec.request.gpus = gpus)),
    text("gpus-per-node=[TYPE:]COUNT", ALL, "GPUS_PER_NODE", "GPUs on each node", |o, v| values::gpus(o, v).map(|gpus| o.spec.request.gpus_per_node = gpus)),
    text("gpus-per-task=[TYPE:]COUNT", ALL, "GPUS_PER_TASK", "GPUs for each task, which sees only its own", |o, v| values::gpus(o, v).map(|gpus| o.spec.request.gpus_per_task = gpus)),
    text("tres-per-task=LIST", ALL, "TRES_PER_TASK", "CPUs and GPUs for each task, such as cpu=4,gres/gpu=1", values::tres_per_task),
    text("gpu-bind=HOW", ALL, "GPU_BIND", "none lets every task see all the GPUs of its step", values::gpu_binding),
    text("-L licenses=LIST", ALL, "", "Licences, such as matlab:2", |o, v| set(&mut o.spec.request.licenses, values::licenses(v)?)),
    text("tmp=SIZE", ALL, "", "Only nodes with this much temporary disk", |o, v| set(&mut o.spec.request.min_tmp_disk, Some(v.parse()?))),
    text("-C constraint=FEATURES", ALL, "CONSTRAINT", "Only nodes with these features, such as 'amd&(ib|opa)'", |o, v| set(&mut o.spec.request.constraint, Some(v.to_owned()).filter(|v| !v.is_empty()))),
    text("-w nodelist=NODES", ALL, "", "Run on these nodes", |o, v| set(&mut o.spec.request.required_nodes, values::hosts(v)?)),
    text("-F nodefile=FILE", ALL, "", "Run on the nodes in this file", |o, v| set(&mut o.spec.request.required_nodes, values::hosts_in_file(v)?)),
    text("-x exclude=NODES", ALL, "", "Keep off these nodes", |o, v| set(&mut o.spec.request.excluded_nodes, values::hosts(v)?)),
    text("exclusive[=user]", ALL, "EXCLUSIVE", "Share no node with other jobs, or with other users", values::exclusive),
    text("-m distribution=HOW", ALL, "DISTRIBUTION", "How ranks go to nodes: block, cyclic or plane=SIZE", values::distribution),

    text("-a array=INDICES", BATCH, "ARRAY_INX", "Run once for each index, such as 0-99 or 1,5-9:2. %N lets N run at once", |o, v| set(&mut o.array, Some(v.parse()?))),
    text("-d dependency=LIST", ALL, "DEPENDENCY", "Wait for other jobs: after, afterok, afternotok, afterany or aftercorr with :ID, or singleton", |o, v| set(&mut o.dependency, v.parse()?)),
    text("kill-on-invalid-dep=yes|no", BATCH, "", "Cancel the job if its dependency can never be met", |o, v| set(&mut o.spec.kill_on_invalid_dependency, spelling::yes_or_no(v)?)),
    text("-b begin=TIME", ALL, "", "Start no sooner than this, such as 16:00 or now+1hour", |o, v| set(&mut o.begin, Some(clock::parse_future(v)?))),
    text("deadline=TIME", ALL, "", "Drop the job if it cannot end by then", |o, v| set(&mut o.spec.deadline, Some(clock::parse_future(v)?))),
    bytes("-H hold", ALL, "", "Wait for scontrol release", |o, _| o.hold = true),
    text("nice[=SECONDS]", ALL, "", "Queue as if submitted this much later [default: 100]", |o, v| set(&mut o.spec.nice, number(or(v, "100"))?)),
    bytes("requeue", BATCH, "REQUEUE", "Allow the job to be requeued, which is the default", |o, _| o.no_requeue = false),
    bytes("no-requeue", BATCH, "NO_REQUEUE", "Never run the job again, not even after a node fails", |o, _| o.no_requeue = true),
    text("signal=[B:]SIGNAL[@SECONDS]", ALL, "SIGNAL", "Signal the steps, or with B: the script, this long before the time limit", |o, v| set(&mut o.spec.warning, Some(values::warning(v)?))),

    bytes("-o output=FILE", BATCH | RUN, "OUTPUT STDOUTMODE", "Where output goes. %j is the job, %A_%a the array task, %x the name, %t the task", |o, v| o.spec.streams.output = values::file(v)),
    bytes("-e error=FILE", BATCH | RUN, "ERROR STDERRMODE", "Where errors go [default: with the output]", |o, v| o.spec.streams.error = values::file(v)),
    bytes("-i input=FILE", BATCH | RUN, "INPUT STDINMODE", "Where input comes from. For srun also none, all or a rank", |o, v| o.spec.streams.input = values::file(v)),
    text("open-mode=append|truncate", BATCH | RUN, "OPEN_MODE", "What to do with an output file that exists", |o, v| set(&mut o.spec.streams.append, Some(values::open_mode(v)?))),
    bytes("-D chdir|workdir=DIR", ALL, "", "The working directory", |o, v| o.spec.work_dir = v.into()),
    text("export=LIST", BATCH | RUN, "EXPORT EXPORT_ENV", "The variables to pass: ALL, NONE, or NAME[=VALUE],... with or without ALL", |o, v| set(&mut o.export, Export::parse(v)?)),
    bytes("get-user-env[=MODE]", BATCH, "GET_USER_ENV", "Start from what your login shell sets", |o, _| o.login_environment = true),
    text("propagate[=LIMITS]", BATCH | RUN, "", "The resource limits to pass: ALL (the default), NONE, or NOFILE,MEMLOCK,...", |o, v| set(&mut o.propagate, values::propagate(v)?)),

    text("-A account=NAME", ALL, "ACCOUNT", "Recorded with the job", |o, v| set(&mut o.spec.account, v.into())),
    text("-q qos=NAME", ALL, "QOS", "Recorded with the job", |o, v| set(&mut o.spec.qos, v.into())),
    text("comment=TEXT", ALL, "", "Recorded with the job", |o, v| set(&mut o.spec.comment, v.into())),
    text("wckey=KEY", ALL, "WCKEY", "Recorded with the job", |o, v| set(&mut o.spec.wckey, v.into())),
    text("-M clusters|cluster=NAMES", ALL, "CLUSTERS", "Refuse unless the cluster is one of these", |o, v| set(&mut o.cluster, Some(v.into()))),

    bytes("wrap=COMMAND", BATCH, "", "Run this with sh, in place of a script", |o, v| o.wrap = Some(v.into())),
    bytes("-W wait", BATCH, "WAIT", "Return when the job has ended, with its exit code", |o, _| o.wait = true),
    bytes("parsable", BATCH, "", "Print only the job's id", |o, _| o.parsable = true),
    bytes("test-only", BATCH | RUN, "", "Say when and where the job would start, and submit nothing", |o, _| o.test_only = true),
    text("-I immediate[=SECONDS]", RUN | ALLOC, "IMMEDIATE", "Give up if the resources are not there in this time [default: 1]", |o, v| set(&mut o.immediate, Some(values::seconds_of(or(v, "1"))?))),
    text("-K kill-command[=SIGNAL]", ALLOC, "KILL_CMD", "Signal the command when the allocation ends [default: TERM]", |o, v| set(&mut o.kill_signal, Some(spelling::signal(or(v, "TERM"))?))),

    text("jobid=ID", RUN, "JOB_ID JOBID", "Run in this job", |o, v| set(&mut o.step.job, Some(JobId(number(v)?)))),
    text("het-group=INDEX", RUN, "", "Run in this component of a heterogeneous job", |o, v| set(&mut o.step.component, number(v)?)),
    bytes("exact", RUN, "EXACT", "Take only the CPUs that the tasks need, so that steps can run side by side", |o, _| o.step.exact = true),
    bytes("overlap", RUN, "OVERLAP", "Share CPUs and GPUs with the job's other steps", |o, _| o.step.overlap = true),
    text("-r relative=INDEX", RUN, "", "Start from this one of the job's nodes", |o, v| set(&mut o.step.relative, number(v)?)),
    bytes("pty", RUN, "", "Give the first task a terminal", |o, _| o.step.terminal = true),
    bytes("-l label", RUN, "LABELIO", "Start each line of output with its task's rank", |o, _| o.step.label = true),
    bytes("-u unbuffered", RUN, "UNBUFFEREDIO", "Pass output on without waiting for whole lines", |o, _| o.step.unbuffered = true),
    text("-K kill-on-bad-exit[=0|1]", RUN, "KILL_BAD_EXIT", "End the step when a task fails", |o, v| set(&mut o.step.kill_on_bad_exit, spelling::yes_or_no(or(v, "1"))?)),
    text("-W wait=SECONDS", RUN, "WAIT", "End the step this long after its first task ends", |o, v| set(&mut o.step.patience, Some(values::seconds_of(v)?).filter(|&wait| wait > Span::ZERO))),
    bytes("quit-on-interrupt", RUN, "", "End the step on the first Ctrl-C, not the second", |o, _| o.step.quit_on_interrupt = true),
    bytes("-X disable-status", RUN, "DISABLE_STATUS", "Pass Ctrl-C on to the tasks", |o, _| o.step.forward_interrupt = true),
    text("mpi=TYPE", RUN, "MPI_TYPE", "", values::mpi),
    text("cpu-bind=HOW", RUN, "", "", |o, v| values::binding(o, "cpu-bind", v)),
    text("mem-bind=HOW", ALL, "", "", |o, v| values::binding(o, "mem-bind", v)),
    text("mail-type=EVENTS", ALL, "", "", |o, v| values::binding(o, "mail-type", v)),

    bytes("-Q quiet", ALL, "", "Print only errors", |o, _| o.quiet = true),
    bytes("-v verbose", ALL, "", "Say what is asked for and what is granted", |o, _| o.verbose = true),
    bytes("-h help|usage", ALL, "", "Print this help", |_, _| ()),
    bytes("-V version", ALL, "", "Print the version", |_, _| ()),

    always("wait-all-nodes=0|1", BATCH | ALLOC), always("ignore-pbs", BATCH), always("no-bell", ALLOC),
    always("whole", RUN), always("external-launcher", RUN),
    ignored("mail-user=USER", ALL), ignored("-s oversubscribe", ALL), ignored("-k no-kill[=off]", ALL),
    ignored("prefer=FEATURES", ALL), ignored("switches=COUNT", ALL), ignored("contiguous", ALL), ignored("spread-job", ALL),
    ignored("use-min-nodes", ALL), ignored("gres-flags=FLAGS", ALL), ignored("ntasks-per-socket=COUNT", ALL),
    ignored("sockets-per-node=COUNT", ALL), ignored("cores-per-socket=COUNT", ALL), ignored("cpu-freq=SPEED", ALL),
    ignored("gpu-freq=SPEED", ALL), ignored("acctg-freq=LIST", ALL), ignored("profile=TYPES", ALL), ignored("priority=VALUE", ALL),
    ignored("network=TYPE", ALL), ignored("delay-boot=MINUTES", ALL), ignored("accel-bind=HOW", RUN), ignored("bell", ALLOC),
    ignored("-E preserve-env", RUN), ignored("slurmd-debug=LEVEL", RUN), ignored("-T threads=COUNT", RUN), ignored("msg-timeout=SECONDS", RUN),
    missing("reservation=NAME", ALL), missing("gpus-per-socket=COUNT", ALL), missing("-B extra-node-info=SPEC", ALL),
    missing("-S core-spec=COUNT", ALL), missing("thread-spec=COUNT", ALL), missing("container=PATH", ALL), missing("bb=SPEC", ALL),
    missing("bbf=FILE", ALL), missing("reboot", ALL), missing("uid=USER", ALL), missing("gid=GROUP", ALL), missing("mcs-label=LABEL", ALL),
    missing("cluster-constraint=LIST", ALL), missing("tres-bind=HOW", ALL), missing("x11[=WHICH]", RUN | ALLOC), missing("no-shell", ALLOC),
    missing("export-file=FILE", BATCH), missing("batch=FEATURES", BATCH), missing("multi-prog", RUN), missing("bcast[=PATH]", RUN),
    missing("prolog=PROGRAM", RUN), missing("epilog=PROGRAM", RUN), missing("task-prolog=PROGRAM", RUN), missing("task-epilog=PROGRAM", RUN),
    missing("resv-ports[=COUNT]", RUN), missing("-Z no-allocate", RUN),
];
