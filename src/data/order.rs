//! Which examples each batch holds. A checkpoint keeps only a count, so this is part of its format.

use std::ops::Range;

use super::Batch;
use crate::{Device, Generator, Tensor};

/// Each epoch and each batch has this many positions of a stream to itself.
const STREAM_BITS: u32 = 32;

/// What random numbers are for.
pub(super) enum Stream {
    Order = 1,
    Batch = 2,
    Example = 3,
}

impl Stream {
    /// Stretch `part` of the stream of `owner`, which is a rank or an example.
    pub fn of(self, seed: u64, owner: usize, part: u64) -> Generator {
        // The seed is scrambled, so that a model's generator with the same one draws other numbers.
        let key = seed.wrapping_add((self as u64) << 62).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Generator::from_state([key.wrapping_add(owner as u64), part << STREAM_BITS], &Device::cpu())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Plan {
    pub len: usize,
    pub batch_size: usize,
    pub seed: u64,
    pub shuffles: bool,
    pub drops_last: bool,
    pub rank: usize,
    pub ranks: usize,
}

impl Plan {
    pub fn batches(&self) -> usize {
        let Self { len, batch_size, .. } = *self;
        if self.drops_last { len / batch_size } else { len.div_ceil(batch_size) }
    }

    /// This rank's part of `whole`, and its weight. The first ranks take what does not divide.
    fn shard(&self, whole: Range<usize>) -> (Range<usize>, f64) {
        let (each, extra) = (whole.len() / self.ranks, whole.len() % self.ranks);
        let [start, end] =
            [self.rank, self.rank + 1].map(|rank| whole.start + rank * each + rank.min(extra));
        let weight = (end - start) as f64 * self.ranks as f64 / whole.len() as f64;
        (start.min(whole.end - 1)..end, weight)
    }
}

pub(super) struct Order {
    pub plan: Plan,
    /// The latest epoch, and its permutation.
    shuffled: Option<(u64, Vec<i64>)>,
}

impl Order {
    #[track_caller]
    pub fn new(plan @ Plan { len, batch_size, shuffles, .. }: Plan) -> Self {
        let has_batches = batch_size > 0 && plan.batches() > 0;
        check_value!(has_batches, "Batcher: {len} examples make no batch of {batch_size}");
        let fits = !shuffles || i32::try_from(len).is_ok();
        check_value!(fits, "Batcher: cannot shuffle {len} examples; the limit is 2³¹ − 1");
        Self { plan, shuffled: None }
    }

    /// The batch that has `number` others before it.
    pub fn batch(&mut self, number: u64) -> Batch {
        let Plan { len, batch_size, seed, shuffles, rank, .. } = self.plan;
        let batches = self.plan.batches() as u64;
        let (epoch, start) = (number / batches, (number % batches) as usize * batch_size);
        let (places, weight) = self.plan.shard(start..len.min(start.saturating_add(batch_size)));
        let indices = if shuffles {
            self.shuffled.take_if(|(known, _)| *known != epoch);
            let (_, order) =
                self.shuffled.get_or_insert_with(|| (epoch, shuffle(len, seed, epoch)));
            order[places].iter().map(|&index| index as usize).collect()
        } else {
            places.collect()
        };
        Batch { indices, epoch, rng: Stream::Batch.of(seed, rank, number), weight, seed }
    }
}

/// It runs beside a training step, which may have filled the user's budget on the CPU.
fn shuffle(len: usize, seed: u64, epoch: u64) -> Vec<i64> {
    let device = Device::private_cpu();
    let order = Tensor::randperm(len, &Stream::Order.of(seed, 0, epoch).on(device)).to_vec();
    device.empty_cache();
    order.unwrap_or_else(|error| panic!("Batcher: cannot shuffle: {error}"))
}
