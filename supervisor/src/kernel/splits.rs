//! `parlatory kernel splits`

use std::io;
use std::path::PathBuf;

use clap::Args;
use parlatory_benchmarks::Split;
use parlatory_benchmarks::custom::CustomBenchmark;
use parlatory_tables::{label, time, write_csv};
use serde_json::{Map, Value};

use super::inputs;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct Arguments {
    /// The directory of your own benchmark
    #[arg(value_name = "DIR", required_unless_present = "benchmark")]
    directory: Option<PathBuf>,
    /// The same, as the other commands take it
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    benchmark: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let directory = arguments.directory.as_ref().or(arguments.benchmark.as_ref());
    let protocol = inputs::open(directory.expect("clap requires one"), None)?;
    let rows = protocol.custom().and_then(CustomBenchmark::rows).ok_or_else(|| {
        Failure::usage(
            "this benchmark has no CSV file; its manifest lists the groups of each split",
        )
    })?;
    let of_split = |split: Split| {
        rows.of(&[split])
            .into_iter()
            .map(move |row| (rows.places[row], split.to_string(), Some(row)))
    };
    let dropped = rows.dropped.iter().map(|&place| (place, "dropped".to_owned(), None));
    let mut all: Vec<_> = Split::ALL.into_iter().flat_map(of_split).chain(dropped).collect();
    all.sort();

    let (has_groups, has_times) = (rows.columns.group.is_some(), rows.columns.time.is_some());
    let time = |row: usize| match rows.encoding.time_format() {
        Some(_) => Value::from(time::written(rows.all.times[row])),
        None => Value::from(rows.all.times[row]),
    };
    let mut names = vec!["row", "line", "split"];
    names.extend(has_groups.then_some("group").into_iter().chain(has_times.then_some("time")));
    let mut cells = all.into_iter().map(|(place, split, row)| {
        let mut cells = vec![Value::from(place.row), place.line.into(), split.into()];
        cells.extend(has_groups.then(|| row.map(|row| rows.all.groups[row].clone()).into()));
        cells.extend(has_times.then(|| row.map(time).into()));
        cells
    });
    if common.json {
        let keys = || names.iter().map(|&name| name.to_owned());
        cells.try_for_each(|cells| text::print_json(&keys().zip(cells).collect::<Map<_, _>>()))?;
    } else {
        let plain = |cell: Value| match cell {
            Value::Null => String::new(),
            Value::String(text) => label(&text),
            number => number.to_string(),
        };
        write_csv(
            io::stdout().lock(),
            &names,
            cells.map(|it| it.into_iter().map(plain).collect()),
        )?;
    }
    Ok(Status::Completed)
}
