//! The rows of a CSV file, assigned to splits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::{FileError, InputError, Points, Secret, quote, shorten};
use parlatory_tables::{Columns, CsvFile, Encoding, Observations, Place, Table};

use super::manifest::{EpisodeConfig, FitOn, Splits, TimeBoundary};
use super::series::{Seasons, Series};
use crate::{InputRanges, Split, Standardiser};

/// The fewest rows that can be halved into two fit rows and some queries.
const MIN_TRAIN_ROWS: usize = 4;

pub struct Rows {
    pub columns: Columns,
    pub encoding: Encoding,
    /// The complete rows, in the order of the file and in its units.
    pub all: Observations,
    /// Where each of those is in the file, and where the incomplete ones are.
    pub places: Vec<Place>,
    pub dropped: Vec<Place>,
    /// The input ranges of the train rows.
    pub ranges: InputRanges,
    /// The rows of each split, in the order of time if there is one.
    pub(super) splits: BTreeMap<Split, Vec<usize>>,
    /// The rows of each group, in the same order.
    pub(super) groups: BTreeMap<String, Vec<usize>>,
    /// The place of each row's group among those. Empty without groups.
    pub(super) group_ids: Vec<usize>,
    seasons: OnceLock<Seasons>,
}

/// The train rows as a kernel sees them, for fitting the baselines.
pub struct TrainRows {
    pub x: Points,
    pub y: Vec<f64>,
    pub groups: Vec<usize>,
    /// The coordinate that is the time, and its seasons in the unit of that coordinate.
    pub time: Option<(usize, Seasons)>,
}

pub fn generator(seed: u64, purpose: &str) -> Generator {
    Secret::new(seed.to_string()).generator(purpose)
}

/// Up to `count` of `items`, in their order.
pub fn sample<T: Copy>(items: &[T], count: usize, generator: &mut Generator) -> Vec<T> {
    let mut chosen = generator.choice(items.len(), count.min(items.len()));
    chosen.sort();
    chosen.into_iter().map(|index| items[index]).collect()
}

impl Rows {
    /// Leaves the incomplete rows out of `csv_file`.
    pub fn new(
        csv_file: &mut CsvFile,
        columns: Columns,
        splits: &Splits,
        episodes: &EpisodeConfig,
    ) -> Result<Self, FileError> {
        csv_file.change(|table| {
            table.keep_complete(&columns)?;
            let encoding = Encoding::of(table, &columns.inputs, columns.time.as_deref())?;
            let all = encoding.observations(table, &columns)?;
            let mut rows = Self {
                ranges: InputRanges::of(&all.x),
                places: table.places().to_vec(),
                dropped: table.dropped.clone(),
                splits: Split::ALL.map(|split| (split, Vec::new())).into(),
                groups: BTreeMap::new(),
                group_ids: Vec::new(),
                seasons: OnceLock::new(),
                columns,
                encoding,
                all,
            };
            rows.assign_splits(table, splits, episodes.seed)?;
            rows.check_sizes(splits, episodes)?;
            // Neither the coordinates nor their scale may depend on held-out rows.
            let train = &rows.splits[&Split::Train];
            rows.encoding.restrict(table, train)?;
            let all: Vec<_> = (0..rows.all.y.len()).collect();
            // Where only train is fitted, no held-out row is evidence for another.
            let fitted_together: Vec<&[usize]> = match (splits, episodes.fit_on) {
                (Splits::Row { .. }, _) | (Splits::Group { .. }, FitOn::OtherGroups) => Vec::new(),
                (Splits::Group { .. }, FitOn::OwnGroup) => {
                    rows.groups.values().map(Vec::as_slice).collect()
                }
                _ => vec![&all],
            };
            rows.encoding.check_distinct(table, &fitted_together)?;
            rows.all.x = rows.encoding.points(table)?;
            rows.ranges = InputRanges::of(&rows.all.x.select(train));
            Ok(rows)
        })
    }

