//! Backups, retention, repeated submissions and SIGHUP.

use berth_model::{JobSpec, Submission, SubmitRequest};

use crate::harness::{Cluster, SMALL};

#[test]
fn a_restored_backup_has_the_history_and_runs_nothing_by_itself() {
    let mut cluster = Cluster::small();
    cluster.batch("-J early --wrap true");
    let waiting = cluster.submit("-b now+1hour --wrap 'echo ran >>ran'");
    cluster.ok("berth state backup copy; head -c -9 copy >short");
    cluster.refuses("berth state backup copy", "File exists");
    cluster.refuses("berth state restore copy", "has a store");
    cluster.kill(0);
    cluster.refuses("rm -r $BERTH_DIR/store; berth state restore short", "checksum");
    assert!(cluster.ok("berth state restore copy").contains("1 pending job"));
    cluster.up();
    assert_eq!(cluster.ok("sacct -nPX -j 1 -o JobName,State; squeue -h -o %r"), "early|COMPLETED\nJobHeldUser");
    assert!(cluster.submit("-H --wrap true").parse::<u32>().unwrap() > 1_000_000);
    cluster.ok(&format!("scontrol update JobId={waiting} StartTime=now; scontrol release {waiting}"));
    cluster.wait_for("cat ran", "ran");
}

#[test]
fn history_is_purged_at_its_age() {
    let mut cluster = Cluster::small();
    cluster.batch("-a 1-2 --wrap 'srun true'");
    cluster.kill(0);
    cluster.write("berth.toml", format!("min_job_age = 0\npurge_job_after = \"0s\"\n{SMALL}"));
    cluster.up();
    cluster.wait_for("sacct -n -j 1,2; sacct -n", "");
}

#[test]
fn a_submission_that_is_repeated_with_its_key_makes_one_job_even_across_a_restart() {
    let mut cluster = Cluster::small();
    let submission = Submission { components: vec![JobSpec::default()], hold: true, ..Submission::default() };
    let submit = |cluster: &Cluster, key| {
        let request = SubmitRequest {
            submission: submission.clone(),
            script: Some(b"#!/bin/sh".into()),
            key,
            ..SubmitRequest::default()
        };
        let call = async {
            berth_proto::Client::connect(&cluster.state_dir()).await.unwrap().submit(&request).await.unwrap().job.0
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(call)
    };
    assert_eq!([submit(&cluster, 7), submit(&cluster, 7), submit(&cluster, 8)], [1, 1, 2]);
    cluster.kill(0);
    cluster.up();
    assert_eq!(submit(&cluster, 7), 1);
}

#[test]
fn a_hangup_applies_the_config() {
    let cluster = Cluster::small();
    cluster.write("berth.toml", SMALL.replace("4:00:00", "8:00:00"));
    cluster.ok(&format!("kill -HUP {}", cluster.pid(0)));
    cluster.wait_for("sinfo -h -p gpu -o %l", "8:00:00");
}
