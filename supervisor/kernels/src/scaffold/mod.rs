//! The files of a new benchmark.

use std::collections::BTreeSet;
use std::path::Path;

use parlatory_benchmarks::Split;
use parlatory_benchmarks::custom::{MANIFEST_FILE, Manifest, Rows, digest, generator, read_times};
use parlatory_evaluator_base::bundle::is_name_character;
use parlatory_evaluator_base::{FileError, InputError, file, limits, quote};
use parlatory_tables::{Columns, CsvFile};

/// The share of the groups, times or rows that validation gets, and test too.
const HELD_OUT: f64 = 0.2;
/// The approximate minimum number of train episodes.
const EPISODES: usize = 12;
const MAX_GROUPS: usize = 24;
/// What other programs write for a missing value, in lower case.
const MISSING: [&str; 7] = ["na", "n/a", "#n/a", "nan", "null", "?", "-"];
const DATA_FILE: &str = "data.csv";
const STARTERS: [(&str, &str); 2] = [
    ("starter.py", include_str!("../../../../resources/benchmarks/template/starter.py")),
    ("space.json", include_str!("../../../../resources/benchmarks/template/space.json")),
];

/// The columns that the user named.
#[derive(Default)]
pub struct CsvOptions<'a> {
    pub inputs: Option<&'a [String]>,
    pub target: Option<&'a str>,
    pub group: Option<&'a str>,
    pub time: Option<&'a str>,
    pub validate_on_train: bool,
}

pub struct Scaffold {
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// What was decided, in sentences. It names no group, and quotes no value.
    pub summary: String,
}

/// How the data is split: the manifest's lines, and the same in words.
struct SplitSections {
    splits: String,
    episodes: String,
    summary: String,
}

impl Scaffold {
    /// A benchmark whose episodes come from a Python function.
    pub fn python(name: &str) -> Self {
        let manifest =
            include_str!("../../../../resources/benchmarks/examples/waves/benchmark.toml");
        let manifest =
            manifest.replace("name = \"waves\"", &format!("name = \"{}\"", sanitise(name)));
        let module = include_str!("../../../../resources/benchmarks/examples/waves/waves.py");
        let context = include_str!("../../../../resources/benchmarks/examples/waves/context.md");
        let files = [(MANIFEST_FILE, &*manifest), ("waves.py", module), ("context.md", context)];
        Self {
            files: files.into_iter().chain(STARTERS).map(|(n, t)| (n, t.into())).collect(),
            summary: "The episodes come from the function in waves.py. Make it your own.".into(),
        }
    }

    pub fn csv(name: &str, path: &Path, options: &CsvOptions<'_>) -> Result<Self, FileError> {
        let bytes = file::read(path, limits::DATA_BYTES)?;
        let named = [options.target, options.group, options.time].into_iter().flatten();
        let names = named.chain(options.inputs.into_iter().flatten().map(String::as_str));
        let csv_file =
            CsvFile::parse(path, &file::decode(path, &bytes)?, &names.collect::<Vec<_>>())?;
        let columns =
            csv_file.columns(options.inputs, options.target, options.group, options.time)?;
        check_numeric(&csv_file, &columns)?;
        let sections = match (&columns.group, &columns.time) {
            (Some(group), time) => by_group(&csv_file, group, time.is_some(), options)?,
            (None, Some(time)) => by_time(&csv_file, time)?,
            (None, None) => by_row(),
        };

        let mut data = format!("target = {}\n", string(&columns.target));
        data += &format!("inputs = {}", list(columns.inputs.iter().map(String::as_str)));
        for (key, name) in [("group", &columns.group), ("time", &columns.time)] {
            data.extend(name.iter().map(|name| format!("\n{key} = {}", string(name))));
        }

        let text = format!(
            include_str!("../../../../resources/benchmarks/template/benchmark.toml.in"),
            name = sanitise(name),
            digest = digest(&bytes),
            columns = data,
            splits = sections.splits,
            episodes = sections.episodes,
        );
        // Validate it now, so that nothing is written that the other commands would refuse.
        let manifest = Manifest::parse(&text).map_err(|problems| FileError::new(path, problems))?;
        let rows = Rows::new(&csv_file, columns, &manifest.splits, &manifest.episodes)?;

        let [train, validation, test] = Split::ALL.map(|split| rows.count(split));
        let summary = format!(
            "It predicts {} from {}.\n{}\nRows: {train} train, {validation} validation, {test} test.",
            rows.columns.target,
            rows.columns.inputs.join(", "),
            sections.summary
        );
        let mut files = vec![
            (MANIFEST_FILE, text.into()),
            (DATA_FILE, bytes),
            ("context.md", context(&rows.columns).into()),
        ];
        files.extend(STARTERS.map(|(name, text)| (name, text.into())));
        Ok(Self { files, summary })
    }
}

