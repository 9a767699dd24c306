//! The parts of a command line that these commands share.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use berth_model::{JobRef, JobState, Refusal, Timestamp, Uid, hostlist, invalid, require, split_list, suggestion};
use berth_proto::Client;
use clap::{Arg, ArgAction, ArgMatches, Command, Parser};
use itertools::Itertools;

use super::columns::Columns;
use super::field::Record;
use crate::tool::{self, Tool};
use crate::{clock, connection, spelling};

pub type Output = BufWriter<StdoutLock<'static>>;

pub trait Run: Parser {
    /// Slurm's options that berth lacks, each as `--long` or `-s/--long`.
    const LACKING: &str = "";

    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode>;
}

pub const fn tool<T: Run>(name: &'static str) -> Tool {
    Tool { name, command: command::<T>, run: run::<T> }
}

fn command<T: Run>() -> Command {
    let lacking = |option: &'static str| {
        let (short, long) = option.split_once("--").unwrap_or_default();
        Arg::new(option).short(short.chars().nth(1)).long(long).num_args(0..=1).hide(true)
    };
    let command = T::command().args(T::LACKING.split_whitespace().map(lacking));
    let short = command.get_arguments().all(|arg| arg.get_short() != Some('h')).then_some('h');
    let help = Arg::new("help").short(short).long("help").alias("usage").action(ArgAction::Help).help("Print help");
    command.disable_help_flag(true).arg(help)
}

fn run<T: Run>(matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    if let Some(option) = T::LACKING.split_whitespace().find(|option| matches.contains_id(option)) {
        bail!("berth does not implement {option}");
    }
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let status = tool::block_on(T::from_arg_matches(matches)?.run(&mut out))?;
    out.flush()?;
    Ok(status)
}

#[derive(clap::Args)]
pub struct Target {
    /// This cluster's name, or "all"
    #[arg(short = 'M', long, value_name = "NAME")]
    pub clusters: Option<String>,
    /// Changes nothing: there is one cluster
    #[arg(long, aliases = ["federation", "sibling"])]
    local: bool,
}

impl Target {
    pub async fn connect(&self) -> Result<Client, Refusal> {
        let mut client = connection::connect().await?;
        if let Some(list) = self.clusters.as_ref().filter(|list| *list != "all") {
            let name = client.cluster().await?.name;
            require!(split_list(list).all(|other| other == name), "no cluster {list:?} is known here, only {name:?}");
        }
        Ok(client)
    }
}

/// What squeue and sinfo take alike.
#[derive(clap::Args)]
pub struct TableOptions {
    /// Columns as %[.][WIDTH]LETTER within any text, or %all. The dot aligns right
    #[arg(short = 'o', long, allow_hyphen_values = true, overrides_with = "fields")]
    pub format: Option<String>,
    /// Columns as NAME[:[.][WIDTH][SUFFIX]] between commas
    #[arg(short = 'O', long = "Format")]
    pub fields: Option<String>,
    /// List the letters and names of the fields
    #[arg(long, alias = "helpFormat")]
    pub helpformat: bool,
    /// Letters or names of fields between commas. A - before one reverses it
    #[arg(short = 'S', long, value_name = "FIELDS", allow_hyphen_values = true)]
    pub sort: Option<String>,
    /// Print no header
    #[arg(short = 'h', long)]
    pub noheader: bool,
    /// Show more columns
    #[arg(short, long)]
    pub long: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print again after this many seconds, until interrupted
    #[arg(short, long, value_name = "SECONDS", value_parser = spelling::count)]
    iterate: Option<u32>,
    /// Leave sizes in the units they are kept in: 2048M, not 2G
    #[arg(long)]
    pub noconvert: bool,
    /// Changes nothing: no partition is hidden
    #[arg(short, long, alias = "hide")]
    all: bool,
    /// Print the time above the table
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    pub target: Target,
}

impl TableOptions {
    /// Lets variables choose the columns, if no option does.
    pub fn read_formats(&mut self, lettered: &str, named: &str) {
        if self.format.is_none() && self.fields.is_none() && !self.long {
            (self.format, self.fields) = (variable(lettered), variable(named));
        }
    }

    pub fn columns<R: Record>(&self, default: &str) -> Result<Columns<R>, Refusal> {
        match (&self.format, &self.fields) {
            (None, Some(names)) => Columns::named(names),
            (letters, _) => Columns::lettered(letters.as_deref().unwrap_or(default)),
        }
    }

