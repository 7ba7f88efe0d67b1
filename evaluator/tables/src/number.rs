//! Numbers as they are written in a table's cells.

/// What programs write for a missing value, in lower case.
const MISSING: [&str; 12] =
    ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?", "-", "--", "."];

/// What may separate thousands whatever the decimal mark is.
const GAPS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];

/// The mark between a number's whole part and its fraction. A table has only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// The cells prove it, so the other mark separates thousands.
    Point,
    Comma,
    /// Nothing proves a mark. A point is taken for one, and `1,234` is refused.
    AssumedPoint,
    /// `1.234` is refused too.
    Unknown,
}

impl DecimalMark {
    /// A cell proves a mark if it cannot be read with the other. `doubts_points` says whether,
    /// without proof, a point may well separate thousands.
    pub fn of<'a>(
        cells: impl Iterator<Item = &'a str>,
        has_commas_between: bool,
        doubts_points: impl FnOnce() -> bool,
    ) -> Self {
        let (mut point, mut comma) = (false, false);
        for cell in cells {
            let has_comma = cell.contains(',');
            if has_comma || (cell.contains('.') && !point) {
                let [as_point, as_comma] = [Self::Point, Self::Comma].map(|it| it.read(cell));
                // Whoever puts commas between columns does not put points between thousands.
                let is_plain = has_commas_between && !has_comma;
                point |= as_point.is_some() && (as_comma.is_none() || is_plain);
                comma |= as_comma.is_some() && as_point.is_none() && !is_plain;
            }
        }
        match (point, comma) {
            (true, false) => Self::Point,
            (false, true) => Self::Comma,
            (false, false) if doubts_points() => Self::Unknown,
            _ => Self::AssumedPoint,
        }
    }

    /// This mark if it is proved, and otherwise what is known of that of a `related` table.
    pub fn or(self, related: Self) -> Self {
        match (self, related) {
            (Self::Point | Self::Comma, _) | (_, Self::AssumedPoint) => self,
            _ => related,
        }
    }

    /// The finite number in `cell`.
    pub fn read(self, cell: &str) -> Option<f64> {
        let direct = match self {
            Self::Comma | Self::Unknown if cell.contains('.') => None,
            _ => cell.parse().ok(),
        };
        direct.or_else(|| self.plain(cell)?.parse().ok()).filter(|number: &f64| number.is_finite())
    }

    /// `cell` with a decimal point and nothing between its thousands, if it may be a number.
    pub fn plain(self, cell: &str) -> Option<String> {
        let (decimal, thousands) = match self {
            Self::Point => ('.', Some(',')),
            Self::Comma => (',', Some('.')),
            Self::Unknown if cell.contains('.') => return None,
            Self::AssumedPoint | Self::Unknown => ('.', None),
        };
        let cell = cell.replace('\u{2212}', "-");
        let (whole, fraction) = cell.split_at(cell.find(decimal).unwrap_or(cell.len()));
        let is_separator = |c| Some(c) == thousands || GAPS.contains(&c);
        if whole.contains(is_separator) && !is_grouped(whole, is_separator) {
            return None;
        }
        Some(whole.replace(is_separator, "") + &fraction.replacen(decimal, ".", 1))
    }
}

/// Whether `whole` is digits in groups of three, as in `12,345,678`.
fn is_grouped(whole: &str, is_separator: impl Fn(char) -> bool) -> bool {
    let mut groups = whole.trim_start_matches(['-', '+']).split(is_separator);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups.next().unwrap_or_default();
    (1..=3).contains(&first.len())
        && is_digits(first)
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// Whether a cell was meant as a number, readable or not: `1e5`, `NaN`, `$4` or `12 %`.
pub fn looks_numeric(cell: &str) -> bool {
    let has_digit = cell.contains(|c: char| c.is_ascii_digit());
    let has_letter = cell.contains(char::is_alphabetic);
    (has_digit && !has_letter) || cell.replace(',', ".").parse::<f64>().is_ok()
}

pub fn is_missing(cell: &str) -> bool {
    cell.len() <= 4 && MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// 1 for `True` and 0 for `False`, in any case.
pub fn boolean(cell: &str) -> Option<f64> {
    let place = ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(cell));
    place.map(|place| place as f64)
}
