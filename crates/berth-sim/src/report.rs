//! One HTML page that needs no other file and runs no script.

use berth_model::Timestamp;
use itertools::Itertools;

use crate::plot::{Chart, colour};
use crate::summary::{mean, percentile, rows};
use crate::{Outcome, Run};

const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;color:#222}\
    table{border-collapse:collapse;margin-bottom:2em}td,th{padding:.3em 1em;text-align:right;border-bottom:1px solid #ddd}\
    tr>:first-child{text-align:left}main{display:grid;grid-template-columns:repeat(auto-fit,minmax(420px,1fr));gap:2em}\
    figure{margin:0}figcaption{font-weight:600}text{font-size:12px;text-anchor:middle;fill:#555}.y{text-anchor:end}\
    .grid{stroke:#e4e4e4}polyline{fill:none;stroke-width:2;stroke-linejoin:round;stroke-linecap:round}";
/// Points along a chart over time.
const SLICES: usize = 120;
const HOUR: f64 = 3600.0;
const DAY_MS: f64 = 86_400_000.0;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn html(trace_name: &str, runs: &[Run]) -> String {
    let rows = rows(&runs.iter().map(Run::summary).collect_vec());
    let key =
        |(run, name): (usize, &String)| format!(r#"<th style="color:{}">&#9632; {}</th>"#, colour(run), escape(name));
    let names = rows[0][1..].iter().enumerate().map(key).join("");
    let row = |row: &Vec<String>| row.iter().map(|cell| format!("<td>{}</td>", escape(cell))).join("");
    let figures = rows[1..].iter().map(|cells| format!("<tr>{}</tr>", row(cells))).join("\n");
    let (title, charts) = (escape(trace_name), charts(runs).iter().map(Chart::svg).join("\n"));
    format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>Simulation of {title}</title><style>{STYLE}</style>\n<h1>Simulation of {title}</h1>\n\
         <table><tr><th></th>{names}</tr>\n{figures}</table>\n<main>{charts}</main></html>\n"
    )
}

fn charts(runs: &[Run]) -> [Chart; 4] {
    let resource = runs.first().map(|run| run.resource.to_string()).unwrap_or_default();
    let chart = |title: &str, x_label: &str, y_label: &str, line: fn(&Run) -> Vec<(f64, f64)>| Chart {
        title: title.into(),
        x_label: x_label.into(),
        y_label: y_label.into(),
        doubling: false,
        lines: runs.iter().map(line).collect(),
    };
    let sizes = format!("{resource} of the job, up to");
    [
        chart("Waits", "percentile of jobs, up to the 99th", "hours", waits),
        Chart { doubling: true, ..chart("Mean wait by job size", &sizes, "hours", waits_by_size) },
        chart("Jobs waiting", "days", "jobs", |run| over_time(run, |job| (job.job.submit, job.start, 1.0))),
        chart("Utilization", "days", &format!("% of {resource}"), |run| {
            let share = |job: &Outcome| 100.0 * f64::from(job.size(run.resource)) / run.capacity.max(1) as f64;
            over_time(run, |job| (job.start, job.end, share(job)))
        }),
    ]
}

fn waits(run: &Run) -> Vec<(f64, f64)> {
    let waits = run.waits();
    (0..100).map(|percent| (percent as f64, percentile(&waits, percent) / HOUR)).collect()
}

fn waits_by_size(run: &Run) -> Vec<(f64, f64)> {
    let by_size = run.outcomes.iter().into_group_map_by(|job| u64::from(job.size(run.resource)).next_power_of_two());
    let hours = |jobs: Vec<&Outcome>| mean(jobs.iter().map(|job| job.wait().duration().as_secs_f64() / HOUR));
    by_size.into_iter().sorted_by_key(|group| group.0).map(|(size, jobs)| (size as f64, hours(jobs))).collect()
}

/// The mean in each slice of time of an amount that each job adds from one moment to another.
fn over_time(run: &Run, part: impl Fn(&Outcome) -> (Timestamp, Timestamp, f64)) -> Vec<(f64, f64)> {
    let (first, last) = run.period();
    let slice = (last - first).0.max(1) as f64 / SLICES as f64;
    let mut means = [0.0; SLICES];
    for (from, to, amount) in run.outcomes.iter().map(part) {
        let [from, to] = [from, to].map(|time| (time - first).0 as f64 / slice);
        for (index, mean) in means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
            *mean += amount * (to.min(index as f64 + 1.0) - from.max(index as f64));
        }
    }
    // Rounding must not lift a full cluster above 100%, and its axis with it.
    let point = |(index, mean): (usize, f64)| ((index as f64 + 0.5) * slice / DAY_MS, (mean * 1e6).floor() / 1e6);
    means.into_iter().enumerate().map(point).collect()
}
