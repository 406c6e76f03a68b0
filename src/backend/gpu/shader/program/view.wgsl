// Addressing in a view whose rank replaces RANK. Its words, from `axes` on, are the size and the
// stride of each axis.

// How far from its first element the view holds `position`.
fn distance_RANK(axes: u32, position: u32) -> u32 {
    var rest = position;
    var sum = 0u;
    @unroll for (var back = 1u; back < RANK; back++) {
        let axis = axes + 2u * (RANK - back);
        sum += rest % word(axis) * word(axis + 1u);
        rest /= word(axis);
    }
    return sum + rest * word(axes + 1u);
}

// The same for four positions. Division is slow, so those within one row divide only once.
fn distances_RANK(axes: u32, position: u32) -> vec4u {
    let last = axes + 2u * (RANK - 1u);
    var found = distance_RANK(axes, position) + vec4u(0u, 1u, 2u, 3u) * word(last + 1u);
    if RANK > 1u && position % word(last) + 3u >= word(last) {
        @unroll for (var lane = 1u; lane < 4u; lane++) {
            found[lane] = distance_RANK(axes, position + lane);
        }
    }
    return found;
}
