//! CSV as people save it.
//!
//! The header is the first row that names the table's key, which also shows what the delimiter is
//! and which rows are titles. An empty cell means that the item lacks the attribute.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use csv::ByteRecord;
use sextant_item::json::write_item;
use sextant_item::{Item, ValueType};

use super::cells::Notation;
use super::records::{Record, Records};
use super::{Found, NOT_UTF8, Reading, Sink};
use crate::progress::quoted;

/// The header must lie within so many bytes and rows.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_ROWS: usize = 20;

struct Header {
    line: u64,
    delimiter: u8,
    names: Vec<String>,
    fault: Option<String>,
}

pub fn read(mut text: impl Read, reading: &Reading, sink: Sink) -> Result<()> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let header = Header::find(&head, reading)?;
    let kinds = header.kinds(reading)?;
    let notation = Notation::new(&reading.csv, header.delimiter);
    let mut records = Records::new(head.as_slice().chain(text), header.delimiter);
    let mut json = Vec::new();
    while let Some(Record { line, fault }) = records.next()? {
        let cells = &records.cells;

        if line == header.line || (fault.is_none() && cells.as_slice().trim_ascii().is_empty()) {
            continue;
        }
        if line < header.line {
            let title = quoted(&String::from_utf8_lossy(&cells[0]));
            sink(line, Found::Skipped(format!("left out, as it is above the header: {title}")))?;
            continue;
        }
        let item = fault.map_or_else(|| header.item(cells, &kinds, &notation), Err);
        match item.and_then(|item| Ok((reading.rules.check(&item)?, item))) {
            Ok((key, item)) => {
                json.clear();
                write_item(&mut json, &item);
                sink(line, Found::Item(key, str::from_utf8(&json)?, &item))?;
            }
            Err(cause) => sink(line, Found::Bad(cause))?,
        }
    }
    Ok(())
}

fn name_of(cell: &str) -> &str {
    cell.trim_start_matches('\u{feff}').trim()
}

impl Header {
    fn find(head: &[u8], reading: &Reading) -> Result<Header> {
        let delimiters = reading.csv.delimiter.map_or(b",;\t|".to_vec(), |given| vec![given]);
        let mut rows = Vec::new();
        for delimiter in delimiters {
            let mut records = Records::new(head, delimiter);
            for _ in 0..HEAD_ROWS {
                let Some(Record { line, fault }) = records.next()? else { break };
                let names = records.cells.iter().map(|cell| String::from_utf8_lossy(cell).into());
                rows.push(Header { line, delimiter, names: names.collect(), fault });
            }
        }
        rows.sort_by_key(|row| (row.line, std::cmp::Reverse(row.names.len())));
        let key = &reading.rules.key;
        let naming_key = |same: fn(&str, &str) -> bool| {
            let has = |row: &Header, key: &str| row.names.iter().any(|it| same(name_of(it), key));
            rows.iter().position(|row| key.iter().all(|part| has(row, &part.name)))
        };
        if let Some(place) = naming_key(|one, other| one == other) {
            return rows.swap_remove(place).tidied(reading.csv.trim);
        }
        let wanted: Vec<String> = key.iter().map(|part| quoted(&part.name)).collect();
        let wanted = wanted.join(" and ");
        if let Some(place) = naming_key(|one, other| one.to_lowercase() == other.to_lowercase()) {
            bail!(
                "the header on line {} has the key {wanted} in another letter case: spell them alike",
                rows[place].line
            );
        }
        let Some(first) = rows.first() else { bail!("it is empty") };
        let first = first.names.join(&char::from(first.delimiter).to_string());
        ensure!(!first.contains(['\0', char::REPLACEMENT_CHARACTER]), "it {NOT_UTF8}");
        bail!(
            "no header names the key {wanted}; the first row is {} (--delimiter sets an unusual one)",
            quoted(&first)
        )
    }

    fn tidied(mut self, trim: bool) -> Result<Header> {
        let line = self.line;
        if let Some(fault) = &self.fault {
            bail!("in the header on line {line}, {fault}");
        }
        for (place, name) in self.names.iter().enumerate() {
            let shown = quoted(name);
            ensure!(
                !name.contains(char::REPLACEMENT_CHARACTER),
                "the header on line {line} {NOT_UTF8}"
            );
            ensure!(
                trim || name.trim() == name,
                "the header on line {line} has spaces around {shown}: remove them, or add --trim to \
                 remove those around every cell"
            );
            ensure!(
                !(trim && name.trim().starts_with('"') && !name.starts_with('"')),
                "the header on line {line} has a space before a quote, which makes the quote text"
            );
            let is_repeated = self.names[..place].iter().any(|it| name_of(it) == name_of(name));
            ensure!(
                name_of(name).is_empty() || !is_repeated,
                "line {line} has two columns {shown}"
            );
        }
        self.names.iter_mut().for_each(|name| *name = name_of(name).to_owned());
        while self.names.pop_if(|name| name.is_empty()).is_some() {}
        Ok(self)
    }

    /// A column is a string unless it is a key or `--types` names it.
    fn kinds(&self, Reading { rules, csv, .. }: &Reading) -> Result<Vec<ValueType>> {
        let keys = || rules.key.iter().chain(&rules.index_keys).map(|it| (&it.name, it.kind));
        for (name, kind) in &csv.types {
            let columns = || self.names.iter().map(|it| quoted(it)).collect::<Vec<_>>().join(", ");
            ensure!(
                self.names.contains(name),
                "--types names {name:?}, but the columns are {}",
                columns()
            );
            let agrees = keys().all(|key| key.0 != name || key.1 == *kind);
            ensure!(agrees, "--types gives the key {name:?} another type than the table does");
        }
        let typed = || keys().chain(csv.types.iter().map(|(name, kind)| (name, *kind)));
        let kind = |name| typed().find(|it| it.0 == name).map_or(ValueType::S, |it| it.1);
        Ok(self.names.iter().map(kind).collect())
    }

    fn item(
        &self,
        cells: &ByteRecord,
        kinds: &[ValueType],
        notation: &Notation,
    ) -> Result<Item, String> {
        let (found, expected) = (cells.len(), self.names.len());
        if found < expected || cells.iter().skip(expected).any(|it| !it.trim_ascii().is_empty()) {
            return Err(format!("the header has {expected} cells, and this row has {found}"));
        }
        let cells = cells.iter().map(str::from_utf8).collect::<Result<Vec<_>, _>>();
        let cells = cells.map_err(|_| NOT_UTF8)?;
        if self.names.iter().zip(&cells).all(|(name, cell)| name == name_of(cell)) {
            return Err("repeats the header".into());
        }
        let mut attributes = Vec::with_capacity(expected);
        for (place, ((name, kind), cell)) in (1..).zip(self.names.iter().zip(kinds).zip(cells)) {
            let value =
                notation.value(cell, *kind).map_err(|cause| format!("{name:?}: {cause}"))?;
            if let Some(value) = value {
                Item::check_name(name).map_err(|_| format!("column {place} has no usable name"))?;
                attributes.push((name.clone(), value));
            }
        }
        Ok(attributes.into())
    }
}
