//! The ops that memory bounds, each beside a plain copy.

use serde_json::{Value, json};
use tapegrad::prelude::*;

use crate::timing::median;
use crate::{Result, Step, computed, rounded};

/// 256 MiB of f32.
const ELEMENTS: usize = 1 << 26;

/// Results that are held until a flush, so that one submission's cost does not count against one op.
/// Each has operands of its own, or the planner would compute one for all.
const OPS_PER_STEP: usize = 8;

type Op = fn(&Tensor, &Tensor) -> Tensor;

/// Each op's name, and how many times an operand's size it has to read and write.
const OPS: [(&str, usize, Op); 14] = [
    ("copy", 2, |a, _| a.flip(0).contiguous()),
    ("add", 3, |a, b| a + b),
    ("add_row", 2, |a, b| a + b.select(0, 0)),
    ("exp", 2, |a, _| a.exp()),
    ("gelu", 2, |a, _| a.gelu()),
    ("sin", 2, |a, _| a.sin()),
    ("lgamma", 2, |a, _| a.lgamma()),
    ("scale", 2, |a, _| a * 1.5),
    ("chain_of_ten", 2, |a, _| chain_of_ten(a)),
    ("sum_first", 1, |a, _| a.sum(0)),
    ("sum_last", 1, |a, _| a.sum(-1)),
    ("sum_all", 1, |a, _| a.sum(..)),
    ("softmax", 2, |a, _| a.softmax(-1)),
    ("transpose", 2, |a, _| a.t().contiguous()),
];

fn chain_of_ten(a: &Tensor) -> Tensor {
    let gate = ((a * 1.5 + 0.25).tanh() - a).sigmoid();
    ((gate * a).abs() + 1).sqrt().exp()
}

/// A row for each op, on matrices with `width` columns.
pub fn measure(width: usize, device: &Device) -> Result<Vec<Value>> {
    let (rng, shape) = (Generator::new(0, device), [ELEMENTS.div_ceil(width), width]);
    let pairs = [(); OPS_PER_STEP].map(|()| [(); 2].map(|()| Tensor::randn(shape, &rng)));
    let (mut rows, mut copy_rate) = (Vec::new(), None);
    for (name, passes, op) in OPS {
        let (pairs, bytes) = (pairs.clone(), passes * shape[0] * shape[1] * size_of::<f32>());
        let step = move || {
            let [last, _held @ ..] = pairs.each_ref().map(|[a, b]| op(a, b));
            Ok(computed(last))
        };
        let seconds = median(&mut (Box::new(step) as Step), device)?.seconds / OPS_PER_STEP as f64;
        let rate = bytes as f64 / seconds;
        rows.push(json!({
            "op": name,
            "shape": shape,
            "median_ms": rounded(1e3 * seconds),
            "gb_s": (rate / 1e9).round(),
            "of_copy": rounded(rate / *copy_rate.get_or_insert(rate)),
        }));
    }
    Ok(rows)
}
