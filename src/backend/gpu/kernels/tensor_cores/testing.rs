//! Tensor cores unlike the adapter's own, for the tests of kernels.

use crate::backend::gpu::runtime::{Adapter, MmaShape, TensorCores};

pub fn with_subgroups(cores: TensorCores, min_subgroup: usize, max_subgroup: usize) -> TensorCores {
    TensorCores { min_subgroup, max_subgroup, ..cores }
}

/// `shape` in plain WGSL, in a range of subgroups that is widened to hold the adapter's.
pub fn simulated(own: TensorCores, shape: MmaShape, [min, max]: [usize; 2]) -> TensorCores {
    let cores = TensorCores { shape, is_simulated: true, ..own };
    with_subgroups(cores, own.min_subgroup.min(min), own.max_subgroup.max(max))
}

/// What else can run on the adapter that has `own`: its fragments in a range of subgroups that is wider
/// than its real one, as RDNA's is; the other shapes that it lists; and Intel's two.
pub fn other_cores(own: TensorCores) -> Vec<TensorCores> {
    let min = own.min_subgroup.min(own.shape.m);
    let mut all = vec![with_subgroups(own, min, 2 * own.max_subgroup)];
    let listed = MmaShape::all_of(&pollster::block_on(Adapter::all())[0].0);
    let others = listed.into_iter().filter(|&shape| shape != own.shape);
    all.extend(others.map(|shape| TensorCores { shape, ..own }));
    all.push(simulated(own, MmaShape::f16(8, 16, 16), [16, 32]));
    all.push(simulated(own, MmaShape::f16(8, 8, 16), [8, 32]));
    all
}
