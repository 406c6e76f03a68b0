//! Running out of memory, under a budget and for real.

use tapegrad::data::Batcher;
use tapegrad::prelude::*;
use tapegrad::{Error, nn, optim};

use crate::on_each_device;
use crate::processes::{is_child, passes_in_a_child};

const MIB: u64 = 1 << 20;

/// Memory that is in use when this returns, or the reason why there is none.
fn allocate(bytes: u64, rng: &Generator) -> tapegrad::Result<Tensor> {
    let tensor = Tensor::rand([bytes as usize / 4], rng);
    rng.device().sync().map(|()| tensor)
}

fn one_and_one(device: &Device) -> f32 {
    (Tensor::from_slice(&[1.0f32], [], device) + 1).item().unwrap()
}

/// Allows `bytes` more than are in use, until it is dropped.
pub struct Budget<'a>(&'a Device);

impl<'a> Budget<'a> {
    pub fn of(bytes: u64, device: &'a Device) -> Self {
        device.sync().unwrap();
        device.set_memory_budget(Some(device.stats().live_bytes + bytes));
        Self(device)
    }
}

impl Drop for Budget<'_> {
    fn drop(&mut self) {
        self.0.set_memory_budget(None);
    }
}

#[test]
fn passing_the_budget_is_an_error_with_the_sizes_and_the_device_goes_on() {
    on_each_device(|device, rng| {
        let (_budget, start) = (Budget::of(MIB, device), device.stats().live_bytes);
        let _held = allocate(MIB / 4, rng).unwrap();
        let expected = format!(
            "out of memory: asked for 2097152 bytes with {} in use, under a budget of {}",
            start + MIB / 4,
            start + MIB
        );
        assert_eq!(allocate(2 * MIB, rng).unwrap_err().to_string(), expected);
        let uploaded = Tensor::from_slice(&vec![0u8; 2 << 20], [2 << 20], device);
        assert_eq!(uploaded.to_vec::<u8>().unwrap_err().to_string(), expected);
        assert_eq!(device.sync().unwrap_err().to_string(), expected);
        assert_eq!(one_and_one(device), 2.0);
    });
}

#[test]
fn the_cache_is_emptied_before_an_allocation_fails() {
    on_each_device(|device, rng| {
        let (_budget, start) = (Budget::of(MIB, device), device.stats().live_bytes);
        // No two are of one size, so each finds the last in its way.
        for eighths in [5, 6, 7, 8, 5] {
            drop(allocate(eighths * MIB / 8, rng).unwrap());
            let stats = device.stats();
            assert_eq!((stats.live_bytes, stats.idle_bytes), (start, eighths * MIB / 8));
        }
        device.empty_cache();
        assert_eq!(device.stats().idle_bytes, 0);
    });
}

#[test]
fn a_full_budget_does_not_stop_a_shuffle() {
    on_each_device(|device, _| {
        let order =
            || Batcher::new(999, 999, |batch| batch.indices.clone()).shuffle(3).next_batch();
        let expected = order();
        let _budget = Budget::of(0, device);
        assert_eq!(order(), expected);
    });
}

/// Whichever allocation of a step is the first to fail.
#[test]
fn under_any_budget_a_step_is_taken_whole_or_reported() {
    on_each_device(|device, rng| {
        let x = Tensor::randn([64, 32], rng);
        let labels = x.argmax(1);
        let train = |spare: Option<u64>| {
            let model = nn::Linear::new(32, 32, &Generator::new(1, device));
            let mut optimizer = optim::AdamW::new(&model, 0.1);
            let mut step =
                || optimizer.step(&nn::cross_entropy(&model.forward(&x), &labels).backward());
            let budget = spare.map(|bytes| Budget::of(bytes, device));
            step();
            drop(budget);
            let report = model.weight.value().to_vec::<f32>();
            assert_eq!(device.sync().is_err(), report.is_err());
            if let Err(error) = &report {
                assert!(matches!(error, Error::StepSkipped { .. }), "{error}");
                assert!(error.to_string().contains("out of memory"), "{error}");
                step();
            }
            step();
            (report.is_ok(), model.weight.value().to_vec::<f32>().unwrap())
        };
        let (expected, mut skipped) = (train(None).1, 0);
        for spare in (0..40).map(|kibibytes| kibibytes << 10) {
            let (is_taken, weights) = train(Some(spare));
            assert!(weights == expected, "with {spare} bytes on {device}");
            skipped += usize::from(!is_taken);
        }
        assert!((10..40).contains(&skipped), "{skipped} were skipped on {device}");
    });
}

