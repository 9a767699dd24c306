//! What this machine has.

use anyhow::Context;
use berth_model::{Gpu, Hardware, Mebibytes, limits};
use itertools::Itertools;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use procfs::Current;

/// Without its domain.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().into()
}

pub struct Core {
    pub socket: u32,
    pub threads: Vec<u32>,
}

/// With only the threads that this process may use.
pub fn cores() -> anyhow::Result<Vec<Core>> {
    let allowed = procfs::process::Process::myself()?
        .status()?
        .cpus_allowed_list
        .context("cannot tell which CPUs are allowed")?;
    // A CPU that is offline has no place.
    let place = |cpu: u32| {
        let read = |name| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}")).ok();
        let socket = read("physical_package_id")?.trim().parse().unwrap_or(0);
        Some(((socket, read("thread_siblings_list")?), cpu))
    };
    let places = allowed.into_iter().flat_map(|(first, last)| first..=last).filter_map(place).into_group_map();
    anyhow::ensure!(!places.is_empty(), "cannot read the CPUs' layout: mount /sys");
    let cores = places.into_iter().map(|((socket, _), threads)| Core { socket, threads });
    Ok(cores.sorted_by_key(|core| core.threads[0]).collect())
}

pub fn detect(with_gpus: bool) -> anyhow::Result<Hardware> {
    let cores = cores()?;
    let threads: usize = cores.iter().map(|core| core.threads.len()).sum();
    let memory = procfs::Meminfo::current()?.mem_total >> 20;
    Ok(Hardware {
        cpus: threads as u32,
        sockets: cores.iter().map(|core| core.socket).unique().count() as u32,
        threads_per_core: (threads / cores.len()) as u32,
        // The system keeps a twentieth, up to 8G.
        memory: Mebibytes(memory - (memory / 20).min(8192)),
        gpus: if with_gpus { gpus() } else { Vec::new() },
    })
}

fn gpus() -> Vec<Gpu> {
    let read = || {
        let nvml = Nvml::init()?;
        let mut found = Vec::new();
        for index in 0..nvml.device_count()? {
            let device = nvml.device_by_index(index)?;
            let (pci, memory) = (device.pci_info()?, device.memory_info().map_or(0, |memory| memory.total >> 20));
            found.push((
                (pci.domain, pci.bus, pci.device),
                Gpu {
                    model: model(&device.name()?),
                    uuid: device.uuid()?,
                    minor: device.minor_number().ok(),
                    memory: Mebibytes(memory),
                },
            ));
        }
        found.sort_by_key(|(address, _)| *address);
        Ok(found.into_iter().map(|(_, gpu)| gpu).take(limits::GPUS_PER_NODE).collect())
    };
    read().unwrap_or_else(|error| {
        match error {
            NvmlError::LibloadingError(_) => tracing::debug!("no GPUs: NVIDIA's driver is not installed"),
            error => {
                tracing::warn!("going on without GPUs, because NVML failed: {error}. Check nvidia-smi, then restart")
            }
        }
        Vec::new()
    })
}

/// `a100` for "NVIDIA A100-SXM4-80GB", and `rtx_4070_ti` for "NVIDIA GeForce RTX 4070 Ti".
fn model(product: &str) -> String {
    let product = product.to_lowercase();
    let is_brand = |word: &&str| ["", "nvidia", "tesla", "geforce", "quadro"].contains(word);
    let mut numbered = false;
    let belongs = |word: &&str| {
        let belongs = !numbered || ["ti", "super", "ada"].contains(word);
        numbered |= word.contains(|c: char| c.is_ascii_digit());
        belongs
    };
    product
        .split(|c: char| !c.is_ascii_alphanumeric())
        .skip_while(is_brand)
        .take_while(belongs)
        .collect::<Vec<_>>()
        .join("_")
}
