//! Smaller runs, for trials.

use std::env;

use anyhow::{Context, Result};

/// How large a benchmark is, unless the variable says otherwise for a trial.
pub fn size(variable: &str, default: usize) -> Result<usize> {
    let Ok(text) = env::var(variable) else { return Ok(default) };
    text.parse().ok().filter(|size| *size >= 2).with_context(|| format!("{variable}: use a whole number from 2"))
}
