//! Pairs each type of the model with its message. The compiler checks that no field is left out.

use berth_model::{self as model, Refusal};

use crate::pb;
use crate::wire::{Message, Wire, malformed};

/// In protobuf, a message inside another is always optional.
macro_rules! message {
    ($name:ident) => {
        impl Message for model::$name {
            type Packed = pb::$name;
        }

        impl Wire<Option<pb::$name>> for model::$name {
            fn pack(&self) -> Option<pb::$name> {
                Some(self.pack())
            }

            fn unpack(packed: Option<pb::$name>) -> Result<Self, Refusal> {
                Self::unpack(packed.unwrap_or_default())
            }
        }
    };
}

macro_rules! structs {
    ($($name:ident $(if $check:ident)?: $($field:ident)*;)*) => {$(
        impl Wire<pb::$name> for model::$name {
            fn pack(&self) -> pb::$name {
                pb::$name { $($field: self.$field.pack()),* }
            }

            fn unpack(packed: pb::$name) -> Result<Self, Refusal> {
                let value = Self { $($field: Wire::unpack(packed.$field)?),* };
                $(if !value.$check() {
                    return Err(malformed(stringify!($name)));
                })?
                Ok(value)
            }
        }
        message!($name);
    )*};
}

macro_rules! enums {
    ($($name:ident: $($variant:ident)*;)*) => {$(
        impl Wire<i32> for model::$name {
            fn pack(&self) -> i32 {
                match self { $(Self::$variant => pb::$name::$variant.into()),* }
            }

            fn unpack(packed: i32) -> Result<Self, Refusal> {
                Ok(match packed.try_into().map_err(|_| malformed(stringify!($name)))? { $(pb::$name::$variant => Self::$variant),* })
            }
        }
    )*};
}

/// Variants with no value, then those with one, then the one that has a step's key and a value.
macro_rules! unions {
    ($($name:ident in $module:ident: [$($bare:ident)*] [$($single:ident)*] [$($keyed:ident)?];)*) => {$(
        impl Wire<pb::$name> for model::$name {
            fn pack(&self) -> pb::$name {
                use pb::$module::Kind;
                let kind = match self {
                    $(Self::$bare => Kind::$bare(pb::Nothing {}),)*
                    $(Self::$single(value) => Kind::$single(value.pack()),)*
                    $(Self::$keyed(key, value) => Kind::$keyed(pb::$module::ForStep { key: key.pack(), value: value.pack() }),)?
                };
                pb::$name { kind: Some(kind) }
            }

            fn unpack(packed: pb::$name) -> Result<Self, Refusal> {
                use pb::$module::Kind;
                Ok(match packed.kind.ok_or_else(|| malformed(stringify!($name)))? {
                    $(Kind::$bare(_) => Self::$bare,)*
                    $(Kind::$single(value) => Self::$single(Wire::unpack(value)?),)*
                    $(Kind::$keyed(pair) => Self::$keyed(Wire::unpack(pair.key)?, Wire::unpack(pair.value)?),)?
                })
            }
        }
        message!($name);
    )*};
}

enums! {
    Condition: After AfterAny AfterOk AfterNotOk AfterCorr Singleton;
    Progress: Unfulfilled Met Failed;
    Sharing: Shared ExclusiveUser Exclusive;
    Hold: User Admin;
    JobState: Pending Running Suspended Completing Completed Cancelled Failed Timeout NodeFail Deadline OutOfMemory
        Requeued;
    Reason: None Resources Priority Licenses Dependency DependencyNeverSatisfied BeginTime JobHeldUser JobHeldAdmin
        JobArrayTaskLimit PartitionDown PartitionConfig ReqNodeNotAvail NonZeroExitCode JobLaunchFailure SystemFailure
        TimeLimit NodeDown DeadLine;
    PartitionState: Up Down Drain Inactive;
    SignalTarget: Steps BatchShell Everything;
    RefusalKind: Invalid UnknownJob Ended Denied Busy Unreachable;
    NodeCommand: Drain Down Resume;
    NodeChoice: Pack Spread LeastLoad Smallest;
    Ending: Exited Terminated JobTimedOut StepTimedOut LaunchFailed Lost NodeFailed OutOfMemory SetupFailed;
}

