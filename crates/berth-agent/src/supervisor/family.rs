//! The supervisor's descendants. It is a subreaper, so none can leave, even by setsid or a double fork.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use berth_model::{Exit, Span, Usage};
use itertools::Itertools;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use procfs::process::Stat;

#[derive(Default)]
pub struct Family {
    /// The tasks that have not been reaped, with their ranks. Each leads a process group.
    tasks: Vec<(Pid, u32)>,
    /// The groups that last got a signal.
    signalled: Vec<Pid>,
}

/// Reads all of /proc, so it is kept off the path of a job that ends by itself.
fn descendants() -> Vec<Stat> {
    let processes =
        procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    let mut by_parent = processes.into_group_map_by(|stat| stat.ppid);
    let (mut found, mut next) = (by_parent.remove(&(std::process::id() as i32)).unwrap_or_default(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(by_parent.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// When thousands of jobs are cancelled at once, each is slow to die, and a search by each would stop them all.
pub fn machine_is_swamped() -> bool {
    let cpus = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as u32;
    <procfs::LoadAverage as procfs::Current>::current().is_ok_and(|load| load.cur > 2 * cpus + 16)
}

pub fn usage_of_the_dead() -> Usage {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or(Usage::default(), |usage| Usage {
        user_time: Span(usage.user_time().num_milliseconds()),
        system_time: Span(usage.system_time().num_milliseconds()),
        max_rss_kib: usage.max_rss() as u64,
    })
}

pub fn usage_so_far() -> Usage {
    let span = |ticks: u64| Span((ticks * 1000 / procfs::ticks_per_second()) as i64);
    let mut usage = usage_of_the_dead();
    for stat in descendants() {
        let peak = procfs::process::Process::new(stat.pid)
            .and_then(|process| process.status())
            .ok()
            .and_then(|status| status.vmhwm);
        let (user, system) = (stat.utime + stat.cutime as u64, stat.stime + stat.cstime as u64);
        usage.add(Usage { user_time: span(user), system_time: span(system), max_rss_kib: peak.unwrap_or(0) });
    }
    usage
}

/// By number, because nix has no names for the real-time signals.
fn send(target: i32, signal: i32) -> bool {
    // SAFETY: kill has no memory effects.
    unsafe { libc::kill(target, signal) == 0 }
}

impl Family {
    pub fn add(&mut self, task: Pid, rank: u32) {
        self.tasks.push((task, rank));
    }

    pub fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }

    pub fn signal_tasks(&self, signal: i32) {
        for (task, _) in &self.tasks {
            send(task.as_raw(), signal);
        }
    }

    pub fn signal_groups(&mut self, signal: i32) {
        self.signalled = self.tasks.iter().map(|(task, _)| *task).collect();
        for task in &self.signalled {
            // A task that has only just been forked has no group yet.
            let _ = send(-task.as_raw(), signal) || send(task.as_raw(), signal);
        }
    }

    pub fn signal_everyone(&self, signal: Signal) {
        for stat in descendants() {
            let _ = kill(Pid::from_raw(stat.pid), signal);
        }
    }

    /// Sends TERM to those that `signal_groups` missed.
    pub fn terminate_strays(&self) {
        for stat in descendants().into_iter().filter(|stat| !self.signalled.contains(&Pid::from_raw(stat.pgrp))) {
            let _ = [Signal::SIGTERM, Signal::SIGCONT].map(|signal| kill(Pid::from_raw(stat.pid), signal));
        }
    }

    /// The ranks that have ended and how, and whether any descendant is left.
    pub fn reap(&mut self) -> (Vec<(u32, Exit)>, bool) {
        let mut exits = Vec::new();
        loop {
            let mut status = 0;
            // SAFETY: `status` outlives the call. nix would fail on a real-time signal after reaping.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) } {
                pid @ 1.. => {
                    let ended = self.tasks.extract_if(.., |(task, _)| task.as_raw() == pid);
                    exits.extend(ended.map(|(_, rank)| (rank, ExitStatus::from_raw(status).into())));
                }
                none => return (exits, none == 0),
            }
        }
    }
}
