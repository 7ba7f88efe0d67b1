//! The contract that a simple task would have, made of its files and its `task.toml`.

use parlatory_broker::Seed;
use parlatory_record::{Compute, Plane};

use super::protocol::Resets;
use super::{Artifact, Artifacts, Contract, PlaneContract, Promotion};

/// What only a simple task has.
#[derive(Clone, Copy, Debug)]
pub struct SimpleTerms {
    pub allow_non_finite: bool,
    pub allow_in_place: bool,
}

impl Contract {
    /// `files` has the path and the SHA-256 of each of its own files, and `compute` has each
    /// plane's grant.
    pub fn of_simple_task(
        terms: SimpleTerms,
        [search, r#final]: [Compute; 2],
        files: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let artifact = |(path, sha256)| Artifact {
            place: String::new(),
            path,
            sha256: Some(sha256),
            search_helper: false,
        };
        let list: Vec<_> = files.into_iter().map(artifact).collect();
        let plane = |plane: Plane, compute| {
            let own = list.iter().filter(|it| it.path.starts_with(plane.resources()));
            let own: Vec<_> = own.map(|it| (&it.path, &it.sha256)).collect();
            let values =
                serde_json::json!([own, terms.allow_non_finite, terms.allow_in_place]).to_string();
            PlaneContract {
                metrics: Vec::new(),
                compute,
                resets: Resets { production: vec![Seed::from(0)], smoke: vec![Seed::from(0)] },
                digest: parlatory_record::digest(values.as_bytes()),
            }
        };
        let statement = list.iter().find(|it| it.path == super::STATEMENT_FILE);
        Self {
            simple: Some(terms),
            public_artifact_bundle: None,
            promotion: Promotion { rule: "the highest combined_score".into(), proxies: Vec::new() },
            search_is_proxy: true,
            statement_sha256: statement.and_then(|it| it.sha256.clone()),
            dependencies: Vec::new(),
            search: plane(Plane::Search, search),
            r#final: plane(Plane::Final, r#final),
            artifacts: Artifacts { list, complete: true },
        }
    }
}
