//! What a job takes with it from the process that submits it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use berth_model::variables::{Variables, describes_a_job};
use berth_model::{Context, Refusal, ResourceLimit, require};
use nix::sys::stat::{Mode, umask};

use super::options::Options;

/// What a job sets for its own sruns, and so must not pass to a job that it submits.
const STEP_DEFAULTS: [&str; 3] = ["SLURM_OVERCOMMIT", "SLURM_DISTRIBUTION", "SLURM_GPU_BIND"];

/// `--export`.
#[derive(Clone)]
pub struct Export {
    spelled: String,
    all: bool,
    /// Whether what is not exported comes from the login shell.
    login: bool,
    /// `NAME` or `NAME=value` each.
    listed: Vec<String>,
}

impl Default for Export {
    fn default() -> Self {
        Self { spelled: String::new(), all: true, login: false, listed: Vec::new() }
    }
}

impl Export {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let mut quote = None;
        let separates = |c: char| {
            match quote {
                None if c == '"' || c == '\'' => quote = Some(c),
                Some(open) if c == open => quote = None,
                _ => {}
            }
            quote.is_none() && c == ','
        };
        let unquoted = |item: &str| match item.split_once('=') {
            Some((name, value)) => {
                let bare = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
                format!("{}={}", name.trim(), bare.unwrap_or(value))
            }
            None => item.trim().to_owned(),
        };
        let mut listed: Vec<String> = text.split(separates).filter(|item| !item.is_empty()).map(unquoted).collect();
        let mut take = |word: &str| listed.extract_if(.., |item| item.eq_ignore_ascii_case(word)).count() > 0;
        let (all, none, nil) = (take("all"), take("none"), take("nil"));
        require!(
            !(none || nil) || !all && listed.is_empty(),
            "NONE and NIL stand alone: to pass only some variables, list just those"
        );
        Ok(Self { spelled: text.into(), all, login: !all && !nil, listed })
    }
}

pub fn capture(options: &Options, arguments: Vec<OsString>) -> Context {
    let inside_job = std::env::var_os("SLURM_JOB_ID").is_some();
    let is_parents = |name: &OsStr| describes_a_job(name) || inside_job && STEP_DEFAULTS.iter().any(|own| name == *own);
    let (export, mut environment) = (&options.export, Variables::default());
    for (name, value) in std::env::vars_os().filter(|(name, _)| !is_parents(name)) {
        let wanted = export.all
            || name.as_bytes().starts_with(b"SLURM_")
            || export.listed.iter().any(|listed| OsStr::new(listed) == name);
        if wanted && name != "SLURM_EXPORT_ENV" {
            environment.0.push([&*name, "=".as_ref(), &*value].into_iter().collect());
        }
    }
    environment.0.extend(export.listed.iter().filter(|listed| listed.contains('=')).map(OsString::from));
    // For the job's own sruns.
    if !export.all {
        environment.set("SLURM_EXPORT_ENV", &export.spelled);
    }
    environment.0.extend(options.for_steps.iter().map(OsString::from));

    let mask = umask(Mode::empty());
    umask(mask);
    environment.set("SLURM_UMASK", format!("{:04o}", mask.bits()));
    let propagated = |name: &str| {
        options.propagate.as_ref().is_none_or(|names| names.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
    };
    let limit = |(name, resource): (&str, _)| {
        Some(ResourceLimit { name: name.into(), soft: nix::sys::resource::getrlimit(resource).ok()?.0 })
    };
    Context {
        arguments,
        environment: environment.0,
        login_environment: export.login || options.login_environment,
        umask: mask.bits(),
        limits: berth_agent::RESOURCES.into_iter().filter(|(name, _)| propagated(name)).filter_map(limit).collect(),
    }
}
