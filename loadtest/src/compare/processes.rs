//! The processes of one server, with a new folder to work in. Dropping them stops them and removes it.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

pub struct Processes {
    children: Vec<Child>,
    log: File,
    folder: tempfile::TempDir,
}

impl Processes {
    pub fn new(under: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("sextant-compare-").tempdir_in(under);
        let folder =
            folder.with_context(|| format!("cannot make a folder in {}", under.display()))?;
        Ok(Self { children: Vec::new(), log: File::create(folder.path().join("log"))?, folder })
    }

    pub fn spawn(&mut self, command: &mut Command) -> Result<()> {
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?);
        self.children.push(
            command
                .spawn()
                .with_context(|| format!("cannot run {}", command.get_program().display()))?,
        );
        Ok(())
    }

    pub async fn wait_until<T>(&mut self, ready: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let answer = ready().await;
            self.check_alive()?;
            if answer.is_ok() || Instant::now() > deadline {
                return answer.context("it did not start");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn check_alive(&mut self) -> Result<()> {
        for child in &mut self.children {
            if let Some(status) = child.try_wait()? {
                bail!(
                    "it stopped ({status}):\n{}",
                    crate::read_text(&self.folder.path().join("log"))?
                );
            }
        }
        Ok(())
    }

    /// Those that were started here, and those that `sextant cluster` started.
    pub fn ids(&self) -> Vec<u32> {
        let listed =
            std::fs::read(self.folder.path().join("data/processes.json")).unwrap_or_default();
        let listed: Vec<serde_json::Value> = serde_json::from_slice(&listed).unwrap_or_default();
        let listed =
            listed.iter().filter_map(|process| process["pid"].as_u64()).map(|id| id as u32);
        listed.chain(self.children.iter().map(Child::id)).collect()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let deadline = Instant::now() + STOP_LIMIT;
        let is_running = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        for child in &mut self.children {
            // Asked first, so that a cluster stops its own children.
            if is_running(child) {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
            while is_running(child) && Instant::now() < deadline {
                std::thread::sleep(POLL);
            }
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Loopback addresses that were free a moment ago, all different.
pub fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let listeners =
        (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    Ok(listeners.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?)
}

/// The program at the given path, or else beside this one or on the PATH.
pub fn find(given: Option<&Path>, name: &str) -> Option<PathBuf> {
    if let Some(path) = given {
        return std::path::absolute(path).ok();
    }
    let beside = std::env::current_exe().ok().map(|program| program.with_file_name(name));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        beside.into_iter().chain(std::env::split_paths(&path).map(|folder| folder.join(name)));
    std::path::absolute(candidates.find(|candidate| candidate.is_file())?).ok()
}
