//! `berth controller` and `berth agent`, and what `berth up` shares with them.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_config::Source;
use berth_controller::Handle;
use berth_model::{Config, Hardware, NodeName, counted, suggestion};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::tool::block_on;
use crate::{connection, manuals};

#[derive(clap::Args)]
pub struct Common {
    /// Where the state and the sockets are [default: $BERTH_DIR, else /var/lib/berth for root and ~/.local/state/berth for others]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The cluster's TOML file [default: berth.toml in the directory]. Without one, this machine is one node in one partition
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Log what is routine too
    #[arg(short, long)]
    verbose: bool,
}

#[derive(clap::Args)]
pub struct AgentOptions {
    #[command(flatten)]
    pub common: Common,
    /// Be every node in the config, with the declared resources. Jobs really run, on this machine
    #[arg(long, requires = "config")]
    pub emulate: bool,
}

pub struct Daemon {
    pub dir: PathBuf,
    pub config: Config,
    pub config_source: Source,
}

/// In the state directory.
pub const CONFIG: &str = "berth.toml";

/// Only root's cluster serves other users.
pub fn state_dir_mode() -> u32 {
    if nix::unistd::geteuid().is_root() { 0o755 } else { 0o700 }
}

/// With this mode whatever the umask, since other users must be able to reach the sockets.
pub fn make_dir(dir: &Path, mode: u32) -> anyhow::Result<()> {
    let umask = nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let made = DirBuilder::new().recursive(true).mode(mode).create(dir);
    nix::sys::stat::umask(umask);
    made.with_context(|| format!("cannot make {}", dir.display()))
}

impl Daemon {
    pub fn prepare(options: Common) -> anyhow::Result<Self> {
        let level = if options.verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
        let own =
            tracing_subscriber::filter::Targets::new().with_target("berth", level).with_default(tracing::Level::WARN);
        let logger =
            tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level).finish();
        tracing::subscriber::set_global_default(tracing_subscriber::layer::SubscriberExt::with(logger, own))?;
        let dir = std::path::absolute(options.dir.unwrap_or_else(connection::own_dir))?;
        let given = options.config.map(std::path::absolute).transpose()?;
        let config_source = given.map_or(Source::FileIfPresent(dir.join(CONFIG)), Source::File);
        let config = config_source.load()?;
        make_dir(&dir, state_dir_mode())?;
        make_dir(&dir.join("bin"), 0o755)?;
        manuals::make_links(&dir.join("bin"))?;
        // Each running step and each waiting command is an open socket.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        Ok(Self { dir, config, config_source })
    }

    /// The nodes that this machine is.
    pub fn nodes(&self, emulate: bool) -> anyhow::Result<Vec<(NodeName, Hardware)>> {
        let alone = !berth_trust::is_networked(&self.dir);
        anyhow::ensure!(
            alone,
            "{} belongs to a cluster of several machines: run `berth controller` on the head, and `berth join` on each node",
            self.dir.display()
        );
        let (declared, host) = (&self.config.nodes, berth_agent::host_name());
        let detected = berth_agent::detect(self.config.detect_gpus && !emulate)?;
        let name = match &declared[..] {
            [] => host.into(),
            _ if emulate => return Ok(declared.iter().map(|node| (node.name.clone(), detected.clone())).collect()),
            [only] => only.name.clone(),
            _ if declared.iter().any(|node| *node.name == host) => host.into(),
            _ => {
                let hint = suggestion(&host, declared.iter().map(|node| &*node.name));
                anyhow::bail!(
                    "this machine, {host}, is not a [[node]] in the config ({hint}). Add it, or rehearse with --emulate"
                );
            }
        };
        let (cpus, gpus) = (counted(detected.cpus, "CPU"), counted(detected.gpus.len(), "GPU"));
        tracing::info!("{name} has {cpus}, {} of memory for jobs and {gpus}", detected.memory);
        let wanted =
            declared.iter().find(|node| node.name == name).and_then(|node| node.gpus.as_ref()).map_or(0, Vec::len);
        if wanted > detected.gpus.len() && self.config.detect_gpus {
            tracing::warn!("the config gives {name} {}, but {gpus} were found", counted(wanted, "GPU"));
        }
        Ok(vec![(name, detected)])
    }
}

/// Runs the work until it fails, or until INT or TERM.
pub async fn until_stopped(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = work => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping; running jobs carry on");
    Ok(())
}

/// So that commands go on to look for the system's cluster.
pub fn remove_socket(dir: &Path) {
    let _ = std::fs::remove_file(dir.join(berth_proto::socket::FOR_COMMANDS));
}

/// Tells systemd that the daemon is ready, and then that it is alive for as long as `probe` returns.
async fn reassure(probe: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    sd_notify::notify(&[NotifyState::Ready])?;
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        probe().await?;
        sd_notify::notify(&[NotifyState::Watchdog])?;
        tokio::time::sleep(limit / 4).await;
    }
}

pub fn reconfigure_on_hangup(controller: &Handle) -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(async move {
        while hangups.recv().await.is_some() {
            match controller.reconfigure().await {
                Ok(()) => tracing::info!("the config has been read again"),
                Err(refusal) => tracing::error!("{refusal}"),
            }
        }
        Ok(())
    })
}

pub fn controller(mut options: Common) -> anyhow::Result<()> {
    let is_set_up =
        std::env::var_os("BERTH_DIR").is_none() && berth_trust::is_networked(connection::CONTROLLER_DIR.as_ref());
    options.dir = options.dir.or(is_set_up.then(|| connection::CONTROLLER_DIR.into()));
    let Daemon { dir, config, config_source } = Daemon::prepare(options)?;
    block_on(async {
        let (controller, serve) = berth_controller::start(&dir, config, config_source)?;
        tracing::info!("the controller is up in {}", dir.display());
        let work = async {
            tokio::try_join!(
                serve,
                reconfigure_on_hangup(&controller)?,
                reassure(async || Ok(controller.ping().await?))
            )
            .map(drop)
        };
        until_stopped(work).await.inspect(|()| remove_socket(&dir))
    })
}

pub fn agent(options: AgentOptions) -> anyhow::Result<()> {
    let has_config = options.common.config.is_some();
    let daemon = Daemon::prepare(options.common)?;
    let serve = async {
        // An agent has no config of its own to read again, and must not end for being asked to.
        let _hangups = signal(SignalKind::hangup())?;
        if berth_trust::Identity::is_in(&daemon.dir) {
            anyhow::ensure!(
                !has_config,
                "a node that has joined takes its config from the controller: leave out --config"
            );
            return berth_agent::run_joined(&daemon.dir).await;
        }
        berth_agent::run(&daemon.dir, daemon.nodes(options.emulate)?, !options.emulate).await
    };
    block_on(until_stopped(async { tokio::try_join!(serve, reassure(async || Ok(()))).map(drop) }))
}
