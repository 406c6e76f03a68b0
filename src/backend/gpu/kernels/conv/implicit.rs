//! A convolution as an implicit GEMM: a matmul for each phase, with a matrix for each group.
//!
//! | result | rows | columns | k |
//! |---|---|---|---|
//! | the output, or the input | pixels | its channels | taps, and the source's channels |
//! | the weight | the output's channels | taps, and the input's channels | pixels |

use super::convert::{Conversion, Scaling};
use super::direct;
use super::loader::{WindowLoader, run_of};
use super::operands::Operands;
use super::sites::{Sites, layout_of};
use crate::Result;
use crate::backend::Input;
use crate::backend::gpu::kernels::common::Epilogue;
use crate::backend::gpu::kernels::gemm::{
    Converted, Placement, Problem, ScaleLayout, TensorCoreTiling, Tiling,
};
use crate::backend::gpu::runtime::{Capabilities, Encoder, GpuBuffer};
use crate::ir::{ConvRole, ConvSizes, DType, Layout, Phase, Precision, Walk};

/// One phase's matmul. The sites of A and of B count from the starts of their arrays.
pub struct Product {
    sites: [Sites; 2],
    taps_are_k: bool,
    batch: Walk,
    placement: Option<Placement>,
}

impl<'a> Operands<'a> {
    /// A and B.
    fn factors(&self) -> [&'a Input<'a>; 2] {
        match self.result() {
            ConvRole::Weight => [self.other, self.source],
            _ => [self.source, self.other],
        }
    }

    fn product(&self, phase: &Phase) -> Product {
        let ConvSizes { batch, groups, source_channels, channels, taps } = self.sizes;
        let windows = self.windows(phase, 0);
        if self.result() == ConvRole::Weight {
            let pixels =
                layout_of([(batch * self.conv.windows(), (groups * channels) as isize)], 0);
            let sites = [Sites::plain(&pixels, &Layout::dense(&[channels])), windows];
            let batch =
                Walk::new(&[groups], [&[channels as isize][..], &[source_channels as isize]]);
            return Product { sites, taps_are_k: false, batch, placement: None };
        }
        let (filter, [mut terms, repeats]) =
            ((taps * source_channels) as isize, self.taps_in_weight(phase, source_channels));
        terms.shape.push(source_channels);
        terms.strides.push(1);
        let filters = Sites::plain(&layout_of([(channels, filter)], terms.offset), &terms);
        let of_source = [source_channels as isize, 0, 0, 0];
        let of_weight = [&[channels as isize * filter], &repeats.strides[..]].concat();
        let batch =
            Walk::new(&[&[groups], &repeats.shape[..]].concat(), [&of_source[..], &of_weight]);
        let is_placed = groups > 1 || phase.iter().any(|axis| axis.pixels.step > 1);
        let placement = is_placed.then(|| self.placement(phase, groups));
        Product { sites: [windows, filters], taps_are_k: true, batch, placement }
    }

    /// A scale must be the same for all terms of a sum. So the source has one for each image, and the weight
    /// one for each filter. If the sum runs over the images, both have one for each channel.
    fn scaling(&self) -> Scaling {
        let ConvSizes { batch, groups, source_channels, channels, .. } = self.sizes;
        match self.result() {
            ConvRole::Weight => Scaling {
                by_columns: true,
                counts: [channels, source_channels].map(|own| groups * own),
            },
            _ => Scaling { by_columns: false, counts: [batch, groups * channels] },
        }
    }

    fn scale_layout(&self, problem: &Problem) -> ScaleLayout {
        let ConvSizes { batch, source_channels, channels, .. } = self.sizes;
        let (group_stride, run, period) = match self.result() {
            ConvRole::Weight => ([channels, source_channels], [1; 2], [channels, source_channels]),
            _ => ([0, channels], [problem.m() / batch, 1], [batch, channels]),
        };
        let (first, repeats) =
            ([0, self.scaling().counts[0]], problem.batch.count() / self.sizes.groups);
        ScaleLayout {
            first,
            matrix_stride: group_stride,
            matrix_run: repeats,
            split_stride: [0; 2],
            run,
            period,
        }
    }
}

