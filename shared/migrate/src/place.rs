//! A folder, on this machine or in a bucket. A file is written whole or not at all, and durably.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::Serialize;

use crate::flags::{S3Flags, ServerFlags};
use crate::{s3, wait};

/// Names within a place, with `/` between their parts, and sizes.
pub type Listing = BTreeMap<String, u64>;

#[derive(Clone)]
pub struct Place {
    store: Arc<dyn ObjectStore>,
    /// As the user wrote it, ready for a name to be added.
    shown: String,
}

impl Place {
    /// A folder to write to, which is made if it is missing.
    pub fn make(location: &str, s3: &S3Flags, server: &ServerFlags) -> Result<Place> {
        if !location.contains("://") {
            std::fs::create_dir_all(location)
                .with_context(|| format!("cannot make the folder {location}"))?;
        }
        Place::open(location, s3, server)
    }

    pub fn open(location: &str, s3: &S3Flags, server: &ServerFlags) -> Result<Place> {
        let store: Arc<dyn ObjectStore> = if let Some(rest) = location.strip_prefix("s3://") {
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            Arc::new(PrefixStore::new(s3::bucket(bucket, s3, server)?, Path::parse(prefix)?))
        } else {
            ensure!(
                !location.contains("://"),
                "{location} is neither a path nor s3://BUCKET/PREFIX"
            );
            let folder = if location.is_empty() { "." } else { location };
            ensure!(metadata(folder)?.is_dir(), "{location} is not a folder");
            Arc::new(
                LocalFileSystem::new_with_prefix(folder)?
                    .with_fsync(true)
                    .with_automatic_cleanup(true),
            )
        };
        let slash = if location.is_empty() || location.ends_with('/') { "" } else { "/" };
        Ok(Place { store, shown: format!("{location}{slash}") })
    }

    /// The folder and the size of one file, if that is what the location names.
    pub fn of_file(
        location: &str,
        s3: &S3Flags,
        server: &ServerFlags,
    ) -> Result<Option<(Place, String, u64)>> {
        let (folder, name) = location.split_at(location.rfind('/').map_or(0, |slash| slash + 1));
        if location.contains("://") {
            if name.is_empty() || folder.ends_with("://") {
                return Ok(None);
            }
        } else if metadata(location)?.is_dir() {
            return Ok(None);
        } else {
            let is_file = metadata(location)?.is_file();
            ensure!(
                is_file,
                "{location} is not a file: input is read twice, so a pipe will not do"
            );
        }
        let place = Place::open(folder, s3, server)?;
        Ok(place.size(name)?.map(|size| (place, name.to_owned(), size)))
    }

    pub fn show(&self, name: &str) -> String {
        format!("{}{name}", self.shown)
    }

    /// All files at any depth under `folder`, which is empty for the whole place.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        let files = self.store.list(Some(&Path::parse(folder)?));
        let listing = wait(files.map_ok(|file| (file.location.into(), file.size)).try_collect());
        listing.map_err(told_once).with_context(|| format!("cannot list {}", self.show(folder)))
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        match wait(self.store.head(&Path::parse(name)?)) {
            Ok(file) => Ok(Some(file.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => {
                Err(told_once(error)).with_context(|| format!("cannot read {}", self.show(name)))
            }
        }
    }

    pub fn read(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        wait(self.store.get_range(&Path::parse(name)?, range)).map_err(told_once)
    }

    /// A small file, such as a manifest.
    pub fn text(&self, name: &str) -> Result<String> {
        let read = || -> Result<String> {
            let file = wait(self.store.get(&Path::parse(name)?)).map_err(told_once)?;
            ensure!(file.meta.size <= 256 << 20, "it is over 256 MB");
            let text = String::from_utf8(wait(file.bytes())?.into()).context("it is not UTF-8")?;
            Ok(text.trim_start_matches('\u{feff}').to_owned())
        };
        read().with_context(|| format!("cannot read {}", self.show(name)))
    }

    pub fn write(&self, name: &str, content: impl Into<Bytes>) -> Result<()> {
        let written = wait(self.store.put(&Path::parse(name)?, content.into().into()));
        written
            .map(drop)
            .map_err(told_once)
            .with_context(|| format!("cannot write {}", self.show(name)))
    }

    pub fn write_json(&self, name: &str, content: &impl Serialize) -> Result<()> {
        self.write(name, serde_json::to_string_pretty(content)? + "\n")
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match wait(self.store.delete(&Path::parse(name)?)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => {
                Err(told_once(error)).with_context(|| format!("cannot remove {}", self.show(name)))
            }
        }
    }
}

/// The text of the store's error already has all its causes.
fn told_once(error: object_store::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

fn metadata(path: &str) -> Result<std::fs::Metadata> {
    std::fs::metadata(path).with_context(|| format!("cannot read {path}"))
}
