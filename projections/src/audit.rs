//! Checks the live tables against a fresh rebuild.

use std::{path::Path, sync::Arc, time::Duration};

use godel_events::Error;
use godel_journal::{Batch, Journal, Position};
use rusqlite::{Connection, OptionalExtension, Row, params_from_iter, types::Value};

use crate::{
    Projections,
    apply::apply,
    fault::{Fault, Outcome},
    file::{self, Mark},
    sql::Statements,
    store::{Store, in_transaction},
};

const MAX_DIFFERENCES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(30);

impl Projections {
    /// Rebuilds the tables up to where the live ones are now, and describes the first hundred
    /// differences. Commands may go on arriving. The file `scratch` is overwritten, and then removed.
    pub async fn audit(&self, journal: Arc<dyn Journal>, scratch: &Path) -> Result<Vec<String>, Error> {
        let scratch = scratch.to_owned();
        let shared = self.shared.clone();
        let turn = shared.turn_to_audit.clone().lock_owned().await;
        self.query(move |live| {
            let _held_until_the_work_ends = &turn;
            let marks = file::marks(live)?;
            file::remove(&scratch)?;
            let differences = rebuild(&scratch, &shared.store, &*journal, &marks)
                // A fault of the scratch file must not be taken for one of the live file.
                .map_err(|fault| Fault::Other(fault.into()))
                .and_then(|rebuilt| compare(live, &rebuilt));
            file::remove(&scratch)?;
            differences
        })
        .await
    }
}

fn rebuild(path: &Path, store: &Store, journal: &dyn Journal, marks: &[Mark]) -> Outcome<Connection> {
    let db = file::prepare(path, &store.origin)?;
    db.execute_batch("PRAGMA synchronous = OFF")?;
    for (partition, goal) in (0..).zip(marks) {
        let mut reader = journal.read(partition, Position::default())?;
        let mut reached = Mark::default();
        while reached.position < goal.position {
            if store.progress().closed {
                return Err(Fault::Replaced);
            }
            let Batch { mut records, next } = reader.next(PATIENCE)?;
            if next == reached.position {
                break;
            }
            // A batch does not say where each record lies, so the last one is cut by count.
            if next > goal.position {
                records.truncate(goal.records.saturating_sub(reached.records).try_into().unwrap_or(usize::MAX));
            }
            let batch = Batch { records, next: next.min(goal.position) };
            (reached, _) = in_transaction(&db, |db| apply(db, partition, &batch))?;
        }
    }
    Ok(db)
}

fn compare(live: &Connection, rebuilt: &Connection) -> Outcome<Vec<String>> {
    // The comparison reads through some indexes only, and queries through all of them.
    if let Some(damage) = live.value::<String>("PRAGMA integrity_check(1)", [])?.filter(|verdict| verdict != "ok") {
        return Err(Fault::Unusable(damage));
    }
    let mut differences = Vec::new();
    for (name,) in rebuilt.rows("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name", [])? {
        let table = Table::read(rebuilt, name)?;
        table.pair_rows(rebuilt, live, &mut differences, |expected, found| match found {
            Some(found) => table.changed_fields(expected, found),
            None => vec!["is missing".into()],
        })?;
        table.pair_rows(live, rebuilt, &mut differences, |_, expected| {
            Vec::from_iter(expected.is_none().then(|| "is not in the journal".into()))
        })?;
    }
    differences.truncate(MAX_DIFFERENCES);
    Ok(differences)
}

/// The schema puts each table's key in its first columns.
struct Table {
    name: String,
    columns: Vec<String>,
    key_columns: usize,
}

impl Table {
    fn read(db: &Connection, name: String) -> Outcome<Self> {
        let columns: Vec<(String, bool)> = db.rows("SELECT name, pk > 0 FROM pragma_table_info(?)", [&name])?;
        let key_columns = columns.iter().filter(|(_, is_key)| *is_key).count();
        Ok(Self { name, columns: columns.into_iter().map(|(column, _)| column).collect(), key_columns })
    }

    /// Shows `judge` each row of `these`, with the row of `those` that has the same key.
    fn pair_rows(
        &self,
        these: &Connection,
        those: &Connection,
        differences: &mut Vec<String>,
        judge: impl Fn(&[Value], Option<&[Value]>) -> Vec<String>,
    ) -> Outcome<()> {
        let Self { name, columns, key_columns } = self;
        let values = |row: &Row| (0..columns.len()).map(|column| row.get(column)).collect::<Result<Vec<Value>, _>>();
        let same_key = columns[..*key_columns].join(" = ? AND ");
        let mut look_up = those.prepare(&format!("SELECT * FROM {name} WHERE {same_key} = ?"))?;
        let mut scan = these.prepare(&format!("SELECT * FROM {name}"))?;
        for row in scan.query_map([], values)? {
            if differences.len() >= MAX_DIFFERENCES {
                break;
            }
            let row = row?;
            let key = &row[..*key_columns];
            let other = look_up.query_row(params_from_iter(key), values).optional()?;
            for problem in judge(&row, other.as_deref()) {
                let key: Vec<_> = key.iter().map(|value| as_json(value).to_string()).collect();
                differences.push(format!("{name} {}: {problem}", key.join(" ")));
            }
        }
        Ok(())
    }

    fn changed_fields(&self, expected: &[Value], found: &[Value]) -> Vec<String> {
        let mut changes = Vec::new();
        for ((column, expected), found) in self.columns.iter().zip(expected).zip(found) {
            match column.as_str() {
                _ if expected == found => {}
                "hash" => changes.push("its hash is not the journal's".into()),
                _ => describe(column, &as_json(expected), &as_json(found), &mut changes),
            }
        }
        changes
    }
}

/// Names the innermost fields that differ.
fn describe(path: &str, expected: &serde_json::Value, found: &serde_json::Value, changes: &mut Vec<String>) {
    match (expected.as_object(), found.as_object()) {
        _ if expected == found => {}
        (Some(expected), Some(found)) if expected.keys().eq(found.keys()) => {
            for ((field, expected), found) in expected.iter().zip(found.values()) {
                describe(&format!("{path}.{field}"), expected, found, changes);
            }
        }
        _ => {
            let (found, expected) = (found.to_string(), expected.to_string());
            changes.push(format!("{path} is {found:.200}, but the journal gives {expected:.200}"));
        }
    }
}

fn as_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Integer(number) => (*number).into(),
        Value::Real(number) => (*number).into(),
        Value::Text(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        Value::Blob(bytes) => bytes.as_slice().into(),
    }
}
