//! Which tiling to take for a product.

use super::{Core, Loading, Tiling};
use crate::{Capabilities, Element, PAD, PlaneSize};

/// Bringing one element into a tile takes about as long as this many multiply-adds.
const COST_OF_A_LOAD: usize = 32;

/// The time that `wgmma` takes for a tile, against `mma`.
const WGMMA_PERCENT: usize = 70;

/// Gradients' epilogue waits for memory, and a second tile should multiply meanwhile.
const GRADIENT_TILES_A_PROCESSOR: f64 = 1.8;

/// Up to this depth the epilogue is most of their time, and small tiles keep more of its loads in flight.
const SHALLOW: usize = 512;

const MOST_K_SLICES: usize = 4;

impl Tiling {
    /// The tiling for so many models' products, each with an m×n output.
    ///
    /// A larger tile loads less for each multiply-add, but leaves more multiprocessors idle in the
    /// last wave. This takes the tiling whose busiest multiprocessor is done first.
    pub fn choose(capabilities: &Capabilities, element: Element, [models, m, n]: [usize; 3]) -> Self {
        let cost =
            |tiling: &Self| (models * tiling.tiles(m, n)).div_ceil(capabilities.processors) * tiling.cost();
        let tilings = usable(capabilities, element, Self::candidates(capabilities, element));
        *tilings.iter().min_by_key(|tiling| cost(tiling)).unwrap_or(&tilings[0])
    }

    /// The tiling for the weight gradients, m×n each, that one launch sums for so many `copies`: models times
    /// slices of a batch. Each is `depth` rows deep.
    ///
    /// This takes the largest tile of which each multiprocessor gets enough.
    pub fn for_gradients(
        capabilities: &Capabilities,
        element: Element,
        outputs: &[(usize, usize)],
        copies: usize,
        depth: usize,
    ) -> Self {
        let plentiful = |tiling: &&Self| {
            if capabilities.mma && depth <= SHALLOW && tiling.n > PAD {
                return false;
            }
            let tiles: usize = outputs.iter().map(|&(m, n)| tiling.tiles(m, n)).sum();
            let enough = if tiling.is_persistent() { 1.0 } else { GRADIENT_TILES_A_PROCESSOR };
            (tiles * copies) as f64 >= enough * capabilities.processors as f64
        };
        let tilings = usable(capabilities, element, Self::gradient_candidates(capabilities, element));
        tilings.iter().find(plentiful).unwrap_or(&tilings[tilings.len() - 1]).for_depth(depth)
    }

    /// The tiling for a convolution's m×n product, of which `at_once` tiles run at a time.
    pub(crate) fn for_patches(
        capabilities: &Capabilities,
        element: Element,
        [m, n]: [usize; 2],
        at_once: usize,
    ) -> Self {
        let tilings = usable(capabilities, element, Self::patch_candidates(capabilities, element));
        let cost = |tiling: &&Self| tiling.tiles(m, n).div_ceil(at_once) * tiling.cost();
        *tilings.iter().min_by_key(cost).unwrap_or(&tilings[0])
    }

    /// Channels are few, so these are narrow. TMA cannot gather their patches.
    pub fn patch_candidates(capabilities: &Capabilities, element: Element) -> Vec<Self> {
        if element == Element::F32 {
            return [([128, 128, 16], 8), ([128, 64, 16], 8), ([64, 64, 16], 4), ([64, 32, 16], 4)]
                .map(|(size, side)| Self::in_registers(size, side))
                .into();
        }
        let loading = if capabilities.cp_async { Loading::CpAsync(3) } else { Loading::Prefetch };
        [
            ([128, 128, 32], [2, 2]),
            ([128, 64, 32], [2, 2]),
            ([64, 64, 32], [2, 2]),
            ([128, 32, 32], [4, 1]),
            ([64, 32, 64], [4, 1]),
        ]
        .map(|(size, planes)| Self::on_tensor_cores(capabilities, size, planes, loading, 1))
        .into()
    }

    /// The time that a tile takes for each step along k, in no particular unit.
    fn cost(&self) -> usize {
        (self.m * self.n + COST_OF_A_LOAD * (self.m + self.n))
            * if self.is_persistent() { WGMMA_PERCENT } else { 100 }
    }

