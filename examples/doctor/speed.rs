//! Rough speeds of a matmul and a copy. The `bench` example measures with more care.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tapegrad::prelude::*;

use crate::program::Result;

/// Work grows until it takes this long, so that a slow adapter is spared the large sizes.
const ROUND_SECONDS: f64 = 0.05;
/// The largest matrix has 64 MiB, which any adapter can bind.
const SIDES: [usize; 5] = [256, 512, 1024, 2048, 4096];
const ROUNDS: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Speed {
    pub work: String,
    /// Of the square matrices.
    pub side: usize,
    pub rate: f64,
    pub unit: String,
}

/// Where tensor cores are real, F32 should beat Strict, and f16 should beat both.
pub fn measure(device: &Device) -> Result<Vec<Speed>> {
    let matmuls = [
        ("matmul, Strict", Precision::Strict, DType::F32),
        ("matmul, F32", Precision::F32, DType::F32),
        ("matmul, f16", Precision::Mixed, DType::F16),
    ];
    let mut speeds = Vec::new();
    for (work, precision, dtype) in matmuls {
        let (side, seconds) = time(device, dtype, |x| with_precision(precision, || x.matmul(x)))?;
        let rate = 2e-9 * (side as f64).powi(3) / seconds;
        speeds.push(Speed { work: work.into(), side, rate, unit: "GFLOP/s".into() });
    }
    // Each value is read and written. Negating it keeps the copy from being a view.
    let (side, seconds) = time(device, DType::F32, |x| -x)?;
    let rate = 8e-9 * (side as f64).powi(2) / seconds;
    speeds.push(Speed { work: "copy".into(), side, rate, unit: "GB/s".into() });
    Ok(speeds)
}

/// The side of the matrix that `op` was timed on, and the seconds of one call in the best round.
fn time(device: &Device, dtype: DType, op: impl Fn(&Tensor) -> Tensor) -> Result<(usize, f64)> {
    let round = |x: &Tensor, calls: usize| -> Result<f64> {
        let start = Instant::now();
        for _ in 0..calls {
            let _result = op(x);
            device.flush();
        }
        device.sync()?;
        Ok(start.elapsed().as_secs_f64() / calls as f64)
    };
    let mut sides = SIDES.into_iter().peekable();
    loop {
        let side = sides.next().expect("the loop ends at the last");
        let x = Tensor::randn([side, side], &Generator::new(0, device)).to_dtype(dtype);
        // This one compiles.
        round(&x, 1)?;
        let mut best = round(&x, 1)?;
        if best >= ROUND_SECONDS || sides.peek().is_none() {
            let calls = (ROUND_SECONDS / best).ceil() as usize;
            for _ in 0..ROUNDS {
                best = best.min(round(&x, calls)?);
            }
            return Ok((side, best));
        }
    }
}
