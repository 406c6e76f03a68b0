//! Costs that must grow with the job, and no faster.

use tapegrad::autograd::vmap;
use tapegrad::data::Batcher;
use tapegrad::io::Checkpoint;
use tapegrad::prelude::*;
use tapegrad::{Buffer, nn, optim};

use crate::{on_each_device, peak_growth};

const MIB: u64 = 1 << 20;

#[test]
fn a_row_is_written_in_place() {
    type Write = fn(&Tensor, usize, &Tensor) -> Tensor;
    fn at(row: usize, x: &Tensor) -> Tensor {
        Tensor::from_indices(&[row], x.device())
    }
    let writes: [Write; 7] = [
        |x, row, new| x.slice_assign(s![row], new),
        |x, row, new| x.slice_assign(s![row], x.select(0, row) + new),
        |x, row, new| x.index_put(&[at(row, x)], new, false),
        |x, row, new| x.index_put(&[at(row, x).repeat([2])], new / 2, true),
        |x, row, new| x.index_add(0, &at(row, x), &new.unsqueeze(0)),
        |x, row, new| x.scatter(0, &at(row, x).expand([1, 64]), new.unsqueeze(0)),
        |x, row, new| x.scatter(0, &at(row, x).expand([1, 32]), new.unsqueeze(0) * 2),
    ];
    on_each_device(|device, _| {
        let ones = Tensor::from_slice(&[1.0f32; 64], [64], device);
        for (place, write) in writes.iter().enumerate() {
            let mut x = Tensor::zeros([100_000, 64], device).contiguous();
            // Computed together, the two would share a buffer.
            device.sync().unwrap();
            let kept = Buffer::new(x.zeros_like().contiguous());
            let growth = peak_growth(device, || {
                for row in [5, 70_000, 99_999] {
                    x = write(&x, row, &ones);
                    kept.set(write(&kept.value(), row, &ones));
                    device.flush();
                }
                x = x.slice_assign(s![6], x.select(0, 5));
            });
            assert!(growth < MIB / 16, "write {place} took {growth} bytes on {device}");
            let before = x.clone();
            x = write(&x, 0, &ones);
            let totals = [&before, &x, &kept.value()].map(|x| x.sum(..).item::<f32>().unwrap());
            assert_eq!(totals, [4.0, 5.0, 3.0].map(|rows| rows * 64.0), "write {place}");
        }
    });
}

#[test]
fn a_moving_slice_keeps_its_plan() {
    type Loss = fn(&Tensor, usize) -> Tensor;
    // Work that a slice is taken from has a plan of its own until the slice first moves.
    let losses: [(Loss, u64); 3] = [
        (|x, at| x.narrow(0, at, 8).square().sum(..) / 2, 1),
        (|x, at| (x * x).narrow(0, at, 8).sum(..) / 2, 2),
        (
            |x, at| {
                (x.zeros_like().slice_assign(s![at..at + 8], x.narrow(0, at, 8)) * x).sum(..) / 2
            },
            2,
        ),
    ];
    on_each_device(|device, _| {
        let x = Tensor::arange(1.0, 65.0, 1.0, device).requires_grad();
        for (place, (loss, most)) in losses.iter().enumerate() {
            device.sync().unwrap();
            let before = device.stats().plans_built;
            for at in (0..40).chain([0]) {
                let loss = loss(&x, at);
                let gradient = loss.backward()[&x].to_vec::<f32>().unwrap();
                let inside =
                    |i: usize| if (at..at + 8).contains(&i) { i as f32 + 1.0 } else { 0.0 };
                assert_eq!(gradient, Vec::from_iter((0..64).map(inside)));
                let total: f32 = gradient.iter().map(|x| x * x / 2.0).sum();
                assert_eq!(loss.item::<f32>().unwrap(), total);
            }
            let plans = device.stats().plans_built - before;
            assert!(plans <= *most, "loss {place} took {plans} plans on {device}");
        }
    });
}

#[test]
fn a_moving_row_of_a_large_value_is_all_that_is_computed() {
    on_each_device(|device, _| {
        let growth = peak_growth(device, || {
            for row in 0..4 {
                let seen = Tensor::ones([4096, 4096], device).tril(0).select(0, row).sum(..);
                assert_eq!(seen.item::<f32>().unwrap(), row as f32 + 1.0);
            }
        });
        assert!(growth < MIB, "{growth} bytes on {device}");
    });
}

