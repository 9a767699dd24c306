//! The commands that start work: sbatch, srun and salloc.

mod allocation;
pub mod child;
mod context;
mod options;
mod salloc;
mod sbatch;
mod script;
mod srun;
mod submission;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use berth_model::printable;

use crate::tool::{VERSION, block_on};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    Sbatch,
    Srun,
    Salloc,
}

impl Launcher {
    pub const ALL: [Self; 3] = [Self::Sbatch, Self::Srun, Self::Salloc];

    pub fn name(self) -> &'static str {
        ["sbatch", "srun", "salloc"][self as usize]
    }

    /// For help, man pages and completions.
    pub fn command(self) -> clap::Command {
        let (about, operands) = match self {
            Self::Sbatch => {
                ("Submit a script to run later", "The script and its arguments. Without one, standard input is read")
            }
            Self::Srun => {
                ("Run a command as tasks, in a new job or in the one that srun is in", "The command and its arguments")
            }
            Self::Salloc => {
                ("Get resources, and hold them while a command runs here", "The command [default: your shell]")
            }
        };
        let operands = clap::Arg::new("COMMAND").help(operands).num_args(0..).value_hint(clap::ValueHint::AnyPath);
        let command = clap::Command::new(self.name()).about(about).version(VERSION).arg(operands);
        command.disable_help_flag(true).disable_version_flag(true).args(options::arguments(self))
    }

    pub fn run(self, arguments: &[OsString]) -> anyhow::Result<ExitCode> {
        let line = options::CommandLine::parse(self, arguments)?;
        if line.has("help") {
            let _ = self.command().print_help();
        } else if line.has("version") {
            let _ = writeln!(std::io::stdout(), "slurm {VERSION}");
        } else {
            let status = match self {
                Self::Sbatch => block_on(sbatch::run(line)),
                Self::Srun => block_on(srun::run(line)),
                Self::Salloc => block_on(salloc::run(line)),
            };
            return status.map(ExitCode::from);
        }
        Ok(ExitCode::SUCCESS)
    }

    fn say(self, message: impl std::fmt::Display) {
        // A terminal in raw mode does not return the cursor by itself.
        let raw = nix::sys::termios::tcgetattr(std::io::stderr())
            .is_ok_and(|modes| !modes.output_flags.contains(nix::sys::termios::OutputFlags::OPOST));
        let line = format!("{}: {}{}\n", self.name(), printable(&message.to_string()), if raw { "\r" } else { "" });
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
