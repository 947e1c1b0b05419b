//! Puts items into tables.

mod batch;
mod intake;
mod lanes;
mod rows;
mod sorter;

use anyhow::{Context, Result};

pub use batch::{Batch, send};
pub use intake::{Intake, Position, Reuse, UNFINISHED};
pub use rows::rows;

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
