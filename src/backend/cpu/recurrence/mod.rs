//! The steps of an LSTM or a GRU.

mod cell;
mod weight;

use bytemuck::cast_slice_mut;

use self::weight::Weight;
use super::matrix::Matrix;
use super::{Call, TASK, dense, for_each_task};
use crate::Result;
use crate::ir::{Cell, Recurrence};

/// This many steps repay copying the weight into panels.
const MANY_STEPS: usize = 8;

pub(super) fn run(call: Call, recurrence: Recurrence) -> Result<()> {
    let Call { cpu, inputs, outputs } = call;
    let given = Matrix::within(&inputs[1], 0);
    let (batch, hidden) =
        (inputs[0].layout.shape[0] / recurrence.positions, given.shape[0].min(given.shape[1]));
    let packs = recurrence.positions >= MANY_STEPS;
    let mut room = packs.then(|| cpu.allocate(4 * inputs[1].layout.count())).transpose()?;
    let weight = Weight::new(given, batch, room.as_mut().map(|room| cast_slice_mut(room)));
    let steps = Steps { recurrence, weight, batch, hidden };
    let mut outputs = outputs.iter_mut().map(|output| cast_slice_mut(output));
    if recurrence.is_backward {
        let outputs = [(); 3].map(|()| outputs.next().expect("it has three outputs"));
        steps.backward(dense(&inputs[0]), dense(&inputs[2]), outputs);
    } else {
        let mut projected = cpu.scratch(batch * given.shape[1], 0.0)?;
        let (states, saved) = (outputs.next().expect("it has an output"), outputs.next());
        steps.forward(
            [0, 2, 3, 4].map(|input| dense(&inputs[input])),
            &mut projected,
            states,
            saved,
        );
    }
    Ok(())
}

struct Steps<'a> {
    recurrence: Recurrence,
    weight: Weight<'a>,
    batch: usize,
    hidden: usize,
}

impl Steps<'_> {
    fn forward(
        &self,
        [from_input, bias, first_hidden, first_carry]: [&[f32]; 4],
        projected: &mut [f32],
        states: &mut [f32],
        mut saved: Option<&mut [f32]>,
    ) {
        let Self { recurrence: Recurrence { cell, positions, .. }, batch, hidden, .. } = *self;
        let (units, width) = (batch * hidden, cell.gates() * hidden);
        let (states, carries) = states.split_at_mut(positions * units);
        carries.copy_from_slice(first_carry);
        let mut previous = None;
        for position in self.recurrence.steps() {
            let before =
                previous.map_or(first_hidden, |own: usize| &states[own * units..][..units]);
            self.weight.multiply(Matrix::dense(before, hidden), projected);
            let mut saved =
                saved.iter_mut().flat_map(|saved| self.rows_at(position, saved, Cell::SAVED));
            let rows = self.rows_at(position, states, 1).zip(carries.chunks_mut(hidden));
            self.for_each_row(
                rows.map(|row| (row, saved.next())),
                |row, ((state, carry), saved)| {
                    let from_input = &from_input[(position * batch + row) * width..][..width];
                    let projections = [from_input, &projected[row * width..][..width], bias];
                    cell::forward(cell, projections, carry, state, saved.unwrap_or_default());
                },
            );
            previous = Some(position);
        }
    }

    fn backward(
        &self,
        saved: &[f32],
        of_states: &[f32],
        [of_gates, of_projected, of_carries]: [&mut [f32]; 3],
    ) {
        let Self { recurrence: Recurrence { cell, positions, .. }, batch, hidden, .. } = *self;
        of_projected.fill(0.0);
        of_carries.copy_from_slice(&of_states[positions * batch * hidden..]);
        for position in self.recurrence.steps() {
            let rows = self
                .rows_at(position, of_gates, Cell::GRADIENTS)
                .zip(of_carries.chunks_mut(hidden));
            self.for_each_row(rows, |row, (of_gates, of_carry)| {
                let (at, width) = (position * batch + row, Cell::SAVED * hidden);
                let of_hidden =
                    [&of_states[at * hidden..][..hidden], &of_projected[row * hidden..][..hidden]];
                cell::backward(cell, &saved[at * width..][..width], of_hidden, of_carry, of_gates);
            });
            let own = Matrix::dense(of_gates, Cell::GRADIENTS * hidden)
                .rows(position * batch..(position + 1) * batch);
            self.weight.multiply(own.columns(0..cell.gates() * hidden), of_projected);
        }
    }

    /// The batch's rows, in a matrix with this many `parts` for each hidden unit.
    fn rows_at<'a>(
        &self,
        position: usize,
        matrix: &'a mut [f32],
        parts: usize,
    ) -> std::slice::ChunksMut<'a, f32> {
        let width = parts * self.hidden;
        matrix[position * self.batch * width..][..self.batch * width].chunks_mut(width)
    }

    fn for_each_row<T: Send>(
        &self,
        mut rows: impl Iterator<Item = T>,
        work: impl Fn(usize, T) + Sync,
    ) {
        let per_task = TASK.div_ceil(2 * Cell::SAVED * self.hidden);
        let tasks =
            (0..self.batch).step_by(per_task).map(|_| Vec::from_iter(rows.by_ref().take(per_task)));
        for_each_task(tasks, |task, rows| {
            (task * per_task..).zip(rows).for_each(|(index, row)| work(index, row))
        });
    }
}
