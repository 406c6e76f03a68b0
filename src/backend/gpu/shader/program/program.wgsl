// Part of every kernel that runs a program. Its parameters have `words`: some zeros, and then each
// input's own words. `arguments.rs` writes those, and `text.rs` the rest of the code.

const ZEROS = 4u;

fn word(index: u32) -> u32 {
    return params.words[index / 4u][index % 4u];
}

// Drivers regroup sums, contract products and cancel x − x. They cannot see through this.
fn opaque(x: f32, operand: u32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) + word(operand % ZEROS));
}
