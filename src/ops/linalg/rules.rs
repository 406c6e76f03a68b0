//! The primitive behind the factorisations. Each gives only its forward rule, which is linear in the tangent. So
//! reverse mode is that rule's own backward pass, and the two cannot disagree.

use crate::Tensor;
use crate::autograd::{
    Derivatives, History, Mapped, MultiPrimitive, Saved, Saves, Tape, apply_multi,
};
use crate::tensor::{Array, Site};

/// A function of each matrix in a batch, with several results.
pub(super) trait Factorization: Copy + Send + Sync + 'static {
    const NAME: &str;
    const SAVES: Saves = Saves::OUTPUT;

    /// On a plain tensor.
    fn run(self, a: &Tensor) -> Vec<Tensor>;

    /// Those of the first results, for the tangent `da`. In reverse mode, `grads` are the results' gradients.
    fn tangents(self, da: &Tensor, saved: &Saved, grads: Option<&Derivatives>) -> Vec<Tensor>;

    #[track_caller]
    fn of<const N: usize>(self, a: &Tensor) -> [Tensor; N] {
        apply_multi(Rules(self), &[a]).try_into().expect("it has as many results")
    }
}

struct Rules<F>(F);

impl<F: Factorization> Rules<F> {
    /// Often only the first is used, and then a NaN in the others is no anomaly.
    fn tangents(&self, da: &Tensor, saved: &Saved, grads: Option<&Derivatives>) -> Vec<Tensor> {
        let tangents = self.0.tangents(da, saved, grads);
        tangents[1..].iter().for_each(|tangent| tangent.whole_batch().note_discarded());
        tangents
    }
}

impl<F: Factorization> MultiPrimitive for Rules<F> {
    fn name(&self) -> &'static str {
        F::NAME
    }

    fn run(&self, inputs: &[&Array]) -> Vec<Array> {
        self.0.run(&inputs[0].clone().into()).iter().map(|own| own.whole_batch().clone()).collect()
    }

    fn saves(&self, _: usize) -> Saves {
        F::SAVES
    }

    fn vjp(&self, grads: &Derivatives, saved: &Saved, _: &[bool]) -> Vec<Option<Tensor>> {
        // Nothing reads the tangents of these zeros, so their work never runs.
        let zeros = saved.output().zeros_of(saved.input_shape(0));
        let with_gradients = |da: Vec<Tensor>| {
            let tangents = self.tangents(&da[0], saved, Some(grads)).into_iter().zip(grads);
            tangents.filter_map(|(tangent, grad)| grad.is_some().then_some(tangent)).collect()
        };
        let (_, tape) = Tape::record(&[zeros], |_| true, with_gradients);
        tape.pull(Site::of(F::NAME), grads.iter().flatten().cloned().collect(), History::Release)
    }

    fn jvp(&self, tangents: &Derivatives, saved: &Saved) -> Vec<Option<Tensor>> {
        let da = tangents[0].as_ref().expect("its one input has a tangent");
        let mut tangents = Vec::from_iter(self.tangents(da, saved, None).into_iter().map(Some));
        tangents.resize(saved.outputs().len(), None);
        tangents
    }

    fn batch(&self, inputs: &[Mapped]) -> Vec<Tensor> {
        apply_multi(Self(self.0), &[inputs[0].value])
    }
}
