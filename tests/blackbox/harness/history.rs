//! Reading what Godel answers: JSON fields, and lists of events.

use std::{fmt::Display, ops::Range, str::FromStr};

use godel_events::{Money, Span, Timestamp};
use serde_json::Value;

/// Each of these panics if the value is of another kind.
pub trait Fields {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn number(&self) -> u64;

    #[track_caller]
    fn parsed<T: FromStr<Err: Display>>(&self) -> T {
        self.text().parse().unwrap_or_else(|problem| panic!("{problem}"))
    }

    #[track_caller]
    fn money(&self) -> Money {
        self.parsed()
    }

    #[track_caller]
    fn span(&self) -> Span {
        self.parsed()
    }

    #[track_caller]
    fn time(&self) -> Timestamp {
        self.parsed()
    }
}

impl Fields for Value {
    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("expected text, not {self}") };
        text
    }

    #[track_caller]
    fn items(&self) -> &[Value] {
        let Some(items) = self.as_array() else { panic!("expected a list, not {self}") };
        items
    }

    #[track_caller]
    fn number(&self) -> u64 {
        let Some(number) = self.as_u64() else { panic!("expected a count, not {self}") };
        number
    }
}

/// Events, oldest first. Their types are named without `godel.`.
#[derive(Debug, PartialEq)]
pub struct History(pub Vec<Value>);

impl History {
    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| kind_of(event) == kind).collect()
    }

    pub fn about(&self, subject: &str) -> Self {
        Self(self.0.iter().filter(|event| event["subject"] == subject).cloned().collect())
    }

    /// The types that start with `prefix`, without it.
    pub fn kinds(&self, prefix: &str) -> Vec<&str> {
        self.0.iter().filter_map(|event| kind_of(event).strip_prefix(prefix)).collect()
    }

    pub fn charged(&self) -> Money {
        self.of("cost.charged").iter().map(|charge| charge["data"]["amount"].money()).sum()
    }

    /// The times for which one agent was charged, which must not overlap.
    #[track_caller]
    pub fn charged_times(&self) -> Vec<Range<Timestamp>> {
        let times = |charge: &Value| charge["data"]["from"].time()..charge["data"]["to"].time();
        let times: Vec<_> = self.of("cost.charged").into_iter().map(times).collect();
        assert!(times.windows(2).all(|pair| pair[0].end <= pair[1].start), "time was charged twice: {times:?}");
        times
    }
}

fn kind_of(event: &Value) -> &str {
    event["type"].text().strip_prefix("godel.").unwrap()
}
