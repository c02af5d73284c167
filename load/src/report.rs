//! The table of results, and the numbers for its charts.

use std::{env, fmt::Display, fs::File, io::Write};

use anyhow::Result;
use serde_json::json;

/// Its wording, and whether it is met.
pub struct Target<'a>(pub &'a str, pub bool);

pub fn heading() {
    println!("| Figure | Godel | Baseline | Target |\n|---|---|---|---|");
}

pub fn row(figure: &str, godel: impl Display, baseline: impl Display, Target(target, is_met): Target<'_>) {
    println!("| {figure} | {godel} | {baseline} | {target}: {} |", if is_met { "met" } else { "**missed**" });
}

/// One chart, with Godel's bars first and the baseline's last. Only `load/run --write` asks for them.
pub fn bars(title: &str, bars: &[(&str, f64)]) -> Result<()> {
    let Some(path) = env::var_os("GODEL_LOAD_CHARTS") else { return Ok(()) };
    Ok(writeln!(File::options().append(true).open(path)?, "{}", json!({ "title": title, "bars": bars }))?)
}
