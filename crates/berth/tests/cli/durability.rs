//! No job is lost and none runs twice, whatever happens to the daemons.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::{Cluster, GATE, wait_until};

const WIDE: &str = "node = [{ name = \"w[1-2]\", cpus = 32, real_memory = \"8G\" }]";
const CONTROLLER: &str = "berth controller --config berth.toml";
const AGENT: &str = "berth agent --emulate --config berth.toml";

fn lines(cluster: &Cluster, file: &str) -> Vec<String> {
    std::fs::read_to_string(cluster.path(file)).unwrap_or_default().lines().map(Into::into).collect()
}

#[test]
fn every_acknowledged_job_runs_once_through_repeated_kills() {
    let mut cluster = Cluster::emulating(WIDE);
    let long = cluster
        .submit(&format!("-a 1-4 -o /dev/null --wrap 'echo $SLURM_JOB_ID >>ran; {GATE}; exit $SLURM_ARRAY_TASK_ID'"));
    cluster.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -o /dev/null --parsable\necho $SLURM_JOB_ID >>ran; exit $((SLURM_JOB_ID % 7))\n",
    );
    let submit = "seq 1000 | xargs -P4 -n1 sh -c 'until sbatch job.sh 2>/dev/null; do sleep 0.02; done' >>acknowledged";
    let mut submitter = cluster.shell(submit).spawn().unwrap();
    for (daemon, count) in [150, 400, 650, 900].into_iter().enumerate() {
        wait_until("more jobs are in", || lines(&cluster, "acknowledged").len() >= count);
        cluster.kill(daemon);
        if count == 650 {
            cluster.open_gate();
        }
        cluster.up();
    }
    assert!(submitter.wait().unwrap().success());
    cluster.wait_for("squeue -h", "");

    let (acknowledged, ran) = (lines(&cluster, "acknowledged"), lines(&cluster, "ran"));
    let distinct: BTreeSet<&String> = ran.iter().collect();
    assert_eq!((acknowledged.iter().collect::<BTreeSet<_>>().len(), distinct.len()), (1000, ran.len()));
    let history = cluster.ok("sacct -nPX -S now-1hour -o JobID,ExitCode");
    let codes: BTreeMap<&str, &str> = history.lines().filter_map(|row| row.split_once('|')).collect();
    for job in &acknowledged {
        assert!(distinct.contains(job), "{job} never ran");
        assert_eq!(codes[&**job], format!("{}:0", job.parse::<u32>().unwrap() % 7));
    }
    assert!((1..=4).all(|task| codes[&*format!("{long}_{task}")] == format!("{task}:0")));
}

#[test]
fn a_job_that_ends_while_no_daemon_runs_is_recorded_truly() {
    let mut cluster = Cluster::emulating(WIDE);
    let job = cluster.submit(&format!("--wrap 'touch ready; {GATE}; exit 42'"));
    cluster.wait_for_file("ready");
    cluster.kill(0);
    cluster.open_gate();
    cluster.wait_for("ls $BERTH_DIR/spool | grep -c exit", "1");
    cluster.up();
    cluster.wait_for(&format!("sacct -nPX -j {job} -o State,ExitCode"), "FAILED|42:0");
}

#[test]
fn a_silent_node_keeps_its_job_and_why_says_so() {
    let mut cluster = Cluster::stopped(WIDE);
    cluster.start(CONTROLLER);
    let agent = cluster.start(AGENT);
    cluster.wait_for_nodes();
    let job = cluster.submit(&format!("--wrap 'echo once >>ran; {GATE}'"));
    cluster.wait_for_file("ran");
    cluster.kill(agent);
    cluster.wait_for(&format!("berth why {job} | grep -c silent"), "1");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(&job, "COMPLETING");
    cluster.start(AGENT);
    cluster.wait_for_state(&job, "CANCELLED");
    assert_eq!(cluster.read("ran"), "once");
}

