//! Runs a program one instruction at a time, over blocks of positions that stay in the cache.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use num_traits::AsPrimitive;

use super::loops::{select, unary, update};
use super::prefetch::Prefetch;
use super::words::Words;
use super::{elements, scalar, variates, zip_strided};
use crate::backend::{Input, Source};
use crate::ir::{DType, Func, Instruction, Layout, Op, Program, Scalar, Walk};

/// The most positions that are evaluated at once.
pub(super) const BLOCK: usize = 512;

pub(super) struct Interpreter<'a> {
    program: &'a Program,
    inputs: &'a [Input<'a>],
    walks: Vec<Walk>,
    /// Which instructions have the same values in every block: one value, or those of a row that is broadcast,
    /// as a bias is. A task computes those once.
    is_uniform: Vec<bool>,
    /// The positions after which they all repeat. It divides [`BLOCK`].
    period: usize,
    /// How many others there are, and at least one.
    steps: usize,
    /// The inputs that are read from end to end: their bytes, and those of an element.
    streams: Vec<(&'a [u8], usize)>,
    /// Each instruction's register. One is used again once its value is dead.
    registers: Vec<usize>,
}

/// What the outputs hold at a block's positions before it is stored.
pub(super) struct Present<'a> {
    pub outputs: &'a [&'a mut [u8]],
    /// The number that [`Source::Overwritten`] gives the first of them.
    pub first: usize,
    /// The one that holds the [`Op::Result`].
    pub result: Option<usize>,
}

impl Present<'_> {
    pub const NOTHING: Self = Self { outputs: &[], first: 0, result: None };
}

/// One task's registers.
pub(super) struct Scratch {
    words: Vec<Words>,
    /// At how many positions they hold the uniform values, and from which one of their period.
    filled: usize,
    phase: usize,
}

/// The `len` values of each instruction that is still alive.
#[derive(Clone, Copy)]
pub(super) struct Registers<'a> {
    words: &'a [Words],
    of_instruction: &'a [usize],
    len: usize,
}

