//! Messages on a socket that never blocks the supervisor.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use berth_proto::frames::Inbox;
use nix::poll::{PollFd, PollFlags};
use nix::sys::socket::{MsgFlags, recv, send};
use prost::Message;

pub struct Link {
    socket: Option<UnixStream>,
    inbox: Inbox,
    outbox: Vec<u8>,
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket: Some(socket), inbox: Inbox::default(), outbox: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        self.socket.is_some()
    }

    pub fn close(&mut self) {
        (self.socket, self.outbox) = (None, Vec::new());
    }

    /// Bytes that the other end has yet to take.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    pub fn wait_for<M: Message + Default>(&mut self) -> io::Result<M> {
        let mut buffer = [0; 8192];
        loop {
            if let Some(message) = self.inbox.take()? {
                return Ok(message);
            }
            match self.socket.as_ref().map_or(Ok(0), |mut socket| socket.read(&mut buffer))? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => self.inbox.extend(&buffer[..count]),
            }
        }
    }

    pub fn take<M: Message + Default>(&mut self) -> Option<M> {
        self.inbox.take().ok()?
    }

    pub fn send<M: Message>(&mut self, message: &M) {
        if self.is_open() && message.encode_length_delimited(&mut self.outbox).is_ok() {
            self.flush();
        }
    }

    pub fn interest(&self) -> Option<PollFd<'_>> {
        let writing = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        Some(PollFd::new(self.socket.as_ref()?.as_fd(), PollFlags::POLLIN | writing))
    }

    /// Writes and reads what it can.
    pub fn exchange(&mut self) {
        self.flush();
        let (Some(socket), mut buffer) = (&self.socket, [0; 8192]) else { return };
        match recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
            Ok(count @ 1..) => self.inbox.extend(&buffer[..count]),
            Err(nix::Error::EAGAIN | nix::Error::EINTR) => {}
            _ => self.close(),
        }
    }

    fn flush(&mut self) {
        let Some(socket) = self.socket.as_ref().filter(|_| !self.outbox.is_empty()) else { return };
        match send(socket.as_raw_fd(), &self.outbox, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
            Ok(count) => drop(self.outbox.drain(..count)),
            Err(nix::Error::EAGAIN | nix::Error::EINTR) => {}
            Err(_) => self.close(),
        }
    }
}
