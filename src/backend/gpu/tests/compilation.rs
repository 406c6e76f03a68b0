//! What happens around a compilation that runs out of memory, or takes long.

use std::sync::mpsc;
use std::time::Duration;

use wgpu::wgc::device::DeviceError;

use super::device;
use crate::backend::gpu::{Gpu, runtime};
use crate::{Error, Precision, Tensor, with_precision};

fn refuse_memory(Gpu(context): &Gpu, compilations: usize) {
    let refuse = |device: &runtime::Device| {
        device.core.device.handle_error_nolabel(DeviceError::OutOfMemory, "create_compute_pipeline")
    };
    *context.compiler.interference.lock() =
        (0..compilations).map(|_| Box::new(refuse) as _).collect();
}

#[test]
fn a_shader_that_found_no_memory_is_built_at_its_next_use() {
    let Some(device) = device() else { return };
    let x = Tensor::from_slice(&[4.0f32], [], device);
    refuse_memory(device.as_gpu(), 2);
    assert!(matches!(x.sqrt().item::<f32>(), Err(Error::OutOfMemory { .. })));
    assert_eq!(x.sqrt().item::<f32>().unwrap(), 2.0);
    refuse_memory(device.as_gpu(), 1);
    assert_eq!(x.square().item::<f32>().unwrap(), 16.0, "it empties the cache and tries again");
}

#[test]
fn a_lack_of_memory_does_not_count_against_the_tensor_cores() {
    let Some(device) = device() else { return };
    let gpu = device.as_gpu();
    let side = if gpu.0.capabilities.is_software { 256 } else { 1024 };
    let x = Tensor::from_slice(&vec![1.0f32; side * side], [side, side], device);
    let corner = || with_precision(Precision::Fast, || x.matmul(&x)).max(..).item::<f32>();
    refuse_memory(gpu, 100);
    assert!(matches!(corner(), Err(Error::OutOfMemory { .. })));
    refuse_memory(gpu, 0);
    assert_eq!(corner().unwrap(), side as f32);
    let results = Vec::from_iter(gpu.0.state.lock().self_tests.values().copied());
    assert_eq!(results, Vec::from_iter(gpu.0.capabilities.tensor_cores.map(|_| true)));
}

#[test]
fn other_threads_compute_while_one_compiles() {
    let Some(device) = device() else { return };
    let x = &Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], device);
    assert_eq!((x + 1).to_vec::<f32>().unwrap(), [2.0, 3.0, 4.0]);
    let ((started, has_started), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    device.as_gpu().0.compiler.interference.lock().push(Box::new(move |_| {
        started.send(()).unwrap();
        may_go_on.recv_timeout(Duration::from_secs(60)).expect("the other thread is not held up");
    }));
    // Its temporaries go back to the pool before their kernels have run.
    let slow = x.cumsum(0).cumsum(0).cumsum(0);
    std::thread::scope(|scope| {
        let compiling = scope.spawn(|| slow.to_vec::<f32>().unwrap());
        has_started.recv().unwrap();
        let waiting = scope.spawn(|| (&slow + 1).to_vec::<f32>().unwrap());
        let quick = std::thread::scope(|scope| {
            let work = || [10, 20, 30].map(|term| x + term).map(|sum| (sum.to_vec::<f32>(), sum));
            scope.spawn(work).join().unwrap()
        });
        go_on.send(()).unwrap();
        assert_eq!(compiling.join().unwrap(), [1.0, 5.0, 15.0]);
        assert_eq!(waiting.join().unwrap(), [2.0, 6.0, 16.0]);
        for (first_read, sum) in quick {
            assert_eq!(sum.to_vec::<f32>().unwrap(), first_read.unwrap());
        }
    });
}
