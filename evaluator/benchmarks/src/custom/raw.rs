//! An episode in the data's own units. Query rows never affect how it is scaled.

use parlatory_evaluator_base::{InputError, Points, limits};
use parlatory_tables::LARGEST;
use serde::{Deserialize, Serialize};

use crate::{CustomEpisode, Episode, InputRanges, NaiveForecast, Standardiser};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawEpisode {
    pub group: String,
    pub fit_x: Points,
    pub fit_y: Vec<f64>,
    pub query_x: Points,
    pub query_y: Vec<f64>,
    /// Only the episodes of a CSV file have these two. See [`CustomEpisode`].
    #[serde(skip)]
    pub groups: Vec<usize>,
    #[serde(skip)]
    pub naive: Vec<NaiveForecast>,
}

impl RawEpisode {
    /// Validates an episode that a benchmark's own code has made.
    pub(super) fn check(&self) -> Result<(), InputError> {
        let parts = [(&self.fit_x, &self.fit_y), (&self.query_x, &self.query_y)];
        let numbers = || parts.iter().flat_map(|(x, y)| x.values().iter().chain(*y));
        let message = if parts.iter().any(|(x, y)| x.count() != y.len()) {
            "each row of x needs one y".to_owned()
        } else if self.fit_x.dimension() != self.query_x.dimension() {
            "fit_x and query_x need the same columns".to_owned()
        } else if self.fit_y.len() + self.query_y.len() > limits::ROWS {
            format!("it has more than {} rows; sample them", limits::ROWS)
        } else if numbers().any(|value| value.abs() > LARGEST) {
            "a number is too large; scale it down".to_owned()
        } else {
            return Ok(());
        };
        Err(InputError::new(message))
    }

    pub(super) fn prepare(
        &self,
        name: String,
        inputs: Option<&InputRanges>,
        targets: bool,
    ) -> Episode {
        let x = self.fit_x.stack(&self.query_x);
        let standard = targets.then(|| Standardiser::of(&self.fit_y));
        let scaled = |y: &[f64]| standard.map_or_else(|| y.to_vec(), |standard| standard.apply(y));
        let Standardiser { centre, scale } =
            standard.unwrap_or(Standardiser { centre: 0.0, scale: 1.0 });
        let mut naive = self.naive.clone();
        for [mean, variance] in naive.iter_mut().flat_map(|it| &mut it.moments).flatten() {
            (*mean, *variance) = ((*mean - centre) / scale, *variance / scale / scale);
        }
        Episode {
            name,
            x: match inputs {
                Some(ranges) => ranges.scale(x),
                None => x,
            },
            fit_y: scaled(&self.fit_y),
            query_y: scaled(&self.query_y),
            fold: None,
            custom: Some(CustomEpisode { scale, groups: self.groups.clone(), naive }),
        }
    }
}

impl From<&Episode> for RawEpisode {
    fn from(episode: &Episode) -> Self {
        let rows: Vec<_> = (0..episode.x.count()).collect();
        let (fit, query) = rows.split_at(episode.fit_y.len());
        Self {
            group: crate::group_of(&episode.name).to_owned(),
            fit_x: episode.x.select(fit),
            fit_y: episode.fit_y.clone(),
            query_x: episode.x.select(query),
            query_y: episode.query_y.clone(),
            groups: Vec::new(),
            naive: Vec::new(),
        }
    }
}
