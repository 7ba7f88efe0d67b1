//! Loads a task: its contract, checked against the files that it describes.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use parlatory_common::safe_dir::{ListingLimits, SafeDir};
use parlatory_common::{Invalid, Problem, unreadable};
use parlatory_contract::{
    Artifact, CONTRACT_FILE, Contract, MAX_CONTRACT_BYTES, STATEMENT_FILE, is_path,
};
use parlatory_record::{Plane, TreeDigest};
use parlatory_store::{CacheEntry, HashCache};
use sha2::{Digest, Sha256};

/// The upstream harness leaves these among the resources. They are neither declared nor hashed.
pub(crate) const RESOURCE_MANIFEST: &str = ".agentic_resource_manifest.json";
pub(crate) const UNDECLARABLE: &str = "has a path that a contract cannot declare; remove it, or use \
    names that start with a letter or digit and have only letters, digits and ._+@-";
pub(crate) const RESOURCE_LIMITS: ListingLimits =
    ListingLimits { bytes: u64::MAX, entries: usize::MAX, depth: 128 };

/// A task whose contract is valid and agrees with the disk.
#[derive(Clone, Debug)]
pub struct Task {
    /// The task's directory, as a canonical path.
    pub dir: PathBuf,
    pub contract: Contract,
    /// The upstream harness's digest of the contract, `task.md`, the evaluators and the resources.
    pub digest: String,
    /// Its digest of `evaluate_final.py` alone, unless that is absent.
    pub(crate) final_evaluator_sha256: Option<String>,
    pub(super) hash_cache: HashCache,
}

impl Task {
    /// Loads the task at `path` for a run on `plane`, or says everything that is wrong with it.
    ///
    /// The search plane does without `evaluate_final.py` and `resources/final` if they are absent.
    pub fn load(path: &Path, plane: Plane) -> Result<Self, Invalid> {
        Self::load_with(path, plane, HashCache::default())
    }

    /// Like [`Self::load`], but skips the large files in `hash_cache` unless another has changed.
    pub fn load_with(path: &Path, plane: Plane, hash_cache: HashCache) -> Result<Self, Invalid> {
        if Self::is_simple_at(path) {
            return Self::load_simple(path, plane, hash_cache);
        }
        let (dir, tree, bytes) = read_contract(path)?;
        let (contract, problems) = Contract::salvage(&tree.name_of(CONTRACT_FILE), &bytes);

        let pass = |use_cache| {
            let mut disk = DiskPass::new(&tree, &hash_cache, use_cache, problems.clone());
            disk.digest.file(CONTRACT_FILE, bytes.len() as u64);
            disk.digest.content(&bytes);
            disk.cache_key.update(blake3::hash(&bytes).as_bytes());
            disk.check(&contract, plane);
            let final_evaluator = disk.hashes.remove(Plane::Final.evaluator()).flatten();
            disk.finish().map(|digest| Some((digest?, final_evaluator)))
        };
        let (digest, final_evaluator) = match pass(true)? {
            Some(found) => found,
            // The digest is of one stream, in which the contract and the code come before the data.
            None => pass(false)?.expect("every file was read"),
        };
        tracing::debug!(?dir, %plane, "loaded the task");
        Ok(Self {
            dir,
            contract,
            digest,
            final_evaluator_sha256: final_evaluator.map(|hex| format!("sha256:{hex}")),
            hash_cache,
        })
    }

    /// Where the files of a plane's data are.
    pub(crate) fn resources(&self, plane: Plane) -> Vec<PathBuf> {
        let declared = self.contract.resources(plane);
        declared.map(|(path, _)| self.dir.join(path)).collect()
    }
}

