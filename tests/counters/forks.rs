//! Forked children, and what runs after our exit handler.

use std::ffi::c_int;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;

use tapegrad::prelude::*;

use crate::processes::{is_child, passes_in_a_child};

unsafe extern "C" {
    // SAFETY: POSIX gives these functions these signatures, and the safe ones take no pointer to data.
    fn fork() -> c_int;
    fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
    safe fn alarm(seconds: u32) -> u32;
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// A hang ends the process with a signal after this long.
const PATIENCE_SECONDS: u32 = 120;

/// Large enough for the CPU to spread over its threads.
fn sum_of_roots(device: &Device) -> tapegrad::Result<f32> {
    Tensor::from_slice(&vec![4.0f32; 1 << 20], [1 << 20], device).sqrt().sum(..).item()
}

#[test]
fn a_forked_child_computes_on_the_cpu_is_refused_the_gpu_and_exits() {
    const PASSED: c_int = 42;
    if !is_child() {
        let name = "forks::a_forked_child_computes_on_the_cpu_is_refused_the_gpu_and_exits";
        passes_in_a_child(name, &[("RAYON_NUM_THREADS", "2".as_ref())]);
        return;
    }
    let devices = crate::devices::both();
    devices.iter().for_each(|device| assert_eq!(sum_of_roots(device).unwrap(), 2_097_152.0));
    // SAFETY: the other threads are idle, so the child inherits no lock that is held.
    let child = unsafe { fork() };
    if child == 0 {
        alarm(PATIENCE_SECONDS);
        let is_refused =
            |gpu| sum_of_roots(gpu).is_err_and(|error| error.to_string().contains("forked"));
        let has_passed = sum_of_roots(&devices[0]).is_ok_and(|sum| sum == 2_097_152.0)
            && devices[1..].iter().all(is_refused);
        std::process::exit(if has_passed { PASSED } else { 1 });
    }
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, PASSED << 8);
    devices.iter().for_each(|device| assert_eq!(sum_of_roots(device).unwrap(), 2_097_152.0));
}

/// As the destructor of a C++ thread pool does, or Python's finalizers.
#[test]
fn a_later_exit_handler_can_join_a_thread_that_uses_the_gpu() {
    static WORKER: Mutex<Option<JoinHandle<String>>> = Mutex::new(None);
    extern "C" fn join_worker() {
        let reason = WORKER.lock().unwrap().take().unwrap().join().unwrap();
        _ = std::io::Write::write_all(&mut std::io::stdout(), format!("{reason}\n").as_bytes());
    }
    if !is_child() {
        if crate::devices::both().len() > 1 {
            let name = "forks::a_later_exit_handler_can_join_a_thread_that_uses_the_gpu";
            assert!(passes_in_a_child(name, &[]).contains("the process is ending"));
        }
        return;
    }
    alarm(PATIENCE_SECONDS);
    // Handlers run from the newest, so this one follows those of the device that opens next.
    atexit(join_worker);
    let (gpu, (sender, has_started)) = (Device::gpu().unwrap(), mpsc::channel());
    let work = move || {
        loop {
            match Tensor::from_slice(&[1.0f32], [], &gpu).exp().item::<f32>() {
                Ok(_) => _ = sender.send(()),
                Err(error) => return error.to_string(),
            }
        }
    };
    *WORKER.lock().unwrap() = Some(std::thread::spawn(work));
    has_started.recv().unwrap();
}
