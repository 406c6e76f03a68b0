//! Forked children, and what runs after our exit handler.

use std::ffi::c_int;
use std::io::Write;
use std::sync::{LazyLock, Mutex, mpsc};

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
const PATIENCE_SECONDS: u32 = 60;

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
    alarm(PATIENCE_SECONDS);
    static PARENT: LazyLock<u32> = LazyLock::new(std::process::id);
    /// It stands for a driver's handler.
    extern "C" fn abort_in_a_child() {
        if std::process::id() != *PARENT {
            std::process::abort();
        }
    }
    let devices = crate::devices::both();
    if cfg!(target_env = "gnu") && devices.len() > 1 {
        LazyLock::force(&PARENT);
        atexit(abort_in_a_child);
    }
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

#[test]
fn a_later_exit_handler_gets_the_lock_of_a_thread_that_uses_the_gpu() {
    static LAST_ERROR: Mutex<String> = Mutex::new(String::new());
    extern "C" fn print_last_error() {
        _ = writeln!(std::io::stdout(), "{}", LAST_ERROR.lock().unwrap());
    }
    if !is_child() {
        if crate::devices::both().len() > 1 {
            let name = "forks::a_later_exit_handler_gets_the_lock_of_a_thread_that_uses_the_gpu";
            assert!(passes_in_a_child(name, &[]).contains("the process is ending"));
        }
        return;
    }
    alarm(PATIENCE_SECONDS);
    // Handlers run from the newest, so this one follows those of the device that opens next.
    atexit(print_last_error);
    let (gpu, (sender, has_started)) = (Device::gpu().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut last_error = LAST_ERROR.lock().unwrap();
        while last_error.is_empty() {
            match Tensor::from_slice(&[1.0f32], [], &gpu).exp().item::<f32>() {
                Ok(_) => _ = sender.send(()),
                Err(error) => *last_error = error.to_string(),
            }
        }
        drop(last_error);
        // NVIDIA's driver is unloaded by now, and a thread that has used it cannot end.
        loop {
            std::thread::park();
        }
    });
    has_started.recv().unwrap();
}
