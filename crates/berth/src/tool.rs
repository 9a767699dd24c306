//! What every Slurm command has in common.

use std::process::ExitCode;

use clap::{ArgMatches, Command};

/// Tools test `--version` for "slurm" and a number. This is the release whose behaviour berth follows.
pub const VERSION: &str = concat!("26.05.3 (berth ", env!("CARGO_PKG_VERSION"), ")");

/// A command that can be called through a link of its name.
pub struct Tool {
    pub name: &'static str,
    /// The source of its parser, `--help`, man page and completions.
    pub command: fn() -> Command,
    /// An error is printed as `NAME: error: ...`, and the exit status is 1.
    pub run: fn(&ArgMatches) -> anyhow::Result<ExitCode>,
}

impl Tool {
    /// Parses as getopt_long does: unique prefixes, and the last of a repeated option wins.
    pub fn parser(&self) -> Command {
        (self.command)()
            .name(self.name)
            .display_name("slurm")
            .version(VERSION)
            .infer_long_args(true)
            .args_override_self(true)
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
