//! The unix sockets in a cluster's directory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use berth_model::{Refusal, RefusalKind};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

pub const FOR_COMMANDS: &str = "controller.sock";
pub const FOR_AGENTS: &str = "agents.sock";

/// Gives `action` a name for the socket that fits a socket address, however long the directory's is.
pub fn at<T>(dir: &Path, name: &str, action: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
    action(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into())
}

/// Workflow tools match the start of this wording.
pub fn unreachable(cause: impl std::fmt::Display) -> Refusal {
    Refusal { kind: RefusalKind::Unreachable, message: format!("Unable to contact slurm controller: {cause}") }
}

/// One connection, which is not made again once it breaks.
pub async fn connect(dir: &Path, name: &str) -> Result<Channel, Refusal> {
    let failed = |error: &dyn std::error::Error| {
        unreachable(format!(
            "no berth answers in {} ({error}). Start it with `berth up`, or set BERTH_DIR",
            dir.display()
        ))
    };
    let stream = at(dir, name, UnixStream::connect).and_then(|stream| {
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream)
    });
    let mut stream = Some(stream.map_err(|error| failed(&error))?);
    let connector = tower::service_fn(move |_| {
        std::future::ready(stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    Endpoint::from_static("http://berth").connect_with_connector(connector).await.map_err(|error| failed(&error))
}