    /// The tilings worth having on a device, largest first.
    ///
    /// Small tiles and f32 keep to ordinary loads. They lose nothing by it.
    pub fn candidates(capabilities: &Capabilities, element: Element) -> Vec<Self> {
        if element == Element::F32 {
            let tiling = Self::in_registers;
            return vec![
                tiling([128, 128, 32], 8),
                tiling([128, 128, 16], 8),
                tiling([64, 64, 16], 4),
                tiling([32, 32, 32], 4),
                Self { split_k: 8, ..tiling([16, 16, 32], 4) },
                Self { split_k: 8, ..tiling([16, 16, 16], 4) },
            ];
        }
        let tiling = |size, planes, loading, split_k| {
            Self::on_tensor_cores(capabilities, size, planes, loading, split_k)
        };
        // WMMA stages its epilogue in memory of its own, which leaves room for only a shallow stage.
        let (deep, planes) = if capabilities.mma { (64, [2, 2]) } else { (32, [2, 4]) };
        let by_wgmma =
            [([128, 256], false, 2), ([128, 192], false, 1), ([128, 128], true, 2), ([64, 128], true, 1)]
                .map(|(size, ping_pong, cluster)| Self::with_wgmma(capabilities, size, ping_pong, cluster));
        let others = [
            tiling([128, 128, deep], planes, pipelined(capabilities), 1),
            tiling([64, 128, 64], [2, 2], pipelined(capabilities), 1),
            tiling([64, 64, 64], [2, 1], Loading::Prefetch, 4),
            tiling([64, 64, 64], [2, 2], Loading::Prefetch, 1),
            tiling([32, 64, 64], [1, 2], Loading::Prefetch, 2),
            tiling([16, 32, 64], [1, 2], Loading::Prefetch, 8),
            tiling([16, 16, 64], [1, 1], Loading::Prefetch, 8),
        ];
        by_wgmma.into_iter().filter(|_| capabilities.wgmma && capabilities.tma).chain(others).collect()
    }

    /// The candidate tilings for gradients, which are too shallow for split-K groups.
    pub fn gradient_candidates(capabilities: &Capabilities, element: Element) -> Vec<Self> {
        let mut tilings = Self::candidates(capabilities, element);
        if element == Element::F32 {
            tilings.retain(|tiling| tiling.split_k == 1);
        } else {
            // Of `wgmma`'s, the largest that overlaps its epilogue.
            tilings.retain(|tiling| tiling.n == 128 && (tiling.m == 128 || !tiling.is_persistent()));
            // Their epilogue's loads pass through L1, which gets what shared memory leaves.
            for tiling in tilings.iter_mut().filter(|tiling| tiling.is_persistent()) {
                tiling.loading = Loading::Tma(tiling.slots().min(4));
            }
            // Tiles this small are done before TMA has fetched a tensor map.
            let loading = if capabilities.cp_async { Loading::CpAsync(3) } else { Loading::Prefetch };
            tilings.push(Self::on_tensor_cores(capabilities, [64, 64, 64], [2, 2], loading, 1));
            tilings.push(Self::on_tensor_cores(capabilities, [32, 32, 64], [2, 2], Loading::Prefetch, 1));
        }
        tilings
    }

    /// With as many slots as there is room for.
    fn with_wgmma(capabilities: &Capabilities, [m, n]: [usize; 2], ping_pong: bool, cluster: usize) -> Self {
        let with_slots = |slots| Self {
            m,
            n,
            k: 64,
            core: Core::Wgmma { ping_pong },
            loading: Loading::Tma(slots),
            split_k: 1,
            cluster,
        };
        (2..=8)
            .rev()
            .map(with_slots)
            .find(|tiling| tiling.shared_bytes() <= capabilities.shared_bytes)
            .unwrap_or(with_slots(2))
    }

    fn in_registers([m, n, k]: [usize; 3], side: usize) -> Self {
        Self { m, n, k, core: Core::Registers { side }, loading: Loading::Prefetch, split_k: 1, cluster: 1 }
    }

