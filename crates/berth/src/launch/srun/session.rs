//! A running step: its streams, the signals for it, and how its tasks end.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_model::{Exit, IndexSet, Step};
use berth_proto::frames::{Inbox, frame};
use berth_proto::pb::{from_tasks, to_tasks};
use berth_proto::{Wire, pb};
use itertools::Itertools;
use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::input::{Input, RawMode, terminal_size};
use super::output::Output;
use crate::launch::Launcher::Srun;
use crate::launch::child::Signals;
use crate::launch::options::StepOptions;

/// How long a step that has been told to end waits for a reader that takes nothing.
const READER_PATIENCE: Duration = Duration::from_secs(2);

fn killed_by(signal: Signal) -> Exit {
    Exit { code: 0, signal: signal as u32 }
}

struct Session<'a> {
    step: &'a Step,
    options: &'a StepOptions,
    parts: Vec<Part>,
    exits: BTreeMap<u32, Exit>,
    last_interrupt: Option<Instant>,
    /// When the remaining tasks are ended.
    deadline: Option<Instant>,
    notices: Vec<String>,
    is_ending: bool,
}

struct Part {
    socket: OwnedWriteHalf,
    is_open: bool,
    /// It has yet to take the last input.
    is_behind: bool,
}

pub async fn run(
    step: &Step,
    sockets: Vec<UnixStream>,
    input: Input,
    output: Output,
    options: &StepOptions,
    signals: [&mut Signals; 2],
) -> anyhow::Result<Exit> {
    let (sender, mut news) = mpsc::channel(2);
    let mut parts = Vec::new();
    for (index, socket) in sockets.into_iter().enumerate() {
        let ((mut reader, socket), sender, mut inbox) = (socket.into_split(), sender.clone(), Inbox::default());
        parts.push(Part { socket, is_open: true, is_behind: false });
        tokio::spawn(async move {
            while let Some(pb::FromTasks { kind }) = inbox.receive(&mut reader).await {
                let _ = sender.send((index, kind)).await;
            }
            sender.send((index, None)).await
        });
    }
    let raw_mode = options.terminal.then(RawMode::enter).transpose()?;
    let (mut chunks, [ending, forwarded]) = (input.read()?, signals);
    let mut session = Session {
        step,
        options,
        parts,
        exits: BTreeMap::new(),
        last_interrupt: None,
        deadline: None,
        notices: Vec::new(),
        is_ending: false,
    };
    let readers = step.parts.iter().flat_map(|part| input.readers(&part.ranks)).collect();
    session.send(to_tasks::Kind::Start(to_tasks::Start { size: terminal_size(), readers })).await;

    let ((writer, written), mut unwritten) = (output.spawn(), None);
    while session.parts.iter().any(|part| part.is_open) {
        let can_take_input = session.parts.iter().all(|part| !part.is_open || !part.is_behind);
        tokio::select! {
            Some((index, message)) = news.recv(), if unwritten.is_none() => match message {
                Some(from_tasks::Kind::Output(chunk)) => unwritten = Some(chunk),
                message => session.hear(index, message).await?,
            },
            room = writer.reserve(), if unwritten.is_some() => match room.ok().zip(unwritten.take()) {
                Some((room, chunk)) => room.send(chunk),
                None => break,
            },
            () = writer.closed() => break,
            () = tokio::time::sleep(READER_PATIENCE), if unwritten.is_some() && session.is_ending => return Ok(killed_by(Signal::SIGTERM)),
            Some(chunk) = chunks.recv(), if can_take_input => {
                session.parts.iter_mut().for_each(|part| part.is_behind = true);
                session.send(to_tasks::Kind::Input(chunk)).await;
            }
            signal = ending.next() => session.signalled(signal).await,
            signal = forwarded.next() => session.signalled(signal).await,
            () = tokio::time::sleep_until(session.deadline.unwrap_or_else(Instant::now)), if session.deadline.is_some() => session.terminate().await,
        }
    }
    drop(writer);
    let written = tokio::select! {
        written = written => written?,
        signal = ending.next() => return Ok(killed_by(signal)),
    };
    drop(raw_mode);
    match written {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(killed_by(Signal::SIGPIPE)),
        written => anyhow::Context::context(written, "cannot write the tasks' output")?,
    }
    Ok(session.conclude())
}

