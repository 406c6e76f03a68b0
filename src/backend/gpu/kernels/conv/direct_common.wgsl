// Part of both direct kernels. A thread's lanes are four channels of the `other` array, from `channel` on.
// Lanes past the last channel repeat it.
//
// It takes a strip of PIXELS neighbours in a row, and LINE neighbouring taps at once. Their windows overlap, so all
// of those read only SPAN values.

const SPAN = (PIXELS - 1u) * STEP + LINE;

struct Strip {
    first_pixel: u32,
    // A row's last strip may have fewer.
    pixels: u32,
    site: vec4u,
}

fn strip_at(index: u32) -> Strip {
    let in_row = div_ceil(params.source.row_len, PIXELS);
    let column = index % in_row * PIXELS;
    let first = index / in_row * params.source.row_len + column;
    return Strip(first, min(PIXELS, params.source.row_len - column), source_pixel_site(source_pixel_digits(first)));
}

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

// The values for a line, whose first tap has the site `tap`.
fn span_of(strip: Strip, tap: vec4u, starts: vec4u) -> array<vec4f, SPAN> {
    let first = strip.site + tap - select(0u, LINE - 1u, IS_FLIPPED) * params.source.spacing;
    var values: array<vec4f, SPAN>;
    @unroll for (var i = 0u; i < SPAN; i++) {
        // Without a line, there may be no bounds to keep a site inside.
        values[i] = source_at(first + select(i, min(i, strip.pixels - 1u), LINE == 1u) * params.source.spacing, starts);
    }
    return values;
}

// Which of those a pixel and a tap meet.
fn place_in_span(pixel: u32, tap: u32) -> u32 {
    return pixel * STEP + select(tap, LINE - 1u - tap, IS_FLIPPED);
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
