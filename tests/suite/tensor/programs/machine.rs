//! Draws a program as it runs it. The draws never depend on a tensor's values, so a seed gives the
//! same program on every device.

use rand::prelude::*;
use tapegrad::prelude::*;
use tapegrad::{optim, with_fusion};

use crate::support::doubles;

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    /// Rounding errors stay small, so f64 is a reference.
    Smooth,
    /// With halves, integers, jumps, cancellation, infinities and NaN. Only the same roundings
    /// give the same results.
    Wild,
}

#[derive(Default)]
pub struct Outcome {
    pub reads: Vec<Vec<f64>>,
    /// The numbers that the f64 run chose from its values, for the others to use.
    choices: Vec<f64>,
}

pub struct Machine<'a> {
    /// Draws the structure.
    pub rng: StdRng,
    /// Draws what may change from one round to the next under the same plan.
    pub data: StdRng,
    pub flavour: Flavour,
    pub device: &'a Device,
    pub dtype: DType,
    /// The handles that the program holds.
    pub held: Vec<Tensor>,
    params: Vec<Param>,
    leader: Option<&'a Outcome>,
    outcome: Outcome,
}

impl<'a> Machine<'a> {
    pub fn new(
        [seed, round]: [u64; 2],
        flavour: Flavour,
        device: &'a Device,
        dtype: DType,
        leader: Option<&'a Outcome>,
    ) -> Self {
        let [rng, data] = [seed, !(2 * seed + round)].map(StdRng::seed_from_u64);
        let (held, params, outcome) = Default::default();
        Self { rng, data, flavour, device, dtype, held, params, leader, outcome }
    }

    pub fn run(mut self) -> Outcome {
        let shape = self.shape();
        let (first, second) = (self.param(&shape), self.leaf(&shape));
        self.held = vec![first, second];
        for _ in 0..self.rng.random_range(3..24) {
            let x = self.operand();
            let y = match self.rng.random_range(0..30) {
                0 => with_fusion(false, || self.op(x)),
                // The same op again, though perhaps with other numbers and leaves.
                1..4 => {
                    let (draws, held) = (self.rng.random(), self.held.clone());
                    self.rng = StdRng::seed_from_u64(draws);
                    let first = self.op(x.clone());
                    (self.rng, self.held) = (StdRng::seed_from_u64(draws), held);
                    let second = self.op(x);
                    self.held.push(first);
                    second
                }
                _ => self.op(x),
            };
            let y = self.tamed(y);
            self.held.push(y);
            match self.rng.random_range(0..24) {
                0 => {
                    let x = self.operand();
                    self.read(&x);
                    self.held.push(x);
                }
                1 => self.device.flush(),
                2 if self.held.len() > 1 => drop(self.held.remove(0)),
                _ => {}
            }
        }
        if self.rng.random_bool(0.6) {
            self.train();
        }
        std::mem::take(&mut self.held).iter().for_each(|x| self.read(x));
        self.outcome
    }

    fn train(&mut self) {
        let mut loss = self.params[0].value().mean(..);
        for x in std::mem::take(&mut self.held) {
            loss += (&x * self.leaf(x.shape())).sum(..) / (x.numel() as f64).sqrt();
            self.held.extend(self.rng.random_bool(0.3).then_some(x));
        }
        let gradients = loss.backward();
        self.held.push(loss);
        let mut optimizer: Box<dyn Optimizer> = match self.rng.random_range(0..4) {
            0 => Box::new(optim::Sgd::new(&self.params, 0.5).momentum(0.5)),
            1 => Box::new(optim::AdamW::new(&self.params, 0.5).eps(0.5)),
            _ => {
                self.held
                    .extend(self.params.iter().filter_map(|param| gradients.get(param)).cloned());
                return;
            }
        };
        (0..2).for_each(|_| optimizer.step(&gradients));
        self.held.extend(self.params.iter().map(Param::value));
    }

    fn read(&mut self, x: &Tensor) {
        self.outcome.reads.push(doubles(x));
    }

    /// Most often the newest value, and its last handle.
    pub fn operand(&mut self) -> Tensor {
        let Some(newest) = self.held.len().checked_sub(1) else {
            let shape = self.shape();
            return self.leaf(&shape);
        };
        let index =
            if self.rng.random_bool(0.7) { newest } else { self.rng.random_range(0..=newest) };
        if self.rng.random_bool(0.65) { self.held.remove(index) } else { self.held[index].clone() }
    }

    pub fn size(&mut self) -> usize {
        *[1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 20, 33].choose(&mut self.rng).unwrap()
    }

    /// Now and then large enough for tiles, split sums and the planner's rules for large tensors.
    fn shape(&mut self) -> Vec<usize> {
        match self.rng.random_range(0..40) {
            0 => vec![260, 256],
            1 => vec![3, 1100],
            _ => (0..self.rng.random_range(1..4)).map(|_| self.size()).collect(),
        }
    }

    /// Values in memory, now and then a slice that moves between rounds.
    pub fn leaf(&mut self, shape: &[usize]) -> Tensor {
        let (count, margin) =
            (shape.iter().product::<usize>(), 4 * usize::from(self.rng.random_bool(0.2)));
        let values =
            Vec::from_iter((0..count + margin).map(|_| self.data.random_range(-1.0f32..1.0)));
        let all = Tensor::from_slice(&values, [values.len()], self.device).to_dtype(self.dtype);
        all.narrow(0, self.data.random_range(0..=margin), count).reshape(shape)
    }

    pub fn param(&mut self, shape: &[usize]) -> Tensor {
        let param = Param::new(self.leaf(shape));
        self.params.push_mut(param).value()
    }

    /// Two of these are equal in some rounds and not in others.
    pub fn number(&mut self) -> f64 {
        *[0.5, -1.5].choose(&mut self.data).unwrap()
    }

    /// What `choose` makes of the values that `x` has in the f64 run.
    fn choice(&mut self, x: &Tensor, choose: impl FnOnce(Vec<f64>) -> f64) -> f64 {
        let index = self.outcome.choices.len();
        *self.outcome.choices.push_mut(
            self.leader.map_or_else(|| choose(doubles(x)), |leader| leader.choices[index]),
        )
    }

    /// A number amid the values of `x`, but so far from each that rounding cannot cross it.
    pub fn threshold(&mut self, x: &Tensor) -> f64 {
        self.choice(x, |mut values| {
            values.extend([-0.3, 0.3]);
            values.retain(|value| value.abs() <= 0.3);
            values.sort_by(f64::total_cmp);
            let widest =
                values.windows(2).max_by(|a, b| (a[1] - a[0]).total_cmp(&(b[1] - b[0]))).unwrap();
            f64::from(widest[0].midpoint(widest[1]) as f32)
        })
    }

    fn tamed(&mut self, x: Tensor) -> Tensor {
        let largest =
            self.choice(&x, |values| values.iter().fold(0.0, |most, x| x.abs().max(most)));
        if self.flavour == Flavour::Smooth && largest > 3.0 { x / largest.ceil() } else { x }
    }
}
