//! Options whose values take more than one line to read.

use std::ffi::OsStr;
use std::path::PathBuf;

use berth_model::{Amount, Gres, Refusal, Sharing, Span, WarningSignal, hostlist, invalid, require, split_list};

use super::Options;
use crate::spelling;

pub type Applied = Result<(), Refusal>;

pub fn set<T>(field: &mut T, value: T) -> Applied {
    *field = value;
    Ok(())
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T, Refusal> {
    text.trim().parse().map_err(|_| invalid!("{text:?} is not a whole number in range"))
}

pub fn or<'a>(text: &'a str, default: &'a str) -> &'a str {
    if text.is_empty() { default } else { text }
}

pub fn words(text: &str) -> Vec<String> {
    split_list(text).map(Into::into).collect()
}

pub fn file(name: &OsStr) -> Option<PathBuf> {
    Some(if name.eq_ignore_ascii_case("none") { "/dev/null".into() } else { name.into() })
}

/// A host list, or a file of them if it has a slash.
pub fn hosts(text: &str) -> Result<Vec<String>, Refusal> {
    if text.contains('/') { hosts_in_file(text) } else { hostlist::expand(text) }
}

pub fn hosts_in_file(path: &str) -> Result<Vec<String>, Refusal> {
    let text = std::fs::read_to_string(path).map_err(|error| invalid!("cannot read {path}: {error}"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
    let hosts = hostlist::expand(&lines.collect::<Vec<_>>().join(","))?;
    require!(!hosts.is_empty(), "{path} names no node");
    Ok(hosts)
}

/// `[TYPE:]COUNT`.
pub fn gpus(options: &mut Options, text: &str) -> Result<Option<u32>, Refusal> {
    require!(!text.contains(','), "berth gives a job GPUs of one type: name one, or none for any type");
    let gpus: Gres =
        format!("gpu:{text}").parse().map_err(|_| invalid!("{text:?} is not [TYPE:]COUNT, such as 2 or a100:2"))?;
    options.spec.request.take_gpus(gpus)
}

pub fn licenses(text: &str) -> Result<Vec<Amount>, Refusal> {
    require!(!text.contains('|'), "berth does not implement a choice of licences: name those that the job needs");
    split_list(text).map(|item| item.replace('*', ":").parse::<Gres>().map(Amount::from)).collect()
}

pub fn tres_per_task(options: &mut Options, text: &str) -> Applied {
    for item in split_list(text) {
        match item.parse::<Gres>()? {
            gres if gres.is_gpu() => options.spec.request.gpus_per_task = options.spec.request.take_gpus(gres)?,
            gres if gres.name == "cpu" => {
                options.spec.request.cpus_per_task = Some(spelling::count(&gres.count.to_string())?)
            }
            gres => return Err(invalid!("berth counts only cpu and gres/gpu by the task, not {}", gres.name)),
        }
    }
    Ok(())
}

pub fn exclusive(options: &mut Options, text: &str) -> Applied {
    options.spec.request.sharing = match text.to_lowercase().as_str() {
        "" | "1" | "yes" | "exclusive" => Sharing::Exclusive,
        "user" => Sharing::ExclusiveUser,
        _ => return Err(invalid!("berth does not implement {text:?}: give --exclusive or --exclusive=user")),
    };
    Ok(())
}

/// `[B:]SIGNAL[@SECONDS]`.
pub fn warning(text: &str) -> Result<WarningSignal, Refusal> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    require!(
        flags.chars().all(|flag| "BbRr".contains(flag)),
        "{text:?} is not [B:]SIGNAL[@SECONDS], such as B:USR1@120"
    );
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    Ok(WarningSignal {
        signal: spelling::signal(signal)?,
        lead: seconds_of(seconds)?,
        batch: flags.contains(['B', 'b']),
    })
}

pub fn seconds_of(text: &str) -> Result<Span, Refusal> {
    Ok(Span::from_seconds(number::<u32>(text)?.into()))
}

pub fn open_mode(text: &str) -> Result<bool, Refusal> {
    let is = |word: &str| !text.is_empty() && word.starts_with(&text.to_lowercase());
    require!(is("append") || is("truncate"), "{text:?} is neither append nor truncate");
    Ok(is("append"))
}

pub fn hint(options: &mut Options, text: &str) -> Applied {
    match text.to_lowercase().as_str() {
        "nomultithread" | "memory_bound" | "compute_bound" => set(&mut options.spec.request.one_thread_per_core, true),
        "multithread" => set(&mut options.spec.request.one_thread_per_core, false),
        _ => Err(invalid!("{text:?} is not one of nomultithread, multithread, compute_bound and memory_bound")),
    }
}

/// Only the first level, across nodes, matters: tasks are not bound to sockets or cores.
pub fn distribution(options: &mut Options, text: &str) -> Applied {
    options.step.plane = match text.to_lowercase().split([':', ',']).next().unwrap_or_default() {
        "block" | "*" | "pack" | "nopack" => None,
        "cyclic" => Some(1),
        plane if let Some(size) = plane.strip_prefix("plane=") => Some(spelling::count(size)?),
        _ => return Err(invalid!("berth implements block, cyclic and plane=SIZE, not {text:?}")),
    };
    options.for_steps.push(format!("SLURM_DISTRIBUTION={text}"));
    Ok(())
}

/// For binding that can change only a job's speed.
pub fn binding(options: &mut Options, name: &'static str, text: &str) -> Applied {
    let asks_nothing =
        split_list(text).all(|word| ["none", "no", "quiet", "q"].contains(&word.to_lowercase().as_str()));
    options.ignored.extend((!asks_nothing).then_some(name));
    Ok(())
}

pub fn gpu_binding(options: &mut Options, text: &str) -> Applied {
    options.for_steps.push(format!("SLURM_GPU_BIND={text}"));
    match text.trim_start_matches("verbose,") {
        "none" => options.step.unbound_gpus = true,
        "closest" => options.ignored.push("gpu-bind"),
        _ => return Err(invalid!("berth does not implement {text:?}: --gpus-per-task gives each task its own GPUs")),
    }
    Ok(())
}

pub fn mpi(_: &mut Options, text: &str) -> Applied {
    require!(text == "none", "berth does not implement {text:?}: start MPI programs with mpirun");
    Ok(())
}

pub fn propagate(text: &str) -> Result<Option<Vec<String>>, Refusal> {
    match or(text, "all").to_lowercase().as_str() {
        "all" => Ok(None),
        "none" => Ok(Some(Vec::new())),
        list => match split_list(list).find(|name| berth_agent::resource(name).is_none()) {
            Some(name) => Err(invalid!(
                "{name:?} is not a limit: {}",
                berth_model::suggestion(name, berth_agent::RESOURCES.map(|known| known.0))
            )),
            None => Ok(Some(words(list))),
        },
    }
}
