//! What a compiler with fast math may get wrong at infinity and NaN. `.ci/fast-math` runs
//! these on such a compiler, and `web/tests` in a browser.

use tapegrad::nn;
use tapegrad::prelude::*;

use crate::support::*;

const INFINITY: f32 = f32::INFINITY;
const VALUES: [f32; 9] = [-INFINITY, f32::MIN, -3.0, -0.0, 0.0, 0.5, f32::MAX, INFINITY, f32::NAN];

#[track_caller]
fn assert_each(actual: &Tensor, expected: impl IntoIterator<Item = f32>, context: &str) {
    let expected = Vec::from_iter(expected);
    let actual = read(&actual.to_dtype(DType::F32));
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (got, due)) in actual.into_iter().zip(expected).enumerate() {
        let allowed = 1e-5 * f64::from(due.abs());
        assert!(
            is_within(got.into(), due.into(), allowed),
            "{context}: element {index} is {got:e}, not {due:e}"
        );
    }
}

/// The operands are products in the same kernel, which such a compiler takes to be finite.
#[cfg_attr(not(target_family = "wasm"), test)]
pub fn results_that_overflow_compare_and_convert_as_ieee_754_says() {
    type Case = (&'static str, fn(&Tensor, &Tensor) -> Tensor, fn(f32, f32) -> f32);
    let cases: [Case; 10] = [
        ("lt", |a, b| a.lt(b), |a, b| (a < b).into()),
        ("ge", |a, b| a.ge(b), |a, b| (a >= b).into()),
        ("ne", |a, b| a.ne(b), |a, b| (a != b).into()),
        ("isfinite", |a, _| a.isfinite(), |a, _| a.is_finite().into()),
        ("isinf", |a, _| a.isinf(), |a, _| a.is_infinite().into()),
        ("isnan", |a, b| (a - b).isnan(), |a, b| (a - b).is_nan().into()),
        ("clamp", |a, _| a.clamp(f32::MIN, f32::MAX), |a, _| a.clamp(f32::MIN, f32::MAX)),
        ("where", |a, b| b.lt(0).where_(a, -INFINITY), |a, b| if b < 0.0 { a } else { -INFINITY }),
        ("i32", |a, _| a.to_dtype(DType::I32), |a, _| a as i32 as f32),
        ("i64", |a, _| a.to_dtype(DType::I64), |a, _| a as i64 as f32),
    ];
    for device in both() {
        let values = vector(&VALUES, &device);
        for (name, op, reference) in cases {
            let actual = op(&(values.unsqueeze(1) * 2), &(values.unsqueeze(0) * 4));
            let expected = VALUES.iter().flat_map(|a| VALUES.map(|b| reference(a * 2.0, b * 4.0)));
            let actual = actual.expand([VALUES.len(); 2]);
            assert_each(&actual, expected, &format!("{name} on {device}"));
        }
    }
}

#[cfg_attr(not(target_family = "wasm"), test)]
pub fn the_extremes_of_equal_values_are_that_value() {
    for device in both() {
        // Not a whole number of any thread's loads, so that each reduction is padded with its identity.
        let rows = vector(&VALUES, &device).unsqueeze(1) * Tensor::ones([37], &device);
        assert_each(&rows.max(1), VALUES, &format!("max on {device}"));
        assert_each(&rows.min(1), VALUES, &format!("min on {device}"));
    }
}

/// Two share a word, and the rows are and are not whole vectors.
#[cfg_attr(not(target_family = "wasm"), test)]
pub fn halves_store_infinity_and_nan_and_leave_their_neighbours_alone() {
    let values = [INFINITY, 1.0, -INFINITY, 0.0, f32::NAN, -2.0, 0.5, INFINITY, -INFINITY];
    for device in both() {
        for (dtype, count) in [DType::F16, DType::BF16].into_iter().flat_map(|d| [(d, 8), (d, 9)]) {
            let stored = vector(&values[..count], &device).to_dtype(dtype);
            device.flush();
            assert_each(&stored, values[..count].to_vec(), &format!("{dtype} on {device}"));
        }
    }
}

/// Most threads see only −∞, and their padding.
#[cfg_attr(not(target_family = "wasm"), test)]
pub fn masked_logits_have_no_weight() {
    for device in both() {
        for width in [5, 1000, 9001] {
            let row = |seen: [f32; 2]| {
                let mut row = vec![0f32; width];
                [row[1], row[width - 2]] = seen;
                row
            };
            let logits = Vec::from_iter(row([1.0, 3.0]).into_iter().map(f32::ln));
            let x = vector(&logits, &device).unsqueeze(0).requires_grad();
            let context = format!("{width} logits on {device}");
            assert_each(&x.softmax(1), row([0.25, 0.75]), &context);
            let loss = nn::cross_entropy(&x, &Tensor::from_slice(&[1i64], [1], &device));
            assert_each(&loss, [4f32.ln()], &context);
            assert_each(&loss.sum(..).backward()[&x], row([-0.75, 0.75]), &context);
        }
    }
}
