//! Finding the value of one rank without sorting its row, as for a median.

use super::keys::{Keys, Params, source};
use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source};
use crate::backend::{Operand, Support};
use crate::ir::DType;

/// A shorter row would leave most of its workgroup idle, and a longer one would pass lavapipe's loop limit.
const SIZES: std::ops::RangeInclusive<usize> = 129..=1 << 20;
/// One workgroup searches a row. A sort has many, and so is quicker for a row this many times as long as there are rows.
const MAX_SIZE_A_ROW: usize = 1 << 15;
/// Each rank takes a search of its own, and one sort serves them all.
const MAX_RANKS: usize = 6;

pub fn support(inputs: &[Operand]) -> Option<Support> {
    let (size, ranks) = (inputs[0].layout.inner_size(), inputs[1].layout.inner_size());
    let suits = SIZES.contains(&size) && size <= inputs[0].layout.count() / size * MAX_SIZE_A_ROW;
    (suits && ranks <= MAX_RANKS && inputs[0].dtype != DType::I64).then_some(Support::PLAIN)
}

#[derive(PartialEq, Eq, Hash)]
struct KthValue {
    dtype: DType,
}

impl Shader for KthValue {
    const NAME: &str = "kthvalue";
    type Params = Params;

    fn source(&self) -> Source {
        source(self.dtype, include_str!("kth_value.wgsl"))
    }
}

/// The ranks are dense, from the start of their buffer.
pub fn encode(encoder: &mut Encoder, call: Call) {
    let [values, ranks] = call.inputs else { unreachable!("it has two inputs") };
    let keys = Keys { view: values.view(), dtype: values.dtype, inverts: false };
    let (inputs, params) =
        ([keys.view.0, ranks.gpu_buffer()], keys.params(ranks.layout.inner_size()));
    encoder.dispatch(
        KthValue { dtype: keys.dtype },
        &inputs,
        call.outputs,
        &params,
        ranks.layout.count(),
    );
}
