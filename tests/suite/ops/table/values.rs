//! Each row's values and gradients, on all kinds of input.

use tapegrad::prelude::*;

use super::samples::Sample;
use super::{Row, Trait, for_each_row};
use crate::support::*;

fn expect_main(row: &Row, device: &Device, context: &str, prepare: impl Fn(&Tensor) -> Tensor) {
    let sample = row.main_sample();
    let answer = row.answer(&sample).expect("PyTorch takes the main sample");
    row.expect(&sample.on(device).iter().map(prepare).collect::<Vec<_>>(), &answer, context);
}

#[cfg_attr(not(target_family = "wasm"), test)]
pub fn values_dtypes_and_gradients_are_pytorchs() {
    for_each_row(both(), |row, device| {
        expect_main(row, device, "main", Tensor::clone);
        let sample = row.main_sample();
        let (output, expected) =
            ((row.op)(&sample.on(device)), row.answer(&sample).unwrap().output);
        assert_eq!((output.dtype(), output.device()), (expected.dtype(), device));
    });
}

#[test]
fn f64_gives_the_same_answers() {
    for_each_row([Device::cpu()], |row, device| {
        expect_main(
            row,
            device,
            "f64",
            |x| if x.dtype().is_float() { in_f64(x) } else { x.clone() },
        );
    });
}

#[test]
fn webgpus_default_limits_suffice() {
    for_each_row(weakest_gpu(), |row, device| {
        tapegrad::with_fusion(true, || expect_main(row, device, "main", Tensor::clone))
    });
}

/// Row-major `values` after `skipped` others, each `step` from the last, with junk between.
fn stored_apart(values: &Tensor, skipped: usize, step: usize) -> Tensor {
    let mut stored = vec![99.0; skipped + step * values.numel()];
    stored[skipped..].iter_mut().step_by(step).zip(doubles(values)).for_each(|(slot, x)| *slot = x);
    let stored =
        Tensor::from_slice(&stored, [stored.len()], &Device::cpu()).to_dtype(values.dtype());
    stored.to_device(values.device()).slice(s![skipped..;step]).reshape(values.shape())
}

#[test]
fn views_give_the_same_answers() {
    for_each_row(both(), |row, device| {
        expect_main(row, device, "transposed", |x| {
            let reversed: Vec<_> = (0..x.ndim()).rev().collect();
            stored_apart(&x.permute(&reversed), 0, 1).permute(&reversed)
        });
        expect_main(row, device, "offset", |x| stored_apart(x, 3, 1));
        expect_main(row, device, "stepped", |x| stored_apart(x, 0, 3));
        expect_main(row, device, "flipped", |x| stored_apart(&x.flip(..), 1, 1).flip(..));
    });
}

#[test]
fn broadcast_and_constant_inputs_give_what_their_copies_do() {
    let broadcast =
        |x: &Tensor| if x.ndim() < 2 { x.clone() } else { x.narrow(0, 0, 1).expand(x.shape()) };
    let constant = |x: &Tensor| x.full_like(doubles(x)[0]);
    for_each_row(both(), |row, device| {
        let variants = [("broadcast", broadcast as fn(&Tensor) -> Tensor), ("constant", constant)];
        for (name, prepare) in variants.into_iter().filter(|_| !row.is(Trait::Fixed)) {
            let inputs: Vec<_> = row.main_sample().on(device).iter().map(prepare).collect();
            let copies: Vec<_> = inputs.iter().map(|x| stored_apart(x, 0, 1)).collect();
            let (actual, expected) = (row.evaluate(&inputs), row.evaluate(&copies));
            assert_close(&actual.0, &expected.0, row.tolerance, name);
            assert_near(&actual.1, &expected.1, row.tolerance, name);
        }
    });
}

impl Row {
    fn differs_on(&self, sample: &Sample) -> bool {
        let is_named = |quality: &Trait| matches!(quality, Trait::Unlike(start) if sample.name.starts_with(start));
        self.traits.iter().any(is_named)
    }

    /// The result, unless the op refuses the inputs as it should: by a panic that blames its caller,
    /// or by a fault.
    fn attempt(&self, inputs: &[Tensor], context: &str) -> Option<Tensor> {
        match caught(|| (self.op)(inputs)) {
            Ok(output) => in_f64(&output).to_vec::<f64>().is_ok().then_some(output),
            Err(Panic { message, place, kind }) => {
                assert!(place.contains("rows.rs"), "{context}: {message:?} blames {place}");
                assert!(kind.is_some(), "{context}: {message:?} has no kind");
                None
            }
        }
    }
}

#[test]
fn scalar_unit_and_empty_inputs_are_taken_or_refused_as_in_pytorch() {
    for_each_row(both(), |row, device| {
        for sample in row.shape_samples() {
            let (inputs, name) = (sample.on(device), &sample.name);
            match (row.attempt(&inputs, name), row.answer(&sample)) {
                _ if row.differs_on(&sample) => {}
                (Some(_), Some(answer)) => row.expect(&inputs, &answer, name),
                // Where PyTorch refuses an empty tensor, it is enough that both passes run.
                (Some(_), None) if name.starts_with("empty") => drop(row.evaluate(&inputs)),
                (ours, theirs) => assert!(
                    ours.is_some() == theirs.is_some(),
                    "{name}: we give {ours:?}, unlike PyTorch"
                ),
            }
        }
    });
}

