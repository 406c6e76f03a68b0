// The gradients of one step's gates. `projected` has what the later step sends back through its matmul.

@group(0) @binding(2) var<storage, read> saved: array<f32>;
// The last carry's follows the last position.
@group(0) @binding(3) var<storage, read> of_states: array<f32>;
@group(0) @binding(100) var<storage, read_write> of_gates: array<f32>;
@group(0) @binding(101) var<storage, read_write> of_carries: array<f32>;

fn saved_part(unit: u32, part: u32) -> f32 {
    return saved[params.sequence_offset + first_part_at_position(unit, SAVED) + part * params.hidden];
}

// A gradient of the function's result `y`, as that of its argument.
fn through_sigmoid(grad: f32, y: f32) -> f32 { return grad * y * (1.0 - y); }
fn through_tanh(grad: f32, y: f32) -> f32 { return grad * (1.0 - y * y); }

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let unit = global_index(grid, thread);
    if unit >= params.units {
        return;
    }
    var of_hidden = of_states[params.given_offset + params.position * params.units + unit];
    var of_carry = of_states[params.given_offset + params.positions * params.units + unit];
    if params.is_first == 0u {
        of_hidden += projected[unit];
        of_carry = of_carries[unit];
    }
    let candidate = saved_part(unit, 2u);
    let before = saved_part(unit, 4u);

    @if(IS_LSTM) {
        let input = saved_part(unit, 0u);
        let forget = saved_part(unit, 1u);
        let output = saved_part(unit, 3u);
        let squashed = tanh_f32(forget * before + input * candidate);
        of_carry += through_tanh(of_hidden * output, squashed);
        let gradients = vec4f(
            through_sigmoid(of_carry * candidate, input),
            through_sigmoid(of_carry * before, forget),
            through_tanh(of_carry * input, candidate),
            through_sigmoid(of_hidden * squashed, output),
        );
        of_carries[unit] = of_carry * forget;
    } @else {
        let reset = saved_part(unit, 0u);
        let keep = saved_part(unit, 1u);
        of_carry += of_hidden;
        let of_candidate = through_tanh(of_carry * (1.0 - keep), candidate);
        let gradients = vec4f(
            through_sigmoid(of_candidate * saved_part(unit, 3u), reset),
            through_sigmoid(of_carry * (before - candidate), keep),
            of_candidate * reset,
            of_candidate,
        );
        of_carries[unit] = of_carry * keep;
    }
    @unroll for (var part = 0u; part < GRADIENTS; part++) {
        of_gates[first_part_at_position(unit, GRADIENTS) + part * params.hidden] = gradients[part];
    }
}
