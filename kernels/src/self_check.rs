//! Checks a device's fast paths against f64, since most kinds of GPU are ones that we have never run on.

use crate::error::Result;
use crate::matmul::{Form, Product, Tiling};
use crate::reduce::{self, Rung};
use crate::reference::{product, random};
use crate::{Buffer, Capabilities, Element, Gpu, TensorCores, relative_error};

const SIDE: usize = 128;
/// The operands are exact and the sums are f32, so a working device is far within this.
const TOLERANCE: f64 = 1e-3;

/// Something that kernels can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// SPIR-V or MSL, for which WGSL can stand in.
    Language,
    Planes,
    Atomics,
    TensorCores,
}

/// An output on the device, and what it should hold.
struct Expected {
    output: Buffer,
    wanted: Vec<f64>,
    /// The output's numbers are parts of the one sum that is wanted.
    is_in_parts: bool,
}

impl Feature {
    pub const ALL: [Self; 4] = [Self::Language, Self::Planes, Self::Atomics, Self::TensorCores];

    /// The language is chosen when a device is opened, so this cannot change it.
    pub fn hide(self, capabilities: &mut Capabilities) {
        match self {
            Self::Language => {}
            Self::Planes => (capabilities.plane, capabilities.tensor_cores) = (None, TensorCores::default()),
            Self::Atomics => capabilities.float_atomics = false,
            Self::TensorCores => capabilities.tensor_cores = TensorCores::default(),
        }
    }

    /// Launches kernels that need the feature, if the device has it.
    fn exercise(self, gpu: &Gpu) -> Result<Vec<Expected>> {
        let capabilities = &gpu.capabilities;
        match (self, capabilities.mixed_element()) {
            (Self::Language, _) => products(gpu, Element::F32, &[Form::Plain]),
            (Self::Planes, _) if capabilities.plane.is_some() => sum(gpu, Rung::Planes),
            (Self::Atomics, _) if capabilities.float_atomics => sum(gpu, Rung::Atomic),
            (Self::TensorCores, Some(element)) => {
                products(gpu, element, &[Form::RightTransposed, Form::LeftTransposed])
            }
            _ => Ok(Vec::new()),
        }
    }

    fn works(self, gpu: &Gpu) -> Result<bool> {
        for Expected { output, wanted, is_in_parts } in gpu.run(|| self.exercise(gpu))? {
            let got = gpu.download(&output)?;
            let got = if is_in_parts { vec![got.iter().sum()] } else { got };
            let error = relative_error(&got, &wanted);
            if error.is_nan() || error > TOLERANCE {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Gpu {
    /// The features whose kernels do not compile here, or give wrong results.
    pub fn faulty_features(&self) -> Result<Vec<Feature>> {
        // This only compiles the kernels side by side. A failure is met again below, where its feature is known.
        let _ = self.record(|| Feature::ALL.iter().try_for_each(|feature| feature.exercise(self).map(drop)));
        let faulty =
            Feature::ALL.into_iter().filter(|feature| !feature.works(self).unwrap_or(false)).collect();
        // A device that is lost says nothing about its features.
        self.sync().map(|()| faulty)
    }
}

fn noise(key: u32, element: Element) -> Vec<f32> {
    (0..SIDE * SIDE).map(|counter| element.round(random::symmetric(key, counter as u32) as f32)).collect()
}

fn sum(gpu: &Gpu, rung: Rung) -> Result<Vec<Expected>> {
    let values: Vec<f32> = noise(0, Element::F32).into_iter().map(f32::abs).collect();
    let output = gpu.upload(Element::F32, &[0.0; 4])?;
    reduce::sum(gpu, rung, &gpu.upload(Element::F32, &values)?, &output)?;
    Ok(vec![Expected { output, wanted: vec![values.into_iter().map(f64::from).sum()], is_in_parts: true }])
}

/// Each in the tiling that training would take for a small layer.
fn products(gpu: &Gpu, element: Element, forms: &[Form]) -> Result<Vec<Expected>> {
    let (a, b) = (noise(1, element), noise(2, element));
    let [lhs, rhs] = [&a, &b].map(|values| gpu.upload(element, values)?.matrix(0, SIDE, SIDE));
    let (lhs, rhs) = (&lhs?, &rhs?);
    let at = |values: &[f32], row: usize, col: usize, is_transposed: bool| {
        f64::from(values[if is_transposed { col * SIDE + row } else { row * SIDE + col }])
    };
    let multiply = |&form: &Form| {
        let tiling = match form {
            Form::LeftTransposed => {
                Tiling::for_gradients(&gpu.capabilities, element, &[(SIDE, SIDE)], 1, SIDE)
            }
            _ => Tiling::choose(&gpu.capabilities, element, [1, SIDE, SIDE]),
        };
        let output = gpu.upload(Element::F32, &vec![f32::NAN; SIDE * SIDE])?;
        Product { lhs, rhs, form, tiling }.store(gpu, None, &output.matrix(0, SIDE, SIDE)?)?;
        let wanted = product(
            SIDE,
            SIDE,
            SIDE,
            |row, k| at(&a, row, k, form == Form::LeftTransposed),
            |k, col| at(&b, k, col, form == Form::RightTransposed),
        );
        Ok(Expected { output, wanted, is_in_parts: false })
    };
    forms.iter().map(multiply).collect()
}
