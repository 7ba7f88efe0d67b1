//! Dates in a column.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{InputError, quote};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// How a date may be written, with a dash for any spaces, commas and slashes.
const PATTERNS: [&str; 17] = [
    YEAR_FIRST, "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y.%m.%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y",
    "%B-%d-%Y", "%Y-%b-%d", "%Y-%m", "%m-%Y", "%YM%m", "%b-%Y", "%B-%Y", "%Y-%b", QUARTER,
];
const YEAR_FIRST: &str = "%Y-%m-%d";
/// `2021Q1` or `Q1 2021`, for which strptime has no directive.
const QUARTER: &str = "Q";
/// These are numbers too, so they are dates only in the column of times.
const DIGITS: [(&str, usize); 4] =
    [("%Y%m", 6), ("%Y%m%d", 8), ("%Y%m%d%H%M", 12), ("%Y%m%d%H%M%S", 14)];
const CLOCKS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];

/// The patterns whose year may have two digits, each with what else such a date could mean.
const SHORT_YEARS: [(&str, &str); 9] = [
    ("%d-%m-%Y", YEAR_FIRST),
    ("%m-%d-%Y", YEAR_FIRST),
    ("%d.%m.%Y", "%Y.%m.%d"),
    ("%d-%b-%Y", "%Y-%b-%d"),
    ("%d-%B-%Y", "%Y-%B-%d"),
    ("%b-%d-%Y", "%b-%d-%Y"),
    ("%B-%d-%Y", "%B-%d-%Y"),
    ("%b-%Y", "%b-%d"),
    ("%B-%Y", "%B-%d"),
];

/// How a column writes its dates. Any format also reads ISO 8601.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pattern: &'static str,
    /// The earliest year that two digits can stand for, if the pattern allows them.
    first_year: Option<i16>,
}

impl Format {
    pub const ISO: Self = Self { pattern: YEAR_FIRST, first_year: None };

    /// The format that reads the most `cells`, or `None` if the first is not a date.
    pub fn of<'a>(
        cells: impl Iterator<Item = &'a str> + Clone,
        is_time: bool,
    ) -> Result<Option<Self>> {
        let first = cells.clone().next().unwrap_or_default();
        if iso(first).is_some() {
            return Ok(Some(Self::ISO));
        }
        if first.parse::<f64>().is_ok() {
            let formats = DIGITS.map(|(pattern, _)| Self { pattern, first_year: None });
            let reads_all = |format: &Self| cells.clone().all(|cell| format.read(cell).is_some());
            return Ok(formats.into_iter().filter(|_| is_time).find(reads_all));
        }
        let fitting = PATTERNS.into_iter().filter(|pattern| fields(pattern, first).is_some());
        let formats = fitting.map(|pattern| Self::with_century(pattern, cells.clone()));
        let unread = |it: Self| cells.clone().filter(|cell| it.read(cell).is_none()).count();
        let formats = formats.filter(|format| format.read(first).is_some());
        let found: Vec<_> = formats.map(|format| (unread(format), format)).collect();
        let Some(&(_, best)) = found.iter().min_by_key(|(unread, _)| unread) else {
            return Ok(None);
        };
        let differs = |other: Self| cells.clone().any(|cell| other.read(cell) != best.read(cell));
        let doubt = if found.iter().any(|&(unread, it)| unread == 0 && it != best && differs(it)) {
            "the day or the month may come first"
        } else if best.is_less_orderly_than_its_rival(cells) {
            "it is unclear which part is the year"
        } else {
            return Ok(Some(best));
        };
        let first = quote(first);
        Err(InputError::new(format!("in dates like {first}, {doubt}; write them like 2024-01-31")))
    }

    /// Years of two digits make the shortest run that they can, which ends from 1950 to 2049.
    fn with_century<'a>(pattern: &'static str, cells: impl Iterator<Item = &'a str>) -> Self {
        if !SHORT_YEARS.iter().any(|(short, _)| *short == pattern) {
            return Self { pattern, first_year: None };
        }
        let years = cells.filter_map(|cell| Some(fields(pattern, cell)?.year()));
        let mut years: Vec<_> = years.filter(|year| (0..100).contains(year)).collect();
        years.sort_unstable();
        years.dedup();
        let next = years.iter().skip(1).copied().chain(years.first().map(|first| first + 100));
        let gaps = years.iter().zip(next).map(|(&year, next)| (next - year, year));
        // Most of the unused years are left for forecasts.
        let first_year = gaps
            .max()
            .map(|(gap, last)| 1950 + (last - 50).rem_euclid(100) - (100 - gap) - (gap - 1) / 4);
        Self { pattern, first_year }
    }

    /// Whether the cells are in order only if their two digits are not the year.
    fn is_less_orderly_than_its_rival<'a>(
        self,
        cells: impl Iterator<Item = &'a str> + Clone,
    ) -> bool {
        let rival = SHORT_YEARS.iter().find(|(own, _)| *own == self.pattern);
        let Some(&(_, pattern)) = rival.filter(|_| self.first_year.is_some()) else {
            return false;
        };
        let is_ordered = |format: Self| {
            let times: Option<Vec<_>> = cells.clone().map(|cell| format.read(cell)).collect();
            times.is_some_and(|times| times.is_sorted() || times.iter().rev().is_sorted())
        };
        !is_ordered(self) && is_ordered(Self { pattern, first_year: Some(1950) })
    }

    pub fn read(self, cell: &str) -> Option<Timestamp> {
        iso(cell).or_else(|| {
            let civil = fields(self.pattern, cell)?;
            let year = match civil.year() {
                year @ 1000.. => year,
                year @ 0..100 => self.first_year? + (year - self.first_year?).rem_euclid(100),
                _ => return None,
            };
            Offset::UTC.to_timestamp(civil.with().year(year).build().ok()?).ok()
        })
    }

    /// Days since 1970.
    pub fn days(self, cell: &str) -> Option<f64> {
        Some(self.read(cell)?.as_duration().div_duration_f64(DAY))
    }
}

