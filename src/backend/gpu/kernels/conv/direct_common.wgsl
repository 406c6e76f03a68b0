// Part of both direct kernels. A thread's lanes are four channels of the `other` array, from `channel` on.
// Lanes past the last channel repeat it.

fn own_channels(channel: u32) -> vec4u {
    return min(channel + vec4u(0u, 1u, 2u, 3u), vec4u(params.source.all_channels - 1u));
}

// Where each lane's group starts among the source's channels.
fn group_starts(channel: u32) -> vec4u {
    return own_channels(channel) / params.source.channels.y * params.source.channels.x;
}

// What each lane finds at a site. If READS_FOUR_CHANNELS, the next four values, which serve all lanes.
fn source_at(site: vec4u, starts: vec4u) -> vec4f {
    let is_inside = source_is_inside(site);
    let at = select(0u, site.w, is_inside) + starts;
    @if(LANES_ARE_APART) {
        let values = vec4f(source_lanes(at.x).x, source_lanes(at.y).x, source_lanes(at.z).x, source_lanes(at.w).x);
    } @else {
        let values = source_lanes(at.x);
    }
    return select(vec4f(), values, is_inside);
}

// The lanes' values in a row of the other array.
fn other_at(row: u32, channel: u32) -> vec4f {
    @if(HAS_VEC4S) {
        return other_lanes(row + channel);
    } @else {
        let at = row + own_channels(channel);
        return vec4f(other_lanes(at.x).x, other_lanes(at.y).x, other_lanes(at.z).x, other_lanes(at.w).x);
    }
}
