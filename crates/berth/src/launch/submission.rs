//! From options to a queued job.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use berth_model::{
    Context, JobSpec, JobView, Receipt, RefusalKind, Submission, SubmitRequest, hostlist, limits, split_list,
};
use berth_proto::Client;
use itertools::Itertools;

use super::Launcher;
use super::options::Options;
use crate::clock;

/// As the shell names it, which may be through a link that means the same on every node.
pub fn current_dir() -> anyhow::Result<PathBuf> {
    let real = std::env::current_dir().context("cannot tell the current directory")?;
    let named = std::env::var_os("PWD").map(PathBuf::from).filter(|named| named.is_absolute());
    Ok(named.filter(|named| *named == real || named.canonicalize().is_ok_and(|target| target == real)).unwrap_or(real))
}

pub fn work_dir(options: &Options) -> anyhow::Result<PathBuf> {
    Ok(current_dir()?.join(&options.spec.work_dir).components().collect())
}

pub fn base_name(word: &OsString) -> String {
    Path::new(word).file_name().unwrap_or(word).to_string_lossy().into()
}

/// What is not about resources comes from the first component.
pub fn request(components: &[Options], name: &str, command: &[OsString]) -> anyhow::Result<SubmitRequest> {
    let first = &components[0];
    let mut command = command.iter().map(|word| word.to_string_lossy()).join(" ");
    command.truncate(command.floor_char_boundary(limits::TEXT_BYTES));
    let common = JobSpec {
        name: if first.spec.name.is_empty() { name.into() } else { first.spec.name.clone() },
        requeue: !first.no_requeue,
        work_dir: work_dir(first)?,
        submit_dir: current_dir()?,
        submit_host: berth_agent::host_name(),
        command,
        ..first.spec.clone()
    };
    if common.warning.zip(common.request.time_limit).is_some_and(|(warning, limit)| warning.lead >= limit)
        && !first.quiet
    {
        eprintln!("warning: --signal will not be sent, because its time is before the job's start: raise --time");
    }
    let spec = |options: &Options| {
        let mut request = options.spec.request.clone();
        request.time_limit = request.time_limit.or(common.request.time_limit);
        request.gpus_per_node.take_if(|count| *count == 0);
        JobSpec { request, ..common.clone() }
    };
    let Options { array, dependency, begin, test_only, .. } = first.clone();
    let hold = components.iter().any(|options| options.hold);
    let submission = Submission { components: components.iter().map(spec).collect(), array, dependency, hold, begin };
    Ok(SubmitRequest { submission, script: None, context: Context::default(), test_only, key: getrandom::u64()? })
}

/// A call that broke off may have queued the job. Its key makes it safe to ask again.
async fn insist(launcher: Launcher, client: &mut Client, request: &SubmitRequest) -> anyhow::Result<Receipt> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let (began, mut warned) = (Instant::now(), false);
    loop {
        match client.submit(request).await {
            Err(refusal) if refusal.kind != RefusalKind::Unreachable => return Err(refusal.into()),
            Err(refusal) if began.elapsed() > PATIENCE => bail!("{refusal}. Check squeue before you submit again"),
            Err(refusal) if !std::mem::replace(&mut warned, true) => {
                launcher.say(format!("{refusal}. Trying again for a minute"))
            }
            Err(_) => tokio::time::sleep(super::allocation::RETRY).await,
            Ok(receipt) => return Ok(receipt),
        }
    }
}

/// For a test, it prints the verdict and gives nothing.
pub async fn submit(
    launcher: Launcher,
    client: &mut Client,
    options: &Options,
    request: &SubmitRequest,
) -> anyhow::Result<Option<Receipt>> {
    if let Some(wanted) = options.cluster.as_ref().filter(|wanted| *wanted != "all") {
        let name = client.cluster().await?.name;
        ensure!(
            split_list(wanted).any(|wanted| wanted.eq_ignore_ascii_case(&name)),
            "this cluster is {name}, not {wanted}: check --clusters"
        );
    }
    let receipt = insist(launcher, client, request).await?;
    let Some(JobView { job, planned, .. }) = &receipt.trial else {
        if options.verbose {
            let query = berth_model::JobQuery {
                filter: berth_model::JobFilter::of(receipt.job),
                recently_ended: true,
                ..Default::default()
            };
            for JobView { job, .. } in client.jobs(&query).await?.into_iter().unique_by(|view| view.job.component()) {
                launcher.say(format!(
                    "job {} asks for {} for {} in {}",
                    job.label(),
                    job.requested.tres(),
                    job.time_limit,
                    job.partitions().join(",")
                ));
            }
        }
        return Ok(Some(receipt));
    };
    let (id, cpus, partition) = (job.id, job.requested.cpus, job.partitions().join(","));
    launcher.say(match planned {
        Some(planned) => {
            let (start, nodes) = (clock::spell(planned.start), hostlist::fold(planned.nodes.iter().map(|node| &**node)));
            format!("Job {id} to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}")
        }
        None => format!("Job {id} would be queued in partition {partition}. Its start is unknown: it waits on other jobs or on nodes"),
    });
    Ok(None)
}
