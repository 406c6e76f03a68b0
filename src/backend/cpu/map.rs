//! Elementwise programs.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::interpreter::{BLOCK, Interpreter, Present, Registers};
use super::loops::unary;
use super::transpose::{copy_dense, near_axis};
use super::{TASK, elements, for_each_task, split_outputs};
use crate::backend::{Input, Source};
use crate::ir::{DType, Program};

pub(super) fn run(program: &Program, inputs: &[Input], outputs: &mut [&mut [u8]]) {
    let (reads, writes) = (program.input_count, program.outputs.len());
    for (part, outputs) in outputs.chunks_mut(writes).enumerate() {
        // The interpreter reads a row of the output at a time, which suits no transposition.
        if let [input @ Input { source: Source::Buffer(buffer), dtype: DType::F32, .. }] =
            &inputs[part * reads..][..reads]
            && *program == *Program::input(DType::F32)
            && near_axis(input.layout).is_some()
        {
            copy_dense::<f32>(elements(buffer), input.layout, cast_slice_mut(outputs[0]));
            continue;
        }
        run_part(program, &inputs[part * reads..][..reads], outputs, part * writes, None);
    }
}

/// `first` and `result` are those of [`Present`]. A spare last output may hold the result.
pub(super) fn run_part(
    program: &Program,
    inputs: &[Input],
    outputs: &mut [&mut [u8]],
    first: usize,
    result: Option<usize>,
) {
    let count = outputs[0].len() / program.instructions[program.outputs[0]].dtype.size();
    let interpreter = Interpreter::new(program, inputs);
    for_each_task(split_outputs(outputs, count, TASK), |task, mut pieces| {
        let (start, end) = (task * TASK, count.min((task + 1) * TASK));
        let scratch = &mut interpreter.scratch(end - start);
        let blocks = split_outputs(&mut pieces, end - start, BLOCK);
        for (from, mut outputs) in (start..).step_by(BLOCK).zip(blocks) {
            let present = Present { outputs: &outputs, first, result };
            let registers = interpreter.evaluate(from..end.min(from + BLOCK), &present, scratch);
            for (bytes, &source) in outputs.iter_mut().zip(&program.outputs) {
                store(bytes, program.instructions[source].dtype, registers, source);
            }
        }
    });
}

/// Writes the values of the instruction `source` as elements of `dtype`.
fn store(bytes: &mut [u8], dtype: DType, registers: Registers, source: usize) {
    match dtype {
        DType::U8 | DType::Bool => unary(bytes, registers.get::<i32>(source), |x| x as u8),
        DType::F16 => cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(registers.get(source)),
        DType::BF16 => unary(cast_slice_mut(bytes), registers.get(source), bf16::from_f32),
        DType::F32 | DType::I32 => bytes.copy_from_slice(cast_slice(registers.get::<u32>(source))),
        DType::F64 | DType::I64 => bytes.copy_from_slice(cast_slice(registers.get::<u64>(source))),
        DType::C64 | DType::C128 => unreachable!("a program sees only the parts"),
    }
}
