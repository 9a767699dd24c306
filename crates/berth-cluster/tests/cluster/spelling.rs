//! Submissions and updates from short texts, in the manner of sbatch and scontrol.

use berth_model::*;

/// When every test begins.
pub const EPOCH: Timestamp = Timestamp::from_seconds(1_700_000_000);

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().map(|word| match word.starts_with('-') && !word.starts_with("--") {
        true => word.split_at(2),
        false => word.split_once('=').unwrap_or((word, "")),
    })
}

fn list(text: &str) -> Vec<String> {
    hostlist::expand(text).unwrap()
}

/// Components are separated by " : ". `--begin` and `--deadline` count from [`EPOCH`], and `--salloc` has no script.
pub fn submission(text: &str) -> Submission {
    let mut submission = Submission::default();
    for component in text.split(" : ") {
        let batch = Some(BatchFiles { script: BlobId([0; 32]), context: BlobId([0; 32]) });
        let mut spec = JobSpec { name: "job".into(), requeue: true, batch, ..JobSpec::default() };
        for (option, value) in pairs(component) {
            match option {
                "-a" => submission.array = Some(value.parse().unwrap()),
                "-d" => submission.dependency = value.parse().unwrap(),
                "-H" => submission.hold = true,
                "-J" => spec.name = value.into(),
                "--begin" => submission.begin = Some(EPOCH + value.parse().unwrap()),
                "--deadline" => spec.deadline = Some(EPOCH + value.parse().unwrap()),
                "--kill-on-invalid-dep" => spec.kill_on_invalid_dependency = true,
                "--no-requeue" => spec.requeue = false,
                "--salloc" => spec.batch = None,
                _ => ask(&mut spec.request, option, value),
            }
        }
        submission.components.push(spec);
    }
    submission
}

fn ask(request: &mut Request, option: &str, value: &str) {
    let count = || Some(value.parse().unwrap());
    match option {
        "-N" => {
            let (fewest, most) = value.split_once('-').unwrap_or((value, value));
            (request.min_nodes, request.max_nodes) = (fewest.parse().ok(), most.parse().ok());
        }
        "-n" => request.tasks = count(),
        "-c" => request.cpus_per_task = count(),
        "-t" => request.time_limit = Some(value.parse().unwrap()),
        "-p" => request.partitions = list(value),
        "-w" => request.required_nodes = list(value),
        "-x" => request.excluded_nodes = list(value),
        "-C" => request.constraint = Some(value.into()),
        "-G" => request.gpus = request.take_gpus(format!("gpu:{value}").parse().unwrap()).unwrap(),
        "-L" => request.licenses.push(value.parse::<Gres>().unwrap().into()),
        "--gres" => request.set_gres(value).unwrap(),
        "--gpus-per-task" => request.gpus_per_task = count(),
        "--ntasks-per-node" => request.tasks_per_node = count(),
        "--time-min" => request.time_min = Some(value.parse().unwrap()),
        "--mem" => request.memory = Some(MemoryRequest::PerNode(value.parse().unwrap())),
        "--mem-per-cpu" => request.memory = Some(MemoryRequest::PerCpu(value.parse().unwrap())),
        "--exclusive" if value == "user" => request.sharing = Sharing::ExclusiveUser,
        "--exclusive" => request.sharing = Sharing::Exclusive,
        _ => panic!("the tests have no option {option}"),
    }
}

pub fn update(text: &str) -> JobAction {
    let mut update = JobUpdate::default();
    for (key, value) in pairs(text) {
        let (queued, count) = (&mut update.queued, || Some(value.parse().unwrap()));
        match key {
            "Name" => update.name = Some(value.into()),
            "TimeLimit" => update.time_limit = Some(value.parse().unwrap()),
            "ArrayTaskThrottle" => update.array_throttle = count(),
            "Dependency" => queued.dependency = Some(value.parse().unwrap()),
            "Partition" => queued.partitions = Some(list(value)),
            "NumNodes" => (queued.min_nodes, queued.max_nodes) = (count(), count()),
            "NumTasks" => queued.tasks = count(),
            "CPUsPerTask" => queued.cpus_per_task = count(),
            "MinMemoryNode" => queued.memory = Some(MemoryRequest::PerNode(value.parse().unwrap())),
            "MinMemoryCPU" => queued.memory = Some(MemoryRequest::PerCpu(value.parse().unwrap())),
            "Gres" => queued.gres = Some(value.into()),
            "Features" => queued.constraint = Some(value.into()),
            "ReqNodeList" => queued.required_nodes = Some(list(value)),
            _ => panic!("the tests have no setting {key}"),
        }
    }
    JobAction::Update(Box::new(update))
}
