// Arithmetic on i32, which wraps around. Division rounds towards zero.

fn neg_i32(x: i32) -> i32 { return -x; }
fn abs_i32(x: i32) -> i32 { return abs(x); }
fn sign_i32(x: i32) -> i32 { return sign(x); }
fn relu_i32(x: i32) -> i32 { return max(x, 0); }
fn add_i32(a: i32, b: i32) -> i32 { return a + b; }
fn sub_i32(a: i32, b: i32) -> i32 { return a - b; }
fn mul_i32(a: i32, b: i32) -> i32 { return a * b; }
fn maximum_i32(a: i32, b: i32) -> i32 { return max(a, b); }
fn minimum_i32(a: i32, b: i32) -> i32 { return min(a, b); }
fn eq_i32(a: i32, b: i32) -> i32 { return i32(a == b); }
fn ne_i32(a: i32, b: i32) -> i32 { return i32(a != b); }
fn lt_i32(a: i32, b: i32) -> i32 { return i32(a < b); }
fn le_i32(a: i32, b: i32) -> i32 { return i32(a <= b); }
fn where_i32(condition: i32, a: i32, b: i32) -> i32 { return select(b, a, condition != 0); }
fn and_i32(a: i32, b: i32) -> i32 { return a & b; }
fn or_i32(a: i32, b: i32) -> i32 { return a | b; }
fn xor_i32(a: i32, b: i32) -> i32 { return a ^ b; }
fn shift_left_i32(a: i32, b: i32) -> i32 { return a << bitcast<u32>(b); }
fn shift_right_i32(a: i32, b: i32) -> i32 { return a >> bitcast<u32>(b); }
fn fmod_i32(a: i32, b: i32) -> i32 { return a - div_i32(a, b) * b; }
fn pow_i32(a: i32, b: i32) -> i32 { return i32_from_i64(pow_i64(i64_from_i32(a), i64_from_i32(b))); }

// Drivers disagree on negative operands, so it divides magnitudes.
fn div_i32(a: i32, b: i32) -> i32 {
    let quotient = bitcast<i32>(bitcast<u32>(abs(a)) / bitcast<u32>(abs(b)));
    return select(quotient, -quotient, (a ^ b) < 0);
}
