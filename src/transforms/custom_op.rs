//! Functions with derivatives of their own.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::autograd::{
    Custom, Derivatives, Reads, Saves, Tensor, apply_custom, apply_without_rules, on_whole_batches,
};
use crate::module::{Substitutes, Tree, check_match, with_leaves, zeroed};
use crate::ops::autocast::autocasts;
use crate::tensor::Site;

type Forward<X, Y> = Arc<dyn Fn(&X) -> Y + Send + Sync>;
/// From the inputs, the outputs and a derivative on one side to the derivative on the other.
type Rule<X, Y, From, To> = Option<Arc<dyn Fn(&X, &Y, &From) -> To + Send + Sync>>;

/// A function from one [`Tree`] of tensors to another, with derivatives that you give it.
///
/// Rules that are written in ordinary ops can be differentiated and batched in turn. A transform that
/// needs a rule that the op lacks panics, and names it. For [WGSL kernels](crate::wgsl), see
/// `examples/custom_kernel`.
///
/// ```
/// use tapegrad::autograd::{CustomOp, grad};
/// use tapegrad::prelude::*;
///
/// let straight_through = CustomOp::new("straight_through", Tensor::round)
///     .backward(|_x, _y, grad| grad.clone());
/// let x = Tensor::full([], 1.7, &Device::auto()?);
/// assert_eq!(grad(|x| straight_through.apply(x).square())(&x).item::<f32>()?, 4.0);
/// # Ok::<(), tapegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct CustomOp<X = Tensor, Y = Tensor> {
    name: &'static str,
    forward: Forward<X, Y>,
    backward: Rule<X, Y, Y, X>,
    jvp: Rule<X, Y, X, Y>,
    takes_batches: bool,
}

impl<X: Tree, Y: Tree> CustomOp<X, Y> {
    /// An op with no rules yet. `forward` sees its inputs without their history, so it may loop, read
    /// values and launch kernels. A tensor that has history must come as an input, not be captured.
    pub fn new(name: &'static str, forward: impl Fn(&X) -> Y + Send + Sync + 'static) -> Self {
        Self { name, forward: Arc::new(forward), backward: None, jvp: None, takes_batches: false }
    }

    /// Sets the rule for reverse mode: from the inputs, the outputs and the outputs' gradients to the
    /// inputs' gradients.
    ///
    /// An unused output's gradient is zeros. What the rule returns for an input that needs no
    /// gradient is never computed, and for one that is not a float, it may be anything.
    #[must_use]
    pub fn backward(self, rule: impl Fn(&X, &Y, &Y) -> X + Send + Sync + 'static) -> Self {
        Self { backward: Some(Arc::new(rule)), ..self }
    }

    /// Sets the rule for forward mode: from the inputs, the outputs and the inputs' tangents to the
    /// outputs' tangents.
    #[must_use]
    pub fn jvp(self, rule: impl Fn(&X, &Y, &X) -> Y + Send + Sync + 'static) -> Self {
        Self { jvp: Some(Arc::new(rule)), ..self }
    }

    /// Says that the function and its rules handle a batch themselves, as a kernel must. Under `vmap`
    /// every tensor that they get then has the batch axes in front, and so must those that they return.
    #[must_use]
    pub fn takes_batches(self, takes_batches: bool) -> Self {
        Self { takes_batches, ..self }
    }

    /// Runs the op.
    #[track_caller]
    pub fn apply(&self, inputs: &X) -> Y {
        let site = Site::new(self.name);
        let call = Arc::new(Call {
            op: self.clone(),
            site,
            substitutes: Substitutes::current(),
            inputs: zeroed(inputs),
            outputs: OnceLock::new(),
        });
        let outputs = apply_custom(call.clone(), &inputs.leaves());
        with_leaves(call.outputs(), outputs)
    }
}

impl<X, Y> fmt::Debug for CustomOp<X, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomOp").field(&self.name).finish()
    }
}

/// One use of an op, with the structures that turn the engine's lists back into trees.
struct Call<X, Y> {
    op: CustomOp<X, Y>,
    site: Site,
    substitutes: Substitutes,
    inputs: X,
    outputs: OnceLock<Y>,
}

impl<X: Tree, Y: Tree> Call<X, Y> {
    fn outputs(&self) -> &Y {
        self.outputs.get().expect("the function has run")
    }

