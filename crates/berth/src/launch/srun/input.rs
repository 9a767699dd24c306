//! srun's standard input and its terminal.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::Context;
use berth_model::{Streams, file_pattern};
use berth_proto::pb;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{SigHandler, Signal};
use nix::sys::termios::{self, SetArg, Termios};
use std::os::fd::{AsFd, BorrowedFd};
use tokio::sync::mpsc;

pub struct Input {
    file: Option<PathBuf>,
    /// `None` is every task.
    readers: Option<Vec<u32>>,
}

/// Keys go to the task as they are typed, until this is dropped.
pub struct RawMode(Termios);

impl Input {
    /// Also the file that the tasks open for themselves, if there is one.
    pub fn open(streams: &Streams, terminal: bool) -> (Self, Option<PathBuf>) {
        let only = |ranks: &[u32]| Self { file: None, readers: Some(ranks.into()) };
        match streams.input.clone().filter(|name| name.as_os_str() != "all") {
            _ if terminal => (only(&[0]), None),
            Some(name) if let Some(rank) = name.to_str().and_then(|name| name.parse().ok()) => (only(&[rank]), None),
            Some(name) if name.as_os_str() == "/dev/null" || file_pattern::varies_by_task(&name) => {
                (only(&[]), Some(name))
            }
            file => (Self { file, readers: None }, None),
        }
    }

    pub fn readers(&self, ranks: &[u32]) -> Vec<u32> {
        ranks
            .iter()
            .copied()
            .filter(|rank| self.readers.as_ref().is_none_or(|readers| readers.contains(rank)))
            .collect()
    }

    /// Chunks, and then an empty one. It reads little ahead of what is taken.
    pub fn read(&self) -> anyhow::Result<mpsc::Receiver<Vec<u8>>> {
        let (sender, receiver) = mpsc::channel(1);
        let mut source: Box<dyn Read + Send> = match &self.file {
            _ if self.readers.as_ref().is_some_and(Vec::is_empty) => return Ok(receiver),
            Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => Box::new(io::stdin()),
        };
        // SAFETY: no handler is installed. In the background, reading a terminal now fails instead of stopping srun.
        unsafe { nix::sys::signal::signal(Signal::SIGTTIN, SigHandler::SigIgn) }?;
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let count = match source.read(&mut buffer) {
                    Err(error)
                        if error.raw_os_error() == Some(libc::EIO) && io::IsTerminal::is_terminal(&io::stdin()) =>
                    {
                        std::thread::sleep(super::RETRY);
                        continue;
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        wait_for(io::stdin().as_fd(), PollFlags::POLLIN);
                        continue;
                    }
                    read => read
                        .inspect_err(|error| {
                            crate::Launcher::Srun.say(format!("error: cannot read the input: {error}"))
                        })
                        .unwrap_or(0),
                };
                if sender.blocking_send(buffer[..count].into()).is_err() || count == 0 {
                    return;
                }
            }
        });
        Ok(receiver)
    }
}

/// For a stream that another process has made non-blocking.
pub fn wait_for(stream: BorrowedFd, readiness: PollFlags) {
    let _ = nix::poll::poll(&mut [PollFd::new(stream, readiness)], PollTimeout::NONE);
}

pub fn terminal_size() -> Option<pb::TerminalSize> {
    let (width, height) = terminal_size::terminal_size_of(io::stdin())?;
    Some(pb::TerminalSize { rows: height.0.into(), columns: width.0.into() })
}

impl RawMode {
    pub fn enter() -> nix::Result<Self> {
        let usual = termios::tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
