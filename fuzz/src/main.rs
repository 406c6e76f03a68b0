//! Runs libFuzzer on the check that `TAPEGRAD_FUZZ` names, from the repository's root.

#![no_main]

#[path = "../../tests/suite/parsers/checks/mod.rs"]
mod checks;
#[path = "../../tests/suite/devices.rs"]
mod devices;
#[path = "../../examples/cnn/idx.rs"]
mod idx;
#[allow(dead_code, reason = "it serves all the tests")]
#[path = "../../tests/suite/support.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::LazyLock;

/// No input of a few kilobytes is a reason to ask for more at once.
const MAX_ALLOCATION: usize = 64 << 20;

/// Stands in for libFuzzer's `-malloc_limit_mb`, which needs a sanitizer.
struct Wary;

// SAFETY: every call that returns is `System`'s.
unsafe impl GlobalAlloc for Wary {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            eprintln!("an allocation of {} bytes", layout.size());
            std::process::abort();
        }
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Wary = Wary;

static TARGET: LazyLock<checks::Target> = LazyLock::new(|| {
    let name = std::env::var("TAPEGRAD_FUZZ").unwrap_or_default();
    checks::target(&name).unwrap_or_else(|| panic!("there is no target {name:?}"))
});

fn prepare() {
    // A config may well ask for a large model, whose weights must then not be drawn.
    if TARGET.name == "families" {
        tapegrad::Device::cpu().set_memory_budget(Some(MAX_ALLOCATION as u64 / 2));
    }
    let corpus = Path::new("fuzz/corpus").join(TARGET.name);
    std::fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |input: &[u8]| {
    (TARGET.check)(input);
});
