//! Batch scripts and their `#SBATCH` lines.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, ensure};
use berth_model::limits;
use bstr::ByteSlice;

use super::Launcher;
use super::options::{CommandLine, Setting};

pub struct Script {
    pub text: Vec<u8>,
    /// For each component of the job.
    pub directives: Vec<Vec<Setting>>,
    pub warnings: Vec<String>,
}

impl Script {
    pub fn wrapping(command: &OsStr) -> Self {
        Self {
            text: [b"#!/bin/sh\n", command.as_encoded_bytes(), b"\n"].concat(),
            directives: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// `name` is what errors call it.
    pub fn read(name: &str, source: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        source
            .take(limits::SCRIPT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() <= limits::SCRIPT_BYTES,
            "{name} is over {} MiB, the limit: keep data in other files",
            limits::SCRIPT_BYTES >> 20
        );
        ensure!(
            !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
            "{name} is saved as UTF-16: save it as UTF-8"
        );
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start();
        let first_line = bytes[..bytes.len() - text.len()].find_iter("\n").count() + 1;
        ensure!(!text.is_empty(), "{name} is empty");
        ensure!(
            text.starts_with(b"#!"),
            "{name} is not a batch script: its first line must name an interpreter, as in #!/bin/bash"
        );
        // A script that carries binary data is left as it is.
        let text = if text.contains(&0) { text.to_vec() } else { text.replace("\r\n", "\n") };
        ensure!(
            !text.lines().next().unwrap_or_default().contains(&b'\r'),
            "{name} ends its lines with CR alone: save it with LF"
        );

        let (mut directives, mut warnings, mut in_header) = (vec![Vec::new()], Vec::new(), true);
        for (number, line) in (first_line..).zip(text.lines()) {
            let (place, bare) = (|| format!("{name}:{number}"), line.trim_ascii_start());
            let (word, rest) = bare.split_at(bare.find_byteset(" \t").unwrap_or(bare.len()));
            in_header &= bare.first().is_none_or(|&first| first == b'#');
            let ignored = match word {
                b"#SBATCH" if !in_header => "it comes after the first command",
                b"#SBATCH" if bare.len() < line.len() => "#SBATCH must start its line",
                b"#SBATCH" if [&b"hetjob"[..], b"packjob"].contains(&rest.trim_ascii()) => {
                    directives.push(Vec::new());
                    continue;
                }
                b"#SBATCH" => {
                    let settings = settings(rest, place()).with_context(place)?;
                    directives.last_mut().into_iter().for_each(|component| component.extend(settings.iter().cloned()));
                    continue;
                }
                _ if !in_header || !rest.trim_ascii().starts_with(b"-") && !word.starts_with(b"#SBATCH") => continue,
                _ if word.len() >= 7 && word[..7].eq_ignore_ascii_case(b"#SBATCH") => {
                    "write #SBATCH in capitals, and then a plain space"
                }
                b"#PBS" | b"#BSUB" => "berth reads only #SBATCH lines",
                _ => continue,
            };
            warnings.push(format!("{} is ignored: {ignored}", place()));
        }
        Ok(Self { text, directives, warnings })
    }
}

fn settings(text: &[u8], place: String) -> anyhow::Result<Vec<Setting>> {
    let words = shlex::bytes::split(text).context("a quote is not closed")?;
    let mut line =
        CommandLine::parse(Launcher::Sbatch, &words.into_iter().map(OsString::from_vec).collect::<Vec<_>>())?;
    let stray = line
        .operands
        .first()
        .map(|word| word.display().to_string())
        .or((line.components.len() > 1).then(|| ":".into()));
    ensure!(
        stray.is_none(),
        "{:?} is not an option: quote a value that has spaces, and put none around =",
        stray.unwrap_or_default()
    );
    let mut settings = line.components.remove(0);
    settings.iter_mut().for_each(|setting| setting.place = Some(place.clone()));
    Ok(settings)
}
