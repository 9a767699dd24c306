//! Starts tasks. Whatever a user named is opened only after the process has become that user.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use berth_model::variables::{Variables, split_variable};
use berth_model::{Launch, StepId, StepPart, file_pattern, printable};
use berth_proto::pb;
use bstr::ByteSlice;
use itertools::Itertools;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, ForkResult};

use super::family::Family;
use super::relay::Relay;
use crate::isolation::{Cell, Cgroup};

pub struct Tasks<'a> {
    launch: &'a Launch,
    part: &'a StepPart,
    cell: &'a Cell,
    pub cluster_dir: &'a Path,
    script: PathBuf,
    /// A task that cannot start writes a line here.
    failures: (File, File),
}

/// The task's ends of its pipes or its terminal: input, output and error.
type Streams = [Option<OwnedFd>; 3];

/// The child is told whether it got into the cgroup.
fn fork(cgroup: &Cgroup, child: impl FnOnce(anyhow::Result<()>) -> i32) -> io::Result<unistd::Pid> {
    // SAFETY: the supervisor has one thread, and buffers no output.
    match unsafe { cgroup.fork() }? {
        (ForkResult::Parent { child }, _) => Ok(child),
        (ForkResult::Child, entered) => unsafe { libc::_exit(child(entered)) },
    }
}

/// Makes a missing directory too. Every write goes to the end, so that several writers do not overwrite one another.
pub fn create_output(path: &Path, append: bool) -> anyhow::Result<File> {
    let flags = libc::O_APPEND | if append { 0 } else { libc::O_TRUNC };
    let open = || File::options().write(true).create(true).custom_flags(flags).open(path);
    let opened = open().or_else(|error| match path.parent() {
        Some(parent) if error.kind() == io::ErrorKind::NotFound => fs::create_dir_all(parent).and_then(|()| open()),
        _ => Err(error),
    });
    opened.with_context(|| format!("cannot write to {}", path.display()))
}

impl<'a> Tasks<'a> {
    pub fn new(launch: &'a Launch, cell: &'a Cell, cluster_dir: &'a Path, script: PathBuf) -> io::Result<Self> {
        let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        Ok(Self {
            launch,
            part: &launch.step.parts[launch.part as usize],
            cell,
            cluster_dir,
            script,
            failures: (reader.into(), writer.into()),
        })
    }

    pub fn node(&self) -> &str {
        &self.part.node
    }

