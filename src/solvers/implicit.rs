//! Implicit differentiation. If F(x, θ) = 0 then ∂F/∂x · dx = −∂F/∂θ · dθ, whatever found x. That linear system is
//! one more equation of the same kind, so derivatives of any order follow.

use std::slice::from_ref;
use std::sync::Arc;

use super::krylov::{KrylovOptions, Method};
use super::{detached, expect_nothing_captured, expect_precise, leaves_of};
use crate::Tensor;
use crate::autograd::{CustomOp, Tree, jvp, vjp};
use crate::module::{check_match, with_leaves, zeroed};
use crate::ops::autocast::without_rounding;
use crate::tensor::Site;

/// `solution`, with the derivatives by `params` that it has as a root of `residual(x, params)`.
///
/// Find it in any way: inside [`no_grad`](crate::no_grad), on the host, or by another library. Its own history is
/// ignored. Each derivative solves a linear system by GMRES, and is as accurate as the solution, which is not checked.
///
/// ```
/// use tapegrad::autograd::grad;
/// use tapegrad::prelude::*;
/// use tapegrad::solvers::{self, KrylovOptions};
///
/// let cube_root = |a: &Tensor| {
///     let by_newton = no_grad(|| (0..20).fold(a.ones_like(), |x, _| (2 * &x + a / x.square()) / 3));
///     solvers::root(|x, a| x.pow(3) - a, &by_newton, a, &KrylovOptions::new())
/// };
/// let slope = grad(cube_root)(&Tensor::full([], 8.0, &Device::auto()?));
/// assert!((slope.item::<f32>()? - 1.0 / 12.0).abs() < 1e-6);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn root<X: Tree, P: Tree>(
    residual: impl Fn(&X, &P) -> X + Send + Sync + 'static,
    solution: &X,
    params: &P,
    options: &KrylovOptions,
) -> X {
    let context = Context { site: Site::new("root"), method: Method::Gmres, options: *options };
    context.on_vectors(residual, solution, params, |residual, x, params| {
        context.attach(residual, x, params)
    })
}

/// [`root`], for a solution of `function(x, params) = x`.
#[track_caller]
pub fn fixed_point<X: Tree, P: Tree>(
    function: impl Fn(&X, &P) -> X + Send + Sync + 'static,
    solution: &X,
    params: &P,
    options: &KrylovOptions,
) -> X {
    let context =
        Context { site: Site::new("fixed_point"), method: Method::Gmres, options: *options };
    context.on_vectors(function, solution, params, |function, x, params| {
        context.attach(Arc::new(move |x, params| function(x, params) - x), x, params)
    })
}

/// The x with `operator(x, params) = b`, by conjugate gradients. The operator must be linear in x, symmetric or
/// Hermitian, and positive definite. All the tensors of `b` are one vector; for several, use `vmap`.
///
/// It keeps no iteration for the backward pass. Derivatives by `b` and `params` solve the same system again.
///
/// ```
/// use tapegrad::prelude::*;
/// use tapegrad::solvers::{self, KrylovOptions};
///
/// let b = Tensor::randn([100], &Generator::new(0, &Device::auto()?));
/// let damped = |x: &Tensor, damping: &Tensor| (2 + damping) * x - x.roll(1, 0) - x.roll(-1, 0);
/// let damping = Tensor::full([], 0.5, b.device());
/// let x = solvers::conjugate_gradient(damped, &b, &damping, &KrylovOptions::new());
/// assert!((damped(&x, &damping) - b).abs().max(..).item::<f32>()? < 1e-4);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn conjugate_gradient<X: Tree, P: Tree>(
    operator: impl Fn(&X, &P) -> X + Send + Sync + 'static,
    b: &X,
    params: &P,
    options: &KrylovOptions,
) -> X {
    let context = Context {
        site: Site::new("conjugate_gradient"),
        method: Method::ConjugateGradient,
        options: *options,
    };
    context
        .on_vectors(operator, b, params, |operator, b, params| context.solve(operator, b, params))
}

/// Of a real vector and the parameters.
type Function = Arc<dyn Fn(&Tensor, &[Tensor]) -> Tensor + Send + Sync>;

/// The values of a tree, end to end, with each complex one as two.
fn flattened(tree: &impl Tree) -> Tensor {
    Tensor::cat(&Vec::from_iter(tree.leaves().iter().map(|leaf| leaf.as_reals().flatten(0, -1))), 0)
}

