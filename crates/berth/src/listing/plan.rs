use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::ensure;
use berth_model::{NodeView, Slot, Span, Timestamp, counted, hostlist};
use itertools::Itertools;
use terminal_size::{Height, Width};

use super::columns::Room;
use super::nodes::{Inventory, NodeRow, in_service};
use super::options::{self, Output, Run};
use crate::{clock, connection, spelling};

/// Draw the coming schedule, nodes against time
#[derive(clap::Parser)]
pub struct Plan {
    /// How far ahead to draw, such as 90 (minutes), 8:00:00 or 2-0 [default: to the last end, at most a day]
    #[arg(short = 't', long, value_name = "TIME")]
    horizon: Option<Span>,
    /// Only the nodes of these partitions
    #[arg(short, long, value_name = "NAMES")]
    partition: Option<String>,
    /// Only these nodes
    #[arg(short = 'w', long, alias = "nodelist")]
    nodes: Option<String>,
    /// Use this many columns [default: the terminal's]
    #[arg(long, value_name = "COLUMNS", value_parser = clap::value_parser!(u16).range(40..))]
    width: Option<u16>,
    /// Fold the nodes into this many lines at most [default: what the terminal holds]
    #[arg(long, value_name = "LINES", value_parser = spelling::count)]
    rows: Option<u32>,
}

const SHADES: [char; 5] = ['·', '░', '▒', '▓', '█'];
const OUT_OF_SERVICE: char = 'x';
const STARTS_LISTED: usize = 5;

/// Maps times to the chart's columns.
#[derive(Clone, Copy)]
struct Axis {
    now: Timestamp,
    horizon: Span,
    columns: usize,
}

/// One line of the chart.
struct Lane<'a> {
    nodes: NodeRow,
    /// For each column, the CPUs, memory and GPUs in use on average.
    used: Vec<[f64; 3]>,
    slots: Vec<&'a Slot>,
}

impl Axis {
    fn column(self, time: Timestamp) -> f64 {
        ((time - self.now).0 as f64 / self.horizon.0 as f64).clamp(0.0, 1.0) * self.columns as f64
    }

    fn extent(self, slot: &Slot) -> (f64, f64) {
        (self.column(slot.start), self.column(slot.start + slot.length))
    }

    /// Marks at round times, far enough apart to be read.
    fn ruler(self) -> String {
        const APART: usize = 9;
        const ROUND_MINUTES: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720];
        let least = (self.horizon.seconds() as usize * APART).div_ceil(self.columns * 60) as i64;
        let step = ROUND_MINUTES.into_iter().find(|&step| step >= least).unwrap_or((least + 1439) / 1440 * 1440);
        let mut ruler = String::from("|now");
        for minutes in (1..).map(|mark| mark * step) {
            let label = match (minutes / 60, minutes % 60) {
                (0, minutes) => format!("|+{minutes}m"),
                (hours, 0) if hours % 24 == 0 => format!("|+{}d", hours / 24),
                (hours, 0) => format!("|+{hours}h"),
                (hours, minutes) => format!("|+{hours}h{minutes:02}"),
            };
            let column = self.column(self.now + Span::from_minutes(minutes)).round() as usize;
            if column + label.len() > self.columns {
                break;
            }
            ruler = format!("{ruler:column$}{label}");
        }
        ruler
    }
}

impl Lane<'_> {
    fn draw(&self, axis: Axis) -> String {
        let amounts: [fn(&NodeView) -> u64; 3] = [
            |node| node.spec.hardware.cpus.into(),
            |node| node.spec.hardware.memory.0,
            |node| node.spec.hardware.gpus.len() as u64,
        ];
        let capacity = amounts.map(|amount| self.nodes.sum(amount).max(1) as f64);
        let idle = if self.nodes.nodes().any(in_service) { SHADES[0] } else { OUT_OF_SERVICE };
        // The scarcest resource says how full the nodes are.
        let shade = |used: &[f64; 3]| match used.iter().zip(capacity).map(|(used, all)| used / all).fold(0.0, f64::max)
        {
            0.0 => idle,
            0.99.. => SHADES[4],
            share => SHADES[1 + (share * 3.0) as usize],
        };
        let mut cells = self.used.iter().map(shade).collect_vec();
        let mut taken = 0;
        for slot in self.slots.iter().filter(|_| self.nodes.nodes.len() == 1) {
            let (start, end) = axis.extent(slot);
            // Jobs that start together are listed together.
            let (from, comma) = match start.round() as usize {
                start if taken > 0 && start <= taken => (taken, ","),
                start => (start, ""),
            };
            let label = format!("{comma}{}", label(slot));
            // A label stays within its job, and leaves some shade to be seen.
            if from + label.len() < end as usize {
                taken = from + label.len();
                cells.splice(from..taken, label.chars());
            }
        }
        cells.into_iter().collect()
    }
}

