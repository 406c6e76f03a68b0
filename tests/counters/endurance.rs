//! A long run. It has a process of its own, so that all of the host's memory is its own.

use tapegrad::prelude::*;
use tapegrad::{nn, optim};

use crate::processes::{is_child, passes_in_a_child};
use crate::{host_bytes, on_each_device};

#[derive(Debug)]
struct Memory {
    device: u64,
    heap: u64,
    /// The driver's own memory shows only here.
    resident: u64,
}

fn memory(device: &Device) -> Memory {
    device.sync().unwrap();
    let stats = device.stats();
    let resident = memory_stats::memory_stats().unwrap().physical_mem as u64;
    Memory { device: stats.live_bytes + stats.idle_bytes, heap: host_bytes() as u64, resident }
}

#[test]
fn a_hundred_thousand_steps_leave_memory_flat() {
    if !is_child() {
        let name = "endurance::a_hundred_thousand_steps_leave_memory_flat";
        return print!("{}", passes_in_a_child(name, &[]));
    }
    on_each_device(|device, rng| {
        // Lavapipe would take minutes.
        let steps = if crate::devices::is_software(device) { 2000 } else { 100_000 };
        let model = nn::Linear::new(4, 3, rng);
        let mut optimizer = optim::AdamW::new(&model, 0.1);
        // Each step has an upload, random numbers, a new rate and a check on the device.
        let mut train = |steps: std::ops::Range<usize>, ballast: Option<Tensor>| {
            let mut loss = f32::NAN;
            for step in steps {
                let _slow = ballast.as_ref().map(|matrix| matrix.matmul(matrix));
                let offset = Tensor::from_slice(&[(step % 5) as f32], [], device);
                let x = Tensor::randn([8, 4], rng) + offset;
                let error = nn::cross_entropy(&model.forward(&x), &x.narrow(1, 0, 3).argmax(1));
                optimizer.set_lr(0.1 / (1.0 + step as f64).sqrt());
                optimizer.step(&error.backward());
                if step % 100 == 99 {
                    loss = error.item().unwrap();
                }
            }
            (memory(device), loss)
        };
        // NVIDIA's driver takes 8 MiB for good when its queue first fills, which these steps alone would
        // leave to chance. So some steps are slow, and the host gets as far ahead as it may.
        let side = if device.is_gpu() && steps > 2000 { 4096 } else { 64 };
        train(0..50, Some(Tensor::randn([side, side], rng)));
        let ((before, _), (after, loss)) = (train(50..1000, None), train(1000..1000 + steps, None));
        let report = format!("{before:?} became {after:?} in {steps} steps on {device}");
        println!("{report}");
        assert!(loss < 0.7, "{loss}");
        // How far the host runs ahead of the device varies, so a few more buffers may be needed once.
        assert!(after.device <= before.device + (16 << 10), "{report}");
        assert!(after.heap < before.heap + (96 << 10), "{report}");
        assert!(after.resident < before.resident + (4 << 20), "{report}");
    });
}
