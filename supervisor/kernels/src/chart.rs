//! Draws the data, the mean and the interval of a prediction, as SVG.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use jiff::civil::Date;
use parlatory_benchmarks::custom::YEAR;
use parlatory_evaluator_base::{Points, shorten};
use parlatory_tables::{label, time};

use crate::computation::{FitRows, Queries};

const SIZE: [f64; 2] = [900.0, 520.0];
/// The pixels of the least and the greatest value, across and up.
const FRAME: [[f64; 2]; 2] = [[80.0, 740.0], [460.0, 40.0]];
/// Okabe and Ito's, which colour-blind readers can tell apart. Further groups are left out.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
/// The most dots, and the most predictions, that are drawn of a group.
const MARKS: usize = 2_000;
/// Fewer predictions say too little about the curve between them, and are drawn as bars.
const CURVE_POINTS: usize = 6;

pub struct Chart {
    labels: [String; 2],
    has_dates: bool,
    /// Whether the axis is all that the predictions of a group differ by.
    is_curve: bool,
    layers: Vec<Layer>,
    groups_left_out: usize,
    ranges: [[f64; 2]; 2],
}

struct Layer {
    group: Option<String>,
    data: Vec<[f64; 2]>,
    /// The input, the mean, and the ends of the interval, in the order of the input.
    predictions: Vec<[f64; 4]>,
}

impl Chart {
    /// Across is the time, or else the first input that varies among the queries.
    pub fn new(fit: &FitRows, queries: &Queries, predictions: &[[f64; 3]]) -> Self {
        let varies =
            |axis: &usize| queries.x.iter().any(|it| it[*axis] != queries.x.point(0)[*axis]);
        let varying: Vec<_> = (0..queries.x.dimension()).filter(varies).collect();
        let axis = fit.encoding.time_axis().or(varying.first().copied()).unwrap_or(0);
        let name = fit.encoding.coordinates().swap_remove(axis);

        let mut groups: Vec<_> =
            queries.groups.iter().collect::<BTreeSet<_>>().into_iter().map(Some).collect();
        if groups.is_empty() {
            groups.push(None);
        }
        let layer = |&group: &Option<&String>| {
            let rows = |x: &Points, groups: &[String]| {
                let is_own = |row: &usize| group.is_none() || groups.get(*row) == group;
                let mut rows: Vec<_> =
                    (0..x.count()).filter(is_own).map(|row| (x.point(row)[axis], row)).collect();
                rows.sort_by(|a, b| a.0.total_cmp(&b.0));
                let step = rows.len().div_ceil(MARKS).max(1);
                rows.into_iter().step_by(step)
            };
            let predicted = |(x, row): (f64, usize)| {
                let [mean, lower, upper] = predictions[row];
                [x, mean, lower, upper]
            };
            Layer {
                group: group.cloned(),
                data: rows(&fit.rows.x, &fit.rows.groups)
                    .map(|(x, row)| [x, fit.rows.y[row]])
                    .collect(),
                predictions: rows(&queries.x, &queries.groups).map(predicted).collect(),
            }
        };
        let layers: Vec<_> = groups.iter().take(COLOURS.len()).map(layer).collect();
        let data = layers.iter().flat_map(|layer| layer.data.iter().copied());
        let ends = layers.iter().flat_map(|layer| &layer.predictions);
        let points: Vec<_> =
            data.chain(ends.flat_map(|it| [[it[0], it[2]], [it[0], it[3]]])).collect();
        Self {
            has_dates: fit.encoding.dates().any(|dates| dates == name),
            labels: [name, fit.columns.target.clone()],
            is_curve: varying.iter().all(|&other| other == axis),
            groups_left_out: groups.len() - layers.len(),
            ranges: [0, 1].map(|part| padded_range(points.iter().map(|point| point[part]))),
            layers,
        }
    }

    /// The pixel of a value across (0) or up (1).
    fn pixel(&self, part: usize, value: f64) -> f64 {
        let ([low, high], [from, to]) = (self.ranges[part], FRAME[part]);
        ((from + (value - low) / (high - low) * (to - from)) * 10.0).round() / 10.0
    }

    fn path(&self, points: impl Iterator<Item = [f64; 2]>) -> String {
        let points = points.map(|[x, y]| format!("{},{}", self.pixel(0, x), self.pixel(1, y)));
        points.collect::<Vec<_>>().join(" ")
    }

