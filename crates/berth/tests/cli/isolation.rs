//! What a job cannot do. Cgroups need root, so elsewhere most of these pass at once.
//!
//! They run on whichever version of cgroups the machine has. tests/vm/run gives version 2, and systemd.

use std::path::Path;

use crate::gpus::with_stand_in;
use crate::harness::{BERTH, Cluster, GATE, SMALL, wait_until};

/// Holds 200M, because `tail` keeps a whole line.
const HOG: &str = "head -c 200M /dev/zero | tail >/dev/null";
const ALLOWED: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";
const OWN_HARDWARE: &str = "berth up --config berth.toml";
const NO_GPUS: &str = "gpu_detection = \"off\"\nkill_wait = \"1s\"\ndef_mem_per_cpu = \"100M\"";

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn has_two_cores() -> bool {
    let hardware = berth_agent::detect(false).unwrap();
    hardware.cpus >= 2 * hardware.threads_per_core
}

fn started(config: &str, daemon: &str) -> Cluster {
    let mut cluster = Cluster::stopped(config);
    cluster.start(daemon);
    cluster.wait_for_nodes();
    cluster
}

/// Submits a job that goes on until the gate opens, and gives the CPUs that it has after running `first`.
fn cpus_of_new_job(cluster: &Cluster, name: &str, first: &str) -> String {
    cluster.submit(&format!("-J {name} --wrap '{first}; {ALLOWED} >{name}.new; mv {name}.new {name}; {GATE}'"));
    cluster.wait_for_file(name);
    cluster.read(name)
}

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_job_over_its_memory_is_told_its_limit_and_its_peak() {
    let Some(cluster) = is_root().then(Cluster::small) else { return };
    let output = cluster.batch(&format!("--mem=64 --wrap '{HOG}; true'"));
    let cause = "out of memory on n1, with a limit of 64M and a peak of 6";
    assert!(output.contains(cause), "{output}");
    assert!(cluster.ok("berth why 1").contains(cause));
    assert_eq!(cluster.ok("squeue -h -t all -o '%T %t %r'"), "OUT_OF_MEMORY OOM NonZeroExitCode");

    cluster.refuses(&format!("srun --mem=64 sh -c '{HOG}'"), cause);
    cluster.wait_for("sacct -nP -j 2 -o State", "OUT_OF_MEMORY\nOUT_OF_MEMORY");
    cluster.ok(&format!("sbatch -W --mem=500 --wrap '{HOG}'"));
}

#[test]
fn the_limit_is_never_on_address_space_or_below_30m() {
    let Some(cluster) = is_root().then(Cluster::small) else { return };
    cluster.ok("srun --mem=1 dd if=/dev/zero of=/dev/null bs=12M count=1");
    cluster.ok("srun --mem=64 dd if=/dev/null of=/dev/null bs=500M");
    cluster.refuses(&format!("srun --mem=1 sh -c '{HOG}'"), "with a limit of 30M");
}

#[test]
fn the_steps_of_a_job_share_one_cgroup_which_goes_with_the_cluster() {
    let Some(mut cluster) = is_root().then(Cluster::small) else { return };
    cluster.batch("--wrap 'cat /proc/self/cgroup >script; srun cat /proc/self/cgroup >step'");
    let cgroups = cluster.read("script");
    assert_eq!(cgroups, cluster.read("step"));
    let cell =
        cgroups.lines().find_map(|line| line.rsplit_once("/berth-").filter(|(_, tail)| !tail.contains("supervisors")));
    let (root, _) = cell.and_then(|(_, tail)| tail.split_once('/')).unwrap();
    let find = format!("find /sys/fs/cgroup -type d -name berth-{root} 2>/dev/null; true");
    assert_ne!(cluster.ok(&find), "");
    cluster.wait_for("ls $BERTH_DIR/spool", "lock");
    cluster.kill(0);
    cluster.wait_for(&find, "");
}

