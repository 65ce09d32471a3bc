//! The stated limits. Each is checked before anything of that size is allocated.

/// Samples in one set.
pub const SAMPLES: usize = 5_000_000;
/// Pixels in one sample, such as 256×256.
pub const PIXELS: usize = 65_536;
pub const CLASSES: usize = 10_000;
/// Bytes of CSV text, unpacked.
pub const TEXT_BYTES: u64 = 2 << 30;
/// Bytes that one array, or the pixels of one set, unpack to.
pub const UNPACKED_BYTES: usize = 1 << 30;
/// Bytes in one line of a CSV file, and in a configuration file.
pub const LINE_BYTES: usize = 2 << 20;
/// Pixels in a picture file.
pub const PICTURE_PIXELS: u64 = 120_000_000;
/// Separate strokes and specks in one picture.
pub const STROKES: usize = 4000;
/// Bytes of a picture that is sent to the studio.
pub const UPLOAD_BYTES: usize = 64 << 20;
pub const PARAMETERS: usize = 250_000_000;
pub const HIDDEN_LAYERS: usize = 256;
pub const WIDTH: usize = 1 << 20;
/// Filters of one convolution, and the side of a filter.
pub const FILTERS: usize = 4096;
pub const KERNEL: usize = mnist_gpu_kernels::conv::LARGEST_KERNEL;
/// Samples in one update: the batch size times `--accumulate`.
pub const UPDATE_SAMPLES: usize = 1 << 20;
pub const ACCUMULATE: usize = 1024;
pub const EPOCHS: usize = 100_000;
/// Fewer samples than this are too few to choose an epoch by, to fit a temperature to, or to state a
/// percentage of.
pub const HANDFUL: usize = 30;
/// Trials in one sweep.
pub const TRIALS: usize = 10_000;
