//! A field of a record: its names, and how to read it.

use std::cmp::Reverse;

use berth_model::{Refusal, invalid, suggestion};

use super::value::{Dialect, Style, Value};

pub trait Record: Sized + 'static {
    /// What commands must know of a field besides its value.
    type Kind: Copy + PartialEq;
    const PLAIN: Self::Kind;
    const FIELDS: &[Field<Self>];
}

pub struct Field<R: Record> {
    /// For -o.
    pub letter: char,
    /// For -O and for layouts, with any other spellings after spaces.
    pub name: &'static str,
    /// Where the header is not the name in capitals.
    pub title: &'static str,
    /// Each of sacct's names with its width, such as `NCPUS%10`.
    pub acct: &'static str,
    /// What stands for a missing value, except in sacct and in JSON.
    pub missing: &'static str,
    pub kind: R::Kind,
    pub value: fn(&R) -> Value<'_>,
}

/// A table with a line `{ names } => value;` for each field.
macro_rules! fields {
    ($row:ident; $({ $($key:ident: $setting:expr),* } => $value:expr;)*) => {
        &[$(
            #[allow(clippy::needless_update)]
            Field { $($key: $setting,)* value: |#[allow(unused_variables)] $row| $value.into(), ..Field::BLANK }
        ),*]
    };
}
pub(super) use fields;

impl<R: Record> Field<R> {
    pub const BLANK: Self =
        Self { letter: '\0', name: "", title: "", acct: "", missing: "", kind: R::PLAIN, value: |_| Value::Absent };

    pub fn lettered(letter: char) -> Result<&'static Self, Refusal> {
        let found = R::FIELDS.iter().find(|field| field.letter == letter);
        found.ok_or_else(|| invalid!("no field has the letter {letter:?}: --helpformat lists them"))
    }

    pub fn named(name: &str) -> Result<&'static Self, Refusal> {
        let names = |field: &'static Self| field.name.split_whitespace();
        let found = R::FIELDS.iter().find(|field| names(field).any(|own| own.eq_ignore_ascii_case(name)));
        found.ok_or_else(|| invalid!("unknown field {name:?}: {}", suggestion(name, R::FIELDS.iter().flat_map(names))))
    }

    pub fn first_name(&self) -> &'static str {
        self.name.split(' ').next().unwrap_or_default()
    }

    /// Replaces `cell` by the field's text.
    pub fn spell(&self, row: &R, style: Style, cell: &mut String) {
        cell.clear();
        let value = (self.value)(row);
        if style.dialect != Dialect::Sacct && !self.missing.is_empty() && value.is_missing() {
            cell.push_str(self.missing);
        } else {
            value.write(cell, style).expect("a string takes any text");
        }
    }
}

/// The words of a layout. Each is `Label=Field`, or a field that is its own label.
pub fn layout<R: Record>(words: &'static str) -> Result<Vec<(&'static str, &'static Field<R>)>, Refusal> {
    let resolve = |word: &'static str| {
        let (label, name) = word.split_once('=').unwrap_or((word, word.trim_end_matches('?')));
        Ok((label, Field::named(name)?))
    };
    words.split_whitespace().map(resolve).collect()
}

/// What `--sort` asks for: fields, each with whether it descends.
pub struct Order<R: Record>(Vec<(&'static Field<R>, bool)>);

impl<R: Record> Order<R> {
    /// Letters or names between commas, each after an optional + or -.
    pub fn parse(list: &str) -> Result<Self, Refusal> {
        let key = |item: &str| {
            let name = item.trim_start_matches(['+', '-', '%']);
            Ok((name.parse().map_or_else(|_| Field::named(name), Field::lettered)?, item.starts_with('-')))
        };
        list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(key).collect::<Result<_, _>>().map(Self)
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.0.iter().map(|&(field, _)| field)
    }

    pub fn sorted<'a>(&self, rows: &'a [R]) -> Vec<&'a R> {
        let mut rows: Vec<&R> = rows.iter().collect();
        // Stable sorts from the last key to the first read each value once.
        for &(field, descends) in self.0.iter().rev() {
            match descends {
                true => rows.sort_by_cached_key(|&row| Reverse((field.value)(row))),
                false => rows.sort_by_cached_key(|&row| (field.value)(row)),
            }
        }
        rows
    }
}
