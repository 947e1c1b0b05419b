//! Replication through its public face: on simulated disks and links, and on real files.

mod caching;
mod chaos;
mod cluster;
mod damage;
mod fake_disk;
mod files;
mod scrubbing;
mod stories;
mod syncing;
