//! Arrays on the wire: nested lists, or base64 with `dtype`, `shape` and `encoding`.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::Result;
use crate::json::Value;
use crate::{InputError, Points};

/// More axes than any contract needs. It also keeps messages that show a shape short.
const MAX_AXES: usize = 8;
/// Less than this is not worth an entry of its own in the transcript.
const MIN_ATTACHED_BYTES: usize = 1 << 10;

/// A rectangular array of finite numbers that is not empty. A scalar has no axes.
#[derive(Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    /// Row-major.
    pub values: Vec<f64>,
}

impl Array {
    /// numpy's `asarray(value, float64)`. It allocates for the data present, not for the claimed
    /// shape.
    pub fn read(value: &Value) -> Result<Self> {
        match value {
            Value::Object(_) => Self::from_base64(value),
            _ => Self::from_lists(value),
        }
    }

    fn from_lists(value: &Value) -> Result<Self> {
        let mut shape = Vec::new();
        let mut first = Some(value);
        while let Some(Value::Array(items)) = first {
            shape.push(items.len());
            first = items.first();
        }
        check_shape(&shape)?;
        let mut values = Vec::new();
        flatten(value, &shape, &mut values)?;
        Ok(Self { shape, values })
    }

    fn from_base64(value: &Value) -> Result<Self> {
        value.required("encoding", |encoding| encoding.keyword("base64"))?;
        value.required("dtype", |dtype| dtype.keyword("float64"))?;
        let shape = value.required("shape", read_shape)?;
        let bytes = value.required("data", |data| match data {
            Value::Bytes(bytes) => Ok(Cow::from(&bytes[..])),
            _ => {
                let decoded = BASE64_STANDARD.decode(data.text()?).map(Cow::from);
                decoded.map_err(|error| InputError::new(format!("is not base64: {error}")))
            }
        })?;

        let expected = shape.iter().try_fold(size_of::<f64>(), |size, &n| size.checked_mul(n));
        if expected != Some(bytes.len()) {
            let found = bytes.len();
            return Err(InputError::new(format!("{found} bytes do not make the shape {shape:?}")));
        }
        let values = from_bytes(&bytes);
        match values.iter().position(|value| !value.is_finite()) {
            Some(position) => Err(locate(
                Value::Float(values[position]).mismatch("a finite number"),
                position,
                &shape,
            )),
            None => Ok(Self { shape, values }),
        }
    }

    /// The rows of a matrix. `rows` and `columns` are what its shape must be, where they are given.
    pub fn into_rows(self, rows: Option<usize>, columns: Option<usize>) -> Result<Points> {
        let width = matrix_width(&self.shape, rows, columns)?;
        Ok(Points::new(width, self.values))
    }

    /// The numbers of an array of any shape, of which there must be `count`.
    pub fn into_flat(self, count: usize) -> Result<Vec<f64>> {
        match self.values.len() {
            found if found == count => Ok(self.values),
            found => Err(InputError::new(format!("must have length {count}, not {found}"))),
        }
    }
}

/// Points in the base64 form, one to a row.
pub fn encode(points: &Points) -> serde_json::Value {
    form(points, BASE64_STANDARD.encode(to_bytes(points.values())).into())
}

/// The same for the wire, where all but a few points go as the frame's one attachment.
pub fn attach(points: &Points) -> (serde_json::Value, Option<Vec<u8>>) {
    if size_of_val(points.values()) < MIN_ATTACHED_BYTES {
        return (encode(points), None);
    }
    (form(points, json!({"$attachment": 0})), Some(to_bytes(points.values())))
}

fn form(points: &Points, data: serde_json::Value) -> serde_json::Value {
    json!({
        "dtype": "float64",
        "shape": [points.count(), points.dimension()],
        "encoding": "base64",
        "data": data,
    })
}

pub fn read_shape(value: &Value) -> Result<Vec<usize>> {
    let shape = value.each(axis_length)?;
    check_shape(&shape).map(|()| shape)
}

/// The second axis of a matrix's `shape`, which must match `rows` and `columns` where given.
pub fn matrix_width(shape: &[usize], rows: Option<usize>, columns: Option<usize>) -> Result<usize> {
    match *shape {
        [n, d] if rows.unwrap_or(n) == n && columns.unwrap_or(d) == d => Ok(d),
        _ => {
            let axis = |n: Option<usize>| n.map_or("any".to_owned(), |n| n.to_string());
            let (rows, columns) = (axis(rows), axis(columns));
            Err(InputError::new(format!("must have the shape [{rows}, {columns}], not {shape:?}")))
        }
    }
}