fn iso(cell: &str) -> Option<Timestamp> {
    // Without its dashes, 20240131 may be a number.
    cell.as_bytes().get(4).filter(|&&byte| byte == b'-')?;
    cell.parse().ok().or_else(|| Offset::UTC.to_timestamp(cell.parse().ok()?).ok())
}

/// The date in `cell`, with its year as written. A month or a quarter stands for its first day.
fn fields(pattern: &str, cell: &str) -> Option<DateTime> {
    if let Some(&(_, length)) = DIGITS.iter().find(|(digits, _)| *digits == pattern) {
        let parsed = strtime::parse(pattern, cell).ok().filter(|_| cell.len() == length)?;
        let year = parsed.year().filter(|year| (1700..2300).contains(year))?;
        let date = Date::new(year, parsed.month()?, parsed.day().unwrap_or(1)).ok()?;
        return Some(date.to_datetime(parsed.to_time().unwrap_or_default()));
    }
    let (date, time) = match cell.find(':') {
        None => (cell, Time::midnight()),
        Some(colon) => {
            let (date, clock) = cell.split_at(cell[..colon].rfind(' ')?);
            let parse = |format| strtime::parse(format, clock.trim_start()).ok()?.to_time().ok();
            (date, CLOCKS.into_iter().find_map(parse)?)
        }
    };
    // Between digits alone, a comma or a space is part of a number.
    let has_name = date.contains(char::is_alphabetic);
    let is_separator = |c| matches!(c, '/' | '-') || (has_name && matches!(c, ' ' | ','));
    let date = date.trim_end_matches([' ', ',']);
    if date.starts_with(is_separator) {
        return None;
    }
    let parts: Vec<_> = date.split(is_separator).filter(|part| !part.is_empty()).collect();
    let date = parts.join("-");
    if pattern == QUARTER {
        let (before, after) = date.split_once(['Q', 'q'])?;
        let (quarter, after) = after.split_at_checked(1)?;
        let year = [before, after].concat().trim_matches('-').parse().ok()?;
        let quarter = quarter.parse().ok().filter(|quarter: &i8| (1..=4).contains(quarter))?;
        return Some(Date::new(year, 3 * quarter - 2, 1).ok()?.to_datetime(time));
    }
    let parsed = strtime::parse(pattern, date).ok()?;
    let (year, day) = (parsed.year().unwrap_or(0), parsed.day().unwrap_or(1));
    Some(Date::new(year, parsed.month()?, day).ok()?.to_datetime(time))
}

