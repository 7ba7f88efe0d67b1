//! The files of a new benchmark.

mod context;

use std::collections::BTreeSet;
use std::path::Path;

use parlatory_benchmarks::Split;
use parlatory_benchmarks::custom::{MANIFEST_FILE, Manifest, Rows, digest, generator};
use parlatory_evaluator_base::bundle::is_name_character;
use parlatory_evaluator_base::{FileError, InputError, file, limits, quote, shorten};
use parlatory_tables::{ColumnChoice, Columns, CsvFile, Encoding, time};

/// The share of the groups, times or rows that validation gets, and test too.
const HELD_OUT: f64 = 0.2;
/// The approximate minimum number of train episodes.
const EPISODES: usize = 12;
/// A longer series gets half as many episodes, so that each can fit more rows.
const SHORT_SERIES: usize = 800;
const MAX_GROUPS: usize = 24;
/// What other programs write for a missing value, in lower case.
const MISSING: [&str; 7] = ["na", "n/a", "#n/a", "nan", "null", "?", "-"];
const DATA_FILE: &str = "data.csv";
const STARTERS: [(&str, &str); 2] = [
    ("starter.py", include_str!("../../../../resources/benchmarks/template/starter.py")),
    ("space.json", include_str!("../../../../resources/benchmarks/template/space.json")),
];

/// What the user asked for.
#[derive(Default)]
pub struct CsvOptions<'a> {
    pub columns: ColumnChoice<'a>,
    pub validate_on_train: bool,
}

pub struct Scaffold {
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// What was decided, in sentences. It names no group, and quotes no number of the data.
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
        let text = file::decode(path, &bytes)?;
        let mut csv_file = CsvFile::parse(path, &text, &options.columns.names())?;
        let columns = csv_file.columns(options.columns)?;
        let encoding = csv_file.change(|table| {
            table.keep_complete(&columns)?;
            Encoding::of(table, &columns.inputs, columns.time.as_deref())
        })?;
        check_dates(&csv_file, &columns, &encoding)?;
        let sections = match (&columns.group, &columns.time) {
            (Some(group), time) => by_group(&csv_file, group, time.is_some(), options)?,
            (None, Some(time)) => by_time(&csv_file, time, &encoding)?,
            (None, None) => by_row(),
        };

        let mut data = format!("target = {}\n", string(&columns.target));
        data += &format!("inputs = {}", list(columns.inputs.iter().map(String::as_str)));
        for (key, name) in [("group", &columns.group), ("time", &columns.time)] {
            data.extend(name.iter().map(|name| format!("\n{key} = {}", string(name))));
        }

        let data_digest = digest(&bytes);
        let manifest_text = |fit_rows: usize, time_scale: Option<String>| {
            format!(
                include_str!("../../../../resources/benchmarks/template/benchmark.toml.in"),
                name = sanitise(name),
                digest = data_digest,
                columns = data,
                splits = sections.splits,
                episodes = sections.episodes,
                fit_rows = fit_rows,
                time_scale = time_scale.map(|it| format!("# {it}\n")).unwrap_or_default(),
            )
        };
        // Validate it now, so that nothing is written that the other commands would refuse.
        let manifest = Manifest::parse(&manifest_text(2, None));
        let manifest = manifest.map_err(|problems| FileError::new(path, problems))?;
        let rows = Rows::new(&mut csv_file, columns, &manifest.splits, &manifest.episodes)?;
        let fit_rows = rows.affordable_fit_rows(&manifest);
        let text = manifest_text(fit_rows, context::time_scale(&rows));

        let [train, validation, test] = Split::ALL.map(|split| rows.count(split));
        let mut summary = format!(
            "It predicts {} from {}.\n{}\nRows: {train} train, {validation} validation, {test} test. \
             An episode fits up to {fit_rows}.",
            rows.columns.target,
            shorten(&rows.encoding.coordinates().join(", "), 2_000),
            sections.summary
        );
        summary.extend(csv_file.notes().iter().map(|note| format!("\nwarning: {note}.")));
        summary.extend(rows.unseen_warning().map(|it| format!("\nwarning: {it}.")));
        let mut files = vec![
            (MANIFEST_FILE, text.into()),
            (DATA_FILE, bytes),
            ("context.md", context::describe(&rows).into()),
        ];
        files.extend(STARTERS.map(|(name, text)| (name, text.into())));
        Ok(Self { files, summary })
    }
}

/// Refuses dates where no time is named: to split a series at random would leak its future.
fn check_dates(
    csv_file: &CsvFile,
    columns: &Columns,
    encoding: &Encoding,
) -> Result<(), FileError> {
    csv_file.read(|table| match encoding.dates().next().filter(|_| columns.time.is_none()) {
        Some(name) => Err(InputError::new(format!(
            "the column {} holds dates; name it with --time, or name the others with --inputs",
            quote(name)
        ))
        .at(table.place(0, table.named(name)?))),
        None => Ok(()),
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
         # rows it fits this share: the earliest if there are times, or else a random part. With\n\
         # times, the episodes of a group forecast the rest in turn.\n\
         fit_on = \"{}\"\nown_share = 0.5",
        EPISODES.div_ceil(train.len()).clamp(1 + usize::from(has_time), 4),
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

fn by_time(
    csv_file: &CsvFile,
    column: &str,
    encoding: &Encoding,
) -> Result<SplitSections, FileError> {
    let mut times = csv_file.read(|table| encoding.times(table))?;
    let episodes = if times.len() > SHORT_SERIES { EPISODES / 2 } else { EPISODES };
    times.sort_by(f64::total_cmp);
    times.dedup();
    let [validation, test] = csv_file.read(|_| {
        let count = times.len();
        if count < 6 {
            return Err(InputError::new(format!(
                "the column {} has {count} different time(s), and it takes 6; \
                 add times, or leave out --time to split by --group or by rows",
                quote(column)
            )));
        }
        let each = (HELD_OUT * count as f64).round() as usize;
        Ok([2 * each, each].map(|from_end| match encoding.time_format() {
            Some(_) => string(&time::written(times[count - from_end])),
            None => format!("{:?}", times[count - from_end]),
        }))
    })?;
    Ok(SplitSections {
        splits: format!(
            "# The kernel has to carry over to later times. Train is all that comes before these.\n\
             unit = \"time\"\nvalidation_from = {validation}\ntest_from = {test}"
        ),
        episodes: format!(
            "# A split is cut into this many stretches. Each is forecast from the rows before it.\n\
             per_group = {episodes}"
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
