use std::collections::BTreeSet;
use std::fs;

use parlatory_benchmarks::custom::EpisodeSource;
use parlatory_benchmarks::{BenchmarkOptions, Protocol};
use tempfile::TempDir;

use super::*;

const GROUPED: CsvOptions<'_> = options(Some("who"), None);
const TIMED: CsvOptions<'_> = options(None, Some("day"));
const BOTH: CsvOptions<'_> = options(Some("who"), Some("day"));
const ROWS: CsvOptions<'_> = options(None, None);

const fn options<'a>(group: Option<&'a str>, time: Option<&'a str>) -> CsvOptions<'a> {
    let columns = ColumnChoice { inputs: None, target: None, group, time };
    CsvOptions { columns, validate_on_train: false }
}

/// Ten groups on twenty days. A row's target is its number, unless `y` changes that.
fn table(y: impl Fn(usize) -> usize) -> String {
    let line = |row: usize| format!("{},{},{},{}\n", row % 10, row / 10, row * 7 % 13, y(row));
    "who,day,dose,y\n".to_owned() + &(0..200).map(line).collect::<String>()
}

fn init(text: &str, options: &CsvOptions<'_>) -> Result<TempDir, String> {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("given.csv");
    fs::write(&file, text).unwrap();
    let scaffold = Scaffold::csv("test", &file, options).map_err(|error| error.to_string())?;
    for (name, bytes) in scaffold.files {
        fs::write(directory.path().join(name), bytes).unwrap();
    }
    Ok(directory)
}

fn open(directory: &TempDir) -> Result<Protocol, String> {
    Protocol::open(directory.path(), &BenchmarkOptions::default())
        .map_err(|error| error.to_string())
}

fn edited(options: &CsvOptions<'_>, old: &str, new: &str) -> Result<Protocol, String> {
    let directory = init(&table(|row| row), options).unwrap();
    let path = directory.path().join(MANIFEST_FILE);
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old), "{old}");
    fs::write(path, text.replacen(old, new, 1)).unwrap();
    open(&directory)
}

fn protocol(text: &str, options: &CsvOptions<'_>) -> Protocol {
    open(&init(text, options).unwrap()).unwrap()
}

/// The rows that each episode fits, and those that it asks for.
fn rows(protocol: &Protocol, split: Split) -> Vec<[BTreeSet<usize>; 2]> {
    let Ok(Some(EpisodeSource::Ready(episodes))) = protocol.episode_source(split) else {
        panic!("a CSV file needs no jail");
    };
    let numbers = |y: &Vec<f64>| y.iter().map(|&y| y as usize).collect();
    episodes.iter().map(|e| [&e.fit_y, &e.query_y].map(numbers)).collect::<Vec<_>>()
}

fn train_rows(protocol: &Protocol) -> BTreeSet<usize> {
    let rows = protocol.custom().unwrap().rows().unwrap();
    rows.of(&[Split::Train]).into_iter().map(|row| rows.all.y[row] as usize).collect()
}

#[test]
fn no_row_is_both_fitted_and_asked_for_or_asked_for_by_two_splits() {
    for options in [GROUPED, TIMED, BOTH, ROWS] {
        let protocol = protocol(&table(|row| row), &options);
        let mut earlier = BTreeSet::new();
        for split in Split::ALL {
            let episodes = rows(&protocol, split);
            assert!(episodes.len() >= 4);
            for [fit, query] in &episodes {
                assert!(fit.is_disjoint(query) && earlier.is_disjoint(query));
            }
            earlier.extend(episodes.into_iter().flatten().flatten());
        }
    }
}

#[test]
fn held_out_rows_do_not_affect_train() {
    for options in [GROUPED, TIMED, BOTH, ROWS] {
        let before = protocol(&table(|row| row), &options);
        let train = train_rows(&before);
        let other = table(|row| if train.contains(&row) { row } else { 9_999 });
        let other = other.replace(",12,9999", ",500,9999");
        let after = protocol(&other, &options);
        let suites = |split| [&before, &after].map(|p| p.suite(split, None).unwrap());
        let ([train, same], [test, changed]) = (suites(Split::Train), suites(Split::Test));
        assert_eq!(train.episodes(), same.episodes());
        assert_ne!(test.episodes(), changed.episodes());
    }
}

