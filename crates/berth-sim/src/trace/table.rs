//! Traces with a header row: the output of `sacct -P`, and CSV files of GPU jobs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_model::{Mebibytes, Span, Timestamp};
use csv::StringRecord;
use itertools::Itertools;

use super::{Fault, Format, Trace, TraceJob, seconds};

/// A column's names, the preferred one first. Letter case and punctuation do not count.
type Column = &'static [&'static str];

const ID: Column = &["job_id", "JobIDRaw", "job", "id"];
const USER: Column = &["user", "uid", "user_id", "user_name"];
const SUBMIT: Column = &["submit", "submission_time", "submit_time"];
const START: Column = &["start", "start_time"];
const END: Column = &["end", "end_time"];
const RUN: Column = &["elapsed", "ElapsedRaw", "duration", "run_time"];
const LIMIT: Column = &["time_limit"];
const LIMIT_MINUTES: Column = &["TimelimitRaw"];
const CPUS: Column = &["AllocCPUS", "NCPUS", "ReqCPUS", "cpus", "num_cpu", "num_cpus", "cpu_num"];
const GPUS: Column = &["num_gpu", "num_gpus", "gpu_num", "gpus"];
const NODES: Column = &["NNodes", "AllocNodes", "nodes", "num_nodes"];
const TRES: Column = &["AllocTRES", "ReqTRES"];
const PARTITION: Column = &["partition"];
const STATE: Column = &["state"];

/// What sacct prints in place of a value.
const ABSENT: [&str; 5] = ["", "unknown", "none", "partition_limit", "n/a"];

struct Header {
    names: StringRecord,
    /// The names, as they are compared.
    plain: Vec<String>,
    /// Semicolons between cells suggest a locale in which a point groups thousands.
    semicolons: bool,
}

struct Row<'a> {
    header: &'a Header,
    cells: &'a StringRecord,
}

fn plain(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase())
}

pub fn read(text: &str) -> Result<Trace, Fault> {
    let first = text.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or_default();
    let delimiter = [b'|', b';', b'\t', b','].into_iter().max_by_key(|&byte| first.matches(char::from(byte)).count());
    let format = if delimiter == Some(b'|') { Format::Sacct } else { Format::Csv };
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter.unwrap_or(b',')).quoting(format == Format::Csv);
    let reader = reader.has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());

    let (mut trace, mut header) = (Trace { format, jobs: Vec::new(), skipped: 0 }, None);
    for cells in reader.into_records() {
        let cells = cells.map_err(|error| Fault(line_at(text, error.position()), error.into()))?;
        let fault = |cause| Fault(line_at(text, cells.position()), cause);
        match &header {
            _ if cells.iter().all(str::is_empty) => {}
            None => header = Some(Header::new(cells.clone(), delimiter == Some(b';')).map_err(fault)?),
            Some(header) => Row { header, cells: &cells }.add_to(&mut trace).map_err(fault)?,
        }
    }
    Ok(trace)
}

/// The reader's own count stops short of any blank lines before the record.
fn line_at(text: &str, position: Option<&csv::Position>) -> usize {
    let blank = |at: &csv::Position| text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n').count();
    position.map_or(1, |at| at.line() as usize + blank(at))
}

impl Header {
    fn new(names: StringRecord, semicolons: bool) -> Result<Self> {
        let header = Self { plain: names.iter().map(|name| plain(name).collect()).collect(), names, semicolons };
        let has = |column| header.find(column).next().is_some();
        let needed = [
            (has(SUBMIT), "submit time (Submit or submission_time)"),
            (has(RUN) || has(START) && has(END), "run time (Elapsed or duration, or Start and End)"),
            (has(CPUS) || has(GPUS) || has(TRES), "size (AllocTRES, AllocCPUS or num_gpu)"),
        ];
        let missing = needed.iter().filter(|(found, _)| !found).map(|(_, what)| what).join(", nor for the ");
        ensure!(
            missing.is_empty(),
            "the header has no column for the {missing}. A trace is an SWF file, a CSV file with a header, or the \
             output of: sacct -aXP -o JobID,User,Partition,Submit,Start,End,Elapsed,Timelimit,AllocTRES"
        );
        Ok(header)
    }

    fn find(&self, column: Column) -> impl Iterator<Item = usize> {
        column.iter().filter_map(|name| self.plain.iter().position(|found| found.chars().eq(plain(name))))
    }
}

