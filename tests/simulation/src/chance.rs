//! The few ways in which the simulation draws from a seed.

use std::time::Duration;

use fastrand::Rng;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub(crate) trait Chance {
    fn one_in(&mut self, odds: u32) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
    fn between(&mut self, low: Duration, high: Duration) -> Duration;
    /// Mostly near `usual`, and now and then many times as long. Races live in that tail.
    fn around(&mut self, usual: Duration) -> Duration;
    /// Microseconds either way from zero.
    fn offset(&mut self, limit: Duration) -> i64;
}

impl Chance for Rng {
    fn one_in(&mut self, odds: u32) -> bool {
        self.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.u32(..choices.len() as u32) as usize]
    }

    fn between(&mut self, low: Duration, high: Duration) -> Duration {
        us(self.u64(low.as_micros() as u64..=high.as_micros() as u64))
    }

    fn around(&mut self, usual: Duration) -> Duration {
        let longest = if self.one_in(10) { 8 * usual } else { usual * 3 / 2 };
        self.between(usual / 2, longest)
    }

    fn offset(&mut self, limit: Duration) -> i64 {
        let limit = limit.as_micros() as i64;
        self.i64(-limit..=limit)
    }
}
