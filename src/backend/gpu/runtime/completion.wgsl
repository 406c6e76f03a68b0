// Runs last in every submission. The serial number is the first word of its batch's parameters.

@group(0) @binding(0) var<uniform> serial_number: u32;
@group(0) @binding(100) var<storage, read_write> total: u32;

@compute @workgroup_size(1)
fn main() {
    total += serial_number;
}
