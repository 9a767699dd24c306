use std::fs::File;
use std::io::Write;

use anyhow::{Context, ensure};
use berth_model::JobState;

use super::Launcher::Sbatch;
use super::options::CommandLine;
use super::script::Script;
use super::{allocation, context, submission};
use crate::connection;

pub async fn run(line: CommandLine) -> anyhow::Result<u8> {
    let (script, name) = match (line.value("wrap"), line.operands.first()) {
        (Some(command), file) => {
            ensure!(file.is_none(), "--wrap takes the place of a script: put the whole command in quotes");
            (Script::wrapping(command), "wrap".into())
        }
        (None, Some(file)) => {
            let opened = File::open(file).with_context(|| format!("Unable to open file {}", file.display()))?;
            (Script::read(&file.to_string_lossy(), opened)?, submission::base_name(file))
        }
        (None, None) => (Script::read("standard input", std::io::stdin())?, "sbatch".into()),
    };
    let components = line.options(Sbatch, &script.directives, |_| true)?;
    let options = &components[0];
    ensure!(options.wrap.is_none() || line.has("wrap"), "--wrap belongs on the command line, not in a script");
    script
        .warnings
        .iter()
        .take(if options.quiet { 0 } else { 10 })
        .for_each(|warning| Sbatch.say(format!("warning: {warning}")));

    let mut command = line.operands.clone();
    if let Some(file) = command.first_mut() {
        *file = submission::current_dir()?.join(&file).components().collect::<std::path::PathBuf>().into();
    }
    let mut request = submission::request(&components, &name, &command)?;
    request.script = Some(script.text);
    request.context = context::capture(options, command.into_iter().skip(1).collect());
    let submit = async {
        let mut client = connection::connect().await?;
        anyhow::Ok(submission::submit(Sbatch, &mut client, options, &request).await?.map(|receipt| (receipt, client)))
    };
    let Some((receipt, client)) = submit.await.context("Batch job submission failed")? else { return Ok(0) };

    let (id, cluster) = (receipt.job, options.cluster.as_ref().map(|_| receipt.cluster_name));
    let _ = match (options.parsable, cluster) {
        (true, None) => writeln!(std::io::stdout(), "{id}"),
        (true, Some(cluster)) => writeln!(std::io::stdout(), "{id};{cluster}"),
        _ if options.quiet => Ok(()),
        (false, None) => writeln!(std::io::stdout(), "Submitted batch job {id}"),
        (false, Some(cluster)) => writeln!(std::io::stdout(), "Submitted batch job {id} on cluster {cluster}"),
    };
    let mut status = 0;
    if options.wait {
        allocation::follow(client, id, false, |job| match job.state {
            JobState::Completed | JobState::Requeued => {}
            // As in Slurm, a job that ended in any other way than by its own exit gives 1.
            state if state.has_ended() => status = status.max(job.exit.code.max(1) as u8),
            _ => {}
        })
        .await?;
    }
    Ok(status)
}
