//! What the fused kernels along rows share: a thread group for each row, and typed loads and stores.

use std::hash::Hash;

use smallvec::SmallVec;

use super::common::{Call, ThreadGroups};
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Array, Shader, Source, Strided, elements, params, vec4_aligned};
use crate::backend::{Input, Operand, Support};
use crate::ir::{DType, Layout};

/// Wider rows would need a reduction that spans workgroups.
const MAX_WIDTH: usize = 1 << 20;

/// One kernel along rows. Its fields are its compile-time choices.
pub(super) trait RowShader: Hash + Eq + Send + Sized + 'static {
    const NAME: &str;
    /// What its WGSL calls the inputs. Each float one gets the functions of `input.wgsl`.
    const INPUTS: &[&str];
    /// The text of its own `.wgsl` files.
    const WGSL: &[&str];
    const READS_VECTORS: bool = true;
    /// Whether it stores its first output through `output.wgsl`, or else declares it itself.
    const STORES_VECTORS: bool = true;
    /// Whether a thread loads several columns before it uses any.
    const BATCHES_LOADS: bool = true;

    /// Declares its choices as constants.
    fn constants(&self, source: Source) -> Source {
        source
    }

    /// Whether each four values that it stores are one aligned vector.
    fn is_output_aligned(width: usize) -> bool {
        width.is_multiple_of(4)
    }

    fn support(inputs: &[Operand]) -> Option<Support> {
        let width = inputs[0].layout.inner_size();
        // Halves share words, so a thread must store whole vectors of them.
        let writes = if Self::STORES_VECTORS && Self::is_output_aligned(width) {
            Support::HALVES
        } else {
            &[]
        };
        let support =
            Support { reads: Support::HALVES, writes, absorbs_casts: true, ..Support::PLAIN };
        (width <= MAX_WIDTH).then_some(support)
    }

    fn encode(self, encoder: &mut Encoder, call: Call) {
        self.encode_with(encoder, call, Options::default());
    }

    fn encode_with(self, encoder: &mut Encoder, call: Call, options: Options) {
        let ([rows, width], Options { eps, extra_workgroups }) = (shape(call), options);
        let multiprocessors = encoder.capabilities().multiprocessors;
        let thread_group = ThreadGroups::coarsened(rows, width, multiprocessors);
        let view =
            |own: &Input| Strided::new(own.layout.offset, own.layout.strides.iter().copied());
        let views = call.inputs.iter().map(view).collect();
        let params = Params { thread_group, rows, width, eps, zero: 0, extra_workgroups, views };
        let read = |own: &Input| (own.dtype, Self::READS_VECTORS && is_aligned(own.layout, width));
        let output = (call.targets[0].output.dtype, Self::is_output_aligned(width));
        let shader = Rows {
            kernel: self,
            items: if Self::BATCHES_LOADS { thread_group.batch(width) } else { 1 },
            inputs: call.inputs.iter().map(read).collect(),
            output: Self::STORES_VECTORS.then_some(output),
        };
        let buffers: SmallVec<[_; 4]> = call.inputs.iter().map(Input::gpu_buffer).collect();
        let workgroups = extra_workgroups + thread_group.workgroups(rows);
        encoder.dispatch(shader, &buffers, call.outputs, &params, workgroups);
    }
}

params! {
    struct Params {
        thread_group: ThreadGroups,
        rows: usize,
        width: usize,
        eps: f32,
        /// A zero that no compiler can fold.
        zero: u32,
        extra_workgroups: usize,
        /// For each input: its offset, its stride between rows, and its stride between columns.
        views: Array<Strided> [4],
    }
}

/// The parameters that only some kernels read.
#[derive(Default)]
pub(super) struct Options {
    pub eps: f32,
    /// Workgroups with another job, which come before those of the rows.
    pub extra_workgroups: usize,
}

/// The number of rows, and their width.
pub(super) fn shape(call: Call) -> [usize; 2] {
    [0, 1].map(|axis| call.inputs[0].layout.shape[axis])
}

#[derive(PartialEq, Eq, Hash)]
struct Rows<K> {
    kernel: K,
    /// The columns that a thread works on at once.
    items: usize,
    /// Each input's dtype, and whether it is read in vectors.
    inputs: SmallVec<[(DType, bool); 4]>,
    /// The same for the first output, if `output.wgsl` stores it.
    output: Option<(DType, bool)>,
}

impl<K: RowShader> Shader for Rows<K> {
    const NAME: &str = K::NAME;
    type Params = Params;

    fn source(&self) -> Source {
        let mut source = Source::new()
            .constant("ITEMS", self.items)
            .combine(DType::F32)
            .thread_groups()
            .include(include_str!("rows.wgsl"));
        let inputs = K::INPUTS.iter().zip(&self.inputs).enumerate();
        for (index, (name, &(dtype, is_aligned))) in inputs.filter(|(_, (_, own))| own.0.is_float())
        {
            let code = include_str!("input.wgsl")
                .replace("NAME", name)
                .replace("INDEX", &format!("{index}u"))
                .replace("DTYPE", &dtype.to_string())
                .replace("STORED", &elements::stored_type(dtype))
                .replace("ELEMENT", &elements::read(dtype, name, "address"));
            source = source.flag(&format!("{name}_is_aligned"), is_aligned).include(&code);
        }
        if let Some((dtype, is_aligned)) = self.output {
            let code = include_str!("output.wgsl").replace("DTYPE", &dtype.to_string());
            source = source.flag("STORES_VECTORS", is_aligned).include(&code);
        }
        K::WGSL.iter().fold(self.kernel.constants(source), |source, code| source.include(code))
    }
}

/// Whether it has rows of `width`, each vec4 of which is one vector in memory.
fn is_aligned(layout: &Layout, width: usize) -> bool {
    let between_rows = layout.strides.first().filter(|_| layout.shape[0] > 1);
    width.is_multiple_of(4)
        && (layout.shape[1], layout.strides[1]) == (width, 1)
        && vec4_aligned(layout.offset, between_rows)
}
