//! One series of values in time: its seasons, and the forecasts that need no model.

use std::f64::consts::{LN_2, PI, TAU};
use std::ops::Range;

use parlatory_evaluator_base::stats::mean;

/// The days in each period of the calendar.
pub const DAY: f64 = 1.0;
pub const YEAR: f64 = 365.2425;
const CALENDAR: [f64; 3] = [DAY, 7.0, YEAR];
/// Times that are all in this range may be decimal years.
const YEARS: Range<f64> = 1_700.0..2_200.0;

/// The most values in a periodogram, whose time is quadratic in them.
const SPECTRUM_ROWS: usize = 2_048;
/// Frequencies for each cycle over the whole span.
const OVERSAMPLING: usize = 4;
/// A peak is compared with at least this many independent frequencies on each side.
const NEIGHBOURS: usize = 10;
/// The chance that white noise has a peak.
const FALSE_ALARM: f64 = 0.01;
/// A peak at this many cycles hides the frequencies below it with its own width. It must stand out
/// from those above it by [`SLOW_FACTOR`] times as much, which a random walk seldom does.
const SLOW_CYCLES: Range<f64> = 2.5..5.0;
const SLOW_FACTOR: f64 = 10.0;
/// A higher one would take up the slowest cycles.
const TREND_DEGREE: i32 = 3;
const MAX_PEAKS: usize = 2;

/// Times that increase, and the mean value at each.
pub struct Series(Vec<[f64; 2]>);

/// The periods that some series may have, in the unit of their times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seasons {
    /// Those of a day, a week and a year that the times can show.
    pub calendar: Vec<f64>,
    /// The others that stand out in the periodogram, the strongest first.
    pub spectrum: Vec<f64>,
    /// The strongest of all, or else the calendar's shortest.
    pub main: Option<f64>,
    /// The usual time between two rows.
    pub step: f64,
}

struct Peak {
    frequency: f64,
    /// Closer frequencies than this cannot be told apart.
    resolution: f64,
    power: f64,
}

impl Series {
    /// `rows` are times and values, in the order of time.
    pub fn new(rows: impl Iterator<Item = [f64; 2]>) -> Self {
        let rows: Vec<_> = rows.collect();
        let at_once = |rows: &[[f64; 2]]| [rows[0][0], mean(rows.iter().map(|row| row[1]))];
        Self(rows.chunk_by(|a, b| a[0] == b[0]).map(at_once).collect())
    }

    fn span(&self) -> f64 {
        self.0.last().zip(self.0.first()).map_or(0.0, |(last, first)| last[0] - first[0])
    }

    fn steps(&self) -> impl Iterator<Item = f64> {
        self.0.windows(2).map(|pair| pair[1][0] - pair[0][0])
    }

    /// The value whose time is nearest to `time`.
    fn nearest(&self, time: f64) -> f64 {
        let after = self.0.partition_point(|row| row[0] < time).min(self.0.len() - 1);
        let [a, b] = [after.saturating_sub(1), after].map(|index| self.0[index]);
        if time - a[0] < b[0] - time { a[1] } else { b[1] }
    }

    /// Repeats the last value, or with a `period` the last one at the same phase. Gives the mean
    /// and the variance at a later time, as for a random walk. `None` if the series is empty.
    pub fn naive(&self, period: Option<f64>, step: f64) -> Option<impl Fn(f64) -> [f64; 2]> {
        let (&[start, _], &[end, _]) = self.0.first().zip(self.0.last())?;
        let period = period.filter(|period| start + period <= end);
        let variance = match period {
            Some(period) => {
                let later = self.0.iter().filter(|row| row[0] - period >= start);
                mean(later.map(|row| (row[1] - self.nearest(row[0] - period)).powi(2)))
            }
            None => {
                let change = |pair: &[[f64; 2]]| (pair[1][1] - pair[0][1]).powi(2);
                self.0.windows(2).map(change).sum::<f64>() * step / self.span().max(step)
            }
        };
        Some(move |time: f64| match period {
            Some(period) => {
                let periods = ((time - end - step / 2.0) / period).ceil().max(1.0);
                [self.nearest(time - periods * period), variance * periods]
            }
            None => [self.nearest(end), variance * (time - end) / step],
        })
    }

