//! Starts the servers that are compared, each on a free loopback port with a new data folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::client::{Client, Credentials, Endpoint, Target};

const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Product {
    /// `sextant serve`
    Solo,
    /// `sextant cluster`: nine processes, six replicas
    Cluster,
    /// `sextant serve --on-conflict cancel`
    SoloCancel,
    /// `sextant cluster --on-conflict cancel`
    ClusterCancel,
    /// `sextant serve --in-memory`
    SoloMemory,
    /// Dynoxide on disk
    Dynoxide,
    /// Dynoxide in memory
    DynoxideMemory,
}

impl Product {
    pub fn is_sextant(self) -> bool {
        !matches!(self, Self::Dynoxide | Self::DynoxideMemory)
    }

    fn describe(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Solo => ("Sextant solo", &["serve", "--data", "data"]),
            Self::Cluster => ("Sextant cluster", &["cluster", "--data", "data"]),
            Self::SoloCancel => (
                "Sextant solo, cancel mode",
                &["serve", "--data", "data", "--on-conflict", "cancel"],
            ),
            Self::ClusterCancel => (
                "Sextant cluster, cancel mode",
                &["cluster", "--data", "data", "--on-conflict", "cancel"],
            ),
            Self::SoloMemory => ("Sextant in memory", &["serve", "--in-memory"]),
            Self::Dynoxide => ("Dynoxide", &["--db-path", "data.db"]),
            Self::DynoxideMemory => ("Dynoxide in memory", &[]),
        }
    }
}

/// A running server. Dropping it stops it and removes its folder.
pub struct Server {
    pub label: &'static str,
    pub target: Arc<Target>,
    child: Child,
    folder: tempfile::TempDir,
}

impl Server {
    pub async fn start(product: Product, program: &Path, under: &Path) -> Result<Self> {
        let (label, arguments) = product.describe();
        let folder = tempfile::Builder::new().prefix("sextant-compare-").tempdir_in(under);
        let folder =
            folder.with_context(|| format!("cannot make a folder in {}", under.display()))?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let word = || "loadtest".to_owned();
        let target = Arc::new(Target {
            endpoints: vec![Endpoint::new(&format!("http://{address}"), None)?],
            credentials: Credentials {
                access_key: word(),
                secret_key: word(),
                session_token: None,
                region: "us-east-1".into(),
            },
            // Each at its best, except that Sextant pays for the tokens that every SDK sends.
            tokens: product.is_sextant(),
            timeout: Duration::from_secs(10),
        });
        let listen = match product.is_sextant() {
            true => ["--listen".to_owned(), address.to_string()],
            false => ["--port".to_owned(), address.port().to_string()],
        };
        let log = File::create(folder.path().join("log"))?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .args(listen)
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let mut server = Self { label, target, child, folder };

        let deadline = Instant::now() + START_LIMIT;
        while let Err(failure) = Client::new(&server.target, 0).send("ListTables", "{}").await {
            server.check_alive()?;
            ensure!(Instant::now() < deadline, "{label} did not start: {failure}");
            tokio::time::sleep(POLL).await;
        }
        Ok(server)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        bail!(
            "{} stopped ({status}):\n{}",
            self.label,
            crate::read_text(&self.folder.path().join("log"))?
        )
    }

    /// The server's own process, and those of the cluster that it runs.
    pub fn processes(&self) -> Vec<u32> {
        let listed =
            std::fs::read(self.folder.path().join("data/processes.json")).unwrap_or_default();
        let listed: Vec<serde_json::Value> = serde_json::from_slice(&listed).unwrap_or_default();
        listed
            .iter()
            .filter_map(|process| process["pid"].as_u64())
            .map(|id| id as u32)
            .chain([self.child.id()])
            .collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        // Asked first, so that a cluster stops its own children.
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let deadline = Instant::now() + STOP_LIMIT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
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
