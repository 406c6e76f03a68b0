//! The adapters that the ranks of a machine divide among themselves.

use wgpu::{Backend, DeviceType};

use super::adapter::Adapter;

/// An adapter's kind, API and driver.
type Family = (DeviceType, Backend, String);

/// The index of the adapter whose turn it is, if there is any to take.
pub(crate) async fn adapter_in_turn(turn: usize, accepts_software: bool) -> Option<usize> {
    let all = Adapter::all().await.iter().filter(|own| accepts_software || !own.is_software());
    let infos = all.map(|adapter| adapter.0.get_info());
    in_turn(turn, &Vec::from_iter(infos.map(|info| (info.device_type, info.backend, info.driver))))
}

/// Only those like the first, which is the best, take turns. That leaves out an integrated GPU beside
/// discrete ones, and a second listing of one card.
fn in_turn(turn: usize, families: &[Family]) -> Option<usize> {
    (0..families.len()).filter(|&index| families[index] == families[0]).cycle().nth(turn)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_take_turns_on_the_best_family() {
        let families = [
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVIDIA"),
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVK"),
            (DeviceType::DiscreteGpu, Backend::Vulkan, "NVIDIA"),
            (DeviceType::DiscreteGpu, Backend::Dx12, "NVIDIA"),
            (DeviceType::IntegratedGpu, Backend::Vulkan, "NVIDIA"),
        ];
        let families = families.map(|(kind, api, driver)| (kind, api, driver.to_string()));
        assert_eq!([0, 1, 2, 3].map(|turn| in_turn(turn, &families)), [0, 2, 0, 2].map(Some));
        assert_eq!(in_turn(1, &[]), None);
    }
}
