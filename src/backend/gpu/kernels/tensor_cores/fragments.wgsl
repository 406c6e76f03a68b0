// Part of every kernel that uses tensor cores. A subgroup holds a fragment together: FRAGMENT_M ×
// FRAGMENT_K of A, FRAGMENT_K × FRAGMENT_N of B, or FRAGMENT_M × FRAGMENT_N of C. BLOCK is the longest of
// those sides.
//
// Unless EXACT_SUBGROUPS, the driver may choose subgroups smaller than SUBGROUP. A workgroup then has
// spare ones, which only help to move values. So the bits are the same whichever size it chooses.
//
// Fragments cannot be indexed, so values enter and leave them through workgroup memory. There they
// lie side by side in a few long rows, each padded once against bank conflicts. Padding every
// fragment would cost too much: NVIDIA gives all the workgroups of a multiprocessor 48 KiB together.
enable f16;
enable wgpu_cooperative_matrix;
// naga cannot tell that a whole workgroup or subgroup takes a branch.
diagnostic(off, derivative_uniformity);

// In vec4s.
const ROW_PADDING = 2u;

// Orders a subgroup's use of its own part of workgroup memory, with the help of `naga_patches.rs`.
fn sync_subgroup() {
    // Lavapipe runs a subgroup as one vector, and would take this for a barrier of the workgroup.
    @if(IN_LOCKSTEP) {} @else { subgroupBarrier(); }
}
