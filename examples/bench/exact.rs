//! The rows of `--losses`. They hold no times, so `diff` shows whether two builds compute the same bits.

use serde_json::{Value, json};
use tapegrad::prelude::*;

use crate::{Result, Step};

/// The result of each step, as the shortest text that reads back as the same f32.
pub fn losses(count: usize, step: &mut Step, device: &Device) -> Result<Value> {
    // Strings, since JSON has no NaN, and `Value` would widen a number to f64.
    row("losses", count, device, || {
        Ok(format!("{:?}", step()?.to_dtype(DType::F32).item::<f32>()?))
    })
}

/// A hash of every bit of each step's results, for steps that have no loss.
pub fn checksums(count: usize, step: impl Fn() -> Vec<Tensor>, device: &Device) -> Result<Value> {
    row("checksums", count, device, || {
        // FNV-1a by words. The standard library's hash may change with the compiler.
        let mut hash = 0xcbf2_9ce4_8422_2325_u64;
        for result in step() {
            for value in result.to_dtype(DType::F32).to_vec::<f32>()? {
                hash = (hash ^ u64::from(value.to_bits())).wrapping_mul(0x100_0000_01b3);
            }
        }
        Ok(format!("{hash:016x}"))
    })
}

fn row(
    key: &str,
    count: usize,
    device: &Device,
    mut step: impl FnMut() -> Result<String>,
) -> Result<Value> {
    let (mut results, mut dispatches) = (Vec::new(), Vec::new());
    device.sync()?;
    for _ in 0..count {
        let before = device.stats().dispatches;
        results.push(step()?);
        device.sync()?;
        dispatches.push(device.stats().dispatches - before);
    }
    Ok(
        json!({ key: results, "dispatches": dispatches, "peak_mib": device.stats().peak_bytes >> 20 }),
    )
}
