//! How long a sandbox has run and what it has used. It is kept on the node, out of the workload's reach.

use std::time::Duration;

use godel_events::{Span, Timestamp, Usage};

use super::api::{Listed, Sample};
use crate::{Blueprint, Reading, stopwatch::Stopwatch};

#[derive(Debug)]
pub struct Meter {
    watch: Stopwatch,
    /// The latest until which the steward may let the workload run, whenever E2B does not have it paused.
    thawed_until: Timestamp,
    /// When E2B last said that it was not paused.
    seen_at: Timestamp,
    usage: Usage,
    /// The second of the last sample in `usage`, and how long it had run by then.
    sampled: (u64, Span),
}

impl Meter {
    pub fn new(now: Timestamp) -> Self {
        let sampled = (now.millis() / 1000, Span::ZERO);
        Self { watch: Stopwatch::stopped(now), thawed_until: now, seen_at: now, usage: Usage::default(), sampled }
    }

    /// Goes on from what was charged, with the part of the unsettled lease in which E2B says that it ran.
    pub fn adopted(blueprint: &Blueprint, listed: &Listed, now: Timestamp) -> Self {
        let mut meter = Self::new(now);
        meter.watch.ran_before = blueprint.tab.charged;
        meter.sampled = (listed.started_at.millis() / 1000, Span::ZERO);
        if let Some((from, until)) = blueprint.tab.lease {
            (meter.watch.since, meter.watch.until) = (from.max(listed.started_at), until.min(listed.end_at));
            meter.thawed_until = until;
        }
        if listed.is_paused() {
            meter.cut_short(now);
        }
        meter
    }

    pub fn reading(&self, at: Timestamp) -> Reading {
        self.watch.reading(at)
    }

    /// Until the steward answers, it may have this term or any since its last answer.
    pub fn note_sent(&mut self, until: Timestamp, now: Timestamp) {
        self.note_taken(until.max(self.thawed_until), now);
    }

    pub fn note_taken(&mut self, until: Timestamp, now: Timestamp) {
        self.thawed_until = until;
        self.watch.run_until(until, now);
    }

    /// A workload that was not frozen when its sandbox was paused goes on by itself.
    pub fn note_woken(&mut self, at: Timestamp) {
        self.watch.run_until(self.thawed_until, at.max(self.watch.since));
    }

    pub fn cut_short(&mut self, paused_at: Timestamp) {
        self.watch.until = self.watch.until.min(paused_at);
    }

    pub fn note_seen(&mut self, at: Timestamp) {
        self.seen_at = self.seen_at.max(at);
    }

    /// For a pause that nobody asked for, and whose time is not known.
    pub fn cut_at_last_sighting(&mut self) {
        self.cut_short(self.seen_at);
    }

    pub fn last_sample(&self) -> u64 {
        self.sampled.0
    }

    /// E2B gives the share of the cores that is busy, so CPU time is an estimate.
    pub fn add_samples(&mut self, samples: &[Sample], now: Timestamp) -> Usage {
        if let Some(latest) = samples.iter().max_by_key(|sample| sample.timestamp_unix) {
            let ran = self.reading(now).ran;
            let cores = |sample: &Sample| sample.cpu_used_pct / 100.0 * f64::from(sample.cpu_count);
            let cores = samples.iter().map(cores).sum::<f64>() / samples.len() as f64;
            let busy = Duration::try_from_secs_f64(Duration::from(ran - self.sampled.1).as_secs_f64() * cores);
            let peak = samples.iter().map(|sample| sample.mem_used).fold(self.usage.peak_memory_bytes, u64::max);
            self.usage = Usage {
                cpu_millis: self.usage.cpu_millis.saturating_add(Span::from(busy.unwrap_or_default()).millis()),
                memory_bytes: latest.mem_used,
                peak_memory_bytes: peak,
                disk_bytes: latest.disk_used,
                ..Usage::default()
            };
            self.sampled = (latest.timestamp_unix, ran);
        }
        self.usage
    }
}
