//! `sextant load`. Every file and every name is checked before the first table is made.

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64;

use crate::flags::{CsvFlags, Format, Load};
use crate::manifest::{self, Manifest};
use crate::place::{Listing, Place};
use crate::progress::counted;
use crate::read::{Algorithm, Checked, Input, Leniency, Promise, Reading, Rules};
use crate::server::Server;
use crate::write::{self, Intake, Reuse};

pub fn run(flags: &Load) -> Result<Vec<String>> {
    let Load { source, inward, .. } = flags;
    let place = Place::open(source, &inward.s3, &inward.server)?;
    let present = place.list("")?;
    if !present.contains_key(manifest::NAME) {
        ensure!(
            !present.contains_key(manifest::UNFINISHED),
            "the dump in {source} is incomplete: finish it with `sextant dump --resume`"
        );
        bail!("{source} has no {}, so it is not a dump or is incomplete", manifest::NAME);
    }
    let Manifest { id, started, mut tables, .. } = Manifest::read(&place)?;
    for name in &flags.tables {
        ensure!(tables.iter().any(|it| it.name == *name), "the dump has no table {name:?}");
    }
    tables.retain(|table| flags.tables.is_empty() || flags.tables.contains(&table.name));
    let names = inward.names(&tables.iter().map(|it| it.name.as_str()).collect::<Vec<_>>())?;
    let check_all = || {
        let checked = tables.iter().map(|table| check(&place, &present, table));
        checked.collect::<Result<Vec<_>>>().context("the dump is refused, and nothing was written")
    };
    if inward.check {
        let line = |(table, checked): (&manifest::Table, Checked)| {
            format!(
                "{} is whole: {}, cut at {started}",
                table.name,
                counted(checked.rows(), "item")
            )
        };
        return Ok(tables.iter().zip(check_all()?).map(line).collect());
    }

    let server = Server::of(&inward.server)?;
    let mut intakes = Vec::new();
    for (table, name) in tables.iter().zip(&names) {
        let mut intake =
            Intake::plan(&server, name, Some(&table.definition), inward, Reuse::Never)?;
        intake.identify(xxh3_64(format!("{id} {}", table.name).as_bytes()))?;
        intakes.push(intake);
    }
    let checked = check_all()?;
    write::all(&mut intakes, |place, intake| write::rows(intake, &checked[place], inward))?;
    let line = |(name, checked): (&String, &Checked)| {
        format!("loaded {} into {name}, as of {started}", counted(checked.rows(), "item"))
    };
    Ok(names.iter().zip(&checked).map(line).collect())
}

fn check(place: &Place, present: &Listing, table: &manifest::Table) -> Result<Checked> {
    let input = |file: &manifest::File| {
        let checksum = Some((Algorithm::Sha256, file.sha256.clone()));
        Input::promised(place, present, file.name.clone(), Promise { items: file.items, checksum })
    };
    let inputs = table.files.iter().map(input).collect::<Result<_>>()?;
    let rules = Rules::of(&table.definition)?;
    let reading = Reading { rules, format: Some(Format::Json), csv: CsvFlags::default() };
    // The items were in one table, so no key can be there twice.
    Checked::new(inputs, reading, Leniency { skip_bad_rows: false, keep_last: None })
}
