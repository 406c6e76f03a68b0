//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). `gpu/kernels/random/random.wgsl` is its twin.

use std::f32::consts::TAU;

use bytemuck::cast;

use super::{TASK, for_each_task};
use crate::ir::Distribution;

const ROUNDS: usize = 10;
const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const UNIT: f32 = 1.0 / (1 << 24) as f32;
const BYTES_PER_COUNTER: usize = 16;

pub(super) fn run(distribution: Distribution, seed: u64, counter: u64, output: &mut [u8]) {
    for_each_task(output.chunks_mut(TASK * BYTES_PER_COUNTER), |task, bytes| {
        for (index, slot) in bytes.chunks_mut(BYTES_PER_COUNTER).enumerate() {
            let bits = philox(seed, counter.wrapping_add((task * TASK + index) as u64));
            let [a, b, c, d] = bits.map(|bits| (bits >> 8) as f32 * UNIT);
            let drawn: [u8; BYTES_PER_COUNTER] = match distribution {
                Distribution::Uniform => cast([a, b, c, d]),
                Distribution::Normal => cast([normals(a, b), normals(c, d)]),
                Distribution::Integers => cast([bits[0], bits[1] >> 1, bits[2], bits[3] >> 1]),
            };
            slot.copy_from_slice(&drawn[..slot.len()]);
        }
    });
}

fn philox(seed: u64, counter: u64) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    let mut state = [counter as u32, (counter >> 32) as u32, 0, 0];
    for _ in 0..ROUNDS {
        let first = MULTIPLIERS[0] * u64::from(state[0]);
        let second = MULTIPLIERS[1] * u64::from(state[2]);
        state = [
            (second >> 32) as u32 ^ state[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ state[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
    }
    state
}

/// Box and Muller's transform. `1 - radial` is never zero, so the results are finite.
fn normals(radial: f32, angular: f32) -> [f32; 2] {
    let radius = (-2.0 * (1.0 - radial).ln()).sqrt();
    let (sin, cos) = (TAU * angular).sin_cos();
    [radius * cos, radius * sin]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn philox_gives_the_published_vector() {
        assert_eq!(philox(0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    }
}
