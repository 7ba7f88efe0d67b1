//! What a new benchmark tells a search, and its reader, about the inputs.

use parlatory_benchmarks::custom::{DAY, Rows, YEAR};

/// The text of `context.md`.
pub fn describe(rows: &Rows) -> String {
    let columns = &rows.columns;
    let aim = match (&columns.group, &columns.time) {
        (Some(group), Some(time)) => format!("a later {time} of each {group}"),
        (Some(group), None) => format!("a new {group}"),
        (None, Some(time)) => format!("a later {time}"),
        (None, None) => "new rows".to_owned(),
    };
    let mut text = format!(
        "Find a kernel that predicts {} for {aim}. Each input is scaled so that train spans 0 to 1,\n\
         and new rows can lie outside that. The targets are standardised.\n\n",
        columns.target
    );
    let coordinates = rows.encoding.coordinates().into_iter().zip(0..);
    text.extend(coordinates.map(|(name, axis)| format!("- x[{axis}]: {name}\n")));
    text.extend(time_scale(rows).map(|scale| format!("\n{scale}\n")));
    if let Some(group) = &columns.group {
        text += &format!(
            "\nThe kernel does not see the {group}. It is used twice: for what all groups share, and for\n\
             how each differs from the others.\n"
        );
    }
    text
}

/// How long the periods of the time are once it is scaled, if it is an input.
pub fn time_scale(rows: &Rows) -> Option<String> {
    let axis = rows.encoding.time_axis()?;
    let scaled = |length: f64| digits(length / rows.ranges.width(axis));
    let has_dates = rows.encoding.time_format().is_some();
    let mut text = if has_dates {
        format!(
            "After scaling, a day is {} of x[{axis}], and a year is {}.",
            scaled(DAY),
            scaled(YEAR)
        )
    } else {
        format!("After scaling, one unit of time is {} of x[{axis}].", scaled(1.0))
    };
    if !has_dates && !rows.seasons().calendar.is_empty() {
        text += " That unit seems to be a year, which may have a season.";
    }
    for &period in &rows.seasons().spectrum {
        let unit = if has_dates { "days" } else { "units" };
        text += &format!(
            " Train has a cycle of about {} {unit}, or {}.",
            digits(period),
            scaled(period)
        );
    }
    Some(text)
}

/// Enough digits that a thousand periods stay in phase.
fn digits(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}
