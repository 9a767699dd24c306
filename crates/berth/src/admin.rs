//! Setting up a cluster of several machines, and keeping its state safe.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_model::{Access, Span, counted, invalid};
use berth_trust::{Authority, Identity};

use crate::connection::{self, CONTROLLER_DIR};
use crate::daemons::{CONFIG, make_dir};
use crate::tool::block_on;

/// The account that the packaged controller runs as.
const ACCOUNT: &str = "berth";
const SYSTEM_CONFIG: &str = "/etc/berth/berth.toml";
const FIRST_CONFIG: &str = "\
# The whole cluster's config. Nodes that join are added to the partition main, with their detected hardware.
# After a change, run: scontrol reconfigure

# The nodes from which root, admins and operators may act, beside this machine.
admin_hosts = []
";

#[derive(clap::Args)]
pub struct Place {
    /// The controller's directory [default: $BERTH_DIR, else /var/lib/berth-controller for root]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct TokenOptions {
    #[command(flatten)]
    place: Place,
    /// How long nodes can join with it, spelled as a time limit
    #[arg(long, value_name = "TIME", default_value = "1:00:00")]
    lasts: Span,
    /// Only for this node. An admin host needs such a token
    #[arg(long)]
    name: Option<String>,
}

#[derive(clap::Args)]
pub struct JoinOptions {
    /// The controller, as HOST or HOST:PORT
    address: String,
    /// From `berth init` or `berth token`
    token: String,
    /// The node's name [default: this machine's]
    #[arg(long)]
    name: Option<String>,
    /// Run no jobs here, and only pass on users' commands
    #[arg(long)]
    login: bool,
    /// The agent's directory [default: $BERTH_DIR, else /var/lib/berth for root]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub enum StateCommand {
    /// Copy the running controller's jobs, nodes and history to a new file
    Backup { file: PathBuf },
    /// Make a controller's store from a backup. Its pending jobs are held, since they may have run
    Restore {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
}

impl Place {
    fn dir(self) -> PathBuf {
        let own = connection::own_dir();
        self.dir.unwrap_or(if own == Path::new(connection::SYSTEM_DIR) { CONTROLLER_DIR.into() } else { own })
    }
}

fn give(path: &Path, to: &impl Fn(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), to))?;
    }
    to(path)
}

/// The packaged controller is not root.
fn hand_over(dir: &Path) -> anyhow::Result<()> {
    let Some(account) = nix::unistd::User::from_name(ACCOUNT)?.filter(|_| dir == Path::new(CONTROLLER_DIR)) else {
        return Ok(());
    };
    Ok(give(dir, &|path| std::os::unix::fs::lchown(path, Some(account.uid.into()), Some(account.gid.into())))?)
}

pub fn init(place: Place) -> anyhow::Result<()> {
    let dir = place.dir();
    make_dir(&dir, 0o755)?;
    Authority::create(&dir)?;
    let config = if dir == Path::new(CONTROLLER_DIR) { SYSTEM_CONFIG.into() } else { dir.join(CONFIG) };
    if !config.exists() {
        make_dir(config.parent().unwrap_or(&dir), 0o755)?;
        fs::write(&config, FIRST_CONFIG).with_context(|| format!("cannot write {}", config.display()))?;
        fs::set_permissions(&config, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    }
    if !dir.join(CONFIG).exists() {
        std::os::unix::fs::symlink(&config, dir.join(CONFIG))?;
    }
    hand_over(&dir)?;
    let (port, token) = (
        berth_config::load(&config)?.access.listen.port(),
        Authority::open(&dir)?.token(Duration::from_secs(3600), None),
    );
    eprintln!(
        "The cluster's config is {}. Start the controller, and within an hour run this on each node:",
        config.display()
    );
    println!("berth join {}:{port} {token}", berth_agent::host_name());
    Ok(())
}

pub fn token(TokenOptions { place, lasts, name }: TokenOptions) -> anyhow::Result<()> {
    let authority =
        Authority::open(&place.dir()).context("run this as root on the controller's machine, after `berth init`")?;
    println!("{}", authority.token(lasts.finite().context("a token must expire")?.duration(), name.as_deref()));
    Ok(())
}

pub fn join(JoinOptions { mut address, token, name, login, dir }: JoinOptions) -> anyhow::Result<()> {
    let (dir, name) = (dir.unwrap_or_else(connection::own_dir), name.unwrap_or_else(berth_agent::host_name));
    let is_controllers = dir.join("store").exists() || berth_trust::is_networked(&dir) && Authority::open(&dir).is_ok();
    ensure!(
        !is_controllers,
        "{} is a controller's directory: move it away, or give the agent another --dir",
        dir.display()
    );
    if address.ends_with(']') || !address.contains(':') {
        address = format!("{address}:{}", Access::default().listen.port());
    }
    make_dir(&dir, 0o755)?;
    block_on(berth_agent::join(&dir, &address, &token, name, login))?;
    println!("{} has joined. Start its agent.", Identity::load(&dir)?.name);
    Ok(())
}

pub fn revoke(node: String) -> anyhow::Result<()> {
    block_on(async { Ok(connection::connect().await?.revoke(node).await?) })
}

pub fn state(command: StateCommand) -> anyhow::Result<()> {
    match command {
        StateCommand::Backup { file } => {
            let sink = File::options().write(true).create_new(true).mode(0o600).open(&file);
            let mut sink = sink.with_context(|| format!("cannot make {}", file.display()))?;
            let write = |bytes: &[u8]| {
                sink.write_all(bytes).map_err(|error| invalid!("cannot write {}: {error}", file.display()))
            };
            let copied = block_on(async { Ok(connection::connect().await?.backup(write).await?) });
            copied.and_then(|()| Ok(sink.sync_all()?)).inspect_err(|_| drop(fs::remove_file(&file)))
        }
        StateCommand::Restore { file, place } => {
            let (dir, source) =
                (place.dir(), File::open(&file).with_context(|| format!("cannot read {}", file.display()))?);
            ensure!(
                !dir.join("store").exists(),
                "{} has a store: stop the controller, and move that away",
                dir.display()
            );
            make_dir(&dir, 0o755)?;
            let unfinished = tempfile::tempdir_in(&dir)?;
            let held = berth_store::Store::restore(
                &unfinished.path().join("store"),
                BufReader::new(source),
                crate::clock::now(),
            );
            let held = held.with_context(|| format!("cannot restore {}", file.display()))?;
            fs::rename(unfinished.path().join("store"), dir.join("store"))?;
            drop(unfinished);
            File::open(&dir)?.sync_all()?;
            println!(
                "Restored. {} may have run since, and will wait for scontrol release.",
                counted(held, "pending job")
            );
            hand_over(&dir)
        }
    }
}
