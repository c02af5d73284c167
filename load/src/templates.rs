//! Starting from a template, with an image and without, beside starting the default.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
};

/// 100 MB in 5,000 files.
const SET_UP: &str = "mkdir small; head -c 100MB /dev/urandom | split -b 20KB -a 3 - small/";
/// The host's own programs, as `docker save` would write them.
const PACK: &str = r#"programs="/bin/sh /bin/mkdir /usr/bin/head /usr/bin/split"
    tar -chf layer.tar $programs $(ldd $programs | grep -o '/[^ ]*\.so[^ ]*' | sort -u) 2>/dev/null
    echo "{\"os\": \"linux\", \"architecture\": \"$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')\"}" >config.json
    echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' >manifest.json
    tar -cf image.tar manifest.json config.json layer.tar"#;
const ROUNDS: usize = 50;

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    ensure!(Command::new("sh").args(["-ec", PACK]).current_dir(scratch).status()?.success(), "cannot pack an image");
    let image = fs::canonicalize(scratch.join("image.tar"))?;
    for (name, image, figure) in [
        ("plain", Value::Null, "A spawn from a template of 100 MB, p50"),
        ("imaged", json!(image), "The same with an image, p50"),
    ] {
        let told = node.post(&format!("templates/{name}/builds"), &json!({ "image": image, "run": [SET_UP] }))?;
        ensure!(told.contains(r#""type":"done""#), "the build failed: {told}");
        let spawn = |template: Value| {
            let (took, started) = node.timed("agent.spawn", &json!({ "template": template }))?;
            node.timed("agent.stop", &json!({ "agent": started["agent"] })).map(|_| took)
        };
        let rounds = (0..ROUNDS).map(|_| Ok((spawn(name.into())?, spawn(Value::Null)?))).collect::<Result<Vec<_>>>()?;
        let (ours, usual) = Samples::of_pairs(rounds.iter().copied().map(Ok))?;
        let title = format!("A spawn from a template{}, p50, ms", if image.is_null() { "" } else { " with an image" });
        bars(&title, &[("From it", ours.median()), ("Without one", usual.median())])?;
        row(
            figure,
            format_args!("{:.1} ms; the first, {} ms", ours.median(), rounds[0].0.as_millis()),
            format_args!("Without a template: {:.1} ms", usual.median()),
            Target("Within a quarter of the baseline", ours.median() <= usual.median() * 1.25),
        );
    }
    Ok(())
}
