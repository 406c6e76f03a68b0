//! Arrays: strided views of storage that may not have been computed yet.
//!
//! Nothing here checks its arguments or tracks gradients. The ops do both.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::backpressure::Producer;
use super::copies::KnownCopy;
use super::pending::{self, Job};
use super::prefetch::Watch;
use super::recompute::Segment;
use super::sorts::Sorts;
use super::{DeferredChecks, Device};
use crate::backend::Buffer;
use crate::ir::{DType, Dims, Layout, Scalar};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Array {
    pub(super) storage: Arc<Storage>,
    pub(super) layout: Layout,
    pub(super) checks: DeferredChecks,
    /// That of a [complex array](super::complex), whose own storage and layout are its real part's. It is not
    /// shared among clones, because the planner counts the handles on a storage.
    pub(super) imaginary: Option<Box<Array>>,
}

pub(super) struct Storage {
    pub device: Device,
    pub dtype: DType,
    pub contents: Mutex<Contents>,
    /// The elements that its memory holds.
    pub len: usize,
    /// Bounds that the host knows for these integers, which may spare the device a check.
    pub range: Option<RangeInclusive<i64>>,
    /// A [`Producer`].
    pub producer: AtomicU64,
    pub copies: Mutex<Vec<KnownCopy>>,
    pub sorts: OnceLock<Arc<Sorts>>,
    pub watch: OnceLock<Box<Watch>>,
}

/// An error is several times the size of what a storage or a plan otherwise holds for a value.
pub(super) type Fault = Arc<Error>;

#[derive(Clone)]
pub(super) enum Contents {
    /// One value for every position, and no memory.
    Constant(Scalar),
    /// i32 values, each equal to its own address, and no memory.
    Iota,
    Pending(Arc<Job>),
    Ready(Buffer),
    /// A plan has taken the memory, since no array was left to read it.
    Taken,
    /// A checkpoint's placeholder: no memory, but the segment can recompute its value of this index.
    Evicted(Arc<Segment>, usize),
    Faulted(Fault),
}

impl Storage {
    fn new(contents: Contents, dtype: DType, len: usize, device: &Device) -> Self {
        let (contents, producer) = (Mutex::new(contents), Producer::NOBODY.0.into());
        let (device, copies) = (device.clone(), Mutex::default());
        let (sorts, watch) = Default::default();
        Self { device, dtype, contents, len, range: None, producer, copies, sorts, watch }
    }
}

impl Array {
    pub(super) fn new(contents: Contents, dtype: DType, layout: Layout, device: &Device) -> Self {
        let storage = Storage::new(contents, dtype, layout.count(), device);
        Self {
            storage: Arc::new(storage),
            layout,
            checks: DeferredChecks::default(),
            imaginary: None,
        }
    }

    /// Row-major elements that were copied to `device` from outside, or the fault of that.
    pub(super) fn from_buffer(
        buffer: Result<Buffer>,
        (dtype, shape): (DType, &[usize]),
        range: Option<RangeInclusive<i64>>,
        device: &Device,
    ) -> Self {
        let buffer = buffer.inspect_err(|fault| pending::note_fault(device, fault));
        let (contents, layout) = (
            buffer.map_err(Fault::new).map_or_else(Contents::Faulted, Contents::Ready),
            Layout::dense(shape),
        );
        let storage = Storage::new(contents, dtype, layout.count(), device);
        let storage = Storage { range, producer: Producer::HOST.0.into(), ..storage };
        Self {
            storage: Arc::new(storage),
            layout,
            checks: DeferredChecks::default(),
            imaginary: None,
        }
    }

    pub fn constant(value: Scalar, dtype: DType, shape: &[usize], device: &Device) -> Self {
        if dtype.is_complex() {
            return Self::constant(value, dtype.to_real(), shape, device).into_complex();
        }
        Self::new(Contents::Constant(value.cast(dtype)), dtype, Layout::repeated(shape), device)
    }

    /// 0, 1, 2, … as i32, `len` of them.
    pub fn positions(len: i32, device: &Device) -> Self {
        Self::new(Contents::Iota, DType::I32, Layout::dense(&[len as usize]), device)
    }

    /// A rank-0 constant with this array's dtype and device.
    pub fn scalar_like(&self, value: f64) -> Self {
        Self::constant(Scalar::Float(value), self.dtype(), &[], self.device())
    }

