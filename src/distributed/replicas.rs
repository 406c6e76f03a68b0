//! Keeping the ranks' copies of a model the same, and their random numbers apart.

use std::fmt::Write;

use super::buckets::{self, zeros_like};
use super::communicator::Communicator;
use super::error;
use super::sums::{self, Total};
use crate::autograd::ScaleState;
use crate::ir::Scalar;
use crate::module::{Stored, replace_all, snapshot, stored_values};
use crate::tensor::Array;
use crate::{Device, Element, Generator, Gradients, Module, Result};

/// What a generator's seed gains from one rank to the next, and from one step to the next. They are odd
/// and unrelated, so that no two streams of a job coincide.
const SEED_PER_RANK: u64 = 0xd1b5_4a32_d192_ed03;
const SEED_PER_STEP: u64 = 0x8cb9_2ba7_2f3d_8dd7;

pub(super) fn broadcast(comm: &Communicator, module: &(impl Module + ?Sized)) -> Result<()> {
    let replica = Replica::of(module);
    comm.agree(&format!("a call of broadcast\n{}", replica.describe()), Ok(()))?;
    copy_from_first(comm, &replica.values)?;
    replica.values.iter().for_each(|stored| stored.param.forget_missed_steps());
    replica.reseed(comm, 0);
    Ok(())
}

#[track_caller]
pub(super) fn average(
    comm: &Communicator,
    mut gradients: Gradients,
    module: &(impl Module + ?Sized),
) -> Result<Gradients> {
    let replica = Replica::of(module);
    let (params, buffers): (Vec<_>, Vec<_>) = replica.values.iter().partition(|own| own.is_trained);
    let mut own = Vec::new();
    for Stored { names, param, .. } in &params {
        let gradient = gradients.remove(param);
        check_usage!(
            gradient.as_ref().is_none_or(|gradient| gradient.is_like(&param.array().into())),
            "average_gradients: {:?} has been moved or converted since its gradient was computed",
            names[0]
        );
        own.push(gradient.map(|gradient| gradient.values("average_gradients").clone()));
    }
    comm.agree(&format!("a call of average_gradients\n{}", replica.describe()), Ok(()))?;
    replica.expect_same_steps(comm)?;

    let present = comm.gather(&Vec::from_iter(own.iter().map(|own| u8::from(own.is_some()))));
    let (mut used, mut terms) = (Vec::new(), Vec::new());
    for (place, (Stored { param, .. }, own)) in params.into_iter().zip(own).enumerate() {
        if present.iter().any(|theirs| theirs[place] != 0) {
            used.push(param);
            terms.push(own.unwrap_or_else(|| zeros_like(&param.array())));
        }
    }
    for (param, mean) in used.into_iter().zip(sums::over_ranks(comm, terms, Total::Mean)?) {
        gradients.insert(param, mean.into());
    }
    share_overflows(comm, &mut gradients)?;
    copy_from_first(comm, buffers)?;
    replica.reseed(comm, SEED_PER_STEP);
    Ok(gradients)
}

/// All that a module holds, each part once.
struct Replica {
    values: Vec<Stored>,
    generators: Vec<Generator>,
}

impl Replica {
    fn of(module: &(impl Module + ?Sized)) -> Self {
        Self { values: stored_values(module), generators: Generator::all_of(module) }
    }

    /// A line for each part, with all that ranks must have in common.
    fn describe(&self) -> String {
        let (mut text, mut devices) = (String::new(), Vec::<Device>::new());
        for Stored { names, param, is_trained, .. } in &self.values {
            let (array, name) = (param.array(), names.join(" = "));
            let kind = match (is_trained, param.is_frozen()) {
                (false, _) => "buffer",
                (true, true) => "frozen parameter",
                (true, false) => "parameter",
            };
            _ = write!(text, "{kind} {name}: {} {:?}", array.dtype(), array.shape());
            if !devices.contains(array.device()) {
                devices.push(array.device().clone());
            }
            if let Some(place @ 1..) = devices.iter().position(|known| known == array.device()) {
                _ = write!(text, " on the module's device {place}");
            }
            text.push('\n');
        }
        text + &format!("{} generators", self.generators.len())
    }

