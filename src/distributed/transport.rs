//! Moving bytes between ranks. Only this file names MPI, which ends the job on any error of its own.

use std::mem::ManuallyDrop;
use std::thread;
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

/// A rank that has waited this long for the others sleeps between polls, and for at most this long.
const SPIN_TIME: Duration = Duration::from_millis(1);

pub(super) struct Transport {
    world: SimpleCommunicator,
    /// Its drop is `MPI_Finalize`, which never returns unless every rank calls it.
    universe: ManuallyDrop<Option<Universe>>,
}

impl Transport {
    pub fn open() -> Result<Self, &'static str> {
        // Other threads compute, but never call MPI.
        let (universe, granted) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or("it has started MPI before, which a process can do only once")?;
        let transport =
            Self { world: universe.world(), universe: ManuallyDrop::new(Some(universe)) };
        if granted < Threading::Funneled {
            return Err(
                "its MPI library grants only MPI_THREAD_SINGLE, and tapegrad computes on other \
                        threads; use one that supports MPI_THREAD_FUNNELED",
            );
        }
        Ok(transport)
    }

    pub fn rank(&self) -> usize {
        self.world.rank() as usize
    }

    pub fn size(&self) -> usize {
        self.world.size() as usize
    }

    /// This rank's place among those of its machine, and the `word` of each of them.
    pub fn neighbours(&self, word: u32) -> (usize, Vec<u32>) {
        let machine = self.world.split_shared(self.world.rank());
        let mut words = vec![0; machine.size() as usize];
        machine.all_gather_into(&word, &mut words[..]);
        (machine.rank() as usize, words)
    }

    /// Fills `all` with each rank's `own` in turn.
    pub fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        self.world.all_gather_into(own, all);
    }

    /// [`Self::all_gather`], for when the others may be long in coming: MPI's own wait takes a whole core.
    pub fn all_gather_sleeping(&self, own: &[u8], all: &mut [u8]) {
        let start = Instant::now();
        mpi::request::scope(|scope| {
            let mut request = self.world.immediate_all_gather_into(scope, own, all);
            while let Err(unfinished) = request.test() {
                request = unfinished;
                match start.elapsed() {
                    waited if waited < SPIN_TIME => thread::yield_now(),
                    waited => thread::sleep(SPIN_TIME.min(waited / 64)),
                }
            }
        });
    }

    /// Sends each rank its equal part of `parts`, and returns those that they have sent, in turn.
    pub fn all_to_all(&self, parts: &[u8]) -> Vec<u8> {
        let mut received = vec![0; parts.len()];
        self.world.all_to_all_into(parts, &mut received[..]);
        received
    }

    pub fn broadcast(&self, from: usize, bytes: &mut [u8]) {
        self.world.process_at_rank(from as mpi::Rank).broadcast_into(bytes);
    }

    /// For when every rank does. A launcher takes an exit without it for a failure.
    pub fn close(&mut self) {
        drop(self.universe.take());
    }

    /// Ends every rank.
    pub fn abort(&self, status: i32) -> ! {
        self.world.abort(status)
    }
}
