//! Finds the rows of subtotals within a spreadsheet, and of totals and means at its foot.

use parlatory_evaluator_base::{InputError, Result};

use crate::number::DecimalMark;
use crate::records::Row;

/// The words that label such rows, in lower case.
const TOTALS: [&str; 7] = ["total", "totals", "totale", "totaal", "sum", "summe", "gesamt"];
const SUBTOTALS: [&str; 4] = ["subtotal", "subtotals", "subtotaal", "zwischensumme"];
const OTHERS: [&str; 12] =
    ["all", "overall", "mean", "average", "avg", "median", "min", "max", "sd", "std", "count", "n"];
/// With fewer rows above it, a row may hold their sums or means by chance.
const MIN_ROWS: usize = 5;
/// The share by which rounded cells may miss a sum or a mean, under a label and without one.
const LABELLED_TOLERANCE: f64 = 5e-3;
const BARE_TOLERANCE: f64 = 1e-6;

/// A number in a row, and what its column holds in the rows that it may sum up.
struct Figure {
    value: f64,
    sum: f64,
    count: usize,
    largest: f64,
}

impl Figure {
    fn is_near(&self, expected: f64, tolerance: f64) -> bool {
        (self.value - expected).abs() <= tolerance * expected.abs()
    }

    fn is_sum(&self, tolerance: f64) -> bool {
        self.count > 1 && self.value != 0.0 && self.is_near(self.sum, tolerance)
    }
}

/// Removes them, and says so. A label alone is not enough, since a category may be called `Total`.
pub fn remove(rows: &mut Vec<Row>, mark: DecimalMark) -> Result<Vec<String>> {
    Ok(remove_subtotals(rows, mark)?.into_iter().chain(remove_foot(rows, mark)?).collect())
}

fn remove_subtotals(rows: &mut Vec<Row>, mark: DecimalMark) -> Result<Option<String>> {
    let labelled: Vec<_> = (0..rows.len()).filter(|&at| names_a_sum(&rows[at])).collect();
    let is_foot = labelled.iter().all(|&at| at + labelled.len() >= rows.len());
    if is_foot || !are_subtotals(rows, &labelled, mark)? {
        return Ok(None);
    }
    let (count, line) = (labelled.len(), rows[labelled[0]].line);
    rows.retain(|row| !names_a_sum(row));
    Ok(Some(format!(
        "{count} row(s), the first on line {line}, are taken for subtotals, and skipped"
    )))
}

fn names_a_sum(row: &Row) -> bool {
    let mut words = row.filled().flat_map(|cell| cell.split([' ', ':', '-']));
    words.any(|word| TOTALS.iter().chain(&SUBTOTALS).any(|it| word.eq_ignore_ascii_case(it)))
}

/// Whether each of the `labelled` rows sums up the block above it, or else each the block below.
fn are_subtotals(rows: &[Row], labelled: &[usize], mark: DecimalMark) -> Result<bool> {
    let blocks: Vec<_> = rows.split(names_a_sum).collect();
    for blocks in [&blocks[..], &blocks[1..]] {
        let pairs = labelled.iter().map(|&at| &rows[at]).zip(blocks.iter().copied());
        // A grand total has no block of its own.
        let pairs: Vec<_> = pairs.filter(|(_, block)| !block.is_empty()).collect();
        let is_proof = |it: Figure| it.is_sum(LABELLED_TOLERANCE) && it.value.abs() > it.largest;
        let proofs = pairs.iter().filter(|(row, block)| figures(row, block, mark).any(is_proof));
        let sizes: Vec<_> = proofs.map(|(_, block)| block.len() + 1).collect();
        if 2 * sizes.len() <= pairs.len() || sizes.iter().sum::<usize>() <= MIN_ROWS {
            continue;
        }
        let agrees = |it: Figure| it.is_near(it.sum, LABELLED_TOLERANCE);
        let message = "this may be a subtotal, though not of the rows beside it; delete it, or \
                       rename it if it is data";
        return match pairs.iter().find(|(row, block)| !figures(row, block, mark).any(agrees)) {
            Some((row, _)) => Err(InputError::new(message).at(format_args!("line {}", row.line))),
            None => Ok(true),
        };
    }
    Ok(false)
}

fn remove_foot(rows: &mut Vec<Row>, mark: DecimalMark) -> Result<Option<String>> {
    let labelled = rows
        .iter()
        .rev()
        .take(OTHERS.len())
        .take_while(|row| has_label(row, &TOTALS) || has_label(row, &OTHERS));
    let labelled = labelled.count();
    let (above, foot) = rows.split_at(rows.len() - labelled.max(1));
    let has_enough = above.len() >= MIN_ROWS;
    let is_summary = |row: &Row| {
        let figures = || figures(row, above, mark);
        if labelled == 0 {
            let is_sum = |it: Figure| it.is_sum(BARE_TOLERANCE) && it.value.abs() > it.largest;
            return has_enough && figures().all(is_sum) && figures().count() > 1;
        }
        let is_sum = |it: &Figure| it.is_sum(LABELLED_TOLERANCE);
        let is_mean = |it: &Figure| it.is_near(it.sum / it.count as f64, LABELLED_TOLERANCE);
        if has_label(row, &TOTALS) {
            return figures().any(|it| is_sum(&it));
        }
        has_enough && figures().count() > 0 && figures().all(|it| is_sum(&it) || is_mean(&it))
    };
    // A label that the data have too is a category.
    let is_apart = |row: &&Row| {
        labelled == 0 || !above.iter().any(|it| it.filled().next() == row.filled().next())
    };
    if foot.iter().all(|row| is_apart(&row)) && foot.iter().any(is_summary) {
        let (line, count) = (foot[0].line, foot.len());
        rows.truncate(rows.len() - count);
        return Ok(Some(format!(
            "{count} row(s) from line {line} are taken for totals or means, and skipped"
        )));
    }
    let is_doubtful = |row: &&Row| {
        let mut figures = figures(row, above, mark);
        has_enough && has_label(row, &TOTALS) && figures.any(|it| it.value.abs() > 2.0 * it.largest)
    };
    match foot.iter().filter(is_apart).find(is_doubtful) {
        Some(row) => Err(InputError::new(
            "this may be a row of totals, though not of the rows above; delete it, or move it up \
             if it is data",
        )
        .at(format_args!("line {}", row.line))),
        None => Ok(None),
    }
}

/// Whether the first cell of a row has one of the `words`, as `Grand total:` does.
fn has_label(row: &Row, words: &[&str]) -> bool {
    let label = row.filled().next().unwrap_or_default().to_lowercase();
    label.split([' ', ':', '.']).any(|word| words.contains(&word))
}

fn figures<'a>(
    row: &'a Row,
    above: &'a [Row],
    mark: DecimalMark,
) -> impl Iterator<Item = Figure> + 'a {
    row.cells.iter().enumerate().filter_map(move |(column, cell)| {
        let mut figure = Figure { value: mark.read(cell)?, sum: 0.0, count: 0, largest: 0.0 };
        for value in above.iter().filter_map(|it| mark.read(it.cell(column))) {
            figure.sum += value;
            figure.count += 1;
            figure.largest = figure.largest.max(value.abs());
        }
        (figure.count > 0).then_some(figure)
    })
}
