//! Random clusters and requests.

use fastrand::Rng;

use crate::lab::Lab;

pub fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// `BERTH_TEST_SEEDS=1000` searches further than the usual run.
pub fn seeds(usual: u64) -> impl Iterator<Item = Rng> {
    let count = std::env::var("BERTH_TEST_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).inspect(|seed| println!("seed {seed}")).map(Rng::with_seed)
}

pub fn cluster(rng: &mut Rng) -> Lab {
    let mut config = format!(
        "licenses = \"matlab:3\"\nqueue_order = {:?}\nreservation_depth = {:?}\nnode_choice = {:?}\n",
        pick(rng, &["fifo", "small_first"]),
        pick(rng, &["1", "2", "all", "all"]),
        pick(rng, &["pack", "spread", "least_load", "smallest"]),
    );
    let nodes = rng.u32(1..=6);
    for node in 1..=nodes {
        config += &format!(
            "[[node]]\nname = \"n{node}\"\ncpus = {}\nreal_memory = {:?}\ngres = {:?}\nfeatures = {:?}\nweight = {}\n",
            pick(rng, &["4", "8", "12"]),
            pick(rng, &["8G", "16G"]),
            pick(rng, &["scratch:4", "gpu:a:4", "gpu:a:2,gpu:b:2,scratch:3", "gpu:b:2"]),
            pick(rng, &["x", "y", "x,y"]),
            rng.u32(1..=2),
        );
    }
    config += "[[partition]]\nname = \"main\"\ndefault = true\nmax_cpus_per_node = { n1 = 3 }\n";
    if rng.bool() {
        config += "[[partition]]\nname = \"short\"\nmax_time = 60\nmax_cpus_per_node = 4\n";
        config += &format!("nodes = \"n[1-{}]\"\n", nodes.min(2));
    }
    println!("{config}");
    Lab::new(&config)
}

/// Resources of every kind. The cluster may well refuse them.
pub fn request(rng: &mut Rng) -> String {
    let layout = pick(
        rng,
        &["", "", "", "-N2", "-N3 --ntasks-per-node=2", "-N1-3", "-n3", "-n7", "-N2 -n5", "-N1-2 -n4", "-N2 -wn2"],
    );
    let gpus: &[&str] = match layout {
        "" => &["", "--gres=gpu:1", "--gres=gpu:a:2", "--gres=gpu:b:1", "--gres=gpu:4", "-G3", "-Ga:5"],
        "-n3" => &["", "--gpus-per-task=1"],
        _ => &["", "", "--gres=gpu:1", "--gres=gpu:a:2", "--gres=scratch:2"],
    };
    let rare =
        ["-Lmatlab:1", "-Lmatlab:2", "--exclusive", "--exclusive=user", "-Cx", "-xn1", "-pshort", "-pshort,main"];
    let mut words = vec![layout, pick(rng, gpus), pick(rng, &["", "-c2", "-c3"])];
    words.push(pick(rng, &["--mem=1G", "--mem=5G", "--mem-per-cpu=1G", ""]));
    words.extend(rare.get(rng.usize(..2 * rare.len())));
    words.push(pick(rng, &["-t5", "-t10", "-t20", "-t35", "-t60", "-t90", "-t60 --time-min=10"]));
    words.join(" ")
}

/// A busy cluster with a queue, on which every job has a time limit.
pub fn backlog(rng: &mut Rng, jobs: u32) -> Lab {
    let mut lab = cluster(rng);
    for _ in 0..jobs {
        lab.user = rng.u32(1..=3);
        let options = request(rng);
        println!("{options}: {:?}", lab.offer(&options).ok());
        lab.sync();
        lab.wait(rng.i64(0..=4) / 4);
    }
    lab
}
