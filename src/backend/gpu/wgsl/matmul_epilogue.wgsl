// Adds the BIAS, applies `activate` and stores. Under KEEPS_ARGUMENT a second output takes what
// went into `activate`. C_QUADS says that rows of C are whole vectors.

@if(C_QUADS) {
    alias Stored = vec4f;
} @else {
    alias Stored = f32;
}

@group(0) @binding(3) var<storage, read> bias: array<f32>;
@group(0) @binding(100) var<storage, read_write> c: array<Stored>;
@group(0) @binding(101) var<storage, read_write> arguments: array<Stored>;

fn biased(sum: f32, column: u32) -> f32 {
    @if(BIAS) {
        return sum + bias[params.bias_offset + column * params.bias_stride];
    } @else {
        return sum;
    }
}

fn write(at: u32, argument: Stored, value: Stored) {
    c[at] = value;
    @if(KEEPS_ARGUMENT) {
        arguments[at] = argument;
    }
}

@if(C_QUADS) {} @else {
    fn store(at: u32, column: u32, sum: f32) {
        let argument = biased(sum, column);
        write(at, argument, activate(argument));
    }
}

// Stores what lies inside C of four sums from `column` on.
fn store_quad(part: u32, row: u32, column: u32, sums: vec4f) {
    if row >= params.m || column >= params.n {
        return;
    }
    let at = (part * params.m + row) * params.n + column;
    @if(C_QUADS) {
        var argument: vec4f;
        var value: vec4f;
        @unroll for (var i = 0u; i < 4u; i++) {
            argument[i] = biased(sums[i], column + i);
            value[i] = activate(argument[i]);
        }
        write(at / 4u, argument, value);
    } @else {
        @unroll for (var i = 0u; i < 4u; i++) {
            if column + i < params.n {
                store(at + i, column + i, sums[i]);
            }
        }
    }
}
