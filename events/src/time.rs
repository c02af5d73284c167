//! Instants, and the calendar periods that budgets run in. All of it is UTC.

use std::{fmt, ops, str::FromStr, time::SystemTime};

use jiff::{civil::Date, tz::Offset};

use crate::{
    Invalid, Span,
    text::{travels_as_text, words},
};

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    pub const EPOCH: Self = Self(0);
    /// The start of the year 9999: sums stop here, so that every instant can be written.
    pub const LAST: Self = Self(253_370_764_800_000);

    pub const fn from_millis(millis: u64) -> Self {
        if millis < Self::LAST.0 { Self(millis) } else { Self::LAST }
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    /// Such as `2026-12-25`.
    pub fn day(self) -> String {
        self.date().to_string()
    }

    fn date(self) -> Date {
        Offset::UTC.to_datetime(self.to_jiff()).date()
    }

    fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0.cast_signed()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::EPOCH + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let midnight = || Offset::UTC.to_timestamp(text.trim().parse::<jiff::civil::DateTime>().ok()?).ok();
        let millis = text.trim().parse().ok().or_else(midnight).and_then(|time| time.as_millisecond().try_into().ok());
        let problem = "is not a time; use a date or RFC 3339, such as 2026-12-25 or 2026-12-25T09:30:00Z";
        millis.map(Self::from_millis).ok_or_else(|| Invalid::new(text, problem))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.3}", self.to_jiff()))
    }
}

travels_as_text!(Timestamp, "string", "a time in RFC 3339, such as \"2026-12-25T09:30:00.000Z\"");

impl ops::Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self::from_millis(self.0.saturating_add(span.millis()))
    }
}

impl ops::Sub<Span> for Timestamp {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.millis()))
    }
}

/// Zero if `earlier` is later.
impl ops::Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span::from_millis(self.0.saturating_sub(earlier.0))
    }
}

words! {
    /// How often a budget starts afresh. Weeks start on Monday.
    #[derive(Default)]
    Period {
        Day = "day",
        Week = "week",
        #[default]
        Month = "month",
        /// Never.
        Total = "total",
    }
}

impl Period {
    /// When the period that contains `time` began.
    pub fn start(self, time: Timestamp) -> Timestamp {
        let days_in = match self {
            Self::Day => 0,
            Self::Week => time.date().weekday().to_monday_zero_offset(),
            Self::Month => time.date().day() - 1,
            Self::Total => return Timestamp::EPOCH,
        };
        Timestamp(time.0 - time.0 % Span::DAY.millis()) - Span::DAY * days_in.unsigned_abs().into()
    }

    /// When the next period begins, if there is one.
    pub fn end(self, time: Timestamp) -> Option<Timestamp> {
        let days = match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => time.date().days_in_month(),
            Self::Total => return None,
        };
        Some(self.start(time) + Span::DAY * days.unsigned_abs().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_calendar() {
        let leap_day: Timestamp = "2028-02-29T23:59:59.999Z".parse().unwrap();
        let bounds = |period: Period| (period.start(leap_day).day(), period.end(leap_day).map(Timestamp::day));
        assert_eq!(bounds(Period::Day), ("2028-02-29".into(), Some("2028-03-01".into())));
        assert_eq!(bounds(Period::Week), ("2028-02-28".into(), Some("2028-03-06".into())));
        assert_eq!(bounds(Period::Month), ("2028-02-01".into(), Some("2028-03-01".into())));
        assert_eq!(bounds(Period::Total), ("1970-01-01".into(), None));
    }

    #[test]
    fn every_instant_reads_back() {
        for time in [Timestamp::EPOCH, Timestamp(1_798_191_000_120), Timestamp::EPOCH + Span::FOREVER] {
            assert_eq!(time.to_string().parse(), Ok(time));
        }
        assert_eq!("2026-12-25".parse::<Timestamp>().unwrap().to_string(), "2026-12-25T00:00:00.000Z");
    }
}
