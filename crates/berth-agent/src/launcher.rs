//! A small process with one thread that forks supervisors. Forking the agent itself would be slow and unsafe.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::ForkResult;

use crate::supervisor;

/// The argument that makes the executable call [`serve`].
pub const COMMAND: &str = "supervisor";

pub struct Launcher(UnixStream);

impl Launcher {
    pub fn start(dir: &Path, lock: File) -> io::Result<(Self, tokio::process::Child)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("berth").arg(COMMAND).arg(dir).current_dir("/").process_group(0);
        Ok((Self(ours), command.stdin(OwnedFd::from(theirs)).stdout(lock).stderr(Stdio::null()).spawn()?))
    }

    /// A socket to a new supervisor, which waits there for its launch order.
    pub fn fork(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let rights = [theirs.as_raw_fd()];
        sendmsg::<()>(
            self.0.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &[ControlMessage::ScmRights(&rights)],
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(ours)
    }
}

fn receive_socket() -> Option<UnixStream> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(0, &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC).ok()?;
    let ControlMessageOwned::ScmRights(rights) = message.cmsgs().ok()?.next()? else { return None };
    // SAFETY: the kernel has just given this descriptor to this process.
    Some(unsafe { UnixStream::from_raw_fd(*rights.first()?) })
}

/// Forks a supervisor for each socket that arrives on standard input, until the agent goes away.
pub fn serve(dir: PathBuf) -> io::Result<()> {
    // Whatever the daemon's own parent ignored or left open must not reach jobs.
    for number in Signal::iterator() {
        let ignored = [Signal::SIGCHLD, Signal::SIGPIPE].contains(&number);
        // SAFETY: no handler is installed.
        let _ = unsafe { signal::signal(number, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) };
    }
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<RawFd>() {
            // SAFETY: this only sets a flag.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    SigSet::from(Signal::SIGCHLD).thread_set_mask()?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    // The kernel must be able to kill a job that is over its limit, even if it may not kill the agent.
    if procfs::process::Process::myself().and_then(|own| own.oom_score_adj()).is_ok_and(|score| score < 0) {
        let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    }
    // Searching text asks the CPU what it can do, once for each process. That is slow in a virtual machine.
    std::hint::black_box(bstr::ByteSlice::find_byte(dir.as_os_str().as_encoded_bytes(), 0));
    while let Some(agent) = receive_socket() {
        // SAFETY: this process has one thread.
        if let Ok(ForkResult::Child) = unsafe { nix::unistd::fork() } {
            let status = i32::from(supervisor::run(&dir, agent).is_err());
            // SAFETY: nothing is buffered.
            unsafe { libc::_exit(status) };
        }
    }
    crate::isolation::remove_idle_cgroups(&dir);
    Ok(())
}
