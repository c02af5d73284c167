//! Drives the pure cores with a made-up clock, journal and sandboxes.

mod golden;
mod properties;
mod scenarios;
pub(crate) mod world;
