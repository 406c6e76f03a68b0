//! What is built once, and how much of it is kept.

use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::{dispatches, on_each_device};

#[test]
fn a_thousand_warm_steps_build_nothing() {
    on_each_device(|device, rng| {
        let start = device.stats().live_bytes;
        {
            let (model, data) = (nn::Linear::new(8, 3, rng), Tensor::randn([50, 8], rng));
            let mut optimizer = optim::AdamW::new(&model, 0.1);
            // The rate, a constant, the random counter and the batch's offset all change.
            let mut train = |steps: std::ops::Range<i32>| {
                for step in steps {
                    optimizer.set_lr(0.99f64.powi(step));
                    let x = data.narrow(0, 5 * (step % 10), 5);
                    let output = model.forward(&x.dropout(0.1, rng));
                    optimizer.step(&nn::mse_loss(&output, &(x.narrow(1, 0, 3) * step)).backward());
                }
                device.sync().unwrap();
                let stats = device.stats();
                (
                    stats.buffers_created,
                    stats.pipelines_compiled,
                    stats.plans_built,
                    stats.live_bytes,
                )
            };
            assert_eq!(train(0..12), train(12..1012), "on {device}");
        }
        assert_eq!(device.stats().live_bytes, start, "on {device}");
    });
}

#[test]
fn a_cached_plan_follows_its_constants_offsets_and_buffers() {
    on_each_device(|device, _| {
        let values = |first: i32| Vec::from_iter((first..first + 8).map(|x| x as f32));
        let [data, other] = [0, 10].map(|first| Tensor::from_slice(&values(first), [8], device));
        // A repeat shares its original's buffer.
        let [same, twin] = [(); 2].map(|()| &data + 10);
        device.sync().unwrap();
        let mut plans = None;
        let cases = [(&twin, 4, 2), (&twin, 4, 2), (&data, 4, 2), (&data, 4, 3), (&other, 1, 3)];
        for (second, start, factor) in cases {
            let result = same.narrow(0, start, 4) * factor + second.narrow(0, start, 4);
            let found = result.to_vec::<f32>().unwrap();
            let seconds = second.to_vec::<f32>().unwrap();
            let expected =
                (start..start + 4).map(|i| ((10 + i) * factor) as f32 + seconds[i as usize]);
            assert_eq!(found, Vec::from_iter(expected), "on {device}");
            let built = device.stats().plans_built;
            assert_eq!(*plans.get_or_insert(built), built, "on {device}");
        }
    });
}

#[test]
fn training_at_every_length_stays_within_the_caps() {
    on_each_device(|device, rng| {
        let (model, data) = (nn::Linear::new(8, 8, rng), Tensor::randn([2000, 8], rng));
        let mut optimizer = optim::AdamW::new(&model, 0.01);
        let mut compiled_over = |lengths: std::ops::RangeInclusive<usize>| {
            let before = device.stats().pipelines_compiled;
            for length in lengths {
                let x = data.narrow(0, 0, length);
                optimizer.step(&nn::mse_loss(&model.forward(&x).tanh(), &x.sin()).backward());
            }
            device.sync().unwrap();
            device.stats().pipelines_compiled - before
        };
        let before = device.stats();
        let [short, long] = [1..=20, 21..=2000].map(&mut compiled_over);
        assert!(short <= 30 && long <= 10, "{short} and {long} pipelines on {device}");
        let after = device.stats();
        assert!(after.live_pipelines <= before.live_pipelines + short + long);
        // One buffer of every length would be 64 MB.
        assert!(after.idle_bytes < before.idle_bytes + (4 << 20), "{after:?} on {device}");

        // The plans of the first lengths have made way for those of the last.
        compiled_over(2000..=2000);
        assert_eq!(device.stats().plans_built, after.plans_built);
        assert_eq!(compiled_over(2..=2), 0);
        assert_eq!(device.stats().plans_built, after.plans_built + 1);
    });
}

#[test]
fn slices_at_random_offsets_share_pipelines() {
    on_each_device(|device, rng| {
        let data = Tensor::randn([100], rng);
        device.sync().unwrap();
        let before = device.stats().pipelines_compiled;
        for pattern in 0..64 {
            let slice = |bit: usize| data.narrow(0, 8 + 8 * bit + (pattern >> bit & 1), 8);
            dispatches(device, || (1..6).fold(slice(0), |product, bit| product * slice(bit)));
        }
        assert!(device.stats().pipelines_compiled <= before + 2, "on {device}");
    });
}

#[test]
fn a_loop_that_never_reads_is_cut_at_the_same_place() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([4], rng);
        let plans_over = |passes| {
            let body = |x: Tensor, _| (0..10).fold(x.tanh(), |x, _| x * 1.01);
            let before = device.stats().plans_built;
            dispatches(device, || (0..passes).fold(x.clone(), body));
            device.stats().plans_built - before
        };
        assert!(plans_over(4000) <= 5, "on {device}");
    });
}

#[test]
fn another_threads_work_leaves_the_plans_alone() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([300], rng);
        let work = |length| x.narrow(0, 0, length).exp() * 2;
        dispatches(device, || work(300));
        let pending = work(300);
        std::thread::scope(|scope| {
            scope.spawn(|| (1..300).for_each(|length| _ = dispatches(device, || work(length))));
        });
        let before = device.stats();
        pending.to_vec::<f32>().unwrap();
        let after = device.stats();
        assert_eq!(
            (after.plans_built, after.dispatches),
            (before.plans_built, before.dispatches + 1)
        );
    });
}

/// Its plans are all different, and together larger than the cache at first.
#[test]
fn a_very_long_step_comes_to_keep_its_plans() {
    crate::on_the_cpu(|device, rng| {
        let x = Tensor::randn([2], rng);
        let condition = x.gt(0);
        let plans_built = || {
            let before = device.stats().plans_built;
            let choose = |y: Tensor, op: u32| match op.count_ones() % 2 + op.isqrt() % 2 {
                1 => condition.where_(y, &x),
                _ => condition.where_(&x, y),
            };
            assert_eq!(
                (0..50_000).fold(x.clone(), choose).to_vec::<f32>().unwrap(),
                x.to_vec::<f32>().unwrap()
            );
            device.stats().plans_built - before
        };
        let counts = [(); 4].map(|()| plans_built());
        assert!(counts[1] > 0 && counts[3] == 0, "{counts:?}");
    });
}
