//! Made-up workloads, in which users come back with bursts of jobs much like their last.

use berth_model::{Span, Timestamp};
use berth_sim::{Format, Trace, TraceJob};
use fastrand::Rng;

const CPUS: u32 = 128;
const USERS: usize = 30;
const LIMITS_IN_MINUTES: [i64; 7] = [15, 60, 240, 480, 720, 1440, 2880];

fn log_uniform(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

/// A size, and a usual run time in seconds.
fn habit(rng: &mut Rng) -> (u32, f64) {
    (1 << rng.u32(0..=7).min(rng.u32(0..=9)), log_uniform(rng, 60.0, 30_000.0))
}

/// `load` is the work that arrives, as a part of what the cluster can do in the same time.
pub fn generate(seed: u64, count: usize, load: f64, with_limits: bool) -> Trace {
    let rng = &mut Rng::with_seed(seed);
    let mut habits: Vec<_> = (0..USERS).map(|_| habit(rng)).collect();
    let mut bursts = Vec::new();
    while bursts.len() < count {
        let (user, at) = (rng.usize(..USERS), rng.f64());
        if rng.f64() < 0.3 {
            habits[user] = habit(rng);
        }
        let (cpus, usual) = habits[user];
        let wanted = (usual * log_uniform(rng, 2.0, 10.0) / 60.0) as i64;
        let limit = Span::from_minutes(LIMITS_IN_MINUTES.into_iter().find(|&limit| limit >= wanted).unwrap_or(2880));
        for _ in 0..log_uniform(rng, 1.0, 6.0) as u32 {
            let crashes = rng.f64() < 0.1;
            let run = if crashes { log_uniform(rng, 5.0, 60.0) } else { usual * log_uniform(rng, 0.3, 3.0) };
            let (id, user, run) =
                (bursts.len().to_string(), user.to_string(), Span::from_seconds(run as i64).min(limit));
            let time_limit = with_limits.then_some(limit);
            bursts.push((at, TraceJob { id, user, run, time_limit, cpus, ..TraceJob::default() }));
        }
    }
    let work: f64 = bursts.iter().map(|(_, job)| f64::from(job.cpus) * job.run.seconds() as f64).sum();
    let period = work / f64::from(CPUS) / load;
    let arrive = |(at, job): (f64, TraceJob)| TraceJob { submit: Timestamp::from_seconds((at * period) as i64), ..job };
    let mut jobs: Vec<_> = bursts.into_iter().map(arrive).collect();
    jobs.sort_by_key(|job| job.submit);
    Trace { format: Format::Swf { max_procs: Some(CPUS) }, jobs, skipped: 0 }
}