/// The plan does not say which of an array's waiting tasks is which, so each is `42_*`.
fn label(slot: &Slot) -> String {
    slot.job.split_once('[').map_or_else(|| slot.job.clone(), |(array, _)| format!("{array}*"))
}

fn lanes<'a>(groups: Vec<NodeRow>, slots: &'a [Slot], axis: Axis) -> Vec<Lane<'a>> {
    let numbered = groups.iter().enumerate();
    let lane_of: HashMap<_, _> =
        numbered.flat_map(|(lane, group)| group.nodes().map(move |node| (node.spec.name.clone(), lane))).collect();
    let lane = |nodes| Lane { nodes, used: vec![[0.0; 3]; axis.columns], slots: Vec::new() };
    let mut lanes = groups.into_iter().map(lane).collect_vec();
    for (slot, share) in slots.iter().flat_map(|slot| slot.nodes.iter().map(move |share| (slot, share))) {
        let Some(&lane) = lane_of.get(&share.node) else { continue };
        let (start, end) = axis.extent(slot);
        let amounts = [share.cpus.into(), share.memory.0 as f64, share.gpus.len().into()];
        for column in start as usize..end.ceil() as usize {
            let part = end.min(column as f64 + 1.0) - start.max(column as f64);
            lanes[lane].used[column].iter_mut().zip(amounts).for_each(|(used, amount)| *used += amount * part);
        }
        lanes[lane].slots.push(slot);
    }
    lanes
}

impl Plan {
    fn select(&self, inventory: &Rc<Inventory>) -> anyhow::Result<NodeRow> {
        let partitions = inventory.select(&options::words(&self.partition)?, &options::hosts(&self.nodes)?);
        let nodes = partitions.into_iter().flat_map(|row| row.nodes).sorted().dedup().collect_vec();
        ensure!(!nodes.is_empty(), "no node is selected: sinfo lists the partitions and their nodes");
        Ok(NodeRow { inventory: inventory.clone(), partition: None, nodes })
    }
}

impl Run for Plan {
    async fn run(self, out: &mut Output) -> anyhow::Result<ExitCode> {
        const LINES_AROUND_CHART: u16 = STARTS_LISTED as u16 + 7;
        const WIDEST_NAME: usize = 24;
        let furthest = self.horizon.unwrap_or(Span::from_hours(24));
        ensure!(furthest.finite().is_some_and(|span| span > Span::ZERO), "the horizon must be a time above zero");
        let mut client = connection::connect().await?;
        let selected = self.select(&Inventory::new(client.cluster().await?))?;
        let mut slots = client.slots(clock::now() + furthest).await?;
        let (now, names) = (clock::now(), selected.nodes().map(|node| &node.spec.name).collect::<HashSet<_>>());
        slots.retain(|slot| slot.nodes.iter().any(|share| names.contains(&share.node)));
        slots.sort_by_key(|slot| (slot.start, slot.length));

        let last_end = slots.iter().filter_map(|slot| Some(slot.start + slot.length.finite()? - now)).max();
        let horizon =
            self.horizon.unwrap_or(last_end.unwrap_or(Span::from_hours(1)).clamp(Span::from_minutes(10), furthest));
        let (Width(width), Height(height)) = terminal_size::terminal_size().unwrap_or((Width(100), Height(50)));
        let width = usize::from(self.width.unwrap_or(width.max(40)));
        let rows = self.rows.unwrap_or(height.saturating_sub(LINES_AROUND_CHART).max(8).into());
        let per_line = selected.nodes.len().div_ceil(rows as usize);
        let groups = selected.nodes.chunks(per_line).map(|nodes| selected.with_nodes(nodes.into())).collect_vec();
        let longest_name = groups.iter().map(|group| group.node_list().len()).max().unwrap_or(0);
        let margin = Room { width: longest_name.min(WIDEST_NAME).min(width / 3), right: false };
        let axis = Axis { now, horizon, columns: width - margin.width - 1 };

        let drawn = lanes(groups, &slots, axis).into_iter().map(|lane| (lane.nodes.node_list(), lane.draw(axis)));
        for (name, cells) in [(String::new(), axis.ruler())].into_iter().chain(drawn) {
            let mut line = String::new();
            margin.put(&mut line, &name, "+");
            writeln!(out, "{line} {cells}")?;
        }
        let [idle, light, medium, dark, full] = SHADES;
        writeln!(out, "\n{idle} idle  {light}{medium}{dark} in use  {full} full  {OUT_OF_SERVICE} out of service")?;
        let (running, planned): (Vec<_>, Vec<_>) = slots.iter().partition(|slot| slot.running);
        writeln!(out, "{} running, {} to start", counted(running.len(), "job"), planned.len())?;
        for slot in planned.iter().unique_by(|slot| &slot.job).take(STARTS_LISTED) {
            let nodes = hostlist::fold(slot.nodes.iter().map(|share| &*share.node));
            writeln!(out, "{:.width$}", format!("  {} in {} on {nodes}", label(slot), slot.start - now))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
