//! Gradients, transforms, custom ops and solvers. Python flattens its trees into lists for these.

use std::sync::LazyLock;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tapegrad::autograd::{self, CustomOp, Pullback, Weights, WithAux};
use tapegrad::solvers::{self, KrylovOptions, OdeOptions};
use tapegrad::wgsl::Shader;
use tapegrad::{BackwardOptions, DType, Gradients, Param, Tensor};

use crate::argument::{Configure, Sizes};
use crate::callback::Callback;
use crate::failure::{require, value_error};
use crate::handle::{Held, Stored, hold};
use crate::modules::Parts;
use crate::operand::Real;

type Leaves = Vec<Tensor>;

/// A function that returns its result's leaves, and those of its auxiliary values.
fn with_aux(function: &Callback) -> impl Fn(&Leaves) -> WithAux<Leaves, Leaves> {
    |leaves| {
        let (value, aux) = function.call((leaves.clone(),));
        WithAux(value, aux)
    }
}

/// [`with_aux`], for a result that is one tensor.
fn scalar_with_aux(function: &Callback) -> impl Fn(&Leaves) -> WithAux<Tensor, Leaves> {
    |leaves| {
        let (value, aux) = function.call((leaves.clone(),));
        WithAux(value, aux)
    }
}

fn of_two(function: Callback) -> impl Fn(&Leaves, &Leaves) -> Leaves + Send + Sync {
    move |first, second| function.call((first.clone(), second.clone()))
}

fn of_three(function: Callback) -> impl Fn(&Leaves, &Leaves, &Leaves) -> Leaves + Send + Sync {
    move |first, second, third| function.call((first.clone(), second.clone(), third.clone()))
}

/// A custom op's name outlives it, in the faults that it causes.
fn kept(name: String) -> &'static str {
    static NAMES: LazyLock<Mutex<FxHashSet<&str>>> = LazyLock::new(Mutex::default);
    let mut names = NAMES.lock();
    let known = names.get(&*name).copied().unwrap_or_else(|| name.leak());
    names.insert(known);
    known
}

/// Runs `body` with `values` in place of those of `params`, frozen or not.
pub fn with_values<R>(params: &[Param], values: Vec<Tensor>, body: impl FnOnce() -> R) -> R {
    // `Weights::of` leaves out what is frozen, but `bound_to` does not.
    let like =
        |value: &Tensor| Param::new(Tensor::zeros_as(value.shape(), value.dtype(), value.device()));
    let mut weights = match params.iter().any(Param::is_frozen) {
        true => Weights::of(&Vec::from_iter(values.iter().map(like))).bound_to(params),
        false => Weights::of(params),
    };
    params.iter().zip(values).for_each(|(param, value)| weights[param] = value);
    autograd::with_weights(&weights, body)
}

fn krylov(rtol: Option<f64>, max_iter: Option<usize>) -> KrylovOptions {
    KrylovOptions::new().given(rtol, KrylovOptions::rtol).given(max_iter, KrylovOptions::max_iter)
}

