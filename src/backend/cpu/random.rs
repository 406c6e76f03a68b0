//! Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). `gpu/kernels/random` is its twin.

use std::f32::consts::TAU;

use bytemuck::cast;

use super::{TASK, for_each_task};
use crate::backend::Input;
use crate::ir::{Distribution, Dropout};

const ROUNDS: usize = 10;
const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
const UNIT: f32 = 1.0 / (1 << 24) as f32;

pub(super) fn run(distribution: Distribution, inputs: &[Input], output: &mut [u8]) {
    let [seed, counter] = [0, 1].map(|input| inputs[input].constant().to_i64() as u64);
    let uniform = |bits: [u32; 4]| bits.map(|bits| (bits >> 8) as f32 * UNIT);
    match distribution {
        Distribution::Uniform => fill::<16>(seed, counter, output, |bits| cast(uniform(bits))),
        Distribution::Normal => fill::<16>(seed, counter, output, |bits| {
            let [a, b, c, d] = uniform(bits);
            cast([normals(a, b), normals(c, d)])
        }),
        Distribution::Integers => {
            fill::<16>(seed, counter, output, |[a, b, c, d]| cast([a, b >> 1, c, d >> 1]))
        }
        Distribution::Kept => {
            let threshold = inputs[2].constant().to_i64() as u32;
            fill(seed, counter, output, |bits| kept(bits, threshold).map(u8::from))
        }
    }
}

/// Each counter gives `BYTES` of the output.
fn fill<const BYTES: usize>(
    seed: u64,
    counter: u64,
    output: &mut [u8],
    drawn: impl Fn([u32; 4]) -> [u8; BYTES] + Sync,
) {
    for_each_task(output.chunks_mut(TASK * BYTES), |task, bytes| {
        for (index, slot) in bytes.chunks_mut(BYTES).enumerate() {
            let bits = philox(seed, counter.wrapping_add((task * TASK + index) as u64));
            slot.copy_from_slice(&drawn(bits)[..slot.len()]);
        }
    });
}

/// What `dropout` multiplies each value by, from the one at `first` on.
pub(super) fn dropout_factors(dropout: Dropout, first: u64) -> impl Iterator<Item = f32> {
    let draw = move |index| philox(dropout.seed, dropout.counter.wrapping_add(index));
    let all = (first / 4..).flat_map(move |index| kept(draw(index), dropout.threshold));
    all.skip(first as usize % 4).map(move |is_kept| f32::from(is_kept) * dropout.factor as f32)
}

fn kept(bits: [u32; 4], threshold: u32) -> [bool; 4] {
    bits.map(|bits| bits >> 8 >= threshold)
}

pub(super) fn philox(seed: u64, counter: u64) -> [u32; 4] {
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