impl<'a> Registers<'a> {
    pub fn get<T: Pod>(self, instruction: usize) -> &'a [T] {
        &cast_slice(&self.words[self.of_instruction[instruction]])[..self.len]
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program, inputs: &'a [Input<'a>]) -> Self {
        let walks: Vec<_> = inputs.iter().map(|input| Walk::of(input.layout)).collect();
        let mut is_uniform = Vec::with_capacity(program.instructions.len());
        let mut period = 1;
        for op in program.ops() {
            is_uniform.push(match *op {
                Op::Input(index) => match inputs[index].source {
                    Source::Constant(_) => true,
                    Source::Overwritten(_) => false,
                    _ => match (&walks[index].sizes[..], &walks[index].strides[0][..]) {
                        (&[_, row], [0, _]) if BLOCK.is_multiple_of(row) => {
                            period = period.max(row);
                            true
                        }
                        (_, strides) => strides == [0],
                    },
                },
                Op::Result | Op::Gather { .. } => false,
                _ => op.arguments().into_iter().all(|argument| is_uniform[argument]),
            });
        }
        let registers = assign_registers(program, &is_uniform);
        let varying = program.ops().zip(&is_uniform).filter(|&(_, &is_uniform)| !is_uniform);
        let steps = varying.filter(|(op, _)| !matches!(op, Op::Barrier { .. })).count().max(1);
        let streams = inputs.iter().zip(&walks).filter_map(|(input, walk)| {
            let (Source::Buffer(buffer), [1]) = (&input.source, &walk.strides[0][..]) else {
                return None;
            };
            let size = input.dtype.size();
            Some((&elements(buffer)[input.layout.offset * size..], size))
        });
        Self {
            program,
            inputs,
            streams: streams.collect(),
            walks,
            is_uniform,
            period,
            steps,
            registers,
        }
    }

    /// For a task of `positions` in all.
    pub fn scratch(&self, positions: usize) -> Scratch {
        let count = self.registers.iter().max().map_or(0, |last| last + 1);
        let words = (0..count).map(|_| Words::zeros(positions.min(BLOCK))).collect();
        Scratch { words, filled: 0, phase: 0 }
    }

    pub fn evaluate<'s>(
        &'s self,
        block: Range<usize>,
        present: &Present,
        Scratch { words, filled, phase }: &'s mut Scratch,
    ) -> Registers<'s> {
        let (len, of_instruction) = (block.len(), &self.registers[..]);
        if block.start % self.period != *phase {
            (*filled, *phase) = (0, block.start % self.period);
        }
        let streams =
            self.streams.iter().map(|&(bytes, size)| &bytes[block.start * size..block.end * size]);
        let outputs = present.outputs.iter().map(|output| &**output);
        let mut prefetch = Prefetch::beyond(streams.chain(outputs), self.steps);
        for (position, Instruction { op, dtype }) in self.program.instructions.iter().enumerate() {
            if self.is_uniform[position] && len <= *filled || matches!(op, Op::Barrier { .. }) {
                continue;
            }
            prefetch.advance();
            let register = of_instruction[position];
            let mut taken = std::mem::take(&mut words[register]);
            let (earlier, out) = (Registers { words, of_instruction, len }, &mut taken[..len]);
            match op {
                &Op::Input(index) => self.load(index, block.clone(), present, out),
                Op::Result => {
                    let host = present.result.expect("an epilogue has results");
                    widen(out, *dtype, present.outputs[host], Stretch::Whole)
                }
                &Op::Gather { table, position, stride } => {
                    let lookups = (earlier.get(position), earlier.get::<i64>(stride)[0] as isize);
                    let (input, walk) = (&self.inputs[table], &self.walks[table]);
                    let stretch = Stretch::View(input.layout, walk, block.clone(), Some(lookups));
                    widen(out, *dtype, elements(input.buffer()), stretch)
                }
                &Op::Literal(value) => fill(out, *dtype, value),
                &Op::Cast(source) => cast(out, *dtype, earlier, source, self.register(source)),
                Op::Call(func, arguments) => self.call(*func, out, earlier, arguments),
                Op::Barrier { .. } => {}
            }
            if matches!(op, Op::Cast(_) | Op::Call(..)) {
                narrow(out, *dtype);
            }
            words[register] = taken;
        }
        *filled = len.max(*filled);
        Registers { words, of_instruction, len }
    }

    fn register(&self, instruction: usize) -> DType {
        self.program.instructions[instruction].dtype.register()
    }

    fn load(&self, index: usize, block: Range<usize>, present: &Present, out: &mut [u64]) {
        let (&Input { ref source, dtype, layout }, walk) =
            (&self.inputs[index], &self.walks[index]);
        match source {
            &Source::Constant(value) => fill(out, dtype, value),
            Source::Iota => {
                let (out, stride) = (cast_slice_mut::<_, i32>(out), walk.inner_stride(0));
                for (distance, run) in walk.runs(0, block) {
                    let start = layout.offset as isize + distance;
                    (0..).zip(&mut out[run]).for_each(|(i, x)| *x = (start + i * stride) as i32);
                }
            }
            Source::Buffer(buffer) => {
                widen(out, dtype, elements(buffer), Stretch::View(layout, walk, block, None))
            }
            Source::Overwritten(output) => {
                widen(out, dtype, present.outputs[output - present.first], Stretch::Whole)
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
                select(cast_slice_mut(out), earlier.get(first), earlier.get(arguments[1]), last);
            } else if func.is_comparison() {
                scalar::compare(func, cast_slice_mut(out), earlier.get(first), last);
            } else {
                arithmetic(func, cast_slice_mut(out), earlier.get(first), last);
            }
        }
        match self.register(arguments[arguments.len() - 1]) {
            _ if func == Func::SortKey => {
                unary(cast_slice_mut(out), earlier.get(arguments[0]), scalar::sort_key)
            }
            DType::F32 if func.is_draw() => variates::draw::<f32>(func, out, earlier, arguments),
            DType::F64 if func.is_draw() => variates::draw::<f64>(func, out, earlier, arguments),
            DType::F32 => typed(func, out, earlier, arguments, scalar::float::<f32>),
            DType::F64 => typed(func, out, earlier, arguments, scalar::float::<f64>),
            DType::I64 => typed(func, out, earlier, arguments, scalar::integer::<i64>),
            _ => typed(func, out, earlier, arguments, scalar::integer::<i32>),
        }
    }
}

/// A barrier needs no register of its own: the CPU rounds every result as it is.
fn assign_registers(program: &Program, is_uniform: &[bool]) -> Vec<usize> {
    let mut origins = Vec::new();
    let mut last_uses = Vec::from_iter(0..program.instructions.len());
    for (position, op) in program.ops().enumerate() {
        origins.push(if let Op::Barrier { source, .. } = *op { origins[source] } else { position });
        op.arguments().into_iter().for_each(|argument| last_uses[origins[argument]] = position);
    }
    program.outputs.iter().for_each(|&output| last_uses[origins[output]] = usize::MAX);

    let (mut registers, mut busy_until) = (Vec::new(), Vec::new());
    for (position, &origin) in origins.iter().enumerate() {
        if origin < position {
            registers.push(registers[origin]);
            continue;
        }
        // A uniform value must outlast the block, so it shares with none before it or after it.
        let vacant = busy_until.iter().position(|&end| end < position && !is_uniform[position]);
        let register = vacant.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(register + 1), 0);
        busy_until[register] = if is_uniform[position] { usize::MAX } else { last_uses[position] };
        registers.push(register);
    }
    registers
}

