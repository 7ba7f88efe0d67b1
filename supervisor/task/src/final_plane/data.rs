//! A task's final data, compared with its search data.

use parlatory_common::Result;
use parlatory_record::{Mode, Plane, Sketch};
use parlatory_store::Store;

use super::file_hashes::were_searched;
use crate::format::Task;

pub(crate) struct FinalData {
    pub sketch: Sketch,
    /// The share of them that search has too.
    pub shared: f64,
    pub is_copy: bool,
}

impl FinalData {
    /// Reads the resources of both planes.
    pub fn of(store: &Store, task: &Task) -> Result<Self> {
        let compared = parlatory_held_out::compare(
            &task.resources(Plane::Final),
            &task.resources(Plane::Search),
        )?;
        let searched = were_searched(store, task)?;
        let seeds = || {
            parlatory_held_out::sketch_seeds(
                task.contract.plane(Plane::Final).resets(Mode::Production),
            )
        };
        Ok(Self {
            sketch: compared.sketch.unwrap_or_else(seeds),
            shared: if searched { 1.0 } else { compared.shared },
            is_copy: compared.is_copy || searched,
        })
    }
}
