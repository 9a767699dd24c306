//! The admin's prolog, epilog and health check.

use crate::harness::{Cluster, GATE, SMALL};

/// Each script is given by its key in the config, and runs in the test's directory.
fn with_scripts(settings: &str, scripts: &[(&str, &str)]) -> Cluster {
    let (mut cluster, mut config) = (Cluster::stopped(""), format!("{settings}\n"));
    for (key, body) in scripts {
        cluster.write(key, format!("#!/bin/sh\ncd {:?}\n{body}\n", cluster.path("")));
        cluster.ok(&format!("chmod +x {key}"));
        config += &format!("{key} = {:?}\n", cluster.path(key));
    }
    cluster.write("berth.toml", config + SMALL);
    cluster.up();
    cluster
}

#[track_caller]
fn wait_for_drain(cluster: &Cluster, node: &str, reason: &str) {
    cluster.wait_for(&format!("sinfo -hN -n {node} -o '%T %E'"), &format!("drained {reason}"));
}

#[test]
fn the_prolog_and_the_epilog_run_once_on_each_node_around_all_steps() {
    let note = "echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID $SLURM_JOB_EXIT_CODE2 $SECRET >>$SLURMD_NODENAME";
    let cluster = with_scripts("", &[("prolog", note), ("epilog", note)]);
    cluster.write("job.sh", "#!/bin/sh\nfor _ in 1 2; do srun sh -c 'echo step >>$SLURMD_NODENAME'; done; exit 3");
    cluster.submit("-N2 --export=ALL,SECRET=x job.sh");
    cluster.wait_for_state("1", "FAILED");
    for node in ["n1", "n2"] {
        assert_eq!(cluster.read(node), "prolog_slurmd 1\nstep\nstep\nepilog_slurmd 1 3:0");
    }
    cluster.ok("scontrol show config | grep -x \"Prolog *= $PWD/prolog\"");
    assert_eq!(cluster.ok("sacct -nP -o JobID | xargs"), "1 1.batch 1.0 1.1");
}

#[test]
fn a_job_holds_its_resources_until_its_epilog_ends_even_through_a_restart() {
    let mut cluster = with_scripts("", &[("epilog", &format!("echo $SLURM_JOB_ID >>ran; {GATE}"))]);
    for _ in 0..2 {
        cluster.submit("-w n1 --exclusive --wrap true");
    }
    cluster.wait_for_file("ran");
    cluster.ok("scancel -s KILL 1");
    cluster.kill(0);
    cluster.up();
    assert_eq!(cluster.ok("squeue -h -S i -o %T | xargs; squeue -hs"), "COMPLETING PENDING");
    assert!(cluster.ok("berth why 1").contains("The epilog is running"));
    cluster.open_gate();
    cluster.wait_for("sacct -nPX -o State | xargs", "COMPLETED COMPLETED");
    assert_eq!(cluster.read("ran"), "1\n2");
}

#[test]
fn a_failed_prolog_drains_its_node_and_the_job_runs_elsewhere() {
    let prolog = "[ $SLURMD_NODENAME = n2 ] || { echo checking; echo no scratch >&2; exit 7; }";
    let cluster = with_scripts("", &[("prolog", prolog)]);
    assert_eq!(cluster.batch("--no-requeue --wrap 'echo $SLURMD_NODENAME $SLURM_RESTART_COUNT'"), "n2");
    wait_for_drain(&cluster, "n1", "job 1: prolog exited with code 7: no scratch");
    cluster.ok("scontrol update NodeName=n1 State=RESUME");
    assert_eq!(cluster.ok("srun printenv SLURMD_NODENAME"), "n2");
    wait_for_drain(&cluster, "n1", "job 2: prolog exited with code 7: no scratch");
}

#[test]
fn a_script_that_hangs_or_is_missing_drains_its_node() {
    let cluster = with_scripts("epilog_timeout = 1", &[("epilog", "trap '' TERM; echo unmounting; sleep 600")]);
    cluster.ok("sbatch -W -w n1 --wrap true");
    wait_for_drain(&cluster, "n1", "job 1: epilog ran out of time: unmounting");
    cluster.ok("rm epilog; sbatch -W -w n2 --wrap true");
    assert!(cluster.ok("sinfo -hN -n n2 -o %E").contains("epilog: No such file"));
}

#[test]
fn a_failed_health_check_drains_its_node_and_leaves_its_jobs_running() {
    let check = "[ ! -e $SLURMD_NODENAME.sick ] || { echo GPU has fallen off the bus; exit 1; }";
    let cluster = with_scripts("health_check_interval = 1", &[("health_check_program", check)]);
    cluster.submit(&format!("-w n2 --wrap 'touch n2.sick; {GATE}'"));
    cluster.wait_for("sinfo -hN -o %T | sort | xargs", "draining idle idle");
    cluster.open_gate();
    cluster.wait_for_state("1", "COMPLETED");
    wait_for_drain(&cluster, "n2", "health check exited with code 1: GPU has fallen off the bus");
}
