//! The `doctor` example, with checks that go wrong on a GPU in each way that it must report.

#[path = "../../../../examples/doctor/adapters.rs"]
mod adapters;
#[path = "../../../../examples/doctor/check.rs"]
#[expect(dead_code, reason = "these checks need few of its helpers")]
mod check;
#[path = "../../../../examples/doctor/program.rs"]
mod program;
#[path = "../../../../examples/doctor/report.rs"]
mod report;
#[path = "../../../../examples/doctor/speed.rs"]
mod speed;
#[path = "../../../../examples/doctor/worker.rs"]
mod worker;

use std::sync::atomic::{AtomicU8, Ordering};

use check::{Check, Inputs, Tolerance};
use tapegrad::Element;
use tapegrad::prelude::*;

const CLOSE: Tolerance = Tolerance::OfLargest(1e-3);

const CHECKS: &[Check] = &[
    Check::new("too far", CLOSE, |x| either(x, [4.0f32, 1.0], [4.0, 1.5])),
    Check::new("small and too far", Tolerance::OfEach(1e-3), |x| {
        either(x, [4.0f32, 1e-9], [4.0, 2e-9])
    }),
    Check::new("NaN", CLOSE, |x| either(x, [4.0, 1.0], [4.0, f32::NAN])),
    Check::new("finite", CLOSE, |x| either(x, [4.0, f32::INFINITY], [4.0, f32::MAX])),
    Check::new("last bit", CLOSE, |x| either(x, [0, 1i64 << 60], [0, (1 << 60) + 1])),
    Check::new("unsteady", CLOSE, |x| {
        static RUNS: AtomicU8 = AtomicU8::new(0);
        either(x, [4e4, 1.0], [4e4, f32::from(RUNS.fetch_add(1, Ordering::Relaxed))])
    }),
    Check::new("fault", CLOSE, |x| {
        let index = either(x, [0i64, 0], [0, 9]).remove(0) * 1;
        vec![x.randn([2]).index_select(0, &index)]
    }),
    Check::new("panic", CLOSE, |_| panic!("a panic's text")),
    Check::new("crash", CLOSE, |_| std::process::abort()),
    Check::new("self-test", CLOSE, |x| {
        eprintln!("tapegrad: attention will not use the tensor cores of this GPU");
        either(x, [4.0f32, 1.0], [4.0, 1.0])
    }),
    Check::new("near enough", CLOSE, |x| either(x, [4.0, f32::NAN], [4.002, f32::NAN])),
];

fn either<T: Element>(inputs: &Inputs, on_cpu: [T; 2], on_gpu: [T; 2]) -> Vec<Tensor> {
    let values = if inputs.device.is_gpu() { on_gpu } else { on_cpu };
    vec![Tensor::from_slice(&values, [2], &inputs.device)]
}

fn main() -> std::process::ExitCode {
    program::main(CHECKS)
}
