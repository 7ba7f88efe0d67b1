//! A bundle in its jail: what the adapter is asked, and how its replies are read.

use std::collections::HashSet;

use nalgebra::DMatrix;
use parlatory_evaluator_base::array::{self, Array};
use parlatory_evaluator_base::json::{self, Value};
use parlatory_evaluator_base::{Bundle, Contract, InputError, Points, limits, places};
use parlatory_gp::kernel::{self, Kernel};
use parlatory_gp::matrix::submatrix;
use serde_json::json;

use crate::gram::{self, in_result};
use crate::{Abort, Client, Failure};

/// The most numbers in one reply: 16 MiB, well within a frame.
const CHUNK_NUMBERS: usize = 1 << 21;

/// The prefix of the adapter's errors, which is removed from messages.
const ERROR_PREFIX: &str = "BundleError: ";

pub struct Candidate<'a> {
    client: Client,
    bundle: &'a Bundle,
    /// The keys that did nothing in the last tree.
    unread_in_tree: Vec<String>,
}

impl<'a> Candidate<'a> {
    pub fn new(client: Client, bundle: &'a Bundle) -> Self {
        Self { client, bundle, unread_in_tree: Vec::new() }
    }

    pub fn contract(&self) -> Contract {
        self.bundle.contract
    }

    /// Starts an episode, in a process that has run none of the bundle's code.
    pub fn reset(&mut self) -> Result<(), Abort> {
        self.client.reset()
    }

    /// The source rules that the bundle breaks. Call it right after a reset, before the bundle's
    /// code can forge the reply.
    pub fn violations(&mut self) -> Result<Vec<String>, Abort> {
        let contract = self.contract();
        let request = json!({
            "op": "check_source",
            "function": contract.function(),
            "argument": contract.argument(),
            "certified": contract != Contract::Unverified,
        });
        self.strings(&request).or_else(|failure| Ok(vec![failure.into_message()?]))
    }

    /// The parameters that nothing has read in this episode, and the unused keys of a base kernel
    /// or a tree. The candidate reports them, so they are good for a warning only.
    pub fn unread_parameters(&mut self) -> Result<Vec<String>, Abort> {
        let read: HashSet<_> = match self.strings(&json!({"op": "parameters_read"})) {
            Ok(read) => read.into_iter().collect(),
            Err(failure) => return failure.into_message().map(|_| Vec::new()),
        };
        let ours = self.contract().parameters();
        let unread = |key: &&str| !ours.contains(key) && !read.contains(*key);
        let keys = self.bundle.parameters.keys();
        let mut unread: Vec<_> = keys.filter(unread).map(str::to_owned).collect();
        // The bundle may keep settings of its own in a node that it reads.
        for &name in ours.iter().filter(|&&name| !read.contains(name)) {
            let node = self.bundle.parameters.get(name);
            let keys = node.into_iter().flat_map(kernel::unread_in_base);
            unread.extend(keys.map(|key| format!("{name}.{key}")));
        }
        unread.append(&mut self.unread_in_tree);
        Ok(unread)
    }

    /// The matrix on `x`, in the current episode.
    pub fn gram(&mut self, x: &Points) -> Result<DMatrix<f64>, Failure> {
        self.gram_in_order(x, &(0..x.count()).collect::<Vec<_>>())
    }

    /// The same matrix, though the candidate gets the rows in `order`.
    pub fn gram_in_order(&mut self, x: &Points, order: &[usize]) -> Result<DMatrix<f64>, Failure> {
        if self.contract() != Contract::Unverified {
            return self.with_kernel(x, order, |kernel| kernel.gram(x.count()));
        }
        let shuffled = self.rows(&x.select(order), Some(x.count()))?.into_row_matrix();
        Ok(submatrix(&shuffled, &places(order)))
    }

