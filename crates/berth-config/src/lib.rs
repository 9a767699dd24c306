//! The config file: reading it, and checking that it describes a cluster.

mod check;
mod schema;
mod values;

use std::ops::Range;
use std::path::Path;

use berth_model::{Config, printable, suggestion};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{place}: {}", printable(.cause))]
pub struct ConfigError {
    place: String,
    cause: String,
}

/// What is wrong, and with which bytes of the file.
struct Fault {
    span: Range<usize>,
    cause: String,
}

/// Where a daemon reads its config, each time that it does.
#[derive(Clone)]
pub enum Source {
    File(std::path::PathBuf),
    /// With no such file, the defaults apply.
    FileIfPresent(std::path::PathBuf),
}

impl Source {
    pub fn load(&self) -> Result<Config, ConfigError> {
        match self {
            Self::FileIfPresent(path) if path.symlink_metadata().is_err() => Ok(Config::default()),
            Self::File(path) | Self::FileIfPresent(path) => load(path),
        }
    }
}

pub fn load(path: &Path) -> Result<Config, ConfigError> {
    let name = path.display().to_string();
    let refuse = |cause: String| ConfigError { place: name.clone(), cause };
    let file = std::fs::File::open(path).map_err(|error| refuse(format!("cannot read the config: {error}")))?;
    let text = std::io::read_to_string(std::io::Read::take(file, LARGEST_FILE + 1))
        .map_err(|error| refuse(format!("cannot read the config as UTF-8 text: {error}")))?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(refuse("a config is 16 MiB at most: describe nodes with ranges such as n[001-500]".into()));
    }
    parse(&name, &text)
}

/// `name` is what errors call the file.
pub fn parse(name: &str, text: &str) -> Result<Config, ConfigError> {
    let read = || {
        let mut table = DeTable::parse(text)?;
        lower_keys(table.get_mut())?;
        check::config(schema::File::deserialize(toml::de::Deserializer::from(table))?)
    };
    read().map_err(|Fault { span, cause }| {
        let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        ConfigError { place: format!("{name}:{line}"), cause }
    })
}

/// Keys, as in slurm.conf, may be in any letter case. Inline tables hold node names, which keep theirs.
fn lower_keys(table: &mut DeTable) -> Result<(), Fault> {
    for (key, mut value) in std::mem::take(table) {
        let lower = Spanned::new(key.span(), key.get_ref().to_lowercase().into());
        if let DeValue::Array(items) = value.get_mut() {
            for item in items.iter_mut() {
                if let DeValue::Table(section) = item.get_mut() {
                    lower_keys(section)?;
                }
            }
        }
        if table.insert(lower, value).is_some() {
            return Err(Fault {
                span: key.span(),
                cause: format!("{key} is also given in another letter case: keep one"),
            });
        }
    }
    Ok(())
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message().trim();
        let mut quoted = message.split('`').skip(1).step_by(2);
        let cause = match quoted.next() {
            Some(key) if message.starts_with("unknown field") => {
                format!("unknown key {key}: {}", suggestion(key, quoted))
            }
            _ => message.into(),
        };
        Self { span: error.span().unwrap_or_default(), cause }
    }
}
