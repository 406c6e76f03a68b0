//! What the kernels on tensor cores cannot say in naga's WGSL, but can in its IR.
//!
//! - The parser knows only the names of square fragments. So others are parsed as square, and resized.
//! - `subgroupBarrier` orders no memory that Vulkan knows, and the kernels need it to order a workgroup's.

use wgpu::naga::{
    self, Barrier, CooperativeRole, CooperativeSize, Expression, Module, Statement, TypeInner,
};

use super::hardware::NVIDIA;

/// Each type's name, columns and rows.
const NON_SQUARE: [(&str, CooperativeSize, CooperativeSize); 2] = [
    ("coop_mat16x8", CooperativeSize::Sixteen, CooperativeSize::Eight),
    ("coop_mat8x16", CooperativeSize::Eight, CooperativeSize::Sixteen),
];

/// The module of our own `wgsl`, or `None` if wgpu can take that as it is.
///
/// A shader has one type for each role, which it declares as `FragmentA`, `FragmentB` and `FragmentC`.
pub fn patched(wgsl: &str, vendor: u32) -> Option<Module> {
    // NVIDIA's driver is right without that order, and the kernels were tuned there without it.
    let needs_order = vendor != NVIDIA && wgsl.contains("subgroupBarrier");
    if !needs_order && !wants_bf16(wgsl) && !NON_SQUARE.iter().any(|(name, ..)| wgsl.contains(name))
    {
        return None;
    }
    let square =
        NON_SQUARE.iter().fold(wgsl.to_owned(), |text, own| text.replace(own.0, "coop_mat8x8"));
    let mut module = naga::front::wgsl::parse_str(&square).expect("our own WGSL is well formed");
    for role in [CooperativeRole::A, CooperativeRole::B, CooperativeRole::C] {
        for (name, columns, rows) in NON_SQUARE {
            if wgsl.contains(&format!("alias Fragment{role:?} = {name}<")) {
                resize(&mut module, role, (columns, rows));
            }
        }
    }
    // The only one is in `sync_subgroup`, outside any branch.
    for statement in module.functions.iter_mut().flat_map(|(_, own)| own.body.iter_mut()) {
        if let Statement::ControlBarrier(barrier @ Barrier::SUB_GROUP) = statement {
            *barrier |= Barrier::WORK_GROUP;
        }
    }
    Some(module)
}

/// Not even naga's IR has bf16, so such a module goes on to `platform/bf16`.
pub fn wants_bf16(wgsl: &str) -> bool {
    wgsl.contains("const BF16_FRAGMENTS = true;")
}

/// Only types and loads name a size. All else takes it from them.
fn resize(module: &mut Module, wanted: CooperativeRole, size: (CooperativeSize, CooperativeSize)) {
    for (handle, mut ty) in Vec::from_iter(module.types.iter().map(|(at, ty)| (at, ty.clone()))) {
        if let TypeInner::CooperativeMatrix { columns, rows, role, .. } = &mut ty.inner
            && *role == wanted
        {
            (*columns, *rows) = size;
            module.types.replace(handle, ty);
        }
    }
    let functions = module.functions.iter_mut().map(|(_, function)| function);
    let entry_points = module.entry_points.iter_mut().map(|entry| &mut entry.function);
    for (_, expression) in functions.chain(entry_points).flat_map(|own| own.expressions.iter_mut())
    {
        if let Expression::CooperativeLoad { columns, rows, role, .. } = expression
            && *role == wanted
        {
            (*columns, *rows) = size;
        }
    }
}
