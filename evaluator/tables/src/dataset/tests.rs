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
        "# made by \"logger, v2\n#site: x, y, z\na,b,y\n0.5,-2,10\n# paused\n1.25,3,1234.5\n",
        "# a b y\n0.5 -2 10\n1.25 3 1234.5\n",
        "   a   \"b 2\"       y\n 0.5      -2      10\n1.25       3  1234.5\n",
        "a,b,y\nkg,%,m/s\n0.5,-2,10\n1.25,3,1234.5",
        "450,550,y\n0.5,-2,10\n1.25,3,1234.5",
        "a;b;y\n0,5;-2;10\n1,250;3;1.234,5\n",
        "a;b;y\n0,5;-2;10\n1,250;3;1\u{a0}234,5\n",
        "a,b,y\n0.5,-2,10\n1.25,3,\"1,234.5\"\n",
        // The index of pandas, of R's write.csv and write.table, and of a person.
        ",a,b,y\n7,0.5,-2,10\n3,1.25,3,1234.5",
        ",0,1,2\n0,0.5,-2,10\n1,1.25,3,1234.5",
        "Unnamed: 0,a,b,y\n0,0.5,-2,10\n1,1.25,3,1234.5",
        "\"\",\"a\",\"b\",\"y\"\n\"1\",0.5,-2,10\n\"2\",1.25,3,1234.5",
        "\"a\" \"b\" \"y\"\n\"1\" 0.5 -2 10\n\"2\" 1.25 3 1234.5",
        "\"a\",\"b\",\"y\"\n\"1\",0.5,-2,10\n\"2\",1.25,3,1234.5",
        "ID,a,b,y\n1,0.5,-2,10\n2,1.25,3,1234.5",
    ] {
        assert_eq!(Dataset::parse(text, None).map(numbers), Ok(expected()), "{text}");
    }
}

#[test]
fn the_target_can_be_any_named_column() {
    for text in ["y,a,b\n10,0.5,-2\n1234.5,1.25,3", "0,y,1\n0.5,10,-2\n1.25,1234.5,3"] {
        let dataset = Dataset::parse(text, Some("y")).unwrap();
        assert_eq!(dataset.source.as_ref().unwrap().target, "y");
        assert_eq!(numbers(dataset), expected(), "{text}");
    }
}

#[test]
fn incomplete_rows_are_dropped_and_counted() {
    let text = "a,b,y\n1,,2\n0.5,-2,10\nNA,1,2\n1,2,NaN\n1,2\n1.25,3,1234.5\n";
    let dataset = Dataset::parse(text, None).unwrap();
    let note =
        r#"4 of 6 rows are dropped for a missing value, the first at line 2, column 2 ("b")"#;
    assert_eq!(dataset.source.as_ref().unwrap().notes, [note]);
    assert_eq!(numbers(dataset), expected());
}

#[test]
fn categories_booleans_and_dates_become_coordinates() {
    let rows = "Oslo,f,True,1970-01-03,1\nRome,m,FALSE,1970-01-02,2\nBern,f,true,1970-01-01,3\n";
    let dataset = Dataset::parse(&format!("site,sex,ill,on,y\n{rows}{rows}"), None).unwrap();
    assert_eq!(dataset.x.point(0), [0.0, 1.0, 0.0, 0.0, 1.0, 2.0]);
    assert_eq!(dataset.x.point(1), [0.0, 0.0, 1.0, 1.0, 0.0, 1.0]);
}

#[test]
fn a_category_that_may_be_misspelt_is_pointed_out() {
    let notes = |last| {
        let text = format!("site,y\n{}{last},3\n", "Oslo,1\nRome,2\n".repeat(3));
        Dataset::parse(&text, None).unwrap().source.unwrap().notes.concat()
    };
    assert_eq!(notes("Oslo"), "");
    assert!(["OSLO", "Oslo."].map(notes).iter().all(|note| note.contains("at line 8, column 1")));
}

#[test]
fn rows_of_totals_are_skipped_and_a_category_of_that_name_is_not() {
    let parse = |foot| {
        let text = format!("site,x,y\n{}{foot}\n", "a,1,2.5\nb,3,4.5\n".repeat(4));
        Dataset::parse(&text, None).map(|it| it.y.len()).map_err(|it| it.to_string())
    };
    for foot in ["Total,16,28", "Grand total:,,28", "合計,16,28", "Mean,2,3.5\nSD,1,1"] {
        assert_eq!(parse(foot), Ok(8), "{foot}");
    }
    for foot in ["Total,2,3", "Average,3,3", "a,16,5"] {
        assert_eq!(parse(foot), Ok(9), "{foot}");
    }
    assert!(parse("Total,50,90").unwrap_err().contains("may be a row of totals"));
}

