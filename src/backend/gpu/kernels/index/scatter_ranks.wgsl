// Where each place's values start among the sorted destinations, for a scatter whose lines share them.

@group(0) @binding(1) var<storage, read> destinations: array<u32>;
@group(0) @binding(100) var<storage, read_write> ranks: array<u32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let place = global_index(invocation);
    if place < params.places {
        ranks[place] = rank_of(0u, place);
    }
}
