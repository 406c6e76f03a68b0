//! Batches of examples: shuffled, sharded, loaded ahead on a thread, and resumable.

mod order;
mod worker;

use std::fmt;
use std::sync::Arc;

use self::order::{Order, Plan, Stream};
use self::worker::Worker;
use crate::Generator;
use crate::io::{StateVisitor, Stateful};
use crate::platform::HAS_THREADS;

type Load<T> = Arc<dyn Fn(&Batch) -> T + Send + Sync>;

/// Which examples make up a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// Their positions in the data.
    pub indices: Vec<usize>,
    /// The number of passes over the data that came before.
    pub epoch: u64,
    /// For augmentation: a stream of this batch's own, or this shard's, which is the same in a resumed
    /// run. It is on the CPU, and [`Generator::on`] moves it.
    pub rng: Generator,
    /// What to multiply a mean over these examples by, so that the mean over all [shards](Batcher::shard)
    /// is the whole batch's. It is 1 where the shards are equal, or there are none.
    pub weight: f64,
    seed: u64,
}

impl Batch {
    /// A stream for the example at `index` of the data, in this epoch. Unlike [`rng`](Self::rng), it is
    /// the same however the batches are sized or sharded.
    pub fn example_rng(&self, index: usize) -> Generator {
        Stream::Example.of(self.seed, index, self.epoch)
    }
}

/// Goes through the data in batches, again and again. A closure loads each, so data can have any form.
///
/// As an iterator it never ends; [`epoch`](Self::epoch) stops at the end of a pass. A
/// [`Checkpoint`](crate::io::Checkpoint) saves its position.
///
/// ```
/// use tapegrad::{data::Batcher, prelude::*};
///
/// let device = Device::auto()?;
/// let rows: Vec<[f32; 2]> = (0..100).map(|i| [i as f32, 1.0]).collect();
/// let mut batches = Batcher::new(rows.len(), 32, move |batch| {
///     let values: Vec<f32> = batch.indices.iter().flat_map(|&i| rows[i]).collect();
///     Tensor::from_slice(&values, [batch.indices.len(), 2], &device)
/// })
/// .shuffle(0);
/// let sizes: Vec<_> = batches.epoch().map(|x| x.shape()[0]).collect();
/// assert_eq!(sizes, [32, 32, 32, 4]);
/// # Ok::<(), tapegrad::Error>(())
/// ```
pub struct Batcher<T> {
    order: Order,
    load: Load<T>,
    prefetch: usize,
    /// The batches that have been handed out, over all epochs.
    taken: u64,
    worker: Option<Worker<T>>,
}

impl<T: Send + 'static> Batcher<T> {
    /// Batches of `batch_size` out of `len` examples, in their order. `load` may return a `Result`.
    #[track_caller]
    pub fn new(
        len: usize,
        batch_size: usize,
        load: impl Fn(&Batch) -> T + Send + Sync + 'static,
    ) -> Self {
        let plan = Plan { len, batch_size, ranks: 1, ..Plan::default() };
        Self { order: Order::new(plan), load: Arc::new(load), prefetch: 2, taken: 0, worker: None }
    }

    /// Gives each epoch an order of its own, which depends on `seed` alone. It also sets the
    /// [`seed`](Self::seed).
    #[must_use]
    #[track_caller]
    pub fn shuffle(self, seed: u64) -> Self {
        self.replanned(|plan| Plan { seed, shuffles: true, ..plan })
    }

    /// Sets the seed of the batches' random streams, and of any shuffling: 0 by default.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        self.replanned(|plan| Plan { seed, ..plan })
    }

    /// Loads only part `rank` of each batch, out of `ranks` parts that differ by at most one example.
    ///
    /// The batch size stays that of all the parts together. So every rank takes the same number of steps,
    /// and a checkpoint can be resumed with any number of ranks. Where a batch does not divide evenly,
    /// multiply the loss by [`Batch::weight`]. A part is never empty: it gets the batch's last example
    /// instead, with a weight of 0.
    ///
    /// ```
    /// use tapegrad::data::Batcher;
    ///
    /// let part = |rank| {
    ///     Batcher::new(5, 4, |batch| (batch.indices.clone(), batch.weight)).shard(rank, 2)
    /// };
    /// assert_eq!(Vec::from_iter(part(0).epoch()), [(vec![0, 1], 1.0), (vec![4], 2.0)]);
    /// assert_eq!(Vec::from_iter(part(1).epoch()), [(vec![2, 3], 1.0), (vec![4], 0.0)]);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn shard(self, rank: usize, ranks: usize) -> Self {
        let exists = rank < ranks;
        check_value!(exists, "Batcher: there is no shard {rank} among {ranks}; they count from 0");
        self.replanned(|plan| Plan { rank, ranks, ..plan })
    }

    /// Sets whether an epoch's last batch is left out if it is not full.
    #[must_use]
    #[track_caller]
    pub fn drop_last(self, drops_last: bool) -> Self {
        self.replanned(|plan| Plan { drops_last, ..plan })
    }

    /// Sets how many batches a thread loads ahead: 2 by default. With 0, or in a browser, there is no
    /// thread.
    #[must_use]
    pub fn prefetch(self, batches: usize) -> Self {
        Self { prefetch: batches, worker: None, ..self }
    }

    /// The number of batches in one pass over the data.
    pub fn batches_per_epoch(&self) -> usize {
        self.order.plan.batches()
    }

    /// The passes over the data that are complete.
    pub fn epochs_done(&self) -> u64 {
        self.taken / self.batches_per_epoch() as u64
    }

    /// The number of batches that the current pass has left.
    pub fn left_in_epoch(&self) -> usize {
        self.batches_per_epoch() - (self.taken % self.batches_per_epoch() as u64) as usize
    }

    /// The batches that the current pass has left.
    pub fn epoch(&mut self) -> impl ExactSizeIterator<Item = T> {
        (0..self.left_in_epoch()).map(|_| self.next_batch())
    }

    /// The next batch. If loading it panics, so does this.
    pub fn next_batch(&mut self) -> T {
        let batch = if self.prefetch == 0 || !HAS_THREADS {
            (self.load)(&self.order.batch(self.taken))
        } else {
            let start =
                || Worker::start(self.order.plan, self.load.clone(), self.taken, self.prefetch);
            // A panic leaves no worker, so that another call tries this batch again.
            let mut worker = self.worker.take().unwrap_or_else(start);
            let batch = worker.receive();
            self.worker = Some(worker);
            batch
        };
        self.taken = self.taken.wrapping_add(1);
        batch
    }

    #[track_caller]
    fn replanned(self, change: impl FnOnce(Plan) -> Plan) -> Self {
        Self { order: Order::new(change(self.order.plan)), worker: None, ..self }
    }
}

impl<T: Send + 'static> Iterator for Batcher<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        Some(self.next_batch())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}

impl<T> Stateful for Batcher<T> {
    fn visit_state(&mut self, state: &mut StateVisitor) {
        let Plan { len, batch_size, seed, shuffles, drops_last, .. } = self.order.plan;
        state.setting("examples", len);
        state.setting("batch_size", batch_size);
        state.setting("shuffle", if shuffles { seed.to_string() } else { "off".into() });
        if !shuffles && seed != 0 {
            state.setting("seed", seed);
        }
        state.setting("drop_last", drops_last);
        state.field("batches", &mut self.taken);
        if state.is_restoring() {
            self.worker = None;
        }
    }
}

impl<T> fmt::Debug for Batcher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batcher({:?}, after {} batches)", self.order.plan, self.taken)
    }
}
