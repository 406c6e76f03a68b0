// The Bessel functions of order 0 and 1. Near zero they are a power series, times a logarithm for the second kind.
// Further out, what is left after their growth or their oscillation is a polynomial from `scripts/polynomials.py`.

// I of this order over (x / 2)^order, for q = x² / 4 up to 9. For −q it is J.
fn bessel_series(order: f32, q: f32) -> f32 {
    var sum = 1.0;
    @unroll for (var i = 0u; i < 12u; i++) {
        let k = f32(12u - i);
        sum = 1.0 + sum * q * (1.0 / (k * (k + order)));
    }
    return sum;
}

const I0_FAR = Polynomial(
    0.403312261, 0.00460709068, 0.000263963002, 3.20891061e-05, 6.94170835e-06, 2.60434048e-06,
    1.2992938e-06, 1.86295756e-07, -5.69846721e-07, -3.638916e-07, 8.10006548e-08, 8.91857495e-08,
);
const I1_FAR = Polynomial(
    0.386123659, -0.0132013916, -0.000418933169, -4.25915266e-05, -8.39940091e-06, -2.97321146e-06,
    -1.45913438e-06, -2.44230673e-07, 5.98332127e-07, 4.01380532e-07, -8.06552595e-08, -9.60878806e-08,
);

// Of the magnitude of x.
fn scaled_first_kind(order: f32, far: Polynomial, x: f32) -> f32 {
    let size = abs_f32(x);
    let near = bessel_series(order, 0.25 * x * x) * select(1.0, 0.5 * size, order == 1.0) * exp_f32(-size);
    return select(polynomial(far, 12.0 * guarded_recip(size) - 1.0) * guarded_rsqrt(size), near, le_f32(size, 6.0) == 1);
}

fn i0e_f32(x: f32) -> f32 { return scaled_first_kind(0.0, I0_FAR, x); }
fn i1e_f32(x: f32) -> f32 { return with_sign_of(x, scaled_first_kind(1.0, I1_FAR, x)); }

const K0_NEAR = Polynomial(
    0.781905194, 0.781243085, 0.12278562, 0.00777646647, 0.000265858929, 5.68865579e-06,
    8.33654271e-08, 8.89389415e-10, 0.0, 0.0, 0.0, 0.0,
);
const K1_NEAR = Polynomial(
    -0.49820162, -0.210681841, -0.0214238644, -0.00100468814, -2.72805085e-05, -4.84173813e-07,
    -6.06193436e-09, 0.0, 0.0, 0.0, 0.0, 0.0,
);
const K0_FAR = Polynomial(
    1.20855854, -0.051904142, -0.00904785555, -0.00234435536, -0.000574605654, -0.000162772431,
    -4.35860786e-05, -1.30453867e-05, -3.4774372e-06, -1.06913897e-06, -4.06101909e-07, -1.44482594e-07,
);
const K1_FAR = Polynomial(
    1.39700893, 0.177537733, 0.0436506325, 0.0126354225, 0.0036926531, 0.00112682157,
    0.000344937727, 0.000108097933, 3.20427244e-05, 1.00618318e-05, 4.61864232e-06, 1.5373421e-06,
);

// From K itself up to 2.
fn scaled_second_kind(near: f32, far: Polynomial, x: f32) -> f32 {
    if le_f32(x, 2.0) == 1 {
        return select(only_if(x > 0.0, near * exp_f32(x)), infinity(), x == 0.0);
    }
    return polynomial(far, 4.0 * guarded_recip(x + 1.0) - 1.0) * guarded_rsqrt(x);
}

fn k0e_f32(x: f32) -> f32 {
    let near = polynomial(K0_NEAR, 0.5 * x * x - 1.0) - log_f32(x) * bessel_series(0.0, 0.25 * x * x);
    return scaled_second_kind(near, K0_FAR, x);
}

fn k1e_f32(x: f32) -> f32 {
    let regular = polynomial(K1_NEAR, 0.5 * x * x - 1.0) + 0.5 * log_f32(x) * bessel_series(1.0, 0.25 * x * x);
    return scaled_second_kind(guarded_recip(x) + x * regular, K1_FAR, x);
}

