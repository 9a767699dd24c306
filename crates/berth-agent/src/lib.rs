//! The node daemon, and the processes that it leaves behind so that jobs outlive it.
//!
//! ```text
//! agent ──exec──→ launcher ──fork──→ supervisor ──fork──→ tasks
//!   └────── orders and news, on a socket ──┘ └── input and output, to srun
//! ```

mod groups;
mod inventory;
mod isolation;
mod launcher;
mod member;
mod node;
mod resource_limits;
mod spool;
mod supervisor;
pub mod tunnel;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_model::{Hardware, NodeName, Refusal};
use berth_proto::socket;
pub use inventory::{detect, host_name};
pub use isolation::discard_cells;
pub use launcher::{COMMAND as LAUNCHER_COMMAND, serve as serve_launches};
pub use member::{join, run_joined};
pub use resource_limits::{RESOURCES, resource};
pub use supervisor::create_output;
use tokio::task::JoinSet;
use tonic::transport::Channel;

const RETRY: Duration = Duration::from_millis(200);

/// Serves these nodes for a controller in the same directory. It ends only if the agent fails.
pub async fn run(dir: &Path, nodes: Vec<(NodeName, Hardware)>, reports_load: bool) -> anyhow::Result<()> {
    let (host, mut outage) = (Host::claim(dir).await?, Outage::default());
    loop {
        match socket::connect(dir, socket::FOR_AGENTS).await {
            Ok(channel) => return host.serve(channel, nodes, reports_load, None).await,
            Err(refusal) => outage.wait(refusal).await,
        }
    }
}

/// Logs each new cause once, and tries less often the longer it lasts.
#[derive(Default)]
struct Outage {
    cause: Option<Refusal>,
    tries: u32,
}

impl Outage {
    async fn wait(&mut self, cause: Refusal) {
        if self.cause.as_ref() != Some(&cause) {
            tracing::warn!("{cause}. Jobs keep running, and the agent will try again");
        }
        (self.cause, self.tries) = (Some(cause), self.tries + 1);
        // Spread out, so that a large cluster does not come back in one instant.
        tokio::time::sleep(RETRY.mul_f32(self.tries.min(20) as f32 * (0.25 + fastrand::f32() / 4.0))).await;
    }
}

/// The right to run jobs from one directory.
struct Host<'a> {
    dir: &'a Path,
    spool: spool::Spool,
    lock: std::fs::File,
}

impl<'a> Host<'a> {
    async fn claim(dir: &'a Path) -> anyhow::Result<Self> {
        spool::Spool::open(dir).await.map(|(spool, lock)| Self { dir, spool, lock })
    }

    async fn serve(
        self,
        channel: Channel,
        nodes: Vec<(NodeName, Hardware)>,
        reports_load: bool,
        controller: Option<String>,
    ) -> anyhow::Result<()> {
        let Self { dir, spool, lock } = self;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        // The lock file is never written, so its time is that of the spool's making.
        let boot_id = format!(
            "{}/{}",
            boot.trim(),
            lock.metadata()?.modified()?.duration_since(std::time::UNIX_EPOCH)?.as_nanos()
        );
        let (launcher, mut process) = launcher::Launcher::start(dir, lock).context("cannot start the launcher")?;
        let mut left_behind = spool.claims()?;
        if let Some(other) = left_behind.keys().find(|other| nodes.iter().all(|(name, _)| name != *other)) {
            anyhow::bail!("this machine still has jobs as node {other}: keep that name until they have ended");
        }
        let has_gpus = nodes.iter().any(|(_, hardware)| !hardware.gpus.is_empty());
        let launcher_id = process.id().context("the launcher has ended")?;
        let isolation = Arc::new(isolation::Isolation::start(dir, launcher_id, reports_load, has_gpus).await?);
        let machine = Arc::new(node::Machine {
            spool,
            launcher,
            isolation,
            boot_id,
            reports_load,
            dir: dir.into(),
            controller,
            groups: Default::default(),
        });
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
}
