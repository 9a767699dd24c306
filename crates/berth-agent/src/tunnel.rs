//! Joins a supervisor to an srun on another machine, over TLS. It is a process of its own, so
//! that a step's streams outlive both daemons.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use berth_proto::pb;
use berth_trust::Identity;

/// The argument that makes the executable call [`serve`].
pub const COMMAND: &str = "tunnel";
const PATIENCE: Duration = Duration::from_secs(60);

/// If srun is elsewhere, points the step at a new tunnel. `controller` is its address, for a node that has joined.
pub fn route(program: &mut pb::StepProgram, dir: &Path, node: &str, controller: Option<&str>) -> io::Result<()> {
    let Some(context) = program.context.as_mut().filter(|_| !program.callback.is_empty()) else { return Ok(()) };
    let controller_host =
        controller.and_then(|address| address.rsplit_once(':')).map(|(host, _)| host.trim_matches(['[', ']']));
    let origin = program.origin.as_ref();
    let host = origin
        .map(|origin| origin.host.as_str())
        .filter(|host| !host.is_empty())
        .or(controller_host)
        .unwrap_or("127.0.0.1");
    let names = ["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"];
    context.environment.extend(names.map(|name| format!("{name}={host}").into_bytes()));
    let Some(origin) = origin.filter(|origin| controller.is_some() && origin.node != node) else { return Ok(()) };

    let address =
        if host.contains(':') { format!("[{host}]:{}", origin.port) } else { format!("{host}:{}", origin.port) };
    program.callback = format!("berth-tunnel-{:016x}", getrandom::u64().map_err(io::Error::other)?);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&program.callback)?)?;
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("berth").arg(COMMAND).arg(dir).args([&address, &origin.pin]).current_dir("/").process_group(0);
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
}

/// Standard input is the socket where the supervisor will call.
pub async fn serve(dir: &Path, address: &str, pin: &str) -> anyhow::Result<()> {
    let (identity, pin) = (Identity::load(dir)?, pin.parse()?);
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let connect = async {
        let supervisor = loop {
            let (stream, _) = listener.accept().await?;
            if stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
                break stream;
            }
        };
        loop {
            match berth_trust::dial(address, pin, Some(&identity)).await {
                Ok(srun) => return Ok((supervisor, srun)),
                // A refusal means that srun has gone. Anything else may be the network.
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Err(error),
                Err(_) => tokio::time::sleep(crate::RETRY).await,
            }
        }
    };
    let (mut supervisor, mut srun) = tokio::time::timeout(PATIENCE, connect).await??;
    splice(&mut supervisor, &mut srun).await;
    Ok(())
}

/// Copies both ways until both ends have closed. A write that fails loses nothing that is on its way in the other direction.
pub async fn splice(
    local: &mut tokio::net::UnixStream,
    remote: &mut (impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin),
) {
    async fn pump(mut from: impl tokio::io::AsyncRead + Unpin, mut to: impl tokio::io::AsyncWrite + Unpin) {
        let copied = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(64 << 10, &mut from), &mut to).await;
        let _ = tokio::io::AsyncWriteExt::shutdown(&mut to).await;
        // Closing a TCP socket with unread data would reset it, and drop what it has yet to deliver.
        if copied.is_err() {
            let _ = tokio::io::copy(&mut from, &mut tokio::io::sink()).await;
        }
    }
    let ((from_local, to_local), (from_remote, to_remote)) = (local.split(), tokio::io::split(remote));
    tokio::join!(pump(from_local, to_remote), pump(from_remote, to_local));
}
