//! A month's report over a million entries of the ledger, beside the same sum in plain SQL.

mod history;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OpenFlags};
use serde_json::{Value, json};

use self::history::MONTH;
use crate::{
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
    wait::{self, block_on},
};

const ROUNDS: usize = 5;
/// The read models start from nothing.
const CATCHING_UP: Duration = Duration::from_mins(15);

/// Each breakdown, with what plain SQL groups the entries by.
const BREAKDOWNS: [(&str, &str); 10] = [
    ("team", "team"),
    ("user", "user"),
    ("agent", "agent"),
    ("tree", "tree"),
    ("label:project", "(SELECT value FROM labels WHERE agent = charges.agent AND key = 'project')"),
    ("label:job", "(SELECT value FROM labels WHERE agent = charges.agent AND key = 'job')"),
    ("runtime", "runtime"),
    ("model", "model"),
    ("day", "start / 86400000"),
    ("team,user,model,day", "team, user, model, start / 86400000"),
];

pub fn run(scratch: &Path) -> Result<()> {
    let folder = scratch.join("node");
    history::write(&folder.join("journal"))?;
    let node = Node::new(&folder, Vec::new())?;
    let total = json!(history::total());
    wait::at_most(CATCHING_UP, "the read models", || {
        wait::pause(Duration::from_secs(1)).map(|()| node.read("costs").is_ok())
    })?;
    let views = Connection::open_with_flags(folder.join("cache/views.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for (by, columns) in BREAKDOWNS {
        let mut report = Value::Null;
        let round = |_| {
            let began = Instant::now();
            let body = block_on(async {
                anyhow::Ok(node.get(&format!("costs?month={MONTH}&by={by}")).await?.bytes().await?)
            })?;
            let took = began.elapsed();
            report = serde_json::from_slice(&body)?;
            ensure!(report["total"] == total, "by {by} the total is {}, and not {total}", report["total"]);
            wait::go_on().map(|()| took)
        };
        let took = (0..ROUNDS).map(round).collect::<Result<Samples>>()?.median();
        let began = Instant::now();
        let sql = format!("SELECT count(*) FROM (SELECT sum(amount) FROM charges GROUP BY {columns})");
        let groups: u32 = views.query_row(&sql, [], |row| row.get(0))?;
        let plain = began.elapsed().as_secs_f64() * 1e3;
        ensure!(report["rows"].as_array().map(Vec::len) == groups.try_into().ok(), "by {by} SQL has {groups} rows");
        row(
            &format!("A month of 1,000,000 charges by `{by}`, in {groups} rows"),
            format_args!("{took:.0} ms"),
            format_args!("`GROUP BY` over the entries: {plain:.0} ms"),
            Target("Under 1 s", took < 1000.0),
        );
        ours.push((by, took));
        theirs.push(plain);
    }
    ours.push(("Fastest GROUP BY", theirs.into_iter().fold(f64::INFINITY, f64::min)));
    bars("A report on 1,000,000 charges, ms", &ours)
}
