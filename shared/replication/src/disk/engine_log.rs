//! The log, kept by raft-engine: all groups in one sequence of files, under one sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raft::eraftpb;
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::folder::Folder;
use super::log_files::{Cut, LogFiles};
use super::stamp::{Stamp, Witness};
use crate::metrics::METRICS;
use crate::{Change, Entry, Fault, GroupId};

/// Each group is a region of raft-engine's, and the stamp has one that no group can have.
const STAMP_REGION: u64 = 1 << 32;
const KEY: &[u8] = b"s";

struct RaftEntries;

impl MessageExt for RaftEntries {
    type Entry = eraftpb::Entry;

    fn index(entry: &eraftpb::Entry) -> u64 {
        entry.index
    }
}

/// What was last written for a group.
#[derive(Default)]
struct Written {
    floor: u64,
    digest: u64,
}

pub(super) struct EngineLog {
    engine: Engine<LogFiles>,
    batch: LogBatch,
    groups: BTreeMap<u64, Written>,
    stamp: Stamp,
    witness: Witness,
    /// How long writes have lately taken. It rises at once, and falls by a quarter with each write.
    pub write_time: Duration,
    /// Last, so that the lock outlives the engine.
    folder: Arc<Folder>,
}

fn digest(region: u64, state: &[u8]) -> u64 {
    u64::from(crc32fast::hash(state)).wrapping_mul(2 * region + 1)
}

fn fault(doing: &str, error: raft_engine::Error) -> Fault {
    use raft_engine::Error::{Full, Io, Other, TryAgain};
    match error {
        Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Fault::DamagedLog(error.to_string())
        }
        Io(_) | TryAgain(_) | Full | Other(_) => Fault::Disk(format!("cannot {doing}: {error}")),
        _ => Fault::DamagedLog(error.to_string()),
    }
}

impl EngineLog {
    pub fn open(folder: Arc<Folder>) -> Result<EngineLog, Fault> {
        let path = folder.log();
        if !path.is_dir() {
            return Err(Fault::DamagedLog(format!("{} is missing", path.display())));
        }
        let Some(dir) = path.to_str().map(str::to_owned) else {
            return Err(Fault::Refused(format!("the path {} is not UTF-8", path.display())));
        };
        let (witness, witnessed) =
            Witness::open(&path).map_err(Fault::while_trying("open the log"))?;
        let config = Config {
            dir,
            batch_compression_threshold: ReadableSize(0),
            recovery_threads: 1,
            recovery_read_block_size: ReadableSize::kb(64),
            target_file_size: ReadableSize::mb(16),
            // Files are dropped when there is more than this, and half as much again is reused.
            purge_threshold: ReadableSize::mb(384),
            ..Config::default()
        };
        let files = Arc::new(LogFiles::default());
        let engine = Engine::open_with_file_system(config, files.clone())
            .map_err(|error| fault("open the log", error))?;
        let last = engine.get(STAMP_REGION, KEY).and_then(|bytes| Stamp::decode(&bytes));
        let stamp = match (last, witnessed) {
            (Some(last), _) => last,
            (None, Some(witnessed)) if witnessed.writes == 0 => witnessed,
            (None, _) => return Err(Fault::DamagedLog("none of it can be read".into())),
        };
        let regions = engine.raft_groups().into_iter().filter(|region| *region != STAMP_REGION);
        let written = |region| {
            let digest = digest(region, &engine.get(region, KEY)?);
            Some((region, Written { floor: 0, digest }))
        };
        let groups = regions.filter_map(written).collect();
        let (batch, write_time) = (LogBatch::default(), Duration::ZERO);
        let log = EngineLog { engine, batch, groups, stamp, witness, write_time, folder };
        let cuts = files.end_recovery();
        log.check(&cuts, witnessed.map_or(0, |witnessed| witnessed.writes))?;
        cuts.iter().try_for_each(Cut::make).map_err(Fault::while_trying("trim the log"))?;
        Ok(log)
    }

    /// Refuses a recovery that has lost anything but a write that was never synced.
    fn check(&self, cuts: &[Cut], witnessed: u64) -> Result<(), Fault> {
        let mut synced = witnessed;
        let mut place = self.folder.log().display().to_string();
        for cut in cuts {
            let tail = cut.tail().map_err(Fault::while_trying("read the log"))?;
            synced = synced.max(self.stamp.writes_proved_by(&tail));
            place = format!("{} at byte {}", cut.path.display(), cut.length);
        }
        let writes = self.stamp.writes;
        if writes < synced {
            return Err(Fault::DamagedLog(format!(
                "it breaks off after write {writes} of at least {synced}, in {place}"
            )));
        }
        if self.groups.values().fold(0, |sum, group| sum ^ group.digest) != self.stamp.digest {
            return Err(Fault::DamagedLog(format!("older records are missing from {place}")));
        }
        Ok(())
    }

    /// Adds a change to the batch, and says whether it drops entries.
    fn stage(&mut self, change: Change) -> raft_engine::Result<bool> {
        let region = u64::from(change.group.0);
        let written = self.groups.entry(region).or_default();
        let truncates = change.floor > written.floor;
        if truncates {
            self.batch.add_command(region, Command::Compact { index: change.floor + 1 });
        }
        let digest = digest(region, &change.state);
        self.stamp.digest ^= written.digest ^ digest;
        *written = Written { floor: change.floor, digest };
        let entries: Vec<_> = change.entries.into_iter().map(Entry::into_raft).collect();
        self.batch.add_entries::<RaftEntries>(region, &entries)?;
        self.batch.put(region, KEY.to_vec(), change.state)?;
        Ok(truncates)
    }

    pub fn is_replacement(&self) -> bool {
        self.folder.aside().exists()
    }

    pub fn state(&self, group: GroupId) -> Option<Vec<u8>> {
        self.engine.get(group.0.into(), KEY)
    }

    pub fn read(&self, group: GroupId, low: u64, high: u64) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::new();
        self.engine
            .fetch_entries_to::<RaftEntries>(group.0.into(), low, high, None, &mut entries)
            .map_err(|error| fault("read the log", error))?;
        Ok(entries.into_iter().map(Entry::from_raft).collect())
    }

    /// raft-engine panics if the sync itself fails, which stops the node as a fault would.
    pub fn write(&mut self, changes: Vec<Change>) -> Result<(), Fault> {
        #[expect(clippy::disallowed_methods, reason = "no result depends on it")]
        let started = Instant::now();
        let failed = |error| fault("write the log", error);
        let mut truncates = false;
        for change in changes {
            truncates |= self.stage(change).map_err(failed)?;
        }
        self.stamp.writes += 1;
        self.batch.put(STAMP_REGION, KEY.to_vec(), self.stamp.encode()).map_err(failed)?;
        self.engine.write(&mut self.batch, true).map_err(failed)?;
        self.witness.record(&self.stamp).map_err(Fault::while_trying("write the log"))?;
        let took = started.elapsed();
        self.write_time = took.max(self.write_time * 3 / 4);
        METRICS.sync_seconds.observe(took.as_secs_f64());
        if truncates {
            self.engine.purge_expired_files().map_err(failed)?;
        }
        Ok(())
    }
}
