//! Cuts the rows of a CSV file into episodes.

use std::collections::BTreeMap;

use parlatory_evaluator_base::rng::Generator;

use super::manifest::{EpisodeConfig, FitOn, Manifest, Splits};
use super::raw::RawEpisode;
use super::rows::{Rows, generator, sample};
use crate::{NaiveForecast, Split};

/// The most numbers in the episodes of one split. The evaluator holds them all in memory.
pub const SPLIT_NUMBERS: usize = 10_000_000;

/// The group of every episode, when the benchmark is not split by group.
const UNGROUPED: &str = "all";
/// With more train rows than this, one fit serves all their folds.
const CROSS_VALIDATED_ROWS: usize = 500;

/// What `kernel init` may set `fit_rows` to.
const SIZES: [usize; 9] = [2_000, 1_500, 1_000, 700, 500, 350, 250, 180, 128];
/// The most entries in the matrices of one split at that size: about a second for each kernel.
const SPLIT_ENTRIES: usize = 12_000_000;

/// The rows of one episode.
pub struct Cut<'a> {
    group: &'a str,
    fit: Vec<usize>,
    query: Vec<usize>,
    /// For a forecast, all the earlier rows of the series that it is of.
    history: Vec<usize>,
}

struct Cutter<'a> {
    rows: &'a Rows,
    split: Split,
    config: &'a EpisodeConfig,
    random: Generator,
}

impl Rows {
    pub(super) fn cut<'a>(
        &'a self,
        split: Split,
        splits: &'a Splits,
        config: &'a EpisodeConfig,
    ) -> impl Iterator<Item = Cut<'a>> {
        let random = generator(config.seed, &split.to_string());
        let mut cutter = Cutter { rows: self, split, config, random };
        let (groups, rounds) = match splits {
            Splits::Group { .. } => {
                let groups: Vec<_> = splits.groups(split).collect();
                (sample(&groups, config.max_groups, &mut cutter.random), config.per_group)
            }
            _ => (Vec::new(), 1),
        };
        (0..rounds).flat_map(move |round| match splits {
            Splits::Group { .. } if config.fit_on == FitOn::OtherGroups => {
                groups.iter().map(|group| cutter.of_new_group(group)).collect()
            }
            Splits::Group { .. } => cutter.of_known_groups(&groups, splits, round),
            Splits::Time { .. } => cutter.of_windows(),
            Splits::Row { .. } => cutter.of_folds(),
        })
    }

    /// `None` if they would hold more than [`SPLIT_NUMBERS`].
    pub(super) fn episodes(
        &self,
        split: Split,
        splits: &Splits,
        config: &EpisodeConfig,
    ) -> Option<Vec<RawEpisode>> {
        let mut numbers = 0;
        let episode = |cut: Cut<'_>| {
            numbers += self.numbers(&cut);
            (numbers <= SPLIT_NUMBERS).then(|| self.episode(&cut))
        };
        self.cut(split, splits, config).map(episode).collect()
    }

    fn numbers(&self, cut: &Cut<'_>) -> usize {
        (cut.fit.len() + cut.query.len()) * (self.all.x.dimension() + 1)
    }

    /// The most rows that the episodes can fit while scoring stays quick.
    pub fn affordable_fit_rows(&self, manifest: &Manifest) -> usize {
        let largest_fit = |fit_rows| {
            let config = EpisodeConfig { fit_rows, ..manifest.episodes.clone() };
            let mut largest = 0;
            for split in Split::ALL {
                let mut cuts: Vec<_> = self.cut(split, &manifest.splits, &config).collect();
                let numbers: usize = cuts.iter().map(|cut| self.numbers(cut)).sum();
                cuts.dedup_by(|a, b| a.fit == b.fit);
                let entries: usize = cuts.iter().map(|cut| cut.fit.len().pow(2)).sum();
                if numbers > SPLIT_NUMBERS / 4 || entries > SPLIT_ENTRIES {
                    return None;
                }
                largest = cuts.iter().map(|cut| cut.fit.len()).fold(largest, usize::max);
            }
            // The least size that gives the same episodes.
            SIZES
                .into_iter()
                .rfind(|&size| size >= largest && manifest.episodes.fit_on != FitOn::Both)
                .or(Some(fit_rows))
        };
        let count = self.all.y.len();
        let enough = SIZES.into_iter().rfind(|&size| size >= 2 * count).unwrap_or(SIZES[0]);
        let mut sizes = SIZES.into_iter().filter(|&size| size <= enough);
        sizes.find_map(largest_fit).unwrap_or(SIZES[SIZES.len() - 1])
    }

    fn episode(&self, cut: &Cut<'_>) -> RawEpisode {
        let targets = |rows: &[usize]| rows.iter().map(|&row| self.all.y[row]).collect();
        let rows = cut.fit.iter().chain(&cut.query);
        RawEpisode {
            group: cut.group.to_owned(),
            fit_x: self.all.x.select(&cut.fit),
            fit_y: targets(&cut.fit),
            query_x: self.all.x.select(&cut.query),
            query_y: targets(&cut.query),
            groups: rows.filter_map(|&row| self.group_ids.get(row).copied()).collect(),
            naive: self.naive(cut),
        }
    }

    /// The forecasts that a kernel should beat. A group with no earlier row has none.
    fn naive(&self, cut: &Cut<'_>) -> Vec<NaiveForecast> {
        if cut.history.is_empty() || self.all.times.is_empty() {
            return Vec::new();
        }
        let seasons = self.seasons();
        let series = self.series(&cut.history);
        let forecast = |(name, period): (&'static str, Option<f64>)| {
            let each =
                series.iter().map(|(group, series)| (group, series.naive(period, seasons.step)));
            let each: BTreeMap<_, _> = each.collect();
            let at = |&row: &usize| {
                Some(each.get(&self.group_ids.get(row).copied())?.as_ref()?(self.all.times[row]))
            };
            NaiveForecast { name, moments: cut.query.iter().map(at).collect() }
        };
        let seasonal = seasons.main.map(|period| ("seasonal_naive", Some(period)));
        [("last_value", None)].into_iter().chain(seasonal).map(forecast).collect()
    }

    /// Up to `count` consecutive time windows, as indices into the rows in the order of time. They
    /// cover a held-out split, or the later half of train.
    pub(super) fn windows(&self, split: Split, count: usize) -> Vec<[usize; 2]> {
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

    /// The last index up to `place` at which `rows` can be cut without splitting equal times.
    fn between_times(&self, rows: &[usize], place: usize) -> usize {
        let times = &self.all.times;
        match (times.is_empty(), rows.get(place)) {
            (false, Some(&next)) => rows.partition_point(|&row| times[row] < times[next]),
            _ => place,
        }
    }

    /// How many of a group's rows are its first `share`. That leaves at least one.
    pub(super) fn first_share(&self, rows: &[usize], share: f64) -> usize {
        self.between_times(rows, ((share * rows.len() as f64) as usize).min(rows.len() - 1))
    }
}

