//! Dates in a column of times.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{InputError, quote};

/// How a spreadsheet may have written a date. A time of day can follow it.
const PATTERNS: [&str; 6] =
    ["%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y"];
const CLOCKS: [&str; 3] = ["", " %H:%M", " %H:%M:%S"];

/// How a column writes its dates.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// ISO 8601, with or without a time of day and an offset.
    Iso,
    Pattern(&'static str),
}

impl Format {
    /// The format that reads the most `cells`, or `None` if the first is not a date.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Result<Option<Self>> {
        let first = cells.clone().next().unwrap_or_default();
        let all = [Self::Iso].into_iter().chain(PATTERNS.map(Self::Pattern));
        let unread =
            |format: Self| cells.clone().filter(|cell| format.read(cell).is_none()).count();
        let fitting = all.filter(|format| format.read(first).is_some());
        match fitting.map(|format| (unread(format), format)).collect::<Vec<_>>()[..] {
            [(0, _), (0, _)] => Err(InputError::new(format!(
                "in dates like {}, the day or the month may come first; write them like 2024-01-31",
                quote(first)
            ))),
            ref found => Ok(found.iter().min_by_key(|(unread, _)| unread).map(|best| best.1)),
        }
    }

    pub fn read(self, cell: &str) -> Option<Timestamp> {
        let in_utc = |civil: DateTime| Offset::UTC.to_timestamp(civil).ok();
        match self {
            // Without its dashes, 20240131 is a number.
            Self::Iso if cell.as_bytes().get(4) != Some(&b'-') => None,
            Self::Iso => cell.parse().ok().or_else(|| in_utc(cell.parse().ok()?)),
            Self::Pattern(date) => {
                let parse = |clock| strtime::parse(format!("{date}{clock}"), cell).ok();
                let civil = CLOCKS.into_iter().find_map(parse)?.to_datetime().ok();
                // A year of two digits could be of any century, or be the day.
                in_utc(civil.filter(|civil| civil.year() >= 100)?)
            }
        }
    }

    /// Days since 1970.
    pub fn days(self, cell: &str) -> Option<f64> {
        let since = self.read(cell)?.as_duration();
        Some(since.div_duration_f64(SignedDuration::from_hours(24)))
    }
}

pub fn refuse(cell: &str) -> InputError {
    InputError::new(format!(
        "{} is not a time like the others; write all as numbers like 1234.5, \
         or all as dates like 2024-01-31 or 2024-01-31 09:30",
        quote(cell)
    ))
}
