//! The primitive behind elementwise ops. One rule for each input serves both modes of
//! differentiation, since the Jacobian is diagonal. For complex values, reverse mode takes its conjugate.

use crate::Tensor;
use crate::autograd::{Mapped, OnComplex, Primitive, Saved, Saves, apply};
use crate::ir::{ComplexExpr, Expr, Func};
use crate::tensor::Array;

/// What a rule reads: the first or the second input, or the output.
pub(in crate::ops) const A: Saves = Saves::input(0);
pub(in crate::ops) const B: Saves = Saves::input(1);
pub(in crate::ops) const OUTPUT: Saves = Saves::OUTPUT;
pub(in crate::ops) const NOTHING: Saves = Saves::NOTHING;

/// What it reads, and how it multiplies a gradient or a tangent by one partial derivative.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Partial(pub Saves, pub fn(&Tensor, &Saved) -> Tensor);

/// For functions that are constant between their jumps.
pub(in crate::ops) const FLAT: Partial = Partial(NOTHING, |g, _| g.zeros_like());

pub(super) const SAME: Partial = Partial(NOTHING, |g, _| g.clone());

/// Several scalar functions that run as one kernel, in the register type of their result.
pub(super) type Formula<const N: usize> = for<'a> fn([Expr<'a>; N]) -> Expr<'a>;

#[derive(Clone, Copy)]
enum Body<const N: usize> {
    Func(Func),
    Formula(&'static str, Formula<N>),
    Composition(&'static str, fn(&[Tensor; N]) -> Tensor),
}

#[derive(Clone, Copy)]
struct Elementwise<const N: usize> {
    body: Body<N>,
    partials: [Partial; N],
}

/// Applies `func` to broadcastable inputs whose dtypes suit it.
#[track_caller]
pub(in crate::ops) fn elementwise<const N: usize>(
    func: Func,
    inputs: [&Tensor; N],
    partials: [Partial; N],
) -> Tensor {
    apply(Elementwise { body: Body::Func(func), partials }, &inputs)
}

/// Applies `body` to broadcastable inputs of one dtype, which the result has too.
#[track_caller]
pub(in crate::ops) fn formula<const N: usize>(
    name: &'static str,
    inputs: [&Tensor; N],
    body: Formula<N>,
    partials: [Partial; N],
) -> Tensor {
    apply(Elementwise { body: Body::Formula(name, body), partials }, &inputs)
}

/// [`formula`], for a body of ordinary ops on widened inputs. The tape sees none of them.
#[track_caller]
pub(in crate::ops) fn composition<const N: usize>(
    name: &'static str,
    inputs: [&Tensor; N],
    body: fn(&[Tensor; N]) -> Tensor,
    partials: [Partial; N],
) -> Tensor {
    apply(Elementwise { body: Body::Composition(name, body), partials }, &inputs)
}

impl<const N: usize> Primitive for Elementwise<N> {
    fn name(&self) -> &'static str {
        match self.body {
            Body::Func(func) => func.name(),
            Body::Formula(name, _) | Body::Composition(name, _) => name,
        }
    }

    fn run(&self, inputs: &[&Array]) -> Array {
        if let Body::Func(func) = self.body
            && func != Func::Where
            && inputs[0].is_complex()
        {
            return run_complex(func, inputs);
        }
        let inputs: [_; N] = std::array::from_fn(|index| inputs[index]);
        let [output] = match self.body {
            Body::Func(func) => Array::map(inputs, |arguments| [Expr::call(func, &arguments)]),
            Body::Formula(_, body) => Array::map(inputs, |arguments| {
                [body(arguments.map(Expr::widened)).cast_like(arguments[0])]
            }),
            Body::Composition(_, body) => [body(&inputs.map(|input| input.widened().into()))
                .whole_batch()
                .cast(inputs[0].dtype())],
        };
        output
    }

    fn on_complex(&self) -> OnComplex {
        match self.body {
            Body::Func(Func::Where) => OnComplex::ByParts,
            Body::Func(func)
                if func.complex_unary().is_some() || func.complex_binary().is_some() =>
            {
                OnComplex::Whole
            }
            _ => OnComplex::Refuses,
        }
    }

    fn saves(&self, input: usize) -> Saves {
        self.partials[input].0
    }

    fn vjp(&self, input: usize, grad: &Tensor, saved: &Saved) -> Tensor {
        let times_derivative = self.partials[input].1;
        match grad.dtype().is_complex() {
            true => times_derivative(&grad.conj(), saved).conj(),
            false => times_derivative(grad, saved),
        }
    }

    fn jvp(&self, input: usize, tangent: &Tensor, saved: &Saved) -> Tensor {
        self.partials[input].1(tangent, saved)
    }

    fn batch(&self, inputs: &[Mapped]) -> Tensor {
        let aligned = Mapped::aligned(inputs);
        apply(*self, &std::array::from_fn::<_, N, _>(|index| &aligned[index]))
    }
}

fn run_complex(func: Func, inputs: &[&Array]) -> Array {
    let [a, b] = &inputs[0].parts();
    let [re, im] = match (func.complex_unary(), func.complex_binary()) {
        (Some(unary), _) => Array::map([a, b], |[a, b]| unary(ComplexExpr::new(a, b)).parts()),
        (_, Some(binary)) => {
            let [c, d] = &inputs[1].parts();
            Array::map([a, b, c, d], |[a, b, c, d]| {
                binary(ComplexExpr::new(a, b), ComplexExpr::new(c, d)).parts()
            })
        }
        _ => unreachable!("`on_complex` refuses it"),
    };
    Array::complex(re, im)
}
