//! Sorting rows, or finding their first few.

use bytemuck::cast_slice_mut;

use super::loops::vectorized;
use super::term::{Term, Total};
use super::{Call, Cpu, TASK, elements, split_outputs, try_for_each_task, zip_strided};
use crate::Result;
use crate::ir::{AxisRows, Order};

/// A shorter row is sorted by comparing.
const MIN_RADIX_LEN: usize = 512;
const DIGIT_BITS: usize = 8;
/// Where at most one value in this many is wanted, the rest are not sorted.
const FEW: usize = 8;
/// The values that a selection tests at once against the last that it keeps.
const BLOCK: usize = 64;

/// A key and a position. The position makes each unique, and so any sort stable.
type Entry = (i64, i32);

pub(super) fn run<T: Term>(Call { cpu, inputs, outputs }: Call, order: Order) -> Result<()> {
    let (layout, data) = (inputs[0].layout, elements::<T>(inputs[0].buffer()));
    let axis = layout.shape.len() - 1;
    let (rows, len, stride) =
        (AxisRows::new(axis, &[layout]), layout.shape[axis], layout.strides[axis]);
    let (per_task, inversion) = (TASK.div_ceil(len), -i64::from(order == Order::Descending));
    let (key, wanted) =
        (move |value: T| value.into().sort_key() ^ inversion, outputs[0].len() / 4 / rows.count());
    try_for_each_task(split_outputs(outputs, rows.count(), per_task), |task, mut outputs| {
        let selects = wanted <= len / FEW;
        let mut entries = cpu.scratch(if selects { 2 * wanted + BLOCK } else { len }, (0, 0))?;
        let count = outputs[0].len() / 4 / wanted;
        for (row, mut outputs) in (task * per_task..).zip(split_outputs(&mut outputs, count, 1)) {
            let start = layout.offset.wrapping_add_signed(rows.starts.distance(0, row));
            if selects {
                select(&mut entries, wanted, len, |first, keys| {
                    let start = start.wrapping_add_signed(first as isize * stride);
                    zip_strided(
                        keys,
                        data,
                        start,
                        stride,
                        #[inline(always)]
                        |slot, value| *slot = key(value),
                    );
                });
            } else {
                entries.iter_mut().zip(0..).for_each(|(entry, position)| entry.1 = position);
                zip_strided(&mut entries, data, start, stride, |entry, value| entry.0 = key(value));
                sort(cpu, &mut entries)?;
            }
            for (which, output) in outputs.iter_mut().enumerate() {
                let slots = cast_slice_mut(output).iter_mut().zip(&entries);
                slots.for_each(|(slot, &(key, position))| {
                    *slot = if which == 0 { position } else { key as i32 }
                });
            }
        }
        Ok(())
    })
}

/// Leaves the first `wanted` of `len` entries in `kept`, in order. `read` gives the keys from a position on.
#[inline(always)]
fn select(kept: &mut Vec<Entry>, wanted: usize, len: usize, read: impl Fn(usize, &mut [i64])) {
    kept.clear();
    let (mut keys, mut bound) = ([0; BLOCK], i64::MAX);
    vectorized(
        #[inline(always)]
        || {
            for first in (0..len).step_by(BLOCK) {
                let keys = &mut keys[..BLOCK.min(len - first)];
                read(first, keys);
                if keys.iter().fold(false, |any, &key| any | (key <= bound)) {
                    let entries = keys.iter().copied().zip(first as i32..);
                    kept.extend(entries.filter(|&(key, _)| key <= bound));
                }
                if kept.len() >= 2 * wanted {
                    bound = kept.select_nth_unstable(wanted - 1).1.0;
                    kept.truncate(wanted);
                }
            }
        },
    );
    kept.sort_unstable();
}

/// A radix sort, from the lowest digit up, which skips the digits that all keys share.
fn sort(cpu: &Cpu, entries: &mut Vec<Entry>) -> Result<()> {
    if entries.len() < MIN_RADIX_LEN {
        entries.sort_unstable();
        return Ok(());
    }
    let least = entries.iter().map(|entry| entry.0).min().unwrap_or(0);
    let unsigned = |entry: &Entry| entry.0.wrapping_sub(least) as u64;
    let mut varying = entries.iter().fold(0, |bits, entry| bits | unsigned(entry));
    let mut sorted = cpu.scratch(entries.len(), (0, 0))?;
    while varying != 0 {
        let (shift, mask) = (varying.trailing_zeros(), (1 << DIGIT_BITS) - 1);
        let (digit, mut starts) =
            (|entry: &Entry| (unsigned(entry) >> shift & mask) as usize, [0; 1 << DIGIT_BITS]);
        entries.iter().for_each(|entry| starts[digit(entry)] += 1);
        starts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for entry in &*entries {
            sorted[starts[digit(entry)]] = *entry;
            starts[digit(entry)] += 1;
        }
        std::mem::swap(entries, &mut sorted);
        varying &= !(mask << shift);
    }
    Ok(())
}
