//! The operators of a closure tree.

use std::rc::Rc;

use super::{Budget, Kernel, base};
use crate::array::Array;
use crate::json::Value;
use crate::{Points, Problem};

/// Checks a node and lays it over `x`. The parser's limit on nesting bounds the recursion.
pub fn read(node: &Value, x: &Rc<Points>, budget: &mut Budget) -> Result<Kernel, Problem> {
    budget.node()?;
    let op = node.required("op", Ok)?;
    match op.text().unwrap_or_default() {
        "base" => base::read(node, x, budget),
        "sum" => children(node, x, budget).map(Kernel::Sum),
        "product" => children(node, x, budget).map(Kernel::Product),
        "scale" => {
            let weight = node.required("weight", base::non_negative)?;
            Ok(node
                .required("child", |child| read(child, x, budget))?
                .scaled(weight))
        }
        "pullback" => {
            let image = Rc::new(node.required("matrix", |matrix| pull_back(matrix, x, budget))?);
            node.required("child", |child| read(child, &image, budget))
        }
        _ => Err(op
            .is_not("one of base, sum, product, scale, pullback")
            .at("op")),
    }
}

fn children(node: &Value, x: &Rc<Points>, budget: &mut Budget) -> Result<Vec<Kernel>, Problem> {
    node.required("children", |children| match children.list()?.len() {
        count @ 0..2 => Err(Problem::new(format!(
            "must have two or more nodes, not {count}"
        ))),
        _ => children.each(|child| read(child, x, budget)),
    })
}

/// `x` times a matrix of shape [d, q].
fn pull_back(matrix: &Value, x: &Points, budget: &mut Budget) -> Result<Points, Problem> {
    let rows = Array::read(matrix)?.into_rows(Some(x.dimension()), None)?;
    budget.per_row(rows.dimension(), x.dimension())?;
    Ok(x.times(&rows))
}