    /// Prints the lines that come before the header.
    pub fn introduce(&self, out: &mut Output, cluster: &str) -> io::Result<()> {
        if !self.noheader && (self.long || self.verbose > 0 || self.iterate.is_some()) {
            writeln!(out, "{}", date(clock::now()))?;
        }
        if !self.noheader && self.target.clusters.is_some() {
            writeln!(out, "CLUSTER: {cluster}")?;
        }
        Ok(())
    }

    /// Prints once, or as often as --iterate says.
    pub async fn repeat(
        &self,
        out: &mut Output,
        mut print: impl AsyncFnMut(&mut Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        loop {
            print(out).await?;
            let Some(seconds) = self.iterate else { return Ok(ExitCode::SUCCESS) };
            writeln!(out)?;
            out.flush()?;
            tokio::time::sleep(Duration::from_secs(seconds.into())).await;
        }
    }
}

pub fn date(time: Timestamp) -> String {
    clock::local(time).strftime("%a %b %d %H:%M:%S %Y").to_string()
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Fills the options that were not given from their variables.
pub fn read_variables<const N: usize>(options: [(&str, &mut Option<String>); N]) {
    for (name, option) in options {
        *option = option.take().or_else(|| variable(name));
    }
}

pub fn own_uid() -> Uid {
    Uid(nix::unistd::getuid().as_raw())
}

/// Joins the items of some lists. An empty list is refused, since as a filter it would select everything.
fn items<'a, T>(
    lists: impl IntoIterator<Item = &'a String>,
    parse: impl Fn(&str) -> Result<Vec<T>, Refusal>,
) -> Result<Vec<T>, Refusal> {
    let checked = |list: &String| {
        let items = parse(list)?;
        if items.is_empty() { Err(invalid!("{list:?} is an empty list: name at least one item")) } else { Ok(items) }
    };
    lists.into_iter().map(checked).flatten_ok().collect()
}

/// Items between commas, which may hold spaces.
pub fn words<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>, Refusal> {
    items(lists, |list| Ok(list.split(',').filter(|word| !word.is_empty()).map_into().collect()))
}

pub fn job_refs<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Vec<JobRef>, Refusal> {
    items(lists, |list| split_list(list).map(str::parse).collect())
}

pub fn users<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Vec<Uid>, Refusal> {
    items(lists, |list| split_list(list).map(spelling::user).collect())
}

pub fn hosts<'a>(lists: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>, Refusal> {
    items(lists, hostlist::expand)
}

/// States by name or code. Slurm's other states are understood, and no job is in them.
pub fn states(list: &String) -> Result<Vec<JobState>, Refusal> {
    const NEVER_ENTERED: &str = "BF BOOT_FAIL CF CONFIGURING OOM OUT_OF_MEMORY PR PREEMPTED RD RESV_DEL_HOLD RF \
        REQUEUE_FED RH REQUEUE_HOLD RS RESIZING RV REVOKED SI SIGNALING SE SPECIAL_EXIT SO STAGE_OUT ST STOPPED";
    let entered = |word: &&String| !NEVER_ENTERED.split(' ').any(|other| other.eq_ignore_ascii_case(word));
    words([list])?.iter().filter(entered).map(|word| JobState::parse(word.trim())).collect()
}

pub fn abbreviates(word: &str, name: &str) -> bool {
    !word.is_empty() && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// The entry that a word names, in any letter case. A start of a name will do, if every other that it starts
/// also starts with that name, as `requeuehold` does with `requeue`.
pub fn choose<'a, T>(word: &str, what: &str, entries: &'a [(&str, T)]) -> Result<&'a T, Refusal> {
    let names = || entries.iter().flat_map(|entry| entry.0.split(' ').map(move |name| (name, entry)));
    let fitting = || names().filter(|(name, _)| abbreviates(word, name));
    let Some((shortest, entry)) = fitting().min_by_key(|(name, _)| name.len()) else {
        return Err(invalid!(
            "berth does not implement the {what} {word:?}: {}",
            suggestion(word, names().map(|it| it.0))
        ));
    };
    match fitting().find(|(name, other)| other.0 != entry.0 && !abbreviates(shortest, name)) {
        Some((other, _)) => Err(invalid!("{word:?} could be {shortest} or {other}")),
        None => Ok(&entry.1),
    }
}

/// The Slurm release that berth follows, such as `26.05.3`.
pub fn release() -> &'static str {
    tool::VERSION.split(' ').next().unwrap_or_default()
}
