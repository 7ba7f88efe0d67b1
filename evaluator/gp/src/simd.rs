//! Arithmetic on eight numbers at once, with the widest instructions that the processor has.
//!
//! `dispatch!` chooses them at run time, and they reach only the code that is inlined into it. So
//! every function that takes a [`Simd`] is always inlined, and none uses a vector inside a closure.

use std::f64::consts::{LOG2_E, PI};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8, u64x8};

pub const LANES: usize = 8;

/// Adding it rounds a number to a whole one, which then lies in the lowest bits.
const ROUNDING_OFFSET: f64 = 1.5 * (1_u64 << 52) as f64;

/// ln 2 in two parts, as in fdlibm. The first is short enough to be multiplied exactly.
const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];

/// 1 / n!
const EXP_SERIES: [f64; 14] = {
    let mut terms = [1.0; 14];
    let mut n = 1;
    while n < terms.len() {
        terms[n] = terms[n - 1] / n as f64;
        n += 1;
    }
    terms
};

/// (-1)^n / (2n + 1)!
const SINE_SERIES: [f64; 11] = {
    let mut terms = [1.0; 11];
    let mut n = 1;
    while n < terms.len() {
        terms[n] = -terms[n - 1] / (2 * n * (2 * n + 1)) as f64;
        n += 1;
    }
    terms
};

/// e^x, for x of at most 0. A result that would be subnormal is 0.
#[inline(always)]
pub fn exp<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let rounded = x.mul_add(LOG2_E, ROUNDING_OFFSET);
    let halvings = rounded - ROUNDING_OFFSET;
    let rest = halvings.mul_add(-LN_2[1], halvings.mul_add(-LN_2[0], x));
    let exponent: u64x8<S> = rounded.bitcast();
    let power: f64x8<S> = ((exponent + 1023) << 52).bitcast();
    let zero = f64x8::splat(x.simd, 0.0);
    x.simd_lt(-708.0).select(zero, polynomial(&EXP_SERIES, rest) * power)
}

/// sin(pi x) squared.
#[inline(always)]
pub fn sine_squared<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let sine = small_sine(x - x.round_ties_even());
    sine * sine
}

/// cos(2 pi x).
#[inline(always)]
pub fn cosine_of_turns<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    small_sine((x - x.round_ties_even()).abs().mul_add(-2.0, 0.5))
}

/// sin(pi x), for x from -1/2 to 1/2.
#[inline(always)]
fn small_sine<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    let angle = x * PI;
    angle * polynomial(&SINE_SERIES, angle * angle)
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(terms: &[f64; N], x: f64x8<S>) -> f64x8<S> {
    let mut sum = f64x8::splat(x.simd, terms[N - 1]);
    for &term in terms[..N - 1].iter().rev() {
        sum = sum.mul_add(x, term);
    }
    sum
}

/// The inner product of two slices of one length.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let sums = dispatch!(Level::new(), simd => {
        let mut sums = f64x8::splat(simd, 0.0);
        for (a, b) in a.iter().zip(b) {
            sums += f64x8::from_slice(simd, a) * f64x8::from_slice(simd, b);
        }
        sums.to_array()
    });
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b);
    sums.into_iter().chain(rest).sum()
}

/// Takes `weight` times `source` from `target`, as far as both go.
pub fn subtract(target: &mut [f64], weight: f64, source: &[f64]) {
    dispatch!(Level::new(), _ => {
        for (target, source) in target.iter_mut().zip(source) {
            *target -= weight * source;
        }
    });
}

/// The greatest magnitude, or NaN if there is one.
pub fn largest(values: &[f64]) -> f64 {
    // Magnitudes are ordered as their bits are, and integers may be compared in any order.
    dispatch!(Level::new(), _ => {
        let mut most = 0;
        for value in values {
            most = most.max(value.abs().to_bits());
        }
        f64::from_bits(most)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each function at `x`: with this processor's instructions, and with those that all have.
    fn functions(x: f64) -> [[f64; 3]; 2] {
        [Level::new(), Level::baseline()].map(|level| {
            dispatch!(level, simd => {
                let x = f64x8::splat(simd, x);
                [exp(x)[0], sine_squared(x)[0], cosine_of_turns(x)[0]]
            })
        })
    }

    #[test]
    fn the_functions_handle_special_values() {
        assert_eq!(functions(0.0).map(|[e, s, _]| (e, s)), [(1.0, 0.0); 2]);
        assert_eq!(functions(-1e300).map(|[e, s, _]| (e, s)), [(0.0, 0.0); 2]);
        for [exp, sine, cosine] in functions(f64::NEG_INFINITY) {
            assert!(exp == 0.0 && sine.is_nan() && cosine.is_nan());
        }
        assert!(functions(f64::NAN).as_flattened().iter().all(|y| y.is_nan()));
    }

    proptest! {
        #![proptest_config(parlatory_evaluator_base::seeded!())]

        #[test]
        fn the_functions_agree_with_the_c_library(x in prop_oneof![-2.0..0.0_f64, -708.0..0.0_f64]) {
            let angle = PI * (x - x.round());
            for [exp, sine, cosine] in functions(x) {
                prop_assert!((exp / x.exp() - 1.0).abs() < 2.0 * f64::EPSILON);
                prop_assert!((sine - angle.sin().powi(2)).abs() < 4.0 * f64::EPSILON);
                prop_assert!((cosine - (2.0 * angle).cos()).abs() < 4.0 * f64::EPSILON);
            }
        }
    }
}
