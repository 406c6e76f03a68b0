//! What each kind of matmul on tensor cores must pass before its first use.

use bytemuck::cast_slice;
use half::bf16;
use half::vec::HalfFloatVecExt;

use super::problem::Problem;
use super::strided::StridedLoader;
use super::tensor_core::TensorCoreTiling;
use super::tiled::Tiling;
use crate::backend::gpu::kernels::common::Epilogue;
use crate::backend::gpu::kernels::tensor_cores;
use crate::backend::gpu::runtime::{Capabilities, Encoder};
use crate::ir::{Layout, Program};
use crate::{DType, Result};

impl TensorCoreTiling {
    /// What `choose` gives, if that passes its self-test. Fragments of f16 stand in for those of bf16.
    pub fn tested(
        encoder: &mut Encoder,
        choose: impl Fn(&Capabilities) -> Option<Self>,
    ) -> Result<Option<Self>> {
        let mut capabilities = *encoder.capabilities();
        while let Some(tiling) = choose(&capabilities) {
            if tiling.passes_self_test(encoder)? {
                return Ok(Some(tiling));
            }
            let is_bf16 = tiling.cores.shape.operand == DType::BF16;
            capabilities.tensor_cores = capabilities.tensor_cores.filter(|_| is_bf16);
            capabilities.has_bf16_fragments = false;
        }
        Ok(None)
    }

    pub fn passes_self_test(self, encoder: &mut Encoder) -> Result<bool> {
        let work = match self.cores.shape.operand {
            DType::BF16 => "matmuls in bf16",
            _ if self.is_split => "matmuls in f32",
            _ => "matmuls in f16",
        };
        let agrees = |encoder: &mut Encoder| self.agrees_with_the_plain_route(encoder);
        tensor_cores::passes_self_test(encoder, work, agrees)
    }

    /// On whole numbers, which both multiply exactly, in a shape with edges on every side.
    fn agrees_with_the_plain_route(self, encoder: &mut Encoder) -> Result<bool> {
        let is_bf16 = self.cores.shape.operand == DType::BF16;
        // bf16 is read in place, and its rows are aligned, as those of most models are.
        let (dtype, excess) = if is_bf16 { (DType::BF16, 8) } else { (DType::F32, 4) };
        let (m, k, n) =
            (self.tile()[0] + 5, 4 * self.cores.shape.k + excess, self.tile()[1] + 3 * excess);
        let most = if self.is_split { 4099 } else { 31 };
        let whole_numbers =
            |count, most| Vec::from_iter((0..count).map(|i| (1 + i * i % most) as f32));
        let (mut a, mut b) = (whole_numbers(m * k, most), whole_numbers(k * n, 7));
        if self.is_split {
            // This amax is multiplied only by zeros, and makes the rest of its row subnormal halves.
            a[0] = 2f32.powi(31);
            b[..n].fill(0.0);
        }
        let values = [a, b].concat();
        let halves = Vec::<bf16>::from_f32_slice(&values);
        let buffer = encoder.stream().upload(if is_bf16 {
            cast_slice(&halves)
        } else {
            cast_slice(&values)
        })?;
        let layouts = [Layout::dense(&[m, k]), Layout { offset: m * k, ..Layout::dense(&[k, n]) }];
        let [a, b] = StridedLoader::pair(layouts.each_ref().map(|layout| (&buffer, layout, dtype)));
        let problem = Problem::new([&a, &b], layouts.each_ref());

        let outputs = [encoder.allocate(4 * m * n)?, encoder.allocate(4 * m * n)?];
        let plain = Epilogue { program: &Program::result(DType::F32), inputs: &[], outputs: &[] };
        self.encode(encoder, &problem, Epilogue { outputs: &[&outputs[0]], ..plain })?;
        let tiled = Tiling::LARGE.not_unrolled();
        tiled.encode(encoder, &problem, Epilogue { outputs: &[&outputs[1]], ..plain })?;
        Ok(encoder.read_floats(&outputs[0], m * n)? == encoder.read_floats(&outputs[1], m * n)?)
    }
}
