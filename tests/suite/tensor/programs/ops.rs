//! The ops that a random program draws from.

use rand::prelude::*;
use tapegrad::prelude::*;

use super::machine::{Flavour, Machine};

/// An op that grows a tensor applies only below this size.
const ROOMY: usize = 2000;

impl Machine<'_> {
    pub fn op(&mut self, x: Tensor) -> Tensor {
        if self.flavour == Flavour::Wild && self.rng.random_bool(0.3) {
            return self.wild(x);
        }
        let x = if x.ndim() == 0 { x.unsqueeze(0) } else { x };
        match self.rng.random_range(0..20) {
            0..4 => self.unary(x),
            4..10 => self.binary(x),
            10..15 => self.view(x),
            15..17 => self.reduction(x),
            17 => self.matmul(x),
            _ => self.other_kernel(x),
        }
    }

    fn axis(&mut self, x: &Tensor) -> usize {
        self.rng.random_range(0..x.ndim())
    }

    fn unary(&mut self, x: Tensor) -> Tensor {
        match self.rng.random_range(0..11) {
            0 => x.tanh(),
            1 => x.sigmoid(),
            2 => x.silu(),
            3 => x.sin(),
            4 => (x * 0.3).exp(),
            5 => (x.square() + 1).rsqrt(),
            6 => -x,
            7 => (&x - self.threshold(&x)).relu(),
            8 => x.detach(),
            9 => x + self.number(),
            _ => x * self.number(),
        }
    }

    /// A held value if one fits the shape of `x`, else something new that broadcasts to it.
    fn partner(&mut self, x: &Tensor) -> Tensor {
        let fitting = |y: &&Tensor| {
            y.numel() == x.numel()
                || y.ndim() <= x.ndim()
                    && y.shape()
                        .iter()
                        .rev()
                        .zip(x.shape().iter().rev())
                        .all(|(&a, &b)| a == 1 || a == b)
        };
        let candidates = Vec::from_iter(self.held.iter().filter(fitting).cloned());
        if let Some(y) = candidates.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.7)) {
            return if y.numel() == x.numel() { y.reshape(x.shape()) } else { y.clone() };
        }
        let shape = Vec::from_iter(
            x.shape().iter().map(|&size| if self.rng.random_bool(0.3) { 1 } else { size }),
        );
        match self.rng.random_range(0..8) {
            0 => x.clone(),
            1 if x.ndim() > 0 => x.flip(self.axis(x)),
            2 => (Tensor::arange(0, x.numel() as i64, 1, self.device).to_dtype(self.dtype)
                / x.numel())
            .reshape(x.shape()),
            3..6 => self.param(&shape),
            _ => self.leaf(&shape),
        }
    }

    fn binary(&mut self, x: Tensor) -> Tensor {
        let y = self.partner(&x);
        match self.rng.random_range(0..8) {
            0 | 1 => x + y,
            2 => y - x,
            3 | 4 => x * y,
            5 => x / (y.square() + 1),
            6 => y.gt(self.threshold(&y)).where_(&x, y),
            // More buffers than one kernel can bind, on the weakest GPUs.
            _ if x.numel() < ROOMY => (0..10).fold(x, |sum, _| self.leaf(sum.shape()) + sum),
            _ => x.swiglu(&y.expand(x.shape())),
        }
    }

    fn view(&mut self, x: Tensor) -> Tensor {
        let (axis, mut shape) = (self.axis(&x), x.shape().to_vec());
        let (size, mut order) = (shape[axis], Vec::from_iter(0..x.ndim()));
        let start = self.rng.random_range(0..size.div_ceil(2));
        match self.rng.random_range(0..10) {
            0 | 1 => {
                order.shuffle(&mut self.rng);
                x.permute(order)
            }
            2 => x.flip(axis),
            3 => x.narrow(
                axis,
                start,
                self.rng.random_range((size - start).div_ceil(2)..=size - start),
            ),
            4 => x.transpose(0, axis).slice(s![start..;2]),
            5 if x.numel() < ROOMY && x.ndim() < 5 => {
                shape.insert(axis, self.size());
                x.unsqueeze(axis).expand(shape)
            }
            6 if x.numel() < ROOMY && x.ndim() < 5 => x.unfold(axis, size.min(3), 2),
            7 => x.contiguous(),
            _ => {
                let factors = Vec::from_iter(
                    (1..=x.numel()).filter(|&factor| x.numel().is_multiple_of(factor)),
                );
                let factor = *factors.choose(&mut self.rng).unwrap();
                x.reshape([factor, x.numel() / factor])
            }
        }
    }

    fn reduction(&mut self, x: Tensor) -> Tensor {
        let (first, second) = (self.axis(&x), self.axis(&x));
        let axes = if first == second || self.rng.random_bool(0.6) {
            vec![first]
        } else {
            vec![first, second]
        };
        let folded = match self.rng.random_range(0..5) {
            0 => x.detach().max_keepdim(axes),
            1 => x.var_keepdim(axes, 0),
            2 => x.logsumexp_keepdim(axes),
            3 => x.mean_keepdim(axes),
            _ => {
                let terms: usize = axes.iter().map(|&axis| x.shape()[axis]).product();
                x.sum_keepdim(axes) / terms.isqrt()
            }
        };
        if self.rng.random_bool(0.6) { x - folded } else { folded }
    }

    fn matmul(&mut self, x: Tensor) -> Tensor {
        let width = x.shape()[x.ndim() - 1];
        let outputs = if x.numel() / width > ROOMY { 2 } else { self.size() };
        let weight = self.param(&[outputs, width]) / width.isqrt();
        match self.rng.random_range(0..4) {
            0 => x.linear_activation(&weight, Some(&self.param(&[outputs])), Activation::Gelu),
            1 if x.ndim() > 1 && x.numel() < ROOMY && width < 64 => {
                x.transpose(-1, -2).matmul(&x) / (x.numel() / width)
            }
            _ => x.matmul(&weight.t()),
        }
    }

    fn other_kernel(&mut self, x: Tensor) -> Tensor {
        let axis = self.axis(&x);
        let size = x.shape()[axis];
        match self.rng.random_range(0..4) {
            0 => x.softmax(axis),
            1 => x.cumsum(axis) / size.isqrt(),
            2 if x.numel() < ROOMY => Tensor::cat(&[&x, &x.tanh()], axis),
            _ => {
                let indices = Vec::from_iter(
                    (0..size.min(5)).map(|_| self.data.random_range(1..=size as i32)),
                );
                x.index_select(
                    axis,
                    &(Tensor::from_slice(&indices, [indices.len()], self.device) - 1),
                )
            }
        }
    }

    fn wild(&mut self, x: Tensor) -> Tensor {
        let y = self.partner(&x);
        let half = *[DType::F16, DType::BF16].choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..10) {
            0 | 1 => (x.to_dtype(half) * y.to_dtype(half) + 1).to_dtype(self.dtype),
            2 => (x + 1e4) - 1e4,
            3 => &x * &y - (&x + 1e-4) * &y,
            4 => (x * 50).to_dtype(DType::I64).square().to_dtype(self.dtype) * 1e-3,
            5 => x.gt(&y).to_dtype(DType::U8).sum(..) * y,
            6 => x.maximum(y).floor() + x,
            7 => {
                let infinite = x.relu().reciprocal();
                (&infinite - infinite.clone()).isnan().where_(y, infinite * x.zeros_like())
            }
            8 if x.ndim() > 0 => x.max_keepdim(self.axis(&x)) * y,
            _ => x / y,
        }
    }
}
