//! What the debugging tools say of each row. They work on the host, so the CPU serves.

use tapegrad::Error;
use tapegrad::autograd::{detect_anomalies, to_dot, vmap};
use tapegrad::prelude::*;

use super::for_each_row;
use crate::support::*;

/// Without its folders, whose separator depends on the system.
const ROWS: &str = "rows.rs:";

#[test]
fn every_node_of_a_tape_names_the_users_line() {
    for_each_row([Device::cpu()], |row, device| {
        let track = |x: &Tensor| if x.dtype().is_float() { x.requires_grad() } else { x.clone() };
        let inputs = row.main_sample().on(device).map_leaves(track);
        let halves =
            inputs.map_leaves(|x| if x.is_tracked() { x.to_dtype(DType::BF16) } else { x.clone() });
        let batches = inputs.map_leaves(|x| x.unsqueeze(0));
        let others = [caught(|| (row.op)(&halves)), caught(|| vmap(&row.op)(&batches[..]))];
        for output in others.into_iter().flatten().chain([(row.op)(&inputs)]) {
            let graph = if output.is_tracked() { to_dot(&output, &()) } else { String::new() };
            let inside = Vec::from_iter(
                graph.lines().filter(|line| line.contains(".rs:") && !line.contains("ntests")),
            );
            assert!(inside.is_empty(), "{inside:?}");
        }
    });
}

#[test]
fn an_anomaly_is_reported_if_and_only_if_the_user_can_see_it() {
    for_each_row([Device::cpu()], |row, device| {
        let is_finite = |values: &[f64]| values.iter().all(|value| value.is_finite());
        let main = row.main_sample().on(device);
        // At zero, many formulas meet an infinity that they then discard. At 1e30, so may a row's own
        // chain of ops.
        let scaled = [0.0, 1.0, 1e30].map(|scale| {
            main.map_leaves(|x| if x.dtype().is_float() { x * scale } else { x.clone() })
        });
        for (index, inputs) in scaled.iter().enumerate() {
            let Ok(output) = caught(|| doubles(&(row.op)(inputs))) else { continue };
            if !inputs.iter().all(|x| is_finite(&doubles(x))) {
                continue;
            }
            match detect_anomalies(|| (row.op)(inputs)) {
                Err(error @ Error::Anomaly { .. }) => assert!(
                    (index == 2 || !is_finite(&output)) && error.to_string().contains(ROWS),
                    "sample {index}: {error}"
                ),
                // A mask's infinity is the user's own.
                other => assert!(
                    other.is_ok() && !output.iter().any(|value| value.is_nan()),
                    "sample {index}: a NaN went unreported"
                ),
            }
            if is_finite(&output) && index < 2 {
                let gradients = row.evaluate(inputs).1;
                let verdict = detect_anomalies(|| row.evaluate(inputs)).map(drop);
                assert_eq!(verdict.is_ok(), is_finite(&gradients), "sample {index}: {verdict:?}");
            }
        }
    });
}

#[test]
fn a_nan_in_the_data_is_blamed_on_the_users_line() {
    for_each_row([Device::cpu()], |row, _| {
        for sample in row.nonfinite_samples() {
            if let Ok(Err(error @ Error::Anomaly { .. })) =
                caught(|| detect_anomalies(|| (row.op)(&sample.inputs)))
            {
                assert!(error.to_string().contains(" at tests/"), "{}: {error}", sample.name);
            }
        }
    });
}
