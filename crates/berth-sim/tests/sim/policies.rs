use berth_model::Config;
use berth_sim::{Policy, Summary, Trace, replay};

use crate::workload::generate;

fn under(policy: Policy, trace: &Trace) -> Summary {
    let config = trace.furnish(policy.apply(Config::default())).unwrap();
    replay(&policy.to_string(), trace, config, drop).unwrap().summary()
}

/// Over these workloads together, the default's mean bounded slowdown must be the lower.
fn compare(seeds: u64, jobs: usize, load: f64, with_limits: bool) {
    let traces = (0..seeds).map(|seed| generate(seed, jobs, load, with_limits));
    let pairs: Vec<_> =
        traces.map(|trace| [Policy::Easy, Policy::Default].map(|policy| under(policy, &trace))).collect();
    let means = |of: fn(&Summary) -> f64| {
        [0, 1].map(|policy| pairs.iter().map(|pair| of(&pair[policy])).sum::<f64>() / seeds as f64)
    };
    let slowdowns = means(|run| run.mean_bounded_slowdown);
    let (waits, longest) = (means(|run| run.mean_wait_s / 3600.0), means(|run| run.max_wait_s / 3600.0));
    let wins =
        pairs.iter().filter(|[easy, default]| default.mean_bounded_slowdown < easy.mean_bounded_slowdown).count();
    println!(
        "load {load}, limits {with_limits}: [easy, default] slowdown {slowdowns:.0?}, mean wait {waits:.1?} h, \
         longest {longest:.0?} h, default better on {wins} of {seeds}"
    );
    assert!(slowdowns[1] < slowdowns[0]);
}

#[test]
fn the_default_beats_easy_with_time_limits_and_without() {
    compare(1, 1500, 0.7, true);
    compare(1, 1500, 0.5, false);
}

#[test]
#[ignore = "prints the figures of docs/simulation.md, and wants a release build"]
fn the_default_beats_easy_on_long_workloads() {
    for (load, with_limits) in [(0.6, true), (0.75, true), (0.85, true), (0.3, false), (0.4, false), (0.5, false)] {
        compare(10, 20_000, load, with_limits);
    }
}

#[test]
fn the_scheduler_does_not_see_a_run_time_before_the_job_ends() {
    let trace = generate(7, 300, 0.9, true);
    let starts = |trace: &Trace| {
        let run = replay("", trace, trace.furnish(Config::default()).unwrap(), drop).unwrap();
        run.outcomes.iter().map(|job| (job.start, job.end)).collect::<Vec<_>>()
    };
    let (before, middle) = (starts(&trace), trace.jobs[150].submit);
    let mut longer = trace.clone();
    for (job, _) in longer.jobs.iter_mut().zip(&before).filter(|(_, (_, end))| *end > middle) {
        job.run = job.time_limit.unwrap();
    }
    let after = starts(&longer);
    assert!(before.iter().zip(&after).all(|(old, new)| old.0 == new.0 || old.0.min(new.0) > middle));
    assert_ne!(before, after);
}
