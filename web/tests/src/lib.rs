//! What `library.test.js` runs in Chromium: the op table, and the checks of `browser.rs`.
//!
//! A panic ends a wasm program, so each call runs one check, and the page is loaded again after a failure.

#![cfg(target_family = "wasm")]

mod browser;
#[path = "../../../examples/doctor/check.rs"]
mod check;
#[path = "../../../examples/doctor/checks.rs"]
mod checks;
#[path = "../../../tests/suite/devices.rs"]
mod devices;
#[path = "../../../tests/suite/backend/infinities.rs"]
mod infinities;
#[path = "../../../tests/suite/support.rs"]
#[expect(dead_code, reason = "most of it serves the native tests")]
mod support;
#[path = "../../../tests/suite/ops/table/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests that catch panics cannot run here")]
mod table;

use tapegrad::Device;
use wasm_bindgen::prelude::*;

/// Opens the GPU, and gives its name.
#[wasm_bindgen]
pub async fn open() -> Result<String, JsError> {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&panic.to_string())));
    let refusal = Device::gpu().expect_err("it cannot open without waiting");
    assert!(refusal.to_string().contains("Device::gpu_async"), "{refusal}");
    Ok(Device::gpu_async().await?.name().into())
}

/// The names of the checks that each row of the table can go through.
#[wasm_bindgen(js_name = rowChecks)]
pub fn row_checks() -> Vec<String> {
    table::in_browser::CHECKS.iter().map(|(name, _)| name.to_string()).collect()
}

/// The names of the table's rows.
#[wasm_bindgen]
pub fn rows() -> Vec<String> {
    table::in_browser::row_names()
}

/// The names of the other checks.
#[wasm_bindgen]
pub fn checks() -> Vec<String> {
    browser::CHECKS.iter().map(|(name, _)| name.to_string()).collect()
}

#[allow(deprecated, reason = "wasm-bindgen marks JSPI so while it is experimental")]
mod suspending {
    use super::*;

    /// Runs the check `name`, on `row` if it is one of the table's. It may suspend to wait for the GPU.
    #[wasm_bindgen(jspi)]
    pub fn run(name: &str, row: Option<String>) {
        table::in_browser::ROW.set(row);
        let mut all = table::in_browser::CHECKS.iter().chain(browser::CHECKS);
        all.find(|(own, _)| *own == name).expect("a check of this name").1();
    }
}
