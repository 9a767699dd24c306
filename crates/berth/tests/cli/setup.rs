//! `berth up`, the config, links and manuals.

use crate::harness::{Cluster, SMALL};

#[test]
fn one_command_with_no_config_runs_a_job_and_passes_its_status_on() {
    let outcome = Cluster::stopped("").run("berth up -- srun sh -c 'echo $SLURM_JOB_PARTITION; exit 7'");
    assert_eq!((outcome.status, &*outcome.out), (Some(7), "main"));
}

#[test]
fn temporary_state_ends_its_jobs_and_says_so() {
    let cluster = Cluster::stopped("");
    cluster.write(
        "work.sh",
        "sbatch --wrap 'echo $$ >new; mv new pid; exec sleep 600'; until [ -e pid ]; do sleep 0.01; done",
    );
    assert!(cluster.run("berth up -- sh work.sh").err.contains("ending 1 job"));
    cluster.ok("! test -e /proc/$(cat pid)");
}

#[test]
fn with_a_directory_jobs_carry_on_and_are_adopted() {
    let cluster = Cluster::stopped("");
    let up = format!("berth up --dir {} --", "long-".repeat(40));
    cluster.ok(&format!("{up} sbatch --wrap 'until [ -e gate ]; do sleep 0.02; done; exit 9'"));
    cluster.open_gate();
    cluster.wait_for(&format!("{up} sacct -nPX -j 1 -o ExitCode"), "9:0");
}

#[test]
fn a_second_controller_on_one_directory_is_refused() {
    let cluster = Cluster::small();
    cluster.refuses("berth controller", "another controller is running");
    cluster.refuses("berth up", "another controller is running");
    assert_eq!(cluster.ok("srun echo unharmed"), "unharmed");
}

#[test]
fn reconfigure_takes_a_good_config_and_keeps_the_old_one_otherwise() {
    let cluster = Cluster::small();
    cluster.write("berth.toml", SMALL.replace("kill_wait", "kill_wiat"));
    cluster.refuses("scontrol reconfigure", "berth.toml:2: unknown key kill_wiat: did you mean \"kill_wait\"?");
    cluster.refuses("berth config check berth.toml", "berth.toml:2");
    cluster.write("berth.toml", SMALL.replace("4:00:00", "8:00:00"));
    assert_eq!(cluster.ok("scontrol reconfigure; sinfo -h -p gpu -o %l"), "8:00:00");
}

#[test]
fn the_example_config_is_valid() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../etc/berth.toml");
    assert!(Cluster::stopped("").ok(&format!("berth config check '{example}'")).contains("is valid"));
}

#[test]
fn links_never_replace_a_real_file() {
    let cluster = Cluster::stopped("");
    assert!(cluster.ok("berth links bin; berth links bin; bin/squeue --version").starts_with("slurm "));
    cluster.refuses("rm bin/srun; echo real >bin/srun; berth links bin", "is not a link");
}

#[test]
fn help_man_pages_and_completions_list_the_same_options() {
    let cluster = Cluster::stopped("");
    cluster.ok("berth manuals share");
    for source in
        ["berth sbatch --help", "tr -d '\\\\' <share/man/man1/sbatch.1", "cat share/bash-completion/completions/sbatch"]
    {
        let text = cluster.ok(source);
        assert!(text.contains("--gpus-per-node") && !text.contains("--pty"), "{source}");
    }
}

#[test]
fn a_node_cannot_be_renamed_under_its_jobs() {
    let cluster = Cluster::stopped("node = [{ name = \"renamed\" }]");
    cluster.ok("berth up --dir own -- sh -c \"sbatch --wrap 'touch ready; until [ -e gate ]; do sleep 0.02; done'; until [ -e ready ]; do sleep 0.01; done\"");
    cluster.refuses("berth up --dir own --config berth.toml -- true", "still has jobs as node");
    cluster.open_gate();
    cluster.wait_for("berth up --dir own -- squeue -h", "");
}

#[test]
fn reconfigure_finds_a_config_that_was_not_there_at_the_start() {
    let script = "berth up -- sh -c 'echo cluster_name = \\\"new\\\" >$BERTH_DIR/berth.toml; scontrol reconfigure; srun printenv SLURM_CLUSTER_NAME'";
    assert_eq!(Cluster::stopped("").ok(script), "new");
}
