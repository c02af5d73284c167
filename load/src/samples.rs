//! Timings, and their percentiles.

use std::time::Duration;

use anyhow::Result;

/// At least one timing.
pub struct Samples(Vec<Duration>);

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(timings: I) -> Self {
        let mut sorted = Vec::from_iter(timings);
        sorted.sort();
        Self(sorted)
    }
}

impl Samples {
    /// From rounds in which two things take turns.
    pub fn of_pairs(rounds: impl Iterator<Item = Result<(Duration, Duration)>>) -> Result<(Self, Self)> {
        let (ours, theirs): (Vec<_>, Vec<_>) = rounds.collect::<Result<_>>()?;
        Ok((Self::from_iter(ours), Self::from_iter(theirs)))
    }

    /// By nearest rank, in milliseconds.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    pub fn worst(&self) -> f64 {
        self.percentile(100)
    }

    pub fn spread(&self) -> String {
        let [p50, p95, p99] = [50, 95, 99].map(|percent| self.percentile(percent));
        format!("{p50:.1} / {p95:.1} / {p99:.1} ms")
    }
}
