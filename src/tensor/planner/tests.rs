//! Replacements in a pass that fails, which no working device can be made to do.

use super::*;
use crate::backend::mock::Mock;
use crate::tensor::Waiting;
use crate::{DType, Result};

/// What the old array holds after a failed attempt to double it in place.
fn after_a_failed_replacement(runs_kernels: bool) -> Result<Vec<f32>> {
    let device = Device::new(Mock { fails_to_finish: true, skips: !runs_kernels, ..Mock::new() });
    let old = Array::from_bytes(bytemuck::cast_slice(&[1.0f32, 2.0]), DType::F32, &[2], &device);
    let [new] = Array::map([&old], |[x]| [x + x]);
    assert!(Replacement { old: &[&old], new: &[&new] }.run().is_err());
    assert_eq!(device.stats().buffers_created, 1, "the update was planned in place");
    pollster::block_on(old.read(Waiting::Block))
}

#[test]
fn old_values_come_back_if_nothing_ran() {
    assert_eq!(after_a_failed_replacement(false).unwrap(), [1.0, 2.0]);
}

#[test]
fn old_values_that_were_overwritten_are_faulted() {
    let error = after_a_failed_replacement(true).unwrap_err();
    assert_eq!(error.to_string(), "a kernel failed: refused");
}
