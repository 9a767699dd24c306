//! What `why` and a refusal say.

use berth_model::JobState::{Pending, Running};
use berth_model::*;

use crate::lab::Lab;
use crate::{generate, spelling};

fn causes(explanation: &Explanation) -> Vec<String> {
    explanation.findings.iter().map(|finding| format!("{} {}", finding.nodes, finding.cause)).collect()
}

#[test]
fn following_any_suggestion_starts_the_job() {
    let mut followed = std::collections::BTreeSet::new();
    for mut rng in generate::seeds(12) {
        let lab = generate::backlog(&mut rng, 16);
        for job in lab.live().filter(|job| job.state == Pending) {
            let explanation = lab.why(job.id);
            println!("{explanation:#?}");
            assert!(!explanation.findings.is_empty() && !explanation.waits_for.is_empty(), "{explanation:?}");
            for suggestion in explanation.suggestions {
                let mut lab = lab.clone();
                assert_eq!(lab.act(job.id, spelling::update(&suggestion.update)), []);
                assert_eq!(lab.nodes(job.id), suggestion.nodes, "{suggestion:?}");
                followed.insert(suggestion.update.split('=').next().unwrap().to_string());
            }
        }
    }
    assert!(followed.len() >= 6, "only {followed:?} were suggested");
}

#[test]
fn a_job_behind_a_reservation_is_told_how_short_to_be() {
    let mut lab =
        Lab::with_nodes("queue_order = 'fifo'", &["name = 'g1', cpus = 8, real_memory = '8G', gres = 'gpu:4'"]);
    let [_, _, job] = ["-G3 -t101", "-G4 -t60", "-G1 -t240"].map(|job| lab.submit(job));
    let why = lab.why(job);
    assert_eq!(why.summary, "Starting it now would delay a job ahead of it.");
    assert_eq!((why.waits_for.join(","), lab.planned_start(job)), ("2,1".into(), Some(161)));
    assert_eq!((&*why.suggestions[0].option, &*why.suggestions[0].nodes), ("--time=1:40:00 or less", "g1"));
}

#[test]
fn each_filter_counts_the_nodes_that_it_removes() {
    let nodes = [
        "name = 'c[1-3]', cpus = 8, real_memory = '8G'",
        "name = 'g[1-3]', cpus = 8, real_memory = '8G', gres = 'gpu:a100:2'",
    ];
    let mut lab = Lab::with_nodes("", &nodes);
    lab.command("g3", NodeCommand::Drain);
    let [holder, job] = ["--gres=gpu:1 -wg2", "--gres=gpu:a100:2 -xg1"].map(|job| lab.submit(job));
    let why = lab.why(job);
    let expected = [
        "1 left out by --exclude: g1",
        "3 without a100 GPUs: c[1-3]",
        "1 down or drained: g3",
        "1 busy (the job needs 2 a100 GPUs on a node, and the most free on one is 1): g2",
    ];
    assert_eq!(causes(&why), expected);
    assert_eq!((why.waits_for, why.planned), (vec![holder.to_string()], None));
    assert!(why.summary.ends_with("Its start is unknown, because it waits on a job with no time limit."));
}

#[test]
fn an_exclusive_job_behind_a_suspended_one_is_told_so() {
    let mut lab = Lab::with_nodes("", &["name = 'g1', cpus = 8, real_memory = '8G', gres = 'gpu:2'"]);
    let [holder, job] = ["-G1 -t60", "--exclusive -t60"].map(|job| lab.submit(job));
    lab.act(holder, JobAction::Suspend);
    assert_eq!(causes(&lab.why(job)), ["1 in use, and the job needs its nodes to itself: g1"]);
    assert!(lab.why(job).summary.contains("suspended"));
}

#[test]
fn licences_are_counted_over_the_cluster() {
    let mut lab = Lab::with_nodes("licenses = 'matlab:3'", &["name = 'n[1-2]', cpus = 8, real_memory = '8G'"]);
    let [holder, job] = ["-Lmatlab:2 -t30"; 2].map(|job| lab.submit(job));
    let why = lab.why(job);
    assert_eq!(causes(&why), ["0 the job needs 2 of licence matlab, and 1 of 3 is free"]);
    assert_eq!((why.reason, why.waits_for), (Reason::Licenses, vec![holder.to_string()]));
    assert_eq!(lab.refusal("-Lmatlab:4"), "the cluster has 3 of licence matlab, and the job asks for 4");
}

/// A fault reported against Grid Engine.
#[test]
fn a_cap_a_limit_for_one_job_and_a_nodes_memory_are_three_different_things() {
    let partition = "[[partition]]\nname = 'q'\ndef_mem_per_cpu = '2G'\nmax_mem_per_job = '40G'\n\
                     max_cpus_per_node = { n1 = 8, n2 = 12 }";
    let mut lab = Lab::with_nodes(partition, &["name = 'n[1-2]', cpus = 16, real_memory = '96G'"]);
    assert_eq!(["-c4 --mem-per-cpu=10G -t60"; 4].map(|job| lab.place(job)), ["n1", "n1", "n2", "n2"]);

    let large = lab.submit("-c4 --mem-per-cpu=8G -t60");
    let expected = [
        "1 busy (the job needs 32G of memory on a node, and the most free on one is 16G): n2",
        "1 at the partition's cap (the job needs 4 CPUs on a node, and max_cpus_per_node leaves at most 0 of 8): n1",
    ];
    assert_eq!(causes(&lab.why(large)), expected);
    assert_eq!(lab.place("-c4 --mem-per-cpu=4G -t60"), "n2");
    lab.finish(1, 0);
    assert_eq!((lab.state(large), lab.nodes(large)), (Running, "n1".into()));

    let over_limit = "partition q allows a job 40G of memory in all (max_mem_per_job), and this one needs 48G";
    assert_eq!(lab.refusal("-c8 --mem-per-cpu=6G"), over_limit);
    assert!(lab.refusal("-c14").contains("needs 14 CPUs on a node, and max_cpus_per_node allows at most 12"));
}

#[test]
fn a_job_that_can_never_run_is_refused_with_the_cause() {
    let mut lab = Lab::with_nodes("", &["name = 'g[1-2]', cpus = 8, real_memory = '8G', gres = 'gpu:a100:2'"]);
    for (job, cause) in [
        ("--mem=9G", "2 nodes too small (the job needs 9G of memory on a node, and the largest has 8G): g[1-2]"),
        ("--gres=gpu:a10:1", "did you mean \"a100\"?"),
        ("-N3", "the job needs 3 nodes"),
        ("-G5", "the job needs 5 GPUs, and there is room for 4"),
        ("-Cfast", "without the features fast"),
    ] {
        let refusal = lab.refusal(job);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(lab.live().count(), 0);
}

#[test]
fn an_ended_job_says_why_it_ended() {
    let mut lab = Lab::with_nodes("", &["name = 'n1', cpus = 8, real_memory = '8G'"]);
    let [slow, failing] = ["-t10", "-t60"].map(|job| lab.submit(job));
    lab.wait(15);
    lab.finish(failing, 3);
    let summaries = [slow, failing].map(|job| berth_cluster::explain_ended(lab.job(job)).summary);
    assert_eq!(summaries, ["It reached its time limit of 10:00. Raise --time.", "It exited with code 3 after 15:00."]);
}