const HANKEL_P0 = Polynomial(
    0.995952444, -0.00752750366, -0.00281221628, 0.000674382881, -5.42838209e-05, -3.2137611e-05,
    2.12488241e-05, -7.78916803e-06, 1.68289379e-06, 6.12815441e-07, -9.64756517e-07, 3.45380449e-07,
);
const HANKEL_Q0 = Polynomial(
    -0.121062337, 0.00690800017, 0.00193908493, -0.000924230957, 0.00018902633, 1.75425359e-05,
    -3.67607586e-05, 2.12366926e-05, -9.78088653e-06, 1.39577866e-06, 3.067863e-06, -1.64395397e-06,
);
const HANKEL_P1 = Polynomial(
    1.00687029, 0.0129864256, 0.00521123737, -0.000936487156, 4.9506204e-05, 4.63340169e-05,
    -2.65523652e-05, 8.93141018e-06, -1.61320177e-06, -8.68600975e-07, 1.09945414e-06, -3.70106564e-07,
);
const HANKEL_Q1 = Polynomial(
    0.369386381, -0.0100076849, -0.0030683223, 0.0012189031, -0.000215797439, -3.12686499e-05,
    4.63796854e-05, -2.48830833e-05, 1.06211402e-05, -1.13651944e-06, -3.5216029e-06, 1.810512e-06,
);
const Y0_NEAR = Polynomial(
    0.221272034, 0.238955355, -0.052248509, 0.00373332173, -0.000136066794, 3.03019671e-06,
    -4.56421699e-08, 4.96661968e-10, 0.0, 0.0, 0.0, 0.0,
);
const Y1_NEAR = Polynomial(
    -0.0986233947, 0.0867122346, -0.0101942889, 0.00051239744, -1.45067353e-05, 2.64830377e-07,
    -3.38414042e-09, 0.0, 0.0, 0.0, 0.0, 0.0,
);

// (P + iQ) · exp(i(x − π / 4)) · √(2 / πx), from 2 on. For order 0 that is J + iY, and for order 1 it is iJ − Y.
fn hankel(p: Polynomial, q: Polynomial, x: f32) -> vec2f {
    let r = guarded_recip(x);
    let parts = vec2f(polynomial(p, 4.0 * r - 1.0), r * polynomial(q, 4.0 * r - 1.0));
    let turn = vec2f(cos_f32(x) + sin_f32(x), sin_f32(x) - cos_f32(x)) * (0.564189584 * guarded_rsqrt(x));
    let product = vec2f(parts.x * turn.x - parts.y * turn.y, parts.x * turn.y + parts.y * turn.x);
    return select(vec2f(), product, is_finite(x) || is_nan(x));
}

fn j0_f32(x: f32) -> f32 {
    if le_f32(abs_f32(x), 2.0) == 1 {
        return bessel_series(0.0, -0.25 * x * x);
    }
    return hankel(HANKEL_P0, HANKEL_Q0, abs_f32(x)).x;
}

fn j1_f32(x: f32) -> f32 {
    if le_f32(abs_f32(x), 2.0) == 1 {
        return 0.5 * x * bessel_series(1.0, -0.25 * x * x);
    }
    return with_sign_of(x, 1.0) * hankel(HANKEL_P1, HANKEL_Q1, abs_f32(x)).y;
}

fn y0_f32(x: f32) -> f32 {
    if le_f32(x, 2.0) == 1 {
        let singular = 2.0 / PI * log_f32(x) * bessel_series(0.0, -0.25 * x * x);
        return select(only_if(x > 0.0, singular + polynomial(Y0_NEAR, 0.5 * x * x - 1.0)), -infinity(), x == 0.0);
    }
    return hankel(HANKEL_P0, HANKEL_Q0, x).y;
}

fn y1_f32(x: f32) -> f32 {
    if le_f32(x, 2.0) == 1 {
        let singular = 2.0 / PI * (0.5 * x * log_f32(x) * bessel_series(1.0, -0.25 * x * x) - guarded_recip(x));
        return select(only_if(x > 0.0, singular + x * polynomial(Y1_NEAR, 0.5 * x * x - 1.0)), -infinity(), x == 0.0);
    }
    return -hankel(HANKEL_P1, HANKEL_Q1, x).x;
}
