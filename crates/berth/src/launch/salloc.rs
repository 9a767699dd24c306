use std::os::unix::ffi::OsStrExt;

use anyhow::Context;
use berth_model::variables::{Variables, split_variable};
use berth_model::{Exit, JobState};

use super::Launcher::Salloc;
use super::allocation::Allocation;
use super::child::{self, Signals};
use super::options::CommandLine;
use super::submission;
use crate::connection;

pub async fn run(line: CommandLine) -> anyhow::Result<u8> {
    let components = line.options(Salloc, &[], |_| true)?;
    let (options, shell) = (&components[0], [std::env::var_os("SHELL").unwrap_or("/bin/sh".into())]);
    let words = if line.operands.is_empty() { &shell[..] } else { &line.operands };
    let say = |message: String| (!options.quiet).then(|| Salloc.say(message));

    let (mut signals, mut client) = (Signals::new(&Signals::ENDING)?, connection::connect().await?);
    let request = submission::request(&components, "interactive", words)?;
    let receipt = submission::submit(Salloc, &mut client, options, &request)
        .await
        .context("Job submit/allocate failed")?
        .unwrap_or_default();
    let (id, mut variables) = (receipt.job, Variables::default());
    let mut allocation = Allocation::hold(Salloc, client, id, options, &mut signals).await?;
    say(format!("Granted job allocation {id}"));

    let jobs = allocation.components();
    variables.describe_job(&jobs[0], &receipt.cluster_name);
    variables.describe_components(
        jobs.iter().filter(|job| job.heterogeneous.is_some()).map(|job| &**job),
        &receipt.cluster_name,
    );
    variables.set_path("BERTH_DIR", std::path::absolute(connection::cluster_dir())?);
    variables.0.extend(options.for_steps.iter().map(Into::into));
    let mut command = child::command(words);
    child::leave_parent_job(&mut command);
    command.envs(variables.0.iter().filter_map(|variable| split_variable(variable.as_bytes())));
    command.current_dir(&jobs[0].spec.work_dir);

    let revoked = async {
        let job = allocation.wait_for(|job| !job.state.is_active()).await;
        match job.is_ok_and(|job| job.outcome.unwrap_or(job.state) == JobState::Timeout) {
            true => Salloc.say(format!("Job {id} has exceeded its time limit and its allocation has been revoked.")),
            false => Salloc.say(format!("Job allocation {id} has been revoked.")),
        }
        match options.kill_signal {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    };
    let exit = child::run(command, revoked).await;
    say(format!("Relinquishing job allocation {id}"));
    allocation.release(*exit.as_ref().unwrap_or(&Exit { code: 1, signal: 0 })).await;
    Ok(exit?.status())
}