impl Product {
    fn loader<'a>(
        &self,
        side: usize,
        buffer: &'a GpuBuffer,
        dtype: DType,
        array: &Layout,
    ) -> WindowLoader<'a> {
        let mut sites = self.sites[side].clone();
        sites.pixels.offset = sites.pixels.offset.wrapping_add(array.offset);
        let (end, taps_are_k) = (array.offset + array.count(), self.taps_are_k);
        WindowLoader { buffer, dtype, sites, end, taps_are_k, run: run_of(array), is_split: false }
    }

    fn problem<'a>(&self, loaders: &'a [WindowLoader; 2]) -> Problem<'a> {
        let [[m, k], [n, _]] = [0, 1].map(|side| {
            let [pixels, taps] =
                [&self.sites[side].pixels, &self.sites[side].taps].map(Layout::count);
            if self.taps_are_k { [pixels, taps] } else { [taps, pixels] }
        });
        let (batch, placement) = (self.batch.clone(), self.placement);
        Problem { loaders: [&loaders[0], &loaders[1]], outer: [m, n], k, batch, placement }
    }
}

pub fn encode(
    encoder: &mut Encoder,
    operands: Operands,
    precision: Precision,
    epilogue: Epilogue,
) -> Result<()> {
    let capabilities = encoder.capabilities();
    let choose = |encoder: &mut Encoder, problem: &Problem| {
        let choose = |own: &_| TensorCoreTiling::choose_for_windows(problem, precision, own);
        Ok(match TensorCoreTiling::tested(encoder, choose)? {
            Some(tiling) => Route::TensorCore(tiling),
            None => Route::Tiled(Tiling::choose(problem, capabilities)),
        })
    };
    encode_by(encoder, operands, choose, epilogue)
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Tiled(Tiling),
    TensorCore(TensorCoreTiling),
}

impl Route {
    fn on_tensor_cores(self) -> Option<TensorCoreTiling> {
        if let Self::TensorCore(tiling) = self { Some(tiling) } else { None }
    }

    fn mask_words(self, problem: &Problem, capabilities: &Capabilities) -> usize {
        self.on_tensor_cores().map_or(0, |tiling| tiling.mask_words(problem, capabilities))
    }
}

/// With the route that `choose` gives for each phase.
pub fn encode_by(
    encoder: &mut Encoder,
    operands: Operands,
    choose: impl Fn(&mut Encoder, &Problem) -> Result<Route>,
    epilogue: Epilogue,
) -> Result<()> {
    let (factors, capabilities) = (operands.factors(), encoder.capabilities());
    let (mut phases, mut mask_words) = (Vec::new(), 0);
    for phase in operands.conv.phases() {
        if phase.iter().any(|axis| axis.taps.count == 0) {
            direct::store_zeros(encoder, operands, &phase, epilogue);
            continue;
        }
        let product = operands.product(&phase);
        let loaders = [0, 1].map(|side| {
            let input = factors[side];
            product.loader(side, input.gpu_buffer(), input.dtype, input.layout)
        });
        let route = choose(encoder, &product.problem(&loaders))?;
        mask_words = mask_words.max(route.mask_words(&product.problem(&loaders), capabilities));
        phases.push((product, loaders, route));
    }
    // The phases share one conversion, and one mask. A mark that an earlier one left only costs time.
    let tiling = phases.iter().find_map(|(.., route)| route.on_tensor_cores());
    let convert = |tiling: TensorCoreTiling| {
        Conversion::encode(encoder, factors, operands.scaling(), tiling.is_split, mask_words)
    };
    let conversion = tiling
        .filter(|tiling| factors[0].dtype != tiling.cores.shape.operand)
        .map(convert)
        .transpose()?;
    for (product, loaders, route) in &phases {
        let problem = &product.problem(loaders);
        match (*route, &conversion) {
            (Route::Tiled(tiling), _) => tiling.encode(encoder, problem, epilogue)?,
            (Route::TensorCore(tiling), None) => {
                tiling.multiply(encoder, problem, None, epilogue)?
            }
            (Route::TensorCore(tiling), Some(conversion)) => {
                let loaders = [0, 1].map(|side| {
                    let array = Layout::dense(&factors[side].layout.shape);
                    let loader = product.loader(side, &conversion.halves[side], DType::F16, &array);
                    WindowLoader { is_split: tiling.is_split, ..loader }
                });
                let k = match tiling.is_split {
                    true => 2 * problem.k.next_multiple_of(tiling.cores.shape.k),
                    false => problem.k,
                };
                let converted = Converted {
                    problem: Problem { k, ..product.problem(&loaders) },
                    is_scaled: [true; 2],
                    scales: &conversion.scales,
                    scale_layout: operands.scale_layout(problem),
                    fallback_mask: (mask_words > 0).then_some(&conversion.cleared),
                    // A whole image has one scale, so a stray tile is often marked, and must not take long.
                    fallback: Tiling::sliced(capabilities),
                };
                tiling.multiply(encoder, problem, Some(&converted), epilogue)?
            }
        }
    }
    Ok(())
}
