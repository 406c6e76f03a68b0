//! What a back end is offered, and what runs when it declines.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::Support;
use crate::backend::mock::{Launch, Mock};
use crate::ir::{Geometry, Kernel, Output, PoolWindows, Spacing};
use crate::{AttentionOptions, ConvOptions, DType, Device, Generator, PoolOptions, Tensor};

fn device_with(support: fn(&Kernel) -> Option<Support>) -> (Device, Arc<Mutex<Vec<Launch>>>) {
    let mock = Mock { support, ..Mock::new() };
    let launches = mock.launches.clone();
    (Device::new(mock), launches)
}

fn leaves<const N: usize>(shapes: [&[usize]; N], device: &Device) -> [Tensor; N] {
    let rng = Generator::new(0, device);
    shapes.map(|shape| Tensor::randn(shape, &rng).requires_grad())
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_dtype(DType::F32).to_vec().unwrap()
}

fn is_filler(tensor: &Tensor) -> bool {
    values(tensor).iter().all(|&value| f64::from(value) == Mock::FILLER)
}

#[test]
fn a_convolution_and_its_gradients_arrive_whole() {
    let (device, launches) = device_with(|_| Some(Support::PLAIN));
    let [x, weight] = leaves([&[2, 4, 9], &[6, 2, 3]], &device);
    let y = x.conv1d(&weight, None, &ConvOptions::new().stride(2).padding(1).groups(2));
    let grads = y.sum(..).backward();
    assert!([&y, &grads[&x], &grads[&weight]].into_iter().all(is_filler));

    let spacing = Spacing { step: 2, dilation: 1 };
    let geometry = Geometry { size: 9, padding: [1, 1], windows: 5, taps: 3, spacing };
    let [x, weight, transposed, y] = [[2, 9, 2, 2], [2, 3, 3, 2], [2, 2, 3, 3], [2, 5, 2, 3]]
        .map(|shape| Output::new(DType::F32, &shape));
    let expected = [
        ("conv", [&x, &weight]),
        ("conv_backward_input", [&y, &transposed]),
        ("conv_backward_weight", [&x, &y]),
    ];
    assert_eq!(launches.lock().len(), expected.len());
    for ((kernel, inputs), (name, operands)) in launches.lock().iter().zip(expected) {
        assert!(matches!(kernel, Kernel::Conv { conv, .. } if *conv.geometry == [geometry]));
        assert_eq!((kernel.name(), Vec::from_iter(inputs)), (name, operands.to_vec()));
    }
}

#[test]
fn a_forward_kernel_alone_gets_its_gradient_from_the_definition() {
    let gradient = |device: &Device| {
        let [x] = leaves([&[2, 5, 6]], device);
        let y = x.max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        (is_filler(&y), values(&y.sum(..).backward()[&x]))
    };
    let (device, launches) = device_with(|kernel| {
        matches!(kernel, Kernel::Pool { is_backward: false, .. }).then_some(Support::PLAIN)
    });
    assert_eq!(gradient(&device), (true, gradient(&Device::cpu()).1));
    let [(Kernel::Pool { pool, .. }, inputs)] = &launches.lock()[..] else { panic!("one pooling") };
    assert_eq!(*inputs, [Output::new(DType::F32, &[2, 5, 6, 1])]);
    assert!(pool.windows == PoolWindows::Sliding && pool.axes.len() == 2);
}

#[test]
fn inputs_are_converted_to_the_back_ends_terms() {
    let (device, launches) = device_with(|_| {
        Some(Support { reads: &[DType::F16], width_multiple: 8, ..Support::PLAIN })
    });
    let [x] = leaves([&[1, 2, 3, 5]], &device);
    for dtype in [DType::F16, DType::BF16] {
        let y = x.to_dtype(dtype).avg_pool2d(2);
        assert!(y.dtype() == dtype && is_filler(&y));
    }
    let y = x.scaled_dot_product_attention(&x, &x, &AttentionOptions::new());
    assert!(y.shape() == x.shape() && is_filler(&y));
    let firsts = Vec::from_iter(launches.lock().iter().map(|(_, inputs)| inputs[0].clone()));
    let expected =
        [(DType::F16, [2, 3, 5, 1]), (DType::F32, [2, 3, 5, 1]), (DType::F32, [1, 2, 3, 8])];
    assert_eq!(firsts, expected.map(|(dtype, shape)| Output::new(dtype, &shape)));
}

#[test]
fn the_core_kernels_alone_run_every_fused_op() {
    let run = |device: &Device| {
        let [x, weight, head] = leaves([&[2, 3, 5, 6], &[6], &[7, 6]], device);
        let normal = x.layer_norm(Some(&weight), Some(&weight), 1e-5).rms_norm(Some(&weight), 1e-5);
        let mixed =
            normal.scaled_dot_product_attention(&x, &x, &AttentionOptions::new().causal(true));
        let (rows, labels) =
            (mixed.softmax(-1).reshape([30, 6]), Tensor::arange(0, 30, 1, device) % 6);
        let loss = rows.cross_entropies(&labels).sum(..)
            + crate::nn::linear_cross_entropy(&rows, &head, None, &labels);
        let grads = loss.backward();
        [&loss, &grads[&x], &grads[&weight], &grads[&head]].map(values)
    };
    let (device, launches) = device_with(|_| None);
    for (defined, fused) in run(&device).iter().zip(run(&Device::cpu())) {
        let largest = fused.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        assert!(defined.iter().zip(fused).all(|(a, b)| (a - b).abs() <= 1e-4 * largest));
    }
    assert!(launches.lock().is_empty());
}