    pub fn spawn(
        &self,
        family: &mut Family,
        mut relay: Option<&mut Relay>,
        start: &pb::to_tasks::Start,
    ) -> io::Result<()> {
        if self.is_batch() {
            let mut script = File::options().write(true).create(true).truncate(true).mode(0o700).open(&self.script)?;
            script.write_all(&self.launch.script)?;
            std::os::unix::fs::fchown(script, Some(self.launch.job.spec.user.uid.0), None)?;
        }
        for (index, &rank) in self.part.ranks.iter().enumerate() {
            let streams =
                relay.as_deref_mut().map(|relay| self.connect(relay, rank, start)).transpose()?.unwrap_or_default();
            let become_task = |entered: anyhow::Result<()>| {
                let Err(error) = entered.and_then(|()| self.become_task(index, rank, streams));
                let cause = format!("{error:#}");
                self.note_failure(&cause);
                if self.is_batch() {
                    let _ = writeln!(io::stderr(), "berth: error: {}", printable(&cause));
                }
                // As in Slurm, a program that is missing gives 2.
                error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error).unwrap_or(1)
            };
            family.add(fork(&self.cell.cgroup, become_task)?, rank);
        }
        Ok(())
    }

    pub fn note_failure(&self, cause: &str) {
        let _ = (&self.failures.1).write(format!("{cause:.1000}\0").as_bytes());
    }

    /// Why tasks could not start, or nothing.
    pub fn failure(&self) -> String {
        let mut causes = Vec::new();
        let _ = (&self.failures.0).read_to_end(&mut causes);
        causes.split(|&byte| byte == 0).next().unwrap_or_default().to_str_lossy().into()
    }

    /// For a batch job. Gives the process that writes it.
    pub fn append_to_errors(&self, notice: &str) -> io::Result<unistd::Pid> {
        let append = || -> anyhow::Result<()> {
            self.become_user()?;
            let [_, _, path] = file_pattern::batch_files(&self.launch.job);
            let mut file = File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            Ok(file.write_all(format!("berth: error: {notice}\n").as_bytes())?)
        };
        fork(&Cgroup::default(), |_| append().is_err().into())
    }

    fn is_batch(&self) -> bool {
        self.launch.step.id == StepId::BATCH
    }

    fn has_terminal(&self, rank: u32) -> bool {
        self.launch.program.terminal && rank == 0
    }

    fn connect(&self, relay: &mut Relay, rank: u32, start: &pb::to_tasks::Start) -> io::Result<Streams> {
        let (files, mut streams) = (&self.launch.program.streams, Streams::default());
        if self.has_terminal(rank) {
            let terminal = nix::pty::openpty(None, None)?;
            for end in [&terminal.master, &terminal.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            }
            std::os::unix::fs::fchown(&terminal.slave, Some(self.launch.job.spec.user.uid.0), None)?;
            relay.add_terminal(terminal.master, rank, start.size.unwrap_or_default())?;
            return Ok([Some(terminal.slave.try_clone()?), Some(terminal.slave.try_clone()?), Some(terminal.slave)]);
        }
        let pipe = || {
            let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC)?;
            // Or the task could not open it again as /dev/stdout.
            std::os::unix::fs::fchown(&reader, Some(self.launch.job.spec.user.uid.0), None).map(|()| (reader, writer))
        };
        if start.readers.contains(&rank) {
            let (reader, writer) = pipe()?;
            relay.add_sink(writer)?;
            streams[0] = Some(reader);
        }
        for (index, file) in [(1, &files.output), (2, &files.error)] {
            if file.is_none() {
                let (reader, writer) = pipe()?;
                relay.add_source(reader, rank, index == 2)?;
                streams[index] = Some(writer);
            }
        }
        Ok(streams)
    }

    fn become_user(&self) -> anyhow::Result<()> {
        let user = &self.launch.job.spec.user;
        if unistd::geteuid().is_root() {
            unistd::setgroups(&self.launch.groups.iter().map(|&group| group.into()).collect_vec())?;
            unistd::setgid(user.gid.into())?;
        }
        unistd::setuid(user.uid.0.into()).with_context(|| format!("cannot become {}: run the agent as root", user.name))
    }

    fn become_task(&self, index: usize, rank: u32, streams: Streams) -> anyhow::Result<Infallible> {
        let (job, program) = (&self.launch.job, &self.launch.program);
        unistd::setsid()?;
        SigSet::empty().thread_set_mask()?;
        let one_thread_per_core = job.spec.request.one_thread_per_core || program.request.one_thread_per_core;
        self.cell.set_affinity(one_thread_per_core).context("cannot move to the job's cores")?;
        self.become_user()?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(program.context.umask));
        let work_dir = if self.is_batch() { &job.spec.work_dir } else { &program.work_dir };
        std::env::set_current_dir(work_dir)
            .with_context(|| format!("cannot enter the directory {}", work_dir.display()))?;
        self.redirect(rank, streams)?;
        if self.has_terminal(rank) {
            // SAFETY: this request takes no pointer.
            nix::Error::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
        }

        let words = self.command_line();
        let name = words.first().context("there is no program to run")?;
        let mut command = Command::new(name);
        command.args(&words[1..]).env_clear();
        if program.context.login_environment {
            command.envs(self.login_environment()?.split_str("\0").skip(1).filter_map(split_variable));
        }
        let own = self.variables(index, rank, work_dir);
        command.envs(
            program.context.environment.iter().chain(&own.0).filter_map(|variable| split_variable(variable.as_bytes())),
        );
        for (resource, limit) in
            program.context.limits.iter().filter_map(|limit| Some((crate::resource(&limit.name)?, limit)))
        {
            let (soft, hard) = getrlimit(resource)?;
            // RDMA needs what the node allows, and a login shell's limit is seldom enough.
            if (resource, soft) != (Resource::RLIMIT_MEMLOCK, RLIM_INFINITY) {
                setrlimit(resource, limit.soft.min(hard), hard)?;
            }
        }
        let kind = if self.is_batch() { "the script's interpreter " } else { "" };
        Err(command.exec()).with_context(|| format!("cannot run {kind}{}", name.display()))
    }

    fn redirect(&self, rank: u32, mut streams: Streams) -> anyhow::Result<()> {
        let Launch { job, step, program, part, .. } = self.launch;
        let task = file_pattern::Task { job, step: step.id, node: self.node(), node_index: *part as usize, rank };
        let files = &program.streams;
        let [input, output, error] = match self.is_batch() {
            true => file_pattern::batch_files(job).map(Some),
            false => {
                [&files.input, &files.output, &files.error].map(|file| Some(file_pattern::expand(file.as_ref()?, task)))
            }
        };
        let append = files.append.unwrap_or(job.appends());
        if let Some(path) = &output {
            streams[1] = Some(create_output(path, append)?.into());
        }
        if let Some(path) = &error {
            streams[2] = Some(create_output(path, append || error == output)?.into());
        }
        streams[1].iter().try_for_each(unistd::dup2_stdout)?;
        streams[2].iter().try_for_each(unistd::dup2_stderr)?;
        if let Some(path) = input {
            streams[0] = Some(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?.into());
        }
        Ok(streams[0].iter().try_for_each(unistd::dup2_stdin)?)
    }

    /// A script is given to its interpreter as the kernel would, but the spool need not allow execution.
    fn command_line(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        if self.is_batch() {
            let line = self.launch.script.lines().next().unwrap_or_default().trim_start_with(|c| "#! \t".contains(c));
            let parts =
                line.splitn(2, u8::is_ascii_whitespace).map(|part| part.trim_ascii()).filter(|part| !part.is_empty());
            words = parts.map(|part| OsStr::from_bytes(part).into()).chain([self.script.clone().into()]).collect_vec();
        }
        words.extend(self.launch.program.context.arguments.iter().cloned());
        words
    }

    fn variables(&self, index: usize, rank: u32, work_dir: &Path) -> Variables {
        let Launch { job, components, step, part, cluster_name, program, .. } = self.launch;
        let mut variables = Variables::default();
        variables.describe_job(job, cluster_name);
        variables.describe_components(components.iter().map(|job| &**job), cluster_name);
        variables.describe_request(&program.request);
        variables.0.extend(
            program
                .context
                .environment
                .iter()
                .filter(|variable| variable.as_bytes().starts_with(b"SLURM_JOB_NAME="))
                .cloned(),
        );
        variables.describe_step(job, step, *part as usize);
        let own_gpus = |each: u32| self.part.gpus.iter().skip(index * each as usize).take(each as usize).collect();
        let of_job = job.shares().iter().find(|share| share.node == self.part.node).map(|share| share.gpus);
        let shared_gpu = |tasks: u32| {
            self.part.gpus.iter().collect_vec().into_iter().cycle().nth(index / tasks as usize).into_iter().collect()
        };
        let visible = program
            .gpus_per_task
            .map(own_gpus)
            .or(program.request.tasks_per_gpu.map(shared_gpu))
            .unwrap_or(self.part.gpus);
        variables.describe_task(rank, index, self.cell.cuda_ordinals(visible, of_job.unwrap_or_default()));
        variables.set("SLURM_TASK_PID", std::process::id());
        variables.set_path("PWD", work_dir);
        variables.set_path("BERTH_DIR", self.cluster_dir);
        let chosen =
            program.context.environment.iter().rev().find_map(|variable| variable.as_bytes().strip_prefix(b"TMPDIR="));
        if !chosen.is_some_and(|chosen| Cell::gives_way_to(OsStr::from_bytes(chosen).as_ref())) {
            variables.set("TMPDIR", &self.cell.tmp_dir);
        }
        variables
    }

    /// Each variable that the user's login shell sets, after a NUL, with berth's commands on its PATH.
    fn login_environment(&self) -> anyhow::Result<Vec<u8>> {
        let account = unistd::User::from_uid(unistd::getuid())?;
        let (home, shell) = account.map_or(("/".into(), "/bin/sh".into()), |account| (account.dir, account.shell));
        let name = &self.launch.job.spec.user.name;
        let read = |shell: &Path| {
            let mut login = Command::new(shell);
            login.args(["-c", r"/usr/bin/printf '\0'; /usr/bin/env -0"]).env_clear().stdin(Stdio::null());
            login
                .env("HOME", &home)
                .env("SHELL", shell)
                .env("USER", name)
                .env("LOGNAME", name)
                .env("PATH", "/usr/local/bin:/usr/bin:/bin");
            login
                .arg0(format!("-{}", shell.file_name().unwrap_or_default().display()))
                .output()
                .ok()
                .filter(|output| output.status.success())
        };
        // An account may have a shell that only refuses logins.
        let printed =
            read(&shell).or_else(|| read(Path::new("/bin/sh"))).context("cannot read the login environment")?.stdout;
        let links = self.cluster_dir.join("bin");
        Ok(printed.replacen("\0PATH=", [b"\0PATH=", links.as_os_str().as_bytes(), b":"].concat(), 1))
    }
}
