//! Runs one kernel through its lesson, and says what is wrong with it.

use std::time::Instant;

use cubecl::Runtime;
use mnist_gpu_kernels::{Buffer, Gpu, KernelError};

use crate::array::Array;
use crate::device::{Device, Open};
use crate::lessons::Lesson;
use crate::simulator::{Counts, Simulator};
use crate::{Kernel, Launch};

const TIMED_LAUNCHES: u32 = 20;

/// Why an exercise is not solved, in words for the learner.
#[derive(Debug)]
pub struct Failure(pub String);

impl From<KernelError> for Failure {
    fn from(error: KernelError) -> Self {
        Self(format!("The device failed: {error}"))
    }
}

/// On success, it returns remarks such as the kernel's counts and its time.
pub fn check(lesson: &Lesson, kernel: &Kernel, device: Option<&Device>) -> Result<Vec<String>, Failure> {
    let counts = simulate(lesson, kernel)?;
    let sizes = lesson.describe(lesson.cases[lesson.cases.len() - 1]);
    if let Some(excess) = lesson.limits.iter().find_map(|limit| limit.excess(&counts)) {
        return Err(Failure(format!("{excess}\n\nThe counts with {sizes}: {counts}.")));
    }
    let mut remarks = Vec::from_iter(lesson.timed.map(|_| format!("with {sizes}: {counts}")));
    let Some(device) = device else { return Ok(remarks) };
    if let Some(feature) = (lesson.lacks)(device.capabilities()) {
        remarks.push(format!("skipped on the device, which has no {feature}"));
        return Ok(remarks);
    }
    let timed = lesson.timed.filter(|_| !device.is_software);
    remarks.extend(match &device.open {
        Open::Wgpu(gpu) => run_on_device(lesson, timed, gpu, kernel.wgpu)?,
        Open::Cuda(gpu) => run_on_device(lesson, timed, gpu, kernel.cuda)?,
    });
    Ok(remarks)
}

/// Checks every case in the simulator, and returns the counts of the last.
pub fn simulate(lesson: &Lesson, kernel: &Kernel) -> Result<Counts, Failure> {
    let (gpu, mut counts) = (Simulator::open(), Counts::default());
    for sizes in lesson.cases {
        let arrays = (lesson.arrays)(sizes);
        let results = run(&gpu, kernel.simulator, &arrays, sizes)?;
        let trace = Simulator::take_trace(&gpu);
        let names: Vec<&str> = arrays.iter().map(|array| array.name).collect();
        judge(trace.fault.map(|fault| fault.describe(&names)), &arrays, &results, &lesson.describe(sizes))?;
        counts = trace.counts;
    }
    Ok(counts)
}

fn run_on_device<R: Runtime>(
    lesson: &Lesson,
    timed: Option<&[usize]>,
    gpu: &Gpu<R>,
    launch: Launch<R>,
) -> Result<Option<String>, Failure> {
    for sizes in lesson.cases {
        let arrays = (lesson.arrays)(sizes);
        judge(None, &arrays, &run(gpu, launch, &arrays, sizes)?, &lesson.describe(sizes)).map_err(
            |Failure(why)| Failure(format!("It passes in the simulator, but not on the device.\n{why}")),
        )?;
    }
    let Some(sizes) = timed else { return Ok(None) };
    let buffers = upload(gpu, &(lesson.arrays)(sizes))?;
    launch(&gpu.client, &buffers, sizes);
    gpu.sync()?;
    let start = Instant::now();
    (0..TIMED_LAUNCHES).for_each(|_| launch(&gpu.client, &buffers, sizes));
    gpu.sync()?;
    Ok(Some(format!("with {}: {:.1?} a launch", lesson.describe(sizes), start.elapsed() / TIMED_LAUNCHES)))
}

fn upload<R: Runtime>(gpu: &Gpu<R>, arrays: &[Array]) -> Result<Vec<Buffer>, KernelError> {
    arrays.iter().map(|array| array.upload(gpu)).collect()
}

/// Returns the words of each buffer after the launch.
fn run<R: Runtime>(
    gpu: &Gpu<R>,
    launch: Launch<R>,
    arrays: &[Array],
    sizes: &[usize],
) -> Result<Vec<Vec<u32>>, KernelError> {
    let buffers = upload(gpu, arrays)?;
    launch(&gpu.client, &buffers, sizes);
    buffers.iter().map(|buffer| gpu.download_words(buffer)).collect()
}

/// A mistake that the simulator saw comes before a wrong value, which it may have caused.
fn judge(
    mistake: Option<String>,
    arrays: &[Array],
    results: &[Vec<u32>],
    sizes: &str,
) -> Result<(), Failure> {
    let pairs = || arrays.iter().zip(results);
    let Some(why) = mistake.or_else(|| pairs().find_map(|(array, words)| array.fault(words))) else {
        return Ok(());
    };
    let shown: String = if arrays.iter().all(Array::is_tiny) {
        pairs().map(|(array, words)| array.show(words)).collect()
    } else {
        String::new()
    };
    Err(Failure(format!("{why}\n\nThis was with {sizes}.\n{shown}").trim_end().into()))
}
