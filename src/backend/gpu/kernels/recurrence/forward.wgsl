// One step of the cells, from the projections of the input and of the hidden state.

@group(0) @binding(2) var<storage, read> projected_inputs: array<f32>;
@group(0) @binding(3) var<storage, read> first_carry: array<f32>;
@group(0) @binding(4) var<storage, read> bias: array<f32>;
// The carries follow the last position.
@group(0) @binding(100) var<storage, read_write> states: array<f32>;
@if(SAVES) {
    @group(0) @binding(101) var<storage, read_write> saved: array<f32>;
}

@compute @workgroup_size(THREADS)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let unit = global_index(grid, thread);
    if unit >= params.units {
        return;
    }
    var from_input = vec4f();
    var from_hidden = vec4f();
    @unroll for (var gate = 0u; gate < GATES; gate++) {
        let part = gate * params.hidden;
        from_input[gate] = projected_inputs[params.sequence_offset + first_part_at_position(unit, GATES) + part];
        from_hidden[gate] = projected[first_part(unit, GATES) + part] + bias[params.bias_offset + unit % params.hidden + part];
    }
    let carry_at = params.positions * params.units + unit;
    var before = first_carry[params.given_offset + unit];
    if params.is_first == 0u {
        before = states[carry_at];
    }

    let sums = from_hidden + from_input;
    @if(IS_LSTM) {
        // The input gate, the forget gate, the candidate and the output gate.
        let gates = vec4f(sigmoid_f32(sums.x), sigmoid_f32(sums.y), tanh_f32(sums.z), sigmoid_f32(sums.w));
        let carry = gates.y * before + gates.x * gates.z;
        let hidden = gates.w * tanh_f32(carry);
    } @else {
        // The reset gate, the update gate, the candidate, and what the reset gate scaled.
        let reset = sigmoid_f32(sums.x);
        let gates = vec4f(reset, sigmoid_f32(sums.y), tanh_f32(from_input.z + reset * from_hidden.z), from_hidden.z);
        let carry = gates.y * (before - gates.z) + gates.z;
        let hidden = carry;
    }
    states[params.position * params.units + unit] = hidden;
    states[carry_at] = carry;
    @if(SAVES) {
        let first = first_part_at_position(unit, SAVED);
        @unroll for (var part = 0u; part < 4u; part++) {
            saved[first + part * params.hidden] = gates[part];
        }
        saved[first + 4u * params.hidden] = before;
    }
}
