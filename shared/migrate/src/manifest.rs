//! A dump's manifest, which `docs/formats.md` describes.
//!
//! It is written last and in one step, so a dump without one is incomplete. It holds the checksum
//! of every other file, and of its own content.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::definition::Definition;
use crate::place::Place;
use crate::read::Algorithm;

pub const NAME: &str = "sextant-dump.json";
/// There from the start of a dump until its end.
pub const UNFINISHED: &str = "sextant-dump.unfinished.json";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub id: String,
    /// When the cut was asked for.
    pub started: String,
    pub written_by: String,
    pub tables: Vec<Table>,
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub definition: Definition,
    pub files: Vec<File>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub items: u64,
    pub bytes: u64,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u64,
    sha256: String,
    #[serde(borrow)]
    dump: &'a RawValue,
}

/// A tool that changes line endings changes nothing that JSON means.
fn checksum(dump: &RawValue) -> String {
    Algorithm::Sha256.of(dump.get().replace('\r', "").as_bytes())
}

impl Manifest {
    pub fn write(&self, place: &Place) -> Result<()> {
        let dump =
            RawValue::from_string(serde_json::to_string_pretty(self)?.replace('\n', "\n  "))?;
        place.write_json(NAME, &Envelope { format: FORMAT, sha256: checksum(&dump), dump: &dump })
    }

    pub fn read(place: &Place) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let (text, shown) = (place.text(NAME)?, place.show(NAME));
        let damaged = || format!("{shown} is damaged");
        let Version { format } = serde_json::from_str(&text).with_context(damaged)?;
        if format != FORMAT {
            bail!(
                "{shown} has format {format}, and this version of Sextant reads format {FORMAT}: \
                 run the version that wrote it, or a later one"
            );
        }
        let Envelope { sha256, dump, .. } = serde_json::from_str(&text).with_context(damaged)?;
        ensure!(checksum(dump) == sha256, "{shown} is damaged: its checksum does not match");
        serde_json::from_str(dump.get()).with_context(damaged)
    }
}
