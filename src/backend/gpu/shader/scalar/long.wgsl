// Arithmetic on i64, held as its low and its high word, so that it needs no optional feature.

alias Long = vec2u;

fn is_negative(x: Long) -> bool { return x.y >= SIGN_BIT; }
fn is_below_unsigned(a: Long, b: Long) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
fn doubled(x: Long) -> Long { return Long(x.x << 1u, (x.y << 1u) | (x.x >> 31u)); }
fn halved(x: Long) -> Long { return Long((x.x >> 1u) | (x.y << 31u), x.y >> 1u); }

fn neg_i64(x: Long) -> Long { return sub_i64(Long(), x); }
fn abs_i64(x: Long) -> Long { return select(x, neg_i64(x), is_negative(x)); }
fn sign_i64(x: Long) -> Long { return i64_from_i32(lt_i64(Long(), x) - lt_i64(x, Long())); }
fn relu_i64(x: Long) -> Long { return select(x, Long(), is_negative(x)); }
fn add_i64(a: Long, b: Long) -> Long { return a + b + Long(0u, u32(a.x + b.x < a.x)); }
fn sub_i64(a: Long, b: Long) -> Long { return a - b - Long(0u, u32(a.x < b.x)); }
fn mul_i64(a: Long, b: Long) -> Long { return wide_product(a.x, b.x) + Long(0u, dot(a, b.yx)); }
fn fmod_i64(a: Long, b: Long) -> Long { return sub_i64(a, mul_i64(div_i64(a, b), b)); }
fn maximum_i64(a: Long, b: Long) -> Long { return select(a, b, is_below(a, b)); }
fn minimum_i64(a: Long, b: Long) -> Long { return select(b, a, is_below(a, b)); }
fn eq_i64(a: Long, b: Long) -> i32 { return i32(all(a == b)); }
fn ne_i64(a: Long, b: Long) -> i32 { return i32(any(a != b)); }
fn lt_i64(a: Long, b: Long) -> i32 { return i32(is_below(a, b)); }
fn le_i64(a: Long, b: Long) -> i32 { return i32(!is_below(b, a)); }
fn where_i64(condition: i32, a: Long, b: Long) -> Long { return select(b, a, condition != 0); }
fn and_i64(a: Long, b: Long) -> Long { return a & b; }
fn or_i64(a: Long, b: Long) -> Long { return a | b; }
fn xor_i64(a: Long, b: Long) -> Long { return a ^ b; }

// A word cannot be shifted by its whole width, so the bits that cross over take two steps.
fn shift_left_i64(a: Long, b: Long) -> Long {
    let count = b.x % 32u;
    let near = Long(a.x << count, (a.y << count) | ((a.x >> 1u) >> (31u - count)));
    return select(near, Long(0u, near.x), (b.x & 32u) != 0u);
}

fn shift_right_i64(a: Long, b: Long) -> Long {
    let count = b.x % 32u;
    let near = Long((a.x >> count) | ((a.y << 1u) << (31u - count)), bitcast<u32>(bitcast<i32>(a.y) >> count));
    return select(near, Long(near.y, select(0u, ~0u, is_negative(a))), (b.x & 32u) != 0u);
}

fn is_below(a: Long, b: Long) -> bool {
    return is_below_unsigned(a ^ Long(0u, SIGN_BIT), b ^ Long(0u, SIGN_BIT));
}

fn div_i64(a: Long, b: Long) -> Long {
    let divisor = abs_i64(b);
    // The dividend's bits leave at the top as the quotient's enter at the bottom.
    var quotient = abs_i64(a);
    if (quotient.y | divisor.y) == 0u {
        quotient.x /= divisor.x;
    } else {
        var rest = Long();
        for (var bit = 0u; bit < 64u; bit++) {
            rest = doubled(rest) | Long(quotient.y >> 31u, 0u);
            let fits = !is_below_unsigned(rest, divisor);
            rest = select(rest, sub_i64(rest, divisor), fits);
            quotient = doubled(quotient) | Long(u32(fits), 0u);
        }
    }
    return select(quotient, neg_i64(quotient), is_negative(a ^ b));
}

// A negative exponent gives the true power, rounded towards zero.
fn pow_i64(base: Long, exponent: Long) -> Long {
    const ONE = Long(1u, 0u);
    var power = select(ONE, Long(), is_negative(exponent) && any(abs_i64(base) != ONE));
    var square = base;
    for (var bits = exponent; any(bits != Long()); bits = halved(bits)) {
        power = select(power, mul_i64(power, square), (bits.x & 1u) == 1u);
        square = mul_i64(square, square);
    }
    return power;
}