    fn latest(&self, count: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(count)..].to_vec())
    }

    /// The means of as many runs of rows as leaves at most `count`.
    fn coarse(&self, count: usize) -> Self {
        let means = |rows: &[[f64; 2]]| [0, 1].map(|part| mean(rows.iter().map(|row| row[part])));
        Self(self.0.chunks(self.0.len().div_ceil(count).max(1)).map(means).collect())
    }

    /// The values less the polynomial that fits them best, by Gram and Schmidt's method.
    fn detrended(&self) -> Vec<f64> {
        let (start, span) = (self.0[0][0], self.span());
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let without = |mut vector: Vec<f64>, basis: &Vec<f64>| {
            let weight = dot(&vector, basis) / dot(basis, basis);
            vector.iter_mut().zip(basis).for_each(|(value, part)| *value -= weight * part);
            vector
        };
        let mut bases = Vec::new();
        for degree in 0..=TREND_DEGREE {
            let power = self.0.iter().map(|row| ((row[0] - start) / span).powi(degree));
            bases.push(bases.iter().fold(power.collect(), without));
        }
        bases.iter().fold(self.0.iter().map(|row| row[1]).collect(), without)
    }

    /// Adds the share of its variance at each multiple of `lowest`, after its trend is taken out
    /// and a Hann window applied.
    fn add_periodogram(&self, lowest: f64, powers: &mut [f64]) {
        let (start, span) = (self.0[0][0], self.span());
        let mut sums = vec![[0.0; 2]; powers.len()];
        let mut total = 0.0;
        for (&[time, _], residual) in self.0.iter().zip(self.detrended()) {
            let tapered = residual * (PI * (time - start) / span).sin().powi(2);
            total += tapered * tapered;
            let (sin, cos) = (TAU * lowest * (time - start)).sin_cos();
            let mut wave = [tapered, 0.0];
            for sum in &mut sums {
                *sum = [sum[0] + wave[0], sum[1] + wave[1]];
                wave = [wave[0] * cos - wave[1] * sin, wave[0] * sin + wave[1] * cos];
            }
        }
        // What is left of a pure trend is rounding.
        if total > 1e-20 * self.0.iter().map(|row| row[1] * row[1]).sum::<f64>() {
            for (power, [real, imaginary]) in powers.iter_mut().zip(sums) {
                *power += (real * real + imaginary * imaginary) / total / self.0.len() as f64;
            }
        }
    }
}

impl Seasons {
    pub fn of(all: &[Series], are_dates: bool) -> Self {
        let Some(step) = median(all.iter().flat_map(Series::steps)) else {
            return Self { step: 1.0, ..Self::default() };
        };
        let span = all.iter().map(Series::span).fold(0.0, f64::max);
        let are_years = || all.iter().flat_map(|it| &it.0).all(|row| YEARS.contains(&row[0]));
        let periods: &[f64] = match are_dates {
            true => &CALENDAR,
            false if are_years() => &[1.0],
            false => &[],
        };
        let can_show = |period: &f64| (1.9 * step..=span).contains(period);
        let calendar: Vec<_> = periods.iter().copied().filter(can_show).collect();

        // The latest rows show the short periods of a long series, and its means the long ones.
        let mut found = peaks(all.iter().map(|series| series.latest(SPECTRUM_ROWS)));
        if all.iter().any(|series| series.0.len() > SPECTRUM_ROWS) {
            found.extend(peaks(all.iter().map(|series| series.coarse(SPECTRUM_ROWS))));
        }
        found.sort_by(|a, b| b.power.total_cmp(&a.power));
        let mut seasons = Self { main: None, spectrum: Vec::new(), calendar, step };
        for peak in found {
            let known = seasons.calendar.iter().chain(&seasons.spectrum);
            let period = known.copied().find(|&period| peak.is_harmonic_of(period));
            let period = period.unwrap_or_else(|| {
                let period = peak.period(step);
                seasons.spectrum.push(period);
                period
            });
            seasons.main.get_or_insert(period);
        }
        seasons.spectrum.truncate(MAX_PEAKS);
        seasons.main = seasons.main.or(seasons.calendar.first().copied());
        seasons
    }
}

impl Peak {
    /// A season's shape has few harmonics, while any frequency is near a high one.
    fn is_harmonic_of(&self, period: f64) -> bool {
        let is_near =
            |order: u8| (self.frequency - f64::from(order) / period).abs() < self.resolution / 2.0;
        (1..=6).any(is_near)
    }

    /// A whole number of steps, if the peak cannot be told from that.
    fn period(&self, step: f64) -> f64 {
        let whole = (1.0 / (self.frequency * step)).round() * step;
        if (1.0 / whole - self.frequency).abs() < self.resolution / 16.0 {
            whole
        } else {
            1.0 / self.frequency
        }
    }
}