    fn assign_splits(
        &mut self,
        table: &Table,
        splits: &Splits,
        seed: u64,
    ) -> Result<(), InputError> {
        let Observations { times, groups: labels, y, .. } = &self.all;
        let count = y.len();
        let mut order: Vec<_> = (0..count).collect();
        if !times.is_empty() {
            order.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
        }
        if !labels.is_empty() {
            for &row in &order {
                self.groups.entry(labels[row].clone()).or_default().push(row);
            }
            self.group_ids = vec![0; count];
            for (id, rows) in self.groups.values().enumerate() {
                rows.iter().for_each(|&row| self.group_ids[row] = id);
            }
        }
        let by_bounds = |value: f64, validation: f64, test: f64| {
            Split::ALL[usize::from(value >= validation) + usize::from(value >= test)]
        };
        let split_of_each: Vec<_> = match *splits {
            Splits::Group { .. } => {
                // Train comes last, since validation may have its groups.
                let listed = |split| splits.groups(split).map(move |group| (group, split));
                let listed: BTreeMap<_, _> =
                    Split::ALL.into_iter().rev().flat_map(listed).collect();
                if let Some(group) = listed.keys().find(|&&key| !self.groups.contains_key(key)) {
                    return Err(InputError::new(format!(
                        "it has no group {}; take that out of the manifest's [splits]",
                        quote(group)
                    )));
                }
                let split = |(row, label): (usize, &String)| {
                    listed.get(label.as_str()).copied().ok_or_else(|| {
                        let message = "is in no split; add it to one in the manifest's [splits]";
                        InputError::new(format!("the group {} {message}", quote(label)))
                            .at(format_args!("line {}", table.places()[row].line))
                    })
                };
                labels.iter().enumerate().map(split).collect::<Result<_, _>>()?
            }
            Splits::Time { validation_from, test_from } => {
                let bounds = [self.time_at(validation_from)?, self.time_at(test_from)?];
                times.iter().map(|&time| by_bounds(time, bounds[0], bounds[1])).collect()
            }
            Splits::Row { validation_share, test_share } => {
                let from = |share: f64| count as f64 - (share * count as f64).round();
                let bounds = [validation_share + test_share, test_share].map(from);
                let places = generator(seed, "rows").permutation(count).into_iter();
                places.map(|place| by_bounds(place as f64, bounds[0], bounds[1])).collect()
            }
        };
        for row in order {
            self.splits.entry(split_of_each[row]).or_default().push(row);
        }
        Ok(())
    }

    /// A boundary may be written as the column writes its dates, as in `20240131`.
    fn time_at(&self, boundary: TimeBoundary) -> Result<f64, InputError> {
        let time = match (self.encoding.time_format(), boundary.is_date) {
            (Some(format), false) => format.days(&boundary.value.to_string()),
            (None, true) => None,
            _ => Some(boundary.value),
        };
        let message = "its times and the manifest's boundaries must be all dates or all numbers";
        time.ok_or(InputError::new(message))
    }

    fn check_sizes(&self, splits: &Splits, episodes: &EpisodeConfig) -> Result<(), InputError> {
        if let Splits::Group { .. } = splits {
            let is_forecast = episodes.fit_on == FitOn::Both && !self.all.times.is_empty();
            let is_empty = |&split: &Split| self.cut(split, splits, episodes).next().is_none();
            if let Some(split) = Split::ALL.into_iter().filter(|_| is_forecast).find(is_empty) {
                return Err(InputError::new(format!(
                    "the groups of {split} have no earlier rows to be forecast from; \
                     add times, or leave out the column of times"
                )));
            }
            let is_short =
                |(_, rows): &(_, &Vec<usize>)| self.first_share(rows, episodes.own_share) < 2;
            return match self.groups.iter().find(is_short) {
                Some((group, _)) if episodes.fit_on == FitOn::OwnGroup => {
                    Err(InputError::new(format!(
                        "the group {} has too few rows to fit on two and predict another; \
                     set fit_on = \"both\" in the manifest, or delete its rows",
                        quote(group)
                    )))
                }
                _ => Ok(()),
            };
        }
        for (split, rows) in &self.splits {
            let least = if *split == Split::Train { MIN_TRAIN_ROWS } else { 1 };
            if rows.len() < least {
                return Err(InputError::new(format!(
                    "{split} would get {} row(s), and needs {least}; \
                     add rows, or change the manifest's [splits]",
                    rows.len()
                )));
            }
        }
        if matches!(splits, Splits::Time { .. }) && self.windows(Split::Train, 1).is_empty() {
            Err(InputError::new(
                "train has too few different times to forecast later rows from earlier ones; \
             add times, or split by groups or rows",
            ))
        } else {
            Ok(())
        }
    }

