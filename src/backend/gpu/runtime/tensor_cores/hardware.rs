//! Which adapters really have tensor cores.
//!
//! Some drivers list cooperative matrices and emulate them, which is slower than our plain kernels.
//! Timing both would let the route, and so the bits, differ between runs. So only known hardware counts.

use std::ops::Range;

use wgpu::AdapterInfo;

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
pub const NVIDIA: u32 = 0x10de;

/// The PCI ids of TU117 and TU116, the Turing chips without them, as in the GTX 16 series.
const NVIDIA_WITHOUT: [Range<u32>; 2] = [0x1f80..0x2000, 0x2180..0x2200];
/// The PCI ids of AMD's cards from RDNA 3 on, and of its integrated RDNA 3 and 3.5.
const AMD_DISCRETE: Range<u32> = 0x7440..0x8000;
const AMD_INTEGRATED: [u32; 8] = [0x1114, 0x150e, 0x1586, 0x15bf, 0x15c8, 0x1900, 0x1901, 0x1902];

/// For an adapter that lists cooperative matrices.
pub fn has_tensor_cores(info: &AdapterInfo) -> bool {
    let id = &info.device;
    match info.vendor {
        NVIDIA => !NVIDIA_WITHOUT.iter().any(|ids| ids.contains(id)),
        // Mesa's driver lists them only from RDNA 3 on. AMD's own list them on older cards too.
        AMD => info.driver == "radv" || AMD_DISCRETE.contains(id) || AMD_INTEGRATED.contains(id),
        // Xe2 and later, which dropped subgroups of 8. Mesa emulates them on most earlier chips, and
        // llama.cpp found even the Arc A770's real ones no quicker than plain code.
        INTEL => info.subgroup_min_size >= 16,
        _ => false,
    }
}

/// Half a subgroup's registers, in f32. Intel's has 8 KiB, and NVIDIA's and AMD's at least 32. NVIDIA's compiler
/// fits an eighth more.
pub fn max_sums(info: &AdapterInfo) -> usize {
    match info.vendor {
        INTEL => 1 << 10,
        NVIDIA => 9 << 9,
        _ => 1 << 12,
    }
}

#[cfg(test)]
mod tests {
    use wgpu::DeviceType::{Cpu, DiscreteGpu as Discrete, IntegratedGpu as Integrated};

    use super::*;

    #[test]
    fn real_adapters_are_told_from_those_that_emulate() {
        const ADRENALIN: &str = "AMD proprietary driver";
        const AMDVLK: &str = "AMD open-source driver";
        const ANV: &str = "Intel open-source Mesa driver";
        let adapters = [
            ("H200", Discrete, NVIDIA, 0x2335, "NVIDIA", 32, true),
            ("RTX 2060", Discrete, NVIDIA, 0x1f08, "NVIDIA", 32, true),
            ("RTX 3090", Discrete, NVIDIA, 0x2204, "NVK", 32, true),
            ("GTX 1650", Discrete, NVIDIA, 0x1f82, "NVK", 32, false),
            ("GTX 1660 Ti", Discrete, NVIDIA, 0x2182, "NVIDIA", 32, false),
            ("RX 580", Discrete, AMD, 0x67df, ADRENALIN, 64, false),
            ("RX 5700 XT", Discrete, AMD, 0x731f, AMDVLK, 32, false),
            ("RX 6800 XT", Discrete, AMD, 0x73bf, ADRENALIN, 32, false),
            ("RX 6500 XT", Discrete, AMD, 0x743f, ADRENALIN, 32, false),
            ("RX 7900 XTX", Discrete, AMD, 0x744c, ADRENALIN, 32, true),
            ("RX 7600", Discrete, AMD, 0x7480, AMDVLK, 32, true),
            ("RX 9070 XT", Discrete, AMD, 0x7550, ADRENALIN, 32, true),
            ("Radeon R7 of Carrizo", Integrated, AMD, 0x9874, ADRENALIN, 64, false),
            ("Radeon Vega 8", Integrated, AMD, 0x15d8, ADRENALIN, 64, false),
            ("Radeon 680M", Integrated, AMD, 0x1681, ADRENALIN, 32, false),
            ("Radeon 780M", Integrated, AMD, 0x15bf, ADRENALIN, 32, true),
            ("Radeon 8060S", Integrated, AMD, 0x1586, "radv", 32, true),
            ("a later Radeon, on Mesa", Integrated, AMD, 0x1fff, "radv", 32, true),
            ("a later Radeon", Integrated, AMD, 0x1fff, ADRENALIN, 32, false),
            ("Iris Xe", Integrated, INTEL, 0x9a49, ANV, 8, false),
            ("Arc of Meteor Lake", Integrated, INTEL, 0x7d55, ANV, 8, false),
            ("Arc A770", Discrete, INTEL, 0x56a0, "Intel Corporation", 8, false),
            ("Arc 140V", Integrated, INTEL, 0x64a0, "Intel Corporation", 16, true),
            ("Arc B580", Discrete, INTEL, 0xe20b, ANV, 16, true),
            ("Apple M1", Integrated, 0x106b, 0, "MoltenVK", 32, false),
            ("llvmpipe", Cpu, 0x10005, 0, "llvmpipe", 8, false),
        ];
        for (name, kind, vendor, device, driver, subgroup_min_size, expected) in adapters {
            let (driver, rest) = (driver.into(), AdapterInfo::new(kind, wgpu::Backend::Vulkan));
            let info = AdapterInfo { vendor, device, driver, subgroup_min_size, ..rest };
            assert_eq!(has_tensor_cores(&info), expected, "{name}");
        }
    }
}