/// The peaks of the mean periodogram that stand out from the frequencies on both sides.
fn peaks(all: impl Iterator<Item = Series>) -> Vec<Peak> {
    let mut rows = 0;
    let has_room = |series: &Series| {
        let before = rows;
        rows += series.0.len();
        before < SPECTRUM_ROWS
    };
    let all: Vec<_> = all.filter(|series| series.0.len() > 5).take_while(has_room).collect();
    let span = median(all.iter().map(Series::span));
    let Some((span, step)) = span.zip(median(all.iter().flat_map(Series::steps))) else {
        return Vec::new();
    };
    // Up to two steps for each cycle, and a little beyond so that there can be a peak there.
    let cycles = ((span / step / 2.0) as usize).min(4 * SPECTRUM_ROWS) + 1;
    let lowest = 1.0 / (span * OVERSAMPLING as f64);
    let mut powers = vec![0.0; cycles * OVERSAMPLING + 1];
    all.iter().for_each(|series| series.add_periodogram(lowest, &mut powers));

    // The power of noise is exponential, so its median is ln 2 times its mean. The median of so few
    // frequencies may be half of that.
    let threshold = 2.0 * (cycles as f64 / FALSE_ALARM).ln() / LN_2;
    let peak = |index: usize| {
        let [before, power, after] = [index - 1, index, index + 1].map(|index| powers[index]);
        if power <= before || power < after {
            return None;
        }
        let reach = (NEIGHBOURS * OVERSAMPLING).max(index / 2).min(10 * NEIGHBOURS * OVERSAMPLING);
        let below = median(powers[index.saturating_sub(reach)..index].iter().copied())?;
        let above = powers.get(index + 1..index + reach).and_then(|it| median(it.iter().copied()));
        // The top of the parabola through the three.
        let offset = 0.5 * (before - after) / (before - 2.0 * power + after);
        let frequency = (index as f64 + offset) * lowest;
        let is_slow = SLOW_CYCLES.contains(&(frequency * span));
        let slow = above.filter(|_| is_slow).map_or(f64::INFINITY, |it| SLOW_FACTOR * it);
        (power > threshold * below.max(above.unwrap_or(0.0)).min(slow)).then_some(Peak {
            frequency,
            resolution: 1.0 / span,
            power,
        })
    };
    let found: Vec<_> = (2 * OVERSAMPLING..powers.len() - 1).filter_map(peak).collect();
    // The window's side lobes are far weaker than this.
    let least = 0.01 * found.iter().map(|peak| peak.power).fold(0.0, f64::max);
    found.into_iter().filter(|peak| peak.power > least).collect()
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use parlatory_evaluator_base::rng::Generator;

    use super::*;

    fn series(count: usize, step: f64, mut value: impl FnMut(f64) -> f64) -> Series {
        Series::new((0..count).map(|row| row as f64 * step).map(|time| [time, value(time)]))
    }

    #[test]
    fn a_period_is_found_under_a_trend_and_noise_and_its_harmonics_are_not() {
        let mut generator = Generator::new(0);
        for (count, period) in [(60, 12.0), (400, 37.3), (9_000, 24.0), (9_000, 1_700.0)] {
            let shape =
                |time: f64| (TAU * time / period).sin() + 0.4 * (2.0 * TAU * time / period).cos();
            let trend = |time: f64| 9.0 * (time / count as f64).powi(2);
            let noisy =
                series(count, 1.0, |time| shape(time) + trend(time) + 0.1 * generator.normal());
            let found = Seasons::of(&[noisy], false).spectrum;
            assert!(
                found.len() == 1 && (found[0] / period - 1.0).abs() < 0.02,
                "{period}: {found:?}"
            );
        }
    }

    #[test]
    fn three_years_of_months_show_their_season_in_any_unit() {
        let mut generator = Generator::new(2);
        for (start, year) in [(2020.0, 1.0), (0.0, 1.0), (1.0, 12.0)] {
            let rows = (0..36).map(f64::from).map(|month| {
                let value = 0.2 * month + 5.0 * (TAU * month / 12.0).sin();
                [start + year * month / 12.0, value + 0.3 * generator.normal()]
            });
            let found = Seasons::of(&[Series::new(rows)], false).main.unwrap();
            assert!((found / year - 1.0).abs() < 0.04, "{start}: {found}");
        }
    }

    #[test]
    fn noise_a_random_walk_and_a_line_seldom_have_a_period() {
        let mut generator = Generator::new(1);
        let mut alarms = 0;
        for memory in [0.0, 1.0].repeat(20) {
            let mut level = 0.0;
            let walk = series(300, 1.0, |_| {
                level = memory * level + generator.normal();
                level
            });
            alarms += Seasons::of(&[walk], false).spectrum.len();
        }
        assert!(alarms <= 4, "{alarms}");
        assert_eq!(Seasons::of(&[series(300, 0.1, |time| 3.0 * time)], false).main, None);
    }

    #[test]
    fn the_calendar_has_the_periods_that_the_dates_can_show() {
        let hourly = Seasons::of(&[series(500, 1.0 / 24.0, |time| (TAU * time).sin())], true);
        assert_eq!(
            (hourly.calendar, hourly.spectrum, hourly.main),
            (vec![DAY, 7.0], vec![], Some(DAY))
        );
        let daily = Seasons::of(&[series(1_500, 1.0, |time| (TAU * time / YEAR).sin())], true);
        assert_eq!((daily.calendar, daily.main), (vec![7.0, YEAR], Some(YEAR)));
    }

    #[test]
    fn a_naive_forecast_repeats_the_last_value_or_the_last_season() {
        let quarters = series(12, 1.0, |time| time % 4.0 + time / 4.0);
        assert_eq!(quarters.naive(None, 1.0).unwrap()(14.0)[0], 5.75);
        let seasonal = quarters.naive(Some(4.0), 1.0).unwrap();
        assert_eq!([12.0, 15.0, 16.0].map(seasonal), [[2.0, 1.0], [5.75, 1.0], [2.0, 2.0]]);
    }
}