    /// Calls `build` with the kernel on `x`, for any contract except `unverified`. The candidate
    /// gets the rows in `order`, and only what its contract needs.
    pub(crate) fn with_kernel<T>(
        &mut self,
        x: &Points,
        order: &[usize],
        build: impl FnOnce(&Kernel) -> Result<T, InputError>,
    ) -> Result<T, Failure> {
        let op = self.contract().function();
        match self.contract() {
            Contract::Closure => {
                let tree = self.call(&json!({"op": op, "max_nodes": limits::TREE_NODES}))?;
                gram::of_tree(self.bundle, x, &tree).inspect(|_| {
                    self.unread_in_tree.clear();
                    kernel::unread_in_tree(&tree, "closure_tree()", &mut self.unread_in_tree);
                })
            }
            Contract::Spectral => {
                let spectrum = self.call(&json!({"op": op, "input_dimension": x.dimension()}))?;
                gram::of_spectrum(self.bundle, x, &spectrum)
            }
            _ => {
                let rows = self.rows_in_batches(x, order)?.restore(order);
                gram::of_rows(self.bundle, x, rows)
            }
        }
        .and_then(|kernel| build(&kernel).map_err(in_result(self.bundle)))
        .map_err(Failure::candidate)
    }

    /// [`Self::rows`] for the points at `order`, in calls that each keep within the limits of one.
    fn rows_in_batches(&mut self, x: &Points, order: &[usize]) -> Result<Points, Failure> {
        let (mut width, mut values) = (None, Vec::new());
        for batch in order.chunks(batch_rows(x)) {
            let rows = self.rows(&x.select(batch), width)?;
            check_width(rows.dimension(), limits::KERNEL_NUMBERS / x.count())
                .map_err(|problem| Failure::candidate(in_result(self.bundle)(problem)))?;
            width = Some(rows.dimension());
            values.extend(rows.values());
        }
        Ok(Points::new(width.expect("there is a point"), values))
    }

    /// One row of numbers for each point of `x`, of `width` if that is given.
    fn rows(&mut self, x: &Points, width: Option<usize>) -> Result<Points, Failure> {
        let bundle = self.bundle;
        let count = x.count();
        let refuse = |problem| Failure::candidate(in_result(bundle)(problem));
        let max_width = limits::FEATURE_WIDTH.min(limits::KERNEL_NUMBERS / count);
        let (form, attached) = array::attach(x);
        let request = json!({
            "op": self.contract().function(),
            "x": form,
            "max_width": max_width,
            "max_numbers": CHUNK_NUMBERS,
        });
        let reply = self.call_with(&request, attached.as_deref())?;
        let read = |reply: &Value, count, width| {
            let rows = Array::read(reply).and_then(|rows| rows.into_rows(Some(count), width));
            rows.map_err(refuse)
        };
        let Some(held) = reply.get("held") else {
            let rows = read(&reply, count, width)?;
            check_width(rows.dimension(), max_width).map_err(refuse)?;
            return Ok(rows);
        };

        let shape = array::read_shape(held).map_err(refuse)?;
        let width = array::matrix_width(&shape, Some(count), width).map_err(refuse)?;
        check_width(width, max_width).map_err(refuse)?;
        let step = CHUNK_NUMBERS / width;
        let mut values = Vec::with_capacity(count * width);
        for start in (0..count).step_by(step) {
            let stop = count.min(start + step);
            let chunk = self.call(&json!({"op": "rows", "start": start, "stop": stop}))?;
            values.extend(read(&chunk, stop - start, Some(width))?.values());
        }
        Ok(Points::new(width, values))
    }

    fn strings(&mut self, request: &serde_json::Value) -> Result<Vec<String>, Failure> {
        let texts = self.call(request)?.each(|v| v.text().map(str::to_owned));
        texts.map_err(Failure::candidate)
    }

    fn call(&mut self, request: &serde_json::Value) -> Result<Value, Failure> {
        self.call_with(request, None)
    }

    fn call_with(
        &mut self,
        request: &serde_json::Value,
        attached: Option<&[u8]>,
    ) -> Result<Value, Failure> {
        let reply = self.client.call(request, attached);
        let (text, mut attachments) = reply.map_err(|failure| match &failure {
            Failure::Candidate(why) => Failure::candidate(why.trim_start_matches(ERROR_PREFIX)),
            Failure::Abort(_) => failure,
        })?;
        let refuse = |problem| Failure::candidate(in_result(self.bundle)(problem));
        let mut value = json::parse(&text).map_err(refuse)?;
        value.attach(&mut attachments);
        Ok(value)
    }
}

