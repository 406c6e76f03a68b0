//! Which kernels the GPU has, and their dispatches. A family's folder has its launchers and their WGSL.

mod amax;
mod attention;
mod common;
mod conv;
mod ctc;
mod custom;
mod elementwise;
mod fft;
mod gemm;
mod grid_sample;
mod index;
mod linalg;
mod norm;
mod pool;
mod projections;
mod random;
mod recurrence;
mod reduce;
mod rows;
mod scan;
mod softmax;
mod sort;
mod statistics;
mod tensor_cores;
#[cfg(test)]
pub(super) mod testing;
mod work;

use smallvec::SmallVec;

use self::common::{Accumulation, Call, Epilogue};
use self::gemm::Matmul;
use self::rows::RowShader;
use super::runtime::{Capabilities, Encoder, gpu_buffer};
use crate::Result;
use crate::backend::{Input, Operand, Support, Target};
use crate::ir::{Kernel, RowKernel};

pub(super) fn support(
    kernel: &Kernel,
    inputs: &[Operand],
    capabilities: &Capabilities,
) -> Option<Support> {
    match *kernel {
        Kernel::Matmul { precision, .. } => Some(gemm::support(precision, inputs, capabilities)),
        Kernel::MatmulPair(_) => None,
        Kernel::Fold { .. } => Some(index::FOLD_SUPPORT),
        Kernel::Amax => Some(amax::SUPPORT),
        Kernel::Attention(ref attention) => attention::support(attention, inputs, capabilities),
        Kernel::Rows(kernel) => match kernel {
            RowKernel::Softmax => softmax::Softmax::support(inputs),
            RowKernel::SoftmaxBackward => softmax::SoftmaxBackward::support(inputs),
            RowKernel::CrossEntropy => softmax::CrossEntropy::support(inputs),
            RowKernel::CrossEntropyBackward => softmax::CrossEntropyBackward::support(inputs),
            RowKernel::Norm { .. } => norm::Forward::support(inputs),
            RowKernel::NormBackward(_) => norm::Backward::support(inputs),
        },
        Kernel::Map(_) | Kernel::Reduce { .. } | Kernel::Scan { .. } => Some(Support::PLAIN),
        Kernel::Scatter { axis, .. } => Some(index::scatter_support(axis, inputs[0].layout)),
        Kernel::Place { .. } | Kernel::Update(_) => Some(Support::PLAIN),
        Kernel::Sort(_) | Kernel::Random(_) | Kernel::Custom { .. } => Some(Support::PLAIN),
        Kernel::Conv { ref conv, .. } => conv::support(conv, inputs, capabilities),
        Kernel::Pool { ref pool, .. } => pool::support(pool, inputs, capabilities),
        Kernel::Projections { ref projections, .. } => projections::support(projections, inputs),
        Kernel::Statistics(_) => Some(statistics::SUPPORT),
        Kernel::Recurrence { .. } => Some(recurrence::SUPPORT),
        Kernel::Linalg(kernel) => linalg::support(kernel, inputs, capabilities),
        Kernel::Fft(fft) => fft::support(fft, capabilities),
        Kernel::KthValue => sort::kth_value::support(inputs),
        Kernel::Bincount => Some(Support::PLAIN),
        Kernel::GridSample(sampling, pass) => {
            grid_sample::support(sampling, pass, inputs, capabilities)
        }
        Kernel::Ctc { .. } => ctc::support(inputs, capabilities),
    }
}