#[test]
fn a_broadcast_matrix_gets_its_gradient_from_one_product() {
    type Product = fn(&Tensor, &Tensor) -> Tensor;
    let products: [Product; 4] = [
        |w, x| w.matmul(x),
        |w, x| vmap(|x: &Tensor| w.matmul(x))(x),
        |w, x| x.transpose(1, 2).matmul(&w.t().unsqueeze(0)),
        |w, x| Tensor::einsum("...ij,...jk->...ik", &[&w.unsqueeze(0), x]),
    ];
    on_each_device(|device, rng| {
        let (w, x) =
            (Param::new(Tensor::randn([256, 256], rng)), Tensor::rand([2000, 256, 1], rng));
        let due = x.sum(0).t();
        for (place, product) in products.iter().enumerate() {
            let mut gradient = None;
            let growth = peak_growth(device, || {
                gradient = product(&w.value(), &x).sum(..).backward().remove(&w);
            });
            assert!(growth < 24 * MIB, "product {place} took {growth} bytes on {device}");
            let error = (gradient.unwrap() / &due - 1).abs().max(..).item::<f32>().unwrap();
            assert!(error < 1e-5, "{error}");
        }
    });
}

#[test]
fn a_sum_over_an_epoch_holds_a_few_batches() {
    const LEN: usize = 1 << 20;
    on_each_device(|device, _| {
        let upload = |device: &Device| Tensor::from_slice(&vec![3.0f32; LEN], [LEN], device);
        let on_a_worker = |prepare: fn(Tensor) -> Tensor| {
            let device = device.clone();
            Batcher::new(60, 1, move |_| prepare(upload(&device)))
        };
        let (mut plain, mut prepared) = (on_a_worker(|x| x), on_a_worker(|x| 9 / x));
        let epochs: [&mut dyn Iterator<Item = Tensor>; 3] =
            [&mut (0..60).map(|_| upload(device)), &mut plain.epoch(), &mut prepared.epoch()];
        for (place, epoch) in epochs.into_iter().enumerate() {
            let mut total = Tensor::zeros([], device);
            let growth = peak_growth(device, || epoch.for_each(|x| total += x.mean(..)));
            assert!(growth <= 9 * 4 * MIB, "epoch {place} took {growth} bytes on {device}");
            assert_eq!(total.item::<f32>().unwrap(), 180.0);
        }
    });
}

#[test]
fn an_upload_amid_an_expression_does_not_store_its_operands() {
    const LEN: usize = 1 << 20;
    on_each_device(|device, _| {
        let upload = |value: f32, len| Tensor::from_slice(&vec![value; len], [len], device);
        let growth = peak_growth(device, || {
            let spread = (upload(3.0, LEN) - upload(1.0, LEN)).expand([24, LEN]).square();
            let mean = (&spread * upload(2.0, 1)).mean(..);
            drop(spread);
            assert_eq!(mean.item::<f32>().unwrap(), 8.0);
        });
        assert!(growth < 24 * MIB, "{growth} bytes on {device}");
    });
}

#[test]
fn the_first_step_after_a_load_is_in_place() {
    on_each_device(|device, rng| {
        let model = [(); 6].map(|()| Param::new(Tensor::randn([1 << 20], rng)));
        let gradients = Tensor::stack(&model.each_ref().map(|own| own.value().sum(..)), 0);
        let gradients = gradients.sum(..).backward();
        let mut optimizer = optim::AdamW::new(&model, 0.1);
        optimizer.step(&gradients);
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut checkpoint = Checkpoint::new().module("model", &model).part("adam", &mut optimizer);
        checkpoint.save(&file).unwrap();
        checkpoint.load(&file).unwrap();
        drop(checkpoint);
        let growth = peak_growth(device, || optimizer.step(&gradients));
        assert!(growth < 4 * MIB, "{growth} bytes on {device}");
    });
}

#[test]
fn a_weight_is_rounded_once_for_all_its_uses() {
    type Product = fn(&Tensor, &Tensor) -> Tensor;
    let products: [(Product, usize); 4] = [
        (|x, w| x.unsqueeze(2).conv1d(&w.unsqueeze(2), None, &Default::default()), 1),
        (|x, w| x.matmul(&w.t()), 1),
        (|x, w| Tensor::einsum("bi,oi->bo", &[x, w]), 1),
        (|x, w| x.linear(w, None), 128),
    ];
    on_each_device(|device, rng| {
        let weight = nn::Linear::new(1024, 1024, rng).weight;
        for (place, &(product, rows)) in products.iter().enumerate() {
            let x = Tensor::randn([rows, 1024], rng).to_dtype(DType::F16).requires_grad();
            let apply = || {
                let output = with_precision(Precision::Mixed, || product(&x, &weight.value()));
                let total = output.to_dtype(DType::F32).sum(..);
                (total.item::<f32>().unwrap(), total)
            };
            let (first, _tape) = apply();
            let before = device.stats().live_bytes;
            let _tapes = [(); 3].map(|()| apply()).map(|(total, tape)| {
                assert_eq!(total, first);
                tape
            });
            let growth = device.stats().live_bytes - before;
            assert!(growth < MIB, "product {place} took {growth} bytes on {device}");
            weight.set(-weight.value());
            assert!((apply().0 / first + 1.0).abs() < 1e-3);
        }
    });
}
