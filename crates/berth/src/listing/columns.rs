//! The tables of squeue and sinfo, as -o and -O describe them.

use std::io::{self, Write};
use std::iter::repeat_n;

use berth_model::{Refusal, invalid, require};
use itertools::Itertools;

use super::field::{Field, Record};
use super::value::Style;

/// The room for a cell. A width of zero is as much as it needs.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub width: usize,
    pub right: bool,
}

pub struct Column<R: Record> {
    pub field: &'static Field<R>,
    pub title: String,
    room: Room,
    /// `%#P`: as wide as the widest cell.
    grows: bool,
    suffix: String,
}

pub struct Columns<R: Record> {
    prefix: String,
    pub columns: Vec<Column<R>>,
}

impl Room {
    /// Appends the text, padded or cut. One that is cut ends in `mark`.
    pub fn put(self, line: &mut String, text: &str, mark: &str) {
        if self.width == 0 {
            return line.push_str(text);
        }
        let Some(spare) = self.width.checked_sub(text.chars().count()) else {
            return line.extend(text.chars().take(self.width - mark.len()).chain(mark.chars()));
        };
        line.extend(repeat_n(' ', if self.right { spare } else { 0 }));
        line.push_str(text);
        line.extend(repeat_n(' ', if self.right { 0 } else { spare }));
    }

    pub fn parse_width(digits: &str) -> Result<usize, Refusal> {
        digits.parse::<u16>().map(usize::from).map_err(|_| invalid!("{digits:?} is not a width up to {}", u16::MAX))
    }

    /// Takes `[.][WIDTH]` from the start of the text.
    fn take(text: &str) -> Result<(Self, &str), Refusal> {
        let rest = text.strip_prefix('.').unwrap_or(text);
        let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let width = if digits.is_empty() { 0 } else { Self::parse_width(digits)? };
        Ok((Self { width, right: text.starts_with('.') }, rest))
    }
}

impl<R: Record> Column<R> {
    fn new(field: &'static Field<R>, room: Room, suffix: &str) -> Self {
        let title = if field.title.is_empty() { field.first_name().to_uppercase() } else { field.title.into() };
        Self { field, title, room, grows: false, suffix: suffix.into() }
    }
}

impl<R: Record> Columns<R> {
    /// -o: `%[.][WIDTH]LETTER` within any text.
    pub fn lettered(format: &str) -> Result<Self, Refusal> {
        if format == "%all" {
            return Ok(Self::all());
        }
        let (mut table, mut rest) = (Self { prefix: String::new(), columns: Vec::new() }, format);
        while let Some((text, tail)) = rest.split_once('%') {
            table.last_text().push_str(text);
            if let Some(tail) = tail.strip_prefix('%') {
                table.last_text().push('%');
                rest = tail;
                continue;
            }
            let (room, after) = Room::take(tail.strip_prefix('#').unwrap_or(tail))?;
            let letter = after.chars().next().ok_or_else(|| invalid!("the format ends in a % with no letter"))?;
            table
                .columns
                .push(Column { grows: tail.starts_with('#'), ..Column::new(Field::lettered(letter)?, room, "") });
            rest = &after[letter.len_utf8()..];
        }
        table.last_text().push_str(rest);
        Ok(table)
    }

    /// -O: `NAME[:[.][WIDTH][SUFFIX]]` between commas.
    pub fn named(format: &str) -> Result<Self, Refusal> {
        if format.eq_ignore_ascii_case("all") {
            return Ok(Self::all());
        }
        let column = |item: &str| {
            let (name, shape) = item.split_once(':').unwrap_or((item, "20"));
            let (room, suffix) = Room::take(shape)?;
            Ok(Column::new(Field::named(name.trim())?, room, suffix))
        };
        let columns: Vec<_> =
            format.split(',').filter(|item| !item.is_empty()).map(column).try_collect::<_, _, Refusal>()?;
        require!(!columns.is_empty(), "the format names no field");
        Ok(Self { prefix: String::new(), columns })
    }

    /// Every field that has a letter, in Slurm's order.
    fn all() -> Self {
        let lettered = R::FIELDS.iter().filter(|field| field.letter != '\0');
        let ordered = lettered.sorted_by_key(|field| (field.letter.is_uppercase(), field.letter));
        let columns = ordered.map(|field| Column::new(field, Room::default(), "|")).collect();
        let mut table = Self { prefix: String::new(), columns };
        table.last_text().clear();
        table
    }

    fn last_text(&mut self) -> &mut String {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn print(&mut self, out: &mut impl Write, rows: &[&R], header: bool, style: Style) -> io::Result<()> {
        const NARROWEST: usize = 9;
        let (mut line, mut cell) = (String::new(), String::new());
        for column in self.columns.iter_mut().filter(|column| column.grows) {
            let width = |row: &&R| {
                column.field.spell(row, style, &mut cell);
                cell.chars().count()
            };
            column.room.width = rows.iter().map(width).fold(NARROWEST, usize::max);
        }
        for row in header.then_some(None).into_iter().chain(rows.iter().map(Some)) {
            line.clone_from(&self.prefix);
            for column in &self.columns {
                match row {
                    Some(row) => column.field.spell(row, style, &mut cell),
                    None => cell.clone_from(&column.title),
                }
                column.room.put(&mut line, &cell, "");
                line.push_str(&column.suffix);
            }
            line.push('\n');
            out.write_all(line.as_bytes())?;
        }
        Ok(())
    }
}

/// Lists the fields that -o and -O take.
pub fn print_choices<R: Record>(out: &mut impl Write) -> io::Result<()> {
    for field in R::FIELDS.iter().sorted_by_key(|field| field.name.to_lowercase()) {
        let letter = if field.letter == '\0' { String::new() } else { format!("%{}", field.letter) };
        writeln!(out, "{letter:3}{}", field.name)?;
    }
    Ok(())
}
