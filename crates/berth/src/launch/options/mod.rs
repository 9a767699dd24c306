//! From options, wherever they were given, to what they ask for.
//!
//! Slurm's options follow getopt_long (`-K1`, `--nice[=N]`, and order that matters), which clap does
//! not. So lexopt splits the words, and clap gets the same table for help, man pages and completions.

mod table;
mod values;

use std::ffi::{OsStr, OsString};

use anyhow::{Context, bail, ensure};
use berth_model::{ArrayRequest, Dependency, JobId, JobSpec, Span, Timestamp, suggestion};
use itertools::Itertools;
use table::{Effect, Entry, TABLE, Takes};

use super::Launcher;
use super::context::Export;

#[derive(Clone, Default)]
pub struct Options {
    pub spec: JobSpec,
    pub array: Option<ArrayRequest>,
    pub dependency: Dependency,
    pub begin: Option<Timestamp>,
    pub hold: bool,
    pub no_requeue: bool,
    pub cluster: Option<String>,
    pub export: Export,
    pub login_environment: bool,
    /// `None` is every limit.
    pub propagate: Option<Vec<String>>,
    /// Variables that pass options on to the job's sruns.
    pub for_steps: Vec<String>,
    pub test_only: bool,
    pub quiet: bool,
    pub verbose: bool,
    pub parsable: bool,
    pub wait: bool,
    pub wrap: Option<OsString>,
    /// How long to wait for resources.
    pub immediate: Option<Span>,
    pub kill_signal: Option<i32>,
    pub step: StepOptions,
    /// Options that cannot change the job's result, and that berth does not act on.
    ignored: Vec<&'static str>,
}

#[derive(Clone, Default)]
pub struct StepOptions {
    pub job: Option<JobId>,
    pub component: u32,
    pub exact: bool,
    pub overlap: bool,
    pub plane: Option<u32>,
    pub relative: u32,
    pub label: bool,
    pub unbuffered: bool,
    pub terminal: bool,
    pub unbound_gpus: bool,
    pub kill_on_bad_exit: bool,
    /// How long the other tasks get once one has ended.
    pub patience: Option<Span>,
    pub quit_on_interrupt: bool,
    pub forward_interrupt: bool,
}

/// One option with its value.
#[derive(Clone)]
pub struct Setting {
    entry: &'static Entry,
    value: OsString,
    /// The script's line or the variable that it came from.
    pub place: Option<String>,
}

pub struct CommandLine {
    /// The options of each component of the job, which a lone `:` separates.
    pub components: Vec<Vec<Setting>>,
    pub operands: Vec<OsString>,
}

fn entries(launcher: Launcher) -> impl Iterator<Item = &'static Entry> + Clone {
    TABLE.iter().filter(move |entry| entry.launchers & 1 << launcher as u8 != 0)
}

fn find_long(launcher: Launcher, word: &str) -> anyhow::Result<&'static Entry> {
    let word = word.replace('_', "-");
    if let Some(exact) = entries(launcher).find(|entry| entry.names().any(|name| name == word)) {
        return Ok(exact);
    }
    match entries(launcher).filter(|entry| entry.names().any(|name| name.starts_with(&word))).collect_vec()[..] {
        [only] => Ok(only),
        [] => bail!("unrecognized option '--{word}': {}", suggestion(&word, entries(launcher).map(Entry::name))),
        ref several => bail!(
            "option '--{word}' is ambiguous: it could be --{}",
            several.iter().map(|entry| entry.name()).join(", --")
        ),
    }
}

