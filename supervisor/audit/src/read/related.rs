//! The other runs that a result on held-out data depends on, or must be read with.

use parlatory_common::Result;
use parlatory_record::{HeldOutIdentity, Publication};
use parlatory_store::{Database, Partition};

use super::{Origin, StoredRun};

impl StoredRun {
    /// `None` unless it is a run of a task.
    pub fn identity(&self) -> Option<HeldOutIdentity<'_>> {
        let header = &self.header;
        let script = header.attempt.as_ref().map(|it| &*it.evaluator_sha256);
        Some(HeldOutIdentity::of_task(
            header.fingerprint.as_ref()?,
            header.held_out.as_ref(),
            script,
        ))
    }

    /// Whether both are runs of tasks, on data that are largely the same.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        let both = self.identity().zip(other.identity());
        both.is_some_and(|(ours, theirs)| ours.shares_data_with(theirs))
    }

    /// If it is a final attempt: itself and the others of its task or on its data, oldest first.
    pub fn attempts(&self) -> Result<Vec<Self>> {
        if self.header.attempt.is_none() {
            return Ok(Vec::new());
        }
        let ours = &self.record;
        self.sibling_runs(|run| {
            let theirs = &run.record;
            let is_later = theirs.follows(ours) || run.shares_data_with(self);
            theirs.run_id == ours.run_id
                || ours.follows(theirs)
                || theirs.spent_attempt() && is_later
        })
    }

    /// Its `publication`, beside `others`. A merge may have brought an earlier attempt that this
    /// one's store did not know of.
    pub(crate) fn publication_among(&self, others: &[Self]) -> Option<Publication> {
        let ours = &self.record;
        let mut reasons = ours.publication.clone()?.reasons;
        let overlooked = others.iter().filter(|run| {
            let theirs = &run.record;
            theirs.spent_attempt()
                && run.shares_data_with(self)
                && theirs.started_at < ours.started_at
                && !ours.follows(theirs)
                && !theirs.follows(ours)
        });
        reasons.extend(overlooked.map(|run| {
            let id = &run.record.run_id;
            format!("run {id}, of another store, was an earlier attempt on the same data")
        }));
        Some(Publication::unless(reasons))
    }

    /// The ids of the runs that its pack must hold, each with what it is to this one.
    pub(crate) fn required_runs(&self) -> Vec<(&'static str, &String)> {
        let mut ids = Vec::new();
        if let Some(attempt) = &self.header.attempt {
            ids.extend(attempt.earlier_attempts.iter().map(|id| ("earlier attempt", id)));
            // A pack of format 1 only names it.
            let search = attempt.search_run.iter().filter(|_| self.header.schema_version > 1);
            ids.extend(search.map(|id| ("search run", id)));
        }
        if let Some(selection) = &self.header.selection {
            let tests = selection.earlier_tests.iter().flat_map(|test| &test.run_ids);
            ids.extend(tests.map(|id| ("earlier test", id)));
            ids.extend(selection.validation_run().map(|id| ("validation run", id)));
        }
        ids
    }

    /// Itself and all the runs that belong in its pack, oldest first.
    pub(crate) fn with_related(&self) -> Result<Vec<Self>> {
        let mut runs = self.attempts()?;
        let search = self.header.attempt.iter().flat_map(|it| &it.search_run);
        let required = self.required_runs().into_iter().map(|(_, id)| id);
        for id in required.chain(search).chain([&self.header.run_id]) {
            if runs.iter().all(|run| run.record.run_id != *id) {
                runs.extend(self.sibling_run(id)?);
            }
        }
        runs.sort_by_key(|run| run.record.started_at);
        Ok(runs)
    }

    /// The run with this id in its store or pack.
    fn sibling_run(&self, id: &str) -> Result<Option<Self>> {
        let Origin::Store(own, _) = &self.origin else {
            return Ok(self.sibling_runs(|run| run.record.run_id == id)?.pop());
        };
        let search = (own.partition == Partition::Sealed)
            .then(|| Database::open(&own.store, Partition::Search));
        for database in [own].into_iter().chain(&search.transpose()?.flatten()) {
            if let Some(number) = database.number(id)? {
                return Self::load(database, number).map(Some);
            }
        }
        Ok(None)
    }

    /// The `wanted` runs of its database or pack, oldest first.
    fn sibling_runs(&self, wanted: impl Fn(&Self) -> bool) -> Result<Vec<Self>> {
        let mut runs = Vec::new();
        let mut take = |run: Self| runs.extend(Some(run).filter(&wanted));
        match &self.origin {
            Origin::Store(it, _) => {
                it.numbers("", |number| Self::load(it, number).map(&mut take))?
            }
            Origin::Pack(it) => it.pack.runs().try_for_each(|run| run.run().map(&mut take))?,
        }
        runs.sort_by_key(|run| run.record.started_at);
        Ok(runs)
    }
}
