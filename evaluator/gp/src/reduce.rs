//! Rotates a symmetric matrix until it is zero outside a band, almost wholly by matrix products.

use std::ops::Range;

use nalgebra::{DMatrix, DMatrixViewMut};

use crate::simd::{dot, largest, subtract};

/// The matrix is worked on in strips of this many panels. Above the strips' square tops, it is
/// never touched.
const STRIP_PANELS: usize = 4;

/// Finds an orthogonal Q for which Q' `matrix` Q is zero more than `width` below its diagonal, and
/// puts that in the lower triangle, which is also all that is read. `vectors` becomes `vectors` Q.
pub fn reduce(matrix: &mut DMatrix<f64>, width: usize, vectors: &mut DMatrix<f64>) {
    let order = matrix.nrows();
    let side = STRIP_PANELS * width;
    // Each is a range of columns from `top` on, counted from there.
    let strips = |top: usize| {
        let strip = move |start: usize| start.max(top) - top..order.min(start + side) - top;
        (top / side * side..order).step_by(side).map(strip)
    };
    drop_negligible(matrix);
    for strip in strips(0) {
        let mut square = matrix.view_range_mut(strip.clone(), strip);
        square.fill_upper_triangle_with_lower_triangle();
    }

    for top in (width..order - 1).step_by(width) {
        let rest = order - top;
        let (v, y) = triangularise(matrix.view_mut((top, top - width), (rest, width)));
        let mut trailing = matrix.view_mut((top, top), (rest, rest));

        // With Q = I - Y V', Q' A Q = A - V X' - X V' for X = A Y - V Y' A Y / 2.
        let y_rows = y.transpose();
        let (mut x, mut x_rows) = (DMatrix::zeros(rest, width), DMatrix::zeros(width, rest));
        for strip @ Range { start, end } in strips(top) {
            let a = trailing.view_range(start.., strip.clone());
            x.rows_range_mut(start..).gemm(1.0, &a, &y.rows_range(strip.clone()), 1.0);
            let a = trailing.view_range(end.., strip.clone());
            x_rows.columns_range_mut(strip).gemm(1.0, &y_rows.columns_range(end..), &a, 1.0);
        }
        x += x_rows.transpose();
        x.gemm(-0.5, &v, &(&y_rows * &x), 1.0);

        let left = DMatrix::from_vec(rest, 2 * width, [v.as_slice(), x.as_slice()].concat());
        let mut right = DMatrix::zeros(2 * width, rest);
        x.transpose_to(&mut right.rows_mut(0, width));
        v.transpose_to(&mut right.rows_mut(width, width));
        for strip @ Range { start, .. } in strips(top) {
            let (left, right) = (left.rows_range(start..), right.columns_range(strip.clone()));
            trailing.view_range_mut(start.., strip).gemm(-1.0, &left, &right, 1.0);
        }

        let mut vectors = vectors.columns_mut(top, rest);
        vectors.gemm(-1.0, &(&vectors * &y), &right.rows(width, width), 1.0);
    }
}

/// They are far below rounding, and their products would be subnormal numbers, which are slow.
fn drop_negligible(matrix: &mut DMatrix<f64>) {
    let order = matrix.nrows();
    let columns = matrix.as_mut_slice().chunks_exact_mut(order).enumerate();
    let lower: Vec<_> = columns.map(|(index, column)| &mut column[index..]).collect();
    let most = lower.iter().map(|part| largest(part)).fold(0.0, f64::max);
    let negligible = most * f64::EPSILON.powi(2);
    for part in lower {
        for entry in part {
            *entry = if entry.abs() > negligible { *entry } else { 0.0 };
        }
    }
}

/// Makes `panel` upper triangular by Householder reflections, whose product is I - Y V'.
fn triangularise(mut panel: DMatrixViewMut<'_, f64>) -> (DMatrix<f64>, DMatrix<f64>) {
    let (height, width) = panel.shape();
    let (mut v, mut y) = (vec![0.0; height * width], vec![0.0; height * width]);
    for index in 0..width.min(height) {
        let (earlier_v, normal) = v[..(index + 1) * height].split_at_mut(index * height);
        let (earlier_y, new_y) = y[..(index + 1) * height].split_at_mut(index * height);
        let normal = &mut normal[index..];
        normal.copy_from_slice(&panel.column(index).as_slice()[index..]);
        let scale = largest(normal);
        if scale == 0.0 {
            continue;
        }
        // Scaled first, so that its squares neither vanish nor overflow.
        normal.iter_mut().for_each(|entry| *entry /= scale);
        normal[0] += dot(normal, normal).sqrt().copysign(normal[0]);
        let weight = 2.0 / dot(normal, normal);

        for mut column in panel.column_iter_mut().skip(index) {
            let column = &mut column.as_mut_slice()[index..];
            subtract(column, weight * dot(column, normal), normal);
        }
        subtract(&mut new_y[index..], -weight, normal);
        for (v, y) in earlier_v.chunks_exact(height).zip(earlier_y.chunks_exact(height)) {
            subtract(new_y, weight * dot(&v[index..], normal), y);
        }
    }
    let matrix = |values| DMatrix::from_vec(height, width, values);
    (matrix(v), matrix(y))
}