/// The most calls that one matrix takes: its own, and one for each chunk of the largest reply.
pub(crate) const CALLS_PER_MATRIX: usize = 2 + limits::KERNEL_NUMBERS / CHUNK_NUMBERS;

/// The most rows of `x` in one call. A matrix that is scored is never divided.
pub(crate) fn batch_rows(x: &Points) -> usize {
    (CHUNK_NUMBERS / x.dimension()).clamp(limits::ROWS, 10 * limits::ROWS)
}

fn check_width(width: usize, limit: usize) -> Result<(), InputError> {
    if width <= limit {
        return Ok(());
    }
    Err(InputError::new(format!(
        "has {width} numbers in a row, and there is room for {limit}; use fewer features"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::tests::{scripted, sent};

    /// The matrix on the rows 10, 20 and 30, sent in the order 30, 10, 20, and the requests made.
    fn ask(
        contract: Contract,
        replies: &[serde_json::Value],
    ) -> (Result<DMatrix<f64>, String>, Vec<serde_json::Value>) {
        let bundle = Bundle::new("test", contract, "pass", json::parse("{}").unwrap());
        let frame = |(id, result)| json!({"id": id, "result": result});
        let (client, broker) = scripted(&(1..).zip(replies).map(frame).collect::<Vec<_>>());
        let x = Points::new(1, vec![10.0, 20.0, 30.0]);
        let gram = Candidate::new(client, &bundle).gram_in_order(&x, &[2, 0, 1]);
        (gram.map_err(|failure| failure.to_string()), sent(broker))
    }

    #[test]
    fn closures_see_no_rows_and_spectra_only_the_dimension() {
        assert_eq!(
            ask(Contract::Closure, &[]).1,
            [json!({"op": "closure_tree", "max_nodes": 4096})]
        );
        assert_eq!(
            ask(Contract::Spectral, &[]).1,
            [json!({"op": "spectral_components", "input_dimension": 1})]
        );
    }

    #[test]
    fn the_order_of_the_rows_is_undone() {
        let expected = DMatrix::from_fn(3, 3, |i, j| ((i + 1) * (j + 1)) as f64);
        let features = json!([[3], [1], [2]]);
        for (contract, replies) in [
            (Contract::FeatureMap, vec![features.clone()]),
            (Contract::FeatureMap, vec![json!({"held": [3, 1]}), features]),
            (Contract::Unverified, vec![json!([[9, 3, 6], [3, 1, 2], [6, 2, 4]])]),
        ] {
            let (gram, requests) = ask(contract, &replies);
            assert_eq!(gram.as_ref(), Ok(&expected));
            let shuffled = Points::new(1, vec![30.0, 10.0, 20.0]);
            assert_eq!(requests[0]["x"], array::encode(&shuffled));
        }
    }

    #[test]
    fn a_reply_that_makes_no_matrix_is_refused() {
        let column = json!([[1], [2], [3]]);
        for (contract, replies, expected) in [
            (Contract::FeatureMap, vec![json!([[1]])], "shape [3, any]"),
            (Contract::FeatureMap, vec![json!([1, 2, 3])], "shape [3, any]"),
            (Contract::InputTransform, vec![json!(null)], "finite number"),
            (Contract::Unverified, vec![column.clone()], "shape [3, 3]"),
            (
                Contract::FeatureMap,
                vec![json!([[1e200], [1], [1]])],
                "(): its matrix is not finite",
            ),
            (Contract::FeatureMap, vec![json!({"held": [3, 0]})], "empty"),
            (Contract::FeatureMap, vec![json!({"held": [3, 1_u64 << 60]})], "room for 65536"),
            (Contract::FeatureMap, vec![json!({"held": [3, 2]}), column], "shape [3, 2]"),
        ] {
            let problem = ask(contract, &replies).0.unwrap_err();
            assert!(problem.starts_with(contract.function()), "{problem}");
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
