//! Which examples each batch holds. A checkpoint keeps only a count, so this is part of its format.

use super::Batch;
use crate::{Device, Generator, Tensor};

/// Each epoch and each batch has this many positions of a stream to itself.
const STREAM_BITS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub len: usize,
    pub batch_size: usize,
    pub seed: Option<u64>,
    pub drops_last: bool,
}

impl Plan {
    pub fn batches(&self) -> usize {
        if self.drops_last {
            self.len / self.batch_size
        } else {
            self.len.div_ceil(self.batch_size)
        }
    }
}

pub(super) struct Order {
    pub plan: Plan,
    /// The latest epoch's.
    shuffled: Option<(u64, Vec<i64>)>,
}

impl Order {
    #[track_caller]
    pub fn new(plan @ Plan { len, batch_size, seed, .. }: Plan) -> Self {
        assert!(
            batch_size > 0 && plan.batches() > 0,
            "Batcher: {len} examples make no batch of {batch_size}"
        );
        assert!(
            seed.is_none() || i32::try_from(len).is_ok(),
            "Batcher: cannot shuffle {len} examples; the limit is 2³¹ − 1"
        );
        Self { plan, shuffled: None }
    }

    /// The batch that has `number` others before it.
    pub fn batch(&mut self, number: u64) -> Batch {
        let Plan { len, batch_size, seed, .. } = self.plan;
        let batches = self.plan.batches() as u64;
        let (epoch, start) = (number / batches, (number % batches) as usize * batch_size);
        let places = start..len.min(start.saturating_add(batch_size));
        // The seed is scrambled, so that a model's generator with the same one draws other numbers.
        let stream = |purpose: u64, part: u64| {
            let key = seed.unwrap_or(0).wrapping_add(purpose).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            Generator::from_state([key, part << STREAM_BITS], &Device::cpu())
        };
        let indices = if seed.is_some() {
            self.shuffled.take_if(|(known, _)| *known != epoch);
            let (_, order) = self.shuffled.get_or_insert_with(|| {
                let order = Tensor::randperm(len, &stream(1 << 62, epoch)).to_vec();
                (epoch, order.unwrap_or_else(|error| panic!("Batcher: cannot shuffle: {error}")))
            });
            order[places].iter().map(|&index| index as usize).collect()
        } else {
            places.collect()
        };
        Batch { indices, epoch, rng: stream(1 << 63, number) }
    }
}
