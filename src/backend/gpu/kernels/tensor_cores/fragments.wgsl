// Part of every kernel that uses tensor cores: square fragments with sides FRAGMENT, which a subgroup
// of SUBGROUP threads holds together.
//
// Fragments cannot be indexed, so values enter and leave them through workgroup memory. There they
// lie side by side in FRAGMENT long rows, each padded once against bank conflicts. Padding every
// fragment would cost too much: NVIDIA gives all the workgroups of a multiprocessor 48 KiB together.
enable f16;
enable wgpu_cooperative_matrix;
// naga cannot tell that a whole workgroup or subgroup takes a branch.
diagnostic(off, derivative_uniformity);

const FRAGMENT_VEC4S = FRAGMENT / 4u;
// In vec4s.
const ROW_PADDING = 2u;

// Orders a subgroup's use of its own part of workgroup memory. Where the driver may choose smaller
// subgroups, other threads than a fragment's holders read it, so all must take part.
fn sync_subgroup() {
    @if(EXACT_SUBGROUPS) {
        // Lavapipe runs a subgroup as one vector, and would take this for a barrier of the workgroup.
        @if(IN_LOCKSTEP) {} @else { subgroupBarrier(); }
    } @else {
        workgroupBarrier();
    }
}
