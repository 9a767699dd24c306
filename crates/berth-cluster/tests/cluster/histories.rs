//! Random events of every kind, with the whole state checked after each.

use berth_model::*;
use fastrand::Rng;

use crate::generate::{self, pick};
use crate::lab::Lab;
use crate::{invariants, spelling};

fn some_job(lab: &Lab, rng: &mut Rng) -> String {
    let recent = lab.disk.jobs.values().rev().take(12).collect::<Vec<_>>();
    match rng.choice(recent) {
        Some(job) if rng.bool() => job.label(),
        Some(job) if job.array.is_some() && rng.bool() => format!("{}_{}", job.family(), rng.u32(1..=3)),
        job => job.map_or(JobId(1), |job| job.family()).to_string(),
    }
}

fn dependency(lab: &Lab, rng: &mut Rng) -> String {
    let mut term = || match pick(rng, &["after", "afterany", "afterok", "afternotok", "aftercorr", "singleton"]) {
        "singleton" => "singleton".into(),
        kind => format!("{kind}:{}", rng.u32(1..=lab.disk.jobs.len().max(1) as u32)),
    };
    let (first, second) = (term(), term());
    [first.clone(), format!("{first},{second}"), format!("{first}?{second}")][rng.usize(..3)].clone()
}

fn submit(lab: &mut Lab, rng: &mut Rng) {
    let minutes = (lab.now - spelling::EPOCH).seconds() / 60;
    let mut options = generate::request(rng);
    for _ in 0..2 {
        options += &match rng.u32(..24) {
            0..=2 => format!(" -a{}", pick(rng, &["1-3", "1-6%2", "1-4%1"])),
            3..=5 => format!(" -d{} {}", dependency(lab, rng), pick(rng, &["", "--kill-on-invalid-dep"])),
            6 => format!(" --begin={}", minutes + 7),
            7 => format!(" --deadline={}", minutes + rng.i64(10..100)),
            8 => format!(" : {}", generate::request(rng)),
            9..=12 => pick(rng, &[" -H", " --salloc", " --no-requeue", " -tUNLIMITED"]).into(),
            _ => String::new(),
        };
    }
    lab.user = rng.u32(1..=3);
    println!("submit {options}: {:?}", lab.offer(&options).ok());
}

fn act(lab: &mut Lab, rng: &mut Rng) {
    let action = match rng.u32(..14) {
        0 | 1 => JobAction::Cancel,
        2 => JobAction::Hold(Hold::Admin),
        3 => JobAction::Release,
        4 => JobAction::Requeue,
        5 => JobAction::RequeueHold,
        6 => JobAction::Suspend,
        7 | 8 => JobAction::Resume,
        9 => JobAction::Top,
        10 => JobAction::Finish(Exit::default()),
        11 => spelling::update(&format!("Dependency={}", dependency(lab, rng))),
        _ => spelling::update(pick(rng, &["TimeLimit=15", "TimeLimit=50", "CPUsPerTask=4", "Name=other"])),
    };
    let suspended = lab.live().find(|job| job.state == JobState::Suspended && action == JobAction::Resume);
    let job = suspended.map_or_else(|| some_job(lab, rng), |job| job.label());
    println!("{job}: {action:?}");
    lab.act(job, action);
}

fn event(lab: &mut Lab, rng: &mut Rng) {
    let node = rng.choice(lab.agents.keys()).unwrap().clone();
    let kind = rng.u32(..40);
    println!("event {kind} on {node}");
    match kind {
        0..=14 => submit(lab, rng),
        15..=22 => act(lab, rng),
        23..=28 => {
            let running = lab.agents[&node].running.clone();
            rng.choice(running).into_iter().for_each(|key| lab.exit(key, Ending::Exited, rng.u32(..3) / 2));
        }
        29..=31 => {
            lab.wait(rng.i64(1..20));
            // Reservations slide while they wait on an overdue job, and only an event makes the scheduler look again.
            if lab.live().any(|job| job.expiry().is_some_and(|expiry| expiry <= lab.now)) {
                lab.restart();
            }
        }
        32 => lab.command(&node, if rng.bool() { NodeCommand::Drain } else { NodeCommand::Down }),
        33 | 34 => lab.command(&node, NodeCommand::Resume),
        35 => lab.disconnect(&node),
        36 | 37 => lab.connect(&node),
        38 => lab.reboot(&node),
        _ => {
            submit(lab, rng);
            lab.restart();
            lab.sync();
        }
    }
}

#[test]
fn the_invariants_hold_through_any_history() {
    let mut started = 0;
    for mut rng in generate::seeds(25) {
        let mut lab = generate::cluster(&mut rng);
        for _ in 0..100 {
            event(&mut lab, &mut rng);
            invariants::check_backfill(&lab);
            lab.sync();
            invariants::check(&lab);
        }
        started += lab.disk.jobs.values().filter(|job| job.started.is_some()).count();
    }
    assert!(started > 300, "only {started} jobs started");
}

#[test]
fn a_job_on_a_silent_node_is_requeued_only_once_the_node_has_rebooted() {
    let mut lab = Lab::with_nodes("", &["name = 'n[1-2]', cpus = 1, real_memory = '1G'"]);
    let job = lab.submit("-t600");
    lab.disconnect(&"n1".into());
    lab.wait(60);
    assert!(lab.why(job).summary.contains("Node n1 is silent"));
    assert_eq!((lab.state(job), lab.job(job).attempt), (JobState::Running, 0));
    lab.reboot(&"n1".into());
    lab.sync();
    assert_eq!((lab.state(job), lab.job(job).attempt), (JobState::Running, 1));
}
