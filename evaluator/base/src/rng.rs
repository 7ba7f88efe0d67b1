//! numpy's `default_rng`, draw for draw, so that a seed means here what it means in Kernaut.

use std::sync::LazyLock;

use serde::Deserialize;

const PCG_MULTIPLIER: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

/// Where the ziggurat's tail begins, and its reciprocal as numpy rounds it.
const TAIL: f64 = 3.654_152_885_361_009;
const TAIL_RECIPROCAL: f64 = 0.273_661_237_329_758_3;

/// One layer of the ziggurat under the normal density.
#[derive(Deserialize)]
struct Layer {
    /// A 52-bit draw below this lies under the curve for certain.
    k: u64,
    /// The width of one step of that draw.
    w: f64,
    /// The density at the layer's outer edge.
    f: f64,
}

static LAYERS: LazyLock<Vec<Layer>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../resources/ziggurat/layers.json"))
        .expect("the embedded table is valid")
});

/// PCG64 (XSL-RR), seeded through numpy's `SeedSequence`.
#[derive(Clone, Debug)]
pub struct Generator {
    state: u128,
    increment: u128,
    /// The unused half of a 64-bit draw. It stays here across other draws.
    held: Option<u32>,
}

impl Generator {
    pub fn new(seed: u128) -> Self {
        let words = seed_sequence(seed).map(u128::from);
        let join = |w: &[u128]| w[1] << 96 | w[0] << 64 | w[3] << 32 | w[2];
        let mut generator = Self { state: 0, increment: join(&words[4..]) << 1 | 1, held: None };
        generator.step();
        generator.state = generator.state.wrapping_add(join(&words[..4]));
        generator.step();
        generator
    }

    fn step(&mut self) {
        self.state = self.state.wrapping_mul(PCG_MULTIPLIER).wrapping_add(self.increment);
    }

    pub fn next_u64(&mut self) -> u64 {
        self.step();
        let folded = (self.state >> 64) as u64 ^ self.state as u64;
        folded.rotate_right((self.state >> 122) as u32)
    }

    fn next_u32(&mut self) -> u32 {
        self.held.take().unwrap_or_else(|| {
            let draw = self.next_u64();
            self.held = Some((draw >> 32) as u32);
            draw as u32
        })
    }

    /// `random()`: uniform on [0, 1).
    pub fn unit(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// `uniform(low, high)`.
    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.unit()
    }

    /// `integers(0, bound)`, by Lemire's method. `bound` is from 1 to 2^32 - 1.
    pub fn below(&mut self, bound: usize) -> usize {
        let bound = u32::try_from(bound).expect("a bound fits 32 bits");
        if bound == 1 {
            return 0;
        }
        let biased = bound.wrapping_neg() % bound;
        loop {
            let product = u64::from(self.next_u32()) * u64::from(bound);
            if product as u32 >= biased {
                return (product >> 32) as usize;
            }
        }
    }

    /// `permutation(count)`.
    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        for last in (1..count).rev() {
            let mask = usize::MAX >> last.leading_zeros();
            let other = loop {
                let draw = self.next_u32() as usize & mask;
                if draw <= last {
                    break draw;
                }
            };
            order.swap(last, other);
        }
        order
    }

    /// `choice(population, count, replace=False)`, by Floyd's method. `count` is at most
    /// `population`. numpy changes method for populations above 10,000; this does not.
    pub fn choice(&mut self, population: usize, count: usize) -> Vec<usize> {
        let mut chosen = Vec::new();
        for top in population - count..population {
            let draw = self.below(top + 1);
            chosen.push(if chosen.contains(&draw) { top } else { draw });
        }
        for last in (1..count).rev() {
            chosen.swap(last, self.below(last + 1));
        }
        chosen
    }

    /// `standard_normal()`.
    pub fn normal(&mut self) -> f64 {
        loop {
            let draw = self.next_u64();
            let index = (draw & 0xff) as usize;
            let steps = (draw >> 9) & ((1 << 52) - 1);
            let layer = &LAYERS[index];
            let x = sign(draw) * steps as f64 * layer.w;
            if steps < layer.k {
                return x;
            }
            if index == 0 {
                return sign(steps) * self.tail();
            }
            if (LAYERS[index - 1].f - layer.f) * self.unit() + layer.f < (-0.5 * x * x).exp() {
                return x;
            }
        }
    }

    fn tail(&mut self) -> f64 {
        loop {
            let beyond = -TAIL_RECIPROCAL * (-self.unit()).ln_1p();
            let height = -(-self.unit()).ln_1p();
            if 2.0 * height > beyond * beyond {
                return TAIL + beyond;
            }
        }
    }
}

/// The sign that bit 8 stands for.
fn sign(bits: u64) -> f64 {
    if bits & 0x100 == 0 { 1.0 } else { -1.0 }
}

/// `SeedSequence(seed).generate_state(8)`.
fn seed_sequence(seed: u128) -> [u32; 8] {
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [0, 32, 64, 96].map(|shift| hash((seed >> shift) as u32));
    for source in 0..4 {
        for target in (0..4).filter(|&target| target != source) {
            let mixed = pool[target]
                .wrapping_mul(0xca01_f9dd)
                .wrapping_sub(hash(pool[source]).wrapping_mul(0x4973_f715));
            pool[target] = mixed ^ (mixed >> 16);
        }
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    std::array::from_fn(|index| hash(pool[index % 4]))
}

/// A hash of one word whose key changes with every use.
fn hasher(mut key: u32, multiplier: u32) -> impl FnMut(u32) -> u32 {
    move |word| {
        let keyed = word ^ key;
        key = key.wrapping_mul(multiplier);
        let mixed = keyed.wrapping_mul(key);
        mixed ^ (mixed >> 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_zero_draws_what_numpy_draws() {
        let fresh = || Generator::new(0);
        assert_eq!(fresh().next_u64(), 11_749_869_230_777_074_271);
        assert_eq!(fresh().unit(), 0.6369616873214543);
        assert_eq!(fresh().normal(), 0.1257302210933933);
        assert_eq!(fresh().permutation(12), [9, 2, 7, 4, 5, 11, 0, 3, 6, 10, 8, 1]);
        assert_eq!(fresh().choice(8, 6), [1, 3, 4, 6, 0, 2]);
    }
}
