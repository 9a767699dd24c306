//! `berth up`: a controller and an agent in one process.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use berth_controller::Handle;
use berth_model::{Exit, JobAction, JobFilter, Span, counted};
use berth_proto::Client;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::daemons::{AgentOptions, Daemon, reconfigure_on_hangup, remove_socket, state_dir_mode, until_stopped};
use crate::launch::child;
use crate::tool::block_on;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    daemon: AgentOptions,
    /// Run this with the cluster's commands on PATH, then shut down. Without --dir, the state is temporary
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(Options { daemon: AgentOptions { mut common, emulate }, command }: Options) -> anyhow::Result<ExitCode> {
    let temporary = (common.dir.is_none() && !command.is_empty()).then(|| tempfile::tempdir_in("/tmp")).transpose()?;
    if let Some(dir) = &temporary {
        std::fs::set_permissions(dir, Permissions::from_mode(state_dir_mode()))?;
        common.dir = Some(dir.path().into());
    }
    let open_files = getrlimit(Resource::RLIMIT_NOFILE)?;
    let daemon = Daemon::prepare(common)?;
    let (nodes, dir) = (daemon.nodes(emulate)?, &daemon.dir);
    block_on(async {
        let (controller, serve) = berth_controller::start(dir, daemon.config.clone(), daemon.config_source.clone())?;
        let count = nodes.len();
        let reconfigure = command.is_empty().then(|| reconfigure_on_hangup(&controller)).transpose()?;
        let session = async {
            controller
                .wait_until(|cluster| cluster.view().nodes.iter().filter(|node| node.connected).count() >= count)
                .await;
            if let Some(reconfigure) = reconfigure {
                let links = dir.join("bin");
                tracing::info!(
                    "up with {}. To use it: export BERTH_DIR={dir:?} PATH={links:?}:\"$PATH\"",
                    counted(count, "node")
                );
                return until_stopped(reconfigure).await.map(|()| Exit::default());
            }
            let exit = run_command(dir, &command, open_files).await;
            if temporary.is_some() {
                end_jobs(&controller, dir, daemon.config.kill_wait).await?;
                berth_agent::discard_cells(dir);
            }
            exit
        };
        let exit = tokio::select! {
            Err(error) = serve => Err(error),
            Err(error) = berth_agent::run(dir, nodes, !emulate) => Err(error),
            exit = session => exit,
        };
        remove_socket(dir);
        Ok(exit?.status().into())
    })
}

async fn run_command(dir: &Path, words: &[OsString], (soft, hard): (u64, u64)) -> anyhow::Result<Exit> {
    let mut command = child::command(words);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([dir.join("bin")].into_iter().chain(std::env::split_paths(&path)));
    command
        .env("PATH", path.context("the directory cannot go on PATH: choose one without a colon")?)
        .env("BERTH_DIR", dir);
    child::leave_parent_job(&mut command);
    // SAFETY: setrlimit is safe between fork and exec.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)) };
    child::run(command, std::future::pending()).await
}

async fn end_jobs(controller: &Handle, dir: &Path, kill_wait: Span) -> anyhow::Result<()> {
    let (mut client, left) = (Client::connect(dir).await?, controller.live_jobs());
    if left > 0 {
        let jobs = counted(left, "job");
        tracing::warn!("ending {jobs} that had not finished, because the state is temporary. Give --dir to keep jobs");
    }
    // Again and again, since a job may submit another as it ends.
    let cancel = async {
        while controller.live_jobs() > 0 {
            client.act(&JobFilter::default(), &JobAction::Cancel).await?;
            let gone = controller.wait_until(|cluster| cluster.statistics().running == 0);
            let _ = tokio::time::timeout(Span::from_seconds(1).duration(), gone).await;
        }
        Ok(())
    };
    tokio::time::timeout((kill_wait + Span::from_seconds(60)).duration(), cancel)
        .await
        .context("some processes could not be killed")?
}
