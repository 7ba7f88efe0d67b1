//! The operators of a closure tree.

use std::rc::Rc;

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::array::Array;
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{InputError, Points};

use super::{CostBudget, Kernel, base};

const MAX_UNREAD: usize = 100;

/// Validates a node and binds it to `x`. The parser's limit on nesting bounds the recursion.
pub fn read(node: &Value, x: &Rc<Points>, budget: &mut CostBudget) -> Result<Kernel> {
    budget.node()?;
    let op = node.required("op", Ok)?;
    match op.text().unwrap_or_default() {
        "base" => base::read(node, x, budget),
        "sum" => children(node, x, budget).map(Kernel::Sum),
        "product" => children(node, x, budget).map(Kernel::Product),
        "scale" => {
            let weight = node.required("weight", base::non_negative)?;
            Ok(node.required("child", |child| read(child, x, budget))?.scaled(weight))
        }
        "pullback" => {
            let image = Rc::new(node.required("matrix", |matrix| pull_back(matrix, x, budget))?);
            node.required("child", |child| read(child, &image, budget))
        }
        _ => Err(op.mismatch("one of base, sum, product, scale, pullback").at("op")),
    }
}

fn children(node: &Value, x: &Rc<Points>, budget: &mut CostBudget) -> Result<Vec<Kernel>> {
    node.required("children", |children| match children.list()?.len() {
        count @ 0..2 => Err(InputError::new(format!("must have two or more nodes, not {count}"))),
        _ => children.each(|child| read(child, x, budget)),
    })
}

/// `x` times a matrix of shape [d, q].
fn pull_back(matrix: &Value, x: &Points, budget: &mut CostBudget) -> Result<Points> {
    let rows = Array::read(matrix)?.into_rows(Some(x.dimension()), None)?;
    budget.per_row(rows.dimension(), x.dimension())?;
    Ok(x.times(&rows))
}

/// Adds the paths of the keys in a valid tree that [`read`] does not use. The tree is the
/// candidate's, so their number and length are bounded.
pub fn unread(node: &Value, path: &str, paths: &mut Vec<String>) {
    let place = |key: &str| format!("{path}.{key:.80}");
    let room = MAX_UNREAD.saturating_sub(paths.len());
    let used: &[&str] = match node.get("op").and_then(|op| op.text().ok()) {
        Some("sum" | "product") => &["op", "children"],
        Some("scale") => &["op", "weight", "child"],
        Some("pullback") => &["op", "matrix", "child"],
        _ => return paths.extend(base::unread(node).take(room).map(place)),
    };
    let others = node.keys().filter(|key| !used.contains(key));
    paths.extend(others.take(room).map(place));
    let below = |key| node.get(key).filter(|_| used.contains(&key));
    if let Some(child) = below("child") {
        unread(child, &place("child"), paths);
    }
    let children = below("children").and_then(|children| children.list().ok());
    for (index, child) in children.unwrap_or_default().iter().enumerate() {
        unread(child, &place(&format!("children[{index}]")), paths);
    }
}
