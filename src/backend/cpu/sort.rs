//! Sorting rows.

use bytemuck::cast_slice_mut;

use super::term::{Term, Total};
use super::{Call, TASK, elements, try_for_each_task, zip_strided};
use crate::Result;
use crate::ir::AxisRows;

pub(super) fn run<T: Term>(Call { cpu, inputs, outputs }: Call, descending: bool) -> Result<()> {
    let (layout, data) = (inputs[0].layout, elements::<T>(inputs[0].buffer()));
    let axis = layout.shape.len() - 1;
    let (rows, len) = (AxisRows::new(axis, &[layout]), layout.shape[axis]);
    let (per_task, inversion) = (TASK.div_ceil(len), -i64::from(descending));
    let tasks = cast_slice_mut::<_, i32>(outputs[0]).chunks_mut(per_task * len);
    try_for_each_task(tasks, |task, orders| {
        // A position makes each entry unique, and so any sort stable.
        let mut entries = cpu.scratch(len, (0, 0))?;
        for (row, order) in (task * per_task..).zip(orders.chunks_mut(len)) {
            let start = layout.offset.wrapping_add_signed(rows.starts.distance(0, row));
            entries.iter_mut().zip(0..).for_each(|(entry, position)| entry.1 = position);
            zip_strided(&mut entries, data, start, layout.strides[axis], |entry, value| {
                entry.0 = value.into().sort_key() ^ inversion;
            });
            entries.sort_unstable();
            order.iter_mut().zip(&entries).for_each(|(slot, entry)| *slot = entry.1);
        }
        Ok(())
    })
}
