//! The controller daemon. One thread writes; queries read the snapshot that it last published.

mod agents;
mod callers;
mod listing;
mod planner;
mod service;
mod watchers;
mod writer;

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use berth_cluster::Cluster;
use berth_model::{Config, Timestamp};
use berth_proto::pb::agents_server::AgentsServer;
use berth_proto::pb::controller_server::ControllerServer;
use berth_proto::{LARGEST_MESSAGE, socket};
use berth_store::Store;
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
pub use writer::Handle;

fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

/// Opens the store and the sockets. The future serves them, and ends only if the controller fails.
pub fn start(
    dir: &Path,
    config: Config,
    config_file: Option<PathBuf>,
) -> anyhow::Result<(Handle, impl Future<Output = anyhow::Result<()>> + use<>)> {
    let lock =
        File::create(dir.join("controller.lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    lock.set_permissions(Permissions::from_mode(0o600))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another controller is running in {}: use that one, stop it, or give another --dir", dir.display());
    }
    let store_dir = dir.join("store");
    let (store, stored) =
        Store::open(&store_dir, now()).with_context(|| format!("cannot open the store {}", store_dir.display()))?;
    tracing::debug!("{} live jobs in the store", stored.jobs.len());
    let history = store.reader();
    let (writer, failure) = writer::spawn(Cluster::new(config, stored, now()), store)?;

    let callers = callers::Callers::new();
    let for_commands = listen(dir, socket::FOR_COMMANDS, if callers.serves_everyone() { 0o666 } else { 0o600 })?;
    let for_agents = listen(dir, socket::FOR_AGENTS, 0o600)?;
    let service =
        service::Service { writer: writer.clone(), history, callers, planner: Default::default(), config_file };
    let commands = ControllerServer::new(service).max_decoding_message_size(LARGEST_MESSAGE);
    let agents = AgentsServer::new(agents::Service(writer.clone())).max_decoding_message_size(LARGEST_MESSAGE);
    let serve = async move {
        let _held = lock;
        tokio::select! {
            served = Server::builder().serve_with_incoming(commands, for_commands) => Ok(served?),
            served = Server::builder().serve_with_incoming(agents, for_agents) => Ok(served?),
            error = failure => Err(error.context("the event loop has died")?),
        }
    };
    Ok((writer, serve))
}

/// The socket appears under its name only once it has its mode.
fn listen(dir: &Path, name: &str, mode: u32) -> anyhow::Result<UnixListenerStream> {
    let bind = |path: PathBuf| {
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, Permissions::from_mode(mode))?;
        std::fs::rename(&path, dir.join(name))?;
        Ok(UnixListenerStream::new(listener))
    };
    socket::at(dir, "new.sock", bind).with_context(|| format!("cannot listen at {}", dir.join(name).display()))
}
