//! The unix sockets in a cluster's directory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use berth_model::{Refusal, RefusalKind};
use hyper_util::rt::TokioIo;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Endpoint};

pub const FOR_COMMANDS: &str = "controller.sock";
pub const FOR_AGENTS: &str = "agents.sock";
/// All of a node's calls share a connection, and one whose reader is slow must not stall the others.
pub const CONNECTION_WINDOW: u32 = 1 << 30;
/// In which an agent says whose call it relays.
pub const CALLER_HEADER: &str = "berth-caller";

/// Gives `action` a name for the socket that fits a socket address, however long the directory's is.
pub fn at<T>(dir: &Path, name: &str, action: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(dir)?;
    action(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into())
}

/// The socket appears under its name only once it has its mode.
pub fn listen(dir: &Path, name: &str, mode: u32) -> io::Result<UnixListenerStream> {
    let bind = |path: PathBuf| {
        let _ = std::fs::remove_file(&path);
        let listener = tokio::net::UnixListener::bind(&path)?;
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode))?;
        std::fs::rename(&path, dir.join(name))?;
        Ok(UnixListenerStream::new(listener))
    };
    at(dir, "new.sock", bind)
        .map_err(|error| io::Error::other(format!("cannot listen at {}: {error}", dir.join(name).display())))
}

/// The first cause of a failure, which is the one that says what to do.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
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
        let cause = root_cause(&error);
        unreachable(format!(
            "no berth answers in {} ({cause}). Start it with `berth up`, or set BERTH_DIR",
            dir.display()
        ))
    })
}
