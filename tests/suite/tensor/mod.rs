//! Recorded work: its plans, its faults and its threads.

mod execution;
mod faults;
mod fusion;
mod programs;
