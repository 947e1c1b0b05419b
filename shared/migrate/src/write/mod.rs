//! Puts items into tables.

mod batch;
mod intake;
mod lanes;

use anyhow::{Context, Result};

pub use batch::{Batch, send};
pub use intake::{Intake, Position, Reuse, UNFINISHED};

use crate::flags::Inward;
use crate::progress::Progress;
use crate::read::Checked;
use lanes::Lanes;

/// Makes the tables, fills each, and finishes them. None loses its mark before all are whole.
pub fn all<'a>(
    intakes: &mut [Intake<'a>],
    mut fill: impl FnMut(usize, &mut Intake<'a>) -> Result<()>,
) -> Result<()> {
    intakes.iter_mut().try_for_each(Intake::begin)?;
    let mut rest = || {
        intakes.iter_mut().enumerate().try_for_each(|(place, intake)| fill(place, intake))?;
        intakes.iter().try_for_each(Intake::finish)?;
        intakes.iter().try_for_each(Intake::unmark)
    };
    rest().context("stopped part way; add --resume to go on")
}

/// Writes the rows that an earlier attempt did not.
pub fn rows(intake: &mut Intake<'_>, checked: &Checked, flags: &Inward) -> Result<()> {
    const ROWS_PER_LOOK: u64 = 250;
    let (mut done, total) = (intake.position().done, checked.rows());
    let progress = Progress::new(&format!("writing {}", intake.name), total, "items");
    progress.advance(done);
    let mut lanes = Lanes::new(intake.server, intake.name, flags.connections);
    checked.read_again(done, |key, item| {
        lanes.put(key, item)?;
        done += 1;
        if done % ROWS_PER_LOOK == 0 {
            progress.advance(ROWS_PER_LOOK);
            if intake.is_due() {
                lanes.drain()?;
                intake.save(Position { done, total })?;
            }
        }
        Ok(())
    })?;
    lanes.drain()?;
    intake.save(Position { done, total })
}
