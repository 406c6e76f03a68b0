// Strided addressing at any rank. `params.axes` holds, for each axis, its size and then the strides
// of up to two views.

// How far from their first elements the views hold `position`, over `rank` axes from `first`.
fn distances(position: u32, first: u32, rank: u32) -> vec2u {
    var rest = position;
    var sum = vec2u();
    for (var axis = first + rank - 1u; axis > first; axis--) {
        sum += rest % params.axes[axis].x * params.axes[axis].yz;
        rest /= params.axes[axis].x;
    }
    return sum + rest * params.axes[first].yz;
}