    /// Uploads row-major elements. If that fails, the array holds the fault.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: &[usize], device: &Device) -> Self {
        if bytes.is_empty() {
            return Self::constant(Scalar::Int(0), dtype, shape, device);
        }
        if dtype.is_complex() {
            let pairs = Self::from_bytes(bytes, dtype.to_real(), &[shape, &[2]].concat(), device);
            return pairs.deinterleaved();
        }
        let range = match dtype {
            DType::I64 => Some(range_of(bytes, i64::from_ne_bytes)),
            DType::I32 => Some(range_of(bytes, |word| i32::from_ne_bytes(word).into())),
            DType::U8 => Some(range_of(bytes, |[byte]| byte.into())),
            _ => None,
        };
        Self::from_buffer(device.backend().upload(bytes), (dtype, shape), range, device)
    }

    /// An array that is only a fault.
    pub fn faulted(fault: Error, dtype: DType, shape: &[usize], device: &Device) -> Self {
        assert!(!dtype.is_complex(), "a storage holds one part");
        Self::new(Contents::Faulted(fault.into()), dtype, Layout::dense(shape), device)
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn dtype(&self) -> DType {
        if self.is_complex() { self.storage.dtype.to_complex() } else { self.storage.dtype }
    }

    pub fn device(&self) -> &Device {
        &self.storage.device
    }

    pub fn count(&self) -> usize {
        self.layout.count()
    }

    pub fn checks(&self) -> &DeferredChecks {
        &self.checks
    }

    #[must_use]
    pub fn with_checks(self, checks: DeferredChecks) -> Self {
        Self { checks, ..self }
    }

    pub fn forget_checks(&mut self) {
        self.checks = DeferredChecks::default();
    }

    /// The same for all views of one storage, and for no other while a handle on it is left.
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.storage).addr()
    }

    pub fn shares_storage_with(&self, other: &Self) -> bool {
        self.storages().map(std::ptr::from_ref).eq(other.storages().map(std::ptr::from_ref))
    }

    /// The fault that the host has met in making this array, if any so far.
    pub fn known_fault(&self) -> Result<()> {
        self.storages().try_for_each(|storage| match &*storage.contents.lock() {
            Contents::Faulted(fault) => Err(Error::clone(fault)),
            _ => Ok(()),
        })
    }

    pub(super) fn as_constant(&self) -> Option<Scalar> {
        match *self.storage.contents.lock() {
            Contents::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Bounds on these integers, if the host knows any without asking the device.
    pub fn known_range(&self) -> Option<RangeInclusive<i64>> {
        match self.as_constant() {
            Some(value) => Some(value.to_i64()..=value.to_i64()),
            None => self.storage.range.clone(),
        }
    }

    /// Whether the values are in memory, or will be.
    pub(super) fn has_storage(&self) -> bool {
        !matches!(*self.storage.contents.lock(), Contents::Constant(_) | Contents::Iota)
    }

    /// Whether the values are in memory now.
    pub fn is_stored(&self) -> bool {
        self.storages().any(|storage| matches!(*storage.contents.lock(), Contents::Ready(_)))
    }

    pub fn layout(&self) -> &Layout {
        assert!(!self.is_complex(), "each part of a complex array has its own layout");
        &self.layout
    }

    /// Other positions of the same storage.
    pub fn view(&self, layout: Layout) -> Self {
        assert!(!self.is_complex(), "each part of a complex array has its own layout");
        Self { storage: self.storage.clone(), layout, checks: self.checks.clone(), imaginary: None }
    }

    pub fn permute(&self, order: &[usize]) -> Self {
        self.view(self.layout.permute(order))
    }

    /// Undoes [`Self::permute`].
    pub fn unpermute(&self, order: &[usize]) -> Self {
        self.view(self.layout.unpermute(order))
    }

    /// Swaps the axes of a matrix.
    pub fn t(&self) -> Self {
        self.permute(&[1, 0])
    }

    pub fn expand(&self, shape: &[usize]) -> Self {
        self.view(self.layout.expand(shape))
    }

    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        self.view(self.layout.slice(axis, start, len, step))
    }

    /// A view where strides allow it, else a copy.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        match self.layout.reshape(shape) {
            Some(layout) => self.view(layout),
            None => self.copy().view(Layout::dense(shape)),
        }
    }

    /// The same values, row-major and in memory.
    pub fn contiguous(&self) -> Self {
        if self.layout.is_contiguous() && self.has_storage() { self.clone() } else { self.copy() }
    }

    /// [`Self::contiguous`], and from a position that suits any vector of up to eight elements.
    pub fn aligned(&self) -> Self {
        if self.layout.offset.is_multiple_of(8) { self.contiguous() } else { self.copy() }
    }
}

/// The order of axes that moves the second of `rank` to the end.
pub(crate) fn channels_last(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({} {:?} on {})", self.dtype(), self.shape(), self.device())
    }
}

fn range_of<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> i64) -> RangeInclusive<i64> {
    let values = bytes.as_chunks().0.iter().copied().map(value);
    let (least, most) =
        values.fold((i64::MAX, i64::MIN), |(least, most), x| (least.min(x), most.max(x)));
    least..=most
}
