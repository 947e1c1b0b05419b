//! Writes checked rows to a table.
//!
//! The input is taken in *windows* of a bounded size, and each is [sorted](super::sorter). The
//! order in which a window's rows are written depends only on those rows and the table. So a
//! position is a window and a count, and a resumed run sorts that window again and skips so many.

use anyhow::Result;
use serde_json::json;
use sextant_item::{Item, ItemKey, TableId};

use super::intake::{Intake, Position};
use super::lanes::Lanes;
use super::sorter::Sorter;
use crate::flags::Inward;
use crate::progress::Progress;
use crate::read::Checked;

/// Rows of the first piles are not held back, which keeps the server busy while a window is read.
const DIRECT_PILES: u8 = 48;
const ROWS_PER_LOOK: u64 = 250;

struct Output<'i, 'a> {
    intake: &'i mut Intake<'a>,
    lanes: Lanes,
    progress: Progress,
    position: Position,
    /// How many rows an earlier run wrote.
    written: u64,
}

/// Writes the rows that an earlier run did not.
pub fn rows(intake: &mut Intake<'_>, checked: &Checked, flags: &Inward) -> Result<()> {
    let (saved, total) = (intake.position(), checked.rows());
    let pile_of = piles(intake)?;
    let mut output = Output {
        lanes: Lanes::new(intake.server, intake.name, flags.connections),
        progress: Progress::new(&format!("writing {}", intake.name), total, "items"),
        position: Position { done: saved.start, total, start: saved.start, end: saved.start },
        written: saved.done,
        intake,
    };
    output.progress.advance(saved.start);
    let (mut sorter, mut bytes) = (Sorter::new(), 0);
    checked.read_again(saved.start, |key, text, item| {
        output.position.end += 1;
        match pile_of(item) {
            ..DIRECT_PILES => output.put(key, text)?,
            pile => sorter.add(pile, key, text)?,
        }
        bytes += text.len() as u64;
        let end = output.position.end;
        if end == saved.end || (end > saved.end && bytes >> 20 >= flags.sort_mb) {
            sorter.drain(|key, text| output.put(key, text))?;
            (output.position.start, bytes) = (end, 0);
        }
        Ok(())
    })?;
    sorter.drain(|key, text| output.put(key, text))?;
    output.position.start = total;
    output.save()
}

/// Another server does not say how it orders items, and gets them as they come.
fn piles(intake: &Intake<'_>) -> Result<impl Fn(&Item) -> u8 + use<>> {
    let (request, unknown) = (json!({"TableName": intake.name}), "UnknownOperationException");
    let answer = intake.server.call_unless("Sextant.DescribePlacement", &request, unknown)?;
    let seed = answer.and_then(|answer| answer["HashSeed"].as_u64()?.try_into().ok()).map(TableId);
    let name = intake.definition.key()?.swap_remove(0).name;
    Ok(move |item: &Item| {
        let hash = || Some(ItemKey::hash_of(seed?, item.get(&name)?.as_key()?));
        hash().map_or(0, |hash| hash.to_be_bytes()[0])
    })
}

impl Output<'_, '_> {
    fn put(&mut self, key: u128, item: &str) -> Result<()> {
        self.position.done += 1;
        let is_new = self.position.done > self.written;
        if is_new {
            self.lanes.put(key, item)?;
        }
        if self.position.done.is_multiple_of(ROWS_PER_LOOK) {
            self.progress.advance(ROWS_PER_LOOK);
            if is_new && self.intake.is_due() {
                self.save()?;
            }
        }
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        self.lanes.drain()?;
        self.intake.save(self.position)
    }
}
