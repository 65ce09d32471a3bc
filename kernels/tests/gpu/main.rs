//! Each kernel against f64, on random data, awkward shapes and outputs full of NaN.
//!
//! A test whose needs the device cannot meet is ignored, with the reason in its name.
//! `MNIST_GPU_REQUIRE_GPU=1` makes a missing device a failure instead.

mod batches;
mod convolutions;
mod device;
mod gradients;
mod layers;
mod maps;
mod norms;
mod on_chip;
mod products;
mod recordings;
mod sums;
mod support;

use libtest_mimic::{Arguments, Trial};
use mnist_gpu_kernels::layer::Head;
use mnist_gpu_kernels::{Capabilities, Element, Gpu, PlaneSize};

/// What a test needs, and whether a device has it.
type Need = (&'static str, fn(&Capabilities) -> bool);
type Untyped = (&'static str, &'static [Need], fn(&Gpu));
type Typed = (&'static str, &'static [Need], fn(&Gpu, Element));

const ATOMICS: Need = ("float atomics", |capabilities| capabilities.float_atomics);
const PLANES: Need = ("plane operations", |capabilities| capabilities.plane.is_some());
const OVERLAP: Need = ("dependent launches", |capabilities| capabilities.dependent_launches);
const CLUSTERS: Need = ("clusters", |capabilities| capabilities.clusters);
const WHOLE_CARD: Need = ("132 multiprocessors", |capabilities| capabilities.processors >= 132);
const HEAD: Need = ("ten buffers a kernel", |capabilities| Head::suits(capabilities, 1));

/// A type of operands, and the paths that it takes once the device has hidden some features.
struct Variant {
    name: &'static str,
    element: Element,
    need: Need,
    hide: fn(&mut Capabilities),
}

const VARIANTS: [Variant; 6] = [
    Variant { name: "f32", element: Element::F32, need: ("", |_| true), hide: |_| () },
    Variant {
        name: "bf16",
        element: Element::Bf16,
        need: ("bf16 tensor cores", |capabilities| capabilities.tensor_cores.bf16),
        hide: |_| (),
    },
    Variant {
        name: "bf16_as_on_an_a100",
        element: Element::Bf16,
        need: ("TMA to hide", |capabilities| capabilities.tensor_cores.bf16 && capabilities.tma),
        hide: |capabilities| (capabilities.tma, capabilities.wgmma) = (false, false),
    },
    Variant {
        name: "f16_with_wgmma",
        element: Element::F16,
        need: ("wgmma", |capabilities| capabilities.wgmma),
        hide: |_| (),
    },
    Variant {
        name: "f16_as_on_a_t4",
        element: Element::F16,
        need: ("f16 tensor cores", |capabilities| capabilities.tensor_cores.f16),
        hide: |capabilities| {
            (capabilities.mma, capabilities.cp_async, capabilities.tma) = (false, false, false);
            capabilities.wgmma = false;
            capabilities.shared_bytes = capabilities.shared_bytes.min(64 << 10);
        },
    },
    Variant {
        name: "f16_with_planes_of_unknown_size",
        element: Element::F16,
        // Planes smaller than 32 take this path in the variant above.
        need: ("f16 tensor cores and planes of 32", |capabilities| {
            capabilities.tensor_cores.f16 && capabilities.plane == Some(PlaneSize::fixed(32))
        }),
        hide: |capabilities| {
            (capabilities.mma, capabilities.cp_async, capabilities.tma) = (false, false, false);
            capabilities.wgmma = false;
            capabilities.plane = Some(PlaneSize { smallest: 32, largest: 64 });
        },
    },
];

fn trials(gpu: Result<Gpu, &'static str>) -> Vec<Trial> {
    let untyped: [Untyped; 18] = [
        ("ladder", &[], products::ladder),
        ("launchers_refuse_misfits", &[], products::refusals),
        ("a_refused_launch_fails_the_next_read", &[], products::refused_launch),
        ("replays_run_their_launches_in_order", &[], recordings::replays),
        ("only_a_kernel_that_waits_starts_early", &[OVERLAP], recordings::overlapping),
        ("our_launches_and_cubecls_take_turns", &[], recordings::taking_turns),
        ("the_self_check_finds_a_faulty_feature", &[PLANES], recordings::self_check),
        ("sums_with_planes_of_unknown_size", &[PLANES], sums::varying_planes),
        ("steps_on_the_chip", &[CLUSTERS], on_chip::steps),
        ("two_hidden_layers_on_the_chip", &[CLUSTERS], on_chip::two_hidden_layers),
        ("wide_layers_on_the_chip", &[CLUSTERS, WHOLE_CARD], on_chip::wide_clusters),
        ("copies", &[], products::packing),
        ("softmax", &[], layers::softmax),
        ("tree_sums", &[], sums::trees),
        ("plane_sums", &[PLANES], sums::planes),
        ("atomic_sums", &[ATOMICS], sums::atomics),
        ("counters_histograms_and_tickets", &[], sums::demonstrations),
        ("dropout_masks", &[], batches::masks),
    ];
    let typed: [Typed; 13] = [
        ("tiled_products", &[], products::tiled),
        ("stacked_products", &[], products::stacked),
        ("first_weights", &[], gradients::first_weights),
        ("forward_and_backward", &[], layers::forward_and_backward),
        ("head", &[HEAD], layers::head),
        ("ordered_gradients_and_optimizers", &[], gradients::ordered),
        ("atomic_gradients", &[ATOMICS], gradients::atomic),
        ("first_convolutions", &[], convolutions::first_layers),
        ("implicit_convolutions", &[], convolutions::implicit_products),
        ("pools", &[], convolutions::pools),
        ("average_pools", &[], convolutions::average_pools),
        ("batch_norms", &[], norms::batch_norms),
        ("gathering", &[], batches::gathering),
    ];
    let mut trials: Vec<_> =
        untyped.map(|(name, needs, run)| trial(name.into(), &gpu, needs, move |gpu| run(&gpu))).into();
    for (name, needs, run) in typed {
        for Variant { name: variant, element, need, hide } in VARIANTS {
            trials.push(trial(
                format!("{name}::{variant}"),
                &gpu,
                &[needs, &[need]].concat(),
                move |mut gpu| {
                    hide(&mut gpu.capabilities);
                    run(&gpu, element);
                },
            ));
        }
    }
    trials
}

fn trial(
    name: String,
    gpu: &Result<Gpu, &'static str>,
    needs: &[Need],
    run: impl FnOnce(Gpu) + Send + 'static,
) -> Trial {
    let ready = gpu.clone().map_err(String::from).and_then(|gpu| {
        match needs.iter().find(|(_, has)| !has(&gpu.capabilities)) {
            Some((lacking, _)) => Err(format!("needs {lacking}")),
            None => Ok(gpu),
        }
    });
    match ready {
        Ok(gpu) => Trial::test(name, move || {
            run(gpu);
            Ok(())
        }),
        Err(why) => Trial::test(format!("{name} ({why})"), move || Err(why.into()))
            .with_ignored_flag(gpu.is_ok() || std::env::var_os("MNIST_GPU_REQUIRE_GPU").is_none()),
    }
}

fn main() -> std::process::ExitCode {
    let trials = match std::env::var("MNIST_GPU_TEST_BACKEND").as_deref() {
        Ok("cuda") => trials(device::cuda()),
        Ok("wgpu") | Err(_) => trials(device::wgpu()),
        Ok(other) => panic!("MNIST_GPU_TEST_BACKEND is `{other}`; it takes wgpu or cuda"),
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
