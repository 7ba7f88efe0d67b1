//! The rows of a CSV file, assigned to splits, and the episodes that are sampled from them.

use std::collections::BTreeMap;

use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::{FileError, InputError, Points, Secret, quote};
use parlatory_tables::{Columns, CsvFile, Table};

use super::manifest::{EpisodeConfig, FitOn, Splits};
use super::raw::RawEpisode;
use crate::{InputRanges, Split};

/// The group of every episode, when the benchmark is not split by group.
const UNGROUPED: &str = "all";
/// The fewest rows that can be halved into two fit rows and some queries.
const MIN_TRAIN_ROWS: usize = 4;

pub struct Rows {
    pub columns: Columns,
    x: Points,
    y: Vec<f64>,
    /// Empty without a column of times.
    times: Vec<f64>,
    /// The rows of each split, in the order of time if there is one.
    splits: BTreeMap<Split, Vec<usize>>,
    /// The rows of each group, if the benchmark is split by group.
    groups: BTreeMap<String, Vec<usize>>,
    /// The input ranges of the train rows.
    pub ranges: InputRanges,
}

/// The rows of one episode, before they are sampled down to its size.
struct EpisodeRows<'a> {
    group: &'a str,
    own: Vec<usize>,
    others: Vec<usize>,
    query: Vec<usize>,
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

pub fn read_times(csv_file: &CsvFile, name: &str) -> Result<Vec<f64>, FileError> {
    csv_file.read(|table| {
        let column = table.named(name)?;
        Ok(table.numbers(&[column], Some(column))?.values().to_vec())
    })
}

impl Rows {
    pub fn new(
        csv_file: &CsvFile,
        mut columns: Columns,
        splits: &Splits,
        episodes: &EpisodeConfig,
    ) -> Result<Self, FileError> {
        if let Some(time) = &columns.time {
            columns.has_dates = csv_file.read(|table| table.dates(table.named(time)?))?.is_some();
        }
        let (x, y) = csv_file.inputs_and_targets(&columns)?;
        let times = columns.time.as_ref().map(|name| read_times(csv_file, name));
        let mut rows = Self {
            columns,
            x,
            y,
            times: times.transpose()?.unwrap_or_default(),
            splits: Split::ALL.map(|split| (split, Vec::new())).into(),
            groups: BTreeMap::new(),
            ranges: InputRanges(Vec::new()),
        };
        csv_file.read(|table| {
            rows.assign_splits(table, splits, episodes.seed)?;
            rows.check_sizes(splits, episodes)
        })?;
        rows.ranges = InputRanges::of(&rows.x.select(&rows.splits[&Split::Train]));
        Ok(rows)
    }