unions! {
    MemoryRequest in memory_request: [] [PerNode PerCpu PerGpu] [];
    JobAction in job_action: [Cancel Release Requeue RequeueHold Suspend Resume Top] [Signal Hold Update Finish] [];
    StepOrder in step_order: [Measure Forget] [Control Signal SignalShell] [];
    Order in order: [] [Launch] [Step];
    News in news: [] [Hello Ended Stuck Load] [Usage];
}

structs! {
    IndexRun: first last step;
    IndexSet if is_well_formed: runs;
    ArrayRequest: tasks throttle;
    ArrayPart: id tasks throttle count bounds;
    HeterogeneousPart: leader components;
    JobRef: id tasks component step;
    StepKey: job attempt step;
    Term: condition target delay progress saw_failure;
    Dependency: any terms;
    Amount: name count;
    Totals: nodes tasks cpus memory gpus;
    Request: partitions time_limit time_min min_nodes max_nodes tasks tasks_per_node tasks_per_gpu cpus_per_task
        cpus_per_gpu min_cpus_per_node one_thread_per_core overcommit memory gpu_model gpus gpus_per_node gpus_per_task
        consumables licenses min_tmp_disk constraint required_nodes excluded_nodes sharing;
    User: uid gid name;
    Streams: input output error append;
    BatchFiles: script context;
    WarningSignal: signal lead batch;
    ResourceLimit: name soft;
    Context: arguments environment login_environment umask limits;
    JobSpec: name user request account qos comment wckey nice requeue kill_on_invalid_dependency deadline warning
        work_dir submit_dir submit_host relayed_by command streams batch;
    NodeShare: node tasks cpus memory gpus;
    Allocation: partition nodes;
    Exit: code signal;
    Origin: node host port pin;
    Usage: user_time system_time max_rss_kib;
    StepPart: node ranks cpus gpus ended;
    Step: id name state started ended time_limit holds_cpus holds_gpus cancelled parts exit usage;
    StepProgram: context work_dir streams callback origin terminal gpus_per_task request;
    Job: id spec array heterogeneous state reason hold dependency rank requested memory time_limit submitted begin
        started ended suspended_at suspended_for attempt false_starts allocation steps next_step outcome exit usage
        cancelled_by cause;
    Gpu: model uuid minor memory;
    Hardware: cpus sockets threads_per_core memory gpus;
    Drain: reason by at down until;
    Remnant: key share;
    NodeRecord: name detected boot_id drain features weight remnants;
    PartitionUpdate: name state default max_time default_time max_nodes nodes;

    Submission: components array dependency hold begin;
    SubmitRequest: submission script context test_only key;
    Receipt: job cluster_name trial;
    StepRequest: job name request exact overlap parent plane relative;
    JobFilter: jobs users names states partitions accounts qos nodes;
    SignalRequest: signal target;
    JobUpdate: name comment account qos requeue time_limit extra_time array_throttle queued;
    QueuedJobUpdate: begin deadline dependency nice partitions time_min min_nodes max_nodes tasks tasks_per_node
        cpus_per_task min_cpus_per_node memory gres constraint required_nodes excluded_nodes output error;
    Refusal: kind message;
    NodeUpdate: nodes state reason features weight;
    JobQuery: filter recently_ended ended_since submitted_by every_attempt with_plan with_ended_steps with_usage;
    Planned: start nodes;
    JobView: job reason planned ended_steps;
    Finding: partition nodes cause;
    Suggestion: option update nodes;
    Explanation: job state reason summary findings waits_for planned suggestions;
    Slot: job running start length nodes;
    NodeSpec: name hardware features weight consumables tmp_disk max_load;
    NodeView: spec connected drain load used_cpus used_memory used_gpus;
    Partition: name nodes default state max_time default_time max_nodes default_memory default_memory_per_gpu
        default_cpus_per_gpu max_memory_per_job cpu_caps node_choice sharing;
    Setting: name value;
    ClusterView: name settings nodes partitions;
    Cycles: count last longest total;
    Statistics: since submitted started completed cancelled failed pending running passes commits plans last_plan_depth;

    Control: job_time_left suspended terminate;
    Launch: job components step part control kill_wait groups unkillable_after cluster_name tmp_fs program script;
    StepReport: key ending exit usage ran_for cause;
    Hello: node hardware boot_id running ended;
}
