//! Who goes first, and who may pass whom.

use berth_model::JobState::{Pending, Running};
use berth_model::*;

use crate::lab::{Lab, caller};

fn server(settings: &str) -> Lab {
    Lab::with_nodes(settings, &["name = 'g1', cpus = 4, real_memory = '16G', gres = 'gpu:4'"])
}

/// One more small job arrives and the oldest ends every ten minutes. Gives the minutes until the large one starts.
fn minutes_behind_a_stream(mut lab: Lab, small: &str, large: &str) -> i64 {
    let mut stream: Vec<JobId> = (0..4).map(|_| lab.submit(small)).collect();
    lab.user = 2;
    let large = lab.submit(large);
    lab.user = 1;
    for round in 0..1000 {
        if lab.state(large) == Running {
            return round * 10;
        }
        lab.wait(10);
        stream.push(lab.submit(small));
        lab.finish(stream.remove(0), 0);
    }
    panic!("the large job starved");
}

#[test]
fn with_no_time_limits_small_jobs_do_not_starve_a_large_one() {
    assert_eq!(minutes_behind_a_stream(server("queue_order = 'fifo'"), "-G1", "-G4"), 40);
    assert!(minutes_behind_a_stream(server(""), "-G1", "-G4") <= 12 * 60);
}

#[test]
fn short_jobs_do_not_starve_a_long_one() {
    assert!(minutes_behind_a_stream(server(""), "-G1 -t60", "-G4 -t7-0") <= 73 * 60);
}

#[test]
fn a_job_backfills_only_if_it_ends_before_the_reservation() {
    let mut lab = server("queue_order = 'fifo'");
    let [_, whole, long, short] = ["-G3 -t60", "-G4 -t60", "-G1 -t61", "-G1 -t60"].map(|job| lab.submit(job));
    assert_eq!([lab.state(whole), lab.state(long), lab.state(short)], [Pending, Pending, Running]);
    assert_eq!([lab.planned_start(whole), lab.planned_start(long)], [Some(60), Some(120)]);
}

#[test]
fn a_reservation_holds_resources_and_not_the_whole_node() {
    let mut lab = server("queue_order = 'fifo'");
    let [_, waiting, beside] = ["-G3 -t60", "-G3 -t60", "-G1 -t600"].map(|job| lab.submit(job));
    assert_eq!((lab.planned_start(waiting), lab.state(beside)), (Some(60), Running));
}

#[test]
fn only_jobs_within_the_reservation_depth_are_protected() {
    for (depth, expected) in [("1", Running), ("'all'", Pending)] {
        let mut lab = server(&format!("queue_order = 'fifo'\nreservation_depth = {depth}"));
        let [.., last] = ["-G3 -t60", "-G3 -t60", "-G4 -t60", "-G1 -t600"].map(|job| lab.submit(job));
        assert_eq!(lab.state(last), expected);
    }
}

#[test]
fn by_default_a_small_job_passes_a_large_one() {
    for (settings, small_first) in [("", true), ("queue_order = 'fifo'", false)] {
        let mut lab = server(settings);
        let [_, large, small] = ["-G4 -t60", "-G4 -t600", "-G1 -t5"].map(|job| lab.submit(job));
        assert_eq!(lab.planned_start(small) < lab.planned_start(large), small_first);
    }
}

#[test]
fn identical_jobs_keep_their_order_when_the_users_runs_get_shorter() {
    let mut lab = server("");
    let [running, next, early] = ["-G4 -t600"; 3].map(|job| lab.submit(job));
    lab.finish(running, 0);
    let late = lab.submit("-G4 -t600");
    lab.finish(next, 0);
    assert_eq!([lab.state(early), lab.state(late)], [Running, Pending]);
}

#[test]
fn only_an_admin_can_put_a_job_first() {
    let mut lab = server("");
    let [running, _, last] = ["-G4 -t60", "-G4 -t10", "-G4 -t600"].map(|job| lab.submit(job));
    let refusals = lab.cluster.act(&caller(1), &JobFilter::of(last), &JobAction::Top, &(), lab.now);
    assert_eq!(refusals[0].kind, RefusalKind::Denied);
    lab.act(last, JobAction::Top);
    lab.finish(running, 0);
    assert_eq!(lab.state(last), Running);
}

#[test]
fn time_min_shortens_a_job_to_fit_the_gap() {
    let mut lab = server("queue_order = 'fifo'");
    let jobs = ["-G3 -t60", "-G4 -t60", "-G1 -t600 --time-min=90", "-G1 -t600 --time-min=30"];
    let [.., too_long, flexible] = jobs.map(|job| lab.submit(job));
    assert_eq!([lab.state(too_long), lab.state(flexible)], [Pending, Running]);
    assert_eq!(lab.job(flexible).time_limit, Span::from_minutes(60));
}

#[test]
fn a_throttled_array_runs_so_many_tasks_at_once() {
    let mut lab = server("");
    lab.submit("-a1-4%2 -t60");
    assert_eq!(["1_1", "1_2", "1_3"].map(|task| lab.state(task)), [Running, Running, Pending]);
    assert_eq!(lab.why("1_3").reason, Reason::JobArrayTaskLimit);
    lab.finish("1_2", 0);
    assert_eq!(["1_3", "1_4"].map(|task| lab.state(task)), [Running, Pending]);
    lab.act(1, crate::spelling::update("ArrayTaskThrottle=3"));
    assert_eq!(lab.state("1_4"), Running);
}