    fn draw_axes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [[left, right], [bottom, top]] = FRAME;
        let across = if self.has_dates { date_ticks } else { ticks };
        for (value, name) in across(self.ranges[0]) {
            let x = self.pixel(0, value);
            writeln!(f, r##"<path d="M{x},{bottom} V{top}" stroke="#e4e4e4"/>"##)?;
            text(f, [x, bottom + 18.0], "middle", &name)?;
        }
        for (value, name) in ticks(self.ranges[1]) {
            let y = self.pixel(1, value);
            writeln!(f, r##"<path d="M{left},{y} H{right}" stroke="#e4e4e4"/>"##)?;
            text(f, [left - 6.0, y + 4.0], "end", &name)?;
        }
        text(f, [left.midpoint(right), bottom + 42.0], "middle", &self.labels[0])?;
        let title = format!("{}: data, mean and 95% interval", shorten(&self.labels[1], 60));
        text(f, [left, top - 14.0], "start", &title)
    }

    fn draw_layer(&self, f: &mut Formatter<'_>, layer: &Layer, colour: &str) -> fmt::Result {
        let dot = |f: &mut Formatter<'_>, [x, y]: [f64; 2], radius: f64| {
            let (x, y) = (self.pixel(0, x), self.pixel(1, y));
            writeln!(f, r#"<circle cx="{x}" cy="{y}" r="{radius}"/>"#)
        };
        writeln!(f, r#"<g class="data" fill="{colour}" opacity="0.45">"#)?;
        layer.data.iter().try_for_each(|&point| dot(f, point, 1.8))?;
        writeln!(f, r#"</g><g class="prediction" fill="{colour}" stroke="{colour}">"#)?;
        let part = |index: usize| layer.predictions.iter().map(move |it| [it[0], it[index]]);
        if self.is_curve && layer.predictions.len() >= CURVE_POINTS {
            let band = self.path(part(2).chain(part(3).rev()));
            writeln!(f, r#"<polygon points="{band}" stroke="none" opacity="0.2"/>"#)?;
            writeln!(
                f,
                r#"<polyline points="{}" fill="none" stroke-width="1.5"/>"#,
                self.path(part(1))
            )?;
        } else {
            for &[x, mean, lower, upper] in &layer.predictions {
                writeln!(
                    f,
                    r#"<polyline points="{}"/>"#,
                    self.path([[x, lower], [x, upper]].into_iter())
                )?;
                dot(f, [x, mean], 3.0)?;
            }
        }
        writeln!(f, "</g>")
    }
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [width, height] = SIZE;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
        )?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        self.draw_axes(f)?;
        let legend = |row: usize| [FRAME[0][1] + 28.0, FRAME[1][1] + 14.0 + 20.0 * row as f64];
        for (row, (layer, colour)) in self.layers.iter().zip(COLOURS).enumerate() {
            self.draw_layer(f, layer, colour)?;
            if let Some(group) = &layer.group {
                let [x, y] = legend(row);
                writeln!(
                    f,
                    r#"<circle cx="{}" cy="{}" r="4" fill="{colour}"/>"#,
                    x - 10.0,
                    y - 4.0
                )?;
                text(f, [x, y], "start", &shorten(group, 16))?;
            }
        }
        if self.groups_left_out > 0 {
            text(
                f,
                legend(COLOURS.len()),
                "start",
                &format!("{} not drawn", self.groups_left_out),
            )?;
        }
        writeln!(f, "</svg>")
    }
}

fn text(f: &mut Formatter<'_>, [x, y]: [f64; 2], anchor: &str, content: &str) -> fmt::Result {
    let content = label(content).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    writeln!(f, r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{content}</text>"#)
}

fn padded_range(values: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let low = values.clone().fold(f64::INFINITY, f64::min);
    let high = values.fold(f64::NEG_INFINITY, f64::max);
    let margin = Some(0.03 * (high - low)).filter(|margin| *margin > 1e-12 * low.abs());
    let margin = margin.unwrap_or(1.0_f64.max(0.03 * low.abs()));
    [low - margin, high + margin]
}

/// The multiples within a range of a round step, and that step.
fn round_values([low, high]: [f64; 2], most: f64) -> (impl Iterator<Item = f64>, f64) {
    let least = (high - low) / most;
    let steps = [1.0, 2.0, 5.0, 10.0].map(|it| it * 10_f64.powf(least.log10().floor()));
    let step = steps.into_iter().find(|&step| step >= least).unwrap_or(least);
    let multiples = (low / step).ceil() as i64..=(high / step).floor() as i64;
    (multiples.map(move |multiple| multiple as f64 * step), step)
}

fn ticks(range: [f64; 2]) -> Vec<(f64, String)> {
    let (values, step) = round_values(range, 8.0);
    let decimals = (-step.log10()).ceil().max(0.0) as usize;
    let name = |value: f64| match step {
        1e-5..1e7 => format!("{value:.decimals$}"),
        _ => format!("{value:.2e}"),
    };
    values.map(|value| (value, name(value))).collect()
}

/// Whole years over a long range, and otherwise dates or times of day.
fn date_ticks(range @ [low, high]: [f64; 2]) -> Vec<(f64, String)> {
    if high - low > 4.0 * YEAR {
        let first_day = |year: f64| {
            let date = Date::new(year as i16, 1, 1).ok()?;
            Some((time::Format::ISO.days(&date.to_string())?, year.to_string()))
        };
        let (years, _) = round_values(range.map(|days| 1970.0 + days / YEAR), 8.0);
        return years.filter(|year| year.fract() == 0.0).filter_map(first_day).collect();
    }
    let per_day = if high - low > 3.0 { 1.0 } else { 24.0 };
    let (values, _) = round_values(range.map(|days| days * per_day), 5.0);
    values.map(|value| (value / per_day, time::written(value / per_day))).collect()
}
