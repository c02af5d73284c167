//! A large file into a sandbox and out again through the node, against copying it on the same disk.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use futures_util::stream;
use reqwest::Body;
use rustix::buffer::spare_capacity;
use serde_json::json;

use crate::{
    node::Node,
    program::output_of,
    report::{Target, bars, row},
    samples::Samples,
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

    let (url, place) = (format!("agents/{agent}/files?path=copy"), format!("{agent}:copy"));
    let godel = |words: &[&OsStr]| output_of(node.godel()?.args(words)).map(drop);
    let cp = || output_of(Command::new("cp").arg("--reflink=never").args([&original, &copy])).map(drop);
    let clear = || {
        output_of(Command::new("cmp").args([&original, &copy]))?;
        fs::remove_file(&copy)?;
        godel(&["exec", agent, "rm", "copy"].map(OsStr::new))
    };
    // Each writes a new file with nothing else waiting to reach the disk, into memory that has just been freed.
    // A virtual machine gives back memory that stays free, and its next use then costs more than the copy.
    let timed = |work: &dyn Fn() -> Result<()>| {
        go_on()?;
        rustix::fs::sync();
        cp().and_then(|()| Ok(fs::remove_file(&copy)?))?;
        let began = Instant::now();
        work().map(|()| began.elapsed())
    };
    let round = |_| {
        let baseline = timed(&cp)?;
        fs::remove_file(&copy)?;
        let up = timed(&|| block_on(node.put(&url, content_of(&original)?)))?;
        let down = timed(&|| block_on(download(&node, &url, &copy)))?;
        clear()?;
        let cli_up = timed(&|| godel(&["cp".as_ref(), original.as_ref(), place.as_ref()]))?;
        let cli_down = timed(&|| godel(&["cp".as_ref(), place.as_ref(), copy.as_ref()]))?;
        clear().map(|()| [baseline, up, down, cli_up, cli_down])
    };
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    let megabytes_a_second =
        |index: usize| BYTES as f64 / 1e3 / rounds.iter().map(|round| round[index]).collect::<Samples>().median();
    let [cp, up, down, cli_up, cli_down] = [0, 1, 2, 3, 4].map(megabytes_a_second);
    bars("A 1 GiB file, MB/s", &[("Into a sandbox", cli_up), ("Out of it", cli_down), ("cp", cp)])?;
    for (way, into, out) in [("over TCP", up, down), ("with `godel cp`", cli_up, cli_down)] {
        row(
            &format!("A 1 GiB file into / out of a sandbox {way}, median of {ROUNDS}"),
            format_args!("{into:.0} / {out:.0} MB/s ({:.2} / {:.2} of the baseline)", into / cp, out / cp),
            format_args!("`cp`: {cp:.0} MB/s"),
            Target("At least a third of the baseline", into.min(out) * 3.0 >= cp),
        );
    }
    Ok(())
}

fn content_of(path: &Path) -> Result<Body> {
    let file = File::open(path)?;
    let read = move |_| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        rustix::io::read(&file, spare_capacity(&mut chunk)).map(|_| chunk)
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
