//! The largest few of each row of logits, as top-k sampling needs them.

use tapegrad::prelude::*;

use crate::{Bench, Step};

const BATCH: usize = 256;
const VOCABULARY: usize = 50_257;
const K: usize = 50;

pub fn steps(bench: &Bench) -> Step {
    let logits = bench.operand([bench.scaled(BATCH), VOCABULARY]);
    Box::new(move || {
        let sum = logits.topk(K, -1, true).0.to_dtype(DType::F32).sum(..);
        sum.device().flush();
        Ok(sum)
    })
}
