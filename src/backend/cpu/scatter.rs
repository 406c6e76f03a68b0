//! Scatters. The destinations are sorted, so each sums its own terms, in their order.

use bytemuck::{cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

use super::interpreter::{BLOCK, Interpreter, Present};
use super::loops::{unary, update_with};
use super::term::{Term, Total};
use super::{Call, TASK, along_axis, elements, for_each_task, map};
use crate::Result;
use crate::ir::{AxisRows, Layout, Program, Reducer};

/// Terms that go to one destination in runs this long are computed as they are needed.
const MIN_RUN: usize = 16;

pub(super) fn run<T: Term>(
    call: Call,
    reducer: Reducer,
    axis: usize,
    terms: &Program,
) -> Result<()> {
    let Call { cpu, inputs, .. } = call;
    let (layout, dtype) = (inputs[0].layout, terms.instructions[terms.outputs[0]].dtype);
    let (sources, rows) = (layout.shape[axis], AxisRows::new(axis, &[layout]));
    let (inner, identity) = (rows.inner, T::Total::identity(reducer, dtype));
    let [destinations, order] =
        [0, 1].map(|own| &elements::<i32>(inputs[own].buffer())[inputs[own].layout.offset..]);

    if inner < MIN_RUN || layout.compact().shape[axis + 1..].iter().any(|&size| size > 1) {
        let mut memory = cpu.allocate(dtype.size() * layout.count())?;
        let bytes = &mut cast_slice_mut(&mut memory)[..dtype.size() * layout.count()];
        map::run_part(terms, &inputs[2..], &mut [&mut *bytes], 0, None);
        let (values, dense) = (cast_slice::<_, T>(bytes), Layout::dense(&layout.shape));
        let rows = AxisRows::new(axis, &[&dense, layout]);
        return along_axis::accumulate::<T>(call, &rows, sources, identity, |starts, totals| {
            for rank in 0..sources {
                for (lane, &[first, list]) in starts.iter().enumerate() {
                    let [place, source] =
                        [destinations, order].map(|own| own[list as usize + rank] as usize);
                    let total = &mut totals[place * starts.len() + lane];
                    *total = total.combine(reducer, values[first as usize + source * inner].into());
                }
            }
        });
    }

    let (output, interpreter) =
        (cast_slice_mut::<_, T>(call.outputs[0]), Interpreter::new(terms, &inputs[2..]));
    let size = output.len() / rows.count();
    let per_task = (TASK / inner / sources.div_ceil(size)).max(1);
    for_each_task(output.chunks_mut(per_task * inner), |task, output| {
        let (scratch, mut totals) = (&mut interpreter.scratch(inner), [identity; BLOCK]);
        for (row, output) in (task * per_task..).zip(output.chunks_mut(inner)) {
            let (outer, place) = (row / size, (row % size) as i32);
            let list = rows.starts.distance(0, outer * inner) as usize;
            let (destinations, order) =
                (&destinations[list..][..sources], &order[list..][..sources]);
            let first = destinations.partition_point(|&other| other < place);
            let own = &order[first..]
                [..destinations[first..].iter().take_while(|&&other| other == place).count()];
            for (column, output) in (0..).step_by(BLOCK).zip(output.chunks_mut(BLOCK)) {
                let totals = &mut totals[..output.len()];
                totals.fill(identity);
                for &source in own {
                    let start = (outer * sources + source as usize) * inner + column;
                    let registers = interpreter.evaluate(
                        start..start + totals.len(),
                        &Present::NOTHING,
                        scratch,
                    );
                    let values = registers.get::<T>(terms.outputs[0]);
                    match reducer {
                        Reducer::Sum => update_with(totals, values, |total, x| {
                            total.combine(Reducer::Sum, x.into())
                        }),
                        _ => {
                            update_with(totals, values, |total, x| total.combine(reducer, x.into()))
                        }
                    }
                }
                unary(output, totals, AsPrimitive::as_);
            }
        }
    });
    Ok(())
}
