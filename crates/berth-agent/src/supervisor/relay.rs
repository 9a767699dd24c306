//! Carries the tasks' streams to and from srun. Tasks are read only as fast as srun takes their output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use berth_model::{Exit, Launch};
use berth_proto::pb::{from_tasks, to_tasks};
use berth_proto::{Wire, pb};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{getsockopt, sockopt};

use super::link::Link;

const CHUNK_BYTES: usize = 64 << 10;

pub struct Relay {
    srun: Link,
    sources: Vec<Source>,
    sinks: Vec<Sink>,
    /// srun's last input, until every sink has taken it.
    input: Option<Vec<u8>>,
    terminal: Option<File>,
    knows_srun_is_gone: bool,
}

struct Source {
    file: File,
    rank: u32,
    is_error: bool,
}

struct Sink {
    file: File,
    written: usize,
}

/// What srun wants of the processes.
pub enum Wish {
    Start(to_tasks::Start),
    Signal(i32),
    Terminate,
}

fn non_blocking(descriptor: OwnedFd) -> io::Result<File> {
    fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(descriptor.into())
}

impl Relay {
    pub fn connect(launch: &Launch) -> io::Result<Self> {
        let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&launch.program.callback)?)?;
        // Anyone can take an abstract name once srun has let go of it.
        let srun_or_tunnel = [launch.job.spec.user.uid.0, nix::unistd::geteuid().as_raw()];
        if !srun_or_tunnel.contains(&getsockopt(&socket, sockopt::PeerCredentials)?.uid()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (sources, sinks) = Default::default();
        Ok(Self { srun: Link::new(socket), sources, sinks, input: None, terminal: None, knows_srun_is_gone: false })
    }

    pub fn add_source(&mut self, descriptor: OwnedFd, rank: u32, is_error: bool) -> io::Result<()> {
        self.sources.push(Source { file: non_blocking(descriptor)?, rank, is_error });
        Ok(())
    }

    pub fn add_sink(&mut self, descriptor: OwnedFd) -> io::Result<()> {
        self.sinks.push(Sink { file: non_blocking(descriptor)?, written: 0 });
        Ok(())
    }

    pub fn add_terminal(&mut self, master: OwnedFd, rank: u32, size: pb::TerminalSize) -> io::Result<()> {
        self.add_source(master.try_clone()?, rank, false)?;
        self.add_sink(master.try_clone()?)?;
        self.terminal = Some(master.into());
        self.resize(size);
        Ok(())
    }

    pub fn notify(&mut self, notice: String) {
        self.send(from_tasks::Kind::Notice(notice));
    }

    /// What the task wrote goes first, as far as there is room.
    pub fn exited(&mut self, rank: u32, exit: Exit) {
        self.read_sources(|_, source| source.rank == rank);
        self.send(from_tasks::Kind::Exited(from_tasks::Exited { rank, exit: exit.pack() }));
    }

    pub fn take_wish(&mut self) -> Option<Wish> {
        while let Some(message) = self.srun.take::<pb::ToTasks>() {
            match message.kind {
                Some(to_tasks::Kind::Start(start)) => return Some(Wish::Start(start)),
                Some(to_tasks::Kind::Signal(signal)) => return Some(Wish::Signal(signal)),
                Some(to_tasks::Kind::Terminate(_)) => return Some(Wish::Terminate),
                Some(to_tasks::Kind::Resize(size)) => self.resize(size),
                Some(to_tasks::Kind::Input(bytes)) if bytes.is_empty() => self.end_input(),
                Some(to_tasks::Kind::Input(bytes)) => {
                    self.input = Some(bytes);
                    self.write_sinks();
                }
                None => {}
            }
        }
        if self.srun.is_open() || std::mem::replace(&mut self.knows_srun_is_gone, true) {
            return None;
        }
        // Closing a terminal hangs it up, which ends a shell that ignores TERM. Pipes are still
        // read, so that a task that logs while it cleans up is not killed for it.
        if self.terminal.take().is_some() {
            self.sources.clear();
        }
        self.sinks.clear();
        Some(Wish::Terminate)
    }

    /// The sources come first, if they may be read. `exchange` relies on that.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let sources = self
            .sources
            .iter()
            .filter(|_| self.has_room())
            .map(|source| PollFd::new(source.file.as_fd(), PollFlags::POLLIN));
        let behind = |sink: &&Sink| self.input.as_ref().is_some_and(|input| sink.written < input.len());
        let sinks = self.sinks.iter().filter(behind).map(|sink| PollFd::new(sink.file.as_fd(), PollFlags::POLLOUT));
        sources.chain(sinks).chain(self.srun.interest())
    }

    pub fn exchange(&mut self, ready: &[bool]) {
        if self.has_room() {
            self.read_sources(|index, _| ready[index]);
        }
        self.write_sinks();
        if ready.last() == Some(&true) {
            self.srun.exchange();
        }
    }

    /// Once the processes are gone: passes on what is left, and says whether that was all.
    pub fn finish(&mut self) -> bool {
        while !self.sources.is_empty() && self.has_room() {
            if !self.read_sources(|_, _| true) {
                self.sources.clear();
            }
        }
        if self.sources.is_empty() && self.srun.backlog() == 0 {
            self.srun.close();
        }
        !self.srun.is_open()
    }

    fn send(&mut self, kind: from_tasks::Kind) {
        self.srun.send(&pb::FromTasks { kind: Some(kind) });
    }

    fn has_room(&self) -> bool {
        self.srun.backlog() < CHUNK_BYTES
    }

    /// Says whether there was anything to read.
    fn read_sources(&mut self, chosen: impl Fn(usize, &Source) -> bool) -> bool {
        let mut any = false;
        for (index, mut source) in std::mem::take(&mut self.sources).into_iter().enumerate() {
            if chosen(index, &source) {
                let mut data = Vec::with_capacity(CHUNK_BYTES);
                let read = (&mut source.file).take(CHUNK_BYTES as u64).read_to_end(&mut data);
                let is_open =
                    read.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |count| count == CHUNK_BYTES);
                if !data.is_empty() {
                    any = true;
                    self.send(from_tasks::Kind::Output(from_tasks::Output {
                        rank: source.rank,
                        is_error: source.is_error,
                        data,
                    }));
                }
                if !is_open {
                    continue;
                }
            }
            self.sources.push(source);
        }
        any
    }

    fn write_sinks(&mut self) {
        let Some(input) = &self.input else { return };
        self.sinks.retain_mut(|sink| match sink.file.write(&input[sink.written..]) {
            Ok(count) => {
                sink.written += count;
                true
            }
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        });
        if self.sinks.iter().all(|sink| sink.written == input.len()) {
            self.input = None;
            self.sinks.iter_mut().for_each(|sink| sink.written = 0);
            self.send(from_tasks::Kind::InputTaken(pb::Nothing {}));
        }
    }

    fn end_input(&mut self) {
        const END_OF_FILE_KEY: u8 = 4;
        if let Some(terminal) = &mut self.terminal {
            let _ = terminal.write(&[END_OF_FILE_KEY]);
        }
        self.sinks.clear();
    }

    fn resize(&self, size: pb::TerminalSize) {
        let size = libc::winsize { ws_row: size.rows as u16, ws_col: size.columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
        if let Some(terminal) = &self.terminal {
            // SAFETY: `size` outlives the call.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
        }
    }
}
