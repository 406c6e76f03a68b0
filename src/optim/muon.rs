//! Muon: momentum, made orthogonal.

use smallvec::smallvec;

use super::step::{Slots, State, Update};
use super::{Rule, first_order, fraction};
use crate::tensor::Array;
use crate::{Module, ModuleExt, Tensor};

const VELOCITY: &str = "momentum_buffer";
/// Of the odd quintic that drives singular values towards 1.
const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
const SMALLEST_NORM: f64 = 1e-7;

/// Steps matrices along their momentum with its singular values made about equal, as `torch.optim.Muon`
/// does it, and with its defaults. The iteration runs at the precision in force, not in bf16.
///
/// It takes only matrices. Give embeddings, the output head and vectors to another optimizer.
///
/// ```
/// use std::collections::BTreeMap;
/// use tapegrad::{nn, optim, prelude::*};
///
/// let model = nn::Linear::new(8, 8, &Generator::new(0, &Device::auto()?));
/// let (matrices, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
///     model.named_parameters().into_iter().partition(|(_, param)| param.shape().len() == 2);
/// let optimizers = (optim::Muon::new(&matrices, 0.02), optim::AdamW::new(&others, 1e-3));
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Debug)]
pub struct Muon {
    slots: Slots,
    rule: Orthogonal,
}

#[derive(Debug)]
struct Orthogonal {
    momentum: f64,
    nesterov: bool,
    iterations: usize,
    matches_adamw: bool,
}

impl Muon {
    /// An optimizer for the parameters of `module`, which must be matrices or frozen.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f64) -> Self {
        for (name, param) in module.named_parameters() {
            let (fits, shape) = (param.shape().len() == 2 || param.is_frozen(), param.shape());
            check_shape!(fits, "Muon: takes only matrices, but {name:?} has shape {shape:?}");
        }
        let rule =
            Orthogonal { momentum: 0.95, nesterov: true, iterations: 5, matches_adamw: false };
        Self { slots: Slots::new("Muon", module, lr, 0.1).for_real_values(), rule }
    }

    /// Sets how slowly the mean gradient forgets: 0.95 by default.
    #[must_use]
    #[track_caller]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = fraction("momentum", momentum);
        self
    }

    /// Sets whether the momentum looks a step ahead, as it does by default.
    #[must_use]
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }

    /// Sets the number of Newton–Schulz iterations: 5 by default.
    #[must_use]
    pub fn ns_steps(mut self, iterations: usize) -> Self {
        self.rule.iterations = iterations;
        self
    }

    /// Sets whether a step is scaled by `0.2 · √max(rows, columns)`, so that AdamW's learning rate
    /// suits it. By default it is scaled by `√max(1, rows / columns)`.
    #[must_use]
    pub fn match_rms_adamw(mut self, matches_adamw: bool) -> Self {
        self.rule.matches_adamw = matches_adamw;
        self
    }
}

first_order!(Muon, "Shrinks each value by `lr · weight_decay` of itself a step: 0.1 by default.");

impl Rule for Orthogonal {
    fn state_names(&self) -> Vec<&'static str> {
        vec![VELOCITY]
    }

    fn updater(&mut self) -> impl FnMut(Update) -> (Array, State) {
        |update @ Update { lr, weight_decay, .. }| {
            let [value, gradient, proceed, old] =
                [update.value, update.gradient, update.proceed, &update.state(VELOCITY)]
                    .map(|array| Tensor::from(array.clone()));
            let &[rows, columns] = value.shape() else {
                mistake!(Shape, "Muon: takes only matrices, but has been given {value:?} to step");
            };
            let ahead = |mean: &Tensor| mean * self.momentum + &gradient * (1.0 - self.momentum);
            let velocity = ahead(&old);
            let along = if self.nesterov { ahead(&velocity) } else { velocity.clone() };
            let along = match rows > columns {
                true => self.orthogonalized(&along.t()).t(),
                false => self.orthogonalized(&along),
            };
            let scale = match self.matches_adamw {
                true => 0.2 * (rows.max(columns) as f64).sqrt(),
                false => (rows as f64 / columns.max(1) as f64).max(1.0).sqrt(),
            };
            let stepped = &value * (1.0 - lr * weight_decay) - along * (lr * scale);
            let [value, velocity] = [(stepped, value), (velocity, old)]
                .map(|(new, old)| proceed.where_(new, old).values("step").clone());
            (value, smallvec![(VELOCITY, velocity)])
        }
    }
}

impl Orthogonal {
    /// For a matrix that is no taller than it is wide.
    fn orthogonalized(&self, matrix: &Tensor) -> Tensor {
        let [a, b, c] = COEFFICIENTS;
        let start = matrix / matrix.norm(2.0, ..).clamp_min(SMALLEST_NORM);
        (0..self.iterations).fold(start, |x, _| {
            let gram = x.matmul(&x.t());
            (gram.matmul(&gram) * c + gram * b).matmul(&x) + x * a
        })
    }
}
