//! Habits from computing centres' user guides, with what Slurm 22.05 was seen to do.

use crate::harness::Cluster;

#[test]
fn a_step_sees_its_own_name_and_where_srun_is() {
    let script =
        "srun -J prep printenv SLURM_JOB_NAME; srun printenv SLURM_JOB_NAME SLURM_LAUNCH_NODE_IPADDR SLURM_UMASK";
    assert_eq!(Cluster::small().batch(&format!("--wrap 'umask 027; {script}'")), "prep\nwrap\n127.0.0.1\n0027");
}

#[test]
fn salloc_calls_its_job_interactive_and_its_steps_follow_one_another_in_silence() {
    let outcome =
        Cluster::small().run("salloc -Q -n4 sh -c 'echo $SLURM_JOB_NAME; for i in $(seq 20); do srun true; done'");
    assert_eq!((&*outcome.out, &*outcome.err), ("interactive", ""));
}

#[test]
fn a_signal_shows_on_the_batch_step_and_on_the_job_only_if_it_failed() {
    let cluster = Cluster::small();
    assert_eq!(cluster.run("sbatch -W --wrap 'kill -9 $$'").status, Some(1));
    assert_eq!(cluster.ok("sacct -nP -j 1 -o State,ExitCode"), "FAILED|0:9\nCANCELLED|0:9");
    cluster.submit("--wrap 'touch ready; exec sleep 600'");
    cluster.wait_for_file("ready");
    cluster.ok("scancel 2");
    cluster.wait_for("sacct -nP -j 2 -o ExitCode", "0:0\n0:15");
}

#[test]
fn output_to_all_is_not_a_file() {
    assert_eq!(Cluster::small().ok("srun -o all echo here"), "here");
}

#[test]
fn holding_any_component_holds_the_job() {
    assert_eq!(
        Cluster::small().ok("sbatch -Q -N1 : -p gpu -H --wrap true; squeue -h -o %r"),
        "JobHeldUser\nJobHeldUser"
    );
}
