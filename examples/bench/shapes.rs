//! Matmuls of odd sizes beside their aligned neighbours, and some with a long inner dimension.

use serde_json::{Value, json};

use crate::timing::median;
use crate::{Bench, Result, Step, computed, exact, rounded};

/// Which operand is the transpose of a row-major matrix.
#[derive(Clone, Copy, PartialEq)]
enum Transposed {
    Neither,
    A,
    B,
}

/// What a product stands for, and its m, k and n.
const PRODUCTS: [(&str, [usize; 3], Transposed); 10] = [
    ("logits", [8192, 768, 50_257], Transposed::B),
    ("logits", [8192, 768, 50_304], Transposed::B),
    ("input_gradient", [8192, 50_257, 768], Transposed::Neither),
    ("input_gradient", [8192, 50_304, 768], Transposed::Neither),
    ("weight_gradient", [50_257, 8192, 768], Transposed::A),
    ("weight_gradient", [50_304, 8192, 768], Transposed::A),
    ("square", [4095; 3], Transposed::Neither),
    ("square", [4096; 3], Transposed::Neither),
    ("weight_gradient", [768, 8192, 768], Transposed::A),
    ("weight_gradient", [256, 65_536, 256], Transposed::A),
];

/// A row for each product.
pub fn measure(bench: &Bench) -> Result<Vec<Value>> {
    let (device, mut rows) = (bench.rng.device(), Vec::new());
    for (product, [m, k, n], transposed) in PRODUCTS {
        device.reset_peak_bytes();
        let matrix = |[rows, columns]: [usize; 2], side| match transposed == side {
            true => bench.operand([columns, rows]).t(),
            false => bench.operand([rows, columns]),
        };
        let (a, b) = (matrix([m, k], Transposed::A), matrix([k, n], Transposed::B));
        let mut row = if let Some(count) = bench.exact_steps {
            exact::checksums(count, || vec![a.matmul(&b)], device)?
        } else {
            let mut step: Step = Box::new(move || Ok(computed(a.matmul(&b))));
            let seconds = median(&mut step, device)?.seconds;
            bench.profile(&mut step, &format!("-{m}x{k}x{n}"))?;
            json!({
                "median_ms": rounded(1e3 * seconds),
                "tflops": rounded(2.0 * (m * k * n) as f64 / seconds / 1e12),
            })
        };
        (row["product"], row["mkn"]) = (product.into(), json!([m, k, n]));
        rows.push(row);
    }
    Ok(rows)
}