fn check_shape(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_AXES {
        Err(InputError::new(format!("has more than {MAX_AXES} axes")))
    } else if shape.contains(&0) {
        Err(InputError::new("is empty; give it at least one number"))
    } else {
        Ok(())
    }
}

fn flatten(value: &Value, shape: &[usize], values: &mut Vec<f64>) -> Result<()> {
    let Some((&length, inner)) = shape.split_first() else {
        values.push(value.float()?);
        return Ok(());
    };
    match value.list()?.len() {
        found if found == length => value.each(|item| flatten(item, inner, values)).map(drop),
        found => {
            Err(InputError::new(format!("must have length {length} like the first, not {found}")))
        }
    }
}

fn axis_length(value: &Value) -> Result<usize> {
    let length = match value {
        Value::Int(digits) => digits.parse().ok(),
        _ => None,
    };
    length.ok_or_else(|| value.mismatch("the length of an axis"))
}

/// Adds to an error the indices of the element at the row-major `position`.
fn locate(mut problem: InputError, mut position: usize, shape: &[usize]) -> InputError {
    for length in shape.iter().rev() {
        problem = problem.at_index(position % length);
        position /= length;
    }
    problem
}

/// As little-endian doubles.
pub fn to_bytes(numbers: &[f64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// The inverse of [`to_bytes`]. An incomplete last number is dropped.
pub fn from_bytes(bytes: &[u8]) -> Vec<f64> {
    let (numbers, _) = bytes.as_chunks();
    numbers.iter().copied().map(f64::from_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(value: &serde_json::Value) -> Result<Array, String> {
        let value = crate::json::parse(&value.to_string()).unwrap();
        Array::read(&value).map_err(|problem| problem.to_string())
    }

    fn two_by_two(key: &str, value: serde_json::Value) -> serde_json::Value {
        let mut array = encode(&Points::new(2, vec![1.0; 4]));
        array[key] = value;
        array
    }

    #[test]
    fn lists_convert_as_in_numpy() {
        let array = read(&json!([[1, "2.5"], [true, -4.0]])).unwrap();
        assert_eq!((array.shape, array.values), (vec![2, 2], vec![1.0, 2.5, 1.0, -4.0]));
    }

    #[test]
    fn an_error_names_the_element() {
        let with_last = |last| encode(&Points::new(3, vec![0.0, 0.0, 0.0, 0.0, 0.0, last]));
        for (array, expected) in [
            (with_last(f64::NAN), "[1][2]: must be a finite number, not NaN"),
            (with_last(f64::INFINITY), "[1][2]: must be a finite number, not Infinity"),
            (json!([[1, "nan"]]), "[0][1]: must be a finite number, not \"nan\""),
            (json!([[1, 2], [3]]), "[1]: must have length 2 like the first, not 1"),
            (json!([1, [2]]), "[1]: must be a finite number, not a list"),
            (json!([[]]), "is empty"),
            (two_by_two("shape", json!([0, u64::MAX])), "shape: is empty"),
            // In wrapping arithmetic this is 32 bytes.
            (two_by_two("shape", json!([(1_u64 << 61) + 4])), "32 bytes do not make"),
            (two_by_two("shape", json!([-2, -2])), "shape[0]: must be the length"),
            (two_by_two("shape", json!(vec![1; 1000])), "shape: has more than 8 axes"),
            (two_by_two("dtype", json!("object")), "dtype: must be float64"),
            (two_by_two("data", json!("!")), "data: is not base64"),
        ] {
            let problem = read(&array).unwrap_err();
            assert!(problem.starts_with(expected), "{problem}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn both_forms_carry_every_bit(
            rows in prop::collection::vec(any::<[f64; 3]>(), 1..5),
        ) {
            let bits = |values: &[f64]| values.iter().map(|v| v.to_bits()).collect::<Vec<_>>();
            let points = Points::new(3, rows.concat());
            for form in [encode(&points), json!(rows)] {
                let array = read(&form).unwrap();
                prop_assert_eq!(array.shape, [rows.len(), 3]);
                prop_assert_eq!(bits(&array.values), bits(points.values()));
            }
        }

        #[test]
        fn the_shape_must_match_the_data(
            shape in prop::collection::vec(prop_oneof![4 => 0..5_u64, 1 => any::<u64>()], 0..4),
        ) {
            let size = shape.iter().fold(1, |size: u64, &length| size.saturating_mul(length));
            prop_assert_eq!(read(&two_by_two("shape", json!(shape))).is_ok(), size == 4);
        }
    }
}