#[test]
fn a_forecast_is_fitted_on_earlier_days_only() {
    for split in Split::ALL {
        for [fit, query] in rows(&protocol(&table(|row| row), &TIMED), split) {
            assert!(fit.last().unwrap() / 10 < query.first().unwrap() / 10);
        }
        for [fit, query] in rows(&protocol(&table(|row| row), &BOTH), split) {
            let first = query.first().unwrap();
            let own: Vec<_> = fit.iter().filter(|&row| row % 10 == first % 10).collect();
            assert!(own.len() == first / 10 && fit.len() > own.len());
            assert!(fit.last().unwrap() / 10 < first / 10);
        }
    }
}

#[test]
fn no_group_of_a_staggered_panel_shows_the_future() {
    // A row's target is its day.
    let days = (0..200).map(|row| (row % 10, row % 10 * 2 + row / 10));
    let lines: String = days.map(|(who, day)| format!("{who},{day},{day}\n")).collect();
    let protocol = protocol(&format!("who,day,y\n{lines}"), &BOTH);
    for split in Split::ALL {
        let episodes = rows(&protocol, split);
        assert!(episodes.len() >= 4);
        for [fit, query] in episodes {
            assert_eq!(fit.last().unwrap() + 1, *query.first().unwrap());
        }
    }
    let one_day = init("who,day,y\na,1,1\nb,1,2\nc,1,3\nd,1,4\n", &BOTH).unwrap_err();
    assert!(one_day.contains("no earlier rows"), "{one_day}");
}

#[test]
fn dates_are_split_as_their_days_are() {
    let numbered = rows(&protocol(&table(|row| row), &TIMED), Split::Test);
    for date in [
        "2024-02-DD",
        "2024-02-DDT09:30+01:00",
        "DD.02.2024",
        "2/DD/2024 9:30",
        "DD/02/2024",
        "DD Feb 2024",
        "202402DD",
        "2/DD/24 1:30 PM",
    ] {
        let day = |row: usize| date.replace("DD", &format!("{:02}", 1 + row / 10));
        let lines = (0..200).map(|row| format!("{},{row}\n", day(row)));
        let dated = protocol(&format!("day,y\n{}", lines.collect::<String>()), &TIMED);
        assert_eq!(rows(&dated, Split::Test), numbered, "{date}");
    }
    let unclear = init("day,y\n1/2/2024,1\n2/2/2024,2\n", &TIMED).unwrap_err();
    assert!(unclear.contains("the day or the month may come first"), "{unclear}");
}

#[test]
fn a_manifest_may_write_its_boundaries_as_the_column_does() {
    let lines = (0..200).map(|row| format!("202402{:02},{row}\n", 1 + row / 10));
    let directory = init(&format!("day,y\n{}", lines.collect::<String>()), &TIMED).unwrap();
    let before = rows(&open(&directory).unwrap(), Split::Test);
    let path = directory.path().join(MANIFEST_FILE);
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains("\"2024-02-17\""));
    fs::write(path, text.replace("\"2024-02-17\"", "20240217.0")).unwrap();
    assert_eq!(rows(&open(&directory).unwrap(), Split::Test), before);
}

#[test]
fn episodes_grow_with_the_data_and_a_thinned_forecast_keeps_the_latest_rows() {
    let lines = (0..10_000).map(|row| format!("{row},{row}\n"));
    let text = format!("day,y\n{}", lines.collect::<String>());
    let random = rows(&protocol(&text, &ROWS), Split::Validation);
    assert!(random.iter().all(|[fit, _]| fit.len() == 2_000 && *fit == random[0][0]));
    let [fit, _] = &rows(&protocol(&text, &TIMED), Split::Validation)[0];
    assert!(fit.len() == 1_000 && (5_500..6_000).all(|row| fit.contains(&row)));
    assert!(fit.first() < Some(&100));
}