impl CommandLine {
    pub fn parse(launcher: Launcher, arguments: &[OsString]) -> anyhow::Result<Self> {
        let (mut parser, mut settings) = (lexopt::Parser::from_args(arguments), Vec::new());
        let mut line = Self { components: Vec::new(), operands: Vec::new() };
        while let Some(argument) = parser.next()? {
            let entry = match argument {
                lexopt::Arg::Long(word) => find_long(launcher, word)?,
                lexopt::Arg::Short(letter) => entries(launcher)
                    .find(|entry| entry.short() == Some(letter))
                    .with_context(|| format!("invalid option -{letter}: see --help"))?,
                lexopt::Arg::Value(word) if word == ":" => {
                    line.components.push(std::mem::take(&mut settings));
                    continue;
                }
                lexopt::Arg::Value(word) => {
                    line.operands = [word].into_iter().chain(parser.raw_args()?).collect();
                    break;
                }
            };
            let value = match entry.takes() {
                Takes::Nothing => OsString::new(),
                Takes::Value(_) => parser.value()?,
                Takes::Optional(_) => parser.optional_value().unwrap_or_default(),
            };
            settings.push(Setting { entry, value, place: None });
        }
        line.components.push(settings);
        Ok(line)
    }

    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.components.iter().flatten().rfind(|setting| setting.entry.name() == name).map(|setting| &*setting.value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    /// The options of each component. The command line overrides the environment, which overrides the script.
    pub fn options(
        &self,
        launcher: Launcher,
        directives: &[Vec<Setting>],
        variable: impl Fn(&str) -> bool,
    ) -> anyhow::Result<Vec<Options>> {
        let from_environment = environment(launcher, variable);
        let component = |index: usize| {
            let mut options = Options::default();
            for layer in
                [directives.get(index), Some(&from_environment), self.components.get(index)].into_iter().flatten()
            {
                options.apply(layer)?;
            }
            Ok(options)
        };
        let all: Vec<Options> =
            (0..self.components.len().max(directives.len())).map(component).collect::<anyhow::Result<_>>()?;
        let ignored = all.iter().flat_map(|options| &options.ignored).unique().join(", --");
        if !ignored.is_empty() && !all[0].quiet {
            launcher.say(format!("warning: ignoring --{ignored}, which berth does not implement"));
        }
        Ok(all)
    }
}

fn environment(launcher: Launcher, wanted: impl Fn(&str) -> bool) -> Vec<Setting> {
    let prefixes: &[&str] = [&["SBATCH_"][..], &["SLURM_", "SRUN_"], &["SALLOC_"]][launcher as usize];
    let mut settings = Vec::new();
    for (name, value) in std::env::vars_os().sorted() {
        let Some(name) = name.to_str().filter(|_| !value.is_empty()) else { continue };
        let Some(suffix) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).filter(|_| wanted(name)) else {
            continue;
        };
        let is_off = |entry: &Entry| {
            entry.takes() == Takes::Nothing && ["0", "no"].iter().any(|word| value.eq_ignore_ascii_case(word))
        };
        let entry =
            entries(launcher).find(|entry| entry.variables.split(' ').any(|own| own == suffix) && !is_off(entry));
        settings.extend(entry.map(|entry| Setting { entry, value, place: Some(name.into()) }));
    }
    settings
}

impl Options {
    fn apply(&mut self, layer: &[Setting]) -> anyhow::Result<()> {
        let memory = layer
            .iter()
            .map(|setting| setting.entry.name())
            .filter(|name| *name == "mem" || name.starts_with("mem-per"))
            .unique();
        ensure!(memory.clone().count() <= 1, "--{} exclude each other: keep one", memory.clone().join(" and --"));
        for Setting { entry, value, place } in layer {
            let name = entry.name();
            let mut applied = Ok(());
            match entry.effect {
                Effect::Text(apply) => {
                    applied = apply(self, &value.to_string_lossy()).with_context(|| format!("invalid --{name}"))
                }
                Effect::Bytes(apply) => apply(self, value),
                Effect::Ignored => self.ignored.push(name),
                Effect::Missing => applied = Err(anyhow::anyhow!("berth does not implement --{name}: leave it out")),
            }
            applied.map_err(|error| place.iter().fold(error, |error, place| error.context(place.clone())))?;
        }
        Ok(())
    }
}

pub fn arguments(launcher: Launcher) -> impl Iterator<Item = clap::Arg> {
    entries(launcher).filter(|entry| !entry.help.is_empty()).map(move |entry| {
        let prefix = ["SBATCH", "SLURM", "SALLOC"][launcher as usize];
        let variable = entry
            .variables
            .split(' ')
            .next()
            .filter(|name| !name.is_empty())
            .map(|name| format!(" [env: {prefix}_{name}]"));
        let help = format!("{}{}", entry.help, variable.unwrap_or_default());
        let argument = clap::Arg::new(entry.name()).long(entry.name()).short(entry.short()).help(help);
        match entry.takes() {
            Takes::Nothing => argument.action(clap::ArgAction::SetTrue),
            Takes::Value(name) => argument.value_name(name),
            Takes::Optional(name) => argument.value_name(name).num_args(0..=1).require_equals(true),
        }
    })
}
