//! Gradient hooks.

use std::slice;
use std::sync::Arc;

use crate::autograd::{Custom, Derivatives, Tensor, apply_custom, check_like};
use crate::module::Substitutes;
use crate::tensor::Site;

impl Tensor {
    /// The same values, whose gradient passes through `hook` on its way back to `self`.
    ///
    /// Compute with the tensor that this returns. Each backward pass that reaches it calls `hook`
    /// once, with the sum over all its uses: inside `vmap`, for each example by itself. Forward mode passes it by.
    ///
    /// ```
    /// use tapegrad::prelude::*;
    ///
    /// let x = Tensor::full([], 30.0, &Device::auto()?).requires_grad();
    /// let clipped = x.with_hook(|grad| grad.clamp(-1, 1));
    /// assert_eq!(clipped.square().backward()[&x].item::<f32>()?, 1.0);
    /// # Ok::<(), tapegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn with_hook(&self, hook: impl Fn(&Self) -> Self + Send + Sync + 'static) -> Self {
        let dtype = self.dtype();
        check_dtype!(dtype.is_inexact(), "with_hook: only floats have gradients, not {dtype}");
        let hook = Hook { hook, substitutes: Substitutes::current(), site: Site::new("with_hook") };
        apply_custom(Arc::new(hook), slice::from_ref(self)).remove(0)
    }
}

struct Hook<F> {
    hook: F,
    substitutes: Substitutes,
    site: Site,
}

impl<F: Fn(&Tensor) -> Tensor + Send + Sync + 'static> Custom for Hook<F> {
    fn name(&self) -> &'static str {
        self.site.op
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs.into()
    }

    fn vjp(&self, _: &[Tensor], _: &[Tensor], grads: &Derivatives) -> Vec<Tensor> {
        let _substitutes = self.substitutes.enter();
        let hooked = |grad| {
            let new = (self.hook)(grad);
            check_like!(new, grad, "{}: the hook turned {grad:?} into {new:?}", self.site);
            new
        };
        grads.iter().flatten().map(hooked).collect()
    }

    fn jvp(&self, _: &[Tensor], _: &[Tensor], tangents: &Derivatives) -> Vec<Tensor> {
        tangents.iter().flatten().cloned().collect()
    }
}
