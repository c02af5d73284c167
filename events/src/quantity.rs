//! Amounts of processor, storage and time.

use std::{fmt, ops, str::FromStr, time::Duration};

use crate::{
    Invalid,
    decimal::{self, Decimal},
    text::travels_as_text,
};

/// Processor cores, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu(u32);

impl Cpu {
    pub const fn from_millis(millis: u32) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> u32 {
        self.0
    }
}

impl FromStr for Cpu {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let millis = Decimal::parse_prefix(text.trim()).and_then(|(number, unit)| match unit {
            "" | "core" | "cores" => number.times_exactly(1000),
            "m" => number.times_exactly(1),
            _ => None,
        });
        let problem = "is not an amount of CPU; use cores or thousandths of one, such as 2, 0.5 or 500m";
        millis.and_then(|millis| millis.try_into().ok()).map(Self).ok_or_else(|| Invalid::new(text, problem))
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&decimal::format(self.0.into(), 3, 0))
    }
}

travels_as_text!(Cpu, ["number", "string"], "cores, such as 2, 0.5 or \"500m\"", |cpu, to| {
    to.serialize_f64(f64::from(cpu.0) / 1000.0)
});

/// A number of bytes. `Mi` and `MiB` are powers of 1024; `M` and `MB` are powers of 1000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u64);

impl Size {
    const UNITS: [(&str, u64); 8] = [
        ("Ti", 1 << 40),
        ("T", 1_000_000_000_000),
        ("Gi", 1 << 30),
        ("G", 1_000_000_000),
        ("Mi", 1 << 20),
        ("M", 1_000_000),
        ("Ki", 1 << 10),
        ("K", 1_000),
    ];

    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    pub const fn from_mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = Decimal::parse_prefix(text.trim()).and_then(|(number, unit)| {
            match unit.strip_suffix(['B', 'b']).unwrap_or(unit) {
                "" => number.times_exactly(1),
                unit => number.times(Self::UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?.1),
            }
        });
        let problem = "is not a size; use a number and a unit, such as 512Mi, 512MB or 2Gi";
        bytes.map(Self).ok_or_else(|| Invalid::new(text, problem))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |(_, unit): &(&str, u64)| self.0 > 0 && self.0.is_multiple_of(*unit);
        let (name, unit) = Self::UNITS.into_iter().find(fits).unwrap_or(("", 1));
        f.pad(&format!("{}{name}", self.0 / unit))
    }
}

travels_as_text!(Size, ["string", "integer"], "a size, such as \"512Mi\", \"512MB\" or a number of bytes");

/// A length of time, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(u64);

impl Span {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self(1000);
    pub const MINUTE: Self = Self(60_000);
    pub const HOUR: Self = Self(3_600_000);
    pub const DAY: Self = Self(86_400_000);
    pub const FOREVER: Self = Self(u64::MAX);

    const UNITS: [(&[&str], Self); 5] = [
        (&["d", "day", "days"], Self::DAY),
        (&["h", "hr", "hrs", "hour", "hours"], Self::HOUR),
        (&["m", "min", "mins", "minute", "minutes"], Self::MINUTE),
        (&["s", "sec", "secs", "second", "seconds"], Self::SECOND),
        (&["ms"], Self(1)),
    ];

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs * 1000)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    fn parse_terms(mut rest: &str) -> Option<u64> {
        let mut total = 0u64;
        loop {
            let (number, after) = Decimal::parse_prefix(rest)?;
            let (name, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
            let (_, unit) = Self::UNITS.iter().find(|(names, _)| names.contains(&name))?;
            total = total.checked_add(number.times(unit.0)?)?;
            rest = after.trim_start();
            if rest.is_empty() {
                return Some(total);
            }
        }
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.trim().to_lowercase();
        let millis = Decimal::parse(&plain).map_or_else(|| Self::parse_terms(&plain), |seconds| seconds.times(1000));
        let problem = "is not a duration; use numbers and units (d, h, m, s, ms), such as 90s, 10m or 1h30m";
        millis.map(Self).ok_or_else(|| Invalid::new(text, problem))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        let mut rest = self.0;
        for (names, unit) in Self::UNITS {
            if rest >= unit.0 {
                text += &format!("{}{}", rest / unit.0, names[0]);
                rest %= unit.0;
            }
        }
        f.pad(if text.is_empty() { "0s" } else { &text })
    }
}

travels_as_text!(Span, ["string", "number"], "a duration, such as \"10m\", \"1h30m\" or a number of seconds");

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        duration.as_millis().try_into().map_or(Self::FOREVER, Self)
    }
}

impl ops::Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// Stops at zero.
impl ops::Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl ops::Mul<u64> for Span {
    type Output = Self;

    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl ops::Div<u64> for Span {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_read() {
        for (text, millis) in [("2", 2000), ("0.5", 500), (".5", 500), ("500m", 500), (" 4 cores", 4000)] {
            assert_eq!(text.parse(), Ok(Cpu(millis)), "{text}");
        }
        for (text, bytes) in [("512Mi", 512 << 20), ("512MB", 512_000_000), ("1.5 GiB", 3 << 29), ("2g", 2_000_000_000)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for (text, secs) in [("1h30m", 5400), ("1.5h", 5400), ("90", 90), ("1 Hour 30 min", 5400), ("2000ms", 2)] {
            assert_eq!(text.parse(), Ok(Span::from_secs(secs)), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_with_an_example() {
        for text in ["", ".", "lots", "-1", "NaN", "inf", "1e3", "1..2", "1h30", "0.0001x", &"9".repeat(50)] {
            assert!(text.parse::<Cpu>().unwrap_err().to_string().contains("500m"), "{text}");
            assert!(text.parse::<Size>().unwrap_err().to_string().contains("512Mi"), "{text}");
            assert!(text.parse::<Span>().unwrap_err().to_string().contains("1h30m"), "{text}");
        }
    }

    #[test]
    fn what_is_written_reads_back() {
        for value in [0, 1, 999, 1000, 1024, 5_400_001, 512 << 20, 512_000_000, u32::MAX] {
            let quantities = (Cpu(value), Size(value.into()), Span(value.into()));
            assert_eq!(serde_json::from_value::<(Cpu, Size, Span)>(serde_json::json!(quantities)).unwrap(), quantities);
        }
    }
}
