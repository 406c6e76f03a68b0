//! Data-parallel training over MPI: each process, or rank, has the whole model and a shard of each batch.
//!
//! ```
//! use tapegrad::{distributed::World, nn, optim, prelude::*};
//!
//! let world = World::init()?;
//! let rng = Generator::new(world.rank() as u64, &world.device()?);
//! let model = nn::Linear::new(4, 4, &rng);
//! world.broadcast(&model)?;
//! let mut optimizer = optim::AdamW::new(&model, 1e-3);
//!
//! let x = Tensor::randn([8, 4], &rng);
//! let loss = nn::mse_loss(&model.forward(&x), &x);
//! optimizer.step(&world.average_gradients(loss.backward(), &model)?);
//! println!("{}", world.mean(&loss)?.item::<f32>()?);
//! # Ok::<(), tapegrad::Error>(())
//! ```
//!
//! Several ranks need the feature `mpi`, and `mpirun` or `srun` to start them. Started plainly, the same
//! program is a world of one, with the feature or without.

mod buckets;
mod communicator;
mod launcher;
mod placement;
mod replicas;
mod sums;
#[cfg_attr(not(feature = "mpi"), path = "no_transport.rs")]
mod transport;

use std::fmt::{self, Display};
use std::marker::PhantomData;

use self::communicator::Communicator;
use self::sums::Total;
use crate::{DType, Device, Error, Gradients, Module, ModuleExt, Result, Tensor};

/// The processes of a job, as one of them sees it.
///
/// Every method after [`device`](Self::device) is collective: all ranks must call the same ones in the
/// same order, and each waits for the others. A call succeeds on every rank or fails on every rank, with
/// an [`Error::Distributed`] that names the cause: a rank has a fault, has another model, is making
/// another call, or has left. Unless one has left, the world still works afterwards.
///
/// Dropping it leaves the job, once the other ranks have dropped theirs or come to a collective call. If a
/// panic drops it, the whole job ends at once. It stays on the thread that made it, as MPI asks:
///
/// ```compile_fail,E0277
/// let world = tapegrad::distributed::World::init().unwrap();
/// std::thread::spawn(move || world.barrier());
/// ```
pub struct World {
    /// A world of one has none.
    comm: Option<Communicator>,
    local_rank: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl World {
    /// Joins the job that started this process. Call it once, before any work on tensors.
    ///
    /// Without a launcher this is a world of one, which never starts MPI or waits for a device. It is an
    /// error to be one of several processes that cannot reach each other, as without the feature `mpi`.
    pub fn init() -> Result<Self> {
        let comm = launcher::job_info().map(|job| Communicator::join(&job)).transpose()?;
        let local_rank = comm.as_ref().map_or(0, placement::share_machine);
        Ok(Self { comm, local_rank, stays_on_its_thread: PhantomData })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.comm.as_ref().map_or(0, |comm| comm.rank)
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.comm.as_ref().map_or(1, |comm| comm.size)
    }

    /// This process's number among the ranks on its own machine, from 0.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// [`Device::auto`], but the ranks of a machine take its GPUs in turn, and share them if they are too
    /// few. `TAPEGRAD_DEVICE=cpu` and `gpu:N` hold for each rank that sees them.
    pub fn device(&self) -> Result<Device> {
        placement::device(self.local_rank)
    }

    /// Gives every rank the parameters and buffers of rank 0, and a stream of its own in each
    /// [`Generator`](crate::Generator) of `module`, so that dropout differs. On an error nothing changes.
    ///
    /// Call it before the first step, and after loading any checkpoint.
    pub fn broadcast(&self, module: &(impl Module + ?Sized)) -> Result<()> {
        self.comm.as_ref().map_or(Ok(()), |comm| replicas::broadcast(comm, module))
    }

    /// The mean over the ranks of the gradients of `module`, with the same bits on each. Any other
    /// gradients are left out. Call it once a step: after accumulating, and before clipping.
    ///
    /// A gradient that only some ranks have counts as zeros on the others. The ranks' other state is
    /// kept together too:
    ///
    /// - If a [`LossScaler`](crate::optim::LossScaler) overflowed on any rank, all skip the step and take
    ///   the lower scale.
    /// - Buffers, such as running means, take the values of rank 0.
    /// - The module's generators start new streams, which follow from that of rank 0. So its checkpoint
    ///   is all that a job needs to resume.
    ///
    /// Once some ranks have [skipped](Error::StepSkipped) a step that others took, this is an error until
    /// the next [`broadcast`](Self::broadcast).
    #[track_caller]
    pub fn average_gradients(
        &self,
        mut gradients: Gradients,
        module: &(impl Module + ?Sized),
    ) -> Result<Gradients> {
        gradients.keep_only(&module.parameters());
        match &self.comm {
            Some(comm) => replicas::average(comm, gradients, module),
            None => Ok(gradients),
        }
    }

    /// The sum over the ranks of each element, without history. Integers and bools give i64.
    #[track_caller]
    pub fn sum(&self, tensor: &Tensor) -> Result<Tensor> {
        let dtype = if tensor.dtype().is_inexact() { tensor.dtype() } else { DType::I64 };
        self.total("sum", &tensor.to_dtype(dtype), Total::Sum)
    }

    /// The mean over the ranks of each element, of floats, without history.
    #[track_caller]
    pub fn mean(&self, tensor: &Tensor) -> Result<Tensor> {
        check_dtype!(tensor.dtype().is_inexact(), "World::mean: needs floats, not {tensor:?}");
        self.total("mean", tensor, Total::Mean)
    }

    /// Whether `flag` is set on any rank. With it, all ranks stop at the same step.
    pub fn any(&self, flag: bool) -> Result<bool> {
        let Some(comm) = &self.comm else { return Ok(flag) };
        comm.agree("a call of any", Ok(()))?;
        Ok(comm.gather(&[u8::from(flag)]).iter().any(|theirs| theirs[0] != 0))
    }

    /// Returns `outcome` if it is `Ok` on every rank, and otherwise an error on every rank. Use it on
    /// work that one rank does for all, such as saving.
    pub fn agree<T, E: Display + From<Error>>(&self, outcome: Result<T, E>) -> Result<T, E> {
        let Some(comm) = &self.comm else { return outcome };
        comm.handshake("a call of agree", outcome.as_ref().err().map(E::to_string))?;
        outcome
    }

    /// An error that quotes the first difference, unless `value` reads the same on every rank. Use it on
    /// what each rank finds for itself, such as settings or a checksum of the data.
    pub fn expect_same(&self, value: impl Display) -> Result<()> {
        let call = || format!("a call of expect_same\n{value}");
        self.comm.as_ref().map_or(Ok(()), |comm| comm.agree(&call(), Ok(())))
    }

    /// Waits until every rank has come this far. It does not wait for their devices.
    pub fn barrier(&self) -> Result<()> {
        self.comm.as_ref().map_or(Ok(()), |comm| comm.agree("a call of barrier", Ok(())))
    }

    #[track_caller]
    fn total(&self, name: &str, tensor: &Tensor, total: Total) -> Result<Tensor> {
        let array = tensor.values(name).clone();
        let Some(comm) = &self.comm else { return Ok(array.into()) };
        comm.agree(&format!("a call of {name}\n{} {:?}", array.dtype(), array.shape()), Ok(()))?;
        Ok(sums::over_ranks(comm, vec![array], total)?.remove(0).into())
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}

fn error(reason: String) -> Error {
    Error::Distributed { reason, cause: None }
}
