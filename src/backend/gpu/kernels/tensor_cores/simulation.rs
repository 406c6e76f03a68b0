//! Runs a kernel's own text on fragments of a shape that the adapter lacks.

use crate::backend::gpu::runtime::MmaShape;

/// `kernel` with its fragments' operations turned into calls of `simulation.wgsl`, and that file.
pub fn simulated(kernel: &str, shape: MmaShape) -> String {
    const CALLS: [&str; 3] = ["coopLoad<", "coopLoadT<", "coopStoreT("];
    let (mut text, mut rest) = (String::new(), kernel);
    // `coopLoadT<FragmentA>(&array[index], pitch)` becomes `coopLoadT_FragmentA(index, pitch)`.
    while let Some(at) = CALLS.iter().filter_map(|call| rest.find(call)).min() {
        let (head, pointer) = rest[at..].split_once('&').unwrap();
        let (index, tail) = pointer.split_once('[').unwrap().1.split_once(']').unwrap();
        text.extend([&rest[..at], &head.replace('<', "_").replace('>', ""), index]);
        rest = tail;
    }
    let is_matmul = format!("const IS_MATMUL = {};\n", kernel.contains("k_tiles"));
    let sums = format!("alias FragmentC = mat{}x4f;\n", shape.n / 4);
    [&text, rest, &is_matmul, &sums, include_str!("simulation.wgsl")].concat()
}