    /// The inputs in which `point` has what train cannot show the effect of: a category that it
    /// lacks, or another value of what is constant on it.
    pub fn unseen_in<'a>(&'a self, point: &'a [f64]) -> impl Iterator<Item = &'a str> {
        self.encoding.unseen_in(point, |axis| self.ranges.leaves_constant(axis, point[axis]))
    }

    /// A sentence that names the inputs in which any row has such a value.
    pub fn unseen_warning(&self) -> Option<String> {
        let names: BTreeSet<_> = self.all.x.iter().flat_map(|it| self.unseen_in(it)).collect();
        let names: Vec<_> = names.into_iter().map(quote).collect();
        (!names.is_empty()).then(|| {
            format!(
                "held-out rows have a category that train lacks, or vary where train is constant, \
                 in {}. No kernel can be tuned for that, so `predict` refuses such rows. Change \
                 the manifest's [splits] so that train has some",
                shorten(&names.join(", "), 500)
            )
        })
    }

    pub fn count(&self, split: Split) -> usize {
        self.splits[&split].len()
    }

    /// The rows of some splits, in the order of time within each.
    pub fn of(&self, splits: &[Split]) -> Vec<usize> {
        let chosen = self.splits.iter().filter(|(split, _)| splits.contains(split));
        chosen.flat_map(|(_, rows)| rows).copied().collect()
    }

    /// The series of each group among `rows`, which are in the order of time.
    pub(super) fn series(&self, rows: &[usize]) -> BTreeMap<Option<usize>, Series> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &row in rows {
            let group = groups.entry(self.group_ids.get(row).copied()).or_default();
            group.push([self.all.times[row], self.all.y[row]]);
        }
        groups.into_iter().map(|(group, rows)| (group, Series::new(rows.into_iter()))).collect()
    }

    /// Those of the train rows, in days if the times are dates.
    ///
    /// # Panics
    /// Without a column of times.
    pub fn seasons(&self) -> &Seasons {
        self.seasons.get_or_init(|| {
            let series: Vec<_> = self.series(&self.splits[&Split::Train]).into_values().collect();
            Seasons::of(&series, self.encoding.time_format().is_some())
        })
    }

    pub(super) fn train(&self, ranges: Option<&InputRanges>) -> TrainRows {
        let rows = &self.splits[&Split::Train];
        let Observations { x, y, .. } = self.all.select(rows);
        let time = self.encoding.time_axis().map(|axis| {
            let width = ranges.map_or(1.0, |ranges| ranges.width(axis));
            let Seasons { calendar, spectrum, main, step } = self.seasons();
            let scaled = |periods: &[f64]| periods.iter().map(|period| period / width).collect();
            let (calendar, spectrum) = (scaled(calendar), scaled(spectrum));
            (
                axis,
                Seasons { calendar, spectrum, main: main.map(|it| it / width), step: step / width },
            )
        });
        TrainRows {
            x: match ranges {
                Some(ranges) => ranges.scale(x),
                None => x,
            },
            y: Standardiser::of(&y).apply(&y),
            groups: rows.iter().filter_map(|&row| self.group_ids.get(row).copied()).collect(),
            time,
        }
    }
}
