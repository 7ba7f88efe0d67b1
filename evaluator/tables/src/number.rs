//! Numbers as they are written in a table's cells.

/// The mark between a number's whole part and its fraction. A table has only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// A comma, if the cells prove it: none has a point, and in one the comma cannot be there to
    /// separate thousands. `1,234` alone proves nothing, and is then refused.
    pub fn of<'a>(mut cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        let proves = |cell: &str| {
            cell.contains(',') && Self::Comma.read(cell).is_some() && !may_be_thousands(cell)
        };
        if cells.clone().any(proves) && !cells.any(|cell| cell.contains('.')) {
            Self::Comma
        } else {
            Self::Point
        }
    }

    /// The finite number in `cell`.
    pub fn read(self, cell: &str) -> Option<f64> {
        let cell = cell.replace('\u{2212}', "-");
        let parsed = match self {
            Self::Point => cell.parse::<f64>(),
            Self::Comma => cell.replace(',', ".").parse(),
        };
        parsed.ok().filter(|number| number.is_finite())
    }
}

fn may_be_thousands(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(['-', '+', '\u{2212}']);
    unsigned.split_once(',').is_some_and(|(head, tail)| {
        (1..=3).contains(&head.len()) && !head.starts_with('0') && tail.len() == 3
    })
}

/// Whether a cell was meant as a number, readable or not: `1e5`, `NaN`, `$4` or `12 %`.
pub fn looks_numeric(cell: &str) -> bool {
    let has_digit = cell.contains(|c: char| c.is_ascii_digit());
    let has_letter = cell.contains(char::is_alphabetic);
    (has_digit && !has_letter) || cell.replace(',', ".").parse::<f64>().is_ok()
}