#[test]
fn subtotals_are_skipped_below_or_above_their_rows() {
    let parse = |rows: String| {
        let dataset = Dataset::parse(&format!("site,kind,x,y\n{rows}"), None);
        dataset.map(|it| it.y.len()).map_err(|it| it.to_string())
    };
    let block = "a,p,1,2.5\na,q,3,4.5\n";
    for sum in ["a,Subtotal,4,7\n", "a Total,,4,7\n", "a,total,2020,7\n"] {
        assert_eq!(parse([block, sum].concat().repeat(3)), Ok(6), "{sum}");
        assert_eq!(parse([block, sum].concat().repeat(3) + "Grand Total,,12,21"), Ok(6), "{sum}");
        assert_eq!(parse([sum, block].concat().repeat(3)), Ok(6), "{sum}");
    }
    assert_eq!(parse(format!("Total,,12,21\n{}", block.repeat(3))), Ok(6));
    assert_eq!(parse([block, "a,Total,2,3\n"].concat().repeat(3)), Ok(9));
    let one_wrong = [block, "a,Total,4,7\n"].concat().repeat(3) + block + "a,Total,5,9\n" + block;
    assert!(parse(one_wrong).unwrap_err().starts_with("line 13: this may be a subtotal"));
}

#[test]
fn codes_and_open_ranges_are_categories() {
    for rows in ["#1,1\n#2,2\nB3,3\n", "<18,1\n18-64,2\n65+,3\n"] {
        let dataset = Dataset::parse(&format!("kind,y\n{rows}{rows}"), None).unwrap();
        assert_eq!((dataset.x.dimension(), dataset.y.len()), (3, 6), "{rows}");
    }
}

#[test]
fn a_column_that_counts_is_an_input_unless_it_is_named_like_an_index() {
    let dimension = |header| {
        Dataset::parse(&format!("{header}\n1,7,2\n2,5,3\n3,6,1\n"), None).unwrap().x.dimension()
    };
    assert_eq!(["day,a,y", "x,a,y", "X,a,y", "sample_id,a,y"].map(dimension), [2, 2, 1, 1]);
}

#[test]
fn a_header_of_numbers_is_read_once_the_target_is_named() {
    let rows = "0.5,0.25,1.5\n2.5,0.75,0.5\n1.5,2.25,3.5\n";
    for header in ["2019,2020,2021", "0,1,2", "400.5,410.5,420.5"] {
        let text = format!("{header}\n{rows}");
        let problem = Dataset::parse(&text, None).unwrap_err().to_string();
        assert!(problem.starts_with("line 1: these numbers may be the names"), "{problem}");
        assert_eq!(Dataset::parse(&text, header.rsplit(',').next()).unwrap().y.len(), 3);
    }
    assert_eq!(Dataset::parse(&format!("0,0,1\n{rows}"), None).unwrap().y.len(), 4);
}

#[test]
fn a_very_wide_line_is_refused_before_it_is_read() {
    for text in [",".repeat(200_000), format!("{}\"\n\"", ",".repeat(60_000)).repeat(2)] {
        let problem = Dataset::parse(&text, None).unwrap_err().to_string();
        assert!(problem.contains("more than 100000 columns"), "{problem}");
    }
}

#[test]
fn an_error_names_the_line_or_key() {
    for (text, target, expected) in [
        ("", None, "it has no rows"),
        ("x,y\n", None, "it has no rows"),
        ("1\n3\n", None, "line 1: there is only one column"),
        ("x,y\r\n\r\n\r\n1,2\r\n\r\n3,<5", None, r#"line 6, column 2 ("y"): "<5" is not a finite"#),
        ("1,2\r3,inf\r", None, r#"line 2, column 2: "inf" is not a finite"#),
        ("x,y\n1,\n,2\n", None, r#"line 2, column 2 ("y"): every row lacks a value"#),
        ("x z y\n1 2 3\n4 5\n", None, "line 3: it has fewer cells than line 1"),
        ("x,y\n1,\"2\n3,4\n", None, "line 2: a quote opens here and is not closed"),
        ("x,y\n1,2\n\"3,4\n\"5\",6\n", None, "line 3: a quote opens here and is not closed"),
        ("x,y\n1,2,5\n2,3,5\n", None, r#"line 2, column 3: "5" lies beyond"#),
        ("x,y\n1,1\n2,2\nten,3\n", None, r#"line 4, column 1 ("x"): "ten" is not a finite"#),
        ("x,y\na,1\nb,2\nc,3\n", None, r#"line 2, column 1 ("x"): the column holds text"#),
        ("x,y\n1,2\n3,4,5\n", None, r#"line 3, column 3: "5" lies beyond"#),
        // A first row that cannot be read must not pass for a header or a comment.
        ("5%,$6\n3,4\n", None, "line 1, column 1: "),
        ("x,,y\n0,1,2\n", None, "line 1: column 2 has no name"),
        ("x;y\n1;1,234\n", None, r#"line 2, column 2 ("y"): the comma in "1,234""#),
        ("x;y\n1,5;1.25\n", None, r#"line 2, column 1 ("x"): the comma in "1,5""#),
        ("x;y\n1;990\n2;1.050\n", None, r#"line 3, column 2 ("y"): the point in "1.050""#),
        ("x\ty\n1\t990\n2\t1.050\n", None, r#"line 3, column 2 ("y"): the point in "1.050""#),
        ("x,y\n1,2\n", Some("z"), r#"line 1: no column is named "z"; choose from "x", "y""#),
        ("y,y\n1,2\n", Some("y"), "line 1: two columns are named"),
        ("1,2\n", Some("y"), "no header names a column"),
        ("1,1e300\n", None, "line 1, column 2: the number is too large"),
        (r#"{"x": [[1]], "y": [1e300]}"#, None, "the target 1e300 is too large"),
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
