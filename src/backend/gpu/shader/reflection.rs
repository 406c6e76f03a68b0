//! Checking a user's WGSL, and reading its entry points and bindings from it. This needs no device.

use std::sync::Arc;

use wgpu::naga::valid::{Capabilities, FunctionInfo, ValidationFlags, Validator};
use wgpu::naga::{
    self, AddressSpace, ArraySize, GlobalVariable, Handle, Module, ScalarKind, ShaderStage,
    StorageAccess, TypeInner,
};

use crate::ir::{EntryPoint, MAX_PARAMS_BYTES, StorageArray, Uniform, Word};

/// The compute entry points of `source`, or a report that quotes it under the name `shader`.
pub(crate) fn entry_points(shader: &str, source: &str) -> Result<Vec<EntryPoint>, String> {
    let module = naga::front::wgsl::parse_str(source)
        .map_err(|error| error.emit_to_string_with_path(source, shader))?;
    // No optional capability: the shader must run on every adapter.
    let info = Validator::new(ValidationFlags::all(), Capabilities::default())
        .validate(&module)
        .map_err(|error| error.emit_to_string_with_path(source, shader))?;
    let reader = Reader { shader: shader.into(), source: source.into(), module: &module };
    if module.entry_points.iter().all(|entry| entry.stage != ShaderStage::Compute) {
        return Err("it has no @compute function".into());
    }
    (module.entry_points.iter().enumerate())
        .filter(|(_, entry)| entry.stage == ShaderStage::Compute)
        .map(|(index, entry)| reader.entry_point(entry, info.get_entry_point(index)))
        .collect()
}

struct Reader<'a> {
    shader: Arc<str>,
    source: Arc<str>,
    module: &'a Module,
}

impl Reader<'_> {
    fn entry_point(
        &self,
        entry: &naga::EntryPoint,
        uses: &FunctionInfo,
    ) -> Result<EntryPoint, String> {
        if entry.workgroup_size_overrides.is_some() {
            return Err(format!("the workgroup size of {} must not be an override", entry.name));
        }
        let mut found = EntryPoint {
            shader: self.shader.clone(),
            source: self.source.clone(),
            name: entry.name.clone(),
            workgroup_size: entry.workgroup_size.map(|size| size as usize),
            inputs: Vec::new(),
            outputs: Vec::new(),
            uniform_binding: None,
            uniforms: Vec::new(),
        };
        for (handle, variable) in self.module.global_variables.iter() {
            if !uses[handle].is_empty() {
                self.bind(variable, &mut found).map_err(|reason| self.report(handle, reason))?;
            }
        }
        Ok(found)
    }

    fn bind(&self, variable: &GlobalVariable, entry: &mut EntryPoint) -> Result<(), &'static str> {
        let Some(naga::ResourceBinding { group, binding }) = variable.binding else {
            return Ok(());
        };
        let name = variable.name.clone().unwrap_or_default();
        match variable.space {
            _ if group != 0 => return Err("must be in @group(0)"),
            AddressSpace::Storage { access } => {
                let (word, stride) = self.elements(variable.ty).ok_or(
                    "must be an array with no fixed size, of f32, i32, u32, their vec2 or vec4, or atomics",
                )?;
                let is_output = access.contains(StorageAccess::STORE);
                let arrays = if is_output { &mut entry.outputs } else { &mut entry.inputs };
                arrays.push(StorageArray { name, binding, word, stride });
            }
            AddressSpace::Uniform if entry.uniform_binding.is_some() => {
                return Err("is a second uniform; put them in one struct");
            }
            AddressSpace::Uniform => {
                entry.uniform_binding = Some(binding);
                entry.uniforms = self
                    .uniforms(name, variable.ty)
                    .ok_or("must be an f32, an i32, a u32, or a struct of them of at most 8 KiB")?;
            }
            _ => return Err("must be a storage or a uniform buffer"),
        }
        Ok(())
    }

    fn elements(&self, array: Handle<naga::Type>) -> Option<(Word, usize)> {
        let types = &self.module.types;
        let TypeInner::Array { base, size: ArraySize::Dynamic, stride } = types[array].inner else {
            return None;
        };
        match types[base].inner {
            TypeInner::Vector { size: naga::VectorSize::Tri, .. } => None,
            TypeInner::Scalar(scalar)
            | TypeInner::Atomic(scalar)
            | TypeInner::Vector { scalar, .. } => Some((word(scalar)?, stride as usize)),
            _ => None,
        }
    }

    fn uniforms(&self, name: String, ty: Handle<naga::Type>) -> Option<Vec<Uniform>> {
        let uniform = |name, ty: Handle<naga::Type>, offset: u32| {
            let TypeInner::Scalar(scalar) = self.module.types[ty].inner else { return None };
            Some(Uniform { name, word: word(scalar)?, place: offset as usize / 4 })
        };
        match &self.module.types[ty].inner {
            TypeInner::Struct { members, span } if *span as usize <= MAX_PARAMS_BYTES => {
                members.iter().map(|own| uniform(own.name.clone()?, own.ty, own.offset)).collect()
            }
            _ => Some(vec![uniform(name, ty, 0)?]),
        }
    }

    fn report(&self, variable: Handle<GlobalVariable>, reason: &str) -> String {
        let variables = &self.module.global_variables;
        let name = variables[variable].name.as_deref().unwrap_or_default();
        let at = variables.get_span(variable).location(&self.source);
        format!("{}:{}:{}: `{name}` {reason}", self.shader, at.line_number, at.line_position)
    }
}

fn word(scalar: naga::Scalar) -> Option<Word> {
    match (scalar.kind, scalar.width) {
        (ScalarKind::Float, 4) => Some(Word::F32),
        (ScalarKind::Sint, 4) => Some(Word::I32),
        (ScalarKind::Uint, 4) => Some(Word::U32),
        _ => None,
    }
}
