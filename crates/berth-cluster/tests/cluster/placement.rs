//! Which nodes a job gets.

use berth_model::JobState::{Pending, Running};
use berth_model::*;

use crate::lab::Lab;

const FOUR: &str = "name = 'n[1-4]', cpus = 4, real_memory = '8G'";

fn choosing(policy: &str, nodes: &[&str]) -> Lab {
    Lab::with_nodes(&format!("node_choice = '{policy}'"), nodes)
}

#[test]
fn pack_fills_a_node_and_spread_does_not() {
    for (policy, expected) in [("pack", ["n1", "n1", "n2"]), ("spread", ["n1", "n2", "n3"])] {
        let mut lab = choosing(policy, &[FOUR]);
        assert_eq!(["-c2"; 3].map(|job| lab.place(job)), expected);
    }
}

#[test]
fn pack_keeps_cpu_jobs_from_stranding_gpus() {
    let gpus = "name = 'a1', cpus = 4, real_memory = '8G', gres = 'gpu:2'";
    let mut lab = choosing("pack", &[gpus, "name = 'c1', cpus = 4, real_memory = '8G'"]);
    assert_eq!(["-G1", "-c3", "-G1", "-c2"].map(|job| lab.place(job)), ["a1", "c1", "a1", ""]);
}

#[test]
fn least_load_follows_what_the_agents_report() {
    let mut lab = choosing("least_load", &[FOUR]);
    for (node, load) in [("n1", 3.0), ("n2", 2.5), ("n3", 0.5), ("n4", 1.5)] {
        lab.cluster.node_load(&node.into(), load);
    }
    assert_eq!(["-c2"; 3].map(|job| lab.place(job)), ["n3", "n4", "n3"]);
}

#[test]
fn smallest_takes_the_smallest_node_that_fits() {
    let mut lab = choosing("smallest", &["name = 'big', cpus = 16, real_memory = '8G'", FOUR]);
    assert_eq!(["-c5", "-c4"].map(|job| lab.place(job)), ["big", "n1"]);
}

#[test]
fn weight_comes_before_the_policy_and_never_makes_a_job_wait() {
    let light = "name = 'z1', cpus = 2, real_memory = '8G', weight = 0";
    let mut lab = choosing("spread", &[FOUR, light]);
    assert_eq!(["-c1"; 3].map(|job| lab.place(job)), ["z1", "z1", "n1"]);
}

#[test]
fn a_partition_has_its_own_policy() {
    let partitions = "partition = [{ name = 'a', default = true }, { name = 'b', node_choice = 'spread' }]";
    let mut lab = Lab::with_nodes(partitions, &[FOUR]);
    assert_eq!(["", "", "-pb"].map(|job| lab.place(job)), ["n1", "n1", "n2"]);
}

#[test]
fn a_node_above_max_load_takes_nothing_until_the_load_falls() {
    let mut lab = Lab::with_nodes("", &["name = 'n1', cpus = 4, real_memory = '8G', max_load = 2.0"]);
    lab.cluster.node_load(&"n1".into(), 2.5);
    let job = lab.submit("");
    assert!(lab.why(job).findings[0].cause.contains("max_load"));
    lab.cluster.node_load(&"n1".into(), 1.5);
    lab.sync();
    assert_eq!(lab.state(job), Running);
}

#[test]
fn on_a_single_node_a_job_waits_until_all_its_tasks_fit() {
    let mut lab = Lab::with_nodes("", &["name = 'n1', cpus = 4, real_memory = '8G'"]);
    assert_eq!(["-n3", "-n2"].map(|job| lab.place(job)), ["n1", ""]);
    assert!(lab.refusal("-n5").contains("the job needs 5 CPUs on a node, and the largest has 4"));
}

#[test]
fn a_range_of_nodes_gets_as_many_as_are_free() {
    let mut lab = Lab::with_nodes("", &[FOUR]);
    assert_eq!(["-c4", "-N2-4 -c4", "-N2-4 -c4"].map(|job| lab.place(job)), ["n1", "n[2-4]", ""]);
}

#[test]
fn a_range_of_nodes_stays_within_the_memory_limit_for_a_job() {
    let mut lab = Lab::with_nodes("partition = [{ name = 'a', max_mem_per_job = '9G' }]", &[FOUR]);
    assert_eq!(lab.place("-N1-4 -c2 --mem-per-cpu=2G"), "n[1-2]");
}

#[test]
fn a_node_can_be_exclusive_to_a_job_or_to_a_user() {
    let mut lab = Lab::with_nodes("", &[FOUR]);
    assert_eq!(["--exclusive", "--exclusive=user", ""].map(|job| lab.place(job)), ["n1", "n2", "n2"]);
    lab.user = 2;
    assert_eq!(lab.place(""), "n3");
}

#[test]
fn the_components_of_a_heterogeneous_job_start_and_end_together() {
    let mut lab = Lab::with_nodes("", &[FOUR, "name = 'g1', cpus = 4, real_memory = '8G', gres = 'gpu:1'"]);
    let [_, job] = ["-G1 -t30", "-N2 -c4 -t60 : -G1 -t60"].map(|job| lab.submit(job));
    assert_eq!((lab.state("2+0"), lab.planned_start(job)), (Pending, Some(30)));
    lab.wait(30);
    assert_eq!([lab.nodes("2+0"), lab.nodes("2+1")], ["n[1-2]", "g1"]);
    assert_eq!(lab.agents.values().map(|agent| agent.running.len()).sum::<usize>(), 1, "one script");
    lab.finish("2+0", 0);
    assert_eq!(lab.live().count(), 0);
    assert!(lab.refusal("-G1 : -G1").contains("do not fit on the cluster at the same time"));
}

#[test]
fn holding_one_component_holds_the_whole_job() {
    let mut lab = Lab::with_nodes("", &[FOUR]);
    lab.submit("--begin=10 : -c2");
    lab.act("1+1", JobAction::Hold(Hold::User));
    lab.wait(10);
    assert_eq!(lab.why("1+0").reason, Reason::JobHeldUser);
}

#[test]
fn a_suspended_job_resumes_only_within_its_partitions_cap() {
    let mut lab = Lab::with_nodes("partition = [{ name = 'a', nodes = 'n1', max_cpus_per_node = 2 }]", &[FOUR]);
    let [first, second] = ["-c2 --mem=1G"; 2].map(|job| lab.submit(job));
    lab.act(first, JobAction::Suspend);
    assert!(lab.act(first, JobAction::Resume)[0].message.contains("other jobs have taken its CPUs on n1"));
    lab.finish(second, 0);
    assert_eq!(lab.act(first, JobAction::Resume), []);
}

/// A fault reported against Maui.
#[test]
fn two_kinds_of_node_chosen_by_feature_are_each_used_in_full() {
    let nodes = [
        "name = 'q[001-128]', cpus = 4, real_memory = '8G', features = 'quad'",
        "name = 'd[001-128]', cpus = 2, real_memory = '8G', features = 'dual'",
    ];
    for policy in ["pack", "spread", "least_load", "smallest"] {
        let mut lab = choosing(policy, &nodes);
        let [first, second] = ["-N32 --ntasks-per-node=2 -Cquad"; 2].map(|job| lab.place(job));
        let expected = if ["spread", "least_load"].contains(&policy) { "q[033-064]" } else { "q[001-032]" };
        assert_eq!([first, second], ["q[001-032]", expected], "{policy}");
        assert_eq!(lab.place("-N128 --ntasks-per-node=2 -Cdual"), "d[001-128]", "{policy}");
    }
}