/// For a kernel that [`support`] has accepted.
pub(super) fn encode(
    encoder: &mut Encoder,
    kernel: &Kernel,
    inputs: &[Input],
    targets: &[Target],
) -> Result<()> {
    let outputs: SmallVec<[_; 4]> = targets.iter().map(|own| gpu_buffer(&own.buffer)).collect();
    let (outputs, output, dtype) = (&outputs[..], outputs[0], targets[0].output.dtype);
    let call = Call { inputs, targets, outputs };
    encoder.work = work::estimate(kernel, inputs, targets, encoder.capabilities());
    match *kernel {
        Kernel::Map(ref program) => elementwise::encode(encoder, program, call),
        Kernel::Reduce { reduction, ref terms, epilogue: ref program } => {
            let (own, inputs) = inputs.split_at(terms.input_count);
            let (reducer, dtype) = (reduction.reducer, terms.instructions[terms.outputs[0]].dtype);
            let accumulation = Accumulation::new(reducer, dtype, reducer.accumulator(dtype))
                .with_moment(reduction.moment);
            let epilogue = Epilogue { program, inputs, outputs };
            let runs = targets[0].output.count();
            reduce::encode(encoder, accumulation, (reduction, runs), (terms, own), epilogue)?
        }
        Kernel::Matmul { .. } => gemm::encode(encoder, Matmul::new(kernel, inputs, outputs))?,
        Kernel::MatmulPair(_) => {
            let halves = kernel.halves(inputs, outputs).expect("it is a pair");
            gemm::encode_pair(encoder, halves.map(|own| Matmul::new(own.0, own.1, own.2)))?
        }
        Kernel::Place { ref windows } => {
            index::place(encoder, windows, inputs, output, targets[0].output.count())
        }
        Kernel::Update(ref destination) => index::update(encoder, destination, call),
        Kernel::Fold { axis, spacing } => index::fold(encoder, axis, spacing, call),
        Kernel::Scatter { reducer, axis, ref terms, epilogue: ref program } => {
            let (own, inputs) = inputs.split_at(2 + terms.input_count);
            let rows = own[0].layout.count() / own[0].layout.shape[axis];
            let along = (reducer, axis, targets[0].output.count() / rows);
            index::scatter(encoder, along, (terms, own), Epilogue { program, inputs, outputs })?
        }
        Kernel::Scan { reducer, axis } => {
            let accumulation = Accumulation::new(reducer, dtype, dtype);
            scan::encode(encoder, accumulation, axis, inputs[0].view(), output)?
        }
        Kernel::Sort(order) => sort::encode(encoder, order, call)?,
        Kernel::Random(distribution) => random::encode(encoder, distribution, call),
        Kernel::Attention(attention) => attention::encode(encoder, attention, call)?,
        Kernel::Linalg(kernel) => linalg::encode(encoder, kernel, call),
        Kernel::Fft(fft) => fft::encode(encoder, fft, call),
        Kernel::KthValue => sort::kth_value::encode(encoder, call),
        Kernel::Bincount => index::bincount(encoder, call),
        Kernel::Ctc { is_backward } => ctc::encode(encoder, is_backward, call),
        Kernel::GridSample(sampling, pass) => grid_sample::encode(encoder, sampling, pass, call)?,
        Kernel::Amax => amax::encode(encoder, inputs, output),
        Kernel::Rows(kernel) => match kernel {
            RowKernel::Softmax => softmax::Softmax.encode(encoder, call),
            RowKernel::SoftmaxBackward => softmax::SoftmaxBackward.encode(encoder, call),
            RowKernel::CrossEntropy => softmax::CrossEntropy.encode(encoder, call),
            RowKernel::CrossEntropyBackward => softmax::CrossEntropyBackward.encode(encoder, call),
            RowKernel::Norm { norm, eps } => norm::forward(encoder, norm, eps, call),
            RowKernel::NormBackward(norm) => norm::backward(encoder, norm, call)?,
        },
        Kernel::Custom { ref entry, workgroups } => {
            custom::encode(encoder, entry, workgroups, call)?
        }
        Kernel::Conv { ref conv, precision, epilogue: ref program } => {
            let epilogue = Epilogue { program, inputs: &inputs[2..], outputs };
            conv::encode(encoder, (conv, precision), [&inputs[0], &inputs[1]], epilogue)?
        }
        Kernel::Pool { ref pool, is_backward, epilogue: ref program } => {
            let (operands, inputs) = inputs.split_at(inputs.len() - program.input_count);
            pool::encode(
                encoder,
                (pool, is_backward),
                operands,
                Epilogue { program, inputs, outputs },
            )?
        }
        Kernel::Projections { ref projections, epilogue: ref program } => {
            let (operands, inputs) = inputs.split_at(projections.operands());
            projections::encode(
                encoder,
                projections,
                operands,
                Epilogue { program, inputs, outputs },
            )?
        }
        Kernel::Statistics(statistics) => statistics::encode(encoder, statistics, call)?,
        Kernel::Recurrence { recurrence, precision } => {
            recurrence::encode(encoder, recurrence, precision, call)?
        }
    }
    Ok(())
}