/// Fills the device with each of `sizes` in turn, and then needs memory that only its cache has.
fn fill_and_recover(sizes: &[u64], rng: &Generator) {
    let (device, mut held) = (rng.device(), Vec::new());
    for &bytes in sizes {
        let mut attempts = (0..1000).map(|_| allocate(bytes, rng).map(|tensor| held.push(tensor)));
        let refusal = attempts.find_map(Result::err).expect("memory has an end");
        let Error::OutOfMemory { requested, in_use, budget: None, .. } = refusal else {
            panic!("{refusal} on {device}")
        };
        assert_eq!((requested, in_use), (bytes, device.stats().live_bytes));
        println!("{refusal} on {device}");
    }
    // It can still be read, so a run could be saved.
    let first = held[0].slice(s![..1000]).to_vec::<f32>().unwrap();
    assert!(first.iter().all(|x| (0.0..1.0).contains(x)) && first[0] != first[1]);
    drop(held);
    drop(allocate(sizes[0] / 4 * 3, rng).unwrap());
    assert_eq!(one_and_one(device), 2.0);
}

fn limit_address_space(limit: &str) {
    let arguments = [format!("--pid={}", std::process::id()), format!("--as={limit}:")];
    assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
}

/// There is room for each op's inputs and outputs, and none for its scratch memory.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs Linux's limit on address space")]
fn refused_scratch_memory_is_an_error_too() {
    if !is_child() {
        let name = "exhaustion::refused_scratch_memory_is_an_error_too";
        return print!("{}", passes_in_a_child(name, &[("MALLOC_ARENA_MAX", "1".as_ref())]));
    }
    let rng = &Generator::new(0, &Device::cpu());
    let (x, few) = (allocate(120 * MIB, rng).unwrap(), Tensor::from_indices(&[0], rng.device()));
    let ops: [&dyn Fn() -> Tensor; 4] = [
        &|| x.topk(x.numel() / 6, 0, true).0,
        &|| x.reshape([x.numel() / 2, 2]).cumsum(0),
        &|| x.reshape([2, x.numel() / 2]).sum(0),
        &|| {
            let x = x.requires_grad();
            x.index_select(0, &few).sum(..).backward()[&x].clone()
        },
    ];
    for op in ops {
        rng.device().empty_cache();
        limit_address_space(&(crate::processes::status_bytes("VmSize") + 150 * MIB).to_string());
        let refused = op().narrow(0, 0, 1).to_vec::<f32>();
        limit_address_space("unlimited");
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");
    }
    assert_eq!(one_and_one(rng.device()), 2.0);
}

/// The CPU's memory and lavapipe's are the process's, which a limit can make small.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs Linux's limit on address space")]
fn the_systems_refusal_is_an_error_too() {
    if !is_child() {
        let name = "exhaustion::the_systems_refusal_is_an_error_too";
        return print!("{}", passes_in_a_child(name, &[("MALLOC_ARENA_MAX", "1".as_ref())]));
    }
    on_each_device(|device, rng| {
        // Only Debian 12's: lavapipe 26 reports success for memory that it failed to map.
        if device.is_gpu() && !device.name().contains("llvmpipe (LLVM 15.") {
            return;
        }
        drop(allocate(MIB, rng).and_then(|_| allocate(MIB, rng)).unwrap());
        assert_eq!(one_and_one(device), 2.0);
        limit_address_space(&(crate::processes::status_bytes("VmSize") + 400 * MIB).to_string());
        fill_and_recover(&[64 * MIB], rng);
        limit_address_space("unlimited");
    });
}

#[test]
#[ignore = "it takes all of the GPU's memory from every other program"]
fn a_full_gpu_is_an_error_and_goes_on() {
    on_each_device(|device, rng| {
        if device.is_gpu() && !crate::devices::is_software(device) {
            fill_and_recover(&[1024 * MIB, 32 * MIB, MIB], rng);
        }
    });
}
