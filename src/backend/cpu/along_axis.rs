//! The kernels that accumulate along one axis: scans and sums of windows.

use bytemuck::cast_slice_mut;
use num_traits::AsPrimitive;

use super::term::{Term, Total};
use super::{Call, TASK, elements, for_each_task, try_for_each_task};
use crate::Result;
use crate::backend::Input;
use crate::ir::{AxisRows, Reducer, Spacing};

/// The most rows that advance together, so that those adjacent in memory share cache lines,
const MAX_BUNDLE: usize = 32;
/// and the most totals that they may hold, unless one row needs more.
const MAX_TOTALS: usize = 1 << 21;

pub(super) fn scan<T: Term>(call: Call, reducer: Reducer, axis: usize) -> Result<()> {
    let input = &call.inputs[0];
    let (rows, value) = (AxisRows::new(axis, &[input.layout]), reader::<T>(input));
    let (stride, identity) = (input.layout.strides[axis], T::Total::identity(reducer, input.dtype));
    let len = input.layout.shape[axis];
    if rows.inner == 1 {
        let per_task = TASK.div_ceil(len);
        for_each_task(
            cast_slice_mut::<_, T>(call.outputs[0]).chunks_mut(per_task * len),
            |task, output| {
                for (row, output) in (task * per_task..).zip(output.chunks_mut(len)) {
                    let (start, mut running) = (rows.starts.distance(0, row), identity);
                    for (place, slot) in (0..).zip(output) {
                        running = running.combine(reducer, value(start + place * stride).into());
                        *slot = running.as_();
                    }
                }
            },
        );
        return Ok(());
    }
    accumulate::<T>(call, &rows, len, identity, |starts, totals| {
        let mut running = [identity; MAX_BUNDLE];
        for (place, totals) in (0..).zip(totals.chunks_mut(starts.len())) {
            for ((total, running), start) in totals.iter_mut().zip(&mut running).zip(starts) {
                *running = running.combine(reducer, value(start[0] + place * stride).into());
                *total = *running;
            }
        }
    })
}

pub(super) fn fold<T: Term>(call: Call, axis: usize, spacing: Spacing) -> Result<()> {
    let input = &call.inputs[0];
    let (layout, last) = (input.layout, input.layout.shape.len() - 1);
    let (rows, value) = (AxisRows::new(axis, &[&layout.without(last)]), reader::<T>(input));
    let (windows, taps) = (layout.shape[axis], layout.shape[last]);
    let zero = T::Total::identity(Reducer::Sum, input.dtype);
    accumulate::<T>(call, &rows, windows * taps, zero, |starts, totals| {
        for (tap, window) in (0..taps).flat_map(|tap| (0..windows).map(move |window| (tap, window)))
        {
            let place = window * spacing.step + tap * spacing.dilation;
            let distance =
                window as isize * layout.strides[axis] + tap as isize * layout.strides[last];
            for (total, start) in totals[place * starts.len()..].iter_mut().zip(starts) {
                *total = total.combine(Reducer::Sum, value(start[0] + distance).into());
            }
        }
    })
}

/// Reads an input at a distance from its first element.
fn reader<'a, T: Term>(input: &'a Input) -> impl Fn(isize) -> T + Sync + 'a {
    let (data, offset) = (elements::<T>(input.buffer()), input.layout.offset);
    move |distance| data[offset.wrapping_add_signed(distance)]
}

/// Fills the output one bundle of rows at a time. `work` gets where each row starts in each view,
/// and totals `[place, row]` that begin as `identity`. It reads `terms` values a row.
pub(super) fn accumulate<T: Term>(
    Call { cpu, outputs, .. }: Call,
    rows: &AxisRows,
    terms: usize,
    identity: T::Total,
    work: impl Fn(&[[isize; 2]], &mut [T::Total]) + Sync,
) -> Result<()> {
    let (output, inner) = (cast_slice_mut::<_, T>(outputs[0]), rows.inner);
    let size = output.len() / rows.count();
    let bundle = (MAX_TOTALS / size).clamp(1, MAX_BUNDLE);
    let per_task = (TASK / size.max(terms)).max(bundle).next_multiple_of(inner);
    let last_view = rows.starts.strides.len() - 1;
    try_for_each_task(output.chunks_mut(per_task * size), |task, output| {
        let (count, mut starts) = (output.len() / size, Vec::new());
        let mut scratch = cpu.scratch(bundle.min(count) * size, identity)?;
        for first in (0..count).step_by(bundle) {
            let members = first..count.min(first + bundle);
            let start =
                |row| [0, last_view].map(|view| rows.starts.distance(view, task * per_task + row));
            starts.splice(.., members.clone().map(start));
            let totals = &mut scratch[..starts.len() * size];
            if first > 0 {
                totals.fill(identity);
            }
            work(&starts, totals);

            let mut targets = [0; MAX_BUNDLE];
            for (target, row) in targets.iter_mut().zip(members) {
                *target = row / inner * size * inner + row % inner;
            }
            for (place, totals) in totals.chunks(starts.len()).enumerate() {
                for (total, target) in totals.iter().zip(targets) {
                    output[target + place * inner] = total.as_();
                }
            }
        }
        Ok(())
    })
}