    fn on_tensor_cores(
        capabilities: &Capabilities,
        [m, n, k]: [usize; 3],
        [down, across]: [usize; 2],
        loading: Loading,
        split_k: usize,
    ) -> Self {
        let core = if capabilities.mma {
            Core::Mma { down, across }
        } else {
            let plane = capabilities.plane.unwrap_or(PlaneSize::fixed(0));
            Core::Wmma { down, across, plane, fragment: capabilities.tensor_cores.fragment }
        };
        // The k-slices of a tile are unrolled, so small fragments get shallow tiles.
        let k = k.min(MOST_K_SLICES * capabilities.tensor_cores.fragment.max(8));
        Self { m, n, k, core, loading, split_k, cluster: 1 }
    }
}

/// The tilings that a device can run. If there are none, the smallest: its launch will say why not.
fn usable(capabilities: &Capabilities, element: Element, mut tilings: Vec<Tiling>) -> Vec<Tiling> {
    let smallest = tilings[tilings.len() - 1];
    tilings.retain(|tiling| tiling.check(capabilities, element).is_ok());
    if tilings.is_empty() { vec![smallest] } else { tilings }
}

/// The best way that a device has to keep tensor cores fed. With three slots, two cubes of the
/// largest tile fit a multiprocessor.
fn pipelined(capabilities: &Capabilities) -> Loading {
    if capabilities.tma && capabilities.mma {
        Loading::Tma(3)
    } else if capabilities.cp_async {
        Loading::CpAsync(3)
    } else {
        Loading::Prefetch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::padded;
    use crate::random::host::draw;

    fn h100() -> Capabilities {
        Capabilities::card(90, 132, 227)
    }

    /// Each with the operands and the loading that a large product should get.
    fn devices() -> [(Capabilities, Element, Loading); 9] {
        [
            (Capabilities::baseline(), Element::F32, Loading::Prefetch),
            (Capabilities::card(61, 20, 48), Element::F32, Loading::Prefetch),
            (Capabilities::card(70, 80, 96), Element::F16, Loading::Prefetch),
            (Capabilities::card(75, 40, 64), Element::F16, Loading::Prefetch),
            (Capabilities::card(80, 108, 163), Element::Bf16, Loading::CpAsync(3)),
            (Capabilities::card(86, 82, 99), Element::Bf16, Loading::CpAsync(3)),
            (h100(), Element::Bf16, Loading::Tma(4)),
            (Capabilities::card(100, 148, 227), Element::Bf16, Loading::Tma(3)),
            (Capabilities::card(120, 170, 99), Element::Bf16, Loading::CpAsync(3)),
        ]
    }

    #[test]
    fn every_device_takes_its_best_path() {
        for (capabilities, element, loading) in devices() {
            assert_eq!(capabilities.mixed_element().unwrap_or(Element::F32), element, "{capabilities:?}");
            assert_eq!(
                Tiling::choose(&capabilities, element, [1, 4096, 4096]).loading,
                loading,
                "{capabilities:?}"
            );
        }
    }

    #[test]
    fn every_choice_can_be_launched() {
        for ((capabilities, mixed, _), key) in
            devices().iter().flat_map(|device| (0..50).map(move |key| (device, key)))
        {
            let side = |counter| padded(1 + draw(key, counter) as usize % (64 << (key % 8)));
            for element in [Element::F32, *mixed] {
                let layers: Vec<_> = (0..=key % 16).map(|layer| (side(layer), side(layer + 1))).collect();
                let gradients = |depth| {
                    Tiling::for_gradients(capabilities, element, &layers, 1 + key as usize % 3, depth)
                };
                for tiling in [
                    Tiling::choose(capabilities, element, [1 + key as usize % 5, side(20), side(21)]),
                    gradients(512),
                    gradients(64),
                ] {
                    assert!(tiling.check(capabilities, element).is_ok(), "{tiling:?} on {capabilities:?}");
                }
            }
        }
    }

    #[test]
    fn tiles_shrink_until_they_fill_the_device() {
        let tile = |m, n| {
            let tiling = Tiling::choose(&h100(), Element::Bf16, [1, m, n]);
            (tiling.m, tiling.n)
        };
        assert_eq!([tile(4096, 4096), tile(512, 1024), tile(64, 128)], [(128, 256), (64, 64), (16, 16)]);
    }
}
