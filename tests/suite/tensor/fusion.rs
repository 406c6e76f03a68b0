//! What fusing must leave as it is, and the ways to watch it.

use std::time::Duration;

use tapegrad::prelude::*;
use tapegrad::{nn, optim, with_fusion};

use crate::support::*;

fn all_devices() -> impl Iterator<Item = Device> {
    both().into_iter().chain(weakest_gpu())
}

#[test]
fn each_op_of_a_fused_kernel_rounds_by_itself() {
    for device in both() {
        let x = vector(&[1.0, 3.0], &device);
        let absorbed = (&x + 1e8) - 1e8;
        assert_eq!(read(&absorbed), [0.0, 0.0], "on {device}");

        // A fused multiply-add would leave the product's rounding error.
        let y = vector(&[1.000_244_1], &device);
        let residue = &y * &y - 1.000_488_3;
        assert_eq!(read(&residue), [0.0], "on {device}");

        let in_halves = (x.to_dtype(DType::F16) + 2048).to_dtype(DType::F32) - 2048;
        assert_eq!(read(&in_halves), [0.0, 4.0], "on {device}");

        let undefined = (&x * 100).exp() - (&x * 100).exp();
        assert!(read(&undefined).iter().all(|x| x.is_nan()), "on {device}");
    }
}

#[test]
fn a_branch_on_data_and_a_changing_constant_are_never_frozen() {
    for device in both() {
        let (mut x, mut expected) = (vector(&[27.0], &device), 27.0f32);
        for step in 0..60 {
            let is_even = (&x % 2).item::<f32>().unwrap() == 0.0;
            x = if is_even { x / 2 } else { x * 3 + 1 };
            expected = if expected % 2.0 == 0.0 { expected / 2.0 } else { expected * 3.0 + 1.0 };
            // The two products are one whenever the step's number is 2.
            let both = &x * ((step + 2) % 5) + &x * 2;
            assert_eq!(
                read(&both),
                [expected * ((step + 2) % 5 + 2) as f32],
                "step {step} on {device}"
            );
        }
    }
}

#[test]
fn a_fault_does_not_spread_to_its_neighbours_in_a_kernel() {
    for device in both() {
        let x = vector(&[1.0, 2.0], &device);
        let faulted = Tensor::rand([1 << 58], &Generator::new(0, &device)).slice(s![..2]);
        device.flush();
        let doubled = &x * 2;
        let (bad, good) = (&doubled + &faulted, &doubled + 1);
        let (bad_part, good_part) = (faulted.exp(), x.zeros_like().exp());
        let product = vector(&[1.0, 1.0], &device).unsqueeze(0).matmul(&Tensor::eye(2, &device));
        let bad_epilogue = &product + faulted;
        for (good, expected) in [(good, [3.0, 5.0]), (good_part, [1.0; 2]), (product, [1.0; 2])] {
            assert_eq!(read(&good), expected);
        }
        for bad in [bad, bad_part, bad_epilogue] {
            assert_fails(bad.to_vec::<f32>(), "bytes");
        }
        assert_fails(device.sync(), "bytes");
    }
}

#[test]
fn a_value_that_is_held_or_shared_is_never_overwritten() {
    for device in both() {
        let x = vector(&[1.0, 2.0], &device);
        // Computed once, so the two share a buffer.
        let (first, second) = (&x * 3, &x * 3);
        device.flush();
        let later = first + 1;
        assert_eq!((read(&later), read(&second)), (vec![4.0, 7.0], vec![3.0, 6.0]));

        let flipped = {
            let dying = vector(&Vec::from_iter((0..3000).map(|i| i as f32)), &device);
            dying.flip(0) + dying
        };
        assert_eq!(read(&flipped), [2999.0; 3000]);

        let weight = Param::new(x);
        let mut optimizer = optim::Sgd::new(&weight, 1.0);
        let versions = [(); 3].map(|()| {
            optimizer.step(&weight.value().sum(..).backward());
            optimizer.step(&weight.value().sum(..).backward());
            weight.value()
        });
        assert_eq!(
            versions.map(|version| read(&version)),
            [[-1.0, 0.0], [-3.0, -2.0], [-5.0, -4.0]]
        );
    }
}

#[test]
fn a_thread_that_reads_the_weights_sees_whole_versions() {
    for device in both() {
        let weight = Param::new(Tensor::zeros([5000], &device));
        let mut optimizer = optim::Sgd::new(&weight, 1.0);
        std::thread::scope(|scope| {
            let trainer = scope.spawn(|| {
                (0..300).for_each(|_| optimizer.step(&weight.value().sum(..).backward()))
            });
            while !trainer.is_finished() {
                let version = weight.value();
                let values = read(&version);
                assert!(values.iter().all(|&value| value == values[0]) && read(&version) == values);
            }
        });
        assert_eq!(read(&weight.value()), [-300.0; 5000]);
    }
}

fn trained(device: &Device) -> Vec<f32> {
    let rng = Generator::new(3, device);
    let (model, x) = (nn::SwiGlu::new(8, 12, &rng), Tensor::randn([16, 8], &rng));
    let mut optimizer = optim::AdamW::new(&model, 0.01);
    for _ in 0..20 {
        optimizer.step(&nn::mse_loss(&model.forward(&x), &x.sin()).backward());
    }
    read(&model.forward(&x))
}

#[test]
fn training_gives_the_same_bits_unfused_and_beside_other_threads() {
    for device in all_devices() {
        let alone = trained(&device);
        assert_eq!(with_fusion(false, || trained(&device)), alone, "on {device}");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(trained(&device), alone, "on {device}"));
            }
        });
    }
}

#[test]
fn a_profile_has_the_times_the_plans_the_shaders_and_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    for device in all_devices() {
        let x = Tensor::randn([64, 64], &Generator::new(0, &device));
        let (total, profile) = device.profile(|| {
            let product = x.matmul(&x).silu();
            let other_thread = || read(&vector(&[1.0], &device).cos());
            std::thread::scope(|scope| scope.spawn(other_thread).join().unwrap());
            (product.exp() * 2).sum(..)
        });
        let expected = (in_f64(&x).matmul(&in_f64(&x)).silu().exp() * 2).sum(..);
        assert_close(&total, &expected, 1e-4, "a profiled sum");

        let (table, plans) = (profile.to_string(), profile.describe_plans());
        assert!(
            table.contains("matmul [64, 64]") && table.contains("silu+exp+mul+sum [1, 1]"),
            "{table}"
        );
        assert!(!table.contains("random") && !table.contains("cos"), "{table}");
        assert!(
            plans.starts_with("plan (ops: 5, kernels: 2)") && plans.contains("t1 = exp(t0)"),
            "{plans}"
        );
        assert_eq!(profile.wgsl().contains("= silu_f32("), device.is_gpu());

        let path = folder.path().join("trace.json");
        profile.save_chrome_trace(&path).unwrap();
        let trace: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let [_, first, second] = &trace["traceEvents"].as_array().unwrap()[..] else {
            panic!("{trace}")
        };
        let [start, time, next, last] =
            [&first["ts"], &first["dur"], &second["ts"], &second["dur"]]
                .map(|x| x.as_f64().unwrap());
        assert!(time > 0.0 && last > 0.0 && start < next, "{trace}");
        assert!(
            profile.kernel_time().abs_diff(Duration::from_secs_f64(1e-6 * (time + last)))
                < Duration::from_micros(1)
        );
        assert_fails(
            profile.save_chrome_trace(folder.path().join("no/trace.json")),
            "no/trace.json",
        );
    }
}
