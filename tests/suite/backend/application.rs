//! An application's own wgpu device: exchanging buffers with it, and losing it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use pollster::block_on;
use tapegrad::prelude::*;
use tapegrad::wgpu_31::{self, copy_to_buffer, copy_to_buffer_async, from_buffer, wgpu};
use tapegrad::{Error, nn, optim};
use wgpu::BufferUsages;

use crate::support::*;

struct App {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    device: Device,
}

fn adapter() -> Option<&'static wgpu::Adapter> {
    static ADAPTER: LazyLock<wgpu::Adapter> = LazyLock::new(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        block_on(wgpu::Instance::new(descriptor).request_adapter(&Default::default())).unwrap()
    });
    both().get(1).map(|_| &*ADAPTER)
}

impl App {
    /// Its handler of errors is wgpu's, which panics.
    fn open() -> Option<Self> {
        Self::open_with(&Default::default())
    }

    fn open_with(descriptor: &wgpu::DeviceDescriptor) -> Option<Self> {
        let (gpu, queue) = block_on(adapter()?.request_device(descriptor)).unwrap();
        // NVIDIA's driver deadlocks if it closes as another test ends. See `counters/closing.rs`.
        std::mem::forget(gpu.clone());
        Some(Self { device: wgpu_31::device(adapter()?, &gpu, &queue).unwrap(), gpu, queue })
    }

    fn blank(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.gpu.create_buffer(&descriptor)
    }

    fn holding<T: bytemuck::Pod>(&self, values: &[T]) -> wgpu::Buffer {
        let usage = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = self.blank(size_of_val(values) as u64, usage);
        self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(values));
        buffer
    }

    /// By wgpu alone.
    fn contents<T: bytemuck::Pod>(&self, buffer: &wgpu::Buffer) -> Vec<T> {
        let staging = self.blank(buffer.size(), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, None);
        self.queue.submit([encoder.finish()]);
        let (sender, mapped) = std::sync::mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| sender.send(result).unwrap());
        self.gpu.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        mapped.recv().unwrap().unwrap();
        bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).unwrap())
    }
}

#[test]
fn a_mistake_in_the_applications_callback_costs_no_tensor() {
    let Some(app) = App::open() else { return };
    let mistakes = Arc::new(AtomicUsize::new(0));
    let mut total = Tensor::from_slice(&[0.0f32], [], &app.device);
    for round in 1..=20 {
        let (gpu, mistakes) = (app.gpu.clone(), mistakes.clone());
        app.queue.on_submitted_work_done(move || {
            let usage = BufferUsages::empty();
            let unusable =
                wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false };
            drop(gpu.create_buffer(&unusable));
            mistakes.fetch_add(1, Ordering::Relaxed);
        });
        total += 1;
        app.device.flush();
        if round % 5 == 0 {
            assert_eq!(total.item::<f32>().unwrap(), round as f32);
        }
    }
    assert!(mistakes.load(Ordering::Relaxed) >= 15);
}

#[test]
fn exchanges_take_their_place_among_the_applications_own_work() {
    let Some(app) = App::open() else { return };
    let shared = app.holding(&[0.0f32; 6]);
    let mut total = Tensor::zeros([2, 2], &app.device);
    for round in 1..=50 {
        let values = [1.0, 2.0, 3.0, 4.0].map(|x| x * round as f32);
        app.queue.write_buffer(&shared, 4, bytemuck::cast_slice(&values));
        // The last round's batch may still wait to read the buffer that this one is given.
        total += from_buffer(shared.slice(4..20), [2, 2], DType::F32, &app.device);
        app.device.flush();
    }
    copy_to_buffer(&total.t(), shared.slice(8..)).unwrap();
    assert_eq!(app.contents::<f32>(&shared), [0.0, 50.0, 1275.0, 3825.0, 2550.0, 5100.0]);
    block_on(copy_to_buffer_async(&(&total + 1), shared.slice(..16))).unwrap();
    assert_eq!(app.contents::<f32>(&shared)[..4], [1276.0, 2551.0, 3826.0, 5101.0]);
}

#[test]
fn bytes_bools_constants_and_empty_tensors_cross_too() {
    let Some(app) = App::open() else { return };
    let buffer = app.holding(&[0u8, 1, 2, 3, 0, 255, 6, 7]);
    let [bytes, bools] = [DType::U8, DType::Bool]
        .map(|dtype| from_buffer(buffer.slice(..), [8], dtype, &app.device));
    copy_to_buffer(&bytes.slice(s![3..7]), buffer.slice(..4)).unwrap();
    copy_to_buffer(&bools.slice(s![4..]), buffer.slice(4..)).unwrap();
    assert_eq!(app.contents::<u8>(&buffer), [3, 0, 255, 6, 0, 1, 1, 1]);

    copy_to_buffer(&Tensor::ones([2], &app.device), buffer.slice(..)).unwrap();
    let empty = from_buffer(buffer.slice(4..4), [0, 3], DType::F32, &app.device);
    copy_to_buffer(&empty.exp(), buffer.slice(4..4)).unwrap();
    assert_eq!(app.contents::<f32>(&buffer), [1.0; 2]);
}

