//! Generators. The op table checks each distribution.

use std::sync::Barrier;

use tapegrad::autograd::{grad, vmap};
use tapegrad::prelude::*;

use crate::support::*;

#[test]
fn a_seed_gives_one_stream_on_every_device() {
    let draws = |device: &Device| {
        let rng = Generator::new(7 << 40, device);
        [Tensor::rand([5], &rng), Tensor::rand([5], &rng.clone()), Tensor::randn([100_001], &rng)]
    };
    let reference = draws(&Device::cpu());
    assert!(read(&reference[0]).iter().zip(read(&reference[1])).all(|(&a, b)| a != b));
    let normal = in_f64(&reference[2]);
    let moments = [1, 2, 4].map(|power| normal.pow(power).mean(..).item::<f64>().unwrap());
    assert!(
        moments[0].abs() < 0.015
            && (moments[1] - 1.0).abs() < 0.02
            && (moments[2] - 3.0).abs() < 0.15
    );
    for device in both() {
        for ((actual, expected), tolerance) in
            draws(&device).iter().zip(&reference).zip([0.0, 0.0, 1e-6])
        {
            assert_close(actual, expected, tolerance, "a draw");
        }
        // Across the carry into the counter's high word.
        let rng = Generator::from_state([1, u64::from(u32::MAX) - 1], &device);
        let resumed = Generator::from_state(rng.state(), &Device::cpu());
        assert_eq!(read(&Tensor::rand([16], &rng)), read(&Tensor::rand([16], &resumed)));
    }
}

#[test]
fn integers_and_choices_are_the_same_on_every_device() {
    let draws = |device: &Device| {
        let (rng, weights) = (Generator::new(3, device), vector(&[1.0, 0.0, 2.0, 0.5], device));
        let all = [
            Tensor::randint(-5, 1 << 50, [101], &rng),
            Tensor::randperm(300, &rng),
            weights.multinomial(101, true, &rng),
            (&weights / 2).bernoulli(&rng).to_dtype(DType::I64),
        ];
        all.map(|drawn| drawn.to_vec::<i64>().unwrap())
    };
    let expected = draws(&Device::cpu());
    assert!(expected[0].iter().any(|&x| x > 1 << 49) && !expected[2].contains(&1));
    let mut shuffled = expected[1].clone();
    shuffled.sort_unstable();
    assert!(shuffled.into_iter().eq(0..300) && !expected[1].is_sorted());
    both().iter().for_each(|device| assert_eq!(draws(device), expected));
}

#[test]
fn threads_that_draw_in_turn_get_the_streams_that_they_get_alone() {
    for device in &both() {
        let stream = |seed, turn: &Barrier| {
            let rng = Generator::new(seed, device);
            [(); 4].map(|()| {
                turn.wait();
                read(&Tensor::rand([4], &rng))
            })
        };
        let (alone, turn) = ([1, 2].map(|seed| stream(seed, &Barrier::new(1))), &Barrier::new(2));
        let together = std::thread::scope(|scope| {
            [1, 2]
                .map(|seed| scope.spawn(move || stream(seed, turn)))
                .map(|thread| thread.join().unwrap())
        });
        assert!(together == alone && alone[0] != alone[1]);
    }
}

#[test]
fn extreme_bits_give_finite_normals() {
    // Seed 0 gives a first word whose 24 leading bits are all zeros here, and all ones there.
    for (position, uniform) in [(14_883_995, 0.0), (38_471_471, 1.0 - f32::EPSILON / 2.0)] {
        for device in both() {
            let rng = || Generator::from_state([0, position], &device);
            assert_eq!(read(&Tensor::rand([1], &rng())), [uniform]);
            assert!(read(&Tensor::randn([2], &rng())).iter().all(|x| x.is_finite()));
        }
    }
}

#[test]
fn uniform_halves_stay_below_one() {
    for device in both() {
        let like = Tensor::zeros([10_000], &device).to_dtype(DType::BF16);
        assert_values(&like.rand_like(&Generator::new(0, &device)).max(..), &[255.0 / 256.0], 0.0);
    }
}

#[test]
fn dropout_scales_what_it_keeps_and_its_gradient_follows() {
    for device in both() {
        let (x, rng) = (Tensor::ones([100], &device).requires_grad(), Generator::new(0, &device));
        for (rate, values) in [(0.0, &[1.0][..]), (0.5, &[0.0, 2.0]), (1.0, &[0.0])] {
            let dropped = x.dropout(rate, &rng);
            let mut seen = read(&dropped);
            assert_eq!(read(&dropped.sum(..).backward()[&x]), seen);
            seen.sort_by(f32::total_cmp);
            seen.dedup();
            assert_eq!(seen, values);
        }
    }
}

#[test]
fn dropout_keeps_the_values_whose_uniform_draw_is_at_least_its_rate() {
    for device in both() {
        let [first, second] =
            [(); 2].map(|()| Generator::from_state([3, u64::from(u32::MAX) - 9], &device));
        for (len, rate) in [(1001, 0.1), (2, 0.5), (4000, 0.999), (7, 1e-9)] {
            let kept = Tensor::ones([len], &device).dropout(rate, &first).ne(0);
            assert_eq!(doubles(&kept), doubles(&Tensor::rand([len], &second).ge(rate)));
        }
    }
}

#[test]
fn under_vmap_each_example_has_its_own_dropout() {
    for device in both() {
        let (x, seeded) = (Tensor::ones([2, 3, 50], &device), || Generator::new(0, &device));
        let rng = seeded();
        let masks = vmap(vmap(grad(|x: &Tensor| x.dropout(0.5, &rng).sum(..))))(&x);
        assert_eq!(read(&masks), read(&x.dropout(0.5, &seeded())));
        let shared = vmap(|x: &Tensor| x * Tensor::rand([50], &rng))(&x);
        assert_eq!(read(&shared.select(0, 0)), read(&shared.select(0, 1)));
    }
}