impl Session<'_> {
    async fn send(&mut self, kind: to_tasks::Kind) {
        let frame = frame(&pb::ToTasks { kind: Some(kind) });
        for part in &mut self.parts {
            let _ = part.socket.write_all(&frame).await;
        }
    }

    async fn terminate(&mut self) {
        (self.deadline, self.is_ending) = (None, true);
        self.send(to_tasks::Kind::Terminate(pb::Nothing {})).await;
    }

    /// No message means that the part has closed.
    async fn hear(&mut self, index: usize, message: Option<from_tasks::Kind>) -> anyhow::Result<()> {
        match message {
            None => self.parts[index].is_open = false,
            Some(from_tasks::Kind::InputTaken(_)) => self.parts[index].is_behind = false,
            Some(from_tasks::Kind::Notice(notice)) if !self.notices.contains(&notice) => {
                Srun.say(format!("error: {notice}"));
                self.notices.push(notice);
            }
            Some(from_tasks::Kind::Exited(exited)) => {
                let exit = Exit::unpack(exited.exit)?;
                if self.exits.is_empty() {
                    self.deadline = self.options.patience.map(|patience| Instant::now() + patience.duration());
                }
                self.exits.insert(exited.rank, exit);
                if self.options.kill_on_bad_exit && !exit.is_success() {
                    self.terminate().await;
                }
            }
            Some(_) => {}
        }
        Ok(())
    }

    async fn signalled(&mut self, signal: Signal) {
        let again = self.last_interrupt.is_some_and(|last| last.elapsed() < Duration::from_secs(1));
        match signal {
            Signal::SIGWINCH => self.send(to_tasks::Kind::Resize(terminal_size().unwrap_or_default())).await,
            Signal::SIGINT if !again && !self.options.quit_on_interrupt => {
                self.last_interrupt = Some(Instant::now());
                match self.options.forward_interrupt {
                    true => self.send(to_tasks::Kind::Signal(signal as i32)).await,
                    false => Srun.say("interrupt (one more within 1 sec to abort)"),
                }
            }
            // TERM follows for tasks that outlive the interrupt.
            Signal::SIGINT => {
                self.last_interrupt = Some(Instant::now());
                self.send(to_tasks::Kind::Signal(signal as i32)).await;
                self.deadline = Some(Instant::now() + Duration::from_secs(1));
            }
            Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT => {
                // An interactive shell ignores TERM.
                if self.options.terminal {
                    self.send(to_tasks::Kind::Signal(Signal::SIGHUP as i32)).await;
                }
                self.terminate().await;
            }
            _ => self.send(to_tasks::Kind::Signal(signal as i32)).await,
        }
    }

    /// Names the tasks that failed, and gives the worst exit.
    fn conclude(&self) -> Exit {
        let mut worst = Exit::default();
        for part in &self.step.parts {
            for (exit, ranks) in &part.ranks.iter().chunk_by(|rank| self.exits.get(rank)) {
                worst = worst.worst(exit.copied().unwrap_or(Exit { code: 1, signal: 0 }));
                let how = match exit {
                    Some(exit) if exit.is_success() => continue,
                    Some(Exit { code, signal: 0 }) => format!("Exited with exit code {code}"),
                    // SAFETY: strsignal gives a string for any number, and no other thread calls it.
                    Some(exit) => unsafe { std::ffi::CStr::from_ptr(libc::strsignal(exit.signal as i32)) }
                        .to_string_lossy()
                        .into(),
                    None => "Did not start, or its supervisor was lost".into(),
                };
                let ranks = ranks.map(u32::to_string).join(",");
                let (noun, folded) =
                    (if ranks.contains(',') { "tasks" } else { "task" }, ranks.parse::<IndexSet>().unwrap_or_default());
                Srun.say(format!("error: {}: {noun} {folded}: {how}", part.node));
            }
        }
        worst
    }
}
