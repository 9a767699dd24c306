//! Time limits, warnings, suspension and requeueing.

use crate::harness::{Cluster, GATE};

#[test]
fn the_time_limit_sends_term_and_then_kill() {
    let cluster = Cluster::small();
    let out = cluster.batch("-t 0:01 -e err --wrap 'trap \"echo term\" TERM; while :; do sleep 0.02; done'");
    assert_eq!(out, "term");
    assert!(cluster.read("err").contains("CANCELLED DUE TO TIME LIMIT"));
    assert_eq!(cluster.ok("sacct -nP -o State,ExitCode"), "TIMEOUT|0:0\nCANCELLED|0:9");
}

#[test]
fn the_warning_goes_to_the_steps_or_with_b_to_the_script() {
    let cluster = Cluster::small();
    let listen = |who: &str| format!("trap 'echo {who}; touch gate' USR1\n");
    cluster.write("task.sh", format!("{}{GATE}", listen("task")));
    cluster.write("job.sh", format!("#!/bin/sh\nrm -f gate\n{}srun sh task.sh & wait; wait", listen("script")));
    assert_eq!(cluster.batch("-t 1:02 -e err --signal=B:USR1 job.sh"), "script");
    assert_eq!(cluster.batch("-t 0:32 -e err --signal=USR1@30 job.sh"), "task");
}

#[test]
fn lowering_the_limit_of_a_running_job_takes_effect() {
    let cluster = Cluster::small();
    let job = cluster.submit(&format!("-t 60 --wrap '{GATE}'"));
    cluster.ok(&format!("scontrol update JobId={job} TimeLimit=0:01"));
    cluster.wait_for_state(&job, "TIMEOUT");
}

#[test]
fn a_job_that_requeues_itself_runs_again_and_appends() {
    let cluster = Cluster::small();
    cluster.write("job.sh", "#!/bin/sh\necho ${SLURM_RESTART_COUNT:-0}\n[ \"$SLURM_RESTART_COUNT\" = 2 ] && exit\nscontrol requeue $SLURM_JOB_ID\nexit 255\n");
    assert_eq!(cluster.batch("-e err job.sh"), "0\n1\n2");
    assert_eq!(cluster.ok("sacct -nPX -D -o State | xargs"), "REQUEUED REQUEUED COMPLETED");
}

#[test]
fn a_job_that_has_ended_can_be_requeued() {
    let cluster = Cluster::small();
    cluster.batch("--wrap 'echo run'");
    cluster.ok("scontrol requeue 1");
    cluster.wait_for("xargs <batch.out", "run run");
}

#[test]
fn a_cancelled_step_has_time_to_save_its_work() {
    let cluster = Cluster::small();
    cluster.write("task.sh", format!("trap 'echo saved; exit' TERM; touch ready; {GATE}"));
    let job = cluster.submit("-o out -e err --wrap 'srun sh task.sh; echo went on'");
    cluster.wait_for_file("ready");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(&job, "CANCELLED");
    assert_eq!(cluster.read("out"), "saved");
}

#[test]
fn a_suspended_job_is_stopped_and_lends_its_cpus() {
    let cluster = Cluster::small();
    let job = cluster.submit("-w n1 -c4 --wrap 'echo $$ >new; mv new pid; exec sleep 600'");
    cluster.wait_for_file("pid");
    let state = "cut -d' ' -f3 /proc/$(cat pid)/stat";
    cluster.ok(&format!("scontrol suspend {job}"));
    cluster.wait_for(state, "T");
    assert_eq!(cluster.batch("-w n1 -c4 --wrap 'echo ran'"), "ran");
    cluster.ok(&format!("scontrol resume {job}"));
    cluster.wait_for(state, "S");
}

#[test]
fn a_requeue_skips_no_dependency_and_no_begin_time() {
    let cluster = Cluster::small();
    cluster.ok(
        "sbatch -b now+1hour --wrap true; sbatch -d afterok:1 --wrap true; scancel 2; scontrol requeue 1; scancel 1",
    );
    cluster.refuses("scontrol requeue 2", "before its dependency was met");
    assert_eq!(cluster.ok("scontrol requeue 1; squeue -h -o %r"), "BeginTime");
}

#[test]
fn a_job_is_requeued_when_its_machine_shuts_down() {
    let script = "--wrap '[ -n \"$SLURM_RESTART_COUNT\" ] && exec echo again; kill $PPID; sleep 600' -e err";
    assert_eq!(Cluster::small().batch(script), "again");
}
