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

/// If the connection breaks, the next call makes it again.
pub async fn connect(dir: &Path, name: &'static str) -> Result<Channel, Refusal> {
    let own_dir = dir.to_owned();
    let dial = move || {
        let stream = at(&own_dir, name, UnixStream::connect)?;
        stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stream).map(TokioIo::new)
    };
    let connector = tower::service_fn(move |_| std::future::ready(dial()));
    Endpoint::from_static("http://berth").connect_with_connector(connector).await.map_err(|error| {
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
            .last()
            .unwrap_or(&error);
        unreachable(format!(
            "no berth answers in {} ({cause}). Start it with `berth up`, or set BERTH_DIR",
            dir.display()
        ))
    })
}