impl Row<'_> {
    /// The first of the column's cells that has a value.
    fn get<T>(&self, column: Column, read: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let has_value = |&index: &usize| !ABSENT.iter().any(|word| word.eq_ignore_ascii_case(&self.cells[index]));
        let value = |index: usize| read(&self.cells[index]).with_context(|| self.header.names[index].to_string());
        self.header.find(column).find(has_value).map(value).transpose()
    }

    fn text(&self, column: Column) -> Option<String> {
        self.get(column, |text| Ok(text.into())).ok().flatten()
    }

    fn add_to(&self, trace: &mut Trace) -> Result<()> {
        let (found, expected) = (self.cells.len(), self.header.names.len());
        ensure!(found == expected, "the header has {expected} columns, and this line has {found}");
        let id = self.text(ID).unwrap_or_else(|| (trace.jobs.len() + trace.skipped + 1).to_string());
        ensure!(!id.eq_ignore_ascii_case("total"), "a row of totals is not a job: remove it");
        let may_be_grouped = |cell: &&str| {
            cell.split_once('.').is_some_and(|(_, fraction)| fraction.len() == 3) && cell.parse::<f64>().is_ok()
        };
        if let Some(cell) = self.header.semicolons.then(|| self.cells.iter().find(may_be_grouped)).flatten() {
            bail!("{cell} may be thousands or a fraction: save the file with commas and plain numbers");
        }
        let is_step = trace.format == Format::Sacct && id.contains('.');
        if !is_step {
            match self.job(id)? {
                Some(job) => trace.jobs.push(job),
                None => trace.skipped += 1,
            }
        }
        Ok(())
    }

    /// `None` if the job has not run to an end.
    fn job(&self, id: String) -> Result<Option<TraceJob>> {
        let (start, end) = (self.get(START, moment)?, self.get(END, moment)?);
        let lacks = |column, value: Option<Timestamp>| value.is_none() && self.header.find(column).next().is_some();
        let is_live = |state: String| ["PENDING", "RUNNING", "SUSPENDED"].contains(&state.to_uppercase().as_str());
        if lacks(START, start) || lacks(END, end) || self.text(STATE).is_some_and(is_live) {
            return Ok(None);
        }
        let run = self.get(RUN, length)?.or(start.zip(end).map(|(start, end)| end - start));
        let run = run.filter(|run| run.finite().is_some()).context("the run time is missing")?;
        ensure!(run >= Span::ZERO, "the job ends before it starts");
        let stated = self.get(TRES, tres)?.unwrap_or_default();
        let (cpus, gpus) =
            (self.get(CPUS, count)?.unwrap_or(stated.cpus), self.get(GPUS, count)?.unwrap_or(stated.gpus));
        let limit = self.get(LIMIT, length)?.or(self.get(LIMIT_MINUTES, |text| Ok(text.parse()?))?);
        let job = TraceJob {
            id,
            user: self.text(USER).unwrap_or_default(),
            submit: self.get(SUBMIT, moment)?.context("the submit time is missing")?,
            run,
            time_limit: limit.map(|limit| if limit == Span::ZERO { Span::UNLIMITED } else { limit }),
            cpus,
            gpus,
            nodes: self.get(NODES, count)?.or(stated.nodes).filter(|&nodes| nodes > 0),
            memory: stated.memory,
            partition: self.text(PARTITION),
        };
        Ok((cpus > 0 || gpus > 0).then_some(job))
    }
}

/// Spreadsheets and data frames write 8 as 8.0.
fn count(text: &str) -> Result<u32> {
    let whole = text.strip_suffix(".0").unwrap_or(text);
    whole.parse().map_err(|_| anyhow!("{text:?} is not a whole number"))
}

/// Seconds, or `[D-]HH:MM:SS`.
fn length(text: &str) -> Result<Span> {
    let span = seconds(text).or_else(|_| text.parse());
    let span = span.ok().filter(|&span| span >= Span::ZERO);
    span.ok_or_else(|| anyhow!("{text:?} is not a length of time: write seconds, or [D-]HH:MM:SS"))
}

/// Seconds, or a date and time. One with no offset is taken as UTC.
fn moment(text: &str) -> Result<Timestamp> {
    let civil = || text.parse::<jiff::civil::DateTime>().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    let dated = || text.parse::<jiff::Timestamp>().or_else(|_| civil()).ok().map(|time| time.as_millisecond());
    let time = seconds(text).ok().map(|span| span.0).or_else(dated);
    time.map(Timestamp).ok_or_else(|| anyhow!("{text:?} is not a time: write seconds, or YYYY-MM-DDTHH:MM:SS"))
}

/// The sizes in `cpu=8,mem=62.50G,node=1,gres/gpu=2`.
fn tres(text: &str) -> Result<TraceJob> {
    let mut job = TraceJob::default();
    for item in text.split(',') {
        let (name, value) = item.split_once('=').ok_or_else(|| anyhow!("{item:?} is not NAME=AMOUNT"))?;
        match name.trim().to_lowercase().as_str() {
            "cpu" => job.cpus = count(value)?,
            "node" => job.nodes = Some(count(value)?),
            "mem" => job.memory = Some(memory(value)?),
            // A model's count repeats the total, or a part of it.
            name if name.split(':').next() == Some("gres/gpu") => job.gpus = job.gpus.max(count(value)?),
            _ => {}
        }
    }
    Ok(job)
}

/// Slurm prints a fraction where the size is not a whole number of its unit.
fn memory(text: &str) -> Result<Mebibytes> {
    let Some((number, unit)) = text.split_at_checked(text.len().saturating_sub(1)).filter(|_| text.contains('.'))
    else {
        return Ok(text.parse()?);
    };
    let (number, unit) = (number.parse::<f64>().ok(), format!("1{unit}").parse::<Mebibytes>().ok());
    let size = number.zip(unit).map(|(number, unit)| Mebibytes((number * unit.0 as f64) as u64));
    size.ok_or_else(|| anyhow!("{text:?} is not a size"))
}
