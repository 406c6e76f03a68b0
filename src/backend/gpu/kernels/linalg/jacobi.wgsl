// Two-sided Jacobi. A round pairs all the indices, and diagonalises each pair's 2 × 2 block by a rotation from the
// left and one from the right, which for a symmetric matrix are the same. A sweep of rounds meets every pair.

const PAIRS = SIZE / 2u;
// Odd, so that the entries of a column lie in different banks.
const PITCH = SIZE + 1u;
const AREA = SIZE * PITCH;
// Under ten are usual. A matrix that needs more gets NaN for values.
const MAX_SWEEPS = 40u;
// An entry is negligible beside its two diagonal entries, or else beside the matrix, whose largest is near 1.
const RELATIVE = 0x1p-24f;
const ABSOLUTE = 0x1p-32f;

@if(HAS_LEFT) { @group(0) @binding(101) var<storage, read_write> left_vectors: array<f32>; }
@if(HAS_RIGHT) { @group(0) @binding(102) var<storage, read_write> right_vectors: array<f32>; }

// The matrix, and then each basis with its vectors as rows.
var<workgroup> entries: array<f32, (1u + BASES) * AREA>;
// For each pair, the left rotation and the right one.
var<workgroup> rotations: array<vec4f, PAIRS>;
var<workgroup> busy_sweeps: atomic<u32>;
var<workgroup> is_busy: u32;

// The last index stays where it is, and the others move round a circle.
fn pair(round: u32, index: u32) -> vec2u {
    let both = vec2u(round + index, round + SIZE - 1u - index);
    let wrapped = select(both, both - (SIZE - 1u), both >= vec2u(SIZE - 1u));
    return vec2u(wrapped.x, select(wrapped.y, SIZE - 1u, index == 0u));
}

// A rotation is its sine and the tangent of its half. Unlike a rounded cosine, those keep vectors at unit length.
fn rotation(cosine: f32, sine: f32) -> vec2f { return vec2f(sine, div_f32(sine, 1.0 + cosine)); }

fn rotate(by: vec2f, v: vec2f) -> vec2f {
    return vec2f(v.x - by.x * (v.y + by.y * v.x), v.y + by.x * (v.x - by.y * v.y));
}

// The rotation that leaves a block symmetric, as its cosine, which is not negative, and its sine.
fn symmetrising(trace: f32, skew: f32) -> vec2f {
    if abs(skew) <= ABSOLUTE {
        return vec2f(1.0, 0.0);
    }
    let radius = sqrt_f32(trace * trace + skew * skew);
    return vec2f(div_f32(abs(trace), radius), div_f32(select(skew, -skew, trace < 0.0), radius));
}

// Diagonalises a pair's own block and notes its rotations. Returns whether there were any.
fn diagonalise(index: u32, own: vec2u) -> bool {
    var first = entries[own.x * (PITCH + 1u)];
    var second = entries[own.y * (PITCH + 1u)];
    let above = entries[own.x * PITCH + own.y];
    let below = entries[own.y * PITCH + own.x];
    rotations[index] = vec4f();
    if max(abs(above), abs(below)) <= max(RELATIVE * sqrt(abs(first * second)), ABSOLUTE) {
        return false;
    }
    var turn = vec2f(1.0, 0.0);
    var off = 0.5 * (above + below);
    @if(IS_SYMMETRIC) {} @else {
        turn = symmetrising(first + second, above - below);
        off = turn.x * off + 0.5 * turn.y * (first - second);
        first = turn.x * first - turn.y * below;
        second = turn.y * above + turn.x * second;
    }
    let half_gap = 0.5 * (second - first);
    let divisor = half_gap + with_sign_of(half_gap, sqrt_f32(half_gap * half_gap + off * off));
    let tangent = select(0.0, div_f32(off, divisor), abs(off) > 0.25 * ABSOLUTE);
    let cosine = div_f32(1.0, sqrt_f32(fma(tangent, tangent, 1.0)));
    let sine = tangent * cosine;
    let left = rotation(turn.x * cosine - turn.y * sine, turn.y * cosine + turn.x * sine);
    rotations[index] = vec4f(left, rotation(cosine, sine));
    entries[own.x * (PITCH + 1u)] = first - tangent * off;
    entries[own.y * (PITCH + 1u)] = second + tangent * off;
    entries[own.x * PITCH + own.y] = 0.0;
    entries[own.y * PITCH + own.x] = 0.0;
    return true;
}

