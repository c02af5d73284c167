//! Decimal numbers as integers, so that no float ever rounds one.

/// A non-negative decimal: `digits / scale`.
#[derive(Clone, Copy)]
pub(crate) struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = [whole, fraction].concat();
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(Self { digits: digits.parse().ok()?, scale: 10u128.checked_pow(fraction.len().try_into().ok()?)? })
    }

    /// Splits `1.5 GiB` into the number and the rest.
    pub fn parse_prefix(text: &str) -> Option<(Self, &str)> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        Some((Self::parse(&text[..end])?, text[end..].trim_start()))
    }

    /// This many `unit`s, rounded down.
    pub fn times(self, unit: u64) -> Option<u64> {
        (self.digits.checked_mul(unit.into())? / self.scale).try_into().ok()
    }

    /// This many `unit`s, if that is a whole number.
    pub fn times_exactly(self, unit: u64) -> Option<u64> {
        self.digits.checked_mul(unit.into())?.is_multiple_of(self.scale).then(|| self.times(unit))?
    }
}

/// Writes `value / 10^places` with no more trailing zeros than `least_places` asks for.
pub(crate) fn format(value: u64, places: u32, least_places: usize) -> String {
    let scale = 10u64.pow(places);
    let fraction = format!("{:0width$}", value % scale, width = places as usize);
    let kept = fraction.trim_end_matches('0').len().max(least_places);
    let point = if kept == 0 { "" } else { "." };
    format!("{}{point}{}", value / scale, &fraction[..kept])
}