/// Undoes [`flattened`].
fn unflattened<X: Tree>(vector: &Tensor, like: &X) -> X {
    let leaves = like.leaves();
    let sizes = Vec::from_iter(
        leaves.iter().map(|leaf| leaf.numel() * if leaf.dtype().is_complex() { 2 } else { 1 }),
    );
    let parts = vector.split_with_sizes(sizes, 0).into_iter().zip(leaves);
    with_leaves(
        like,
        parts.map(|(part, leaf)| part.restored_from_reals(leaf.dtype(), leaf.shape())),
    )
}

/// What a solution shares with the linear systems behind its derivatives.
#[derive(Clone, Copy)]
struct Context {
    site: Site,
    method: Method,
    options: KrylovOptions,
}

impl Context {
    /// Checks a user's function and its arguments, and gives them to `solve` without their structures.
    #[track_caller]
    fn on_vectors<X: Tree, P: Tree>(
        self,
        function: impl Fn(&X, &P) -> X + Send + Sync + 'static,
        x: &X,
        params: &P,
        solve: impl FnOnce(Function, &Tensor, &[Tensor]) -> Tensor,
    ) -> X {
        let (site, _precision) = (self.site, without_rounding());
        let (unknowns, leaves) = (leaves_of(site.op, x), leaves_of(site.op, params));
        check_value!(!unknowns.is_empty(), "{}: there is no tensor to solve for", site.op);
        for unknown in &unknowns {
            expect_precise(site, unknown);
            unknown.real().expect_same_dtype(site.op, &unknowns[0].real());
        }
        // Nothing reads this result, so its work never runs.
        let trial = function(&x.map_leaves(Tensor::detach), &params.map_leaves(Tensor::detach));
        check_match(
            &trial,
            x,
            |_| true,
            format_args!("{site}: the function's result does not match its argument"),
        );
        expect_nothing_captured(site, &trial.leaves());

        let (_site, like) = (site.enter(), (zeroed(x), zeroed(params)));
        let on_vector = move |x: &Tensor, params: &[Tensor]| {
            flattened(&function(&unflattened(x, &like.0), &with_leaves(&like.1, params.to_vec())))
        };
        unflattened(&solve(Arc::new(on_vector), &flattened(x), &leaves), x)
    }

    /// `x`, as the root of `residual` that varies with `params`.
    fn attach(self, residual: Function, x: &Tensor, params: &[Tensor]) -> Tensor {
        let for_jvp = residual.clone();
        let op = CustomOp::new(self.site.op, |(x, _): &(Tensor, Vec<Tensor>)| x.clone())
            .backward(move |(_, params), x, grad| {
                let adjoint =
                    self.solve_transposed(residual.clone(), grad, &[from_ref(x), params].concat());
                (x.zeros_like(), vjp(|params: &[Tensor]| residual(x, params))(params).1(&-adjoint))
            })
            .jvp(move |(_, params), x, (_, tangents)| {
                let (change, residual) = (
                    jvp(|params: &[Tensor]| for_jvp(x, params))(params, tangents).1,
                    for_jvp.clone(),
                );
                let jacobian = move |v: &Tensor, at: &[Tensor]| {
                    jvp(|x: &Tensor| residual(x, &at[1..]))(&at[0], v).1
                };
                self.solve(Arc::new(jacobian), &-change, &[from_ref(x), params].concat())
            });
        op.apply(&(x.detach(), params.to_vec()))
    }

    /// The x with `operator(x, params) = b`.
    fn solve(self, operator: Function, b: &Tensor, params: &[Tensor]) -> Tensor {
        let constants = detached(params);
        let x =
            self.method.solve(self.site, |x| operator(x, &constants), &b.detach(), self.options);
        self.attach_linear(operator, &x, b, params)
    }

    /// The u with uᵀ · ∂F/∂x = `grad`, `at` x and then the parameters. F runs once, for all iterations.
    fn solve_transposed(self, residual: Function, grad: &Tensor, at: &[Tensor]) -> Tensor {
        let pullback = move |at: &[Tensor]| vjp(|x: &Tensor| residual(x, &at[1..]))(&at[0]).1;
        let u = self.method.solve(self.site, pullback(&detached(at)), &grad.detach(), self.options);
        self.attach_linear(Arc::new(move |u, at| pullback(at)(u)), &u, grad, at)
    }

    /// The right-hand side becomes the first parameter of a residual.
    fn attach_linear(
        self,
        operator: Function,
        x: &Tensor,
        b: &Tensor,
        params: &[Tensor],
    ) -> Tensor {
        let residual = move |x: &Tensor, all: &[Tensor]| operator(x, &all[1..]) - &all[0];
        self.attach(Arc::new(residual), x, &[from_ref(b), params].concat())
    }
}
