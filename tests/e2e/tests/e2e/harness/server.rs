//! A solo server or a nine-process cluster, driven only through its documented command line.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::sandbox::Sandbox;
use super::{Answer, Connection, eventually, sdk};

/// Nine processes fill a small machine, so one test at a time may use a cluster.
static CLUSTER_TURN: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Solo,
    Cluster,
}

/// An entry of `processes.json`.
#[derive(Clone, Debug, serde::Deserialize)]
pub struct Process {
    pub name: String,
    pub role: String,
    pub zone: Option<String>,
    pub pid: i32,
    pub data: Option<PathBuf>,
    pub argv: Vec<String>,
}

pub struct Server {
    pub address: SocketAddr,
    shape: Shape,
    arguments: Vec<String>,
    /// The solo server, or the cluster's supervisor.
    main: Child,
    /// Children of the cluster that were brought back by hand, and so are ours to reap.
    revived: BTreeMap<String, Child>,
    sandbox: Sandbox,
    _port_claim: UdpSocket,
    _turn: Option<MutexGuard<'static, ()>>,
}

/// The use of a server that outlives the test.
pub struct Shared {
    server: &'static Server,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Server {
    /// A healthy server of the test's own, with its data in a new folder.
    pub async fn start(shape: Shape, flags: &[&str]) -> Server {
        Server::launch(shape, flags, turn(shape).await).await
    }

    pub async fn shared(shape: Shape) -> Shared {
        static SERVERS: [OnceCell<Server>; 2] = [OnceCell::const_new(), OnceCell::const_new()];
        let _turn = turn(shape).await;
        let server = SERVERS[shape as usize].get_or_init(|| Server::launch(shape, &[], None)).await;
        Shared { server, _turn }
    }

    async fn launch(
        shape: Shape,
        flags: &[&str],
        _turn: Option<MutexGuard<'static, ()>>,
    ) -> Server {
        let (sandbox, (address, _port_claim)) = (Sandbox::new(), claim_port());
        let command = if shape == Shape::Solo { "serve" } else { "cluster" };
        let listen = address.to_string();
        let arguments = [&[command, "--listen", &listen, "--data", "data"], flags].concat();
        let main = sandbox.command(binary()).args(&arguments).spawn().unwrap();
        let arguments = arguments.into_iter().map(String::from).collect();
        let revived = BTreeMap::new();
        let mut server =
            Server { address, shape, arguments, main, revived, sandbox, _port_claim, _turn };
        server.wait_for_health().await;
        server
    }

    pub async fn wait_for_health(&mut self) {
        eventually("the server is healthy", async || {
            assert_eq!(self.main.try_wait().unwrap(), None, "the server ended");
            let answer = self.health().await.filter(|answer| answer.status < 500)?;
            assert_eq!(answer.status, 200, "{}", answer.body);
            Some(())
        })
        .await;
    }

    /// The answer to `GET /`, if there is one.
    pub async fn health(&self) -> Option<Answer> {
        let mut connection = Connection::open(self.address).await.ok()?;
        let request = format!("GET / HTTP/1.1\r\nhost: {}\r\n\r\n", self.address);
        connection.exchange(request.as_bytes()).await.ok()
    }

    pub fn sdk(&self) -> aws_sdk_dynamodb::Client {
        sdk::client(self.address)
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(self.address).await.expect("the server listens")
    }

    /// One request as plain JSON over HTTP, with no retry.
    pub async fn call(&self, operation: &str, body: &Value) -> Answer {
        self.connect().await.call(operation, body).await.expect("the server answers")
    }

    /// The folder given as `--data`.
    pub fn data(&self) -> PathBuf {
        self.sandbox.folder().join("data")
    }

