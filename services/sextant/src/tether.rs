//! What ties the processes of a local cluster to the `sextant cluster` that runs them.
//!
//! Two file locks do it, because the kernel frees a lock however its holder dies, and because a
//! process that a user brought back by hand is nobody's child. The supervisor holds one lock for as
//! long as the cluster should run. The members share the other for as long as they live.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

const SUPERVISOR: &str = "supervisor.lock";
const MEMBERS: &str = "members.lock";
const MEMBERS_TIMEOUT: Duration = Duration::from_secs(15);

fn open(folder: &Path, name: &str) -> Result<File> {
    let path = folder.join(name);
    let opened = File::options().create(true).append(true).open(&path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

fn is_taken(attempt: Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause).context("cannot lock a file"),
    }
}

/// The supervisor's end.
pub struct Tether {
    supervisor: File,
    members: File,
}

impl Tether {
    /// Claims a folder, once the members of an earlier run have left. New members wait at their
    /// start until [`Tether::let_members_start`].
    pub async fn claim(folder: &Path) -> Result<Tether> {
        let (supervisor, members) = (open(folder, SUPERVISOR)?, open(folder, MEMBERS)?);
        // Asking with a shared lock tells a supervisor from a member that is just being released.
        if is_taken(supervisor.try_lock_shared())? {
            bail!("{} is in use by another `sextant cluster`", folder.display());
        }
        let tether = Tether { supervisor, members };
        tether.release().await?;
        tether.supervisor.lock()?;
        Ok(tether)
    }

    pub fn let_members_start(&self) -> Result<()> {
        Ok(self.members.unlock()?)
    }

    /// Tells all members to stop, and waits until they have.
    pub async fn release(&self) -> Result<()> {
        self.supervisor.unlock()?;
        let deadline = Instant::now() + MEMBERS_TIMEOUT;
        while is_taken(self.members.try_lock())? {
            if Instant::now() > deadline {
                bail!("a process of this cluster is still running; stop it first");
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

/// A member's end. The future comes when the supervisor goes, or never if there is none now.
pub fn attach(folder: Option<&Path>) -> Result<impl Future<Output = ()> + Send + use<>> {
    let (release, released) = oneshot::channel();
    if let Some(folder) = folder {
        let (supervisor, members) = (open(folder, SUPERVISOR)?, open(folder, MEMBERS)?);
        let supervised = is_taken(supervisor.try_lock_shared())?;
        members.lock_shared()?;
        // The lock must last until the process has ended.
        std::mem::forget(members);
        if supervised {
            std::thread::spawn(move || supervisor.lock_shared().map(|()| release.send(())));
        }
    }
    Ok(async {
        if released.await.is_err() {
            std::future::pending().await
        }
    })
}
