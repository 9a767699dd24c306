//! The parent of one step's tasks on one node. It needs neither daemon, and keeps the time limit itself.

mod alarms;
mod family;
mod link;
mod relay;
mod script;
mod task;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};

use alarms::{Alarm, Alarms, STEP_LAG};
use berth_model::{Control, Ending, Exit, Launch, News, Order, StepId, StepOrder, StepReport, Usage};
use berth_proto::{Wire, pb};
use family::Family;
use link::Link;
use nix::poll::{PollFd, PollFlags, PollTimeout};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::waitpid;
use relay::{Relay, Wish};
use task::Tasks;
pub use task::create_output;

use crate::isolation::Cell;
use crate::spool::{Slot, Spool};

/// How long the tasks have to end by themselves before all their descendants are searched for.
const SEARCH_DELAY: Duration = Duration::from_millis(100);
/// How long a report waits in memory for the controller before it goes to the disk.
const SAVE_DELAY: Duration = Duration::from_secs(1);

struct Supervisor<'a> {
    launch: &'a Launch,
    tasks: Tasks<'a>,
    slot: &'a Slot<'a>,
    /// An admin's script has an empty one.
    cell: &'a Cell,
    earlier_oom_kills: u64,
    listener: UnixListener,
    children: SignalFd,
    agent: Link,
    relay: Option<Relay>,
    family: Family,
    alarms: Alarms,
    began: Instant,
    started: bool,
    suspended: bool,
    kills: u32,
    /// Why the tasks are being stopped.
    stopping: Option<Ending>,
    exit: Exit,
    report: Option<StepReport>,
    /// The report is on the controller's disk, or on this one.
    report_is_safe: bool,
}

pub fn run(cluster_dir: &Path, agent: UnixStream) -> io::Result<()> {
    let mut agent = Link::new(agent);
    let Order::Launch(launch) = Order::unpack(agent.wait_for::<pb::Order>()?).map_err(io::Error::other)? else {
        return Ok(());
    };
    let part = launch.step.parts.get(launch.part as usize).ok_or(io::ErrorKind::InvalidData)?;
    let spool = Spool::of(cluster_dir);
    let slot = spool.slot(&part.node, launch.job.key(launch.step.id));
    let listener = slot.claim()?;
    // Lets go of the launcher's socket and of the spool's lock.
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    // SAFETY: no handler is installed.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let signals = SigSet::from(Signal::SIGCHLD) | Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP;
    signals.thread_block()?;
    let cell = match launch.step.id.script_name() {
        Some(_) => Cell::default(),
        None => spool.slot(&part.node, launch.job.key(StepId::JOB)).cell()?,
    };
    let supervisor = Supervisor {
        launch: &launch,
        tasks: Tasks::new(&launch, &cell, cluster_dir, slot.script())?,
        slot: &slot,
        cell: &cell,
        earlier_oom_kills: cell.cgroup.oom_kills(),
        listener,
        children: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
        agent,
        relay: None,
        family: Family::default(),
        alarms: Alarms::new(&launch),
        began: Instant::now(),
        started: false,
        suspended: false,
        kills: 0,
        stopping: None,
        exit: Exit::default(),
        report: None,
        report_is_safe: false,
    };
    supervisor.run()
}

