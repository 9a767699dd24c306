//! Where the tasks' output goes. Lines of different tasks are kept apart.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use berth_model::{Job, Step, file_pattern};
use berth_proto::pb::from_tasks;
use bstr::ByteSlice;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::launch::options::Options;

/// A longer line is passed on in pieces, so that memory stays bounded.
const LONGEST_LINE: usize = 64 << 10;

pub struct Output {
    files: Vec<File>,
    /// By rank and then by stream: output and error.
    streams: Vec<[Stream; 2]>,
    label_width: Option<usize>,
    whole_lines: bool,
}

#[derive(Clone, Default)]
struct Stream {
    file: usize,
    unfinished: Vec<u8>,
    /// The line that has been begun has its label.
    labelled: bool,
}

impl Output {
    /// `job` is needed only if there are patterns.
    pub fn open(
        patterns: [Option<PathBuf>; 2],
        job: Option<&Job>,
        step: &Step,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let mut files =
            vec![io::stdout().as_fd().try_clone_to_owned()?.into(), io::stderr().as_fd().try_clone_to_owned()?.into()];
        let (mut streams, mut opened) =
            (vec![[0, 1].map(|file| Stream { file, ..Stream::default() }); step.tasks()], HashMap::new());
        for (node_index, part) in step.parts.iter().enumerate() {
            for &rank in &part.ranks {
                for (stream, pattern) in streams[rank as usize].iter_mut().zip(&patterns) {
                    let Some((pattern, job)) = pattern.as_ref().zip(job) else { continue };
                    let task = file_pattern::Task { job, step: step.id, node: &part.node, node_index, rank };
                    let path = options.spec.work_dir.join(file_pattern::expand(pattern, task));
                    if !opened.contains_key(&path) {
                        files.push(berth_agent::create_output(
                            &path,
                            options.spec.streams.append.unwrap_or(job.appends()),
                        )?);
                    }
                    stream.file = *opened.entry(path).or_insert(files.len() - 1);
                }
            }
        }
        let label_width = options.step.label.then(|| (step.tasks() - 1).to_string().len());
        Ok(Self {
            files,
            streams,
            label_width,
            whole_lines: step.tasks() > 1 && !options.step.unbuffered && !options.step.terminal,
        })
    }

    /// Writes on a thread of its own, so that srun still hears signals while a reader is slow.
    pub fn spawn(mut self) -> (mpsc::Sender<from_tasks::Output>, JoinHandle<io::Result<()>>) {
        let (sender, mut chunks) = mpsc::channel(2);
        let write_all = move || {
            while let Some(from_tasks::Output { rank, is_error, data }) = chunks.blocking_recv() {
                self.write(rank, is_error, data)?;
            }
            self.finish()
        };
        (sender, tokio::task::spawn_blocking(write_all))
    }

    fn write(&mut self, rank: u32, is_error: bool, mut data: Vec<u8>) -> io::Result<()> {
        let Some(stream) = self.streams.get_mut(rank as usize).map(|streams| &mut streams[usize::from(is_error)])
        else {
            return Ok(());
        };
        if self.whole_lines {
            data.splice(..0, std::mem::take(&mut stream.unfinished));
            let finished = data.rfind_byte(b'\n').map_or(0, |end| end + 1);
            if data.len() - finished <= LONGEST_LINE {
                stream.unfinished = data.split_off(finished);
            }
        }
        if let Some(width) = self.label_width {
            let label = format!("{rank:width$}: ");
            for line in std::mem::take(&mut data).lines_with_terminator() {
                data.extend(if stream.labelled { &[] } else { label.as_bytes() });
                data.extend(line);
                stream.labelled = !line.ends_with(b"\n");
            }
        }
        let (mut file, mut rest) = (&self.files[stream.file], &data[..]);
        while !rest.is_empty() {
            match file.write(rest) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    super::input::wait_for(file.as_fd(), nix::poll::PollFlags::POLLOUT)
                }
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }

    /// Writes the last lines, which have no end.
    fn finish(&mut self) -> io::Result<()> {
        self.whole_lines = false;
        for rank in 0..self.streams.len() {
            for is_error in [false, true] {
                let stream = &mut self.streams[rank][usize::from(is_error)];
                let mut rest = std::mem::take(&mut stream.unfinished);
                rest.extend((self.label_width.is_some() && (stream.labelled || !rest.is_empty())).then_some(b'\n'));
                self.write(rank as u32, is_error, rest)?;
            }
        }
        Ok(())
    }
}
