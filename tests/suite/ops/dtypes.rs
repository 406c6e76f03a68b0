//! Promotion, casts, halves and 64-bit integers.

use rand::prelude::*;
use tapegrad::DType::*;
use tapegrad::prelude::*;
use tapegrad::{bf16, f16};

use crate::support::*;

fn everywhere() -> impl Iterator<Item = Device> {
    both().into_iter().chain(weakest_gpu())
}

#[test]
fn dtypes_promote_as_in_pytorch() {
    for device in both() {
        let bytes = Tensor::from_slice(&[200u8, 100, 7], [3], &device);
        let ints = Tensor::from_slice(&[i32::MAX, -7, 16_777_217], [3], &device);
        assert_eq!((&bytes + 100).to_vec::<u8>().unwrap(), [44, 200, 107]);
        assert_eq!((&bytes - &ints).to_vec::<i32>().unwrap(), [200 - i32::MAX, 107, -16_777_210]);
        assert_eq!((&ints + 1).to_vec::<i32>().unwrap(), [i32::MIN, -6, 16_777_218]);
        assert_eq!(read(&(&bytes / 8)), [25.0, 12.5, 0.875]);
        assert_eq!(read(&(&bytes * 0.5)), [100.0, 50.0, 3.5]);
        assert_eq!((&bytes + ints.slice(s![1])).dtype(), U8);
        assert_eq!(
            (bytes.sum(..).item::<i64>().unwrap(), bytes.max(..).item::<u8>().unwrap()),
            (307, 200)
        );
        assert_eq!(ints.abs().minimum(9).to_vec::<i32>().unwrap(), [9, 7, 9]);
        let (large, odd) = (bytes.gt(50), bytes.ne(200));
        assert_eq!((&large + &odd).to_vec::<bool>().unwrap(), [true; 3]);
        assert_eq!((large * odd).sum(..).item::<i64>().unwrap(), 1);
    }
    let of = |dtype| Tensor::ones([1], &Device::cpu()).to_dtype(dtype);
    for (a, b, both) in
        [(F16, BF16, F32), (F16, I64, F16), (BF16, F32, F32), (I32, I64, I64), (Bool, U8, U8)]
    {
        assert_eq!(((of(a) + of(b)).dtype(), (of(b) + of(a)).dtype()), (both, both));
    }
    assert_eq!(
        [of(Bool) + 1, of(F16) * of(F32).sum(..), of(I32) * of(F16).sum(..)].map(|x| x.dtype()),
        [I64, F16, F16]
    );
    let wide = Tensor::from_slice(&[0.1f64], [1], &Device::cpu());
    assert_eq!((&wide + 0.2).to_vec::<f64>().unwrap(), [0.1 + 0.2]);
    assert_eq!((Tensor::ones([1], wide.device()) * wide.sum(..)).dtype(), F32);
}

#[test]
fn casts_are_the_same_everywhere() {
    for device in both() {
        let x = vector(&[-1.9, 0.5, 300.7, 3e9, -3e9, f32::NAN, -0.0], &device);
        assert_eq!(
            x.to_dtype(I32).to_vec::<i32>().unwrap(),
            [-1, 0, 300, i32::MAX, i32::MIN, 0, 0]
        );
        let far = vector(&[-1.9, 3e9, -5e15, 1e19, -1e19, f32::NAN], &device).to_dtype(I64);
        assert_eq!(
            far.to_vec::<i64>().unwrap(),
            [-1, 3_000_000_000, -5e15f32 as i64, i64::MAX, i64::MIN, 0]
        );
        assert_eq!(x.to_dtype(U8).to_vec::<u8>().unwrap(), [255, 0, 44, 255, 0, 0, 0]);
        assert_eq!(
            x.to_dtype(Bool).to_vec::<bool>().unwrap(),
            [true, true, true, true, true, true, false]
        );
    }
}

