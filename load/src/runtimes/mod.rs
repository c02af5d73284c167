//! Pods, warm and cold and by the thousand, and falling back from E2B.

mod fallback;
mod kubernetes;
mod pods;
mod stand_in;
mod tracking;

use std::path::Path;

use anyhow::Result;

use self::kubernetes::Kubernetes;
use crate::size::size;

pub fn run(scratch: &Path) -> Result<()> {
    let (rounds, many) = (size("GODEL_LOAD_ROUNDS", 40)?, size("GODEL_LOAD_PODS", 1000)?);
    fallback::run(scratch, rounds)?;
    pods::run(&Kubernetes::new("pods")?, scratch, rounds)?;
    tracking::run(&Kubernetes::new("many")?, scratch, many)
}