/// Which elements of some memory to read.
enum Stretch<'a> {
    Whole,
    /// Those at a block of a view's positions. For a table, each lies further by a count of strides.
    View(&'a Layout, &'a Walk, Range<usize>, Option<(&'a [i32], isize)>),
}

/// Reads elements of `dtype` into a register.
fn widen(out: &mut [u64], dtype: DType, memory: &[u8], stretch: Stretch) {
    fn read<T: Pod, R: Pod + From<T>>(out: &mut [u64], memory: &[u8], stretch: Stretch) {
        let (out, data) = (cast_slice_mut::<_, R>(out), cast_slice::<_, T>(memory));
        let Stretch::View(layout, walk, block, lookups) = stretch else {
            return unary(out, data, R::from);
        };
        let stride = walk.inner_stride(0);
        if walk.rank() == 1 && stride == 1 && lookups.is_none() {
            return unary(out, &data[layout.offset..][block], R::from);
        }
        for (distance, run) in walk.runs(0, block) {
            let start = layout.offset.wrapping_add_signed(distance);
            let Some((counts, table_stride)) = lookups else {
                zip_strided(&mut out[run], data, start, stride, |slot, value| *slot = value.into());
                continue;
            };
            // A whole row of a table, as an embedding reads it.
            let first = counts[run.start];
            if counts[run.clone()].iter().fold(true, |all, &count| all & (count == first)) {
                let start = start.wrapping_add_signed(first as isize * table_stride);
                zip_strided(&mut out[run], data, start, stride, |slot, value| *slot = value.into());
                continue;
            }
            for (i, (slot, &count)) in (0..).zip(out[run.clone()].iter_mut().zip(&counts[run])) {
                let further = i * stride + count as isize * table_stride;
                *slot = data[start.wrapping_add_signed(further)].into();
            }
        }
    }
    match dtype {
        DType::F64 | DType::I64 => read::<u64, u64>(out, memory, stretch),
        DType::F32 | DType::I32 => read::<u32, u32>(out, memory, stretch),
        DType::F16 => read::<f16, f32>(out, memory, stretch),
        DType::BF16 => read::<bf16, f32>(out, memory, stretch),
        DType::U8 | DType::Bool => read::<u8, i32>(out, memory, stretch),
        DType::C64 | DType::C128 => unreachable!("a program sees only the parts"),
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
        T: Pod + PartialEq,
        T: AsPrimitive<f32> + AsPrimitive<f64> + AsPrimitive<i32> + AsPrimitive<i64>,
    {
        match to {
            DType::F32 | DType::F16 | DType::BF16 => {
                unary::<T, f32>(cast_slice_mut(out), values, T::as_)
            }
            DType::F64 => unary::<T, f64>(cast_slice_mut(out), values, T::as_),
            DType::I32 | DType::U8 => unary::<T, i32>(cast_slice_mut(out), values, T::as_),
            DType::I64 => unary::<T, i64>(cast_slice_mut(out), values, T::as_),
            DType::Bool => unary(cast_slice_mut(out), values, |x| i32::from(x != T::zeroed())),
            DType::C64 | DType::C128 => unreachable!("a program sees only the parts"),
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
    let len = register.len();
    let words = &mut cast_slice_mut::<_, i32>(register)[..len];
    match dtype {
        DType::U8 => update(words, |x| x & 0xff),
        DType::Bool => update(words, |x| (x != 0).into()),
        DType::F16 => {
            // The slice conversions find the processor's own instructions.
            let (floats, halves) = (cast_slice_mut(words), &mut [f16::ZERO; BLOCK][..len]);
            halves.convert_from_f32_slice(floats);
            halves.convert_to_f32_slice(floats);
        }
        DType::BF16 => update(cast_slice_mut(words), |x: f32| bf16::from_f32(x).into()),
        DType::F32 | DType::F64 | DType::I32 | DType::I64 => {}
        DType::C64 | DType::C128 => unreachable!("a program sees only the parts"),
    }
}