/// The canonical path of the task at `path`, its files, and the bytes of its contract.
pub(crate) fn read_contract(path: &Path) -> Result<(PathBuf, SafeDir, Vec<u8>), Problem> {
    let dir = path.canonicalize().map_err(|e| unreadable(path, e))?;
    if !dir.is_dir() {
        let message = format!("is not a directory; name the one that holds {CONTRACT_FILE}");
        return Err(Problem::new(path, message));
    }
    let tree = SafeDir::open(&dir, path)?;
    if tree.lacks(CONTRACT_FILE) {
        let message = format!(
            "is not a task; name a directory that holds {CONTRACT_FILE}, or only an evaluate.py"
        );
        return Err(Problem::new(path, message));
    }
    let bytes = tree.file(CONTRACT_FILE)?.read(MAX_CONTRACT_BYTES)?;
    Ok((dir, tree, bytes))
}

/// One pass over a task's files.
pub(super) struct DiskPass<'a> {
    tree: &'a SafeDir,
    hash_cache: &'a HashCache,
    /// Whether a file that the cache knows is left unread.
    use_cache: bool,
    digest: TreeDigest,
    /// The key of `digest` in the cache. It covers the same files, by their own hashes.
    cache_key: blake3::Hasher,
    /// Whether any file was large enough for the cache.
    cacheable: bool,
    /// Whether any file was left unread, and so is missing from `digest`.
    skipped: bool,
    /// The SHA-256 of each file met so far; `None` if reading it was a problem.
    pub hashes: HashMap<String, Option<String>>,
    pub problems: Vec<Problem>,
}

impl<'a> DiskPass<'a> {
    pub fn new(
        tree: &'a SafeDir,
        hash_cache: &'a HashCache,
        use_cache: bool,
        problems: Vec<Problem>,
    ) -> Self {
        Self {
            tree,
            hash_cache,
            use_cache,
            digest: TreeDigest::default(),
            cache_key: blake3::Hasher::new(),
            cacheable: false,
            skipped: false,
            hashes: HashMap::new(),
            problems,
        }
    }

    /// The task's digest, unless a file was left unread and the cache does not know it either.
    fn finish(self) -> Result<Option<String>, Invalid> {
        Invalid::unless_empty(self.problems)?;
        let entry =
            self.hash_cache.of("task", self.cache_key.finalize()).filter(|_| self.cacheable);
        if self.skipped {
            return Ok(entry.and_then(|entry| entry.recall()).map(TreeDigest::label));
        }
        let hash = self.digest.hash();
        entry.inspect(|entry| entry.keep(&hash));
        Ok(Some(TreeDigest::label(hash)))
    }

    fn directory(&mut self, path: &str) {
        self.digest.directory(path);
        self.cache_key.update(format!("dir\0{path}\0").as_bytes());
    }

    fn check(&mut self, contract: &Contract, plane: Plane) {
        let withheld: Vec<_> = [Plane::Final.evaluator(), Plane::Final.resources()]
            .into_iter()
            .filter(|path| plane == Plane::Search && self.tree.lacks(path))
            .collect();
        let present = |path: &str| !withheld.iter().any(|w| Path::new(path).starts_with(w));

        // The order is that of the task's digest.
        let planes = Plane::BOTH;
        self.hash(STATEMENT_FILE, true);
        let statement = contract.statement_sha256.as_deref();
        self.compare(STATEMENT_FILE, statement, "$.canonical_task");
        for evaluator in planes.map(Plane::evaluator) {
            if present(evaluator) {
                self.hash(evaluator, true);
            }
        }
        let mut resources = Vec::new();
        for root in planes.map(Plane::resources) {
            if present(root) {
                resources.extend(self.hash_resources(root));
            }
        }

        let artifacts = &contract.artifacts;
        for artifact in artifacts.list.iter().filter(|a| present(&a.path)) {
            self.check_artifact(artifact);
        }
        if artifacts.complete {
            let declared: HashSet<_> = artifacts.list.iter().map(|a| &a.path).collect();
            for path in resources.iter().filter(|path| !declared.contains(path)) {
                self.report_undeclared(path);
            }
        }
    }