#[test]
fn a_fault_or_a_mistake_leaves_the_buffer_and_the_device_as_they_were() {
    let Some([app, other]) = App::open().zip(App::open()).map(<[_; 2]>::from) else { return };
    let (buffer, device) = (app.holding(&[0, 3]), &app.device);
    let indices = from_buffer(buffer.slice(..), [2], DType::I32, device);
    let picked = vector(&[1.0, 2.0, 3.0], device).index_select(0, &indices);
    assert_fails(copy_to_buffer(&picked, buffer.slice(..)), "index 3 is out of range");

    let (foreign, destroyed) = (other.holding(&[1, 2]), app.holding(&[1, 2]));
    destroyed.destroy();
    for (refused, cause) in [(&foreign, "doesn't match"), (&destroyed, "destroyed")] {
        assert_fails(
            from_buffer(refused.slice(..), [2], DType::I32, device).to_vec::<i32>(),
            cause,
        );
        assert_fails(copy_to_buffer(&indices, refused.slice(..)), cause);
    }

    let (all, unusable) = (buffer.slice(..), app.blank(8, BufferUsages::STORAGE));
    refuses("takes 12 bytes, but the slice has 8", || from_buffer(all, [3], DType::F32, device));
    refuses("whole words", || from_buffer(all.slice(2..6), [4], DType::U8, device));
    refuses("COPY_DST", || copy_to_buffer(&indices, unusable.slice(..)));
    refuses("got the CPU", || from_buffer(all, [2], DType::F32, &Device::cpu()));
    assert_fails(wgpu_31::device(adapter().unwrap(), &app.gpu, &other.queue), "another device");
    assert_eq!([app.contents::<i32>(&buffer), indices.to_vec().unwrap()], [[0, 3]; 2]);
}

#[test]
fn the_useful_features_give_the_kernels_of_our_own_device() {
    let Some(adapter) = adapter() else { return };
    let app = App::open_with(&wgpu::DeviceDescriptor {
        required_features: wgpu_31::useful_features(adapter),
        required_limits: adapter.limits(),
        // SAFETY: this test has no shaders of its own.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        ..Default::default()
    });
    // Tensor cores round these operands, so other kernels would give other bits.
    let [ours, adopted] = [both().remove(1), app.unwrap().device].map(|device| {
        let x = Tensor::rand([256, 256], &Generator::new(0, &device));
        read(&with_precision(Precision::Fast, || x.matmul(&x)))
    });
    assert!(ours == adopted);
}

#[test]
fn a_lost_device_fails_that_read_and_every_later_one() {
    let is_lost = |result: tapegrad::Result<()>| matches!(result, Err(Error::DeviceLost { .. }));
    for is_flushed_first in [false, true] {
        let Some(app) = App::open() else { return };
        let (was_told, buffer) = (Arc::new(AtomicBool::new(false)), app.holding(&[1.0f32; 2]));
        let told = was_told.clone();
        app.gpu.set_device_lost_callback(move |_, _| told.store(true, Ordering::Relaxed));
        let device = &wgpu_31::device(adapter().unwrap(), &app.gpu, &app.queue).unwrap();
        let (x, folder) = (vector(&[1.0, 2.0], device), tempfile::tempdir().unwrap());
        assert_eq!(read(&(&x + 1)), [2.0, 3.0]);
        let pending = &x + 2;
        if is_flushed_first {
            device.flush();
        }
        app.gpu.destroy();

        let model = nn::Linear::new(2, 2, &Generator::new(0, device));
        optim::AdamW::new(&model, 0.1).step(&model.forward(&x).sum(..).backward());
        let later = [
            Tensor::zeros([2], device),
            vector(&[3.0], device),
            model.forward(&x),
            x.to_device(&Device::cpu()),
            from_buffer(buffer.slice(..), [2], DType::F32, device),
        ];
        for tensor in [&pending, &pending, &x].into_iter().chain(&later) {
            assert!(is_lost(tensor.to_vec::<f32>().map(drop)));
            assert!(is_lost(block_on(tensor.to_vec_async::<f32>()).map(drop)));
        }
        assert!(x.to_string().contains("the device was lost"));
        assert!(is_lost(copy_to_buffer(&x, buffer.slice(..))));
        assert!(is_lost(model.save_safetensors(folder.path().join("model"))));
        device.empty_cache();
        assert!(is_lost(device.sync()) && is_lost(device.sync()));

        _ = app.gpu.poll(wgpu::PollType::wait_indefinitely());
        assert!(was_told.load(Ordering::Relaxed), "the application's callback was replaced");
    }
}

#[test]
fn threads_that_lose_their_device_get_right_values_and_then_errors() {
    let Some(app) = App::open() else { return };
    let reads = AtomicUsize::new(0);
    let work = || {
        let fault = (0..).find_map(|round| {
            let sum = (vector(&[round as f32], &app.device) + 1).item::<f32>();
            reads.fetch_add(1, Ordering::Relaxed);
            sum.inspect(|&sum| assert_eq!(sum, round as f32 + 1.0)).err()
        });
        assert!(matches!(fault, Some(Error::DeviceLost { .. })), "{fault:?}");
    };
    std::thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(work));
        while reads.load(Ordering::Relaxed) < 200 && !threads.iter().all(|own| own.is_finished()) {
            std::thread::yield_now();
        }
        app.gpu.destroy();
    });
}
