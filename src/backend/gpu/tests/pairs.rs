//! Matmuls that are packed together.

use super::keep_open;
use crate::backend::gpu::kernels::testing::open_with_tensor_cores;
use crate::prelude::*;
use crate::with_fusion;

#[test]
fn both_gradients_are_packed_at_once_and_keep_their_bits_and_their_faults() {
    let Some((mut context, _)) = open_with_tensor_cores() else { return };
    // So that small products gain from the tensor cores, and software splits them too.
    (context.capabilities.multiprocessors, context.capabilities.is_software) = (1, false);
    let device = keep_open(context);
    let rng = Generator::new(0, device);
    let [x, weight, grad] =
        [[261, 131], [137, 131], [261, 137]].map(|shape| Tensor::randn(shape, &rng));
    // Some results need the fallback, so each product needs its own mask.
    let grad = grad.slice_assign(s![3, 5], 1e30);
    let (x, weight) = (x.slice_assign(s![3, ..], 0), weight.slice_assign(s![5, ..], 0));
    let gradients = |weight: &Tensor| [grad.t().matmul(&x), grad.matmul(weight).relu()];
    for precision in [Precision::F32, Precision::Fast] {
        let run = || {
            device.sync().unwrap();
            let before = device.stats().dispatches;
            let both = with_precision(precision, || gradients(&weight));
            (both.map(|own| own.to_vec::<f32>().unwrap()), device.stats().dispatches - before)
        };
        let (apart, _) = with_fusion(false, run);
        let (together, dispatches) = run();
        assert!(together == apart, "in {precision:?}");
        assert_eq!(dispatches, if precision == Precision::F32 { 5 } else { 3 });
    }

    let too_large = Tensor::ones([1 << 40], device).contiguous();
    let [sound, faulted] =
        gradients(&too_large.narrow(0, 0, weight.numel()).reshape(weight.shape()));
    assert!(faulted.to_vec::<f32>().is_err());
    assert!(sound.to_vec::<f32>().unwrap() == gradients(&weight)[0].to_vec::<f32>().unwrap());
}