fn rotate_block(round: u32, row_pair: u32, column_pair: u32) {
    let rows = pair(round, row_pair) * PITCH;
    let columns = pair(round, column_pair);
    let left = rotations[row_pair].xy;
    let right = rotations[column_pair].zw;
    let top = rotate(right, vec2f(entries[rows.x + columns.x], entries[rows.x + columns.y]));
    let bottom = rotate(right, vec2f(entries[rows.y + columns.x], entries[rows.y + columns.y]));
    set_two(rows + columns.x, rotate(left, vec2f(top.x, bottom.x)));
    set_two(rows + columns.y, rotate(left, vec2f(top.y, bottom.y)));
}

fn set_two(at: vec2u, values: vec2f) {
    entries[at.x] = values.x;
    entries[at.y] = values.y;
}

fn rotate_two(at: vec2u, by: vec2f) {
    set_two(at, rotate(by, vec2f(entries[at.x], entries[at.y])));
}

// Returns whether this thread found a rotation.
fn sweep(thread: u32) -> bool {
    var has_rotated = false;
    for (var round = 0u; round < SIZE - 1u; round++) {
        if thread < PAIRS {
            has_rotated = diagonalise(thread, pair(round, thread)) || has_rotated;
        }
        workgroupBarrier();
        for (var block = thread; block < PAIRS * PAIRS; block += GROUP) {
            let index = block / PAIRS;
            if index != block % PAIRS {
                rotate_block(round, index, block % PAIRS);
            }
            @unroll for (var half = 0u; half < 2u; half++) {
                let at = pair(round, index) * PITCH + half * PAIRS + block % PAIRS;
                @if(HAS_LEFT) { rotate_two(at + AREA, rotations[index].xy); }
                @if(HAS_RIGHT) { rotate_two(at + 2u * AREA, rotations[index].zw); }
            }
        }
        workgroupBarrier();
    }
    return has_rotated;
}

fn load(task: Task, thread: u32) {
    for (var at = thread; at < SIZE * SIZE; at += GROUP) {
        let row = at / SIZE;
        let column = at % SIZE;
        var value = 0.0;
        if max(row, column) < params.rows {
            value = a_at(task, row, column);
        }
        entries[row * PITCH + column] = value;
        @unroll for (var basis = 0u; basis < BASES; basis++) {
            entries[(1u + basis) * AREA + row * PITCH + column] = f32(row == column);
        }
    }
    if thread == 0u {
        atomicStore(&busy_sweeps, 0u);
    }
    workgroupBarrier();
}

// A singular value's sign goes into its left vector.
fn store(task: Task, thread: u32, has_converged: bool) {
    let n = params.rows;
    for (var at = thread; at < n * n; at += GROUP) {
        let value = entries[at / n * (PITCH + 1u)];
        let sign = select(1.0, -1.0, !IS_SYMMETRIC && value < 0.0);
        if at % n == 0u {
            output[task.matrix * n + at / n] = only_if(has_converged, sign * value);
        }
        let own = at / n * PITCH + at % n;
        @if(HAS_LEFT) { left_vectors[task.matrix * n * n + at] = sign * entries[AREA + own]; }
        @if(HAS_RIGHT) { right_vectors[task.matrix * n * n + at] = entries[2u * AREA + own]; }
    }
}

@compute @workgroup_size(GROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let task = task_of(grid);
    if task.matrix >= params.matrices {
        return;
    }
    load(task, thread);
    var has_converged = false;
    for (var done = 0u; done < MAX_SWEEPS && !has_converged; done++) {
        if sweep(thread) {
            atomicStore(&busy_sweeps, done + 1u);
        }
        workgroupBarrier();
        if thread == 0u {
            is_busy = u32(atomicLoad(&busy_sweeps) > done);
        }
        has_converged = workgroupUniformLoad(&is_busy) == 0u;
    }
    store(task, thread, has_converged);
}
