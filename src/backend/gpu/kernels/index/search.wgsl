// How many of the `params.sources` sorted `destinations` from `start` on are before `index`.
fn rank_of(start: u32, index: u32) -> u32 {
    var rank = 0u;
    for (var step = 1u << firstLeadingBit(params.sources); step > 0u; step /= 2u) {
        if rank + step <= params.sources && destinations[start + rank + step - 1u] < index {
            rank += step;
        }
    }
    return rank;
}
