//! Runs the admin's script against a silent node that has jobs. Its success proves them dead.

use std::collections::HashSet;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use berth_model::NodeName;

use crate::now;
use crate::writer::Handle;

const LONGEST_RUN: Duration = Duration::from_secs(300);

async fn fence(program: &Path, node: &str) -> anyhow::Result<()> {
    let mut command = tokio::process::Command::new(program);
    let status =
        tokio::time::timeout(LONGEST_RUN, command.arg(node).stdin(Stdio::null()).kill_on_drop(true).status()).await??;
    anyhow::ensure!(status.success(), "{status}");
    Ok(())
}

/// A node is fenced once it has been seen silent twice, a timeout apart. Nodes go one at a time.
pub async fn run(writer: Handle) {
    let mut suspects: HashSet<NodeName> = HashSet::new();
    loop {
        let config = writer.snapshot().cluster.config().access.clone();
        tokio::time::sleep(config.node_timeout.duration()).await;
        let Some(program) = &config.fence_program else { continue };
        let silent = || writer.snapshot().cluster.silent_nodes_with_jobs().cloned().collect::<HashSet<NodeName>>();
        for node in std::mem::take(&mut suspects).into_iter().filter(|node| silent().contains(node)) {
            let began = now();
            match fence(program, &node).await {
                Ok(()) => writer.tell(move |writer| writer.cluster.node_fenced(&node, began, writer.now)),
                Err(error) => tracing::warn!("{} did not fence {node}: {error}", program.display()),
            }
        }
        suspects = silent();
    }
}
