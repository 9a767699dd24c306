//! The % patterns of `--output`, `--error` and `--input`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::{Job, StepId};

/// The task that a file is for.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub job: &'a Job,
    pub step: StepId,
    pub node: &'a str,
    pub node_index: usize,
    pub rank: u32,
}

/// What Slurm prints for the array index of a job that has none.
pub const NO_INDEX: u32 = 4_294_967_294;

/// A batch job's input, output and error files.
pub fn batch_files(job: &Job) -> [PathBuf; 3] {
    let node = job.shares().first().map_or("%N", |share| &share.node);
    let task = Task { job, step: StepId::BATCH, node, node_index: 0, rank: 0 };
    let streams = &job.spec.streams;
    let default_output = if job.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let input = streams.input.as_deref().unwrap_or(Path::new("/dev/null"));
    let output = streams.output.as_deref().unwrap_or(Path::new(default_output));
    [input, output, streams.error.as_deref().unwrap_or(output)].map(|file| job.spec.work_dir.join(expand(file, task)))
}

/// Whether the pattern names different files for different tasks or nodes.
pub fn varies_by_task(pattern: &Path) -> bool {
    let mut varies = false;
    substitute(pattern, |letter, _| {
        varies |= b"tnN".contains(&letter);
        None
    });
    varies
}

pub fn expand(pattern: &Path, task: Task) -> PathBuf {
    let job = task.job;
    let index = job.array.as_ref().and_then(|array| array.task()).unwrap_or(NO_INDEX);
    substitute(pattern, |letter, width| {
        let number = |number: u32| format!("{number:0width$}");
        Some(match letter {
            b'A' => number(job.array.as_ref().map_or(job.id, |array| array.id).0),
            b'a' => number(index),
            b'b' => number(index % 10),
            b'J' if task.step != StepId::BATCH => format!("{}.{}", number(job.id.0), task.step),
            b'j' | b'J' => number(job.id.0),
            b'N' => task.node.into(),
            b'n' => number(task.node_index as u32),
            b'r' => number(job.restarts()),
            b's' if task.step == StepId::BATCH => task.step.to_string(),
            b's' => number(task.step.0),
            b't' => number(task.rank),
            b'u' => job.spec.user.name.clone(),
            b'x' => job.spec.name.clone(),
            _ => return None,
        })
    })
}

fn substitute(pattern: &Path, mut value: impl FnMut(u8, usize) -> Option<String>) -> PathBuf {
    const WIDEST: usize = 10;
    let mut rest = pattern.as_os_str().as_bytes();
    // As in Slurm, a backslash turns patterns off.
    if rest.contains(&b'\\') {
        return OsString::from_vec(rest.iter().copied().filter(|&byte| byte != b'\\').collect()).into();
    }
    let mut path = Vec::new();
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        path.extend(&rest[..percent]);
        rest = &rest[percent + 1..];
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let width = rest[..digits].iter().fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(WIDEST));
        let replacement = match rest.get(digits) {
            Some(b'%') => Some("%".into()),
            Some(&letter) => value(letter, width),
            None => None,
        };
        if replacement.is_some() {
            rest = &rest[digits + 1..];
        }
        path.extend(replacement.as_deref().unwrap_or("%").as_bytes());
    }
    path.extend(rest);
    OsString::from_vec(path).into()
}
