//! Loops over slices, each compiled for several sets of vector instructions and chosen at run time.
//!
//! Rust neither regroups nor contracts float arithmetic, so every set gives the same bits.

use pulp::Arch;

/// Independent accumulators, which let a fold vectorise.
const LANES: usize = 16;

/// Only what is inlined into `body` gets the wider instructions.
#[inline(always)]
pub(super) fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    Arch::new().dispatch(body)
}

pub(super) fn unary<A: Copy, R>(out: &mut [R], a: &[A], f: impl Fn(A) -> R) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, &a) in out.iter_mut().zip(a) {
                *out = f(a);
            }
        },
    );
}

pub(super) fn binary<A: Copy, R>(out: &mut [R], a: &[A], b: &[A], f: impl Fn(A, A) -> R) {
    update_with_both(out, a, b, move |out, a, b| *out = f(a, b));
}

pub(super) fn update<R: Copy>(out: &mut [R], f: impl Fn(R) -> R) {
    vectorized(
        #[inline(always)]
        move || {
            for out in out {
                *out = f(*out);
            }
        },
    );
}

pub(super) fn update_with<A: Copy, R: Copy>(out: &mut [R], a: &[A], f: impl Fn(R, A) -> R) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, &a) in out.iter_mut().zip(a) {
                *out = f(*out, a);
            }
        },
    );
}

pub(super) fn update_with_both<A: Copy, R>(
    out: &mut [R],
    a: &[A],
    b: &[A],
    f: impl Fn(&mut R, A, A),
) {
    vectorized(
        #[inline(always)]
        move || {
            for (out, (&a, &b)) in out.iter_mut().zip(a.iter().zip(b)) {
                f(out, a, b);
            }
        },
    );
}

/// `a` where `condition` is not zero, else `b`.
pub(super) fn select<T: Copy>(out: &mut [T], condition: &[i32], a: &[T], b: &[T]) {
    vectorized(
        #[inline(always)]
        move || {
            for ((out, &condition), (&a, &b)) in out.iter_mut().zip(condition).zip(a.iter().zip(b))
            {
                *out = std::hint::select_unpredictable(condition != 0, a, b);
            }
        },
    );
}

pub(super) fn sum(x: &[f32]) -> f64 {
    fold(x, 0.0, |a, b| a + b)
}

/// Skips NaN, which then reaches a softmax through its sum of exponentials.
pub(super) fn max(x: &[f32]) -> f32 {
    fold(x, f32::NEG_INFINITY, |max, x| if x > max { x } else { max })
}

fn fold<T: Copy + From<f32>>(x: &[f32], identity: T, combine: impl Fn(T, T) -> T) -> T {
    vectorized(
        #[inline(always)]
        move || {
            let ((groups, rest), mut lanes) = (x.as_chunks::<LANES>(), [identity; LANES]);
            for group in groups {
                for (lane, &x) in lanes.iter_mut().zip(group) {
                    *lane = combine(*lane, x.into());
                }
            }
            // Left to itself, the compiler lays out the lanes for this fold, not for that loop.
            let lanes = std::hint::black_box(lanes);
            lanes.into_iter().chain(rest.iter().map(|&x| x.into())).fold(identity, combine)
        },
    )
}