/// The date that is `days` after 1970 in ISO 8601, with its time of day unless that is midnight.
pub fn written(days: f64) -> String {
    // A double holds the days of a date to well under a millisecond.
    let instant = Timestamp::from_millisecond((days * DAY.as_millis_f64()).round() as i64);
    instant.map_or(days.to_string(), |it| it.to_string().trim_end_matches("T00:00:00Z").to_owned())
}

pub fn refuse(cell: &str) -> InputError {
    InputError::new(format!(
        "{} is not a time like the others; write all as numbers like 1234.5, \
         or all as dates like 2024-01-31 or 2024-01-31 09:30",
        quote(cell)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cells: &[&str]) -> Result<Vec<String>, String> {
        let format = Format::of(cells.iter().copied(), true).map_err(|it| it.to_string())?;
        let format = format.ok_or("no dates")?;
        Ok(cells.iter().map(|cell| written(format.days(cell).unwrap())).collect())
    }

    #[test]
    fn each_way_to_write_a_date_is_read() {
        for (cell, expected) in [
            ("20210131", "2021-01-31"),
            ("202104", "2021-04-01"),
            ("202101310930", "2021-01-31T09:30:00Z"),
            ("2021-04", "2021-04-01"),
            ("4/2021", "2021-04-01"),
            ("2021M04", "2021-04-01"),
            ("Apr 2021", "2021-04-01"),
            ("May 2021", "2021-05-01"),
            ("April 2021", "2021-04-01"),
            ("Apr-21", "2021-04-01"),
            ("2021Q2", "2021-04-01"),
            ("2021-Q4", "2021-10-01"),
            ("Q2 2021", "2021-04-01"),
            ("1/31/21", "2021-01-31"),
            ("31.01.99", "1999-01-31"),
            ("01.02.2021", "2021-02-01"),
            ("31-Jan-21", "2021-01-31"),
            ("January 31, 2021", "2021-01-31"),
            ("1/15/2021 1:30 PM", "2021-01-15T13:30:00Z"),
            ("2021-01-15 12:05:09 am", "2021-01-15T00:05:09Z"),
            ("2021/01/15 9:30", "2021-01-15T09:30:00Z"),
            ("2021-01-15T09:30+01:00", "2021-01-15T08:30:00Z"),
        ] {
            assert_eq!(read(&[cell]), Ok(vec![expected.to_owned()]), "{cell}");
        }
    }

    #[test]
    fn years_of_two_digits_stay_in_one_run() {
        let years = |cells| read(cells).unwrap().iter().map(|it| it[..4].to_owned()).collect();
        let found: [Vec<_>; 2] =
            [years(&["Jan-48", "Jan-68", "Jan-69"]), years(&["Jan-60", "Jan-90", "Jan-20"])];
        assert_eq!(found, [["1948", "1968", "1969"], ["1960", "1990", "2020"]]);
    }

    #[test]
    fn what_is_unclear_or_no_date_is_not_guessed() {
        for (cells, expected) in [
            (&["1/2/21", "1/3/21"][..], "the day or the month may come first"),
            (&["21/01/30", "21/01/31", "21/02/01"], "which part is the year"),
            (&["Jan-30", "Jan-31", "Feb-01"], "which part is the year"),
            (&["20210131", "20210132"], "no dates"),
            (&["2021"], "no dates"),
            (&["2021.5"], "no dates"),
            (&["3/4"], "no dates"),
            (&["2021,5"], "no dates"),
            (&["1 2 2021"], "no dates"),
            (&["Q1"], "no dates"),
        ] {
            assert!(read(cells).unwrap_err().contains(expected), "{cells:?}");
        }
        assert_eq!(Format::of(["20210131"].into_iter(), false), Ok(None));
    }
}