#[test]
fn a_category_that_train_lacks_gets_no_coordinate() {
    let site = |row: usize| if row < 190 { ["Oslo", "Rome", "Bern"][row % 3] } else { "Kyiv" };
    let lines = (0..200).map(|row| format!("{row},{},{row}\n", site(row)));
    let protocol = protocol(&format!("day,site,y\n{}", lines.collect::<String>()), &TIMED);
    let context = protocol.context().unwrap();
    assert!(context.contains("x[3]: site=Rome") && !context.contains("Kyiv"), "{context}");
    assert_eq!(protocol.verification().dimensions, [4]);
}

#[test]
fn two_categories_that_train_lacks_are_refused_where_one_would_be_fitted_for_the_other() {
    let site = |row: usize| match row {
        198.. => ["Kyiv", "Lima"][row % 2],
        _ => ["Oslo", "Rome"][row % 2],
    };
    let lines = (0..200).map(|row| format!("{row},{},{row}\n", site(row)));
    let text = format!("day,site,y\n{}", lines.collect::<String>());
    let refusal = init(&text, &TIMED).unwrap_err();
    assert!(refusal.contains("Kyiv") && refusal.contains("one category"), "{refusal}");
    assert!(init(&text, &ROWS).is_ok() && init(&text.replace("Lima", "Kyiv"), &TIMED).is_ok());
}

#[test]
fn ten_thousand_columns_make_a_benchmark() {
    let line = |cell: &dyn Fn(usize) -> String| {
        (0..=10_000).map(cell).collect::<Vec<_>>().join(",") + "\n"
    };
    let rows = (0..10).map(|row| line(&|column| (row * column % 7).to_string()));
    let text = line(&|column| format!("c{column}")) + &rows.collect::<String>();
    assert_eq!(protocol(&text, &ROWS).verification().dimensions, [10_000]);
}

#[test]
fn invisible_characters_do_not_split_a_group() {
    let clean = table(|row| row).replace("\n3,", "\nAnn Lee,");
    let typed = clean.replacen("Ann Lee", "Ann\u{a0} Lee\0", 1).replace("who,", "WHO,");
    let [clean, typed] = [clean, typed].map(|text| protocol(&text, &GROUPED));
    for split in Split::ALL {
        assert_eq!(clean.groups(split), typed.groups(split));
        assert_eq!(rows(&clean, split), rows(&typed, split));
    }
}

#[test]
fn init_warns_of_a_subject_that_may_be_in_two_groups() {
    let summary = |name: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, table(|row| row) + name + ",1,1,1\n").unwrap();
        Scaffold::csv("test", file.path(), &GROUPED).unwrap().summary
    };
    assert!(!summary("30").contains("warning"));
    assert!(["03", "3.0"].map(summary).iter().all(|said| said.contains("1 group(s) differ")));
    assert!(summary("NaN").contains("a group is called NAN"));
}

#[test]
fn validation_may_be_new_episodes_of_the_train_groups() {
    let options = CsvOptions { validate_on_train: true, ..GROUPED };
    let protocol = protocol(&table(|row| row), &options);
    assert_eq!(protocol.groups(Split::Train), protocol.groups(Split::Validation));
    let train = rows(&protocol, Split::Train);
    for episode in rows(&protocol, Split::Validation) {
        assert!(!train.contains(&episode) && episode[1].is_subset(&train_rows(&protocol)));
    }
}

#[test]
fn only_an_edit_to_the_protocol_changes_the_digest() {
    let digest = |old, new| edited(&GROUPED, old, new).unwrap().id().protocol_digest.clone();
    let changed = [
        digest("", ""),
        digest("seed = 0", "seed = 1"),
        digest("\"crps\"\n", "\"nlpd\"\n"),
        digest("= 5.0", "= 6"),
        digest("rule = \"best_score\"", "rule = \"beats_baselines\""),
        digest("tuning_trials = 16", "tuning_trials = 17"),
        digest("\nversion = 1", "\nversion = 2"),
    ];
    assert_eq!(changed.iter().collect::<BTreeSet<_>>().len(), changed.len());
    assert_eq!(digest("licence = \"unspecified\"", "license = 'CC0' # ours"), changed[0]);
    assert_eq!(digest("= 5.0", "= 5"), changed[0]);
}

