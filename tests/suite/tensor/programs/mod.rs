//! Random programs, which must give the same results fused, unfused and in f64 on the CPU.
//!
//! `TAPEGRAD_PROGRAMS=1000..51000` chooses the seeds, for every device.

mod machine;
mod ops;

use std::ops::Range;

use tapegrad::prelude::*;
use tapegrad::with_fusion;

use self::machine::{Flavour, Machine, Outcome};
use crate::support::*;

/// Of the largest expected value, or of 1 if that is more: programs keep their values near 1.
const F64_TOLERANCE: f64 = 1e-4;

/// Each program runs twice, with other numbers and slices, so that its plans are used again.
const ROUNDS: u64 = 2;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(chosen) = std::env::var("TAPEGRAD_PROGRAMS") else { return usual };
    let (start, end) = chosen.split_once("..").expect("TAPEGRAD_PROGRAMS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

fn compare(seeds: Range<u64>, device: &Device) {
    let mut failures = Vec::new();
    for (seed, round) in seeds.flat_map(|seed| (0..ROUNDS).map(move |round| (seed, round))) {
        let flavour = if seed % 3 == 2 { Flavour::Wild } else { Flavour::Smooth };
        let run = |fuses, device: &Device, dtype, choices: Option<&Outcome>| {
            with_fusion(fuses, || {
                Machine::new([seed, round], flavour, device, dtype, choices).run()
            })
        };
        let exact = run(false, &Device::cpu(), DType::F64, None);
        let [fused, unfused] =
            [true, false].map(|fuses| run(fuses, device, DType::F32, Some(&exact)));
        let mut difference =
            differ(&fused, &unfused, |_| 0.0).map(|text| format!("unfused: {text}"));
        if flavour == Flavour::Smooth {
            let allowed = |expected: &[f64]| {
                F64_TOLERANCE * expected.iter().fold(1.0, |most, x| x.abs().max(most))
            };
            difference =
                difference.or(differ(&fused, &exact, allowed).map(|text| format!("f64: {text}")));
        }
        failures.extend(
            difference.map(|text| format!("program {seed}, round {round}, against {text}")),
        );
    }
    assert!(failures.is_empty(), "on {device}:\n{}", failures.join("\n"));
}

fn differ(actual: &Outcome, expected: &Outcome, allowed: impl Fn(&[f64]) -> f64) -> Option<String> {
    assert!(!expected.reads.is_empty() && actual.reads.len() == expected.reads.len());
    (0..).zip(actual.reads.iter().zip(&expected.reads)).find_map(|(read, (actual, expected))| {
        assert_eq!(actual.len(), expected.len());
        let allowed = allowed(expected);
        let at = (0..actual.len()).find(|&at| !is_within(actual[at], expected[at], allowed))?;
        Some(format!("element {at} of read {read} is {}, not {}", actual[at], expected[at]))
    })
}

#[test]
fn random_programs_agree_on_the_cpu() {
    compare(seeds(0..600), &Device::cpu());
}

/// Lavapipe takes seconds to compile each program, so it gets few.
fn compare_on(gpu: &Device, first: u64, [on_hardware, in_software]: [u64; 2]) {
    compare(seeds(first..first + if is_software(gpu) { in_software } else { on_hardware }), gpu);
}

#[test]
fn random_programs_agree_on_the_gpu() {
    both().get(1).inspect(|gpu| compare_on(gpu, 0, [200, 18]));
}

#[test]
fn random_programs_agree_with_eight_bindings() {
    weakest_gpu().inspect(|gpu| compare_on(gpu, 200, [100, 6]));
}
