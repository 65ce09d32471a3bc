//! The studio: a local page to draw for a model, watch it learn, look into it and teach it.
//!
//! ```text
//! page/ ──HTTP──> server ──> routes ──> reading, inspect, drawings     on each connection's thread
//!                               └─────> board <──> worker             on the thread that owns the device
//! ```
//!
//! A request names its model, so tabs share nothing but the board of runs. It never names a path.

mod board;
mod drawings;
mod frames;
mod inspect;
mod models;
mod reading;
mod reply;
mod routes;
mod server;
mod settings;
mod training;
mod watch;
mod worker;

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

pub use drawings::Drawings;
pub use models::Given;
pub use server::Port;
pub use settings::data_settings;

use crate::config::Backend;
use crate::device::Device;
use crate::train::Task;
use crate::{Config, Result, limits};
use board::Board;
use models::Models;
use worker::{Job, Worker};

type Notify = Box<dyn Fn(&str) + Send + Sync>;

pub struct Studio {
    /// The default settings, with those that name its data.
    data: Config,
    task: Arc<Task>,
    /// The name of the device that `auto` stands for, and whether it is a real GPU.
    device: (String, bool),
    models: Models,
    drawings: Drawings,
    board: Mutex<Board>,
    jobs: Sender<Job>,
    notify: Notify,
}

/// A panic ends the process, so no lock is ever found poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Studio {
    /// With no model anywhere, it leaves the worker a first one to train.
    pub fn new(
        data: Config,
        task: Task,
        device: Device,
        given: Option<Given>,
        drawings: Drawings,
        notify: Notify,
    ) -> Result<(Self, Worker)> {
        let (jobs, queue) = channel();
        let studio = Self {
            data,
            task: Arc::new(task),
            device: (device.name.clone(), device.backend != Backend::Cpu && !device.software),
            models: Models::new(given)?,
            drawings,
            board: Mutex::default(),
            jobs,
            notify,
        };
        if studio.first_choice()?.is_none() {
            (studio.notify)("There is no model yet, so a first one is being trained.");
            studio.start_first()?;
        }
        Ok((studio, Worker::new(device, queue)))
    }

    /// What a page needs once.
    fn overview(&self) -> Result<Value> {
        let (data, (device, is_gpu)) = (&self.task.data, &self.device);
        Ok(json!({
            "data": data.origin,
            "device": device,
            "is_gpu": is_gpu,
            "model": self.first_choice()?,
            "upload_bytes": limits::UPLOAD_BYTES,
            "form": settings::form(*is_gpu),
        }))
    }
}
