//! Commands a second on one machine, beside the journal's own inserts.

use std::{path::Path, time::Instant};

use anyhow::{Context, Result};
use godel_journal::{Entry, Journal, Position, SqliteJournal};

use crate::{
    host::cpu_time_of,
    node::Node,
    report::{Target, bars, row},
    samples::Samples,
    series::{TEAMS, numbered},
    wait::{self, PATIENCE},
};

const COMMANDS: u32 = 30_000;
const ROUNDS: u32 = 5;
const AT_ONCE: usize = 64;

pub fn run(scratch: &Path) -> Result<()> {
    let node = Node::new(&scratch.join("node"), Vec::new())?;
    node.command_all((0..TEAMS).map(numbered), AT_ONCE)?;
    let bare = SqliteJournal::open(&scratch.join("bare.db"))?;
    let (cpu_before, mut batch) = (cpu_time_of(&[node.pid()?])?, 0);
    let round = |round: u32| {
        let commits = || node.metric("godel_commit_seconds_count");
        let (commits_before, specimens) = (commits()?, Specimens::from_now(&scratch.join("node"))?);
        let (numbers, began) = ((0..COMMANDS).map(|number| (round + 1) * COMMANDS + number), Instant::now());
        node.command_all(numbers.map(numbered), AT_ONCE)?;
        // A read waits for the read models, whose work counts too.
        let took = node.read("teams/team-0").map(|_| began.elapsed())?;
        batch = usize::try_from(COMMANDS)?.div_ceil(commits()? - commits_before);

        let record = specimens.one()?;
        let entries = Vec::from_iter((0..batch).map(|_| Entry::of("team-100", record.clone())));
        let (mut writer, began) = (bare.claim(0)?, Instant::now());
        (0..COMMANDS).step_by(batch).try_for_each(|_| writer.commit(&entries).map(drop))?;
        wait::go_on().map(|()| (took, began.elapsed()))
    };
    let (ours, theirs) = Samples::of_pairs((0..ROUNDS).map(round))?;
    let cpu_each = (cpu_time_of(&[node.pid()?])? - cpu_before) / (ROUNDS * COMMANDS);
    let [ours, theirs] = [ours, theirs].map(|timings| f64::from(COMMANDS) * 1e3 / timings.median());
    row(
        "Commands a second, embedded",
        format_args!("{ours:.0} ({:.2} of the baseline), at {} µs of CPU each", ours / theirs, cpu_each.as_micros()),
        format_args!("Bare inserts, {batch} to a commit: {theirs:.0}"),
        Target("At least a third of the baseline", ours * 3.0 >= theirs),
    );
    bars("Commands a second, embedded", &[("Godel", ours), ("Bare inserts", theirs)])
}

/// The records that a node writes from some moment on.
struct Specimens(SqliteJournal, Position);

impl Specimens {
    fn from_now(data: &Path) -> Result<Self> {
        let journal = SqliteJournal::open_frozen(&data.join("journal/journal.db"))?;
        let end = journal.end(0)?;
        Ok(Self(journal, end))
    }

    fn one(&self) -> Result<Vec<u8>> {
        self.0.read(0, self.1)?.next(PATIENCE)?.records.pop().context("the node wrote no record")
    }
}
