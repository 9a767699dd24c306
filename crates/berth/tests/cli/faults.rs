//! Seeded faults on a cluster of several machines. `BERTH_FAULTS`, `BERTH_JOBS` and `BERTH_SEED` make a longer run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::harness::wait_until;
use crate::site::{ANN, BOB, NODES, Site};

/// The lock shows any two attempts that overlap.
const JOB: &str = "#!/bin/sh
#SBATCH -o errors.%u --open-mode=append --parsable --mem=100M
mkdir locks/$SLURM_JOB_ID || echo $SLURM_JOB_ID >>overlapped
[ $((SLURM_JOB_ID % 10)) = 0 ] && sleep 1
echo $SLURM_JOB_ID >>ran
rmdir locks/$SLURM_JOB_ID
exit $((SLURM_JOB_ID % 5))
";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// How long a fault lasts is part of the test's input, not a wait for anything.
fn inflict(site: &mut Site, random: &mut fastrand::Rng) {
    let host = ["head", "head", "login", NODES[0], NODES[1], NODES[2]][random.usize(..6)];
    let length = Duration::from_millis(if random.u8(..12) == 0 { 4000 } else { random.u64(..400) });
    let kind = random.u8(..8);
    match kind {
        0..4 => site.kill(host),
        4 => site.signal(host, "STOP"),
        5 | 6 => site.set_connected(host, false),
        _ => drop(site.ok("head", "! cat /dev/zero >head/filler")),
    }
    std::thread::sleep(length);
    match kind {
        0..4 => site.start(host),
        4 => site.signal(host, "CONT"),
        5 | 6 => site.set_connected(host, true),
        _ => drop(site.ok("head", "rm head/filler")),
    }
    // As systemd would, for a controller that a full disk has stopped in the middle of a write.
    site.revive("head");
}

#[test]
fn no_job_is_lost_or_runs_twice_whatever_fails() {
    let Some(mut site) = Site::new("") else { return };
    let (faults, jobs, mut random) =
        (setting("BERTH_FAULTS", 10), setting("BERTH_JOBS", 200), fastrand::Rng::with_seed(setting("BERTH_SEED", 1)));
    site.cluster.write("job.sh", JOB);
    site.cluster.ok("mkdir locks; touch ran acknowledged overlapped; chmod 777 locks ran acknowledged overlapped");
    let count = |site: &Site| site.cluster.read("acknowledged").lines().count() as u64;
    let mut submitters = Vec::new();
    for fault in 1..=faults {
        // Each round's submissions are under way when its fault strikes.
        let (user, each) = ([ANN, BOB][fault as usize % 2], jobs.div_ceil(faults));
        let submit = format!(
            "for i in $(seq {each}); do until sbatch job.sh >>acknowledged 2>/dev/null; do sleep 0.05; done; done"
        );
        submitters.push(site.cluster.shell(&site.on("login", user, &submit)).spawn().unwrap());
        wait_until("the cluster makes progress", || count(&site) + 2 * each > fault * each);
        inflict(&mut site, &mut random);
    }
    wait_until("every job is in", || submitters.iter_mut().all(|submitter| submitter.try_wait().unwrap().is_some()));
    site.wait_for_nodes();
    site.cluster.wait_for(&site.on("head", 0, "squeue -h; sinfo -h -o \"%T %C\""), "idle 0/24/0/24");

    let sorted = |file: &str| site.cluster.ok(&format!("sort -n {file}"));
    assert!(count(&site) >= jobs);
    assert_eq!((sorted("overlapped"), sorted("ran")), (String::new(), sorted("acknowledged")));
    let history = site.ok("head", "sacct -anPXD -S now-1day -o JobID,ExitCode");
    let results: BTreeMap<u64, &str> =
        history.lines().map(|row| row.split_once('|').unwrap()).map(|(id, code)| (id.parse().unwrap(), code)).collect();
    assert_eq!((results.len() as u64, history.lines().count() as u64), (count(&site), count(&site)));
    assert!(results.iter().all(|(id, code)| *code == format!("{}:0", id % 5)));
    site.cluster.wait_for("find n?/spool -name '*@*'", "");
    // Of each node's processes, only the agent's launcher is left.
    site.cluster.wait_for("grep -lszx \"$PWD/n[1-3]\" /proc/[0-9]*/cmdline | wc -l", "3");
}
