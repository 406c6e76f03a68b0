//! Runs an elementwise program one instruction at a time, over blocks that stay in the cache.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_traits::AsPrimitive;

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
                    DType::F16 => cast_slice_mut::<_, f16>(bytes)
                        .convert_from_f32_slice(registers.get(source)),
                    DType::BF16 => {
                        unary(cast_slice_mut(bytes), registers.get(source), bf16::from_f32)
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
                &Op::Input(index) => self.load(index, block.clone(), None, out),
                &Op::Gather { table, position } => {
                    self.load(table, block.clone(), Some(earlier.get(position)), out)
                }
                &Op::Literal(value) => fill(out, *dtype, value),
                &Op::Cast(source) => cast(out, *dtype, earlier, source, self.register(source)),
                Op::Call(func, arguments) => self.call(*func, out, earlier, arguments),
            }
            if matches!(op, Op::Cast(_) | Op::Call(..)) {
                narrow(out, *dtype);
            }
        }
        Registers { words, width, len }
    }

    fn register(&self, instruction: usize) -> DType {
        self.program.instructions[instruction].dtype.register()
    }

    /// Reads an input, or a table at `positions` along its last axis.
    fn load(&self, index: usize, block: Range<usize>, positions: Option<&[i32]>, out: &mut [u64]) {
        let input = &self.inputs[index];
        match (&input.source, input.dtype) {
            (&Source::Constant(value), dtype) => fill(out, dtype, value),
            (Source::Addresses, _) => {
                let (out, stride) = (cast_slice_mut::<_, i32>(out), self.walk.inner_stride(index));
                for (distance, run) in self.walk.runs(index, block) {
                    let start = input.layout.offset as isize + distance;
                    (0..).zip(&mut out[run]).for_each(|(i, x)| *x = (start + i * stride) as i32);
                }
            }
            (_, DType::F64 | DType::I64) => self.read::<u64, u64>(index, block, positions, out),
            (_, DType::F32 | DType::I32) => self.read::<u32, u32>(index, block, positions, out),
            (_, DType::F16) => self.read::<f16, f32>(index, block, positions, out),
            (_, DType::BF16) => self.read::<bf16, f32>(index, block, positions, out),
            (_, DType::U8 | DType::Bool) => self.read::<u8, i32>(index, block, positions, out),
        }
    }

    fn read<T: Pod, R: Pod + From<T>>(
        &self,
        index: usize,
        block: Range<usize>,
        positions: Option<&[i32]>,
        out: &mut [u64],
    ) {
        let (input, out) = (&self.inputs[index], cast_slice_mut::<_, R>(out));
        let (data, stride) = (elements::<T>(input.buffer()), self.walk.inner_stride(index));
        for (distance, run) in self.walk.runs(index, block) {
            let start = input.layout.offset.wrapping_add_signed(distance);
            let Some(positions) = positions else {
                zip_strided(&mut out[run], data, start, stride, |slot, value| *slot = value.into());
                continue;
            };
            let table_stride = input.layout.strides[input.layout.strides.len() - 1];
            for (i, (slot, &position)) in
                (0..).zip(out[run.clone()].iter_mut().zip(&positions[run]))
            {
                let further = i * stride + position as isize * table_stride;
                *slot = data[start.wrapping_add_signed(further)].into();
            }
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
            DType::I64 => typed(func, out, earlier, arguments, scalar::integer::<i64>),
            _ => typed(func, out, earlier, arguments, scalar::integer::<i32>),
        }
    }
}

fn fill(out: &mut [u64], dtype: DType, value: Scalar) {
    let len = out.len();
    match dtype.register() {
        DType::F32 => cast_slice_mut(out)[..len].fill(value.to_f32()),
        DType::F64 => cast_slice_mut(out).fill(value.to_f64()),
        DType::I64 => cast_slice_mut(out).fill(value.to_i64()),
        _ => cast_slice_mut(out)[..len].fill(value.to_i32()),
    }
}

fn cast(out: &mut [u64], to: DType, earlier: Registers, source: usize, from: DType) {
    fn convert<T>(out: &mut [u64], to: DType, values: &[T])
    where
        T: Pod
            + PartialEq
            + AsPrimitive<f32>
            + AsPrimitive<f64>
            + AsPrimitive<i32>
            + AsPrimitive<i64>,
    {
        match to {
            DType::F32 | DType::F16 | DType::BF16 => {
                unary::<T, f32>(cast_slice_mut(out), values, T::as_)
            }
            DType::F64 => unary::<T, f64>(cast_slice_mut(out), values, T::as_),
            DType::I32 | DType::U8 => unary::<T, i32>(cast_slice_mut(out), values, T::as_),
            DType::I64 => unary::<T, i64>(cast_slice_mut(out), values, T::as_),
            DType::Bool => unary(cast_slice_mut(out), values, |x| i32::from(x != T::zeroed())),
        }
    }
    match from {
        DType::F32 => convert::<f32>(out, to, earlier.get(source)),
        DType::F64 => convert::<f64>(out, to, earlier.get(source)),
        DType::I64 => convert::<i64>(out, to, earlier.get(source)),
        _ => convert::<i32>(out, to, earlier.get(source)),
    }
}

/// Leaves in a register only values that `dtype` can hold.
fn narrow(register: &mut [u64], dtype: DType) {
    fn update<T: Pod>(register: &mut [u64], narrowed: impl Fn(T) -> T) {
        let len = register.len();
        cast_slice_mut(register)[..len].iter_mut().for_each(|x| *x = narrowed(*x));
    }
    match dtype {
        DType::U8 => update(register, |x: i32| x & 0xff),
        DType::Bool => update(register, |x: i32| (x != 0).into()),
        DType::F16 => update(register, |x| f16::from_f32(x).into()),
        DType::BF16 => update(register, |x| bf16::from_f32(x).into()),
        DType::F32 | DType::F64 | DType::I32 | DType::I64 => {}
    }
}
