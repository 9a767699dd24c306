//! The one executable. It acts as the Slurm command that it is called by, or as `berth`.

mod admin;
mod clock;
mod connection;
mod daemons;
mod launch;
mod listing;
mod manuals;
mod simulate;
mod spelling;
mod tool;
mod up;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use berth_model::{counted, printable};
use clap::{Command, CommandFactory, Parser, Subcommand};
use launch::Launcher;
use nix::sys::signal::{SigHandler, Signal};
use tool::Tool;

/// A batch scheduler for CPU and GPU clusters that speaks Slurm's commands
#[derive(Parser)]
#[command(name = "berth", version)]
enum Berth {
    /// Run a controller and an agent on this machine
    Up(up::Options),
    /// Run the controller
    Controller(daemons::Common),
    /// Run the agent of this machine's node
    Agent(daemons::AgentOptions),
    /// Make this machine the head of a cluster that others can join
    Init(admin::Place),
    /// Print a token with which nodes can join
    Token(admin::TokenOptions),
    /// Enrol this machine as a node
    Join(admin::JoinOptions),
    /// Shut a node out until it joins again
    Revoke { node: String },
    /// Back up or restore the controller's state
    #[command(subcommand)]
    State(admin::StateCommand),
    /// Make links named sbatch, squeue and so on in a directory
    Links { dir: PathBuf },
    /// Work with a config file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Replay a workload through the scheduler in virtual time
    Simulate(simulate::Options),
    /// Write man pages and shell completions under a directory, such as /usr/local/share
    Manuals { dir: PathBuf },
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Say whether a config file is valid, and if not, where and why
    Check { file: PathBuf },
}

/// The commands that go by Slurm's names.
fn slurm_commands() -> impl Iterator<Item = Command> {
    Launcher::ALL.into_iter().map(Launcher::command).chain(listing::TOOLS.iter().map(Tool::parser))
}

/// For help and manuals. A command that is called is parsed without building the others.
fn whole_command() -> Command {
    Berth::command().subcommands(listing::EXTRAS.iter().map(Tool::parser)).subcommands(slurm_commands())
}

fn run_tool(tool: &Tool, arguments: &[OsString]) -> anyhow::Result<ExitCode> {
    // SAFETY: no handler is installed. A listing whose reader has gone ends quietly.
    unsafe { nix::sys::signal::signal(Signal::SIGPIPE, SigHandler::SigDfl) }?;
    match tool.parser().bin_name(tool.name).try_get_matches_from(arguments) {
        Ok(matches) => (tool.run)(&matches),
        Err(error) if error.use_stderr() => {
            eprint!("{}: {error}", tool.name);
            Ok(ExitCode::FAILURE)
        }
        Err(help) => help.print().map(|()| ExitCode::SUCCESS).map_err(Into::into),
    }
}

fn run_berth(arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    match <Berth as clap::FromArgMatches>::from_arg_matches(&whole_command().get_matches_from(arguments))? {
        Berth::Up(options) => return up::run(options),
        Berth::Controller(options) => daemons::controller(options)?,
        Berth::Agent(options) => daemons::agent(options)?,
        Berth::Init(place) => admin::init(place)?,
        Berth::Token(options) => admin::token(options)?,
        Berth::Join(options) => admin::join(options)?,
        Berth::Revoke { node } => admin::revoke(node)?,
        Berth::State(command) => admin::state(command)?,
        Berth::Links { dir } => manuals::make_links(&dir)?,
        Berth::Manuals { dir } => manuals::write(&dir)?,
        Berth::Simulate(options) => simulate::run(options)?,
        Berth::Config(ConfigCommand::Check { file }) => {
            let config = berth_config::load(&file)?;
            let (nodes, partitions) =
                (counted(config.nodes.len(), "node"), counted(config.partitions.len(), "partition"));
            println!("{} is valid: {nodes} declared, {partitions}", file.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the command that the first argument names, if there is one.
fn run_named(arguments: &[OsString]) -> Option<(&str, anyhow::Result<ExitCode>)> {
    let name = Path::new(arguments.first()?).file_name()?.to_str()?;
    if let Some(launcher) = Launcher::ALL.into_iter().find(|launcher| launcher.name() == name) {
        return Some((name, launcher.run(&arguments[1..])));
    }
    let tool = listing::TOOLS.iter().chain(listing::EXTRAS).find(|tool| tool.name == name)?;
    Some((name, run_tool(tool, arguments)))
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let (name, result) = match &arguments[..] {
        [own, command, dir] if own == "berth" && command == berth_agent::LAUNCHER_COMMAND => {
            ("berth", berth_agent::serve_launches(dir.into()).map(|()| ExitCode::SUCCESS).map_err(Into::into))
        }
        [own, command, dir, address, pin] if own == "berth" && command == berth_agent::tunnel::COMMAND => {
            let served = tool::block_on(berth_agent::tunnel::serve(
                dir.as_ref(),
                &address.to_string_lossy(),
                &pin.to_string_lossy(),
            ));
            ("berth", served.map(|()| ExitCode::SUCCESS))
        }
        _ => run_named(&arguments)
            .or_else(|| run_named(arguments.get(1..)?))
            .unwrap_or_else(|| ("berth", run_berth(arguments.clone()))),
    };
    result.unwrap_or_else(|error| {
        eprintln!("{name}: error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
