//! The rate laws of `enzyme`, in their textbook forms. The ranges of their constants are ours.

use parlatory_evaluator_base::rng::Generator;

/// In J/(mol K).
const GAS_CONSTANT: f64 = 8.314;
/// Where the Arrhenius factor is 1, in kelvin.
const BODY_TEMPERATURE: f64 = 310.0;

/// The settings of one measurement.
#[derive(Clone, Copy)]
pub struct ReactionConditions {
    substrate: f64,
    effector: f64,
    second_substrate: f64,
    product: f64,
    enzyme: f64,
    kelvin: f64,
    ph: f64,
}

/// A law uses only some of them. Each `k_` is the concentration that half fills a site.
pub struct Constants {
    turnover: f64,
    k_substrate: f64,
    k_effector: f64,
    k_second: f64,
    k_product: f64,
    /// Of the substrate at a site that inhibits.
    k_excess: f64,
    /// Of the substrate on the free enzyme, where two bind in order.
    k_first_bound: f64,
    /// In J/mol.
    activation_energy: f64,
    acid_pka: f64,
    base_pka: f64,
    hill_coefficient: f64,
    /// The backward turnover, as a share of the forward one.
    backward: f64,
    /// How many times an activator tightens the substrate's binding, and speeds the turnover.
    tightening: f64,
    speeding: f64,
    fractal_order: f64,
}

impl ReactionConditions {
    pub const INPUTS: usize = 7;

    /// `x` has each input's position in its range.
    pub fn at(x: &[f64]) -> Self {
        Self {
            substrate: geometric(0.01, 100.0, x[0]),
            effector: 50.0 * x[1],
            second_substrate: geometric(0.01, 100.0, x[2]),
            product: 20.0 * x[3],
            enzyme: geometric(0.01, 10.0, x[4]),
            kelvin: 278.0 + 90.0 * x[5],
            ph: 4.0 + 6.0 * x[6],
        }
    }
}

impl Constants {
    /// Each is uniform on a log scale, well inside the range of the input that it acts on.
    pub fn draw(generator: &mut Generator) -> Self {
        let mut between = |low, high| geometric(low, high, generator.unit());
        Self {
            turnover: between(2.0, 20.0),
            k_substrate: between(0.3, 3.0),
            k_effector: between(3.0, 20.0),
            k_second: between(0.3, 3.0),
            k_product: between(1.0, 8.0),
            k_excess: between(5.0, 30.0),
            k_first_bound: between(1.0, 10.0),
            activation_energy: between(20e3, 40e3),
            acid_pka: between(5.0, 6.5),
            base_pka: between(7.5, 9.0),
            hill_coefficient: between(1.5, 3.5),
            backward: between(0.1, 0.5),
            tightening: between(2.0, 8.0),
            speeding: between(2.0, 5.0),
            fractal_order: between(0.3, 0.7),
        }
    }

    pub fn rate(&self, law: &str, conditions: ReactionConditions) -> f64 {
        // Each concentration, in units of its constant.
        let a = conditions.substrate / self.k_substrate;
        let b = conditions.second_substrate / self.k_second;
        let i = conditions.effector / self.k_effector;
        let p = conditions.product / self.k_product;
        let saturation = |c: f64| c / (1.0 + c);
        let share = match law {
            "c0_michaelis_menten" => saturation(a),
            "c1_competitive_inhibition" => a / (1.0 + i + a),
            "c2_product_inhibition" => a / (1.0 + p + a),
            "c3_arrhenius_temperature" => {
                let colder = conditions.kelvin.recip() - BODY_TEMPERATURE.recip();
                saturation(a) * (-self.activation_energy / GAS_CONSTANT * colder).exp()
            }
            "c4_ph_activity" => {
                let too_acid = 10_f64.powf(self.acid_pka - conditions.ph);
                let too_basic = 10_f64.powf(conditions.ph - self.base_pka);
                saturation(a) / (1.0 + too_acid + too_basic)
            }
            "c5_pingpong_bisubstrate" => a * b / (a + b + a * b),
            "c6_uncompetitive_inhibition" => a / (1.0 + a * (1.0 + i)),
            "c7_substrate_inhibition" => {
                a / (1.0 + a * (1.0 + conditions.substrate / self.k_excess))
            }
            "c8_hill_cooperativity" => saturation(a.powf(self.hill_coefficient)),
            "c9_noncompetitive_inhibition" => saturation(a) / (1.0 + i),
            "c65_ordered_bi_bi" => a * b / (self.k_first_bound / self.k_substrate + a + b + a * b),
            "c66_reversible_mm" => (a - self.backward * p) / (1.0 + a + p),
            "c67_allosteric_act" => {
                let both = self.tightening * a * i;
                (a + self.speeding * both) / (1.0 + a + i + both)
            }
            "c69_fractal_kinetics" => a.powf(self.fractal_order),
            "c73_metal_activation" => saturation(a) * saturation(b),
            _ => unreachable!("the manifest names only these laws"),
        };
        self.turnover * conditions.enzyme * share
    }
}

fn geometric(low: f64, high: f64, position: f64) -> f64 {
    low * (high / low).powf(position)
}
