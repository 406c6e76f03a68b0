//! The steps of an LSTM or a GRU. Each is a matmul, by whichever route suits it, and a dispatch for the cell.

use super::common::{Call, Epilogue};
use super::gemm;
use crate::Result;
use crate::backend::Support;
use crate::backend::gpu::runtime::{Encoder, GpuBuffer};
use crate::backend::gpu::shader::{Shader, Source, THREADS, params};
use crate::ir::{Cell, DType, Layout, Precision, Program, Recurrence};

pub const SUPPORT: Support = Support { reads: Support::HALVES, ..Support::PLAIN };

params! {
    struct Params {
        hidden: usize,
        /// The hidden units of the whole batch.
        units: usize,
        position: usize,
        positions: usize,
        is_first: u32,
        /// Where each of the cell's inputs starts.
        sequence_offset: usize,
        bias_offset: usize,
        given_offset: usize,
    }
}

#[derive(PartialEq, Eq, Hash)]
struct CellStep {
    cell: Cell,
    is_backward: bool,
    saves: bool,
}

impl Shader for CellStep {
    const NAME: &str = "cell";
    type Params = Params;

    fn source(&self) -> Source {
        Source::new()
            .flag("IS_LSTM", self.cell == Cell::Lstm)
            .flag("SAVES", self.saves)
            .constant("GATES", self.cell.gates())
            .constant("SAVED", Cell::SAVED)
            .constant("GRADIENTS", Cell::GRADIENTS)
            .include(include_str!("common.wgsl"))
            .include(match self.is_backward {
                false => include_str!("forward.wgsl"),
                true => include_str!("backward.wgsl"),
            })
    }
}

pub fn encode(
    encoder: &mut Encoder,
    recurrence: Recurrence,
    precision: Precision,
    call: Call,
) -> Result<()> {
    let weight = &call.inputs[1].layout.shape;
    let batch = call.inputs[0].layout.shape[0] / recurrence.positions;
    let steps = Steps { recurrence, precision, call, batch, hidden: weight[0].min(weight[1]) };
    if recurrence.is_backward { steps.backward(encoder) } else { steps.forward(encoder) }
}

struct Steps<'a> {
    recurrence: Recurrence,
    precision: Precision,
    call: Call<'a>,
    batch: usize,
    hidden: usize,
}

impl Steps<'_> {
    fn forward(&self, encoder: &mut Encoder) -> Result<()> {
        let [from_input, _, bias, first_hidden, first_carry] = self.call.inputs else {
            unreachable!("a recurrence has five inputs")
        };
        let (&Self { batch, hidden, .. }, states) = (self, self.call.outputs[0]);
        let projected = encoder.allocate(4 * batch * self.recurrence.cell.gates() * hidden)?;
        let inputs =
            [&projected, from_input.gpu_buffer(), first_carry.gpu_buffer(), bias.gpu_buffer()];
        let mut before = (first_hidden.gpu_buffer(), first_hidden.layout.clone());
        for (step, position) in self.recurrence.steps().enumerate() {
            self.multiply(encoder, before, &projected)?;
            let offsets = [first_carry, bias].map(|input| input.layout.offset);
            self.update_cells(encoder, [step, position], &inputs, offsets, self.call.outputs);
            before = (states, self.rows_at(position, hidden));
        }
        Ok(())
    }

    fn backward(&self, encoder: &mut Encoder) -> Result<()> {
        let ([saved, _, grad], &[of_gates, of_projected, of_carry]) =
            (self.call.inputs, self.call.outputs)
        else {
            unreachable!("its backward pass has three inputs and three outputs")
        };
        let (inputs, hidden) = ([of_projected, saved.gpu_buffer(), grad.gpu_buffer()], self.hidden);
        for (step, position) in self.recurrence.steps().enumerate() {
            let offsets = [grad.layout.offset, 0];
            self.update_cells(encoder, [step, position], &inputs, offsets, &[of_gates, of_carry]);
            let rows = self.rows_at(position, Cell::GRADIENTS * hidden);
            let of_hidden = rows.slice(1, 0, self.recurrence.cell.gates() * hidden, 1);
            self.multiply(encoder, (of_gates, of_hidden), of_projected)?;
        }
        Ok(())
    }

    /// The batch's rows in a dense matrix of this `width`.
    fn rows_at(&self, position: usize, width: usize) -> Layout {
        Layout { offset: position * self.batch * width, ..Layout::dense(&[self.batch, width]) }
    }

    /// Writes `rows` times the weight to `product`.
    fn multiply(
        &self,
        encoder: &mut Encoder,
        (buffer, rows): (&GpuBuffer, Layout),
        product: &GpuBuffer,
    ) -> Result<()> {
        let operands = [(buffer, &rows, DType::F32), self.call.inputs[1].operand()];
        let epilogue =
            Epilogue { program: &Program::result(DType::F32), inputs: &[], outputs: &[product] };
        gemm::encode(encoder, gemm::Matmul { precision: self.precision, operands, epilogue })
    }

    fn update_cells(
        &self,
        encoder: &mut Encoder,
        [step, position]: [usize; 2],
        inputs: &[&GpuBuffer],
        [given_offset, bias_offset]: [usize; 2],
        outputs: &[&GpuBuffer],
    ) {
        let Recurrence { cell, positions, is_backward, .. } = self.recurrence;
        let (hidden, units, is_first) =
            (self.hidden, self.batch * self.hidden, u32::from(step == 0));
        let sequence_offset = self.call.inputs[0].layout.offset;
        let params = Params {
            hidden,
            units,
            position,
            positions,
            is_first,
            sequence_offset,
            bias_offset,
            given_offset,
        };
        let shader = CellStep { cell, is_backward, saves: outputs.len() > 1 };
        encoder.with_work_of(2 * Cell::SAVED * units, |encoder| {
            encoder.dispatch(shader, inputs, outputs, &params, units.div_ceil(THREADS))
        });
    }
}
