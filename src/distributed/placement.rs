//! Dividing a machine's GPUs and cores among its ranks.

use std::{env, fs, thread};

use super::communicator::Communicator;
use crate::backend::gpu::adapter_in_turn;
use crate::platform::{self, threads};
use crate::{Device, GpuOptions, Result};

/// Limits the CPU back end to this rank's share of the cores, and returns its rank on its machine.
pub(super) fn share_machine(comm: &Communicator) -> usize {
    // A launcher may have bound each rank to cores of its own, and those need no dividing.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
    let own = crc32fast::hash(allowed.as_bytes());
    let (local_rank, all) = comm.transport.neighbours(own);
    let sharers = all.iter().filter(|&&theirs| theirs == own).count();
    if env::var_os("RAYON_NUM_THREADS").is_none() {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        threads::limit_workers((cores / sharers).max(1));
    }
    local_rank
}

pub(super) fn device(local_rank: usize) -> Result<Device> {
    let choice = env::var("TAPEGRAD_DEVICE").unwrap_or_default().trim().to_lowercase();
    if local_rank == 0 || !["", "auto", "gpu"].contains(&&*choice) {
        return Device::auto();
    }
    match platform::block_on(adapter_in_turn(local_rank, choice == "gpu")).flatten() {
        Some(place) => GpuOptions::new().adapter(place).open(),
        None => Device::auto(),
    }
}