#[test]
fn a_bad_manifest_names_its_key_or_line() {
    for (options, old, new, expected) in [
        (GROUPED, "schema_version = 1", "schema_version = 2", "schema_version: must be the"),
        (GROUPED, "context.md", "data.csv", "context: \"data.csv\" has held-out rows"),
        (
            GROUPED,
            "[splits]",
            "[python]\nmodule = 'm.py'\nevaluator = 'E'\nfiles = ['data.csv']\n[splits]",
            "python.files: \"data.csv\" has held-out rows",
        ),
        (GROUPED, "seed = 0", "sead = 0", "unknown field `sead`"),
        (GROUPED, "name = \"test\"", "name = \"../x\"", "name: must be"),
        (GROUPED, "\"data.csv\"", "\"../data.csv\"", "data.file: \"../data.csv\" must be"),
        (GROUPED, "digest = \"sha256:", "digest = \"sha256:0", "data.csv: it has changed"),
        (GROUPED, "test = [", "test = [0, 1, 2, ", "is in two splits"),
        (GROUPED, "test = [", "test = [\"nobody\", ", "it has no group \"nobody\""),
        (GROUPED, "inputs = [", "inputs = [\"y\", ", "data.inputs: holds the target"),
        (GROUPED, "fit_rows = 128", "fit_rows = 1", "episodes.fit_rows: must be from 2"),
        (GROUPED, "= 5.0", "= nan", "failure_penalty: must be finite"),
        (TIMED, "test_from = 16.0", "test_from = 20", "test would get 0 row(s)"),
        (TIMED, "test_from = 16.0", "test_from = 2024-01-01", "all dates or all numbers"),
        (ROWS, "test_share = 0.2", "test_share = 0.9", "train would get 0 row(s)"),
    ] {
        let problem = edited(&options, old, new).err().unwrap();
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn an_error_in_data_names_the_cell_and_the_fix() {
    let good = table(|row| row);
    let named = "who,day,site,y\n".to_owned() + "1,1,Oslo,1\n2,2,Rome,2\n3,3,Bern,3\n4,4,Kyiv,4\n";
    for (text, options, expected) in [
        (named, GROUPED, r#"line 2, column 3 ("site"): the column holds text"#),
        (
            "who,on,y\na,2024-01-31,1\n".into(),
            GROUPED,
            "name it with --time, or name the others with --inputs",
        ),
        ("who,x,y\na,1,2\nb,2,3\nc,3,4\n".into(), ROWS, "split by it with --group"),
        ("x,y,notes\n1,2,\n2,3,seen\n".into(), ROWS, "name the column to predict with --target"),
        ("x,y\n1,\n2,\n".into(), ROWS, "the column is empty"),
        (good.replace("\n1,0,7,", "\n1,3/4/24,7,"), TIMED, r#""3/4/24" is not a"#),
        (
            good.replace("\n1,0,7,", "\n1,0,1e200,"),
            ROWS,
            "line 3, column 3 (\"dose\"): the number is too large",
        ),
        ("who,x,y\na,1,2\nb,2,3\nc,3,4\n".into(), GROUPED, "has 3 group(s), and it takes 4"),
        ("day,y\n1,2\n2,3\n".into(), TIMED, "has 2 different time(s)"),
        ("x,y\n1,2\n2,3\n".into(), ROWS, "train would get 1 row(s)"),
        ("1,2\n2,3\n".into(), ROWS, "it has no header"),
        ("day,y\nMon,2\nTue,3\n".into(), TIMED, "write times as numbers, or as dates"),
    ] {
        let problem = init(&text, &options).unwrap_err();
        assert!(problem.contains(expected), "{problem}");
    }
}