#[test]
fn narrow_elements_need_no_alignment() {
    for device in both() {
        let x = Tensor::from_slice(&[1u8, 2, 3, 4, 5, 6, 7], [7], &device);
        assert_eq!(x.slice(s![1..6]).to_vec::<u8>().unwrap(), [2, 3, 4, 5, 6]);
        let halves = [1.5, -2.0, 65504.0, 6e-8].map(f16::from_f32);
        let stored = Tensor::from_slice(&halves, [4], &device);
        assert_eq!(stored.slice(s![1..]).to_vec::<f16>().unwrap(), halves[1..]);
        assert_eq!((x.slice(s![1..;2]) * x.slice(s![4..])).to_vec::<u8>().unwrap(), [10, 24, 42]);
    }
}

#[test]
fn halves_convert_as_the_half_crate_does_for_every_value_and_every_tie() {
    macro_rules! check {
        ($half:ty, $dtype:expr, $device:expr) => {
            let all: Vec<_> = (0..=u16::MAX).map(<$half>::from_bits).collect();
            let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            let widened = read(&Tensor::from_slice(&all, [all.len()], $device).to_dtype(F32));
            assert!(
                all.iter().zip(widened).all(|(half, wide)| same(half.to_f32(), wide)),
                "on {}",
                $device
            );

            let ties =
                all.windows(2).map(|pair| ((pair[0].to_f64() + pair[1].to_f64()) / 2.0) as f32);
            let near = ties
                .chain([65520.0, 1e-30, f32::MAX])
                .flat_map(|tie| [tie.next_down(), tie, tie.next_up()]);
            let near: Vec<_> = near.collect();
            for (x, got) in
                near.iter().zip(vector(&near, $device).to_dtype($dtype).to_vec::<$half>().unwrap())
            {
                assert!(
                    same(got.to_f32(), <$half>::from_f32(*x).to_f32()),
                    "{x:e} became {got} on {}",
                    $device
                );
            }
        };
    }
    for device in &everywhere().collect::<Vec<_>>() {
        check!(f16, F16, device);
        check!(bf16, BF16, device);
    }
}

#[test]
fn halves_are_summed_in_f32_and_rounded_once() {
    for device in everywhere() {
        let half = |values: &[f32]| vector(values, &device).to_dtype(F16);
        let (large, ones) = (half(&[60000.0; 2]), half(&[1.0; 4096]));
        let results = [
            (large.mean(..), 60000.0),
            (large.sum(..), f64::INFINITY),
            (ones.sum(..), 4096.0),
            (ones.cumsum(0).select(0, -1), 4096.0),
            (ones.matmul(&ones), 4096.0),
            (half(&[0.0]).index_add(0, &ones.zeros_like().to_dtype(I64), &ones), 4096.0),
            (half(&[3000.0, 4000.0]).norm(2.0, ..), 5000.0),
            (half(&[0.03125]) * 1_048_576.0, 32768.0),
            (large.select(0, 0) / 120_000, 0.5),
        ];
        for (index, (actual, expected)) in results.iter().enumerate() {
            assert_eq!(
                (actual.dtype(), doubles(actual)),
                (F16, vec![*expected]),
                "result {index} on {device}"
            );
        }
    }
}

/// Values of every length, with the awkward ones first.
fn longs() -> Vec<i64> {
    let mut choices = StdRng::seed_from_u64(0);
    let awkward = [
        i64::MIN,
        i64::MAX,
        1,
        -1,
        2,
        3,
        1 << 31,
        -1 << 31,
        (1 << 32) - 1,
        1 << 32,
        (1 << 40) + (1 << 16) + 1,
    ];
    let random = (0..62).map(|shift| (choices.random::<i64>() >> shift) | 2);
    awkward.into_iter().chain(random).collect()
}

