//! Recognises a private column of measurements in any order.

use std::collections::HashMap;

use super::series::{GRID_TOLERANCE, LENGTHS, MIN_ENTROPY_BITS, Series};

struct Measurement {
    value: f32,
    /// How unlikely another value of its kind is to be in its column by chance.
    bits: f32,
    file: u32,
}

#[derive(Default)]
pub struct Measurements(Vec<Measurement>);

impl Measurements {
    /// Adds the columns of a file. Short ones, as when its keys are ids, count as one.
    pub fn add<Key>(&mut self, file: usize, columns: HashMap<Key, Vec<f32>>) {
        let (long, short): (Vec<_>, Vec<_>) =
            columns.into_values().partition(|it| it.len() >= LENGTHS[0]);
        for mut column in long.into_iter().chain([short.concat()]) {
            column.sort_unstable_by(f32::total_cmp);
            // The share that repeat another estimates how often a new value would (Good-Turing).
            let same = column.chunk_by(|a, b| a == b).map(<[f32]>::len);
            let repeated: usize = same.filter(|&count| count > 1).sum();
            let bits = ((column.len() + 1) as f32 / (repeated + 1) as f32).log2();
            column.dedup();
            if bits >= 1.0 && column.len() >= LENGTHS[0] && !is_grid(&column) {
                let file = file as u32;
                self.0.extend(column.into_iter().map(|value| Measurement { value, bits, file }));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Must come between the last `add` and the first `find`.
    pub fn sort(&mut self) {
        self.0.sort_unstable_by(|a, b| a.value.total_cmp(&b.value).then(a.bits.total_cmp(&b.bits)));
        self.0.dedup_by_key(|it| it.value);
    }

    /// If `series` ends with too many of them for chance: how many, and the file of the last.
    pub fn find(&self, series: &Series) -> Option<(usize, usize)> {
        let mut found: Vec<&Measurement> = Vec::new();
        for value in series.last_measurements() {
            let known = &self.0[self.0.binary_search_by(|it| it.value.total_cmp(&value)).ok()?];
            if found.iter().all(|it| it.value != value) {
                found.push(known);
                let bits: f32 = found.iter().map(|it| it.bits).sum();
                if found.len() >= LENGTHS[0] && f64::from(bits) >= MIN_ENTROPY_BITS {
                    return Some((found.len(), found[0].file as usize));
                }
            }
        }
        None
    }
}

/// Whether sorted values are mostly evenly spaced, as times and ids are.
fn is_grid(sorted: &[f32]) -> bool {
    let mut steps: Vec<_> = sorted.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let middle = steps.len() / 2;
    let usual = *steps.select_nth_unstable_by(middle, f32::total_cmp).1;
    steps.iter().filter(|step| (*step - usual).abs() <= GRID_TOLERANCE * usual).count() > middle
}
