// A workgroup loads LINES lines of POINTS complex values, transforms them in its own memory with LANES threads
// each, and stores them. An inverse is the forward transform between two conjugations.

const GROUP = LINES * LANES;

@group(0) @binding(1) var<storage, read> input_re: array<f32>;
@if(FROM_REAL) {} @else { @group(0) @binding(2) var<storage, read> input_im: array<f32>; }
@group(0) @binding(100) var<storage, read_write> output_re: array<f32>;
@if(TO_REAL) {} @else { @group(0) @binding(101) var<storage, read_write> output_im: array<f32>; }

var<workgroup> points: array<vec2f, LINES * POINTS>;

// Each line is rotated by its own amount, so that one place of neighbouring lines lies in different banks.
fn slot(line: u32, index: u32) -> u32 {
    return line * POINTS + (index + line * select(1u, 2u, LINES <= 8u)) % POINTS;
}

@if(FROM_REAL) {
    // Even samples become real parts, and odd ones imaginary parts.
    fn load(starts: vec2u, index: u32) -> vec2f {
        let at = starts.x + 2u * index * params.strides.x;
        return vec2f(input_re[at], input_re[at + params.strides.x]);
    }

    // Tells the transforms of the even and the odd samples apart, and joins them.
    fn result(line: u32, bin: u32) -> vec2f {
        let own = 0.5 * points[slot(line, bin % POINTS)];
        let mirror = 0.5 * conjugate(points[slot(line, (POINTS - bin) % POINTS)]);
        let value = own + mirror - times_i(times(own - mirror, root_of_unity(bin, 2u * POINTS)));
        return select(value * params.paired_scale, vec2f(value.x, 0.0), bin % POINTS == 0u);
    }
} @else {
    fn input_at(starts: vec2u, index: u32) -> vec2f {
        let at = starts + index * params.strides;
        return vec2f(input_re[at.x], input_im[at.y]);
    }

    fn load(starts: vec2u, index: u32) -> vec2f {
        let own = input_at(starts, index);
        @if(TO_REAL) {
            // Undoes what `result` does for a real signal.
            let mirror = conjugate(input_at(starts, POINTS - index));
            let turned = times(own - mirror, conjugate(root_of_unity(index, 2u * POINTS)));
            let paired = params.paired_scale * (own + mirror + times_i(turned));
            return conjugate(select(paired, vec2f(own.x + mirror.x, own.x - mirror.x), index == 0u));
        } @else {
            return select(own, conjugate(own), IS_INVERSE);
        }
    }

    fn result(line: u32, index: u32) -> vec2f {
        @if(TO_REAL) {
            let both = points[slot(line, index / 2u)];
            return vec2f(select(both.x, -both.y, index % 2u == 1u), 0.0);
        } @else {
            let own = points[slot(line, index)];
            return select(own, conjugate(own), IS_INVERSE);
        }
    }
}

fn load_line(first_line: u32, thread: u32) {
    let line = select(thread / LANES, thread % LINES, LOADS_ACROSS);
    let lane = select(thread % LANES, thread / LINES, LOADS_ACROSS);
    // A line past the last repeats that one.
    let starts = params.offsets + distances(min(first_line + line, params.lines - 1u), 0u, params.rank);
    var values: array<vec2f, (POINTS + LANES - 1u) / LANES>;
    @unroll for (var own = 0u; own < (POINTS + LANES - 1u) / LANES; own++) {
        values[own] = load(starts, min(own * LANES + lane, POINTS - 1u));
    }
    @unroll for (var own = 0u; own < (POINTS + LANES - 1u) / LANES; own++) {
        if own * LANES + lane < POINTS {
            points[slot(line, own * LANES + lane)] = params.scale * values[own];
        }
    }
}

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    const WIDTH = select(select(POINTS, POINTS + 1u, FROM_REAL), 2u * POINTS, TO_REAL);
    let first_line = workgroup_index(grid) * LINES;
    if first_line >= params.lines {
        return;
    }
    load_line(first_line, thread);
    workgroupBarrier();
    all_passes(thread % LINES, thread / LINES);
    for (var at = thread; at < min(LINES, params.lines - first_line) * WIDTH; at += GROUP) {
        let value = result(at / WIDTH, at % WIDTH);
        output_re[first_line * WIDTH + at] = value.x;
        @if(TO_REAL) {} @else { output_im[first_line * WIDTH + at] = value.y; }
    }
}