impl Supervisor<'_> {
    fn run(mut self) -> io::Result<()> {
        self.alarms.follow(self.launch.control);
        if self.launch.step.id == StepId::BATCH || self.is_script() {
            self.start(&pb::to_tasks::Start::default());
        } else {
            match Relay::connect(self.launch) {
                Ok(relay) => self.relay = Some(relay),
                Err(_) => self.stop(Ending::Terminated),
            }
        }
        loop {
            while let Some(order) = self.agent.take::<pb::Order>() {
                if let Ok(Order::Step(_, order)) = Order::unpack(order) {
                    self.obey(order);
                }
            }
            while let Some(wish) = self.relay.as_mut().and_then(Relay::take_wish) {
                match wish {
                    Wish::Start(start) => self.start(&start),
                    Wish::Signal(signal) => self.family.signal_groups(signal),
                    Wish::Terminate => self.stop(Ending::Terminated),
                }
            }
            while let Some(alarm) = self.alarms.take_due() {
                self.ring(alarm);
            }
            if self.report.is_none() && (self.started || self.stopping.is_some()) {
                self.reap();
            }
            let relayed = self.report.is_some() && self.relay.as_mut().is_none_or(Relay::finish);
            if relayed && self.report_is_safe {
                return Ok(());
            }
            self.wait()?;
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let mut watched = vec![
            PollFd::new(self.children.as_fd(), PollFlags::POLLIN),
            PollFd::new(self.listener.as_fd(), PollFlags::POLLIN),
        ];
        watched.extend(self.agent.interest());
        let first_of_relay = watched.len();
        watched.extend(self.relay.iter().flat_map(Relay::interests));
        let millis =
            |wait: Duration| PollTimeout::try_from(wait + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        match nix::poll::poll(&mut watched, self.alarms.time_to_next().map_or(PollTimeout::NONE, millis)) {
            Err(nix::Error::EINTR) => return Ok(()),
            polled => polled?,
        };
        let ready: Vec<bool> = watched.iter().map(|watched| watched.any().unwrap_or(true)).collect();
        // Anything but a child's end means that the machine is going down.
        if ready[0] && self.children.read_signal()?.is_some_and(|signal| signal.ssi_signo != Signal::SIGCHLD as u32) {
            self.stop(Ending::NodeFailed);
        }
        if ready[1] {
            self.agent = Link::new(self.listener.accept()?.0);
            self.send_report();
        } else if ready[2..first_of_relay].contains(&true) {
            self.agent.exchange();
        }
        if let Some(relay) = &mut self.relay {
            relay.exchange(&ready[first_of_relay..]);
        }
        Ok(())
    }

    fn start(&mut self, start: &pb::to_tasks::Start) {
        if std::mem::replace(&mut self.started, true) || self.stopping.is_some() {
            return;
        }
        let spawned = match self.is_script() {
            true => script::spawn(self.launch, self.tasks.cluster_dir, &self.slot.log())
                .map(|task| self.family.add(task, 0)),
            false => self.tasks.spawn(&mut self.family, self.relay.as_mut(), start),
        };
        if let Err(error) = spawned {
            self.tasks.note_failure(&format!("cannot start a task: {error}"));
            self.exit = Exit { code: 1, signal: 0 };
            self.stop(if self.family.has_tasks() { Ending::LaunchFailed } else { Ending::SetupFailed });
        }
    }

    fn obey(&mut self, order: StepOrder) {
        match order {
            StepOrder::Forget => self.report_is_safe = self.report.is_some(),
            StepOrder::Measure => self.agent.send::<pb::News>(&News::Usage(self.key(), family::usage_so_far()).pack()),
            // Only its own time limit stops an admin's script.
            _ if self.report.is_some() || self.is_script() => {}
            StepOrder::Signal(signal) => self.family.signal_groups(signal),
            StepOrder::SignalShell(signal) => self.family.signal_tasks(signal),
            StepOrder::Control(Control { terminate: true, .. }) if self.family.has_tasks() && self.is_below_batch() => {
                self.alarms.set(Alarm::Cancel, STEP_LAG.duration())
            }
            StepOrder::Control(Control { terminate: true, .. }) => self.stop(Ending::Terminated),
            StepOrder::Control(control) => {
                self.alarms.follow(control);
                if std::mem::replace(&mut self.suspended, control.suspended) != control.suspended {
                    self.family.signal_everyone(if control.suspended { Signal::SIGSTOP } else { Signal::SIGCONT });
                }
            }
        }
    }

    fn ring(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Warning(warning) if warning.batch => self.family.signal_tasks(warning.signal),
            Alarm::Warning(warning) => self.family.signal_groups(warning.signal),
            Alarm::JobLimit => self.stop(Ending::JobTimedOut),
            Alarm::StepLimit => self.stop(Ending::StepTimedOut),
            Alarm::Search if family::machine_is_swamped() => self.alarms.set(Alarm::Search, SEARCH_DELAY),
            Alarm::Cancel => self.stop(Ending::Terminated),
            Alarm::Search => self.family.terminate_strays(),
            Alarm::Stuck => {
                let cause = format!("a process on {} cannot be killed", self.tasks.node());
                let (ending, usage) = (self.stopping.unwrap_or(Ending::Exited), family::usage_of_the_dead());
                let report = StepReport {
                    key: self.key(),
                    ending,
                    exit: self.exit,
                    usage,
                    ran_for: self.began.elapsed().into(),
                    cause,
                };
                self.agent.send::<pb::News>(&News::Stuck(report).pack());
                // Again, in case no controller heard.
                self.alarms.set(Alarm::Stuck, self.launch.unkillable_after.duration());
            }
            Alarm::Kill => {
                self.family.signal_everyone(Signal::SIGKILL);
                // One may have been forked during the search.
                self.alarms.set(Alarm::Kill, SEARCH_DELAY * 2u32.pow(self.kills.min(8)));
                if self.kills == 0 {
                    self.alarms.set(Alarm::Stuck, self.launch.unkillable_after.duration());
                }
                self.kills += 1;
            }
            Alarm::Purge if self.cell.cgroup.kill() => self.alarms.set(Alarm::Purge, SEARCH_DELAY),
            Alarm::Purge => {}
            Alarm::Save => {
                self.report_is_safe |= self.report.as_ref().is_some_and(|report| self.slot.save_report(report).is_ok());
                self.alarms.set(Alarm::Save, SAVE_DELAY);
            }
        }
    }

    /// TERM now, and KILL after `kill_wait`.
    fn stop(&mut self, why: Ending) {
        if self.stopping.is_some()
            || self.report.is_some()
            || self.started && !self.family.has_tasks() && why != Ending::SetupFailed
        {
            return;
        }
        self.stopping = Some(why);
        self.family.signal_groups(Signal::SIGTERM as i32);
        self.family.signal_groups(Signal::SIGCONT as i32);
        self.alarms.clear();
        self.alarms.set(Alarm::Search, SEARCH_DELAY);
        self.alarms.set(Alarm::Kill, self.launch.kill_wait.duration());
        self.alarms.set_purge(self.launch);

        let (job, step, node) = (self.launch.job.id, self.launch.step.id, self.tasks.node());
        let cause = if matches!(why, Ending::JobTimedOut | Ending::StepTimedOut) { " DUE TO TIME LIMIT" } else { "" };
        match &mut self.relay {
            _ if matches!(why, Ending::LaunchFailed | Ending::SetupFailed) => {}
            Some(relay) => relay.notify(format!("*** STEP {job}.{step} ON {node} CANCELLED{cause} ***")),
            None if self.started && step == StepId::BATCH => {
                let _ = self.tasks.append_to_errors(&format!("*** JOB {job} ON {node} CANCELLED{cause} ***"));
            }
            None => {}
        }
    }

    fn reap(&mut self) {
        let had_tasks = self.family.has_tasks();
        let (exits, anyone_left) = self.family.reap();
        for (rank, exit) in exits {
            self.exit = self.exit.worst(exit);
            self.relay.iter_mut().for_each(|relay| relay.exited(rank, exit));
        }
        if anyone_left {
            // What the tasks leave behind is killed at once, unless it is already using its time to clean up.
            if had_tasks && !self.family.has_tasks() && self.stopping.is_none() {
                self.alarms.clear();
                self.alarms.set(Alarm::Kill, Duration::ZERO);
                self.alarms.set_purge(self.launch);
            }
            return;
        }
        let usage = family::usage_of_the_dead();
        let (ending, cause) = self.verdict(usage);
        if let Some(relay) = self.relay.as_mut().filter(|_| !cause.is_empty()) {
            relay.notify(cause.clone());
        }
        let (key, ran_for) = (self.key(), self.began.elapsed().into());
        self.report = Some(StepReport { key, ending, exit: self.exit, usage, ran_for, cause });
        self.send_report();
        self.alarms.clear();
        self.alarms.set(Alarm::Save, if self.agent.is_open() { SAVE_DELAY } else { Duration::ZERO });
    }

    /// How the step ended and why, once all its processes are gone.
    fn verdict(&self, usage: Usage) -> (Ending, String) {
        let (failure, is_batch) = (self.tasks.failure(), self.launch.step.id == StepId::BATCH);
        // The count is the whole job's, so a step that succeeded was not the victim.
        let may_be_victim = self.stopping.is_none() && (is_batch || !self.exit.is_success());
        if !failure.is_empty() {
            (self.stopping.filter(|&why| why == Ending::SetupFailed).unwrap_or(Ending::LaunchFailed), failure)
        } else if self.stopping == Some(Ending::NodeFailed) {
            (Ending::NodeFailed, format!("its supervisor on {} was told to stop", self.tasks.node()))
        } else if may_be_victim && self.cell.cgroup.oom_kills() > self.earlier_oom_kills {
            let cause = self.cell.describe_oom(self.tasks.node(), usage.max_rss_kib);
            if is_batch {
                let notice = format!("job {}: {cause}. Raise --mem", self.launch.job.id);
                // The notice must be there by the time that the job is seen to end.
                let _ = self.tasks.append_to_errors(&notice).map(|writer| waitpid(writer, None));
            }
            (Ending::OutOfMemory, cause)
        } else {
            let cause = if self.is_script() { script::last_words(&self.slot.log()) } else { String::new() };
            (self.stopping.unwrap_or(Ending::Exited), cause)
        }
    }

    fn is_below_batch(&self) -> bool {
        self.launch.job.spec.batch.is_some() && self.launch.step.id != StepId::BATCH
    }

    fn is_script(&self) -> bool {
        self.launch.step.id.script_name().is_some()
    }

    fn send_report(&mut self) {
        if let Some(report) = self.report.clone() {
            self.agent.send::<pb::News>(&News::Ended(report).pack());
        }
    }

    fn key(&self) -> berth_model::StepKey {
        self.launch.job.key(self.launch.step.id)
    }
}
