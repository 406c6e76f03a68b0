//! Attention's three passes.

use smallvec::SmallVec;

use super::{GpuPass, Memory, Params};
use crate::backend::Input;
use crate::backend::gpu::pipelines::Shader;
use crate::backend::gpu::source::{Source, wgsl};
use crate::ir::{Attention, AttentionPass};

/// As in `attention.wgsl`: the positions of a workgroup, those of a step, and the columns of a block.
const OWN: usize = 32;
const OTHERS: usize = 64;
/// The steps of one dispatch. Lavapipe cuts longer loops short, and a desktop's watchdog long kernels.
const STEPS_IN_SOFTWARE: usize = 64;
const STEPS: usize = 256;
/// A whole slab of products.
const UNROLL: usize = 8;

#[derive(PartialEq, Eq, Hash)]
struct Tiles {
    pass: AttentionPass,
    blocks: usize,
    has_mask: bool,
    unroll: usize,
}

impl Shader for Tiles {
    const NAME: &str = "attention";
    // Loads are clamped to their input and stores guarded by `address`. Each loop counts to a size,
    // and the divisors are sizes, none of which is 0.
    const UNCHECKED: bool = true;

    fn source(&self) -> Source {
        Source::new()
            .constant("BLOCKS", self.blocks)
            .constant("UNROLL", self.unroll)
            .constant("MASK", self.pass.mask_input())
            .flag("HAS_MASK", self.has_mask)
            .flag("IS_BACKWARD", self.pass != AttentionPass::Forward)
            .include(wgsl!("attention"))
            .include(match self.pass {
                AttentionPass::Forward => wgsl!("attention_forward"),
                AttentionPass::ToQueries => wgsl!("attention_to_queries"),
                AttentionPass::ToKeys => wgsl!("attention_to_keys"),
            })
    }
}

pub(super) fn encode(
    pass: &mut GpuPass,
    attention: Attention,
    inputs: &[Input],
    outputs: &[&Memory],
) {
    let shape = |input: usize| std::array::from_fn(|axis| inputs[input].layout.shape[axis]);
    let ([batches, heads, queries, key_size], [_, key_heads, keys, value_size]) =
        (shape(0), shape(2));
    let (group, mask) = (heads / key_heads, inputs.get(attention.pass.mask_input()));
    let is_software = pass.capabilities().is_software;
    let (tiles, steps) = match attention.pass {
        AttentionPass::ToKeys => (key_heads * keys.div_ceil(OWN), group * queries.div_ceil(OTHERS)),
        _ => (heads * queries.div_ceil(OWN), keys.div_ceil(OTHERS)),
    };
    let buffers: SmallVec<[_; 6]> = inputs.iter().map(Input::memory).collect();
    let at_once = if is_software { STEPS_IN_SOFTWARE } else { STEPS };
    for first in (0..steps).step_by(at_once) {
        let mut params = Params::default()
            .sizes([batches, heads, group, queries, keys, key_size / 4, value_size / 4])
            .sizes([attention.reach, first, steps.min(first + at_once)])
            .strides([mask.map_or(0, |mask| Attention::strides(mask.layout)[3])])
            .bits([attention.scale.to_f32().to_bits()]);
        for (index, Input { layout, .. }) in inputs.iter().enumerate() {
            let unit = if index == attention.pass.mask_input() { 1 } else { 4 };
            let strides = Attention::strides(layout).map(|stride| stride / unit as isize);
            params = params.sizes([layout.offset / unit]).strides(strides.into_iter().take(3));
        }
        let shader = Tiles {
            pass: attention.pass,
            blocks: key_size.max(value_size).div_ceil(OTHERS),
            has_mask: mask.is_some(),
            unroll: if is_software { 1 } else { UNROLL },
        };
        pass.dispatch(shader, &buffers, outputs, &params, batches * tiles);
    }
}
