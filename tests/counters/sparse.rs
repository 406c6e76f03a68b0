//! What gathers, scatters and selections take.

use tapegrad::prelude::*;

use crate::{count_named, kernels, on_each_device, peak_growth};

fn random_indices(count: usize, below: i64, rng: &Generator) -> Tensor {
    let indices = Tensor::randint(0, below, [count], rng).to_vec::<i64>().unwrap();
    Tensor::from_slice(&indices, [count], rng.device())
}

#[test]
fn a_graphs_edges_are_sorted_once_and_its_messages_never_stored() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([500, 64], rng).requires_grad();
        device.sync().unwrap();
        let resting = device.stats().live_bytes;
        let [sources, targets] = [(); 2].map(|()| random_indices(20_000, 500, rng));
        let layer =
            |x: &Tensor| x.index_add(0, &targets, &(x.index_select(0, &sources) * 0.1)).tanh();
        let step = || layer(&layer(&x)).sum(..).backward();
        assert_eq!([(); 2].map(|()| count_named(&kernels(device, step), "sort")), [2, 0]);
        assert!(peak_growth(device, step) < 20_000 * 64, "on {device}");
        drop((sources, targets));
        device.sync().unwrap();
        assert_eq!(device.stats().live_bytes, resting, "on {device}");
    });
}

#[test]
fn selections_and_statistics_read_their_input_once() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([8, 50_000], rng);
        assert!(peak_growth(device, || x.topk(50, 1, true)) < 8 * 50_000 / 2, "on {device}");
        for op in [|x: &Tensor| x.argmax(1), |x: &Tensor| x.var(1, 1), |x: &Tensor| x.std(0, 0)] {
            let kernels = kernels(device, || op(&x));
            assert_eq!(kernels.len(), 1, "{kernels:?}");
        }
    });
}

#[test]
fn a_sort_that_nothing_reads_is_not_run() {
    on_each_device(|device, rng| {
        let (table, ids) =
            (Tensor::randn([8, 4], rng).requires_grad(), random_indices(2000, 8, rng));
        let kernels = kernels(device, || drop(table.index_select(0, &ids).sum(..).backward()));
        assert_eq!(count_named(&kernels, "sort"), 0, "{kernels:?}");
    });
}
