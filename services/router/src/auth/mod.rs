//! Who a caller is: the keys file, and the check of a request's signature against it.
//!
//! The file is read again while the server runs. A change is taken only when two reads in a row
//! agree, because a file caught half saved can be valid and still wrong: cut off before its
//! `tables` line, it would open every table to that key. A file that is broken or missing changes
//! nothing, and is reported once.

mod keys_file;
mod signature;
mod toml_file;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, RwLock};
use std::time::Duration;

use prometheus::{IntGauge, register_int_gauge};
use rustc_hash::FxHashMap;

pub use keys_file::{KeyEntry, parse_keys};
pub use signature::Claim;
use signature::Key;
pub use toml_file::{FileError, TomlFile};

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

static BROKEN: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "Whether the keys file is unusable, so that older keys are still in force";
    register_int_gauge!("sextant_keys_file_broken", help).expect("a valid metric")
});

pub struct Keys {
    path: PathBuf,
    by_id: RwLock<FxHashMap<String, Arc<Key>>>,
}

/// Follows the changes of a keys file.
pub struct KeysWatcher {
    keys: Arc<Keys>,
    last_read: Option<Result<TomlFile, FileError>>,
    settled: bool,
}

impl Keys {
    pub fn load(path: &Path) -> Result<Keys, FileError> {
        let keys = Keys { path: path.into(), by_id: RwLock::default() };
        keys.adopt(&TomlFile::read(path)?)?;
        Ok(keys)
    }

    fn adopt(&self, file: &TomlFile) -> Result<usize, FileError> {
        let entries = parse_keys(file)?;
        let count = entries.len();
        let by_id = entries.into_iter().map(|entry| (entry.id.clone(), Arc::new(Key::new(entry))));
        *self.by_id.write().expect("no panic under the lock") = by_id.collect();
        BROKEN.set(0);
        Ok(count)
    }

    fn get(&self, id: &str) -> Option<Arc<Key>> {
        self.by_id.read().expect("no panic under the lock").get(id).cloned()
    }
}

impl KeysWatcher {
    pub fn new(keys: Arc<Keys>) -> KeysWatcher {
        KeysWatcher { keys, last_read: None, settled: false }
    }

    /// Reads the file once. When a change has held since the last call, it is adopted, and the
    /// answer is the number of keys or what is wrong.
    pub fn check(&mut self) -> Option<Result<usize, FileError>> {
        let read = TomlFile::read(&self.keys.path);
        if self.last_read.as_ref() != Some(&read) {
            (self.last_read, self.settled) = (Some(read), false);
            return None;
        }
        if std::mem::replace(&mut self.settled, true) {
            return None;
        }
        Some(read.and_then(|file| self.keys.adopt(&file)))
    }

    /// Blocks for ever. It wants a thread of its own, where a slow disk holds up no request.
    #[expect(clippy::disallowed_methods, reason = "this thread does nothing but follow a file")]
    pub fn run(mut self) -> ! {
        loop {
            match self.check() {
                Some(Ok(count)) => tracing::info!(count, "keys loaded"),
                Some(Err(cause)) => {
                    BROKEN.set(1);
                    tracing::error!("keeping the keys in force: {cause}");
                }
                None => {}
            }
            std::thread::sleep(RELOAD_INTERVAL);
        }
    }
}
