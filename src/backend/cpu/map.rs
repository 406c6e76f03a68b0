//! Runs an elementwise program one instruction at a time, over blocks that stay in the cache.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::scalar::{self, unary};
use super::{TASK, elements, for_each_task, split_outputs, zip_strided};
use crate::backend::{Input, Source};
use crate::ir::{DType, Func, Instruction, Op, Program, Scalar, Walk};

const BLOCK: usize = 512;

pub(super) fn run(program: &Program, inputs: &[Input], shape: &[usize], outputs: &mut [&mut [u8]]) {
    let walk = Walk::new(shape, inputs.iter().map(|input| &input.layout.strides[..]));
    let count = walk.count();
    let interpreter = Interpreter { program, inputs, walk };
    for_each_task(split_outputs(outputs, count, TASK), |task, mut outputs| {
        let (start, end) = (task * TASK, count.min((task + 1) * TASK));
        let width = BLOCK.min(end - start);
        let mut words = vec![0u64; program.instructions.len() * width];
        for first in (start..end).step_by(BLOCK) {
            let block = first..end.min(first + BLOCK);
            let registers = interpreter.evaluate(block.clone(), &mut words, width);
            for (output, &source) in outputs.iter_mut().zip(&program.outputs) {
                let dtype = program.instructions[source].dtype;
                let bytes =
                    &mut output[(first - start) * dtype.size()..][..block.len() * dtype.size()];
                match dtype {
                    DType::U8 | DType::Bool => {
                        unary(bytes, registers.get::<i32>(source), |x| x as u8)
                    }
                    _ => bytes.copy_from_slice(cast_slice(registers.bytes(source, dtype))),
                }
            }
        }
    });
}

struct Interpreter<'a> {
    program: &'a Program,
    inputs: &'a [Input<'a>],
    walk: Walk,
}

/// The values of the instructions evaluated so far: `len` of each, in `width` words.
#[derive(Clone, Copy)]
struct Registers<'a> {
    words: &'a [u64],
    width: usize,
    len: usize,
}

impl<'a> Registers<'a> {
    fn get<T: Pod>(self, instruction: usize) -> &'a [T] {
        &cast_slice(&self.words[instruction * self.width..])[..self.len]
    }

    fn bytes(self, instruction: usize, dtype: DType) -> &'a [u8] {
        &cast_slice(&self.words[instruction * self.width..])[..self.len * dtype.size()]
    }
}

impl Interpreter<'_> {
    fn evaluate<'w>(
        &self,
        block: Range<usize>,
        words: &'w mut [u64],
        width: usize,
    ) -> Registers<'w> {
        let len = block.len();
        for (position, Instruction { op, dtype }) in self.program.instructions.iter().enumerate() {
            let (earlier, out) = words.split_at_mut(position * width);
            let (earlier, out) = (Registers { words: earlier, width, len }, &mut out[..len]);
            match op {
                &Op::Input(index) => self.load(index, block.clone(), out),
                &Op::Literal(value) => fill(out, *dtype, Scalar::Int(value.into())),
                &Op::Cast(source) => cast(out, *dtype, earlier, source, self.register(source)),
                Op::Call(func, arguments) => self.call(*func, out, earlier, arguments),
            }
            narrow(cast_slice_mut(out), len, *dtype);
        }
        Registers { words, width, len }
    }

    fn register(&self, instruction: usize) -> DType {
        self.program.instructions[instruction].dtype.register()
    }

    fn load(&self, index: usize, block: Range<usize>, out: &mut [u64]) {
        match (&self.inputs[index].source, self.inputs[index].dtype) {
            (&Source::Constant(value), dtype) => fill(out, dtype, value),
            (_, DType::F64) => self.gather::<u64, u64>(index, block, out),
            (_, DType::F32 | DType::I32) => self.gather::<u32, u32>(index, block, out),
            (_, DType::U8 | DType::Bool) => self.gather::<u8, i32>(index, block, out),
        }
    }

    fn gather<T: Pod, R: Pod + From<T>>(&self, index: usize, block: Range<usize>, out: &mut [u64]) {
        let (input, out) = (&self.inputs[index], cast_slice_mut::<_, R>(out));
        let (data, stride) = (elements::<T>(input.buffer()), self.walk.inner_stride(index));
        for (distance, run) in self.walk.runs(index, block) {
            let start = input.layout.offset.wrapping_add_signed(distance);
            zip_strided(&mut out[run], data, start, stride, |slot, value| *slot = value.into());
        }
    }

    fn call(&self, func: Func, out: &mut [u64], earlier: Registers, arguments: &[usize]) {
        fn typed<T: Pod + PartialOrd>(
            func: Func,
            out: &mut [u64],
            earlier: Registers,
            arguments: &[usize],
            arithmetic: fn(Func, &mut [T], &[T], &[T]),
        ) {
            let (first, last) = (arguments[0], earlier.get::<T>(arguments[arguments.len() - 1]));
            if func == Func::Where {
                scalar::select(
                    cast_slice_mut(out),
                    earlier.get(first),
                    earlier.get(arguments[1]),
                    last,
                );
            } else if func.is_comparison() {
                scalar::compare(func, cast_slice_mut(out), earlier.get(first), last);
            } else {
                arithmetic(func, cast_slice_mut(out), earlier.get(first), last);
            }
        }
        match self.register(arguments[arguments.len() - 1]) {
            DType::F32 => typed(func, out, earlier, arguments, scalar::float::<f32>),
            DType::F64 => typed(func, out, earlier, arguments, scalar::float::<f64>),
            _ => typed(func, out, earlier, arguments, scalar::integer),
        }
    }
}

fn fill(out: &mut [u64], dtype: DType, value: Scalar) {
    let len = out.len();
    match dtype.register() {
        DType::F32 => cast_slice_mut(out)[..len].fill(value.to_f64() as f32),
        DType::F64 => cast_slice_mut(out).fill(value.to_f64()),
        _ => cast_slice_mut(out)[..len].fill(value.to_i32()),
    }
}

fn cast(out: &mut [u64], to: DType, earlier: Registers, source: usize, from: DType) {
    // f64 holds every register type exactly, so going through it rounds once.
    fn convert<T: Pod + Into<f64>>(out: &mut [u64], to: DType, values: &[T]) {
        match to {
            DType::F32 => unary(cast_slice_mut(out), values, |x| x.into() as f32),
            DType::F64 => unary(cast_slice_mut(out), values, Into::<f64>::into),
            DType::I32 | DType::U8 => unary(cast_slice_mut(out), values, |x| x.into() as i32),
            DType::Bool => unary(cast_slice_mut(out), values, |x| i32::from(x.into() != 0.0)),
        }
    }
    match from {
        DType::F32 => convert::<f32>(out, to, earlier.get(source)),
        DType::F64 => convert::<f64>(out, to, earlier.get(source)),
        _ => convert::<i32>(out, to, earlier.get(source)),
    }
}

fn narrow(register: &mut [i32], len: usize, dtype: DType) {
    match dtype {
        DType::U8 => register[..len].iter_mut().for_each(|x| *x &= 0xff),
        DType::Bool => register[..len].iter_mut().for_each(|x| *x = (*x != 0).into()),
        DType::F32 | DType::F64 | DType::I32 => {}
    }
}
