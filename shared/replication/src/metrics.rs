//! What an operator can see of replication, in Prometheus's default registry.

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounter, IntGauge, exponential_buckets, register_histogram, register_int_counter,
    register_int_gauge,
};

pub(crate) struct Metrics {
    pub sync_seconds: Histogram,
    pub leader_changes: IntCounter,
    pub replica_lag: IntGauge,
    pub write_behind_bytes: IntGauge,
    pub cached_gets: IntCounter,
    pub cached_batches: IntCounter,
    pub cache_misses: IntCounter,
    pub checkpoints: IntCounter,
    pub snapshots_sent: IntCounter,
    pub snapshots_installed: IntCounter,
    pub scrubbed_pieces: IntCounter,
    pub scrub_mismatches: IntCounter,
    pub scrub_disputes: IntCounter,
    pub copies_confirmed: IntCounter,
}

pub(crate) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| register().expect("the names are valid and used nowhere else"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        sync_seconds: register_histogram!(
            "sextant_log_sync_seconds",
            "Time to write and sync one batch of the log",
            exponential_buckets(0.000_05, 2.0, 16)?
        )?,
        leader_changes: register_int_counter!(
            "sextant_leader_changes_total",
            "Elections that this node has won"
        )?,
        replica_lag: register_int_gauge!(
            "sextant_replica_lag_entries",
            "Committed entries that the slowest follower lacks, over the groups that this node leads"
        )?,
        write_behind_bytes: register_int_gauge!(
            "sextant_write_behind_bytes",
            "Applied writes that are held in memory until a checkpoint"
        )?,
        cached_gets: register_int_counter!(
            "sextant_row_cache_gets_total",
            "Reads by key that the row cache answered"
        )?,
        cached_batches: register_int_counter!(
            "sextant_row_cache_batches_total",
            "Batches of up to 16 rows that scans took from the row cache"
        )?,
        cache_misses: register_int_counter!(
            "sextant_row_cache_misses_total",
            "Reads by key, and scans, that went on from the row cache to the store"
        )?,
        checkpoints: register_int_counter!(
            "sextant_checkpoints_total",
            "Checkpoints made durable in the store"
        )?,
        snapshots_sent: register_int_counter!(
            "sextant_snapshots_sent_total",
            "Snapshots sent to the end"
        )?,
        snapshots_installed: register_int_counter!(
            "sextant_snapshots_installed_total",
            "Snapshots received and made current"
        )?,
        scrubbed_pieces: register_int_counter!(
            "sextant_scrubbed_pieces_total",
            "Pieces of this node's replicas whose checksum was taken for comparison"
        )?,
        scrub_mismatches: register_int_counter!(
            "sextant_scrub_mismatches_total",
            "Replicas on this node that differed from sound ones, and were thrown away"
        )?,
        scrub_disputes: register_int_counter!(
            "sextant_scrub_disputes_total",
            "Checks led by this node in which replicas differed, and none was proved sound"
        )?,
        copies_confirmed: register_int_counter!(
            "sextant_scrub_copies_confirmed_total",
            "Replicas on this node that came from a snapshot, and that scrubbing then found sound"
        )?,
    })
}
