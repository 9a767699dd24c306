//! The controller daemon. One thread writes; queries read the snapshot that it last published.

mod agents;
mod callers;
mod fencing;
mod leases;
mod links;
mod listing;
mod network;
mod planner;
mod service;
mod submissions;
mod watchers;
mod writer;

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail};
use berth_cluster::Cluster;
use berth_model::{Config, Timestamp};
use berth_proto::pb::agents_server::AgentsServer;
use berth_proto::pb::controller_server::ControllerServer;
use berth_proto::{LARGEST_MESSAGE, socket};
use berth_store::Store;
use berth_trust::Authority;
use std::sync::Arc;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::Server;
pub use writer::Handle;

fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

/// Opens the store and the sockets. The future serves them, and ends only if the controller fails.
pub fn start(
    dir: &Path,
    config: Config,
    config_source: berth_config::Source,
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
    let (access, authority) =
        (config.access.clone(), berth_trust::is_networked(dir).then(|| Authority::open(dir)).transpose()?);
    let network = authority.as_ref().map(|authority| network::listen(authority, &access)).transpose()?;
    let (writer, failure) = writer::spawn(Cluster::new(config, stored, now()), store, config_source)?;

    tokio::spawn(fencing::run(writer.clone()));
    let callers = Arc::new(callers::Callers::new(authority));
    let for_commands =
        socket::listen(dir, socket::FOR_COMMANDS, if callers.serves_everyone() { 0o666 } else { 0o600 })?;
    let for_agents = socket::listen(dir, socket::FOR_AGENTS, 0o600)?;
    let agents = agents::Service { writer: writer.clone(), callers: callers.clone() };
    let agents = AgentsServer::new(agents).max_decoding_message_size(LARGEST_MESSAGE);
    let commands =
        service::Service { writer: writer.clone(), history, callers, planner: Default::default(), dir: dir.into() };
    let commands = ControllerServer::new(commands).max_decoding_message_size(LARGEST_MESSAGE);
    let services = (agents.clone(), commands.clone());
    let both = tower::service_fn(move |request: http::Request<Body>| {
        match request.uri().path().starts_with("/berth.Agents/") {
            true => services.0.clone().call(request),
            false => services.1.clone().call(request),
        }
    });
    let (every, within) = (access.node_timeout.duration() / 3, access.node_timeout.duration() * 2 / 3);
    let for_nodes = Server::builder().http2_keepalive_interval(Some(every)).http2_keepalive_timeout(Some(within));
    let for_nodes = for_nodes.initial_connection_window_size(socket::CONNECTION_WINDOW);
    let serve = async move {
        let _held = lock;
        let remote = for_nodes.clone();
        tokio::select! {
            served = Server::builder().serve_with_incoming(commands, for_commands) => Ok(served?),
            served = for_nodes.serve_with_incoming(agents, for_agents) => Ok(served?),
            Some(served) = async { Some(remote.serve_with_incoming(both, network?).await) } => Ok(served?),
            error = failure => Err(error.context("the event loop has died")?),
        }
    };
    Ok((writer, serve))
}
