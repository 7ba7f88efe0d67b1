//! Dates in a column of times.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::Problem;
use crate::problem::quote;

/// The days since 1970 of an ISO 8601 date, with or without a time of day and an offset.
pub fn days(cell: &str) -> Option<f64> {
    // Without its dashes, 20240131 is a number.
    if cell.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let in_utc = |_| Offset::UTC.to_timestamp(cell.parse::<DateTime>()?);
    let instant = cell.parse::<Timestamp>().or_else(in_utc).ok()?;
    Some(
        instant
            .as_duration()
            .div_duration_f64(SignedDuration::from_hours(24)),
    )
}

pub fn refuse(cell: &str) -> Problem {
    Problem::new(format!(
        "{} is not a time like the others; write all as numbers like 1234.5, \
         or all as dates like 2024-01-31 or 2024-01-31 09:30",
        quote(cell)
    ))
}