    /// Adds a resource root to the digest, and returns the paths of its files.
    pub fn hash_resources(&mut self, root: &str) -> Vec<String> {
        let listing = match self.tree.list(root, &RESOURCE_LIMITS) {
            Ok(listing) => listing,
            Err(problem) => {
                self.report_once(problem);
                return Vec::new();
            }
        };
        self.problems.extend(listing.refused);
        self.directory(root);
        let mut files = Vec::new();
        for item in listing.items {
            if Path::new(&item.path).ends_with(RESOURCE_MANIFEST) {
                continue;
            }
            if item.is_directory {
                self.directory(&item.path);
            } else {
                self.hash(&item.path, true);
                files.push(item.path);
            }
        }
        files
    }

    /// Reads a file, once, for its own hash and perhaps for the task's digest too.
    pub fn hash(&mut self, path: &str, in_digest: bool) {
        let hashed = self.tree.file(path).and_then(|source| {
            let entry = self.hash_cache.of_file("sha256", &source.file);
            self.cacheable |= entry.is_some();
            if let Some(hash) =
                entry.as_ref().filter(|_| self.use_cache).and_then(CacheEntry::recall)
            {
                self.skipped |= in_digest;
                return Ok(hex::encode(hash));
            }
            let mut own = Sha256::new();
            if in_digest {
                self.digest.file(path, source.size);
            }
            source.stream(|chunk| {
                own.update(chunk);
                if in_digest {
                    self.digest.content(chunk);
                }
                Ok::<_, Problem>(())
            })?;
            let hash = own.finalize().into();
            entry.inspect(|entry| entry.keep(&hash));
            Ok(hex::encode(hash))
        });
        let hash = hashed.map_err(|problem| self.report_once(problem)).ok();
        if let Some(hash) = hash.as_ref().filter(|_| in_digest) {
            self.cache_key.update(format!("file\0{path}\0{hash}\0").as_bytes());
        }
        self.hashes.insert(path.to_owned(), hash);
    }

    fn check_artifact(&mut self, artifact: &Artifact) {
        let Artifact { path, place, .. } = artifact;
        if !self.hashes.contains_key(path) {
            if !self.tree.lacks(path) {
                self.hash(path, false);
            } else if !self.is_reported(&self.tree.name_of(path)) {
                let message = format!("{path} does not exist; restore it, or remove this artifact");
                self.report_contract(format!("{place}.path"), message);
            }
        }
        self.compare(path, artifact.sha256.as_deref(), place);
    }

    fn compare(&mut self, path: &str, declared: Option<&str>, place: &str) {
        if let (Some(declared), Some(Some(actual))) = (declared, self.hashes.get(path))
            && declared != actual
        {
            let message = format!(
                "is not the SHA-256 of {path}; restore that file (its line ends count), or write \
                 \"{actual}\", as `parlatory sync` does"
            );
            self.report_contract(format!("{place}.sha256"), message);
        }
    }

    fn report_undeclared(&mut self, path: &str) {
        if !is_path(path) {
            self.problems.push(self.tree.problem(path, UNDECLARABLE));
        } else if let Some(Some(hash)) = self.hashes.get(path) {
            let message = format!(
                "does not declare {path}; remove that file, or add it with the sha256 \"{hash}\", \
                 as `parlatory sync` does"
            );
            self.report_contract("$.provenance.artifacts".to_owned(), message);
        }
    }

    fn report_contract(&mut self, place: String, message: String) {
        let problem = self.tree.problem(CONTRACT_FILE, message).at(place);
        self.problems.push(problem);
    }

    /// A link or a missing directory is one problem, however many files should be under it.
    fn report_once(&mut self, problem: Problem) {
        if !self.is_reported(&problem.file) {
            self.problems.push(problem);
        }
    }

    fn is_reported(&self, file: &Path) -> bool {
        self.problems.iter().any(|p| p.place.is_none() && file.starts_with(&p.file))
    }
}
