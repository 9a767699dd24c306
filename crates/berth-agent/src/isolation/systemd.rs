//! systemd ends everything in a service's cgroup when it restarts the service, so jobs need a unit of their own.

use std::path::Path;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

/// Puts the launcher in a new delegated scope, which lasts until its last supervisor or job has gone.
pub async fn move_to_scope(tag: &str, launcher: u32) {
    // A cluster that runs as a job must stay within that job.
    if !Path::new("/run/systemd/system").exists() || std::env::var_os("SLURM_JOB_ID").is_some() {
        return;
    }
    let scope = format!("{tag}-{launcher}.scope");
    let cgroups = || std::fs::read_to_string(format!("/proc/{launcher}/cgroup")).unwrap_or_default();
    let call = format!(
        "call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {scope} fail 4 PIDs au 1 {launcher} Delegate b true TasksMax t {} CollectMode s inactive-or-failed 0",
        u64::MAX
    );
    let start = async {
        let bus = if nix::unistd::geteuid().is_root() { "--system" } else { "--user" };
        let output = tokio::process::Command::new("busctl").arg(bus).args(call.split(' ')).output().await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        while !cgroups().contains(&scope) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    };
    if let Err(error) = tokio::time::timeout(PATIENCE, start).await.unwrap_or_else(|late| Err(late.into()))
        && cgroups().lines().any(|line| line.ends_with(".service"))
    {
        tracing::warn!("restarting this service may end its jobs, because busctl could not start a scope: {error}");
    }
}