    /// Calls the user's code.
    fn invoke(&self, tensors: &[Tensor], code: impl Fn(&[Tensor]) -> Vec<Tensor>) -> Vec<Tensor> {
        let _substitutes = self.substitutes.enter();
        if !self.op.takes_batches {
            return code(tensors);
        }
        on_whole_batches(tensors, &[], |tensors, batch| {
            let results = code(tensors);
            if let Some(result) = results.iter().find(|result| !result.shape().starts_with(batch)) {
                mistake!(
                    Shape,
                    "{}: it takes batches, but {result:?} lacks the batch axes {batch:?}",
                    self.site
                );
            }
            results
        })
    }

    /// Runs `rule` on the derivatives `given` for the tensors `of`. `sides` gives the trees that the
    /// rule's argument and its result must be like.
    fn derive<From: Tree, To: Tree>(
        &self,
        (name, rule): (&'static str, &Rule<X, Y, From, To>),
        [inputs, outputs]: [&[Tensor]; 2],
        (given, of): (&Derivatives, &[Tensor]),
        sides: impl for<'a> Fn(&'a X, &'a Y) -> (&'a From, &'a To),
    ) -> Vec<Tensor> {
        let site = self.site;
        let Some(rule) = rule else {
            mistake!(
                Usage,
                "{site} has no {name} rule, which this derivative needs; add one with CustomOp::{name}"
            );
        };
        let or_zeros =
            |index: usize| given[index].clone().unwrap_or_else(|| of[index].zeros_like());
        let tensors = [inputs, outputs, &Vec::from_iter((0..of.len()).map(or_zeros))].concat();
        self.invoke(&tensors, |tensors| {
            let mut leaves = tensors.iter().cloned();
            let x = with_leaves(&self.inputs, &mut leaves);
            let y = with_leaves(self.outputs(), &mut leaves);
            let (from, to) = sides(&x, &y);
            let (derivative, reads) = Reads::during(|| rule(&x, &y, &with_leaves(from, leaves)));
            let derivative = with_dtypes_of(derivative, to);
            let is_float = |leaf: &Tensor| leaf.dtype().is_inexact();
            let failure = format_args!("{site}: the result of its {name} rule does not fit");
            check_match(&derivative, to, is_float, failure);
            let pairs = derivative.leaves().into_iter().zip(to.leaves());
            let results = pairs
                .map(|(own, like)| if is_float(&like) { own } else { like.zeros_like() })
                .collect();
            if reads.with_history { last_derivative(site, name, results, tensors) } else { results }
        })
    }
}

/// Under mixed precision a rule's products give halves, whatever the dtypes that it is to return.
fn with_dtypes_of<T: Tree>(derivative: T, like: &T) -> T {
    let mut leaves = derivative.leaves();
    for (own, like) in leaves.iter_mut().zip(like.leaves()) {
        if autocasts([&*own, &like]) {
            *own = own.to_dtype(like.dtype());
        }
    }
    with_leaves(&derivative, leaves)
}

/// The `results` of a rule that read some of its `arguments`, so that their own derivative is unknown.
fn last_derivative(
    site: Site,
    rule: &'static str,
    results: Vec<Tensor>,
    arguments: &[Tensor],
) -> Vec<Tensor> {
    let count = results.len();
    let refusal = move |_: &str| {
        format!(
            "{site}: its {rule} rule reads values, so it has no derivative itself; write it in ops \
             or as another CustomOp, or detach what it reads if that does not change its result"
        )
    };
    let inputs = [&results, arguments].concat();
    apply_without_rules(site.op, &inputs, move |all| all[..count].into(), refusal)
}

impl<X: Tree, Y: Tree> Custom for Call<X, Y> {
    fn name(&self) -> &'static str {
        self.op.name
    }

    fn saves(&self) -> Saves {
        Saves::EVERYTHING
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        self.invoke(inputs, |inputs| {
            let outputs = (self.op.forward)(&with_leaves(&self.inputs, inputs.iter().cloned()));
            self.outputs.get_or_init(|| zeroed(&outputs));
            outputs.leaves()
        })
    }

    fn vjp(&self, inputs: &[Tensor], outputs: &[Tensor], grads: &Derivatives) -> Vec<Tensor> {
        let rule = ("backward", &self.op.backward);
        self.derive(rule, [inputs, outputs], (grads, outputs), |x, y| (y, x))
    }

    fn jvp(&self, inputs: &[Tensor], outputs: &[Tensor], tangents: &Derivatives) -> Vec<Tensor> {
        self.derive(("jvp", &self.op.jvp), [inputs, outputs], (tangents, inputs), |x, y| (x, y))
    }
}