    fn assign_splits(
        &mut self,
        table: &Table,
        splits: &Splits,
        seed: u64,
    ) -> Result<(), InputError> {
        let count = self.y.len();
        let mut order: Vec<_> = (0..count).collect();
        if !self.times.is_empty() {
            order.sort_by(|&a, &b| self.times[a].total_cmp(&self.times[b]));
        }
        let by_bounds = |value: f64, validation: f64, test: f64| {
            Split::ALL[usize::from(value >= validation) + usize::from(value >= test)]
        };
        let split_of_each: Vec<_> = match *splits {
            Splits::Group { .. } => {
                let column = self.columns.group.as_ref().expect("it was checked");
                let labels = table.labels(table.named(column)?)?;
                for &row in &order {
                    self.groups.entry(labels[row].clone()).or_default().push(row);
                }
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
                            .at(format_args!("line {}", table.line(row)))
                    })
                };
                labels.iter().enumerate().map(split).collect::<Result<_, _>>()?
            }
            Splits::Time { validation_from, test_from } => {
                if [validation_from, test_from]
                    .iter()
                    .any(|from| from.is_date != self.columns.has_dates)
                {
                    return Err(InputError::new(
                        "its times and the manifest's boundaries must be all dates or all numbers",
                    ));
                }
                let split = |&time| by_bounds(time, validation_from.value, test_from.value);
                self.times.iter().map(split).collect()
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

    fn check_sizes(&self, splits: &Splits, episodes: &EpisodeConfig) -> Result<(), InputError> {
        if let Splits::Group { .. } = splits {
            let is_short = |(_, rows): &(_, &Vec<usize>)| self.own_rows(rows, episodes) < 2;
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

    pub fn count(&self, split: Split) -> usize {
        self.splits[&split].len()
    }

    pub fn of(&self, split: Split) -> (Points, Vec<f64>) {
        self.take(&self.splits[&split])
    }

    fn take(&self, rows: &[usize]) -> (Points, Vec<f64>) {
        let y = rows.iter().map(|&row| self.y[row]);
        (self.x.select(rows), y.collect())
    }

    pub fn episodes(
        &self,
        split: Split,
        splits: &Splits,
        config: &EpisodeConfig,
    ) -> Vec<RawEpisode> {
        let generator = &mut generator(config.seed, &split.to_string());
        let mut episodes = Vec::new();
        let mut add = |cut: EpisodeRows<'_>, generator: &mut Generator| {
            // Where both have more than enough, each gets half.
            let room = config.fit_rows - cut.others.len().min(config.fit_rows / 2);
            let mut fit = sample(&cut.own, room, generator);
            fit.extend(sample(&cut.others, config.fit_rows - fit.len(), generator));
            let (fit_x, fit_y) = self.take(&fit);
            let (query_x, query_y) = self.take(&sample(&cut.query, config.query_rows, generator));
            episodes.push(RawEpisode {
                group: cut.group.to_owned(),
                fit_x,
                fit_y,
                query_x,
                query_y,
            });
        };
        match splits {
            Splits::Group { .. } => {
                let groups: Vec<_> = splits.groups(split).collect();
                for group in sample(&groups, config.max_groups, generator) {
                    for _ in 0..config.per_group {
                        add(self.group_episode(group, config, generator), generator);
                    }
                }
            }
            Splits::Time { .. } => {
                for [start, end] in self.windows(split, config.per_group) {
                    let all: Vec<_> = self.splits.values().flatten().copied().collect();
                    add(EpisodeRows::ungrouped(&all[..start], &all[start..end]), generator);
                }
            }
            Splits::Row { .. } => {
                let rows = &self.splits[&split];
                let order = generator.permutation(rows.len());
                let shuffled: Vec<_> = order.into_iter().map(|index| rows[index]).collect();
                let size = rows.len().div_ceil(config.per_group.max(2));
                for fold in shuffled.chunks(size).take(config.per_group) {
                    add(EpisodeRows::ungrouped(&self.train_without(fold), fold), generator);
                }
            }
        }
        episodes
    }

    fn train_without(&self, rows: &[usize]) -> Vec<usize> {
        let mut is_out = vec![false; self.y.len()];
        rows.iter().for_each(|&row| is_out[row] = true);
        let train = self.splits[&Split::Train].iter().copied();
        train.filter(|&row| !is_out[row]).collect()
    }

    /// The last index up to `place` at which `rows` can be cut without splitting equal times.
    fn between_times(&self, rows: &[usize], place: usize) -> usize {
        match (self.times.is_empty(), rows.get(place)) {
            (false, Some(&next)) => rows.partition_point(|&row| self.times[row] < self.times[next]),
            _ => place,
        }
    }

    /// How many of a group's rows may be fitted.
    fn own_rows(&self, rows: &[usize], config: &EpisodeConfig) -> usize {
        match config.fit_on {
            FitOn::OtherGroups => 0,
            _ => self.between_times(rows, (config.own_share * rows.len() as f64) as usize),
        }
    }

    fn group_episode<'a>(
        &self,
        group: &'a str,
        config: &EpisodeConfig,
        random: &mut Generator,
    ) -> EpisodeRows<'a> {
        let rows = &self.groups[group];
        let mut own = if self.times.is_empty() {
            random.permutation(rows.len()).into_iter().map(|i| rows[i]).collect()
        } else {
            rows.clone()
        };
        let query = own.split_off(self.own_rows(rows, config).min(rows.len() - 1));
        let mut others = Vec::new();
        if config.fit_on != FitOn::OwnGroup {
            others = self.train_without(rows);
            // A fifth is left out even where there is room, so that no two episodes are the same.
            others = sample(&others, config.fit_rows.min(others.len() - others.len() / 5), random);
        }
        EpisodeRows { group, own, others, query }
    }

    /// Up to `count` consecutive time windows, as indices into all the rows. They cover a held-out
    /// split, or the later half of train.
    fn windows(&self, split: Split, count: usize) -> Vec<[usize; 2]> {
        let all: Vec<_> = self.splits.values().flatten().copied().collect();
        let end: usize = self.splits.range(..=split).map(|(_, rows)| rows.len()).sum();
        let start = match split {
            Split::Train => end / 2,
            _ => end - self.count(split),
        };
        let cut = |index| self.between_times(&all, start + (end - start) * index / count);
        let mut cuts: Vec<_> = (0..=count).map(cut).filter(|&cut| cut >= 2).collect();
        cuts.dedup();
        cuts.windows(2).map(|pair| [pair[0], pair[1]]).collect()
    }
}

impl EpisodeRows<'_> {
    fn ungrouped(fit: &[usize], query: &[usize]) -> Self {
        Self { group: UNGROUPED, own: fit.to_vec(), others: Vec::new(), query: query.to_vec() }
    }
}
