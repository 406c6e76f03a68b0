// Packs operand NAME of the PRODUCT product. The one that leads declares what they share.

@group(0) @binding(PRODUCT_binding + NAME_index % 2u) var<storage, read_write> NAME_packed: array<vec2u>;
@if(NAME_leads) {
    const PRODUCT_parts = select(1u, 2u, PRODUCT_is_split);
    @group(0) @binding(PRODUCT_binding + 2u) var<storage, read_write> PRODUCT_scales: array<u32>;
    @if(PRODUCT_has_fallback) {
        @group(0) @binding(PRODUCT_binding + 3u) var<storage, read_write> PRODUCT_fallback_mask: array<u32>;
    }
}

// The vec4 from `outer` and `k`, with zeros past the operand's edges and from `end` on.
fn NAME_read(base: NAME_Cursor, outer: u32, k: u32, end: u32) -> vec4f {
    let own = params.sides[NAME_index];
    let lanes = vec4u(0u, 1u, 2u, 3u);
    // In two steps, since the first is the same for all of a thread's loads.
    let values = NAME_load_vec4(NAME_advance(NAME_advance(base, vec2u(outer, 0u)), vec2u(0u, k)));
    let outers = outer + select(lanes, vec4u(), NAME_is_k_major);
    let ks = k + select(vec4u(), lanes, NAME_is_k_major);
    return select(vec4f(), values, (outers < vec4u(own.outer)) & (ks < vec4u(min(end, own.k))));
}

fn NAME_put(matrix: u32, outer: u32, step: u32, vector: vec2u) {
    const DEPTH = PRODUCT_depth;
    let own = params.sides[NAME_index];
    let outers = own.padded_outer;
    let within = select(step * outers + outer, (step / DEPTH * outers + outer) * DEPTH + step % DEPTH, NAME_is_k_major);
    NAME_packed[(matrix * PRODUCT_parts * own.padded_k * outers + within) / 4u] = vector;
}

fn NAME_store(matrix: u32, outer: u32, k: u32, scaled: vec4f) {
    let high = f16_bits(scaled);
    let step = k / PRODUCT_fragment_k * PRODUCT_parts * PRODUCT_fragment_k + k % PRODUCT_fragment_k;
    NAME_put(matrix, outer, step, high);
    if PRODUCT_is_split {
        NAME_put(matrix, outer, step + PRODUCT_fragment_k, low_halves(scaled, high));
    }
}

fn NAME_pack(workgroup_id: u32, thread: u32) {
    let own = params.sides[NAME_index];
    let blocks = div_ceil(own.padded_outer, own.outer_per_workgroup);
    // One of an earlier operand has wrapped around, and so leaves here too.
    if workgroup_id >= blocks * own.splits * own.matrices {
        return;
    }
    let first_outer = workgroup_id % blocks * own.outer_per_workgroup;
    let split = workgroup_id / blocks % own.splits;
    let matrix = workgroup_id / blocks / own.splits;
    let base = NAME_start(distances(matrix, 0u, params.batch_rank)[NAME_index % 2u]);
    let near_and_far = vec2u(4u * (thread & (own.contiguous_threads - 1u)), thread >> firstTrailingBit(own.contiguous_threads));
    let coord = select(near_and_far, near_and_far.yx, NAME_is_k_major);
    let outer = first_outer + coord.x;
    let start = split * own.chunk + coord.y;
    let end = min(own.padded_k, (split + 1u) * own.chunk);
    let stride = select(THREADS / own.contiguous_threads, 4u * own.contiguous_threads, NAME_is_k_major);
    let rounds = div_ceil(end - split * own.chunk, UNROLL * stride);

    atomicStore(&amax[thread], 0u);
    atomicStore(&amin[thread], INFINITY_BITS - 1u);
    // f16 that is not split needs only to be aligned, so it counts as scaled already.
    let is_copied = NAME_is_f16 && !PRODUCT_is_split;
    var most = vec4u(select(0u, bitcast<u32>(power_of_two(AMAX_EXPONENT)), is_copied));
    var least = vec4u(INFINITY_BITS - 1u);
    for (var round = 0u; round < select(rounds, 0u, is_copied); round++) {
        @unroll for (var i = 0u; i < UNROLL; i++) {
            widen_extremes(&most, &least, NAME_read(base, outer, start + (round * UNROLL + i) * stride, end));
        }
    }
    workgroupBarrier();
    if NAME_is_k_major {
        atomicMax(&amax[coord.x], max(max(most.x, most.y), max(most.z, most.w)));
        if PRODUCT_has_fallback { atomicMin(&amin[coord.x], min(min(least.x, least.y), min(least.z, least.w))); }
    } else {
        @unroll for (var i = 0u; i < 4u; i++) {
            atomicMax(&amax[coord.x + i], most[i]);
            if PRODUCT_has_fallback { atomicMin(&amin[coord.x + i], least[i]); }
        }
    }
    workgroupBarrier();
    if thread < own.outer_per_workgroup && first_outer + thread < own.outer {
        let word = scale_word(atomicLoad(&amax[thread]), atomicLoad(&amin[thread]));
        PRODUCT_scales[own.first_scale + (matrix * own.splits + split) * own.outer + first_outer + thread] = word;
    }

    var factors: vec4f;
    @unroll for (var i = 0u; i < 4u; i++) {
        factors[i] = scale_for(atomicLoad(&amax[coord.x + select(i, 0u, NAME_is_k_major)]));
    }
    // Backwards, since what was read last is the likeliest to be in the cache.
    for (var left = rounds; left > 0u; left--) {
        let first = start + (left - 1u) * UNROLL * stride;
        var vec4s: array<vec4f, UNROLL>;
        @unroll for (var i = 0u; i < UNROLL; i++) {
            vec4s[i] = NAME_read(base, outer, first + i * stride, end) * factors;
        }
        @unroll for (var i = 0u; i < UNROLL; i++) {
            if outer < own.padded_outer && first + i * stride < end {
                NAME_store(matrix, outer, first + i * stride, vec4s[i]);
            }
        }
    }
}

fn NAME_prepare(grid: Grid, thread: u32) {
    @if(NAME_leads) { @if(PRODUCT_has_fallback) {
        let threads = params.workgroups * THREADS;
        for (var at = global_index(grid, thread); at < params.sides[NAME_index].mask_words; at += threads) {
            PRODUCT_fallback_mask[at] = 0u;
        }
    } }
    @if(NAME_is_scaled) { NAME_pack(workgroup_index(grid) - params.sides[NAME_index].first_workgroup, thread); }
}
