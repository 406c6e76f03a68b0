//! Writing a few places of a large tensor, which takes another route than writing many.

use tapegrad::ScatterReduction;
use tapegrad::autograd::{jvp, vjp, vmap};
use tapegrad::prelude::*;

use crate::support::*;

/// A target this small takes the dense route, which the op table checks against PyTorch.
const SMALL: usize = 8;
const LARGE: usize = 12_000;

type Write = fn(&Tensor, &Tensor, &Tensor) -> Tensor;

/// The rows of `values` go to those that `at` lists, or each value to the row at its own place in `each`.
fn writes() -> [Write; 7] {
    fn each(at: &Tensor) -> Tensor {
        Tensor::stack(&[at.clone(), at.flip(0), at.zeros_like()], 1)
    }
    [
        |x, at, values| x.index_put(&[at], values, false),
        |x, at, values| x.t().index_put(&[None, Some(at)], values.t(), true).t(),
        |x, at, values| x.index_add(0, at, values),
        |x, at, values| x.scatter(0, &each(at), values),
        |x, at, values| x.scatter_add(0, &each(at).narrow(1, 0, 2), values),
        |x, at, values| x.scatter_reduce(0, &each(at), values, ScatterReduction::Mean, true),
        |x, at, values| x.scatter_reduce(0, &each(at), values, ScatterReduction::Max, false),
    ]
}

#[test]
fn values_and_derivatives_are_those_of_the_dense_route() {
    for device in both() {
        let rng = &Generator::new(0, &device);
        for (place, write) in writes().into_iter().enumerate() {
            for rows in [&[5, 0, 5, 7, 5][..], &[3]] {
                let at = &Tensor::from_indices(rows, &device);
                let inputs = &[SMALL, rows.len()].map(|len| Tensor::randn([len, 3], rng));
                let direction = &inputs.map_leaves(|input| input.randn_like(rng));
                let rest = &Tensor::randn([LARGE - SMALL, 3], rng);
                let dense = |[x, values]: &[Tensor; 2]| write(x, at, values);
                let whole =
                    |[x, values]: &[Tensor; 2]| write(&Tensor::cat(&[x, rest], 0), at, values);
                assert_eq!(read(&whole(inputs).slice(s![SMALL..])), read(rest));

                let results = |op: &dyn Fn(&[Tensor; 2]) -> Tensor| {
                    let (output, pullback) = vjp(op)(inputs);
                    let batch =
                        [0, 1].map(|own| Tensor::stack(&[&inputs[own], &direction[own]], 0));
                    let [of_x, of_values] = pullback(&direction[0]);
                    [output, of_x, of_values, jvp(op)(inputs, direction).1, vmap(op)(&batch)]
                };
                let sparse = results(&|inputs| whole(inputs).narrow(0, 0, SMALL));
                for (actual, due) in sparse.iter().zip(results(&dense)) {
                    assert_close(actual, &due, 1e-6, &format!("write {place} to {rows:?}"));
                }
            }
        }
    }
}

#[test]
fn narrow_dtypes_keep_their_neighbours_and_bad_indices_are_faults() {
    for device in both() {
        for dtype in [DType::U8, DType::F16, DType::I64] {
            let x = Tensor::ones([LARGE, 3], &device).to_dtype(dtype).contiguous();
            let written = x.index_put(&[Tensor::from_indices(&[1, 3], &device)], 7, false);
            let rows = doubles(&written.narrow(0, 0, 5).to_dtype(DType::F32).mean(1));
            assert_eq!(rows, [1.0, 7.0, 1.0, 7.0, 1.0]);
            let beyond = x.index_put(&[Tensor::from_indices(&[LARGE], &device)], 7, false);
            assert_fails(beyond.to_dtype(DType::F32).to_vec::<f32>(), "out of range");
        }
    }
}