#[test]
fn a_silent_nodes_job_is_requeued_only_once_the_node_is_fenced() {
    let mut cluster = Cluster::stopped("");
    cluster.write("berth.toml", format!("slurmd_timeout = 1\nfence_program = {:?}\n{WIDE}", cluster.path("fence")));
    cluster.write("fence", "#!/bin/sh\necho $1 >>tried; [ -e may ] && kill -9 $(cat pids)");
    cluster.start(CONTROLLER);
    let agent = cluster.start(AGENT);
    cluster.wait_for_nodes();
    let job = cluster.ok("chmod +x fence; sbatch --parsable --wrap 'echo $PPID $$ >new; mv new pids; exec sleep 600'");
    cluster.wait_for_file("pids");
    cluster.kill(agent);
    cluster.wait_for("head -2 tried | xargs; squeue -h -o %T", "w1 w1\nRUNNING");
    cluster.write("may", "");
    cluster.wait_for_state(&job, "PENDING");
}

#[test]
fn srun_and_its_allocation_outlast_a_restart() {
    let mut cluster = Cluster::emulating(WIDE);
    cluster.write("work.sh", format!("srun sh -c 'touch ready; {GATE}; echo first'; srun echo second; exit 3"));
    cluster.start("salloc sh work.sh >out");
    cluster.wait_for_file("ready");
    cluster.kill(0);
    cluster.open_gate();
    cluster.wait_for("cat out", "first");
    cluster.up();
    cluster.wait_for("sacct -nP -j 1 -o State,ExitCode", "FAILED|3:0\nCOMPLETED|0:0\nCOMPLETED|0:0");
    assert_eq!(cluster.read("out"), "first\nsecond");
}

#[test]
fn a_job_whose_supervisor_is_killed_fails_and_does_not_run_again() {
    let cluster = Cluster::emulating(WIDE);
    assert_eq!(cluster.batch("--wrap 'echo once; kill -9 $PPID; exec sleep 600'"), "once");
    assert_eq!(cluster.ok("squeue -h -t all -o '%T %r'"), "FAILED SystemFailure");
}

#[test]
fn holds_drains_and_large_scripts_survive_a_restart() {
    let mut cluster = Cluster::emulating(WIDE);
    cluster.write("job.sh", format!("#!/bin/sh\n{}echo $SLURMD_NODENAME\n", "# padding\n".repeat(300_000)));
    let job = cluster.submit("-H -o out job.sh");
    cluster.ok("scontrol update NodeName=w1 State=DRAIN Reason=fan");
    cluster.kill(0);
    cluster.up();
    cluster.ok(&format!("scontrol release {job}"));
    cluster.wait_for_state(&job, "COMPLETED");
    assert_eq!(cluster.read("out"), "w2");
}

/// A process that is frozen in a cgroup v1 freezer cannot be killed.
#[test]
fn an_unkillable_process_holds_only_its_jobs_resources_and_only_while_it_lasts() {
    let cluster = Cluster::emulating(&format!("kill_wait = 0\nunkillable_step_timeout = 0\n{WIDE}"));
    let Ok(freezer) = tempfile::tempdir_in("/sys/fs/cgroup/freezer").map(tempfile::TempDir::keep) else { return };
    let freezer = freezer.display();
    let job =
        cluster.submit(&format!("-w w1 -c3 --wrap 'echo $$ >{freezer}/cgroup.procs; touch ready; exec sleep 600'"));
    cluster.wait_for_file("ready");
    cluster.wait_for(&format!("echo FROZEN >{freezer}/freezer.state; cat {freezer}/freezer.state"), "FROZEN");
    cluster.ok(&format!("scancel {job}"));
    cluster.wait_for_state(&job, "CANCELLED");
    let while_stuck = cluster.run("srun -w w1 true && sinfo -h -n w1 -o %C").out;
    cluster.wait_for(&format!("echo THAWED >{freezer}/freezer.state; rmdir {freezer}"), "");
    assert_eq!(while_stuck, "3/29/0/32");
    cluster.wait_for("sinfo -h -n w1 -o %C", "0/32/0/32");
}
