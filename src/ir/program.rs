//! Elementwise programs with any number of inputs and outputs.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};

use super::{DType, Func, Scalar};

/// Arguments name earlier instructions by position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// The value of this input at the current position.
    Input(usize),
    /// In an epilogue, what its reduction or matmul found for this position.
    Result,
    /// Part of the program, so a value that may change between steps must be an input instead.
    Literal(Scalar),
    /// Reads the input `table`, an i32 `position` times an i64 `stride` beyond where its view leads.
    Gather { table: usize, position: usize, stride: usize },
    /// Converts a value to the instruction's dtype.
    Cast(usize),
    /// The last argument's dtype selects the function's variant.
    Call(Func, SmallVec<[usize; 3]>),
    /// A float, as if it had passed through memory: no compiler may merge the arithmetic before it
    /// with the arithmetic after it. Nor can it tell that two `operand`s of an op are one value.
    Barrier { source: usize, operand: usize },
}

impl Op {
    pub fn arguments(&self) -> SmallVec<[usize; 3]> {
        match *self {
            Self::Input(_) | Self::Result | Self::Literal(_) => SmallVec::new(),
            Self::Gather { position, stride, .. } => smallvec![position, stride],
            Self::Cast(source) | Self::Barrier { source, .. } => smallvec![source],
            Self::Call(_, ref arguments) => arguments.clone(),
        }
    }

