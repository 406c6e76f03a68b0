//! Translates WGSL files to MSL and HLSL, as wgpu's Metal and DX12 back ends would. It reads their paths
//! from its input, one a line, and prints what naga refuses, and what is known to go wrong on DX12.

use std::collections::HashSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{
    AddressSpace, Binding, BuiltIn, EntryPoint, Expression, GlobalVariable, Module,
    ResourceBinding, ScalarKind, StorageAccess, TypeInner,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// In a workgroup of DX12 or Metal. wgpu refuses a kernel with more, as one of the tests has, before it is translated.
const MOST_THREADS: u32 = 1024;

#[derive(Parser)]
struct Args {
    /// Leave out the run-time checks, as the library does for its largest kernels.
    #[arg(long)]
    unchecked: bool,
    /// Keep the HLSL in this folder, as FILE.ENTRY_POINT.hlsl.
    #[arg(long)]
    hlsl: Option<PathBuf>,
}

struct Kernel<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    entry: &'a EntryPoint,
    is_checked: bool,
}

impl Kernel<'_> {
    /// Each buffer with a slot of its own. Both back ends number them densely.
    fn buffers(&self) -> impl Iterator<Item = (u8, ResourceBinding, &GlobalVariable)> {
        let globals = self.module.global_variables.iter();
        let bound = globals.filter_map(|(_, global)| Some((global.binding?, global)));
        (0..).zip(bound).map(|(slot, (binding, global))| (slot, binding, global))
    }

    fn msl(&self) -> Result<String> {
        let target = |(slot, binding, global): (u8, _, &GlobalVariable)| {
            let mutable = global.space.access().contains(StorageAccess::STORE);
            (binding, msl::BindTarget { buffer: Some(slot), mutable, ..Default::default() })
        };
        let resources = msl::EntryPointResources {
            resources: self.buffers().map(target).collect(),
            immediates_buffer: None,
            sizes_buffer: Some(self.buffers().count() as u8),
        };
        let policy = match self.is_checked {
            true => BoundsCheckPolicy::Restrict,
            false => BoundsCheckPolicy::Unchecked,
        };
        let options = msl::Options {
            // That of macOS 11, the first on Apple's own GPUs.
            lang_version: (2, 3),
            per_entry_point_map: [(self.entry.name.clone(), resources)].into(),
            fake_missing_bindings: false,
            bounds_check_policies: BoundsCheckPolicies {
                index: policy,
                buffer: policy,
                ..Default::default()
            },
            zero_initialize_workgroup_memory: self.is_custom(),
            force_loop_bounding: self.is_checked,
            emit_int_div_checks: self.is_checked,
            ..Default::default()
        };
        let entry_point = Some((self.entry.stage, self.entry.name.clone()));
        let pipeline = msl::PipelineOptions { entry_point, ..Default::default() };
        let (text, mut written) = msl::write_string(self.module, self.info, &options, &pipeline)?;
        written.entry_point_names.remove(0)?;
        Ok(text)
    }

    /// The name that the entry point has in HLSL, and the text.
    fn hlsl(&self) -> Result<(String, String)> {
        let register = |slot: u8| hlsl::BindTarget { register: slot.into(), ..Default::default() };
        let target = |(slot, binding, global): (u8, _, &GlobalVariable)| {
            // A uniform with a dynamic offset is a root descriptor, which DX12 does not bound.
            let restrict_indexing = global.space == AddressSpace::Uniform;
            (binding, hlsl::BindTarget { restrict_indexing, ..register(slot) })
        };
        let options = hlsl::Options {
            // FXC's. Later models differ only in built-in functions that no kernel calls.
            shader_model: hlsl::ShaderModel::V5_1,
            binding_map: self.buffers().map(target).collect(),
            fake_missing_bindings: false,
            special_constants_binding: Some(register(self.buffers().count() as u8)),
            zero_initialize_workgroup_memory: self.is_custom(),
            restrict_indexing: self.is_checked,
            force_loop_bounding: self.is_checked,
            ..Default::default()
        };
        let entry_point = Some((self.entry.stage, self.entry.name.clone()));
        let pipeline = hlsl::PipelineOptions { entry_point, ..Default::default() };
        let mut text = String::new();
        let mut written = hlsl::Writer::new(&mut text, &options, &pipeline).write(
            self.module,
            self.info,
            None,
        )?;
        // naga can write one of its helpers twice, and CI has no compiler of HLSL to notice.
        let mut seen = HashSet::new();
        let mut signatures =
            text.lines().filter(|line| !line.starts_with(' ') && line.ends_with(") {"));
        if let Some(repeated) = signatures.find(|&line| !seen.insert(line)) {
            return Err(format!("defined twice: {repeated}").into());
        }
        Ok((written.entry_point_names.remove(0)?, text))
    }

    /// Only a user's kernel has its workgroup memory zeroed for it.
    fn is_custom(&self) -> bool {
        !self.module.types.iter().any(|(_, own)| own.name.as_deref() == Some("Header"))
    }
}

