//! A large file into a sandbox and out again through the node, against copying it on the same disk.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::stream;
use reqwest::Body;
use serde_json::json;

use crate::{
    host::output_of,
    node::Node,
    report::{Samples, Target, row},
    wait::{block_on, go_on},
};

const BYTES: u64 = 1 << 30;
const CHUNK_BYTES: usize = 256 << 10;
const ROUNDS: usize = 5;

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    let spawned = block_on(node.command(&json!({ "type": "agent.spawn", "data": {} }), true))?;
    let agent = spawned["agent"].as_str().context("the reply names no agent")?;
    let (original, copy) = (scratch.join("original"), scratch.join("copy"));
    io::copy(&mut File::open("/dev/urandom")?.take(BYTES), &mut File::create(&original)?)?;

    // Each writes a new file, with nothing else waiting to reach the disk.
    let round = |_| {
        let url = format!("agents/{agent}/files?path=copy");
        let cp = timed(|| output_of(Command::new("cp").arg("--reflink=never").args([&original, &copy])).map(drop))?;
        fs::remove_file(&copy)?;
        let up = timed(|| block_on(node.put(&url, content_of(&original)?)))?;
        let down = timed(|| block_on(download(&node, &url, &copy)))?;
        output_of(Command::new("cmp").args([&original, &copy]))?;
        fs::remove_file(&copy)?;
        block_on(node.put(&url, Body::from("")))?;
        Ok([cp, up, down])
    };
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    let megabytes_a_second =
        |index: usize| BYTES as f64 / 1e3 / rounds.iter().map(|round| round[index]).collect::<Samples>().median();
    let [cp, up, down] = [0, 1, 2].map(megabytes_a_second);
    for (direction, speed) in [("into", up), ("out of", down)] {
        row(
            &format!("A 1 GiB file {direction} a sandbox, median of {ROUNDS}"),
            format_args!("{speed:.0} MB/s ({:.2} of the baseline)", speed / cp),
            format_args!("`cp`: {cp:.0} MB/s"),
            Target("At least a third of the baseline", speed * 3.0 >= cp),
        );
    }
    Ok(())
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    go_on()?;
    rustix::fs::sync();
    let began = Instant::now();
    work().map(|()| began.elapsed())
}

fn content_of(path: &Path) -> Result<Body> {
    let file = File::open(path)?;
    let read = move |_| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map(|_| chunk)
    };
    Ok(Body::wrap_stream(stream::iter((0..BYTES).step_by(CHUNK_BYTES).map(read))))
}

async fn download(node: &Node, url: &str, to: &Path) -> Result<()> {
    let (mut response, mut file) = (node.get(url).await?, File::create(to)?);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
    }
    ensure!(file.metadata()?.len() == BYTES, "the download has the wrong size");
    Ok(())
}