/// Refuses a column of text, and names the flag that would take it.
fn check_numeric(csv_file: &CsvFile, columns: &Columns) -> Result<(), FileError> {
    csv_file.read(|table| {
        let target = table.named(&columns.target)?;
        table.check_numeric(target, "or name the column to predict with --target")?;
        for name in columns.inputs.iter().filter(|&name| Some(name) != columns.time.as_ref()) {
            let column = table.named(name)?;
            let flag = match table.dates(column) {
                Ok(None) if columns.group.is_none() => "split by it with --group, ",
                Ok(Some(_)) | Err(_) if columns.time.is_none() => "name it with --time, ",
                _ => "",
            };
            table.check_numeric(column, &format!("{flag}or name the others with --inputs"))?;
        }
        Ok(())
    })
}

fn by_group(
    csv_file: &CsvFile,
    column: &str,
    has_time: bool,
    options: &CsvOptions<'_>,
) -> Result<SplitSections, FileError> {
    let reuses = options.validate_on_train;
    let groups = csv_file.read(|table| {
        let mut groups = table.labels(table.named(column)?)?;
        groups.sort();
        groups.dedup();
        let (count, least) = (groups.len(), 4 - usize::from(reuses));
        if count >= least {
            Ok(groups)
        } else {
            Err(InputError::new(format!(
                "the column {} has {count} group(s), and it takes 4: two for train, and one each \
             for validation and test. With 3, add --validate-on-train. Otherwise add groups, \
             or leave out --group to split by --time or by rows",
                quote(column)
            )))
        }
    })?;
    let order = generator(0, "groups").permutation(groups.len());
    let each = (HELD_OUT * groups.len() as f64).round() as usize;
    let (test, rest) = order.split_at(each);
    let (validation, train) = rest.split_at(if reuses { 0 } else { each });
    let names =
        |indices: &[usize]| list(indices.iter().map(|&i| &*groups[i]).collect::<BTreeSet<_>>());

    let splits = format!(
        "# The kernel has to carry over to new groups. Each is in one split.\n\
         unit = \"group\"\ntrain = {}\nvalidation = {}\ntest = {}\n\
         # If true, validation lists no groups, and is new episodes of the train groups.\n\
         validate_on_train = {reuses}",
        names(train),
        names(validation),
        names(test)
    );
    let episodes = format!(
        "# An episode predicts rows of one group. A split with more groups uses a sample of them.\n\
         per_group = {}\nmax_groups = {MAX_GROUPS}\n\
         # It is fitted on \"other_groups\" of train, on its \"own_group\", or on \"both\". Of its own\n\
         # rows it fits this share: the earliest if there are times, or else a random part.\n\
         fit_on = \"{}\"\nown_share = 0.5",
        EPISODES.div_ceil(train.len()).min(4),
        if has_time { "both" } else { "other_groups" }
    );
    let mut summary = format!(
        "It is split by {column}. Groups: {} train, {} validation, {} test.",
        train.len(),
        validation.len(),
        test.len()
    );
    if reuses {
        summary += " Validation is new episodes of the train groups.";
    }
    if has_time {
        summary += " A group's later rows are predicted from its earlier ones, and from train.";
    }
    if train.len() > MAX_GROUPS {
        summary += &format!(
            "\nA split is scored on a sample of at most {MAX_GROUPS} groups; max_groups changes that."
        );
    }
    summary.extend(leak_warnings(&groups).map(|warning| format!("\nwarning: {warning}")));
    Ok(SplitSections { splits, episodes, summary })
}

