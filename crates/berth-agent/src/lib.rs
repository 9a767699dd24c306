//! The node daemon, and the processes that it leaves behind so that jobs outlive it.
//!
//! ```text
//! agent ──exec──→ launcher ──fork──→ supervisor ──fork──→ tasks
//!   └────── orders and news, on a socket ──┘ └── input and output, to srun
//! ```

mod inventory;
mod launcher;
mod node;
mod resource_limits;
mod spool;
mod supervisor;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_model::{Hardware, NodeName};
use berth_proto::socket;
pub use inventory::{detect, host_name};
pub use launcher::{COMMAND as LAUNCHER_COMMAND, serve as serve_launches};
pub use resource_limits::{RESOURCES, resource};
pub use supervisor::create_output;
use tokio::task::JoinSet;

const RETRY: Duration = Duration::from_millis(200);

/// Serves these nodes, whose jobs all run on this machine. It ends only if the agent fails.
pub async fn run(dir: &Path, nodes: Vec<(NodeName, Hardware)>, reports_load: bool) -> anyhow::Result<()> {
    let (spool, lock) = spool::Spool::open(dir).await?;
    let (launcher, mut process) = launcher::Launcher::start(dir, lock).context("cannot start the launcher")?;
    let boot_id =
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?.trim().into();
    let mut left_behind = spool.claims()?;
    let machine = Arc::new(node::Machine { spool, launcher, boot_id, reports_load });

    let mut warned = false;
    let channel = loop {
        match socket::connect(dir, socket::FOR_AGENTS).await {
            Ok(channel) => break channel,
            Err(error) if !std::mem::replace(&mut warned, true) => {
                tracing::warn!("waiting for the controller: {error}")
            }
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    };
    let mut served = JoinSet::new();
    for (name, hardware) in nodes {
        let adopted = left_behind.remove(&name).unwrap_or_default();
        served.spawn(node::Node::new(name, hardware, machine.clone(), adopted).serve(channel.clone()));
    }
    tokio::select! {
        status = process.wait() => anyhow::bail!("the launcher has ended ({})", status?),
        Some(ended) = served.join_next() => Ok(ended?),
    }
}
