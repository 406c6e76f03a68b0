//! Fourier transforms, through `rustfft` and, for real signals, `realfft`.

use std::any::{Any, TypeId};
use std::num::NonZero;
use std::sync::{Arc, LazyLock};

use bytemuck::cast_slice_mut;
use lru::LruCache;
use num_complex::Complex;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{FftNum, FftPlanner};

use super::scalar::Real;
use super::{Call, TASK, elements, split_outputs, try_for_each_task, zip_strided};
use crate::Result;
use crate::ir::{Fft, FftKind, Walk};

/// A planner keeps the tables of every length that it has met, so plans are cached here instead.
const KEPT_PLANS: NonZero<usize> = NonZero::new(32).unwrap();

enum Plan<T> {
    Complex(Arc<dyn rustfft::Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: FftNum> Plan<T> {
    fn cached(kind: FftKind, len: usize) -> Arc<Self> {
        type Plans = LruCache<(TypeId, FftKind, usize), Arc<dyn Any + Send + Sync>>;
        static PLANS: LazyLock<Mutex<Plans>> = LazyLock::new(|| LruCache::new(KEPT_PLANS).into());
        let make = || -> Arc<dyn Any + Send + Sync> {
            Arc::new(match kind {
                FftKind::Forward => Self::Complex(FftPlanner::new().plan_fft_forward(len)),
                FftKind::Inverse => Self::Complex(FftPlanner::new().plan_fft_inverse(len)),
                FftKind::FromReal => Self::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
                FftKind::ToReal => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
            })
        };
        let plan = PLANS.lock().get_or_insert((TypeId::of::<T>(), kind, len), make).clone();
        plan.downcast().expect("the key has its type")
    }

    fn scratch_len(&self) -> usize {
        match self {
            Self::Complex(plan) => plan.get_inplace_scratch_len(),
            Self::FromReal(plan) => plan.get_scratch_len(),
            Self::ToReal(plan) => plan.get_scratch_len(),
        }
    }
}

pub(super) fn run<T: Real + FftNum>(Call { cpu, inputs, outputs }: Call, fft: Fft) -> Result<()> {
    const FITS: &str = "the lengths are the plan's";
    let (plan, last) = (Plan::<T>::cached(fft.kind, fft.len), inputs[0].layout.shape.len() - 1);
    let starts = Walk::new(
        &inputs[0].layout.shape[..last],
        inputs.iter().map(|own| &own.layout.strides[..last]),
    );
    let (scale, paired_scale) = (T::of(fft.scale.to_f64()), T::of(fft.paired_scale.to_f64()));
    let (bins, width) = (inputs[0].layout.inner_size().min(fft.output_len()), fft.output_len());
    let (paired, per_task) = (1..fft.len.div_ceil(2), (TASK / fft.len).max(1));
    let parts =
        Vec::from_iter(inputs.iter().map(|input| (elements::<T>(input.buffer()), input.layout)));
    let line = |part: usize, index: usize| {
        let (data, layout) = parts[part];
        (
            data,
            layout.offset.wrapping_add_signed(starts.distance(part, index)),
            layout.inner_stride(),
        )
    };
    try_for_each_task(split_outputs(outputs, starts.count(), per_task), |task, mut outputs| {
        let zero = Complex::new(T::of(0.0), T::of(0.0));
        let mut memory = cpu.scratch(bins + plan.scratch_len(), zero)?;
        let (spectrum, scratch) = memory.split_at_mut(bins);
        let mut signal =
            cpu.scratch(if fft.kind == FftKind::FromReal { fft.len } else { 0 }, zero.re)?;
        let mut parts =
            outputs.iter_mut().map(|part| cast_slice_mut::<_, T>(part).chunks_mut(width));
        let (reals, mut imaginaries) = (parts.next().into_iter().flatten(), parts.flatten());
        for (index, re) in (task * per_task..).zip(reals) {
            let (data, start, stride) = line(0, index);
            if fft.kind == FftKind::FromReal {
                zip_strided(&mut signal, data, start, stride, |slot, x| *slot = x * scale);
            } else {
                zip_strided(spectrum, data, start, stride, |slot, x| slot.re = x * scale);
                let (data, start, stride) = line(1, index);
                zip_strided(spectrum, data, start, stride, |slot, x| slot.im = x * scale);
            }
            let weigh = |spectrum: &mut [Complex<T>]| {
                spectrum[paired.clone()].iter_mut().for_each(|bin| *bin = *bin * paired_scale)
            };
            match &*plan {
                Plan::Complex(plan) => plan.process_with_scratch(spectrum, scratch),
                Plan::FromReal(plan) => {
                    plan.process_with_scratch(&mut signal, spectrum, scratch).expect(FITS);
                    weigh(spectrum);
                }
                Plan::ToReal(plan) => {
                    weigh(spectrum);
                    [0].into_iter()
                        .chain(paired.end..bins)
                        .for_each(|bin| spectrum[bin].im = zero.im);
                    plan.process_with_scratch(spectrum, re, scratch).expect(FITS);
                    continue;
                }
            }
            let slots =
                re.iter_mut().zip(imaginaries.next().expect("a complex output has two parts"));
            slots.zip(&*spectrum).for_each(|((re, im), bin)| (*re, *im) = (bin.re, bin.im));
        }
        Ok(())
    })
}
