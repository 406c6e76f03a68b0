//! Keeping ranks in step.
//!
//! MPI hangs, or mixes up messages, if ranks make different calls. So every exchange begins with a
//! handshake: an all-gather of one size, whatever a rank is about to do, even leave. All ranks see all
//! the answers and draw the same conclusion. Nothing that can fail comes between it and the exchange.

use std::cell::Cell;
use std::sync::Arc;

use bytemuck::Pod;

use super::error;
use super::launcher::JobInfo;
use super::transport::Transport;
use crate::{Error, Result};

/// A rank's answer to a handshake: one of the states below, and the length and checksum of its text.
type Answer = [u32; 3];

/// Its text describes its call.
const READY: u32 = 0;
/// Its text is its error.
const FAILED: u32 = 1;
const LEAVING: u32 = 2;

/// The exit status of a Rust program that panics.
const PANIC_STATUS: i32 = 101;

pub(super) struct Communicator {
    pub transport: Transport,
    pub rank: usize,
    pub size: usize,
    /// A rank that has left. No handshake could end after that.
    departed: Cell<Option<usize>>,
}

impl Communicator {
    pub fn join(job: &JobInfo) -> Result<Self> {
        let transport =
            Transport::open().map_err(|reason| error(format!("{job}, but {reason}")))?;
        let (rank, size) = (transport.rank(), transport.size());
        let comm = Self { transport, rank, size, departed: None.into() };
        if size != job.size {
            return Err(error(format!(
                "{job}, but MPI finds {size}; use the mpirun of the MPI that it was built with, or srun \
                 --mpi=pmix"
            )));
        }
        Ok(comm)
    }

    /// Returns `outcome` if it is `Ok` on every rank, and all describe their `call` alike.
    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        let failure = outcome.as_ref().err().map(ToString::to_string);
        let Err(shared) = self.handshake(call, failure) else { return outcome };
        Err(Error::Distributed { reason: shared.to_string(), cause: outcome.err().map(Arc::new) })
    }

    /// Gives the same result on every rank, which is an error if any has a `failure`.
    pub fn handshake(&self, call: &str, failure: Option<String>) -> Result<()> {
        let (state, text) = failure.as_deref().map_or((READY, call), |cause| (FAILED, cause));
        let answers = self.answers(state, text)?;
        let text_of = |rank: usize| {
            let mut bytes = text.as_bytes().to_vec();
            bytes.resize(answers[rank][1] as usize, 0);
            self.transport.broadcast(rank, &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        };
        if let Some(rank) = answers.iter().position(|&[state, ..]| state == FAILED) {
            return Err(error(format!("on rank {rank}: {}", text_of(rank))));
        }
        match answers.iter().position(|answer| *answer != answers[0]) {
            Some(rank) => Err(error(difference(&text_of(0), &text_of(rank), rank))),
            None => Ok(()),
        }
    }

    /// Each rank's `own`. A handshake must have shown that all have as many.
    pub fn gather<T: Pod>(&self, own: &[T]) -> Vec<Vec<T>> {
        let mut all = vec![T::zeroed(); own.len() * self.size];
        if !own.is_empty() {
            self.transport
                .all_gather(bytemuck::cast_slice(own), bytemuck::cast_slice_mut(&mut all));
        }
        (0..self.size).map(|rank| all[rank * own.len()..][..own.len()].to_vec()).collect()
    }

    /// An error if a rank has left, unless all are leaving.
    fn answers(&self, state: u32, text: &str) -> Result<Vec<Answer>> {
        let own: Answer = [state, text.len() as u32, crc32fast::hash(text.as_bytes())];
        let mut all = vec![own; self.size];
        if self.departed.get().is_none() {
            self.transport
                .all_gather_sleeping(bytemuck::bytes_of(&own), bytemuck::cast_slice_mut(&mut all));
            let is_leaving = |&[state, ..]: &Answer| state == LEAVING;
            self.departed
                .set(all.iter().position(is_leaving).filter(|_| !all.iter().all(is_leaving)));
        }
        match self.departed.get() {
            Some(rank) => Err(error(format!("rank {rank} has left the job before the others"))),
            None => Ok(all),
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // A panic may have come in the middle of an exchange, where no rank would answer a handshake.
        if std::thread::panicking() {
            self.transport.abort(PANIC_STATUS);
        }
        // A rank that leaves alone goes on without waiting, so that it can print its error.
        if self.answers(LEAVING, "").is_ok() {
            self.transport.close();
        }
    }
}

/// Quotes the first line in which the text of `rank` departs from that of rank 0.
fn difference(first: &str, other: &str, rank: usize) -> String {
    let shared = first.lines().zip(other.lines()).take_while(|(a, b)| a == b).count();
    let [first, other] = [first, other].map(|text| {
        text.lines().nth(shared).map_or("nothing more".into(), |line| format!("`{}`", line.trim()))
    });
    format!("the ranks differ: rank 0 has {first} where rank {rank} has {other}")
}
