//! Whether anything grows as sandboxes come and go.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    host::{MB, descendants, descriptors_of, memory_of},
    node::Node,
    report::{Target, bars, row},
    size::size,
    wait::{self, repeatedly},
};

const STEPS: usize = 10;
const AT_ONCE: usize = 8;
/// For the last connections to close.
const SETTLING: Duration = Duration::from_secs(1);

pub fn run(scratch: &Path) -> Result<()> {
    let (node, step) =
        (Node::new(&scratch.join("node"), Vec::new())?, size("GODEL_LOAD_CYCLES", 100_000)?.div_ceil(STEPS));
    let look = |_| repeatedly(step, AT_ONCE, || node.cycle()).and_then(|_| Holdings::of(&node));
    let looks = (0..STEPS).map(look).collect::<Result<Vec<_>>>()?;
    let (early, last) = (&looks[1], &looks[STEPS - 1]);
    row(
        &format!("The node after {} spawns and stops", step * STEPS),
        last,
        format_args!("After {}: {early}", step * 2),
        Target(
            "Flat, taken as within a tenth",
            last.megabytes <= early.megabytes * 1.1 && last.descriptors * 10 <= early.descriptors * 11,
        ),
    );
    let labels = Vec::from_iter((1..=STEPS).map(|steps| format!("{} cycles", steps * step)));
    let series = labels.iter().zip(&looks).skip(1).rev().map(|(label, look)| (label.as_str(), look.megabytes));
    bars("The node's anonymous memory, MB", &Vec::from_iter(series))
}

struct Holdings {
    /// Anonymous only. RSS would also count the binary's own pages, which the kernel may take back.
    megabytes: f64,
    descriptors: usize,
}

impl Holdings {
    fn of(node: &Node) -> Result<Self> {
        wait::pause(SETTLING)?;
        let children = descendants(node.pid()?)?;
        ensure!(children.len() <= 1, "beside its launcher, the node has left processes: {children:?}");
        Ok(Self { megabytes: memory_of(&[node.pid()?], "Anonymous:")? / MB, descriptors: descriptors_of(node.pid()?)? })
    }
}

impl std::fmt::Display for Holdings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} MB of anonymous memory, {} descriptors", self.megabytes, self.descriptors)
    }
}
