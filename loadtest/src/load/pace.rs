//! Decides when each call starts.
//!
//! In a closed loop a connection starts its next call when the last has ended. At a fixed rate,
//! calls fall due on a schedule whatever the server does, and latency counts from the time due, so
//! a stall shows in every call that it held up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::drive::Load;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The first Ctrl-C ends the run early but in order, so that it is still reported and checked.
pub async fn watch_for_interrupts() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await?;
    INTERRUPTED.store(true, Relaxed);
    eprintln!("Ending the run. Press Ctrl-C again to quit at once.");
    tokio::signal::ctrl_c().await?;
    std::process::exit(130)
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Relaxed)
}

pub struct Pace {
    pub start: Instant,
    pub end: Instant,
    calls: Option<u64>,
    taken: AtomicU64,
    schedule: Option<Schedule>,
}

struct Schedule {
    rate: f64,
    burst: u64,
    due: Semaphore,
    released: AtomicU64,
}

impl Schedule {
    fn offset(&self, call: u64) -> Duration {
        Duration::from_secs_f64((call - call % self.burst) as f64 / self.rate)
    }
}

impl Pace {
    pub fn start(&Load { seconds, calls, rate, burst, .. }: &Load) -> Arc<Self> {
        let start = Instant::now();
        let (due, released) = (Semaphore::new(0), AtomicU64::new(0));
        let schedule = rate.map(|rate| Schedule { rate, burst: burst.into(), due, released });
        let pace = Arc::new(Self {
            start,
            end: start + Duration::from_secs_f64(seconds),
            calls,
            taken: AtomicU64::new(0),
            schedule,
        });
        // Tokio's timers round up to a millisecond, which would be charged to the server as latency.
        let releaser = pace.clone();
        std::thread::spawn(move || releaser.release());
        pace
    }

    fn release(&self) {
        let Some(schedule) = &self.schedule else { return };
        loop {
            let due = self.start + schedule.offset(schedule.released.load(Relaxed));
            std::thread::sleep(due.min(self.end).saturating_duration_since(Instant::now()));
            if due >= self.end || is_interrupted() {
                return schedule.due.close();
            }
            schedule.released.fetch_add(schedule.burst, Relaxed);
            schedule.due.add_permits(schedule.burst as usize);
        }
    }

    /// Waits for the next call, and returns when it was meant to start. `None` ends the run.
    pub async fn next(&self) -> Option<Instant> {
        let Some(schedule) = &self.schedule else {
            let wanted = self.calls.is_none_or(|calls| self.taken.fetch_add(1, Relaxed) < calls);
            return Some(Instant::now())
                .filter(|&now| wanted && now < self.end && !is_interrupted());
        };
        schedule.due.acquire().await.ok()?.forget();
        Some(self.start + schedule.offset(self.taken.fetch_add(1, Relaxed)))
    }

    /// How many calls fell due and found no free connection before the end.
    pub fn not_started(&self) -> u64 {
        self.schedule
            .as_ref()
            .map_or(0, |schedule| schedule.released.load(Relaxed) - self.taken.load(Relaxed))
    }
}
