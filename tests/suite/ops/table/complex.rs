//! Each row on complex inputs. It gives PyTorch's answers and has every derivative, or else refuses them by name.

use tapegrad::PanicKind;
use tapegrad::autograd::{grad, gradcheck, jvp, vmap};
use tapegrad::prelude::*;

use super::samples::upstream;
use super::{Row, Trait, for_each_row, table};
use crate::support::*;

/// Each of these must take them in one of its rows.
const TAKE_COMPLEX: &str = "add sub mul div neg abs square reciprocal pow exp expm1 log log1p log2 log10 sqrt rsqrt sin cos \
    tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid eq ne isnan isinf isfinite where_ masked_fill sum mean \
    prod cumsum cumprod var std norm logsumexp normalize any all reshape permute expand flip roll cat stack split pad \
    pad_with slice slice_assign unfold diagonal trace tril diag_embed index index_put index_select gather scatter \
    scatter_add index_add masked_select matmul einsum tensordot outer real conj angle sgn fft ifft irfft fftn fftshift \
    solve inv matrix_norm matrix_power matrix_exp cross kron";

impl Row {
    /// Its complex sample, if it takes that.
    fn complex_inputs(&self, device: &Device) -> Option<Vec<Tensor>> {
        let inputs = self.complex_sample()?.on(device);
        caught(|| (self.op)(&inputs)).is_ok().then_some(inputs)
    }
}

#[test]
fn complex_inputs_give_pytorchs_answers_or_are_refused_by_name() {
    let names = Vec::from_iter(table().iter().map(Row::op_name));
    for_each_row(both(), |row, device| {
        let Some(sample) = row.complex_sample() else { return };
        let inputs = sample.on(device);
        let Err(Panic { message, place, kind }) = caught(|| (row.op)(&inputs)) else {
            if !row.is(Trait::Unlike("complex")) {
                row.expect(&inputs, &row.answer(&sample).expect("PyTorch refuses this"), "complex");
            }
            return;
        };
        assert!(
            kind == Some(PanicKind::DType) && place.contains("rows.rs"),
            "{message:?} blames {place}"
        );
        assert!(
            message.contains("complex") || message.contains("c64"),
            "{message:?} gives no cause"
        );
        // Another op of the row's expression may come first.
        let named = message.split(':').next().unwrap();
        let is_in_row = names.contains(&named) && row.torch.contains(&format!("{named}("));
        assert!(
            row.op_name().trim_end_matches("_keepdim") == named || is_in_row,
            "{message:?} does not name the op"
        );
    });
}

#[test]
fn the_usual_ops_take_complex_inputs() {
    let table = table();
    let takes = |op: &str| {
        table.iter().any(|row| row.op_name() == op && row.complex_inputs(&Device::cpu()).is_some())
    };
    let refusing = Vec::from_iter(TAKE_COMPLEX.split_whitespace().filter(|op| !takes(op)));
    assert!(refusing.is_empty(), "{refusing:?}");
}

#[test]
fn complex_derivatives_nest() {
    for_each_row([Device::cpu()], |row, device| {
        let is_smooth = !row.is(Trait::Kinked) && !row.is(Trait::Ragged);
        let Some(inputs) = row.complex_inputs(device).filter(|_| is_smooth) else { return };
        if !(row.op)(&inputs).dtype().is_float() {
            return;
        }
        for (index, z) in inputs.iter().enumerate().filter(|(_, z)| z.dtype().is_complex()) {
            let loss = |z: &Tensor| {
                let output = row.of(&inputs, index)(z);
                (upstream(&output) * output.square()).sum(..)
            };
            let gradient = grad(loss)(z);
            gradcheck(|z| grad(loss)(&z[0]), std::slice::from_ref(z)).unwrap();

            // Along the gradient, the slope is its squared length. A missing conjugate would change that.
            let squared = as_reals(&gradient).square().sum(..);
            assert_close(&jvp(loss)(z, &gradient).1, &squared, 10.0 * row.tolerance, "the slope");

            let each = Tensor::stack(&[gradient, grad(loss)(&z.conj())], 0);
            let batched = vmap(grad(loss))(&Tensor::stack(&[z, &z.conj()], 0));
            assert_close(&batched, &each, row.tolerance, "under vmap");
        }
    });
}
