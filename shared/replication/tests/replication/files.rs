//! A lone node on the real log and the real sled.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use sextant_replication::{
    Disk, Fault, Group, MemberId, Notice, Output, Replicas, Settings, Urgency, View,
};

use crate::cluster::{Contents, GROUP, contents, scan};

pub struct Solo {
    pub replicas: Replicas,
    term: u64,
}

/// In memory where there is such a file system, since every checkpoint syncs the whole of it.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

impl Solo {
    /// It checkpoints whenever `limit_bytes` have been written.
    pub fn open(folder: &Path, limit_bytes: usize) -> Result<Solo, Fault> {
        let disk = Disk::open(folder, "a test", 1 << 20)?;
        let groups = vec![Group { id: GROUP, members: vec![MemberId(1)], founders: Vec::new() }];
        let settings = Settings { write_behind_bytes: limit_bytes, ..Settings::default() };
        let replicas = Replicas::open(MemberId(1), groups, settings, disk, 1, Duration::ZERO)?;
        let mut solo = Solo { replicas, term: 0 };
        let [Notice::Leading { term, .. }] = solo.finish()?[..] else { panic!("it does not lead") };
        Ok(Solo { term, ..solo })
    }

    /// Turns until there is nothing left to do, checkpoints included.
    fn finish(&mut self) -> Result<Vec<Notice>, Fault> {
        let mut output = Output::default();
        loop {
            self.replicas.turn(Duration::ZERO, &mut output)?;
            if self.replicas.begin_sync() {
                self.replicas.sync()?;
            } else if self.replicas.wake_at() >= Settings::default().tick {
                return Ok(output.notices);
            }
            std::thread::yield_now();
        }
    }

    pub fn write(&mut self, writes: impl IntoIterator<Item = (Vec<u8>, Option<Bytes>)>) {
        let mut leader = self.replicas.leader(GROUP, self.term).unwrap();
        for (key, value) in writes {
            match value {
                Some(value) => leader.put(key.into(), value),
                None => leader.delete(key.into()),
            }
        }
        let round = leader.barrier(Urgency::Now);
        assert_eq!(self.finish().unwrap(), [Notice::Settled { group: GROUP, round }]);
    }

    pub fn view(&self) -> View<'_> {
        self.replicas.applied(GROUP).unwrap()
    }
}

/// Every file under `folder`, with its bytes.
pub fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    };
    paths.into_iter().flat_map(read).collect()
}

#[test]
fn reads_agree_with_a_plain_map_across_checkpoints_and_restarts() {
    let (folder, mut model) = (scratch(), Contents::new());
    let mut random = fastrand::Rng::with_seed(1);
    let key = |random: &mut fastrand::Rng| -> Vec<u8> {
        (0..random.u8(..5)).map(|_| random.choice([0, 1, 0xFE, 0xFF]).unwrap()).collect()
    };
    for _ in 0..4 {
        let mut solo = Solo::open(folder.path(), 100_000).unwrap();
        assert_eq!(contents(solo.view()), model);
        for _ in 0..40 {
            for _ in 0..3 {
                let length = random.choice([0, 1, 4, 100, 8192, 8193, 16_384, 40_000]).unwrap();
                let value = (random.u8(..4) > 0).then(|| Bytes::from(vec![random.u8(..); length]));
                let key = key(&mut random);
                match &value {
                    Some(value) => model.insert(key.clone(), value.clone()),
                    None => model.remove(&key),
                };
                solo.write([(key, value)]);
            }
            let (start, end, limit) = (key(&mut random), key(&mut random), random.usize(1..30));
            // The short keys are written most often, and reading them keeps them in the row cache.
            for key in [&start[..], &[], &[0], &[1], &[0xFE], &[0xFF]] {
                assert_eq!(solo.view().get(key).unwrap().as_ref(), model.get(key));
            }
            let rows = model.clone().into_iter().filter(|(key, _)| (&start..&end).contains(&key));
            let mut rows: Vec<_> = rows.collect();
            for forward in [true, false] {
                let expected = &rows[..limit.min(rows.len())];
                assert!(scan(solo.view(), &start, &end, forward, limit) == expected);
                rows.reverse();
            }
        }
    }
}

#[test]
fn a_backward_scan_gets_past_pages_of_keys_that_are_all_ones() {
    let folder = scratch();
    let mut solo = Solo::open(folder.path(), 1).unwrap();
    let keys = (0..40).flat_map(|high| (0..27).map(move |low| vec![high, 255, 255, 255, 255, low]));
    solo.write(keys.map(|key| (key, Some(Bytes::new()))));
    assert_eq!(scan(solo.view(), &[], &[255], false, usize::MAX).len(), 40 * 27);
}

#[test]
fn the_largest_items_and_keys_never_go_to_the_files_that_sled_does_not_sync() {
    let folder = scratch();
    let mut solo = Solo::open(folder.path(), 1).unwrap();
    for length in [8 << 10, 410 << 10] {
        let key = |n| [vec![7; 3000], vec![n]].concat();
        solo.write((0..20).map(|n| (key(n), Some(vec![n; length].into()))));
        assert_eq!(files(&folder.path().join("store/blobs")).len(), 0);
    }
}

#[test]
fn a_folder_is_private_and_locked_while_in_use() {
    let parent = scratch();
    let folder = parent.path().join("new/data");
    let disk = Disk::open(&folder, "a test", 0).unwrap();
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(Disk::open(&folder, "a test", 0).err().unwrap().to_string().contains("in use"));
    drop(disk);
    assert!(Disk::open(&folder, "a test", 0).is_ok());
}

#[test]
fn a_folder_that_is_not_this_nodes_is_refused_untouched() {
    let folder = scratch();
    drop(Solo::open(folder.path(), 1).unwrap());
    let marker = folder.path().join("SEXTANT");
    let cases = [
        (Some("Sextant data folder, format 1\nanother\n"), "belongs to \"another\""),
        (Some("Sextant data folder, format 3\na test\n"), "has format 3"),
        (Some(""), "damaged"),
        (None, "no SEXTANT file"),
    ];
    for (text, expected) in cases {
        text.map_or_else(|| fs::remove_file(&marker), |text| fs::write(&marker, text)).unwrap();
        let before = files(folder.path());
        let refusal = Solo::open(folder.path(), 1).err().unwrap().to_string();
        assert!(refusal.contains(expected), "{refusal}");
        assert!(files(folder.path()) == before);
    }
    fs::write(&marker, "\u{feff}Sextant data folder, format 1\r\na test\r\n\r\n").unwrap();
    assert!(Solo::open(folder.path(), 1).is_ok());
}
