//! A workload, whichever kind of file it came from.

mod swf;
mod table;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_model::{Config, DeclaredNode, Mebibytes, Span, Timestamp, limits, printable};
use serde::Serialize;

const GPUS_PER_NODE: u32 = 8;
const CPUS_PER_GPU: u32 = 8;
/// How busy a trace of GPU jobs keeps the cluster that is made up for it.
const LOAD: f64 = 0.8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    pub format: Format,
    /// In order of submission.
    pub jobs: Vec<TraceJob>,
    /// Jobs that never ran, or whose figures are missing.
    pub skipped: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Swf { max_procs: Option<u32> },
    Sacct,
    Csv,
}

/// What utilisation is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    #[strum(to_string = "CPUs")]
    Cpus,
    #[strum(to_string = "GPUs")]
    Gpus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TraceJob {
    pub id: String,
    pub user: String,
    pub submit: Timestamp,
    /// The scheduler is never told this.
    pub run: Span,
    pub time_limit: Option<Span>,
    pub cpus: u32,
    pub gpus: u32,
    pub nodes: Option<u32>,
    /// Over all nodes.
    pub memory: Option<Mebibytes>,
    pub partition: Option<String>,
}

/// What is wrong with a line, which counts from 1.
struct Fault(usize, anyhow::Error);

impl Trace {
    /// The content decides the format, and whether the file is compressed.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        if bytes.starts_with(b"\x1f\x8b") {
            let packed = std::mem::take(&mut bytes);
            let unpacked = flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes);
            unpacked.with_context(|| format!("cannot unpack {name}"))?;
        }
        ensure!(!bytes.contains(&0), "{name} is not UTF-8 text: unpack it, or save it as UTF-8");
        Self::parse(&name, &String::from_utf8_lossy(&bytes))
    }

    /// `name` is what errors call the file.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let read = if swf::recognises(&text) { swf::read } else { table::read };
        let located = |Fault(line, cause)| anyhow!("{name}:{line}: {}", printable(&format!("{cause:#}")));
        let mut trace = read(&text).map_err(located)?;
        ensure!(!trace.jobs.is_empty(), "{name} has no jobs that ran ({} skipped)", trace.skipped);
        trace.jobs.sort_by_key(|job| job.submit);
        Ok(trace)
    }

    pub fn resource(&self) -> Resource {
        let is_gpu_trace = self.format == Format::Csv && self.jobs.iter().any(|job| job.gpus > 0);
        if is_gpu_trace { Resource::Gpus } else { Resource::Cpus }
    }

    /// The config, with nodes that suit the trace if it declares none.
    pub fn furnish(&self, config: Config) -> Result<Config> {
        if !config.nodes.is_empty() {
            return Ok(config);
        }
        let most = |of: fn(&TraceJob) -> u32| self.jobs.iter().map(of).max().unwrap_or(0);
        let (count, cpus, gpus) = match (self.format, self.resource()) {
            (Format::Swf { max_procs }, _) => (1, max_procs.unwrap_or(most(|job| job.cpus)), 0),
            (_, Resource::Gpus) => {
                let cpus_per_gpu = most(|job| job.cpus.div_ceil(job.gpus.max(1))).max(CPUS_PER_GPU);
                let gpus = most(|job| job.gpus).max((self.mean_gpus() / LOAD).ceil() as u32);
                (gpus.div_ceil(GPUS_PER_NODE), cpus_per_gpu.saturating_mul(GPUS_PER_NODE), GPUS_PER_NODE)
            }
            _ => bail!("the trace does not say what cluster it ran on: give --config, with the nodes declared"),
        };
        let is_plausible = count as usize <= limits::HOSTS_IN_LIST && cpus <= limits::CPUS_PER_NODE;
        ensure!(
            is_plausible,
            "the trace would need {count} nodes of {cpus} CPUs: give --config, with the nodes declared"
        );
        let node = |index: u32| DeclaredNode {
            name: format!("n{index}").into(),
            cpus: Some(cpus),
            // Equal parts, so that a job's default share of memory never keeps another out.
            memory: Some(Mebibytes(u64::from(cpus) * 1024)),
            gpus: Some(vec![String::new(); gpus as usize]),
            ..DeclaredNode::default()
        };
        Ok(Config { nodes: (1..=count).map(node).collect(), ..config })
    }

    /// The GPUs in use on average, if no job waited.
    fn mean_gpus(&self) -> f64 {
        let first = self.jobs.iter().map(|job| job.submit).min().unwrap_or_default();
        let last = self.jobs.iter().map(|job| job.submit + job.run).max().unwrap_or_default();
        let work: f64 = self.jobs.iter().map(|job| f64::from(job.gpus) * job.run.0 as f64).sum();
        work / (last - first).0.max(1) as f64
    }
}

/// A number of seconds, which may have a fraction.
fn seconds(text: &str) -> Result<Span> {
    const LARGEST: f64 = 1e11;
    let seconds = text.parse::<f64>().ok().filter(|seconds| seconds.abs() < LARGEST);
    let seconds = seconds.ok_or_else(|| anyhow!("{text:?} is not a number of seconds"))?;
    Ok(Span((seconds * 1000.0).round() as i64))
}
