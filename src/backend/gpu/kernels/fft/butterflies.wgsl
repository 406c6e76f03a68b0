// Complex arithmetic on vec2f, roots of unity, and the forward transforms of a few values.

const QUARTER_TURN = 1.5707963267948966;
const HALF_ROOT = 0.7071067811865476;

fn times(z: vec2f, w: vec2f) -> vec2f { return vec2f(z.x * w.x - z.y * w.y, z.x * w.y + z.y * w.x); }
fn conjugate(z: vec2f) -> vec2f { return vec2f(z.x, -z.y); }
fn times_i(z: vec2f) -> vec2f { return vec2f(-z.y, z.x); }

// exp(−2πi · k / n), for k below n. Whole quarter turns are taken off in integers, and Taylor's series are exact
// to rounding over what is left. WGSL's own sine may be wrong in its eleventh bit.
fn root_of_unity(k: u32, n: u32) -> vec2f {
    let quarters = (4u * k + n / 2u) / n;
    let x = f32(i32(4u * k) - i32(quarters * n)) * (QUARTER_TURN / f32(n));
    let xx = x * x;
    let sine = x + x * xx * (-1.0 / 6.0 + xx * (1.0 / 120.0 + xx * (-1.0 / 5040.0 + xx * (1.0 / 362880.0))));
    let cosine = 1.0 + xx * (-0.5 + xx * (1.0 / 24.0 + xx * (-1.0 / 720.0 + xx * (1.0 / 40320.0 - xx * (1.0 / 3628800.0)))));
    let near = select(vec2f(cosine, -sine), vec2f(-sine, -cosine), (quarters & 1u) == 1u);
    return select(near, -near, (quarters & 2u) == 2u);
}

fn butterfly_2(v: array<vec2f, 2>) -> array<vec2f, 2> { return array(v[0] + v[1], v[0] - v[1]); }

fn butterfly_4(v: array<vec2f, 4>) -> array<vec2f, 4> {
    let even = butterfly_2(array(v[0], v[2]));
    let odd = butterfly_2(array(v[1], v[3]));
    let turned = times_i(odd[1]);
    return array(even[0] + odd[0], even[1] - turned, even[0] - odd[0], even[1] + turned);
}

fn butterfly_8(v: array<vec2f, 8>) -> array<vec2f, 8> {
    let even = butterfly_4(array(v[0], v[2], v[4], v[6]));
    let odd = butterfly_4(array(v[1], v[3], v[5], v[7]));
    let turned = array(
        odd[0], HALF_ROOT * (odd[1] - times_i(odd[1])), -times_i(odd[2]), -HALF_ROOT * (odd[3] + times_i(odd[3]))
    );
    var result: array<vec2f, 8>;
    @unroll for (var k = 0u; k < 4u; k++) {
        result[k] = even[k] + turned[k];
        result[k + 4u] = even[k] - turned[k];
    }
    return result;
}
