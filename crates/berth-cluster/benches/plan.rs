//! Times the planner on full clusters. An argument selects the cases whose names contain it.

use std::time::{Duration, Instant};

use berth_cluster::Cluster;
use berth_model::{
    Caller, Hello, JobId, JobSpec, Mebibytes, MemoryRequest, Request, Span, Stored, Submission, Timestamp, Uid, User,
};
use fastrand::Rng;

type Mix = fn(&mut Rng) -> Request;

const CASES: [(&str, Mix, u32, u64); 6] = [
    ("mixed", mixed, 1000, 10_000),
    ("mixed", mixed, 10_000, 100_000),
    ("distinct", distinct, 1000, 10_000),
    ("distinct", distinct, 10_000, 100_000),
    ("wide", wide, 1000, 10_000),
    ("wide", wide, 10_000, 100_000),
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn job(rng: &mut Rng, nodes: u32, gpus: u32) -> Request {
    let share = gpus.max(1);
    Request {
        min_nodes: Some(nodes),
        max_nodes: Some(nodes),
        gpus_per_node: (gpus > 0).then_some(gpus),
        cpus_per_task: Some(share * pick(rng, &[2, 4, 6, 8])),
        memory: Some(MemoryRequest::PerNode(Mebibytes(u64::from(share) * 1024 * pick(rng, &[8, 16, 32, 60])))),
        time_limit: Some(Span::from_minutes(pick(rng, &[30, 60, 120, 240, 480, 720, 1440]))),
        ..Request::default()
    }
}

/// Mostly single-GPU jobs, with a tail of whole-node and multi-node training runs.
fn mixed(rng: &mut Rng) -> Request {
    let (nodes, gpus) = match rng.u32(..100) {
        0..10 => (1, 0),
        10..55 => (1, 1),
        55..67 => (1, 2),
        67..79 => (1, 4),
        79..91 => (1, 8),
        91..96 => (2, 8),
        96..99 => (4, 8),
        _ => (16, 8),
    };
    job(rng, nodes, gpus)
}

/// The same sizes, with memory and time so varied that hardly two jobs are alike.
fn distinct(rng: &mut Rng) -> Request {
    let request = mixed(rng);
    let memory = request.memory.map(|memory| Mebibytes(memory.size().0 - rng.u64(..4096)));
    let time_limit = Some(Span::from_seconds(rng.i64(1800..=86_400)));
    Request { memory: memory.map(MemoryRequest::PerNode), time_limit, ..request }
}

fn wide(rng: &mut Rng) -> Request {
    let (nodes, gpus) = (pick(rng, &[8, 16, 32, 64]), pick(rng, &[4, 8]));
    job(rng, nodes, gpus)
}

struct Bench {
    cluster: Cluster,
    now: Timestamp,
    rng: Rng,
    mix: Mix,
}

impl Bench {
    /// Jobs arrive a few milliseconds apart, so hardly two end at the same time.
    fn filled(mix: Mix, nodes: u32, pending: u64) -> Self {
        let text = format!("[[node]]\nname = 'n[1-{nodes}]'\ncpus = 64\nreal_memory = '512000M'\ngres = 'gpu:h100:8'");
        let (config, now) = (berth_config::parse("bench", &text).unwrap(), Timestamp(0));
        let mut cluster = Cluster::new(config.clone(), Stored::default(), now);
        for node in config.nodes {
            cluster.node_connected(Hello { hardware: node.hardware(None), node: node.name, ..Hello::default() }, now);
        }
        let mut bench = Self { cluster, now, rng: Rng::with_seed(1), mix };
        while bench.cluster.statistics().pending < pending {
            // Once the cluster is full, a pass after every job would only make the setup slow.
            let batch = if bench.cluster.statistics().pending < 200 { 1 } else { 200 };
            (0..batch).for_each(|_| _ = bench.submit());
            bench.schedule();
        }
        bench
    }

    fn submit(&mut self) -> JobId {
        self.now = self.now + Span(self.rng.i64(1..=4));
        let caller = Caller { user: User { uid: Uid(1), ..User::default() }, is_admin: false };
        let spec = JobSpec { request: (self.mix)(&mut self.rng), ..JobSpec::default() };
        let submission = Submission { components: vec![spec], ..Submission::default() };
        self.cluster.submit(&caller, submission, &(), self.now).unwrap()
    }

    fn schedule(&mut self) {
        self.cluster.schedule(self.now);
        self.cluster.take_effects();
    }
}

/// The median and the longest.
fn time(rounds: usize, mut work: impl FnMut()) -> (Duration, Duration) {
    let mut once = || {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..rounds).map(|_| once()).collect();
    times.sort();
    (times[rounds / 2], times[rounds - 1])
}

fn main() {
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    println!(
        "{:<16}{:>9}{:>9}{:>10}{:>18}{:>10}",
        "jobs/nodes", "running", "planned", "plan", "submit+schedule", "longest"
    );
    for (name, mix, nodes, pending) in CASES {
        let name = format!("{name}/{nodes}");
        if !format!("{name}/").contains(&wanted) {
            continue;
        }
        let mut bench = Bench::filled(mix, nodes, pending);
        let (counts, mut planned) = (bench.cluster.statistics(), 0);
        let (plan, _) = time(3, || planned = bench.cluster.plan(bench.now).jobs.len());
        assert_eq!(planned as u64, counts.pending, "every pending job has a start");
        let (usual, longest) = time(101, || {
            bench.submit();
            bench.schedule();
        });
        println!("{name:<16}{:>9}{planned:>9}{plan:>10.1?}{usual:>18.0?}{longest:>10.0?}", counts.running);
    }
}
