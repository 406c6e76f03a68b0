// One pass of Stockham's algorithm. It joins RADIX transforms of length SPAN, and leaves them in order.

@if(IS_EVEN_RADIX) {} @else {
    // An odd radix has no shortcut but the symmetry of its roots.
    fn PASS_butterfly(v: array<vec2f, RADIX>) -> array<vec2f, RADIX> {
        var result: array<vec2f, RADIX>;
        @unroll for (var j = 0u; j < RADIX; j++) { result[0] += v[j]; }
        @unroll for (var k = 1u; k < RADIX / 2u + 1u; k++) {
            var even = v[0];
            var odd = vec2f();
            @unroll for (var j = 1u; j < RADIX / 2u + 1u; j++) {
                let root = root_of_unity(j * k % RADIX, RADIX);
                even += root.x * (v[j] + v[RADIX - j]);
                odd += root.y * (v[j] - v[RADIX - j]);
            }
            result[k] = even + times_i(odd);
            result[RADIX - k] = even - times_i(odd);
        }
        return result;
    }
}

fn PASS(line: u32, lane: u32) {
    const COUNT = POINTS / RADIX;
    var results: array<array<vec2f, RADIX>, (COUNT + LANES - 1u) / LANES>;
    @unroll for (var own = 0u; own < (POINTS / RADIX + LANES - 1u) / LANES; own++) {
        let index = own * LANES + lane;
        if index < COUNT {
            var v: array<vec2f, RADIX>;
            var twiddles: array<vec2f, RADIX>;
            v[0] = points[slot(line, index)];
            @unroll for (var r = 1u; r < RADIX; r++) {
                v[r] = points[slot(line, index + r * COUNT)];
                if SPAN > 1u {
                    // Powers of two afresh, and the others by one product, so that errors do not pile up.
                    const LOWEST = r & (~r + 1u);
                    if r == LOWEST {
                        twiddles[r] = root_of_unity(index % SPAN * r, SPAN * RADIX);
                    } else {
                        twiddles[r] = times(twiddles[LOWEST], twiddles[r - LOWEST]);
                    }
                    v[r] = times(v[r], twiddles[r]);
                }
            }
            @if(IS_EVEN_RADIX) { results[own] = BUTTERFLY(v); } @else { results[own] = PASS_butterfly(v); }
        }
    }
    workgroupBarrier();
    @unroll for (var own = 0u; own < (POINTS / RADIX + LANES - 1u) / LANES; own++) {
        let index = own * LANES + lane;
        if index < COUNT {
            let first = index / SPAN * SPAN * RADIX + index % SPAN;
            @unroll for (var r = 0u; r < RADIX; r++) { points[slot(line, first + r * SPAN)] = results[own][r]; }
        }
    }
    workgroupBarrier();
}