#[test]
fn jobs_cannot_leave_their_own_cores_and_keep_them_through_a_restart() {
    if !is_root() || !has_two_cores() {
        return;
    }
    let mut cluster = started(NO_GPUS, OWN_HARDWARE);
    let first = cpus_of_new_job(&cluster, "first", "taskset -pc 0-1023 $$");
    let threads = berth_agent::detect(false).unwrap().threads_per_core;
    assert_eq!(cluster.ok("srun --jobid=1 nproc"), threads.to_string());
    cluster.kill(0);
    cluster.start(OWN_HARDWARE);
    cluster.wait_for_nodes();
    assert_ne!(cpus_of_new_job(&cluster, "second", "taskset -pc 0-1023 $$"), first);
    assert_eq!(cluster.ok(&format!("srun --jobid=1 sh -c '{ALLOWED}'")), first);
    cluster.ok("scancel 1");
    cluster.wait_for_state("1", "CANCELLED");
    assert_eq!(cpus_of_new_job(&cluster, "third", "true"), first);
}

#[test]
fn an_emulated_node_pins_nothing() {
    let cluster = Cluster::small();
    assert_eq!(cluster.ok(&format!("srun sh -c '{ALLOWED}'")), cluster.ok(ALLOWED));
}

#[test]
fn a_job_can_open_only_its_own_gpus_and_counts_them_from_0() {
    let Some(cluster) =
        is_root().then(|| with_stand_in("def_mem_per_gpu = \"200M\"\nnode = [{ name = \"lab\", cpus = 16 }]"))
    else {
        return;
    };
    // No driver is behind these nodes, so one that may be opened gives "No such device".
    cluster.ok("for minor in 200 201 202 203 254; do mknod nvidia$minor c 195 $minor; done");
    cluster.write("try", "for node in nvidia*; do cat $node 2>&1 | grep -q 'not permitted' || printf '%s ' $node; done; echo \"[$CUDA_VISIBLE_DEVICES]\"");
    cluster.submit(&format!("-G a100:1 --wrap '{GATE}'"));
    cluster.wait_for_state("1", "RUNNING");
    assert_eq!(cluster.ok("srun --jobid=1 sh try"), "nvidia203 nvidia254 [0]");
    assert_eq!(cluster.ok("srun -G a100:2 sh try"), "nvidia201 nvidia202 nvidia254 [0,1]");
    assert_eq!(
        cluster.ok("srun -n2 --gpus-per-task=a100:1 sh try | sort"),
        "nvidia201 nvidia202 nvidia254 [0]\nnvidia201 nvidia202 nvidia254 [1]"
    );
    assert_eq!(cluster.ok("srun --mem=100 sh try"), "nvidia254 []");
}

#[test]
fn a_job_is_killed_whole_before_it_ends_even_without_its_supervisor() {
    let Some(mut cluster) = is_root().then(Cluster::small) else { return };
    cluster.write("job.sh", "#!/bin/sh\nsetsid sleep 600 &\necho $! >stray\necho $PPID >new; mv new $1\nwait");
    for (job, with_agent) in [("1", true), ("2", false)] {
        cluster.submit(&format!("job.sh supervisor{job}"));
        cluster.wait_for_file(&format!("supervisor{job}"));
        if !with_agent {
            cluster.kill(0);
        }
        cluster.ok(&format!("kill -9 $(cat supervisor{job})"));
        if !with_agent {
            assert!(is_running(&cluster.read("stray")));
            cluster.up();
        }
        cluster.wait_for_state(job, "FAILED");
        assert!(!is_running(&cluster.read("stray")));
    }
}

