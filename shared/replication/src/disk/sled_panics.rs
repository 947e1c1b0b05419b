//! Damage that makes sled panic.
//!
//! Some damage trips an assertion inside sled instead of a checksum. A release build cannot catch a
//! panic, and the next start would trip on the same bytes. So a hook leaves the same note as for
//! any other damage on the way out, and the next start acts on that.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Mutex, Once, Weak};

use super::folder::Folder;
use super::sled_store::note_damage;

/// A server has one store, and a panic does not say which it came from.
static LATEST: Mutex<Weak<Folder>> = Mutex::new(Weak::new());

thread_local!(static RECOVERING: RefCell<Option<Arc<Folder>>> = const { RefCell::new(None) });

/// Blames the folder's store for any panic in `recover`, and afterwards for those in sled's code.
pub(super) fn noting_panics<T>(folder: &Arc<Folder>, recover: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            note(panic);
        }));
    });
    if let Ok(mut latest) = LATEST.lock() {
        *latest = Arc::downgrade(folder);
    }
    RECOVERING.set(Some(folder.clone()));
    let recovered = recover();
    RECOVERING.take();
    recovered
}

fn note(panic: &PanicHookInfo) {
    let said = panic.payload_as_str().unwrap_or_default();
    let is_in_sled = panic.location().is_some_and(|place| place.file().contains("/sled-0."));
    let latest = || LATEST.lock().ok().filter(|_| is_in_sled)?.upgrade();
    let folder = RECOVERING.try_with(RefCell::take).ok().flatten().or_else(latest);
    // An error of the operating system, such as a full disk, may pass.
    if let Some(folder) = folder.filter(|_| !said.contains("Os {")) {
        let why = format!("sled panicked on {}: {said}", folder.store().display());
        let fault = note_damage(&folder, why);
        tracing::error!("{fault}");
    }
}