functions! { PRIMITIVES:
    fn requires_grad(input: Tensor) -> Tensor { input.requires_grad() }
    fn with_hook(input: Tensor, hook: Callback) -> Tensor {
        input.with_hook(move |grad| hook.call((grad.clone(),)))
    }
    fn to_dot(output: Tensor, module: Parts) -> String { autograd::to_dot(&output, &module) }

    fn backward(
        input: Tensor, gradient: Option<Tensor>, retain_graph: bool, create_graph: bool,
        including: Leaves,
    ) -> Held<Gradients> {
        let options = BackwardOptions::new().retain_graph(retain_graph).create_graph(create_graph);
        hold(input.backward_with(
            &options.including(&including).given(gradient.as_ref(), BackwardOptions::upstream),
        ))
    }

    fn no_gradients() -> Held<Gradients> { hold(Gradients::default()) }
    fn gradients_overflowed(gradients: Held<Gradients>) -> Option<Tensor> { gradients.overflowed() }
    fn add_gradients(a: Held<Gradients>, b: Held<Gradients>) -> Held<Gradients> {
        hold(a.clone() + b.clone())
    }

    fn map_gradients(gradients: Held<Gradients>, change: Callback) -> Held<Gradients> {
        hold(gradients.map(|gradient| change.call((gradient.clone(),))))
    }

    /// If there is none and it `is_required`, the error says why.
    fn gradient_of(gradients: Held<Gradients>, key: Stored, is_required: bool) -> Option<Tensor> {
        match (key, is_required) {
            (Stored::Tensor(key), true) => Some(gradients[&key].clone()),
            (Stored::Param(key), true) => Some(gradients[&key].clone()),
            (Stored::Buffer(_), true) => return Err(value_error("a buffer has no gradient")),
            (Stored::Tensor(key), false) => gradients.get(&key).cloned(),
            (Stored::Param(key), false) => gradients.get(&key).cloned(),
            (Stored::Buffer(_), false) => None,
        }
    }

    /// A copy, with these gradients set or taken out.
    fn edit_gradients(
        gradients: Held<Gradients>, changes: Vec<(Param, Option<Tensor>)>,
    ) -> Held<Gradients> {
        let mut edited = gradients.clone();
        for (param, gradient) in changes {
            match gradient {
                Some(gradient) => edited.insert(&param, gradient),
                None => _ = edited.remove(&param),
            }
        }
        hold(edited)
    }

    fn value_and_grad(function: Callback, x: Leaves) -> (Tensor, Leaves, Leaves) {
        let WithAux((value, gradient), aux) =
            autograd::value_and_grad(scalar_with_aux(&function))(&x);
        (value, gradient, aux)
    }

    fn vjp(function: Callback, x: Leaves) -> (Leaves, Held<Pullback<Leaves, Leaves>>, Leaves) {
        let WithAux((value, pullback), aux) = autograd::vjp(with_aux(&function))(&x);
        (value, hold(pullback), aux)
    }

    fn pull_back(pullback: Held<Pullback<Leaves, Leaves>>, upstream: Leaves) -> Leaves {
        pullback(&upstream)
    }

    fn jvp(function: Callback, x: Leaves, direction: Leaves) -> (Leaves, Leaves, Leaves) {
        let WithAux((value, tangent), aux) = autograd::jvp(with_aux(&function))(&x, &direction);
        (value, tangent, aux)
    }

    /// A block for each leaf of the result, and in that for each of `x`.
    fn jacobian(function: Callback, x: Leaves, is_forward: bool) -> (Vec<Leaves>, Leaves) {
        let WithAux(blocks, aux) = match is_forward {
            true => autograd::jacobian_forward(with_aux(&function))(&x),
            false => autograd::jacobian(with_aux(&function))(&x),
        };
        (blocks, aux)
    }

    /// Along the first axes. The auxiliary values are those that all examples must share.
    fn vmap(function: Callback, x: Leaves) -> (Leaves, Leaves) {
        let WithAux(batched, shared) =
            autograd::vmap_axes(0, [Some(0), None], with_aux(&function))(&x);
        (batched, shared)
    }

    fn checkpoint(body: Callback) -> () { autograd::checkpoint(|| body.call(())) }
    fn detect_anomalies(body: Callback) -> () { autograd::detect_anomalies(|| body.call(()))? }
    fn with_weights(params: Vec<Param>, values: Leaves, body: Callback) -> () {
        with_values(&params, values, || body.call(()))
    }
    fn gradcheck(function: Callback, x: Leaves) -> () {
        autograd::gradcheck(|x| function.call((x.to_vec(),)), &x)?
    }

    fn associative_scan(combine: Callback, elements: Leaves, dim: isize) -> Leaves {
        tapegrad::associative_scan(of_two(combine), &elements, dim)
    }

    fn apply_custom(
        name: String, forward: Callback, backward: Option<Callback>, jvp: Option<Callback>,
        takes_batches: bool, x: Leaves,
    ) -> Leaves {
        let op = CustomOp::new(kept(name), move |x: &Leaves| forward.call::<Leaves>((x.clone(),)));
        let op = op
            .given(backward.map(of_three), CustomOp::backward)
            .given(jvp.map(of_three), CustomOp::jvp);
        op.takes_batches(takes_batches).apply(&x)
    }

    fn new_shader(name: String, source: String) -> Held<Shader> {
        hold(Shader::new(&name, &source)?)
    }

    fn launch(
        shader: Held<Shader>, kernel: String, inputs: Vec<(String, Tensor)>,
        outputs: Vec<(String, Sizes, DType)>, uniforms: Vec<(String, Real)>, threads: Option<Sizes>,
    ) -> Leaves {
        let mut launch =
            shader.kernel(&kernel).given(threads, |launch, threads| launch.threads(threads.0));
        for (name, input) in &inputs {
            launch = launch.input(name, input);
        }
        for (name, shape, dtype) in &outputs {
            launch = launch.output(name, &shape.0, *dtype);
        }
        for (name, value) in uniforms {
            launch = with_real!(value => launch.uniform(&name, value));
        }
        macro_rules! run {
            ($($count:literal)*) => {
                match outputs.len() {
                    $($count => launch.run::<$count>().into(),)*
                    count => return Err(value_error(format!("a kernel has 1 to 16 outputs, not {count}"))),
                }
            };
        }
        run!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    }

    fn solve_implicitly(
        solver: String, function: Callback, x: Leaves, params: Leaves, rtol: Option<f64>,
        max_iter: Option<usize>,
    ) -> Leaves {
        let (function, options) = (of_two(function), krylov(rtol, max_iter));
        match &*solver {
            "root" => solvers::root(function, &x, &params, &options),
            "fixed_point" => solvers::fixed_point(function, &x, &params, &options),
            _ => solvers::conjugate_gradient(function, &x, &params, &options),
        }
    }

    /// With `params`, by the adjoint method.
    fn odeint(
        dynamics: Callback, y0: Leaves, times: Vec<f64>, params: Option<Leaves>, rtol: Option<f64>,
        atol: Option<f64>, max_step_size: Option<f64>, max_steps: Option<usize>,
    ) -> Leaves {
        require(!y0.is_empty(), "odeint: the state has no tensor")?;
        let options = OdeOptions::new().given(rtol, OdeOptions::rtol).given(atol, OdeOptions::atol);
        let options = options
            .given(max_step_size, OdeOptions::max_step_size)
            .given(max_steps, OdeOptions::max_steps);
        let derivative = move |t: f64, y: &Leaves, params: &Leaves| {
            dynamics.call((t, y.clone(), params.clone()))
        };
        match params {
            Some(params) => solvers::odeint_adjoint(derivative, &y0, &times, &params, &options),
            None => solvers::odeint(|t, y| derivative(t, y, &Vec::new()), &y0, &times, &options),
        }
    }
}
