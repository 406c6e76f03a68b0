// Fragments in plain WGSL, for the tests. A thread holds row `thread % FRAGMENT_M` of A and of C, so a
// subgroup must have at least that many. B stays in workgroup memory, where no kernel changes it before
// its last use.

alias FragmentA = array<f32, FRAGMENT_K>;
// Where its first element is, and the distances between its rows and between its columns.
alias FragmentB = vec3u;

@if(IS_MATMUL) {
    fn element_of_a(at: u32) -> f32 { return f32(k_tiles[at / 4u][at % 4u]); }
    fn element_of_b(at: u32) -> f32 { return element_of_a(at); }

    fn coopStoreT(sum: FragmentC, at: u32, pitch: u32) {
        @unroll for (var i = 0u; i < FRAGMENT_N / LANES; i++) {
            @if(C_VEC4S) { let part = sum[i]; } @else { let part = sum[i / 4u][i % 4u]; }
            staging[at + thread % FRAGMENT_M * pitch + i] = part;
        }
    }
} @else {
    fn element_of_a(at: u32) -> f32 { return f32(factors[at / 4u][at % 4u]); }
    fn element_of_b(at: u32) -> f32 { return f32(tiles[at / 4u][at % 4u]); }

    fn coopStoreT(sum: FragmentC, at: u32, pitch: u32) {
        @unroll for (var i = 0u; i < FRAGMENT_N / 4u; i++) { products[at + thread % FRAGMENT_M * pitch + i] = sum[i]; }
    }

    fn coopLoadT_FragmentC(at: u32, pitch: u32) -> FragmentC {
        var sum: FragmentC;
        @unroll for (var i = 0u; i < FRAGMENT_N / 4u; i++) { sum[i] = products[at + thread % FRAGMENT_M * pitch + i]; }
        return sum;
    }
}

// The bounds of the loops are hidden, since unrolled ones would take minutes to compile.
fn own_row_of_a(first: u32, down: u32, across: u32) -> FragmentA {
    var row: FragmentA;
    for (var k = 0u; k < opaque_bits(FRAGMENT_K); k++) {
        row[k] = element_of_a(first + thread % FRAGMENT_M * down + k * across);
    }
    return row;
}

// Those with a T are row-major.
fn coopLoadT_FragmentA(at: u32, pitch: u32) -> FragmentA { return own_row_of_a(4u * at, 4u * pitch, 1u); }
fn coopLoad_FragmentA(at: u32, pitch: u32) -> FragmentA { return own_row_of_a(4u * at, 1u, 4u * pitch); }
fn coopLoadT_FragmentB(at: u32, pitch: u32) -> FragmentB { return vec3u(4u * at, 4u * pitch, 1u); }
fn coopLoad_FragmentB(at: u32, pitch: u32) -> FragmentB { return vec3u(4u * at, 1u, 4u * pitch); }

fn coopMultiplyAdd(a: FragmentA, b: FragmentB, c: FragmentC) -> FragmentC {
    var row = a;
    var sum = c;
    for (var k = 0u; k < opaque_bits(FRAGMENT_K); k++) {
        @unroll for (var j = 0u; j < FRAGMENT_N; j++) { sum[j / 4u][j % 4u] += row[k] * element_of_b(dot(b, vec3u(1u, k, j))); }
    }
    return sum;
}
