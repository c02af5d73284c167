//! When to try again.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

/// A call fails sooner than wait longer than this.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MOST_DOUBLINGS: u32 = 4;
const ATTEMPTS: u32 = 6;
/// A server that says when to come back is busy rather than broken.
const INVITED_ATTEMPTS: u32 = 12;

/// How long to wait before the given attempt, the first retry being 2. `None` when it is time to give up.
pub fn pause_before(attempt: u32, retry_after: Option<Duration>) -> Option<Duration> {
    let attempts = if retry_after.is_some() { INVITED_ATTEMPTS } else { ATTEMPTS };
    let asked = retry_after.unwrap_or_default();
    let backoff = FIRST_PAUSE * (1 << attempt.saturating_sub(2).min(MOST_DOUBLINGS));
    // The jitter comes on top, or all who were told the same time would come back together.
    (attempt <= attempts && asked <= LONGEST_WAIT)
        .then(|| asked.max(backoff / 2) + backoff.mul_f64(rand::random_range(0.0..0.5)))
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name, per_second: f64| {
        let count = text(name)?.parse().ok().filter(|count: &f64| *count >= 0.0)?;
        Some(Duration::try_from_secs_f64(count / per_second).unwrap_or(Duration::MAX))
    };
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        // By the server's own clock, which may differ from ours.
        let now = date("date").unwrap_or_else(SystemTime::now);
        Some(date("retry-after")?.duration_since(now).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_all_its_forms() {
        let millis = |headers: &[(&str, &str)]| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            retry_after(&headers.collect()).map(|wait| wait.as_millis())
        };
        let (earlier, later) = ("Sun, 06 Nov 1994 08:49:37 GMT", "Sun, 06 Nov 1994 08:49:44 GMT");
        assert_eq!(millis(&[("retry-after", "1.5")]), Some(1500));
        assert_eq!(millis(&[("retry-after", "1"), ("retry-after-ms", "250")]), Some(250));
        assert_eq!(millis(&[("retry-after", later), ("date", earlier)]), Some(7000));
        assert_eq!(millis(&[("retry-after", later)]), Some(0));
        assert_eq!(millis(&[("retry-after", "1e99")]), Some(Duration::MAX.as_millis()));
        for nonsense in ["soon", "-1", "NaN", ""] {
            assert_eq!(millis(&[("retry-after", nonsense)]), None);
        }
    }

    #[test]
    fn pauses_grow_respect_the_server_and_end() {
        let pauses: Vec<_> = (2..).map_while(|attempt| pause_before(attempt, None)).collect();
        assert!(pauses.len() == 5 && pauses.is_sorted(), "{pauses:?}");
        let asked = Duration::from_secs(20);
        assert!((2..=INVITED_ATTEMPTS).all(|attempt| pause_before(attempt, Some(asked)) >= Some(asked)));
        assert_eq!(pause_before(INVITED_ATTEMPTS + 1, Some(asked)), None);
        assert_eq!(pause_before(2, Some(Duration::MAX)), None);
    }
}
