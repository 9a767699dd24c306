//! Starts an admin's script: as the agent's user, with nothing from the job's user but the job's description.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use berth_model::variables::{Variables, split_variable};
use berth_model::{Launch, StepId, printable};
use bstr::ByteSlice;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LAST_WORDS_BYTES: u64 = 200;

fn variables(Launch { job, step, part, cluster_name, .. }: &Launch, cluster_dir: &Path) -> Variables {
    let (part, mut variables) = (&step.parts[*part as usize], Variables::default());
    variables.set("PATH", format_args!("{PATH}:{}/bin", cluster_dir.display()));
    variables.set_path("BERTH_DIR", cluster_dir);
    variables.set("SLURMD_NODENAME", &part.node);
    if step.id != StepId::HEALTH_CHECK {
        variables.describe_job(job, cluster_name);
        variables.set("SLURM_SCRIPT_CONTEXT", format_args!("{}_slurmd", step.id.script_name().unwrap_or_default()));
        variables.set_path("SLURM_JOB_WORK_DIR", &job.spec.work_dir);
        variables.set("SLURM_JOB_GPUS", part.gpus);
        variables.set("CUDA_VISIBLE_DEVICES", part.gpus);
        variables.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
    if step.id == StepId::EPILOG {
        variables.set("SLURM_JOB_EXIT_CODE2", job.exit);
    }
    variables
}

pub fn spawn(launch: &Launch, cluster_dir: &Path, log: &Path) -> io::Result<Pid> {
    // The config no longer names the script that the job was waiting for.
    let path = launch.program.context.arguments.first().map_or(Path::new("true"), Path::new);
    let (log, mut command) = (File::create(log)?, Command::new(path));
    let variables = variables(launch, cluster_dir);
    command.env_clear().envs(variables.0.iter().filter_map(|variable| split_variable(variable.as_encoded_bytes())));
    command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    // SAFETY: the supervisor has one thread.
    unsafe {
        command.pre_exec(|| {
            umask(Mode::from_bits_truncate(0o022));
            Ok(SigSet::empty().thread_set_mask()?)
        })
    };
    let child = command.spawn().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    Ok(Pid::from_raw(child.id() as i32))
}

/// The last line that a script printed, which is the likeliest to say why it failed.
pub fn last_words(log: &Path) -> String {
    let mut tail = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_WORDS_BYTES)))?;
        file.take(LAST_WORDS_BYTES).read_to_end(&mut tail)
    });
    printable(&tail.trim_ascii().lines().next_back().unwrap_or_default().to_str_lossy()).to_string()
}