impl<'a> Cutter<'a> {
    fn sample(&mut self, rows: &[usize], count: usize) -> Vec<usize> {
        sample(rows, count, &mut self.random)
    }

    fn shuffled<T: Copy>(&mut self, items: &[T]) -> Vec<T> {
        self.random.permutation(items.len()).into_iter().map(|index| items[index]).collect()
    }

    /// At most `count` rows of a history: its latest half whole, and a sample of the earlier ones.
    fn thinned(&mut self, rows: &[usize], count: usize) -> Vec<usize> {
        let (earlier, latest) = rows.split_at(rows.len().saturating_sub(count / 2));
        [&self.sample(earlier, count - latest.len()), latest].concat()
    }

    fn cut(
        &mut self,
        group: &'a str,
        fit: &[usize],
        query: &[usize],
        history: &[usize],
    ) -> Cut<'a> {
        let query = self.sample(query, self.config.query_rows);
        Cut { group, fit: fit.to_vec(), query, history: history.to_vec() }
    }

    fn train_without(&self, rows: &[usize]) -> Vec<usize> {
        let mut is_out = vec![false; self.rows.all.y.len()];
        rows.iter().for_each(|&row| is_out[row] = true);
        let train = self.rows.splits[&Split::Train].iter().copied();
        train.filter(|&row| !is_out[row]).collect()
    }

    fn of_windows(&mut self) -> Vec<Cut<'a>> {
        let all: Vec<_> = self.rows.splits.values().flatten().copied().collect();
        let windows = self.rows.windows(self.split, self.config.per_group).into_iter();
        let forecast = |[start, end]: [usize; 2]| {
            let fit = self.thinned(&all[..start], self.config.fit_rows);
            self.cut(UNGROUPED, &fit, &all[start..end], &all[..start])
        };
        windows.map(forecast).collect()
    }

    fn of_folds(&mut self) -> Vec<Cut<'a>> {
        let EpisodeConfig { per_group, fit_rows, query_rows, .. } = *self.config;
        let mut asked = self.shuffled(&self.rows.splits[&self.split]);
        let is_train = self.split == Split::Train;
        let shares_a_fit = !is_train || asked.len() > CROSS_VALIDATED_ROWS;
        if is_train && shares_a_fit {
            asked.truncate((asked.len() / 3).min(per_group.max(2) * query_rows));
        }
        let shared = shares_a_fit.then(|| self.sample(&self.train_without(&asked), fit_rows));
        let fold = |fold| {
            let fit = shared.clone();
            let fit = fit.unwrap_or_else(|| self.sample(&self.train_without(fold), fit_rows));
            self.cut(UNGROUPED, &fit, fold, &[])
        };
        asked.chunks(asked.len().div_ceil(per_group.max(2))).take(per_group).map(fold).collect()
    }

    fn of_new_group(&mut self, group: &'a str) -> Cut<'a> {
        let rows = &self.rows.groups[group];
        let others = self.train_without(rows);
        // A fifth is left out even where there is room, so that no two episodes are the same.
        let fit = self.sample(&others, self.config.fit_rows.min(others.len() - others.len() / 5));
        self.cut(group, &fit, rows, &[])
    }

    /// Predicts each group from its own rows. With `fit_on = "both"`, several groups share a fit,
    /// which other groups of train fill up. In a forecast, every fitted row of any group is
    /// earlier than every query.
    fn of_known_groups(
        &mut self,
        groups: &[&'a str],
        splits: &Splits,
        round: usize,
    ) -> Vec<Cut<'a>> {
        let EpisodeConfig { fit_rows, fit_on, .. } = *self.config;
        let room = if fit_on == FitOn::Both { (fit_rows / 2).max(2) } else { fit_rows };
        let mut parts: Vec<_> =
            groups.iter().map(|&it| (it, self.parts(it, splits, round))).collect();
        parts.retain(|(_, [_, query])| !query.is_empty());
        let rows = self.rows;
        let time = |&row: &usize| rows.all.times.get(row).copied();
        let mut cuts = Vec::new();
        let mut rest = &parts[..];
        while !rest.is_empty() {
            let (mut taken, mut last_known, mut first_asked) = (0, f64::MIN, f64::MAX);
            let fits = |(_, [history, query]): &&(_, [Vec<usize>; 2])| {
                taken += history.len();
                last_known =
                    history.last().and_then(time).map_or(last_known, |t| last_known.max(t));
                first_asked = time(&query[0]).map_or(first_asked, |t| first_asked.min(t));
                taken <= room && fit_on == FitOn::Both && last_known < first_asked
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            let own = batch.iter().flat_map(|(_, [history, _])| self.thinned(history, room));
            let mut fit: Vec<_> = own.collect();
            if fit_on == FitOn::Both {
                let mut others: Vec<_> = splits.groups(Split::Train).collect();
                others.retain(|other| batch.iter().all(|(group, _)| group != other));
                let starts = batch.iter().filter_map(|(_, [_, query])| time(&query[0]));
                let start = starts.reduce(f64::min);
                let is_earlier = |row: &usize| start.is_none() || time(row) < start;
                others.retain(|&other| is_earlier(&rows.groups[other][0]));
                let each = ((fit_rows - fit.len()) / others.len().clamp(1, 3)).max(1);
                for other in self.shuffled(&others) {
                    let all = &rows.groups[other];
                    let known = match start {
                        Some(_) => all[..all.partition_point(is_earlier)].to_vec(),
                        None => std::mem::take(&mut self.parts(other, splits, round)[0]),
                    };
                    // Without times, a group of one row has no known part, yet one must be fitted.
                    let history = if known.is_empty() { &all[..1] } else { &known };
                    fit.extend(self.thinned(history, each.min(fit_rows - fit.len())));
                    if fit.len() == fit_rows {
                        break;
                    }
                }
            }
            if !fit.is_empty() {
                cuts.extend(
                    batch
                        .iter()
                        .map(|(group, [history, query])| self.cut(group, &fit, query, history)),
                );
            }
        }
        cuts
    }

    /// The rows of a group that are known in this round, and those to predict. The rounds of a
    /// forecast follow each other in time.
    fn parts(&mut self, group: &str, splits: &Splits, round: usize) -> [Vec<usize>; 2] {
        let EpisodeConfig { own_share, per_group, .. } = *self.config;
        let rows = &self.rows.groups[group];
        if self.rows.all.times.is_empty() {
            let mut known = self.shuffled(rows);
            let query = known.split_off(self.rows.first_share(rows, own_share));
            return [known, query];
        }
        // Validation on the groups of train starts its forecasts between theirs.
        let repeats = matches!(splits, Splits::Group { validate_on_train: true, .. });
        let offset = if repeats && self.split == Split::Validation { 0.5 } else { 0.0 };
        let [start, end] = [round, round + 1].map(|round| {
            let share = own_share + (1.0 - own_share) * (round as f64 + offset) / per_group as f64;
            if round == per_group { rows.len() } else { self.rows.first_share(rows, share) }
        });
        [rows[..start].to_vec(), rows[start..end].to_vec()]
    }
}
