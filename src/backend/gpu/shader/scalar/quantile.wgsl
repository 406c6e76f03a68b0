// The inverses of the error function and of the normal distribution function. `scripts/polynomials.py` fits them.

const ERFINV_CENTRE = Polynomial(
    1.50140935, 0.616600692, -0.0261082808, -0.0195735643, 0.0085259345, -0.000487876475,
    -0.000836468738, 0.00029213578, 2.5157435e-05, -4.14004371e-05, 4.14957762e-06, 2.93113741e-06,
);
const ERFINV_TAIL = Polynomial(
    0.955489951, -0.0352114543, 0.00390343803, 0.00332080217, 0.000505990905, 0.0022269486,
    0.000874786005, -0.00100458189, -0.000855248584, 0.000292275984, 0.000236444481, -3.66005186e-05,
);

// erfinv(x), given 1 − x² too, which the caller may know more exactly.
fn inverse_error(x: f32, one_less_square: f32) -> f32 {
    let w = -log_f32(one_less_square);
    let root = guarded_sqrt(w);
    let in_tail = root * polynomial(ERFINV_TAIL, 5.5 * guarded_recip(root) - 1.5);
    return x * select(in_tail, polynomial(ERFINV_CENTRE, 0.4 * w - 1.0), lt_f32(w, 5.0) == 1);
}

fn erfinv_f32(x: f32) -> f32 {
    let value = inverse_error(x, (1.0 - abs(x)) * opaque(1.0 + abs(x), 0u));
    return only_if(le_f32(abs(x), 1.0) == 1, select(value, with_sign_of(x, infinity()), abs(x) == 1.0));
}

fn ndtri_f32(p: f32) -> f32 {
    let value = 1.41421356 * inverse_error(2.0 * p - 1.0, 4.0 * p * opaque(1.0 - p, 0u));
    let at_end = with_sign_of(p - 0.5, infinity());
    return only_if(le_f32(0.0, p) + le_f32(p, 1.0) == 2, select(value, at_end, p == 0.0 || p == 1.0));
}