    /// What the solo server or the supervisor has logged.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.sandbox.log()).unwrap()
    }

    /// Runs `sextant` with other arguments to its end, in the folder that holds `data`.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        let mut command: Command = self.sandbox.command(binary());
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = tokio::process::Command::from(command).output();
        tokio::time::timeout(super::PATIENCE, output).await.expect("the command ends").unwrap()
    }

    /// The solo server's process, or the supervisor's.
    pub fn pid(&self) -> i32 {
        self.main.id() as i32
    }

    /// The cluster's children, living or not. Solo has none.
    pub fn processes(&self) -> Vec<Process> {
        if self.shape == Shape::Solo {
            return Vec::new();
        }
        let listing = std::fs::read(self.data().join("processes.json")).unwrap();
        let mut processes: Vec<Process> = serde_json::from_slice(&listing).unwrap();
        for process in &mut processes {
            if let Some(child) = self.revived.get(&process.name) {
                process.pid = child.id() as i32;
            }
        }
        processes
    }

    pub fn with_role(&self, role: &str) -> Vec<Process> {
        self.processes().into_iter().filter(|process| process.role == role).collect()
    }

    /// `kill -9` for all of them at once. Returns when they are gone.
    pub async fn kill(&mut self, victims: &[Process]) {
        victims.iter().for_each(|victim| victim.signal(Signal::KILL));
        eventually("the killed processes are gone", async || {
            self.revived.values_mut().for_each(|child| drop(child.try_wait()));
            victims.iter().all(|victim| !victim.is_alive()).then_some(())
        })
        .await;
    }

    /// Brings a dead child back by its `argv`.
    pub fn revive(&mut self, process: &Process) {
        let child = self.sandbox.command(&process.argv[0]).args(&process.argv[1..]).spawn();
        self.revived.insert(process.name.clone(), child.unwrap());
    }

    /// `kill -9` for everything.
    pub async fn crash(&mut self) {
        let living: Vec<_> = self.processes().into_iter().filter(Process::is_alive).collect();
        self.kill(&living).await;
        self.main.kill().unwrap();
        self.ended().await;
    }

    /// Signals the solo server or the supervisor.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.main), signal).unwrap();
    }

    pub async fn ended(&mut self) -> ExitStatus {
        eventually("the server has ended", async || self.main.try_wait().unwrap()).await
    }

    /// Runs the first command line again, once the server has ended.
    pub async fn restart(&mut self) {
        self.ended().await;
        self.revived.clear();
        self.main = self.sandbox.command(binary()).args(&self.arguments).spawn().unwrap();
        self.wait_for_health().await;
    }

    fn explain_failure(&self) {
        if std::thread::panicking() {
            let of_children = std::fs::read_dir(self.data().join("logs")).into_iter().flatten();
            for path in of_children.flatten().map(|log| log.path()).chain([self.sandbox.log()]) {
                let log = std::fs::read_to_string(&path).unwrap_or_default();
                let lines: Vec<_> = log.lines().filter(|line| !line.contains("link up")).collect();
                let tail = lines[lines.len().saturating_sub(12)..].join("\n");
                println!("{} ends with:\n{tail}", path.display());
            }
        }
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid).unwrap(), signal)
            .unwrap_or_else(|error| panic!("cannot signal {}: {error}", self.name));
    }

    pub fn is_alive(&self) -> bool {
        test_kill_process(Pid::from_raw(self.pid).unwrap()).is_ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.explain_failure();
        for child in self.revived.values_mut().chain([&mut self.main]) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Deref for Shared {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.server.explain_failure();
    }
}

async fn turn(shape: Shape) -> Option<MutexGuard<'static, ()>> {
    match shape {
        Shape::Solo => None,
        Shape::Cluster => Some(CLUSTER_TURN.lock().await),
    }
}

fn binary() -> PathBuf {
    let own = env!("CARGO_BIN_EXE_sextant-under-test");
    // Cargo runs tests in their package's folder, but people name paths from the workspace's.
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::env::var_os("E2E_BINARY").map_or(own.into(), |path| workspace.join(path))
}

/// A port that stays free while a server restarts. It lies above those that clusters pick for
/// themselves and below those of outgoing connections. Holding its UDP twin keeps other runs off it.
fn claim_port() -> (SocketAddr, UdpSocket) {
    let mut random = fastrand::Rng::new();
    let claim = |_| {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, random.u16(32_000..32_768)));
        let twin = UdpSocket::bind(address).ok()?;
        // Probing by listening would leak the port to any child that is being forked just then.
        TcpStream::connect(address).is_err().then_some((address, twin))
    };
    (0..100).find_map(claim).expect("a port is free")
}
