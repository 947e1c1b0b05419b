//! The metrics and the log line of an answered request.
//!
//! Only names from fixed sets are recorded. An error's message may quote a key or a value, so it is
//! logged only for a 5xx, whose text is the server's own.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use http::HeaderValue;
use prometheus::{
    HistogramVec, IntCounterVec, exponential_buckets, register_histogram_vec,
    register_int_counter_vec,
};
use tokio::time::Instant;

use crate::error::ApiError;

/// No client can fill the disk with warnings. The metrics count them all.
const WARNINGS_PER_SECOND: u32 = 20;

static LATENCY: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Time from a request's headers to its answer, by operation";
    let buckets = exponential_buckets(0.000_125, 2.0, 17).expect("valid buckets");
    register_histogram_vec!("sextant_request_seconds", help, &["operation"], buckets)
        .expect("a valid metric")
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Requests answered with an error, by operation and type";
    register_int_counter_vec!("sextant_request_errors_total", help, &["operation", "error"])
        .expect("a valid metric")
});

pub(super) fn answered(
    operation: &'static str,
    request_id: &HeaderValue,
    took: Duration,
    error: Option<&ApiError>,
) {
    LATENCY.with_label_values(&[operation]).observe(took.as_secs_f64());
    let (request_id, micros) = (request_id.to_str().unwrap_or_default(), took.as_micros() as u64);
    let Some(failure) = error else {
        return tracing::debug!(request_id, operation, micros, status = 200, "answered");
    };
    let (status, error) = (failure.status(), failure.kind());
    ERRORS.with_label_values(&[operation, error]).inc();
    if status >= 500 && may_warn() {
        let cause = failure.message();
        tracing::warn!(request_id, operation, micros, status, error, cause, "failed");
    } else if concerns_credentials(error) && may_warn() {
        tracing::warn!(request_id, operation, micros, status, error, "refused");
    } else {
        tracing::debug!(request_id, operation, micros, status, error, "answered");
    }
}

fn concerns_credentials(kind: &str) -> bool {
    matches!(
        kind,
        "UnrecognizedClientException"
            | "InvalidSignatureException"
            | "IncompleteSignatureException"
            | "MissingAuthenticationTokenException"
            | "AccessDeniedException"
    )
}

fn may_warn() -> bool {
    static WINDOW: LazyLock<Mutex<(Instant, u32)>> = LazyLock::new(|| (Instant::now(), 0).into());
    let (began, count) = &mut *WINDOW.lock().expect("no panic under the lock");
    if began.elapsed() >= Duration::from_secs(1) {
        (*began, *count) = (Instant::now(), 0);
    }
    *count += 1;
    *count <= WARNINGS_PER_SECOND
}