#[cfg_attr(not(target_family = "wasm"), test)]
pub fn nan_infinity_and_extremes_come_out_as_in_pytorch() {
    for_each_row(both(), |row, device| {
        for sample in row.nonfinite_samples().iter().filter(|sample| !row.differs_on(sample)) {
            let output = (row.op)(&sample.on(device));
            let expected = row.answer(sample).expect("PyTorch takes any float").output;
            if !row.is(Trait::Pointwise) {
                assert_close(&output, expected, row.tolerance, &sample.name);
                continue;
            }
            let arguments = doubles(&sample.inputs[0].expand(output.shape()));
            for (index, (got, due)) in
                doubles(&output).into_iter().zip(doubles(expected)).enumerate()
            {
                // exp magnifies its argument's rounding by up to 88, and GPUs flush subnormal results.
                let allowed = 1e-5 * due.abs() + f64::from(f32::MIN_POSITIVE);
                let argument = arguments[index];
                assert!(
                    is_within(got, due, allowed),
                    "element {index}, of {argument:e}, is {got:e}, not {due:e}"
                );
            }
        }
    });
}

#[test]
fn integers_and_bools_give_pytorchs_values_and_dtypes() {
    for_each_row(both(), |row, device| {
        for sample in row.integer_samples().iter().filter(|sample| !row.differs_on(sample)) {
            let name = &sample.name;
            match (row.attempt(&sample.on(device), name), row.answer(sample)) {
                (Some(output), Some(answer)) => {
                    assert_eq!(output.dtype(), answer.output.dtype(), "{name}");
                    let tolerance = if output.dtype().is_float() { 1e-5 } else { 0.0 };
                    assert_close(&output, answer.output, tolerance, name);
                }
                // PyTorch lacks many kernels for these dtypes. Ours must at least agree with each other.
                (Some(output), None) => {
                    assert_close(&output, &(row.op)(&sample.inputs), 1e-5, name)
                }
                (None, Some(_)) => assert!(row.is(Trait::FloatsOnly), "{name}: PyTorch takes this"),
                (None, None) => {}
            }
        }
    });
}

#[cfg_attr(not(target_family = "wasm"), test)]
pub fn halves_stay_halves_and_are_within_their_rounding_of_f64() {
    for_each_row(both(), |row, device| {
        let halves = [(DType::F16, 2f64.powi(-10)), (DType::BF16, 2f64.powi(-7))];
        for (dtype, epsilon) in halves.into_iter().filter(|_| !row.is(Trait::Fixed)) {
            let convert = |inputs: &[Tensor], dtype, device: &Device| -> Vec<_> {
                let one =
                    |x: &Tensor| x.to_dtype(if x.dtype().is_float() { dtype } else { x.dtype() });
                inputs.iter().map(|x| one(x).to_device(device)).collect()
            };
            let rounded = convert(&row.main_sample().inputs, dtype, &Device::cpu());
            let actual = row.evaluate(&convert(&rounded, dtype, device));
            let expected = row.evaluate(&convert(&rounded, DType::F64, &Device::cpu()));
            let due = match expected.0.dtype() {
                DType::F64 if row.is(Trait::Widens) => DType::F32,
                DType::F64 => dtype,
                other => other,
            };
            assert_eq!(actual.0.dtype(), due);
            assert_close(&actual.0, &expected.0, epsilon, &dtype.to_string());
            assert_near(&actual.1, &expected.1, 4.0 * epsilon, &format!("{dtype} gradients"));
        }
    });
}

#[test]
fn bad_inputs_are_refused_at_the_callers_line_or_at_the_next_read() {
    for_each_row(both(), |row, device| {
        let inputs = row.main_sample().on(device);
        for bad in &row.bad {
            let here = format!("{}:{}:", bad.location.file(), bad.location.line());
            let message = match caught(|| (bad.call)(&inputs)) {
                Ok(output) if bad.is_fault => {
                    let fault = in_f64(&output).to_vec::<f64>().expect_err(bad.message);
                    format!("{fault}")
                }
                Err(Panic { message, place, kind }) if !bad.is_fault => {
                    assert!(kind.is_some(), "{message:?} has no kind");
                    format!("{message} at {place}")
                }
                other => panic!(
                    "{:?} was due, not {:?}",
                    bad.message,
                    other.map_err(|panic| panic.message)
                ),
            };
            assert!(message.starts_with(row.op_name()), "{message:?} does not name the op");
            assert!(message.contains(bad.message), "{message:?} lacks {:?}", bad.message);
            assert!(message.contains(&here), "{message:?} does not blame {here}");
        }
    });
}