    /// This op in a program that numbers its instructions and its inputs differently.
    pub fn renumbered(
        &self,
        instruction: impl Fn(usize) -> usize,
        input: impl FnOnce(usize) -> usize,
    ) -> Self {
        match *self {
            Self::Result | Self::Literal(_) => self.clone(),
            Self::Input(index) => Self::Input(input(index)),
            Self::Gather { table, position, stride } => Self::Gather {
                table: input(table),
                position: instruction(position),
                stride: instruction(stride),
            },
            Self::Cast(source) => Self::Cast(instruction(source)),
            Self::Barrier { source, operand } => {
                Self::Barrier { source: instruction(source), operand }
            }
            Self::Call(func, ref arguments) => {
                Self::Call(func, arguments.iter().copied().map(instruction).collect())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub op: Op,
    pub dtype: DType,
}

/// Straight-line code, run once for each position of the outputs. One instruction reads each input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Program {
    /// Of the other fields, since every step looks its programs up in caches.
    hash: u64,
    pub instructions: Vec<Instruction>,
    pub input_count: usize,
    /// The inputs that it gathers from.
    pub tables: Vec<usize>,
    pub outputs: SmallVec<[usize; 3]>,
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// A program for each dtype, made when it is first needed.
type ByDType = [OnceLock<Arc<Program>>; 8];

/// The programs that a thread keeps for [`Program::shared`], each in a place that its hash picks.
const KEPT_PROGRAMS: usize = 1024;

fn hash_of(instructions: &[Instruction], outputs: &[usize]) -> u64 {
    FxBuildHasher.hash_one((instructions, outputs))
}

impl Program {
    pub fn new(instructions: Vec<Instruction>, outputs: SmallVec<[usize; 3]>) -> Self {
        let ops = || instructions.iter().map(|instruction| &instruction.op);
        let table = |op: &Op| if let Op::Gather { table, .. } = *op { Some(table) } else { None };
        let tables = Vec::from_iter(ops().filter_map(table));
        let input_count = tables.len() + ops().filter(|op| matches!(op, Op::Input(_))).count();
        let hash = hash_of(&instructions, &outputs);
        Self { hash, instructions, input_count, tables, outputs }
    }

    /// The same handle as the last time, as a rule. So a repeated op allocates no program, and the
    /// caches compare it by its address.
    pub(super) fn shared(instructions: &[Instruction], outputs: &[usize]) -> Arc<Self> {
        thread_local! {
            static KEPT: RefCell<Vec<Option<Arc<Program>>>> = vec![None; KEPT_PROGRAMS].into();
        }
        let make = || Arc::new(Self::new(instructions.to_vec(), outputs.into()));
        let find = |kept: &RefCell<Vec<Option<Arc<Self>>>>| {
            let place = hash_of(instructions, outputs) as usize % KEPT_PROGRAMS;
            match &mut kept.borrow_mut()[place] {
                Some(known) if known.instructions == instructions && *known.outputs == *outputs => {
                    known.clone()
                }
                place => place.insert(make()).clone(),
            }
        };
        KEPT.try_with(find).unwrap_or_else(|_| make())
    }

    /// Converts its one input.
    pub fn cast(from: DType, to: DType) -> Arc<Self> {
        static PROGRAMS: [ByDType; 8] = [const { [const { OnceLock::new() }; _] }; _];
        let make = || Self::trace([from], |[x]| [x.cast(to)]);
        PROGRAMS[from as usize][to as usize].get_or_init(make).clone()
    }

    /// Passes its one input on.
    pub fn input(dtype: DType) -> Arc<Self> {
        Self::cast(dtype, dtype)
    }

    /// The epilogue that stores the result as it is.
    pub fn result(dtype: DType) -> Arc<Self> {
        static PROGRAMS: ByDType = [const { OnceLock::new() }; _];
        let make = || Self::shared(&[Instruction { op: Op::Result, dtype }], &[0]);
        PROGRAMS[dtype as usize].get_or_init(make).clone()
    }

    /// From positions, a stride and a table of `dtype` to the table's values there.
    pub fn gather(dtype: DType) -> Arc<Self> {
        let instructions = [
            Instruction { op: Op::Input(0), dtype: DType::I32 },
            Instruction { op: Op::Input(1), dtype: DType::I64 },
            Instruction { op: Op::Gather { table: 2, position: 0, stride: 1 }, dtype },
        ];
        Self::shared(&instructions, &[2])
    }

    pub fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.outputs.iter().map(|&output| self.instructions[output].dtype)
    }

    pub fn is_table(&self, input: usize) -> bool {
        self.tables.contains(&input)
    }

    /// The sum of its functions' [`Func::cost`], and at least 1.
    pub fn cost(&self) -> usize {
        let cost = |instruction: &Instruction| match instruction.op {
            Op::Call(func, _) => func.cost(instruction.dtype),
            _ => 0,
        };
        self.instructions.iter().map(cost).sum::<usize>().max(1)
    }

    /// Whether it gathers or divides integers, and so must not run without a shader's run-time checks.
    pub fn needs_checks(&self) -> bool {
        let needs = |Instruction { op, dtype }: &Instruction| match op {
            Op::Call(Func::Div | Func::Fmod | Func::Pow, _) => !dtype.is_float(),
            Op::Gather { .. } => true,
            _ => false,
        };
        self.instructions.iter().any(needs)
    }

    /// The part of `instructions` that `outputs` need, and the old number of each of its inputs.
    pub fn needed_for(instructions: &[Instruction], outputs: &[usize]) -> (Self, Vec<usize>) {
        let mut is_needed = vec![false; instructions.len()];
        outputs.iter().for_each(|&output| is_needed[output] = true);
        for (position, Instruction { op, .. }) in instructions.iter().enumerate().rev() {
            if is_needed[position] {
                op.arguments().into_iter().for_each(|earlier| is_needed[earlier] = true);
            }
        }
        let (mut kept, mut moved_to, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for (Instruction { op, dtype }, is_needed) in instructions.iter().zip(is_needed) {
            moved_to.push(kept.len());
            if is_needed {
                let next_input = |old| {
                    inputs.push(old);
                    inputs.len() - 1
                };
                let op = op.renumbered(|earlier| moved_to[earlier], next_input);
                kept.push(Instruction { op, dtype: *dtype });
            }
        }
        (Self::new(kept, outputs.iter().map(|&output| moved_to[output]).collect()), inputs)
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.instructions.iter().map(|instruction| &instruction.op)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_can_trap_needs_checks_whatever_it_costs() {
        let of =
            |func, dtype| Program::trace([dtype; 2], |[a, b]| [a.with(func, b)]).needs_checks();
        for func in [Func::Div, Func::Fmod, Func::Pow] {
            assert!(of(func, DType::I32) && of(func, DType::I64) && !of(func, DType::F32));
        }
        assert!(Program::gather(DType::F32).needs_checks() && !of(Func::Mul, DType::I32));
    }
}
