//! The CPU time that some processes use, as Linux reports it. Elsewhere there is no figure.

use std::time::Duration;

/// The unit of the times in `/proc`, which does not depend on the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

pub struct Meter {
    processes: Vec<u32>,
    at_start: Option<u32>,
}

impl Meter {
    pub fn start(processes: Vec<u32>) -> Self {
        Self { at_start: ticks(&processes), processes }
    }

    pub fn used(&self) -> Option<Duration> {
        Some(TICK * ticks(&self.processes)?.checked_sub(self.at_start?)?)
    }
}

fn ticks(processes: &[u32]) -> Option<u32> {
    let of = |process| -> Option<u32> {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        // The name may hold spaces. User and system time are the 12th and 13th fields after it.
        stat.rsplit_once(") ")?
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| field.parse::<u32>().ok())
            .sum()
    };
    processes.iter().map(of).sum()
}
