//! Keeps an engine, and the data, on a device from one run to the next.

use super::sets::Uploads;
use super::{Engine, Plan, Sets, Start, build};
use crate::Result;
use crate::device::{Device, Mode};

pub struct Resident {
    device: Device,
    uploads: Uploads,
    last: Option<Built>,
    /// How many engines it has had to build.
    pub engines_built: usize,
}

/// An engine, and what it was built for.
struct Built {
    engine: Box<dyn Engine>,
    mode: Mode,
    plans: Vec<Plan>,
    sets: Sets,
}

impl Resident {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), uploads: Uploads::default(), last: None, engines_built: 0 }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Gives the memory of the engine and of the data back to the system.
    pub fn release(&mut self) {
        (self.last, self.uploads) = (None, Uploads::default());
        self.device.release_spare_memory();
    }

    /// An engine that stands at `start`: the last one if it has this shape, and else a new one.
    pub fn start(&mut self, mode: Mode, sets: &Sets, start: Start) -> Result<&mut dyn Engine> {
        let had_engine = self.last.is_some();
        // Whatever does not fit is freed before its successor is allocated.
        let last = self.last.take().filter(|last| last.sets.share_samples(sets));
        if last.is_none() {
            self.uploads = Uploads::default();
        }
        let built =
            match last.filter(|last| last.mode == mode && start.has_shape_of(Start::Afresh(&last.plans))) {
                Some(mut last) => last.engine.reset(start).map(|()| last)?,
                None => {
                    if had_engine {
                        self.device.release_spare_memory();
                    }
                    let engine = build(&self.device, &mut self.uploads, mode, sets, start)?;
                    self.engines_built += 1;
                    Built { engine, mode, plans: start.plans().into(), sets: sets.clone() }
                }
            };
        Ok(self.last.insert(built).engine.as_mut())
    }
}
