//! Densities, entropies, moments and divergences, and their derivatives.

use std::collections::BTreeMap;

use tapegrad::autograd::{grad, gradcheck, jvp, vmap};
use tapegrad::prelude::*;

use super::families::{FAMILIES, PAIRS, on_each_device, parameters};
use crate::ops::table::upstream;
use crate::support::*;

const TOLERANCE: f64 = 2e-5;

type Formula<'a> = &'a dyn Fn(&[Tensor]) -> Tensor;

/// Calls `check` with the key, the parameters and the function of all that PyTorch has an answer to.
fn for_each_formula(known: &BTreeMap<String, Tensor>, check: impl Fn(&str, &[Tensor], Formula)) {
    let mut checked = 0;
    let mut check = |key: String, inputs: &[Tensor], formula: Formula| {
        if known.contains_key(&key) {
            check(&key, inputs, formula);
            checked += 1;
        }
    };
    for (name, make) in FAMILIES {
        let (inputs, value) = (parameters(known, name), &known[&format!("{name}/value")]);
        check(format!("{name}/log_prob"), &inputs, &|x| make(x).log_prob(value));
        check(format!("{name}/entropy"), &inputs, &|x| make(x).entropy());
        check(format!("{name}/mean"), &inputs, &|x| make(x).mean());
        check(format!("{name}/variance"), &inputs, &|x| make(x).variance());
    }
    for (p, q, divergence) in PAIRS {
        let (first, second) = (parameters(known, p), parameters(known, &format!("{q}/other")));
        check(format!("{p}/from/{q}"), &[&first[..], &second].concat(), &|x| {
            divergence(&x[..first.len()], &x[first.len()..])
        });
    }
    assert_eq!(checked, known.keys().filter(|key| key.ends_with("/g")).count());
}

fn weighted(output: Tensor) -> Tensor {
    (upstream(&output) * output).sum(..)
}

fn end_to_end(parts: &[Tensor]) -> Tensor {
    Tensor::cat(&Vec::from_iter(parts.iter().map(|part| part.reshape(-1))), 0)
}

#[test]
fn values_and_gradients_are_pytorchs() {
    on_each_device(|device| {
        let known = fixture("distributions", device);
        for_each_formula(&known, |key, inputs, formula| {
            assert_close(&formula(inputs), &known[key], TOLERANCE, key);
            let gradients = end_to_end(&grad(|x| weighted(formula(x)))(inputs));
            assert_close(
                &gradients,
                &known[&format!("{key}/g")],
                TOLERANCE,
                &format!("the gradients of {key}"),
            );
        });
    });
}

#[test]
fn f64_gives_the_same_and_halves_give_f32() {
    let known = fixture("distributions", &Device::cpu());
    for_each_formula(&known, |key, inputs, formula| {
        let exact = formula(&Vec::from_iter(inputs.iter().map(in_f64)));
        assert_eq!(exact.dtype(), DType::F64, "{key}");
        assert_close(&exact, &known[key], 2e-7, key);
        assert_eq!(
            with_precision(Precision::Mixed, || formula(inputs)).dtype(),
            DType::F32,
            "{key}"
        );
    });
    let half = Tensor::ones([], &Device::cpu()).to_dtype(DType::BF16);
    let normal = tapegrad::distributions::Normal::new(&half, &half);
    assert_eq!((normal.loc().dtype(), normal.cdf(&half).item::<f32>().unwrap()), (DType::F32, 0.5));
}

#[test]
fn every_transform_passes_through_them() {
    let known = fixture("distributions", &Device::cpu());
    for_each_formula(&known, |key, inputs, formula| {
        let loss = |x: &[Tensor]| weighted(formula(x).square());
        let gradients = grad(loss)(inputs);
        assert_close(
            &jvp(loss)(inputs, &gradients).1,
            &end_to_end(&gradients).square().sum(..),
            TOLERANCE,
            key,
        );
        gradcheck(|x| end_to_end(&grad(loss)(x)), inputs)
            .unwrap_or_else(|error| panic!("{key}: {error}"));

        let others = Vec::from_iter(inputs.iter().map(|x| x * 1.001));
        let batches = Vec::from_iter(
            inputs.iter().zip(&others).map(|(x, other)| Tensor::stack(&[x, other], 0)),
        );
        let each = Tensor::stack(&[formula(inputs), formula(&others)], 0);
        assert_close(&vmap(formula)(&batches[..]), &each, TOLERANCE, key);
    });
}
