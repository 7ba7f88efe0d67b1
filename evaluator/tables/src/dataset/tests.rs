use proptest::prelude::*;

use super::*;

fn expected() -> Dataset {
    Dataset::new(Points::new(2, vec![0.5, -2.0, 1.25, 3.0]), vec![10.0, 1234.5])
}

fn numbers(dataset: Dataset) -> Dataset {
    Dataset::new(dataset.x, dataset.y)
}

#[test]
fn every_file_format_gives_the_same_dataset() {
    for text in [
        r#"{"x": [[0.5, -2], ["1.25", 3]], "y": [10, 1234.5], "note": null}"#,
        "0.5,-2,10\n1.25,3,1234.5",
        "a,b,y\r\n0.5,-2,10\r\n1.25,3,1234.5\r\n",
        "a,b,y\r0.5,-2,10\r1.25,3,1234.5\r",
        "a\tb\ty\n.5\t\u{2212}2\t1E1\n1.25\t+3\t1234.5\n",
        "sep=;\na;b;y, ppm\n0,5;-2;10\n1,250;3;1234,5\n",
        "\"a\",\"b\",\"y\"\n\"0,5\",\"-2\",\"10\"\n\"1,25\",\"3\",\"1234,5\"\n",
        ",Results of 2024,,,\n,,,,\n,a, b ,y,\n,0.5, -2 ,10,\n\n,1.25,3,1234.5,\n,,,,\n",
    ] {
        assert_eq!(Dataset::parse(text, None).map(numbers), Ok(expected()), "{text}");
    }
}

#[test]
fn the_target_can_be_any_named_column() {
    for text in ["y,a,b\n10,0.5,-2\n1234.5,1.25,3", "0,y,1\n0.5,10,-2\n1.25,1234.5,3"] {
        let dataset = Dataset::parse(text, Some("y")).unwrap();
        assert_eq!(dataset.target.as_deref(), Some("y"));
        assert_eq!(numbers(dataset), expected(), "{text}");
    }
}

#[test]
fn an_error_names_the_line_or_key() {
    for (text, target, expected) in [
        ("", None, "it has no rows"),
        ("x,y\n", None, "it has no rows"),
        ("1 2\n3 4\n", None, "line 1: there is only one column"),
        ("x,y\r\n\r\n\r\n1,2\r\n\r\n3,NA", None, r#"line 6, column 2 ("y"): "NA" is not a finite"#),
        ("1,2\r3,inf\r", None, r#"line 2, column 2: "inf" is not a finite"#),
        ("1,2\n3\n", None, "line 2, column 2: the value is missing"),
        ("x,y\n1,2\n3,4,5\n", None, r#"line 3, column 3: "5" lies beyond"#),
        // A first row that cannot be read must not pass for a header or a comment.
        ("#N/A,2\n3,4\n", None, "line 1, column 1: "),
        ("5%,$6\n3,4\n", None, "line 1, column 1: "),
        (",x,y\n0,1,2\n", None, "line 1, column 1: the column has no name"),
        ("x;y\n1;1,234\n", None, r#"line 2, column 2 ("y"): the comma in "1,234""#),
        ("x;y\n1,5;1.234\n", None, r#"line 2, column 1 ("x"): the comma in "1,5""#),
        ("x,y\n1,2\n", Some("z"), r#"line 1: no column is named "z"; choose from "x", "y""#),
        ("y,y\n1,2\n", Some("y"), "line 1: two columns are named"),
        ("1,2\n", Some("y"), "no header names a column"),
        ("1,1e300\n", None, "the target 1e300 is too large"),
        (r#"{"x": [[1]], "y": [1]}"#, Some("y"), "in a JSON file the target is"),
        (r#"{"x": [1, 2], "y": [1, 2]}"#, None, "x: must be a list of rows"),
        (r#"{"x": [[1], [NaN]], "y": [1, 2]}"#, None, "x[1][0]: must be a finite number"),
        (r#"{"x": [[1], [2]], "y": [1]}"#, None, "y: has length 1, but x has 2 rows"),
        (r#"{"x": [[1]]}"#, None, "y: is missing"),
        ("{\"x\": [[1]],\n\"y\": [1],}", None, "line 2, column 10: trailing comma"),
    ] {
        let problem = Dataset::parse(text, target).unwrap_err().to_string();
        assert!(problem.starts_with(expected), "{text:?}: {problem}");
    }
}

#[test]
fn the_limit_on_rows_is_exact() {
    let table = |rows| Dataset::parse(&format!("x,y\n{}", "1,2\n".repeat(rows)), None);
    assert_eq!(table(5_000).unwrap().y.len(), 5_000);
    assert_eq!(table(5_001), Err(too_many_rows()));
    assert_eq!(table(50_000), Err(too_many_rows()));
}

proptest! {
    #![proptest_config(parlatory_evaluator_base::seeded!())]

    #[test]
    fn numbers_survive_any_layout(
        rows in prop::collection::vec([-1e9..1e9, -1e-9..1e-9, -1.0..1.0_f64], 1..6),
        delimiter in "[,;\t]",
        newline in "\n|\r\n|\r|\n\n",
        header in any::<bool>(),
    ) {
        let mut lines: Vec<_> = rows.iter().map(|row| row.map(|v| format!("{v:?}"))).collect();
        if header {
            lines.insert(0, ["a", "b", "y"].map(str::to_owned));
        }
        let text: String = lines.iter().map(|line| line.join(&delimiter) + &newline).collect();

        let dataset = Dataset::parse(&text, None).unwrap();
        for (index, row) in rows.iter().enumerate() {
            prop_assert_eq!((dataset.x.point(index), dataset.y[index]), (&row[..2], row[2]));
        }
        let sent = serde_json::to_string(&dataset).unwrap();
        prop_assert_eq!(serde_json::from_str::<Dataset>(&sent).unwrap(), numbers(dataset));
    }

    #[test]
    fn any_text_is_refused_or_a_whole_dataset(
        text in r#"([0-9]{1,2}[,;\n]|[-.e"é \t\r\n,;]){0,12}"#,
    ) {
        if let Ok(dataset) = Dataset::parse(&text, None) {
            prop_assert_eq!(dataset.x.count(), dataset.y.len());
            prop_assert!(dataset.x.values().iter().chain(&dataset.y).all(|v| v.is_finite()));
        }
    }
}
