//! What the words of a request give away: paths, names of files, and names of fields.

use super::Rule;

const TASK_ROOTS: &str = "task task-venv results broker broker-code evaluator-source";
const HOST_ROOTS: &str = "home root Users tmp var mnt media opt srv usr etc data scratch work \
                          workspace proc nfs gpfs lustre";
const EXTENSIONS: &str = "arff arrow bin bmp bz2 ckpt csv dat db dcm fasta feather flac gif gz h5 \
                          hdf5 jpeg jpg json jsonl mat md mp3 mp4 nc nii npy npz onnx parquet pdb \
                          pdf pickle pkl png pt pth py safetensors sqlite svs tar tif tiff toml \
                          tsv txt wav xls xlsx xml xz yaml yml zip zst";
const ANSWER_WORDS: &str = "label target score answer solution truth groundtruth gt gold";
/// With these, `y` is a name for the answers.
const HELD_OUT_WORDS: &str = "true test query val valid validation heldout holdout future";

fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether a field's name says that it holds labels, targets or scores.
pub fn suggests_answers(key: &str) -> bool {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in key.chars() {
        if after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    let words = || spaced.split(|c: char| !c.is_alphabetic());
    let has = |list| words().any(|word| is_listed(list, word.strip_suffix('s').unwrap_or(word)));
    has(ANSWER_WORDS) || has("y") && has(HELD_OUT_WORDS)
}

/// The first path or file name in `text`. `task` is the task's absolute path on the host.
pub fn path_in<'a>(text: &'a str, task: Option<&str>) -> Option<(Rule, &'a str)> {
    if !text.contains(['/', '\\', '.']) {
        return None;
    }
    let words = text.split(|c: char| c.is_whitespace() || "\"'`()[]{}<>,;=|".contains(c));
    let mut found = words.filter_map(|word| Some((classify(word)?, word)));
    match (found.next(), task.is_some_and(|task| text.contains(task))) {
        (resource @ Some((Rule::ResourcePath, _)), _) => resource,
        (_, true) => Some((Rule::TaskPath, text)),
        (first, false) => first,
    }
}

/// Whether `text` starts as a path does on most hosts, which base64 all but never does.
pub fn starts_at_a_root(text: &str) -> bool {
    root(text).is_some_and(|root| is_listed(TASK_ROOTS, root) || is_listed(HOST_ROOTS, root))
}

fn root(path: &str) -> Option<&str> {
    path.strip_prefix('/')?.split('/').next()
}

fn classify(word: &str) -> Option<Rule> {
    let word = word.trim_end_matches(['.', ':', '!', '?']);
    // As in `file:///data` and `source:/data`, but not `https://host/data`.
    let path = match word.split_once(':') {
        Some(("file", path)) => path.strip_prefix("//").unwrap_or(path),
        Some((_, path)) if path.starts_with('/') => path,
        _ => word,
    };
    let is_name = |name: &str| name.starts_with(|c: char| c.is_alphabetic() || "._".contains(c));
    let is_resource = ["resources/search", "resources/final", "/public-artifacts"];
    let is_drive = matches!(word.as_bytes(), [b'A'..=b'Z', b':', b'\\', _, ..]);
    let (stem, extension) = word.rsplit_once('.').unwrap_or_default();
    if is_resource.iter().any(|part| path.contains(part)) {
        Some(Rule::ResourcePath)
    } else if root(path).is_some_and(|root| is_listed(TASK_ROOTS, root)) {
        Some(Rule::TaskPath)
    } else if starts_at_a_root(path)
        || root(path).is_some_and(is_name) && path.split('/').nth(2).is_some_and(is_name)
        || ["~/", "../"].iter().any(|start| path.starts_with(start))
        || is_drive
    {
        Some(Rule::HostPath)
    } else {
        let named = !stem.is_empty() && is_listed(EXTENSIONS, &extension.to_ascii_lowercase());
        named.then_some(Rule::FileName)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_judged_by_its_words() {
        let suggestive = "labels Target trueLabel test_scores y_true yTest ground-truth label2 GT";
        let harmless = "y x_test y_train values underscore labelled future_times op seed";
        assert!(suggestive.split(' ').all(suggests_answers));
        assert_eq!(harmless.split(' ').find(|key| suggests_answers(key)), None);
    }

    #[test]
    fn paths_are_told_from_other_slashes() {
        let rule = |text| path_in(text, Some("/my lab/t")).map(|(rule, _)| rule);
        for (text, expected) in [
            ("/task/resources/final/a.csv", Rule::ResourcePath),
            ("see resources/search.", Rule::ResourcePath),
            ("PosixPath('/task')", Rule::TaskPath),
            ("in /my lab/t/x", Rule::TaskPath),
            ("from=/home/ada", Rule::HostPath),
            ("/cluster/project", Rule::HostPath),
            ("file:///mnt", Rule::HostPath),
            (r"C:\data", Rule::HostPath),
            ("../held_out", Rule::HostPath),
            ("cat/0017.PNG", Rule::FileName),
            ("It is in answers.npy.", Rule::FileName),
        ] {
            assert_eq!(rule(text), Some(expected), "{text}");
        }
        for text in ["km/h", "1/2/2024", "a / b", "3.5", "e.g. so.", "</b>", "https://a.org/b/c"] {
            assert_eq!(rule(text), None, "{text}");
        }
    }
}
