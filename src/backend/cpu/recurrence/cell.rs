//! One step of one example's hidden units. A row of gates, or of what is saved, holds one part after another.

use crate::backend::cpu::loops::vectorized;
use crate::backend::cpu::scalar::{Real, sigmoid};
use crate::ir::Cell;

/// The units that are computed on the stack, where the compiler sees that no parts overlap.
const BLOCK: usize = 128;

/// `projections` are the input's, the hidden state's, and the latter's bias. `saved` may be empty.
pub(super) fn forward(
    cell: Cell,
    projections: [&[f32]; 3],
    carry: &mut [f32],
    state: &mut [f32],
    saved: &mut [f32],
) {
    match cell {
        Cell::Lstm => for_each_unit(
            &projections,
            carry,
            [state, saved],
            #[inline(always)]
            |own: [f32; 12], before| {
                let sum = |gate: usize| own[4 + gate] + own[8 + gate] + own[gate];
                let [input, forget, output] = [sigmoid(sum(0)), sigmoid(sum(1)), sigmoid(sum(3))];
                let candidate = sum(2).hyperbolic_tangent();
                let carry = forget * before + input * candidate;
                (
                    carry,
                    [output * carry.hyperbolic_tangent(), input, forget, candidate, output, before],
                )
            },
        ),
        Cell::Gru => for_each_unit(
            &projections,
            carry,
            [state, saved],
            #[inline(always)]
            |own: [f32; 9], before| {
                let from_hidden = |gate: usize| own[3 + gate] + own[6 + gate];
                let [reset, keep] =
                    [sigmoid(own[0] + from_hidden(0)), sigmoid(own[1] + from_hidden(1))];
                let candidate = (own[2] + reset * from_hidden(2)).hyperbolic_tangent();
                let carry = keep * (before - candidate) + candidate;
                (carry, [carry, reset, keep, candidate, from_hidden(2), before])
            },
        ),
    }
}

/// The hidden state's gradient comes in two terms.
pub(super) fn backward(
    cell: Cell,
    saved: &[f32],
    [from_above, from_later]: [&[f32]; 2],
    of_carry: &mut [f32],
    of_gates: &mut [f32],
) {
    let inputs = [saved, from_above, from_later];
    match cell {
        Cell::Lstm => for_each_unit(
            &inputs,
            of_carry,
            [of_gates, &mut []],
            #[inline(always)]
            |[input, forget, candidate, output, before, above, later], of_carry| {
                let (of_hidden, squashed) =
                    (above + later, (forget * before + input * candidate).hyperbolic_tangent());
                let of_carry = of_carry + through_tanh(of_hidden * output, squashed);
                let of_gates = [
                    through_sigmoid(of_carry * candidate, input),
                    through_sigmoid(of_carry * before, forget),
                    through_tanh(of_carry * input, candidate),
                    through_sigmoid(of_hidden * squashed, output),
                ];
                (of_carry * forget, of_gates)
            },
        ),
        Cell::Gru => for_each_unit(
            &inputs,
            of_carry,
            [of_gates, &mut []],
            #[inline(always)]
            |[reset, keep, candidate, from_hidden, before, above, later], of_carry| {
                let of_carry = of_carry + (above + later);
                let of_candidate = through_tanh(of_carry * (1.0 - keep), candidate);
                let of_reset = through_sigmoid(of_candidate * from_hidden, reset);
                let of_keep = through_sigmoid(of_carry * (before - candidate), keep);
                (of_carry * keep, [of_reset, of_keep, of_candidate * reset, of_candidate])
            },
        ),
    }
}

/// A gradient of the function's result `y`, as that of its argument.
#[inline(always)]
fn through_sigmoid(grad: f32, y: f32) -> f32 {
    grad * y * (1.0 - y)
}

#[inline(always)]
fn through_tanh(grad: f32, y: f32) -> f32 {
    grad * (1.0 - y * y)
}

/// `update` takes a unit's value in each part of `inputs`, and its carry. It gives the new carry, and values for as
/// many parts as `outputs` have.
#[inline(always)]
fn for_each_unit<const INPUTS: usize, const OUTPUTS: usize>(
    inputs: &[&[f32]],
    carries: &mut [f32],
    mut outputs: [&mut [f32]; 2],
    update: impl Fn([f32; INPUTS], f32) -> (f32, [f32; OUTPUTS]),
) {
    let hidden = carries.len();
    vectorized(
        #[inline(always)]
        || {
            let (mut given, mut results) = ([[0.0; BLOCK]; INPUTS], [[0.0; BLOCK]; OUTPUTS]);
            for (first, carries) in (0..).step_by(BLOCK).zip(carries.chunks_mut(BLOCK)) {
                let len = carries.len();
                for (copy, part) in
                    given.iter_mut().zip(inputs.iter().flat_map(|row| row.chunks(hidden)))
                {
                    copy[..len].copy_from_slice(&part[first..][..len]);
                }
                for (unit, carry) in (0..BLOCK).zip(carries) {
                    let values;
                    (*carry, values) =
                        update(std::array::from_fn(|part| given[part][unit]), *carry);
                    (0..OUTPUTS).for_each(|part| results[part][unit] = values[part]);
                }
                for (part, result) in
                    outputs.iter_mut().flat_map(|row| row.chunks_mut(hidden)).zip(&results)
                {
                    part[first..][..len].copy_from_slice(&result[..len]);
                }
            }
        },
    );
}
