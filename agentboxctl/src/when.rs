//! Durations and points in time, as people type them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::TimeZone};

/// Reads `90s`, `10m`, `1h30m` or `2d`.
pub fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(|duration: SignedDuration| duration.try_into())
        .map_err(|_| format!("{text:?} is not a duration: write 30s, 10m, 1h or 2d"))
}

/// Reads a duration before now, an RFC 3339 time, or a local date with or without a time.
pub fn instant(text: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse().ok().or_else(ago).or_else(local).ok_or_else(|| {
        format!("{text:?} is not a time: write 10m, 1h, 2d, 2026-01-31 or 2026-01-31T12:00:00Z")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_cannot_be_negative() {
        assert_eq!(duration("10m"), Ok(Duration::from_secs(600)));
        assert_eq!(duration("2d1h"), Ok(Duration::from_secs(49 * 3600)));
        for text in ["", "10", "-1h", "soon"] {
            assert!(duration(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_time_is_relative_absolute_or_a_date() {
        let age = Timestamp::now().as_second() - instant("1h").unwrap().as_second();
        assert!((3590..=3600).contains(&age));
        assert_eq!(instant("1970-01-01T02:00:00+01:00").unwrap().as_second(), 3600);
        assert!(instant("2026-01-31").unwrap() < instant("2026-01-31 12:00").unwrap());
        assert!(instant("yesterday").is_err());
    }
}
