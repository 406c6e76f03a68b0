//! Recorded work: its plans, its faults and its threads.

mod context;
mod execution;
mod faults;
mod fusion;
mod programs;
