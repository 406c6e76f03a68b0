use super::*;
use crate::autograd::*;
use crate::ir::{DType, Func};
use crate::tensor::Device;

/// From `a` and `b` to `a b`, `a < b` as an integer, and `exp(a / b)`.
struct Three;

impl MultiPrimitive for Three {
    fn name(&self) -> &'static str {
        "three"
    }

    fn run(&self, inputs: &[&Array]) -> Vec<Array> {
        Vec::from(Array::map([inputs[0], inputs[1]], |[a, b]| {
            [a * b, a.with(Func::Lt, b).cast(DType::I32), (a / b).apply(Func::Exp)]
        }))
    }

    fn saves(&self, _: usize) -> Saves {
        Saves::EVERYTHING
    }

    fn vjp(&self, grads: &Derivatives, saved: &Saved, wanted: &[bool]) -> Vec<Option<Tensor>> {
        assert!(grads.len() == 3 && grads[1].is_none());
        let by = |input| chain(grads, [0, 2].map(|output| (output, partial(saved, output, input))));
        (0..2).map(|input| by(input).filter(|_| wanted[input])).collect()
    }

    fn jvp(&self, tangents: &Derivatives, saved: &Saved) -> Vec<Option<Tensor>> {
        let of =
            |output| chain(tangents, [0, 1].map(|input| (input, partial(saved, output, input))));
        vec![of(0), None, of(2)]
    }

    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor> {
        apply_multi(Self, &Vec::from_iter(&Mapped::aligned(inputs)))
    }
}

fn partial(saved: &Saved, output: usize, input: usize) -> Tensor {
    let (a, b, exp) = (saved.input(0), saved.input(1), &saved.outputs()[2]);
    [b.clone(), a.clone(), exp / b, -exp * a / b.square()][output + input].clone()
}

fn chain(given: &Derivatives, partials: [(usize, Tensor); 2]) -> Option<Tensor> {
    let terms = partials.into_iter().filter_map(|(at, by)| Some(given[at].as_ref()? * by));
    terms.reduce(|sum, term| sum + term)
}

type Function<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Each turns a function from a vector to a vector into another.
const TRANSFORMS: [fn(Function, &Tensor) -> Tensor; 6] = [
    |f, x| grad(|x| f(x).sin().sum(..))(x),
    |f, x| jvp(f)(x, &x.cos()).1,
    |f, x| vmap(f)(&Tensor::stack(&[x.clone(), x * 1.5], 0)).mean(0),
    |f, x| vmap(|row: &Tensor| f(&(row.zeros_like() + x)) * row)(&x.unsqueeze(0)).sum(0),
    |f, x| checkpoint(|| f(x)),
    |f, x| f(x),
];

#[test]
fn it_matches_differences_and_a_composition_in_every_nesting() {
    let x = Tensor::from_slice(&[0.7, 1.3, 0.4], [3], &Device::cpu()).to_dtype(DType::F64);
    let primitive = |a: &Tensor, b: &Tensor| apply_multi(Three, &[a, b]);
    let composed =
        |a: &Tensor, b: &Tensor| vec![a * b, a.lt(b).to_dtype(DType::I32), (a / b).exp()];
    let [first, second, both] = [&[0, 1][..], &[2], &[0, 1, 2]];
    for (used, detaches) in [(first, false), (second, false), (both, false), (both, true)] {
        for (outer, inner) in TRANSFORMS.iter().flat_map(|f| TRANSFORMS.map(|g| (f, g))) {
            let nested = |op: &dyn Fn(&Tensor, &Tensor) -> Vec<Tensor>, x: &Tensor| {
                let f = |x: &Tensor| {
                    let a = if detaches { x.detach() } else { x.clone() };
                    let outputs = op(&a, &(x.mean(..) + 0.1));
                    used.iter().fold(x.sin(), |sum, &index| sum + &outputs[index])
                };
                outer(&|x| inner(&f, x), x)
            };
            let [actual, expected] = [&primitive as &dyn Fn(&_, &_) -> _, &composed].map(|op| {
                let x = x.requires_grad();
                let y = nested(op, &x);
                let first = y.sum(..).backward_with(&BackwardOptions::new().create_graph(true));
                let second = first[&x].square().sum(..).backward();
                Tensor::cat(&[y, first[&x].clone(), second[&x].clone()], 0)
            });
            let error = ((actual - &expected).abs() / (expected.abs() + 1)).max(..);
            assert!(error.item::<f64>().unwrap() < 1e-9, "{used:?}: {error}");
            if !detaches {
                gradcheck(|x| nested(&primitive, &x[0]), std::slice::from_ref(&x)).unwrap();
            }
        }
    }
}

#[test]
fn graphs_and_anomalies_name_it() {
    // Its square is 0, so only the backward pass overflows.
    let a = Tensor::full([2], 1e-30, &Device::cpu()).requires_grad();
    let outputs = checkpoint(|| apply_multi(Three, &[&a, &a]));
    let graph = to_dot(&outputs[2], &());
    assert!(["three", "output 2 [2]", "saves 5, checkpointed"].iter().all(|s| graph.contains(s)));
    assert!(!outputs[1].is_tracked());

    let error =
        detect_anomalies(|| apply_multi(Three, &[&a, &a.zeros_like()])).unwrap_err().to_string();
    assert!(error.starts_with(&format!("three at {}", file!())), "{error}");
    let error = detect_anomalies(|| outputs[2].backward_with(&BackwardOptions::new().upstream(&a)));
    assert!(error.unwrap_err().to_string().starts_with("the backward pass of three at "));
}
