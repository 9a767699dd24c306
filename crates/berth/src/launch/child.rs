//! A user's command that runs on this machine while berth waits for it.

use std::ffi::OsString;

use anyhow::Context;
use berth_model::{Exit, variables};
use nix::sys::signal::Signal;
use tokio::process::Command;

/// Signals, from the moment that this is made.
pub struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    pub const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP];

    pub fn new(signals: &[Signal]) -> std::io::Result<Self> {
        // Under nohup, HUP stays ignored.
        let ignored = |signal: Signal| {
            // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
            unsafe {
                let mut old: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal as i32, std::ptr::null(), &raw mut old) == 0 && old.sa_sigaction == libc::SIG_IGN
            }
        };
        let listen = |&signal| Ok((signal, tokio::signal::unix::signal((signal as i32).into())?));
        signals.iter().filter(|&&signal| !ignored(signal)).map(listen).collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let received =
                self.0.iter_mut().find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            received.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}

pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

pub fn leave_parent_job(command: &mut Command) {
    for (name, _) in std::env::vars_os().filter(|(name, _)| variables::describes_a_job(name)) {
        command.env_remove(name);
    }
}

/// The command gets the signal that `stop` gives, if it ever does.
pub async fn run(mut command: Command, stop: impl Future<Output = i32>) -> anyhow::Result<Exit> {
    let mut signals = Signals::new(&Signals::ENDING)?;
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    let (mut stop, mut stopped) = (std::pin::pin!(stop), false);
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(status?.into()),
            signal = signals.next() => match signal {
                // The terminal sends these to the command itself.
                Signal::SIGINT | Signal::SIGQUIT => continue,
                signal => signal as i32,
            },
            signal = &mut stop, if !stopped => {
                stopped = true;
                signal
            }
        };
        // SAFETY: kill has no memory effects, and the child has not been reaped.
        child.id().map(|id| unsafe { libc::kill(id as i32, signal) });
    }
}