    /// A rank that alone had no memory for its optimizer's step has other weights from then on.
    fn expect_same_steps(&self, comm: &Communicator) -> Result<()> {
        let own = Vec::from_iter(self.values.iter().map(|stored| stored.param.missed_steps()));
        let all = comm.gather(&own);
        let most = all.iter().max();
        match all.iter().position(|theirs| Some(theirs) == most) {
            Some(rank) if all.iter().any(|theirs| *theirs != own) => Err(error(format!(
                "rank {rank} skipped an optimizer step that others took, so their weights differ; load \
                 a checkpoint of the model and the optimizer on every rank, and broadcast"
            ))),
            _ => Ok(()),
        }
    }

    /// Derives each generator's stream from its seed on rank 0, plus `advance`. Positions would not do:
    /// they differ between ranks whose shards do, and a checkpoint has only those of rank 0.
    fn reseed(&self, comm: &Communicator, advance: u64) {
        let seeds = Vec::from_iter(self.generators.iter().map(|generator| generator.state()[0]));
        let offset = SEED_PER_RANK.wrapping_mul(comm.rank as u64).wrapping_add(advance);
        for (generator, first) in self.generators.iter().zip(&comm.gather(&seeds)[0]) {
            let seed = first.wrapping_add(offset);
            // A stream that started again would repeat itself.
            if generator.state()[0] != seed {
                generator.set_state([seed, 0]);
            }
        }
    }
}

/// Replaces all of `values` with those of rank 0, or on an error none.
fn copy_from_first<'a>(
    comm: &Communicator,
    values: impl IntoIterator<Item = &'a Stored>,
) -> Result<()> {
    let params = Vec::from_iter(values.into_iter().map(|stored| &stored.param));
    // What the others hold does not matter, even if it is a fault.
    let offered = |array| if comm.rank == 0 { array } else { zeros_like(&array) };
    let arrays = snapshot(params.iter().copied()).into_iter().map(offered).collect();
    let copies = buckets::exchange(comm, arrays, |bytes, _| comm.transport.broadcast(0, bytes))?;
    replace_all(&Vec::from_iter(params.into_iter().zip(copies)));
    Ok(())
}

/// Makes an overflow on one rank an overflow on all, for the optimizer and for the loss scalers.
///
/// Each scaler has already updated its scale by its own overflow check. One that overflowed has the
/// least scale, the shortest streak and the most skipped steps, so those are what all take.
fn share_overflows(comm: &Communicator, gradients: &mut Gradients) -> Result<()> {
    let Some(overflowed) = gradients.overflowed() else {
        return comm.agree("gradients from no loss scaler", Ok(()));
    };
    let scalers = gradients.scalers();
    let call = format!("gradients from {} loss scaler(s)", scalers.len());
    let has_overflowed = comm.agree(&call, number::<u8>(overflowed.values("average_gradients")))?;
    let on_any = comm.gather(&[has_overflowed]).concat().contains(&1);
    gradients.set_overflowed(on_any, overflowed.device());

    for scaler in scalers {
        let ScaleState { scale, streak, skipped } = &mut *scaler.lock();
        // The bits of positive floats are in the order of their values.
        let read = || Ok([number::<i32>(scale)?.into(), number(streak)?, number(skipped)?]);
        let own: [i64; 3] = comm.agree("a loss scale", read())?;
        let [bits, shortest, most] = comm
            .gather(&own)
            .iter()
            .fold(own, |[a, b, c], theirs| [a.min(theirs[0]), b.min(theirs[1]), c.max(theirs[2])]);
        let least = Scalar::Float(f32::from_bits(bits as u32).into());
        for (array, value) in [(scale, least), (streak, shortest.into()), (skipped, most.into())] {
            *array = Array::constant(value, array.dtype(), &[], array.device());
        }
    }
    Ok(())
}

/// The bits of an array of rank 0.
fn number<T: Element>(array: &Array) -> Result<T> {
    Ok(array.read_blocking("a collective")?[0])
}
