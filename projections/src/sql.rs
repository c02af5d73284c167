//! How values get into and out of SQLite.

use std::str::FromStr;

use rusqlite::{
    Connection, OptionalExtension, Params, Row, ToSql, params_from_iter,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, Value, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::fault::Outcome;

/// A column that holds JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?.to_sql(to)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?).map(Self).map_err(FromSqlError::other)
    }
}

/// A column that holds a name, an id or a word.
pub struct Text<T>(pub T);

impl<T: FromStr<Err = godel_events::Invalid>> FromSql for Text<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map(Self).map_err(FromSqlError::other)
    }
}

/// SQLite's integers are signed, so the largest amounts are cut down to fit.
pub fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Statements that are prepared once for each connection.
pub trait Statements {
    fn run(&self, sql: &str, params: impl Params) -> Outcome<()>;

    fn rows<T>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>;

    /// The first column of the first row.
    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>>;

    fn document<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>> {
        Ok(self.value(sql, params)?.map(|Json(document)| document))
    }

    fn documents<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>> {
        self.first_documents(sql, params, usize::MAX)
    }

    fn first_documents<T: DeserializeOwned>(&self, sql: &str, params: impl Params, limit: usize) -> Outcome<Vec<T>>;
}

impl Statements for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Outcome<()> {
        self.prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    fn rows<T>(&self, sql: &str, params: impl Params) -> Outcome<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self.prepare_cached(sql)?.query_map(params, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Outcome<Option<T>> {
        Ok(self.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn first_documents<T: DeserializeOwned>(&self, sql: &str, params: impl Params, limit: usize) -> Outcome<Vec<T>> {
        let mut statement = self.prepare_cached(sql)?;
        let documents = statement.query_map(params, |row| row.get(0).map(|Json(document)| document))?;
        Ok(documents.take(limit).collect::<Result<_, _>>()?)
    }
}

/// A `WHERE` clause of only the conditions that apply, so that SQLite picks the index that suits them.
#[derive(Default)]
pub struct Conditions {
    terms: Vec<&'static str>,
    values: Vec<Value>,
}

impl Conditions {
    pub fn add(&mut self, term: &'static str, values: impl IntoIterator<Item = Value>) {
        self.terms.push(term);
        self.values.extend(values);
    }

    pub fn add_text(&mut self, term: &'static str, value: Option<&impl ToString>) {
        if let Some(value) = value {
            self.add(term, [value.to_string().into()]);
        }
    }

    pub fn add_number(&mut self, term: &'static str, value: u64) {
        self.add(term, [integer(value).into()]);
    }

    pub fn clause(&self) -> String {
        if self.terms.is_empty() { String::new() } else { format!("WHERE {}", self.terms.join(" AND ")) }
    }

    pub fn params(&self) -> impl Params {
        params_from_iter(&self.values)
    }
}