#[test]
fn a_job_has_a_private_tmpdir_from_its_first_step_to_its_end() {
    let cluster = Cluster::small();
    cluster.write("kept", "");
    cluster.write("fill", "echo $TMPDIR >dir; mkdir -p $TMPDIR/a/b; ln -s $PWD $TMPDIR/a/link; chmod 500 $TMPDIR/a");
    let listing = cluster.ok("salloc -Q sh -c 'srun sh fill; srun sh -c \"ls \\$TMPDIR; stat -c %a \\$TMPDIR\"'");
    assert_eq!(listing, "a\n700");
    wait_until("it is removed", || !Path::new(&cluster.read("dir")).exists());
    assert!(cluster.path("kept").exists());
    assert_eq!(cluster.ok("TMPDIR=$PWD srun printenv TMPDIR"), cluster.ok("pwd"));
    assert!(cluster.ok("TMPDIR=/missing srun printenv TMPDIR").starts_with("/tmp/berth-job-3-"));
}

#[test]
fn a_node_that_cannot_make_a_tmpdir_is_drained_and_the_job_waits() {
    let cluster = Cluster::emulating(&format!("tmp_fs = \"/missing\"\n{SMALL}"));
    cluster.submit("-w n1 --no-requeue --wrap true");
    cluster.wait_for(
        "sinfo -h -n n1 -p cpu -o '%T %E' | cut -d: -f1,2",
        "drained job 1: cannot make a TMPDIR in /missing",
    );
    cluster.wait_for_state("1", "PENDING");
}

#[test]
fn without_cgroups_the_agent_uses_affinity_and_says_once_what_it_cannot_do() {
    if !is_root() || !has_two_cores() {
        return;
    }
    let cluster = Cluster::stopped(NO_GPUS);
    cluster
        .write("jobs", format!("srun sh -c '{ALLOWED}; setsid sleep 600 >/dev/null 2>&1 & echo $! >stray'; srun true"));
    cluster.ok(&format!("cp '{BERTH}' berth; chmod 755 berth; chmod 644 berth.toml jobs; chmod 777 ."));
    let outcome = cluster.run("setpriv --reuid 61001 --regid 61001 --clear-groups env -u BERTH_DIR PATH=/usr/bin:/bin ./berth up --config berth.toml -- sh jobs");
    assert_eq!((outcome.status, outcome.err.matches("cannot limit memory").count()), (Some(0), 1), "{}", outcome.err);
    assert_ne!(outcome.out, cluster.ok(ALLOWED));
    assert!(!is_running(&cluster.read("stray")));
}

#[test]
fn an_agent_that_shares_its_cgroup_with_others_still_runs_jobs() {
    // Within a job, the agent asks systemd for no scope.
    let cluster = started(NO_GPUS, &format!("env SLURM_JOB_ID=1 {OWN_HARDWARE}"));
    assert_eq!(cluster.ok("srun echo ran"), "ran");
}

#[test]
fn a_job_survives_systemctl_restart_of_both_daemons() {
    if !is_root() || !Path::new("/run/systemd/system").exists() {
        return;
    }
    let cluster = Cluster::stopped(NO_GPUS);
    let unit = |daemon| format!("berth-test-{}-{daemon}", std::process::id());
    let units = ["controller", "agent"].map(unit).join(" ");
    for daemon in ["controller", "agent"] {
        let options = format!("--unit {} --same-dir -E BERTH_DIR --collect", unit(daemon));
        cluster.ok(&format!("systemd-run {options} '{BERTH}' {daemon} --config berth.toml"));
    }
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        cluster.wait_for_nodes();
        cluster.submit(&format!("--mem=64 --wrap 'echo once >>ran; {GATE}; srun sh -c \"{HOG}\"'"));
        cluster.wait_for_file("ran");
        cluster.ok(&format!("systemctl restart {units}"));
        cluster.wait_for_nodes();
        assert_eq!(cluster.ok("squeue -h -o %T"), "RUNNING");
        cluster.open_gate();
        cluster.wait_for("sacct -nP -j 1.0 -o State", "OUT_OF_MEMORY");
        assert_eq!(cluster.read("ran"), "once");
    }));
    cluster.ok(&format!("systemctl stop {units}"));
    outcome.unwrap();
}