/// What compiles for DX12, but gives wrong values there. `docs/drivers.md` has the reasons.
fn dx12_traps(module: &Module, info: &ModuleInfo) -> Vec<String> {
    let mut traps = Vec::new();
    for argument in module.functions.iter().flat_map(|(_, function)| &function.arguments) {
        let count = Some(Binding::BuiltIn(BuiltIn::NumWorkGroups));
        if let TypeInner::Struct { members, .. } = &module.types[argument.ty].inner
            && members.iter().any(|member| member.binding == count)
        {
            traps.push("a struct with num_workgroups is passed to a function".into());
        }
    }
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entry_points = module.entry_points.iter().enumerate();
    let entry_points = entry_points.map(|(at, entry)| (&entry.function, info.get_entry_point(at)));
    for (function, types) in functions.chain(entry_points) {
        for (_, expression) in function.expressions.iter() {
            if let Expression::Access { base, .. } = *expression
                && is_floats_in_registers(types[base].ty.inner_with(&module.types), module)
            {
                let name = function.name.as_deref().unwrap_or_default();
                traps.push(format!("{name} indexes a vector or a matrix of floats by a variable"));
            }
        }
    }
    traps
}

fn is_floats_in_registers(ty: &TypeInner, module: &Module) -> bool {
    match *ty {
        _ if matches!(ty.pointer_space(), Some(AddressSpace::Storage { .. })) => false,
        TypeInner::Pointer { base, .. } => {
            is_floats_in_registers(&module.types[base].inner, module)
        }
        TypeInner::Vector { scalar, .. }
        | TypeInner::Matrix { scalar, .. }
        | TypeInner::ValuePointer { scalar, .. } => scalar.kind == ScalarKind::Float,
        _ => false,
    }
}

fn translate(path: &Path, args: &Args) -> Result<()> {
    let source = std::fs::read_to_string(path)?;
    let module =
        &naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    let info = &Validator::new(ValidationFlags::all(), Capabilities::default())
        .validate(module)
        .map_err(|error| error.emit_to_string(&source))?;
    if let traps @ [_, ..] = &dx12_traps(module, info)[..] {
        return Err(format!("on DX12: {}", traps.join("; ")).into());
    }
    let fits = |entry: &&EntryPoint| entry.workgroup_size.iter().product::<u32>() <= MOST_THREADS;
    for entry in module.entry_points.iter().filter(fits) {
        let kernel = Kernel { module, info, entry, is_checked: !args.unchecked };
        kernel.msl().map_err(|error| format!("MSL: {error}"))?;
        let (name, hlsl) = kernel.hlsl().map_err(|error| format!("HLSL: {error}"))?;
        if let (Some(folder), Some(stem)) = (&args.hlsl, path.file_stem()) {
            std::fs::write(folder.join(format!("{}.{name}.hlsl", stem.display())), hlsl)?;
        }
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    let (args, mut status) = (Args::parse(), ExitCode::SUCCESS);
    for path in std::io::stdin().lines() {
        let path = path?;
        if let Err(error) = translate(path.as_ref(), &args) {
            println!("{path}: {error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
