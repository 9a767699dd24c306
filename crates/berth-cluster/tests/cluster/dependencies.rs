use berth_model::JobState::{Cancelled, Deadline, Pending, Running};
use berth_model::*;

use crate::lab::Lab;
use crate::spelling::update;

fn lab() -> Lab {
    Lab::with_nodes("", &["name = 'n1', cpus = 16, real_memory = '16G'"])
}

#[test]
fn each_kind_follows_how_its_target_ended() {
    for (code, expected) in [(0, [Running, Running, Pending]), (1, [Running, Pending, Running])] {
        let mut lab = lab();
        let [target, jobs @ ..] = ["", "-dafterany:1", "-dafterok:1", "-dafternotok:1"].map(|job| lab.submit(job));
        assert_eq!(jobs.map(|job| lab.state(job)), [Pending; 3]);
        lab.finish(target, code);
        assert_eq!(jobs.map(|job| lab.state(job)), expected);
        let late = ["-dafterany:1", "-dafterok:1", "-dafternotok:1"].map(|job| lab.submit(job));
        assert_eq!(late.map(|job| lab.state(job)), expected);
    }
}

#[test]
fn after_counts_its_delay_from_the_targets_start() {
    let mut lab = lab();
    let [_, job] = ["--begin=10", "-dafter:1+5"].map(|job| lab.submit(job));
    lab.wait(60);
    assert_eq!(lab.job(job).started, Some(lab.now - Span::from_minutes(45)));
}

#[test]
fn one_term_is_enough_after_a_question_mark() {
    let mut lab = lab();
    let [first, _, all, any] = ["", "", "-dafterok:1,afterok:2", "-dafterok:1?afterok:2"].map(|job| lab.submit(job));
    lab.finish(first, 0);
    assert_eq!([lab.state(all), lab.state(any)], [Pending, Running]);
}

#[test]
fn aftercorr_pairs_the_tasks_of_two_arrays() {
    let mut lab = lab();
    let [_, second] = ["-a1-3", "-a1-3 -daftercorr:1"].map(|job| lab.submit(job));
    lab.finish("1_2", 0);
    lab.finish("1_3", 1);
    let reasons = [1, 2, 3].map(|task| lab.job(format!("{second}_{task}")).reason);
    assert_eq!(reasons, [Reason::Dependency, Reason::None, Reason::DependencyNeverSatisfied]);
}

#[test]
fn singletons_run_one_at_a_time_until_renamed() {
    let mut lab = lab();
    let jobs = ["-dsingleton"; 3].map(|job| lab.submit(job));
    lab.finish(jobs[0], 1);
    assert_eq!([lab.state(jobs[1]), lab.state(jobs[2])], [Running, Pending]);
    lab.act(jobs[2], update("Name=other"));
    assert_eq!(lab.state(jobs[2]), Running);
}

#[test]
fn a_cycle_and_an_unknown_target_are_refused() {
    let mut lab = lab();
    let [first, ..] = ["-H", "-dafterok:1", "-dafterok:2"].map(|job| lab.submit(job));
    assert!(lab.act(first, update("Dependency=afterany:3"))[0].message.starts_with("Circular job dependency"));
    assert!(lab.refusal("-dafterok:99").contains("there is no job 99"));
}

#[test]
fn a_missed_deadline_reaches_the_dependents() {
    let mut lab = lab();
    let jobs = ["-H -t10 --deadline=30", "-dafternotok:1", "-dafterok:1 --kill-on-invalid-dep", "-dafterany:3"];
    let jobs = jobs.map(|job| lab.submit(job));
    lab.wait(20);
    assert_eq!(jobs.map(|job| lab.state(job)), [Deadline, Running, Cancelled, Running]);
}

#[test]
fn one_components_deadline_ends_the_whole_job() {
    let mut lab = lab();
    let [_, after] = ["-H -t10 : -t10 --deadline=30", "-dafterany:1"].map(|job| lab.submit(job));
    lab.wait(20);
    assert_eq!([lab.state("1+0"), lab.state("1+1"), lab.state(after)], [Deadline, Deadline, Running]);
}

#[test]
fn a_long_chain_that_ends_at_once_does_not_overflow_the_stack() {
    let mut lab = lab();
    for _ in 0..2000 {
        lab.offer("-H -t10 --deadline=30 -dsingleton").unwrap();
    }
    lab.sync();
    lab.wait(20);
    assert_eq!(lab.live().count(), 0);
}