/// The signs that one subject is in two of the `groups`.
fn leak_warnings(groups: &[String]) -> impl Iterator<Item = String> {
    let normalised = |name: &String| {
        let name: String = name.to_lowercase().split_whitespace().collect();
        let whole = name.strip_suffix(".0").unwrap_or(&name);
        whole.trim_start_matches('0').to_owned()
    };
    let distinct: BTreeSet<_> = groups.iter().map(normalised).collect();
    let alike = Some(groups.len() - distinct.len()).filter(|&alike| alike > 0);
    let alike = alike.map(|alike| {
        format!(
            "{alike} group(s) differ from another only in case, spaces or zeros. If they are the \
             same, that leaks: fix the file, and start again."
        )
    });
    let missing = MISSING.into_iter().find(|&word| distinct.contains(word));
    let missing = missing.map(|word| {
        format!(
            "a group is called {}. If its rows belong to other groups, that leaks: fill them in \
             or delete them, and start again.",
            word.to_uppercase()
        )
    });
    alike.into_iter().chain(missing)
}

fn by_time(csv_file: &CsvFile, column: &str) -> Result<SplitSections, FileError> {
    let mut times: Vec<_> = read_times(csv_file, column)?.into_iter().zip(0..).collect();
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    times.dedup_by_key(|(time, _)| *time);
    let [validation, test] = csv_file.read(|table| {
        let count = times.len();
        let index = table.named(column)?;
        if count < 6 {
            return Err(InputError::new(format!(
                "the column {} has {count} different time(s), and it takes 6; \
                 add times, or leave out --time to split by --group or by rows",
                quote(column)
            )));
        }
        let each = (HELD_OUT * count as f64).round() as usize;
        let dates = table.dates(index)?;
        Ok([2 * each, each].map(|from_end| {
            let (value, row) = times[count - from_end];
            match dates.and_then(|format| format.read(table.cell(row, index))) {
                Some(instant) => string(instant.to_string().trim_end_matches("T00:00:00Z")),
                None => format!("{value:?}"),
            }
        }))
    })?;
    Ok(SplitSections {
        splits: format!(
            "# The kernel has to carry over to later times. Train is all that comes before these.\n\
             unit = \"time\"\nvalidation_from = {validation}\ntest_from = {test}"
        ),
        episodes: format!(
            "# A split is cut into this many stretches. Each is forecast from the rows before it.\n\
             per_group = {EPISODES}"
        ),
        summary: format!("It is split by {column}: the earliest times are train, the latest test."),
    })
}

fn by_row() -> SplitSections {
    SplitSections {
        splits: format!(
            "# Rows are dealt at random. That is sound only if they are independent.\n\
             unit = \"row\"\nvalidation_share = {HELD_OUT}\ntest_share = {HELD_OUT}"
        ),
        episodes: format!(
            "# A split is cut into this many folds. Each is predicted from other rows, of train.\n\
             per_group = {EPISODES}"
        ),
        summary:
            "With neither --group nor --time, it splits rows at random. If several rows share \
                  a subject, a site or a\nday, that leaks: start again with --group or --time."
                .to_owned(),
    }
}

fn context(columns: &Columns) -> String {
    let aim = match (&columns.group, &columns.time) {
        (Some(group), _) => format!("a new {group}"),
        (None, Some(time)) => format!("a later {time}"),
        (None, None) => "new rows".to_owned(),
    };
    let inputs = columns.inputs.iter().zip(0..).map(|(name, i)| format!("- x[{i}]: {name}\n"));
    format!(
        "Find a kernel that predicts {} for {aim}. Each input is scaled so that train spans 0 to 1,\n\
         and new rows can lie outside that. The targets are standardised.\n\n{}",
        columns.target,
        inputs.collect::<String>()
    )
}

fn sanitise(name: &str) -> String {
    let sanitise = |c| if is_name_character(c) { c } else { '_' };
    name.chars().map(sanitise).take(64).collect()
}

fn string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A TOML array, on lines of about 100 characters.
fn list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let mut lines = vec![String::new()];
    for item in items.into_iter().map(string) {
        match lines.last_mut().expect("there is a line") {
            line if line.is_empty() => *line = item,
            line if line.len() + item.len() < 84 => *line += &format!(", {item}"),
            _ => lines.push(item),
        }
    }
    match &lines[..] {
        [line] => format!("[{line}]"),
        _ => format!("[\n    {},\n]", lines.join(",\n    ")),
    }
}

#[cfg(test)]
mod tests;
