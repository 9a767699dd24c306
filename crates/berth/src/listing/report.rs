//! The tables of sacct and sstat.

use std::io::{self, Write};

use berth_model::{Refusal, invalid, require, suggestion};
use itertools::Itertools;

use super::columns::Room;
use super::field::{Field, Record};
use super::job_fields::Kind;
use super::jobs::JobRow;
use super::options::abbreviates;
use super::value::{Dialect, Style, UNIT_LETTERS, Units};

/// Slurm leaves these blank where nothing gathers them, so scripts that name them can go on.
const UNMEASURED: &str = "AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize ConsumedEnergy \
    ConsumedEnergyRaw MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask \
    MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode MaxVMSizeTask MinCPU MinCPUNode \
    MinCPUTask TRESUsageInAve TRESUsageInMax TRESUsageInMin TRESUsageInTot TRESUsageOutAve TRESUsageOutMax \
    TRESUsageOutMin TRESUsageOutTot";

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Fields between commas, each as NAME or NAME%WIDTH. A negative width aligns left
    #[arg(short = 'o', long, alias = "fields", value_name = "FIELDS")]
    format: Vec<String>,
    /// List the fields that --format takes
    #[arg(short = 'e', long)]
    pub helpformat: bool,
    /// Print no header
    #[arg(short, long)]
    noheader: bool,
    /// End every field with |, and pad none
    #[arg(short, long)]
    parsable: bool,
    /// Put | between fields, and pad none
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// Use this in place of | with -p or -P
    #[arg(long, value_name = "TEXT", default_value = "|", hide_default_value = true, allow_hyphen_values = true)]
    delimiter: String,
    /// Give sizes in this unit: K, M, G, T or P
    #[arg(long, value_name = "UNIT", value_parser = unit)]
    units: Option<usize>,
    /// Leave sizes in the units they are kept in: 2048M, not 2G
    #[arg(long)]
    noconvert: bool,
}

fn unit(text: &str) -> Result<usize, Refusal> {
    let letter = text.to_uppercase().chars().next();
    letter.and_then(|letter| UNIT_LETTERS.find(letter)).ok_or_else(|| invalid!("write K, M, G, T or P"))
}

#[derive(Clone, Copy)]
struct Column {
    title: &'static str,
    /// `None` is a figure that berth does not measure.
    field: Option<&'static Field<JobRow>>,
    room: Room,
}

pub struct Report<'a> {
    options: &'a ReportOptions,
    columns: Vec<Column>,
}

/// `NAME` or `NAME%[-]WIDTH`.
fn split_room(item: &str) -> Result<(&str, Option<Room>), Refusal> {
    let Some((name, width)) = item.split_once('%') else { return Ok((item, None)) };
    Ok((name, Some(Room { width: Room::parse_width(width.trim_start_matches('-'))?, right: !width.starts_with('-') })))
}

fn known_columns() -> Result<Vec<Column>, Refusal> {
    let measured =
        JobRow::FIELDS.iter().flat_map(|field| field.acct.split_whitespace().map(move |item| (item, Some(field))));
    let column = |(item, field)| {
        let (title, room) = split_room(item)?;
        Ok(Column { title, field, room: room.unwrap_or(Room { width: title.len().max(10), right: true }) })
    };
    measured.chain(UNMEASURED.split(' ').map(|name| (name, None))).map(column).collect()
}

pub fn print_choices(out: &mut impl Write) -> anyhow::Result<()> {
    let names = known_columns()?.into_iter().filter(|column| column.field.is_some()).map(|column| column.title);
    for line in names.sorted_by_key(|name| name.to_lowercase()).collect_vec().chunks(4) {
        writeln!(out, "{}", line.iter().map(|name| format!("{name:20}")).join("").trim_end())?;
    }
    Ok(())
}

impl<'a> Report<'a> {
    /// The fields of `preset` and then those of --format, or `default` if there are none.
    pub fn new(tool: &str, options: &'a ReportOptions, preset: Option<&str>, default: &str) -> Result<Self, Refusal> {
        let asked = preset.into_iter().chain(options.format.iter().map(String::as_str)).join(",");
        let (known, mut columns) = (known_columns()?, Vec::new());
        for item in (if asked.is_empty() { default } else { &asked }).split([',', ' ']).filter(|item| !item.is_empty())
        {
            let (name, room) = split_room(item)?;
            let sized = |column: &Column| Column { room: room.unwrap_or(column.room), ..*column };
            if name.eq_ignore_ascii_case("all") {
                let measured = known.iter().filter(|column| column.field.is_some());
                columns.extend(measured.sorted_by_key(|column| column.title.to_lowercase()).map(sized));
                continue;
            }
            // As in Slurm, any start of a name will do.
            let found = known
                .iter()
                .filter(|column| abbreviates(name, column.title))
                .min_by_key(|column| column.title.len() > name.len());
            let choices = || suggestion(name, known.iter().map(|column| column.title));
            columns.push(sized(found.ok_or_else(|| invalid!("Invalid field requested: {name:?}: {}", choices()))?));
        }
        require!(!columns.is_empty(), "the format names no field");
        let blank = columns.iter().filter(|column| column.field.is_none()).map(|column| column.title).join(", ");
        if !blank.is_empty() {
            eprintln!("{tool}: warning: berth does not measure these, and leaves them blank: {blank}");
        }
        Ok(Self { options, columns })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<JobRow>> {
        self.columns.iter().filter_map(|column| column.field)
    }

    pub fn print(&self, out: &mut impl Write, rows: impl IntoIterator<Item = JobRow>) -> io::Result<()> {
        let options = self.options;
        let plain = Style::new(Dialect::Sacct, options.noconvert);
        let style = Style { units: options.units.map_or(plain.units, Units::Fixed), ..plain };
        let parsable = options.parsable || options.parsable2;
        let (mut line, mut cell) = (String::new(), String::new());
        let mut print = |fill: &dyn Fn(&Column, &mut String), mark| {
            line.clear();
            for column in &self.columns {
                fill(column, &mut cell);
                (if parsable { Room::default() } else { column.room }).put(&mut line, &cell, mark);
                line.push_str(if parsable { &options.delimiter } else { " " });
            }
            writeln!(out, "{}", &line[..line.len() - if options.parsable2 { options.delimiter.len() } else { 0 }])
        };
        if !options.noheader {
            print(&|column, cell| column.title.clone_into(cell), "")?;
            if !parsable {
                print(&|column, cell| *cell = "-".repeat(column.room.width), "")?;
            }
        }
        for row in rows {
            let fill = |column: &Column, cell: &mut String| match column.field {
                Some(field) if field.kind != Kind::JobOnly || row.step().is_none() => field.spell(&row, style, cell),
                _ => cell.clear(),
            };
            print(&fill, "+")?;
        }
        Ok(())
    }
}
