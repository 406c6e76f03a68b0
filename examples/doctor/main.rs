//! Checks each family of kernels on your GPU against the CPU, and prints a report in Markdown.
//!
//!     cargo run --release --example doctor

mod adapters;
mod check;
mod checks;
mod program;
mod report;
mod speed;
mod worker;

fn main() -> std::process::ExitCode {
    program::main(checks::ALL)
}
