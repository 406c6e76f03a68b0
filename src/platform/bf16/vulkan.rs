//! Cooperative matrices of bf16, which `VK_KHR_shader_bfloat16` has and wgpu lacks. We open the device with
//! that extension ourselves, and retype the f16 fragments in naga's SPIR-V. A fragment may be loaded through
//! a pointer to any type, so nothing else changes.

use std::ffi::{CStr, c_void};

use ash::{khr, vk};
use wgpu::hal::vulkan;
use wgpu::naga::back::{pipeline_constants, spv};
use wgpu::naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::naga::{Module, ResourceBinding};

const EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
/// The number of both its structure of features and its type of component.
const ENUMERANT: i32 = 1_000_141_000;
const ENTRY_POINT: &str = "main";

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`, which is newer than `ash`.
#[repr(C)]
struct Features {
    structure_type: vk::StructureType,
    next: *mut c_void,
    has_type: vk::Bool32,
    has_dot_product: vk::Bool32,
    has_cooperative_matrix: vk::Bool32,
}

// SAFETY: it has the layout of that structure, which the specification lets extend this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}

impl Features {
    fn new(are_set: bool) -> Self {
        Self {
            structure_type: vk::StructureType::from_raw(ENUMERANT),
            next: std::ptr::null_mut(),
            has_type: are_set.into(),
            has_dot_product: vk::FALSE,
            has_cooperative_matrix: are_set.into(),
        }
    }
}

/// A device that multiplies bf16 fragments with this m, n and k, if `adapter` can give one. The descriptor
/// asks for cooperative matrices.
pub fn open(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor,
    shape: [usize; 3],
) -> Option<(wgpu::Device, wgpu::Queue)> {
    // SAFETY: nothing is destroyed through the guard.
    let raw = unsafe { adapter.as_hal::<vulkan::Api>() }.filter(|raw| multiplies(raw, shape))?;
    let required_features = descriptor.required_features | wgpu::Features::PASSTHROUGH_SHADERS;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..descriptor.clone() };
    let features = &mut Features::new(true);
    let add = Box::new(move |arguments: vulkan::CreateDeviceCallbackArgs<'_, '_, '_>| {
        arguments.extensions.push(EXTENSION);
        features.next = arguments.create_info.p_next.cast_mut();
        arguments.create_info.p_next = std::ptr::from_ref(features).cast();
    });
    // SAFETY: the callback only adds what the adapter has, by a structure that outlives the call. The device is
    // then given to the adapter that opened it, with the features that it was opened with.
    unsafe {
        let wgpu::DeviceDescriptor { required_limits, memory_hints, .. } = &descriptor;
        let opened =
            raw.open_with_callback(required_features, required_limits, memory_hints, Some(add));
        adapter.create_device_from_hal(opened.ok()?, &descriptor).ok()
    }
}

/// For an adapter with cooperative matrices.
fn multiplies(adapter: &vulkan::Adapter, shape: [usize; 3]) -> bool {
    let (shared, physical) = (adapter.shared_instance(), adapter.raw_physical_device());
    let capabilities = adapter.physical_device_capabilities();
    if capabilities.properties().api_version.min(shared.instance_api_version())
        < vk::API_VERSION_1_2
        || !capabilities.supports_extension(EXTENSION)
    {
        return false;
    }
    let (mut features, instance) = (Features::new(false), shared.raw_instance());
    let matrices = khr::cooperative_matrix::Instance::new(shared.entry(), instance);
    // SAFETY: the adapter keeps its instance alive, and has the extensions that these calls ask about.
    let listed = unsafe {
        let all = &mut vk::PhysicalDeviceFeatures2::default().push_next(&mut features);
        instance.get_physical_device_features2(physical, all);
        matrices.get_physical_device_cooperative_matrix_properties(physical)
    };
    let (bf16, f32) = (vk::ComponentTypeKHR::from_raw(ENUMERANT), vk::ComponentTypeKHR::FLOAT32);
    let is_it = |own: &vk::CooperativeMatrixPropertiesKHR| {
        [own.m_size, own.n_size, own.k_size].map(|size| size as usize) == shape
            && [own.a_type, own.b_type, own.c_type, own.result_type] == [bf16, bf16, f32, f32]
            && own.scope == vk::ScopeKHR::SUBGROUP
    };
    [features.has_type, features.has_cooperative_matrix] == [vk::TRUE; 2]
        && listed.iter().flatten().any(is_it)
}

/// Compiles `module` as wgpu would for a layout with these `bindings`, but with fragments of bf16.
///
/// # Safety
///
/// The device must be from [`open`], and the module must use no other bindings. If it `is_unchecked`, it must
/// keep the promises of [`wgpu::Device::create_shader_module_trusted`].
pub unsafe fn create_module(
    device: &wgpu::Device,
    label: Option<&str>,
    module: &Module,
    bindings: &[u32],
    is_unchecked: bool,
) -> wgpu::ShaderModule {
    let words = retyped(&to_spirv(module, bindings, is_unchecked));
    let workgroup_size = module.entry_points[0].workgroup_size.into();
    let entry_point =
        wgpu::PassthroughShaderEntryPoint { name: ENTRY_POINT.into(), workgroup_size };
    let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
        label,
        entry_points: vec![entry_point].into(),
        spirv: Some(words.into()),
        ..Default::default()
    };
    // SAFETY: naga has validated the module, and the caller promises the rest.
    unsafe { device.create_shader_module_passthrough(descriptor) }
}

fn to_spirv(module: &Module, bindings: &[u32], is_unchecked: bool) -> Vec<u32> {
    const VALID: &str = "our own WGSL is valid";
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).expect(VALID);
    let stage = Some((module.entry_points[0].stage, ENTRY_POINT));
    let (module, info) =
        pipeline_constants::process_overrides(module, &info, stage, &Default::default())
            .expect(VALID);
    // wgpu numbers a layout's bindings afresh, in their order.
    let renumbered = |(&own, binding)| {
        let info = spv::BindingInfo { descriptor_set: 0, binding, ..Default::default() };
        (ResourceBinding { group: 0, binding: own }, info)
    };
    let policy =
        if is_unchecked { BoundsCheckPolicy::Unchecked } else { BoundsCheckPolicy::Restrict };
    let options = spv::Options {
        lang_version: (1, 5),
        flags: spv::WriterFlags::empty(),
        fake_missing_bindings: false,
        binding_map: bindings.iter().zip(0..).map(renumbered).collect(),
        bounds_check_policies: BoundsCheckPolicies {
            index: policy,
            buffer: policy,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: !is_unchecked,
        emit_int_div_checks: !is_unchecked,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    spv::write_vec(&module, &info, &options, None).expect(VALID)
}

/// Declares bf16 beside f16, and makes it the component of the cooperative matrices that had that one.
fn retyped(spirv: &[u32]) -> Vec<u32> {
    const HEADER_WORDS: usize = 5;
    const ID_BOUND: usize = 3;
    const OP_EXTENSION: u32 = 10;
    const OP_CAPABILITY: u32 = 17;
    const OP_TYPE_FLOAT: u32 = 22;
    const OP_TYPE_COOPERATIVE_MATRIX: u32 = 4456;
    /// `BFloat16TypeKHR` and `BFloat16CooperativeMatrixKHR`.
    const CAPABILITIES: [u32; 2] = [5116, 5118];
    const BF16_ENCODING: u32 = 0;
    let name: [u32; 5] = bytemuck::cast(*b"SPV_KHR_bfloat16\0\0\0\0");

    let (header, mut rest) = spirv.split_at(HEADER_WORDS);
    let (mut words, bf16) = (header.to_vec(), header[ID_BOUND]);
    words[ID_BOUND] += 1;
    let mut emit = |opcode: u32, operands: &[u32]| {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(operands);
    };
    let (mut f16, mut previous) = (None, OP_CAPABILITY);
    while let [first, ..] = *rest {
        let (opcode, operands) = (first & 0xffff, &rest[1..first as usize >> 16]);
        // The capabilities come first, and then the extensions.
        if previous == OP_CAPABILITY && opcode != OP_CAPABILITY {
            CAPABILITIES.into_iter().for_each(|own| emit(OP_CAPABILITY, &[own]));
            emit(OP_EXTENSION, &name);
        }
        match (opcode, operands) {
            (OP_TYPE_FLOAT, &[id, 16]) => {
                emit(opcode, operands);
                emit(opcode, &[bf16, 16, BF16_ENCODING]);
                f16 = Some(id);
            }
            (OP_TYPE_COOPERATIVE_MATRIX, &[id, component, ref shape @ ..])
                if Some(component) == f16 =>
            {
                emit(opcode, &[&[id, bf16], shape].concat())
            }
            _ => emit(opcode, operands),
        }
        (previous, rest) = (opcode, &rest[1 + operands.len()..]);
    }
    words
}
