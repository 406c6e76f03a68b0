//! Implicit differentiation. If F(x, θ) = 0 then ∂F/∂x · dx = −∂F/∂θ · dθ, whatever found x. That linear system is
//! one more equation of the same kind, so derivatives of any order follow.

use std::sync::Arc;

use super::krylov::{KrylovOptions, Method};
use super::{expect_nothing_captured, expect_precise, leaves_of};
use crate::Tensor;
use crate::autograd::{CustomOp, Tree, check_like, jvp, vjp};
use crate::module::{with_leaves, zeroed};
use crate::ops::autocast::without_rounding;
use crate::tensor::Site;

/// The x that `solver` finds for `residual(x, params) = 0`, with its derivatives by `params`.
///
/// `solver` sees no history, so it may loop, read values or call another library, and none of its work is kept.
/// Each derivative solves a linear system by GMRES, and is as accurate as the solution that it is taken at.
///
/// ```
/// use tapegrad::autograd::grad;
/// use tapegrad::prelude::*;
/// use tapegrad::solvers::{self, KrylovOptions};
///
/// let newton = |a: &Tensor| (0..20).fold(a.ones_like(), |x, _| (2 * &x + a / x.square()) / 3);
/// let cube_root = |a: &Tensor| solvers::root(|x, a| x.pow(3) - a, newton, a, &KrylovOptions::new());
/// let slope = grad(cube_root)(&Tensor::full([], 8.0, &Device::auto()?));
/// assert!((slope.item::<f32>()? - 1.0 / 12.0).abs() < 1e-6);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[track_caller]
pub fn root<P: Tree>(
    residual: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solver: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &P,
    options: &KrylovOptions,
) -> Tensor {
    solved_by_user(Site::new("root"), residual, solver, params, *options)
}

/// [`root`], for the x that `solver` finds with `function(x, params) = x`.
#[track_caller]
pub fn fixed_point<P: Tree>(
    function: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solver: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &P,
    options: &KrylovOptions,
) -> Tensor {
    let site = Site::new("fixed_point");
    let residual = move |x: &Tensor, params: &P| like(site, function(x, params), x) - x;
    solved_by_user(site, residual, solver, params, *options)
}

/// The x with `operator(x, params) = b`, by conjugate gradients. The operator must be linear in x, symmetric or
/// Hermitian, and positive definite. All of `b` is one vector; for several, use `vmap`.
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
pub fn conjugate_gradient<P: Tree>(
    operator: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    b: &Tensor,
    params: &P,
    options: &KrylovOptions,
) -> Tensor {
    let (site, structure) = (Site::new("conjugate_gradient"), zeroed(params));
    expect_precise(site, b);
    let linear = move |x: &Tensor, params: &[Tensor]| {
        like(site, operator(x, &with_leaves(&structure, params.to_vec())), x)
    };
    let context = Context { site, method: Method::ConjugateGradient, options: *options };
    context.solve_linear(Arc::new(linear), b, &leaves_of(site.op, params))
}

#[track_caller]
fn solved_by_user<P: Tree>(
    site: Site,
    residual: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solver: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &P,
    options: KrylovOptions,
) -> Tensor {
    let structure = zeroed(params);
    let tree = move |leaves: &[Tensor]| with_leaves(&structure, leaves.to_vec());
    let for_solver = tree.clone();
    let residual =
        Arc::new(move |x: &Tensor, params: &[Tensor]| like(site, residual(x, &tree(params)), x));
    let context = Context { site, method: Method::Gmres, options };
    context.solve(residual, move |params| solver(&for_solver(params)), leaves_of(site.op, params))
}

fn like(site: Site, result: Tensor, x: &Tensor) -> Tensor {
    check_like!(result, x, "{site}: the function must give a tensor like {x:?}, not {result:?}");
    result
}

/// Of the unknown and the parameters.
type Function = Arc<dyn Fn(&Tensor, &[Tensor]) -> Tensor + Send + Sync>;

/// What a solution shares with the linear systems behind its derivatives.
#[derive(Clone, Copy)]
struct Context {
    site: Site,
    method: Method,
    options: KrylovOptions,
}

impl Context {
    fn solve(
        self,
        residual: Function,
        solver: impl Fn(&[Tensor]) -> Tensor + Send + Sync + 'static,
        params: Vec<Tensor>,
    ) -> Tensor {
        let (_site, _precision) = (self.site.enter(), without_rounding());
        let [checked, pulled, pushed] = [(); 3].map(|()| residual.clone());
        let forward = move |params: &Vec<Tensor>| {
            let x = solver(params).detach();
            expect_precise(self.site, &x);
            expect_nothing_captured(self.site, &checked(&x, params));
            x
        };
        let op = CustomOp::new(self.site.op, forward)
            .backward(move |params, x, grad| {
                let adjoint = self.solve_transposed(
                    pulled.clone(),
                    grad,
                    &[std::slice::from_ref(x), params].concat(),
                );
                vjp(|params: &[Tensor]| pulled(x, params))(params).1(&-adjoint)
            })
            .jvp(move |params, x, tangents| {
                let change = jvp(|params: &[Tensor]| pushed(x, params))(params, tangents).1;
                let residual = pushed.clone();
                let jacobian = move |v: &Tensor, at: &[Tensor]| {
                    jvp(|x: &Tensor| residual(x, &at[1..]))(&at[0], v).1
                };
                self.solve_linear(
                    Arc::new(jacobian),
                    &-change,
                    &[std::slice::from_ref(x), params].concat(),
                )
            });
        op.apply(&params)
    }

    /// The x with `operator(x, params) = b`.
    fn solve_linear(self, operator: Function, b: &Tensor, params: &[Tensor]) -> Tensor {
        let applied = operator.clone();
        let solver = move |b: &Tensor, params: &[Tensor]| {
            self.method.solve(self.site, |x| applied(x, params), b, self.options)
        };
        self.solve_for(operator, solver, b, params)
    }

    /// The u with uᵀ · ∂F/∂x = `grad`, `at` x and then the parameters. F runs once, for all iterations.
    fn solve_transposed(self, residual: Function, grad: &Tensor, at: &[Tensor]) -> Tensor {
        let pullback = move |at: &[Tensor]| vjp(|x: &Tensor| residual(x, &at[1..]))(&at[0]).1;
        let for_solver = pullback.clone();
        let solver = move |grad: &Tensor, at: &[Tensor]| {
            self.method.solve(self.site, for_solver(at), grad, self.options)
        };
        self.solve_for(Arc::new(move |u, at| pullback(at)(u)), solver, grad, at)
    }

    /// The right-hand side becomes the first parameter of a residual.
    fn solve_for(
        self,
        operator: Function,
        solver: impl Fn(&Tensor, &[Tensor]) -> Tensor + Send + Sync + 'static,
        b: &Tensor,
        params: &[Tensor],
    ) -> Tensor {
        let residual = move |x: &Tensor, all: &[Tensor]| operator(x, &all[1..]) - &all[0];
        self.solve(
            Arc::new(residual),
            move |all| solver(&all[0], &all[1..]),
            [std::slice::from_ref(b), params].concat(),
        )
    }
}
