//! Divides rows into sets that are small enough to factorise. Every choice is seeded.

use std::collections::{BTreeMap, HashSet};

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::deviation;

use super::Problem;

/// The most rows in a block, and about how many the blocks have together.
const BLOCK_ROWS: usize = 400;
const SAMPLED_ROWS: usize = 4 * BLOCK_ROWS;
/// Blocks of short groups are no smaller than this.
const MIN_BLOCK_ROWS: usize = 128;
/// It takes a few groups to tell what they share from what is their own.
const GROUPS_IN_A_BLOCK: usize = 3;

/// Some fit rows, and the queries that are nearest to them.
#[derive(Default)]
pub struct Cell {
    pub fit: Vec<usize>,
    pub queries: Vec<usize>,
}

impl Cell {
    pub fn whole(problem: Problem<'_>) -> Self {
        let (fitted, all) = (problem.y.len(), problem.x.count());
        Self { fit: (0..fitted).collect(), queries: (fitted..all).collect() }
    }

    /// Halves it along the input that varies most, until no part has more than `size` fit rows.
    fn split(mut self, x: &Points, size: usize, parts: &mut Vec<Self>) {
        if self.fit.len() <= size {
            return parts.push(self);
        }
        let spread =
            |axis| deviation(&self.fit.iter().map(|&row| x.point(row)[axis]).collect::<Vec<_>>());
        let spreads = (0..x.dimension()).map(|axis| (spread(axis), axis));
        let axis = spreads.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |(_, axis)| axis);
        let at = |row: usize| x.point(row)[axis];
        self.fit.sort_by(|&a, &b| at(a).total_cmp(&at(b)));
        let upper = self.fit.split_off(self.fit.len() / 2);
        let (below, above) = self.queries.iter().partition(|&&row| at(row) < at(upper[0]));
        Self { fit: self.fit, queries: below }.split(x, size, parts);
        Self { fit: upper, queries: above }.split(x, size, parts);
    }
}

/// The rows of each group, or one cell of all if there are no groups.
fn by_group(problem: Problem<'_>) -> Vec<Cell> {
    if problem.groups.is_empty() {
        return vec![Cell::whole(problem)];
    }
    let mut cells = BTreeMap::<_, Cell>::new();
    for (row, group) in problem.groups.iter().enumerate() {
        let cell = cells.entry(group).or_default();
        if row < problem.y.len() { &mut cell.fit } else { &mut cell.queries }.push(row);
    }
    cells.into_values().collect()
}

/// Every row, in cells of neighbours that have from one to `size` fit rows. A group of up to
/// `whole` fit rows stays in one cell, even if that is more.
pub fn cells(problem: Problem<'_>, size: usize, whole: usize) -> Vec<Cell> {
    let mut parts = Vec::new();
    for group in by_group(problem) {
        group.split(problem.x, if problem.groups.is_empty() { size } else { whole }, &mut parts);
    }
    let mut cells = Vec::<Cell>::new();
    for part in parts {
        let has_room = |cell: &&mut Cell| {
            let (old, new) = (cell.fit.len(), part.fit.len());
            old + new <= size || old == 0 || new == 0
        };
        match cells.last_mut().filter(has_room) {
            Some(cell) => {
                cell.fit.extend(part.fit);
                cell.queries.extend(part.queries);
            }
            None => cells.push(part),
        }
    }
    cells
}

/// Fit rows whose inputs all differ, in a random order. It stops at `most`.
pub fn distinct(problem: Problem<'_>, most: usize) -> Vec<usize> {
    let mut seen = HashSet::new();
    let is_new = |&row: &usize| {
        seen.insert(problem.x.point(row).iter().map(|value| value.to_bits()).collect::<Vec<_>>())
    };
    Generator::new(0).permutation(problem.y.len()).into_iter().filter(is_new).take(most).collect()
}

/// Sets of fit rows whose likelihoods are added up in place of that of all the rows. Neighbours
/// show the noise and the short scales, and rows from all over show the long ones.
pub fn blocks(problem: Problem<'_>) -> Vec<Vec<usize>> {
    let count = problem.y.len();
    if count <= if problem.groups.is_empty() { BLOCK_ROWS } else { MIN_BLOCK_ROWS } {
        return vec![(0..count).collect()];
    }
    let generator = &mut Generator::new(0);
    if !problem.groups.is_empty() {
        return blocks_of_groups(problem, generator);
    }
    let mut cells = cells(problem, BLOCK_ROWS, 0);
    let taken = cells.len().min(SAMPLED_ROWS / BLOCK_ROWS - 1);
    let mut blocks = vec![generator.choice(count, BLOCK_ROWS)];
    for place in
        (0..taken).map(|index| (2 * index + 1) * cells.len() / (2 * taken)).collect::<Vec<_>>()
    {
        blocks.push(std::mem::take(&mut cells[place].fit));
    }
    blocks
}

fn blocks_of_groups(problem: Problem<'_>, generator: &mut Generator) -> Vec<Vec<usize>> {
    const LONGEST: usize = BLOCK_ROWS / GROUPS_IN_A_BLOCK;
    let mut groups = by_group(problem);
    groups.retain(|group| !group.fit.is_empty());
    let mut blocks = Vec::<Vec<usize>>::new();
    // The last rows of a few groups, and if they have more, a sample from all over them.
    let (mut latest, mut spread, mut taken, mut is_cut) = (Vec::new(), Vec::new(), 0, false);
    for (index, group) in generator.permutation(groups.len()).into_iter().enumerate() {
        let rows = &groups[group].fit;
        let kept = rows.len().min(LONGEST);
        latest.extend(&rows[rows.len() - kept..]);
        spread.extend(generator.choice(rows.len(), kept).into_iter().map(|place| rows[place]));
        (taken, is_cut) = (taken + 1, is_cut || kept < rows.len());
        let is_full = taken >= GROUPS_IN_A_BLOCK && latest.len() + kept > MIN_BLOCK_ROWS;
        if is_full || index + 1 == groups.len() {
            let both = [std::mem::take(&mut latest), std::mem::take(&mut spread)];
            blocks.extend(both.into_iter().take(1 + usize::from(is_cut)));
            (taken, is_cut) = (0, false);
            if blocks.iter().map(Vec::len).sum::<usize>() >= SAMPLED_ROWS {
                break;
            }
        }
    }
    blocks
}