#[test]
fn i64_arithmetic_is_rusts() {
    type Pair = (fn(&Tensor, &Tensor) -> Tensor, fn(i64, i64) -> i64);
    fn floored(a: i64, b: i64) -> i64 {
        a.wrapping_div(b) - i64::from(a.wrapping_rem(b) != 0 && (a < 0) != (b < 0))
    }
    let ops: [Pair; 12] = [
        (|a, b| a + b, i64::wrapping_add),
        (|a, b| a - b, i64::wrapping_sub),
        (|a, b| a * b, i64::wrapping_mul),
        (|a, b| a.fmod(b), i64::wrapping_rem),
        (|a, b| a.floor_divide(b), floored),
        (|a, b| a % b, |a, b| a.wrapping_sub(floored(a, b).wrapping_mul(b))),
        (|a, b| a.pow(b & 63), |a, b| a.wrapping_pow(b as u32 & 63)),
        (|a, b| a.maximum(b) ^ a.minimum(-b), |a, b| a.max(b) ^ a.min(b.wrapping_neg())),
        (
            |a, b| a.lt(b) + 2 * a.le(b) + 4 * a.eq(b),
            |a, b| i64::from(a < b) + 2 * i64::from(a <= b) + 4 * i64::from(a == b),
        ),
        (|a, b| a.abs() | !b.sign(), |a, b| a.wrapping_abs() | !b.signum()),
        (|a, b| (a ^ b).to_dtype(F32).to_dtype(I64), |a, b| (a ^ b) as f32 as i64),
        (|a, b| (a + b).to_dtype(I32).to_dtype(I64), |a, b| (a.wrapping_add(b) as i32).into()),
    ];
    let values = longs();
    for device in everywhere() {
        let x = Tensor::from_slice(&values, [values.len()], &device);
        for (index, (ours, rusts)) in ops.into_iter().enumerate() {
            let pairs = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b)));
            for ((a, b), got) in pairs.zip(ours(&x.unsqueeze(1), &x).to_vec::<i64>().unwrap()) {
                assert_eq!(got, rusts(a, b), "op {index} of {a} and {b} on {device}");
            }
        }
    }
}

#[test]
fn i64_keeps_all_its_bits_in_folds_and_sorts() {
    let values = longs();
    let mut sorted = values.clone();
    sorted.sort_unstable();
    let total = values.iter().copied().fold(0, i64::wrapping_add);
    for device in everywhere() {
        let x = Tensor::from_slice(&values, [values.len()], &device);
        assert_eq!(x.sort(0, false).0.to_vec::<i64>().unwrap(), sorted);
        let scattered = x.narrow(0, 0, 1).zeros_like().index_add(0, &x.zeros_like(), &x).squeeze(0);
        let folds = [
            x.sum(..),
            x.cumsum(0).select(0, -1),
            scattered,
            x.max(..),
            x.min(..),
            (&x | 1).prod(..),
        ];
        let product = values.iter().map(|x| x | 1).fold(1, i64::wrapping_mul);
        assert_eq!(
            Tensor::stack(&folds, 0).to_vec::<i64>().unwrap(),
            [total, total, total, i64::MAX, i64::MIN, product]
        );

        let large = Tensor::from_slice(&[i32::MAX; 3], [3], &device);
        assert_eq!(large.sum(..).item::<i64>().unwrap(), 3 * i64::from(i32::MAX));
        let far = Tensor::arange(i64::MIN, i64::MAX, i64::MAX, &device);
        assert_eq!(far.to_vec::<i64>().unwrap(), [i64::MIN, -1, i64::MAX - 1]);
    }
}

#[test]
fn constructors_that_take_f64_keep_its_digits_and_its_range() {
    let (cpu, f64) = (&Device::cpu(), DType::F64);
    for value in [0.1, 1e-60, 1e300] {
        assert_eq!(Tensor::full_as([], value, f64, cpu).item::<f64>().unwrap(), value);
        let expected = [value, 2.0 * value, 3.0 * value];
        assert_values(&Tensor::linspace_as(value, 3.0 * value, 3, f64, cpu), &expected, 4e-16);
        assert_values(&Tensor::arange_as(value, 3.5 * value, value, f64, cpu), &expected, 4e-16);
    }
    assert_values(
        &tapegrad::fft::fftfreq(3, 0.1, f64, cpu),
        &[0.0, 10.0 / 3.0, -10.0 / 3.0],
        4e-16,
    );
    assert_warns("1e-60 is 0 in f32; full_as takes a dtype", || Tensor::full([], 1e-60, cpu));
    for gpu in both().iter().skip(1) {
        refuses("eye_as: f64 is for the CPU only", || Tensor::eye_as(2, f64, gpu));
    }
}
