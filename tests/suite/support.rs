//! What the tests share: the device, small data sets, and a way to run the program.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use mnist_gpu::internal::{Data, Dataset, Device};
use mnist_gpu::{Backend, Config};
use mnist_gpu_kernels::reference::random;
use mnist_gpu_kernels::relative_error;
use serde_json::Value;

use crate::machines::{can_stand_in, toolkit};

pub struct Test {
    pub name: &'static str,
    pub needs: Needs,
    pub run: fn(),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Unix,
    Linux,
    /// Mount namespaces that an ordinary user can make.
    Namespaces,
    Browser,
    /// With the packages of `tests/requirements.txt`.
    Python,
    BrowserAndPython,
    /// A way to build and load the libraries in `tests/stand_ins`.
    StandIns,
    /// Those, and the two toolkits of `scripts/fetch_cuda.sh`.
    Toolkits,
    /// Those, and a Vulkan device under test.
    VulkanStandIn,
    Gpu,
    Atomics,
    TensorCores,
    F16,
    Graphs,
    Clusters,
    /// A GPU that is not a software adapter.
    Hardware,
}

impl Needs {
    pub fn is_any_gpu(self) -> bool {
        ![
            Self::Nothing,
            Self::Unix,
            Self::Linux,
            Self::Namespaces,
            Self::Browser,
            Self::Python,
            Self::BrowserAndPython,
            Self::StandIns,
            Self::Toolkits,
        ]
        .contains(&self)
    }

    pub fn unmet(self) -> Option<String> {
        let lacking = |has: bool, what: &str| (!has).then(|| format!("needs {what}"));
        let device = match self {
            Self::Nothing => return None,
            Self::Unix => return lacking(cfg!(unix), "Unix signals and limits"),
            Self::Linux => return lacking(cfg!(target_os = "linux"), "Linux"),
            Self::Namespaces => {
                let allowed = Command::new("unshare")
                    .args(["-rm", "true"])
                    .output()
                    .is_ok_and(|ran| ran.status.success());
                return lacking(allowed, "`unshare -rm`");
            }
            Self::StandIns => return lacking(can_stand_in(), "Linux and rustc"),
            Self::Toolkits => {
                let fetched = toolkit(12).and(toolkit(13)).is_some();
                return Self::StandIns.unmet().or(lacking(fetched, "the toolkits of scripts/fetch_cuda.sh"));
            }
            Self::Python => return lacking(python().is_some(), "a Python in MNIST_GPU_TEST_PYTHON"),
            Self::BrowserAndPython => return Self::Browser.unmet().or(Self::Python.unmet()),
            Self::Browser => return lacking(browser().is_some(), "Chromium on the PATH"),
            _ => match gpu() {
                Ok(device) => device,
                Err(why) => return Some(why),
            },
        };
        let capabilities = device.capabilities().unwrap();
        match self {
            Self::VulkanStandIn => {
                Self::StandIns.unmet().or(lacking(device.api.contains("Vulkan"), "Vulkan"))
            }
            Self::Atomics => lacking(capabilities.float_atomics, "float atomics"),
            Self::TensorCores => lacking(capabilities.mixed_element().is_some(), "tensor cores"),
            Self::F16 => lacking(capabilities.tensor_cores.f16, "f16 tensor cores"),
            Self::Graphs => lacking(capabilities.graphs, "graph replay"),
            Self::Clusters => lacking(capabilities.clusters, "clusters"),
            Self::Hardware => lacking(!device.software, "a hardware GPU"),
            _ => None,
        }
    }
}

pub fn backend() -> Backend {
    match std::env::var("MNIST_GPU_TEST_BACKEND").as_deref() {
        Ok("cuda") => Backend::Cuda,
        Ok("wgpu") | Err(_) => Backend::Wgpu,
        Ok(other) => panic!("MNIST_GPU_TEST_BACKEND is `{other}`; it takes wgpu or cuda"),
    }
}

pub fn gpu() -> Result<Device, String> {
    Device::open(backend(), None)
        .map(|(device, _)| device)
        .map_err(|why| why.to_string().lines().next().unwrap().into())
}

pub fn browser() -> Option<&'static str> {
    static FOUND: LazyLock<Option<&str>> = LazyLock::new(|| {
        ["chromium", "chromium-browser", "google-chrome"].into_iter().find(|name| {
            Command::new(name).arg("--version").output().is_ok_and(|output| output.status.success())
        })
    });
    *FOUND
}

pub fn python() -> Option<PathBuf> {
    std::env::var_os("MNIST_GPU_TEST_PYTHON").map(PathBuf::from)
}

pub static MNIST: LazyLock<Data> = LazyLock::new(|| Data::load(&Config::default()).unwrap());

/// Uniform in [-1, 1).
pub fn noise(key: u32, count: usize) -> Vec<f32> {
    (0..count as u32).map(|counter| random::symmetric(key, counter) as f32).collect()
}

/// Noisy images in which each class lights up pixels of its own.
pub fn patterns(count: usize, size: [usize; 2], classes: usize) -> Dataset {
    let labels: Vec<u32> = (0..count as u32)
        .map(|sample| if sample < classes as u32 { sample } else { random::draw(1, sample) % classes as u32 })
        .collect();
    let pixel = |sample: usize, at: usize| {
        (random::draw(2 + labels[sample], at as u32) % 2 * 150 + random::draw(sample as u32, at as u32) % 100)
            as u8
    };
    let pixels: Vec<u8> = (0..count)
        .flat_map(|sample| (0..size[0] * size[1]).map(move |at| (sample, at)))
        .map(|(sample, at)| pixel(sample, at))
        .collect();
    Dataset {
        pixels: pixels.into(),
        labels: labels.into(),
        size,
        classes: (0..classes).map(|class| class.to_string()).collect(),
    }
}

#[track_caller]
pub fn assert_close<G: Copy + Into<f64>, R: Copy + Into<f64>>(
    got: &[G],
    wanted: &[R],
    tolerance: f64,
    what: &str,
) {
    let error = relative_error(got, wanted);
    assert!(error <= tolerance, "{what}: the error is {error:.2e}, over {tolerance:.0e}");
}

pub fn idx(code: u8, shape: &[usize], data: &[u8]) -> Vec<u8> {
    [
        &[0, 0, code, shape.len() as u8][..],
        &shape.iter().flat_map(|&side| (side as u32).to_be_bytes()).collect::<Vec<_>>(),
        data,
    ]
    .concat()
}

/// The images file and the labels file.
pub fn idx_pair(set: &Dataset) -> [Vec<u8>; 2] {
    [
        idx(8, &[set.len(), set.size[0], set.size[1]], &set.pixels),
        idx(8, &[set.len()], &set.labels.iter().map(|&label| label as u8).collect::<Vec<_>>()),
    ]
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn npy(kind: &str, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{{'descr': '{kind}', 'fortran_order': False, 'shape': ({}), }}\n",
        shape.iter().map(|side| format!("{side},")).collect::<String>()
    );
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn npz(arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn png(pixels: &[u8], [height, width]: [usize; 2]) -> Vec<u8> {
    let (picture, mut bytes) =
        (image::GrayImage::from_raw(width as u32, height as u32, pixels.into()).unwrap(), Vec::new());
    picture.write_with_encoder(image::codecs::png::PngEncoder::new(&mut bytes)).unwrap();
    bytes
}

/// Kaggle's form.
pub fn csv(set: &Dataset) -> String {
    let header = (0..set.pixels_each()).map(|at| format!(",pixel{at}")).collect::<String>();
    let row = |sample: usize| {
        format!(
            "{}{}\n",
            set.classes[set.labels[sample] as usize],
            set.image(sample).iter().map(|grey| format!(",{grey}")).collect::<String>()
        )
    };
    format!("label{header}\n{}", (0..set.len()).map(row).collect::<String>())
}

/// An empty folder to work in.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a tiny data set of four classes in `data/`.
    pub fn with_data() -> Self {
        let (sandbox, all) = (Self::new(), patterns(400, [6, 6], 4));
        sandbox.write_idx("data/train", &all.select(0..300));
        sandbox.write_idx("data/t10k", &all.select(300..400));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    pub fn write_idx(&self, prefix: &str, set: &Dataset) {
        let [images, labels] = idx_pair(set);
        self.write(&format!("{prefix}-images-idx3-ubyte"), images);
        self.write(&format!("{prefix}-labels-idx1-ubyte"), labels);
    }

    /// A sub-folder of pictures for each class.
    pub fn write_classes(&self, folder: &str, set: &Dataset) {
        for sample in 0..set.len() {
            let class = &set.classes[set.labels[sample] as usize];
            self.write(&format!("{folder}/{class}/{sample:03}.png"), png(set.image(sample), set.size));
        }
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// The program with the words of `line`, in which GPU stands for the backend under test.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(program());
        command
            .current_dir(self.0.path())
            .env_remove("CARGO_PKG_NAME")
            .args(line.replace("GPU", &backend().to_string()).split_whitespace());
        command
    }

    /// The program's command, run after a line of shell such as a `ulimit`.
    pub fn command_after(&self, shell: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .current_dir(self.0.path())
            .args(["-c", &format!("{shell}; exec \"$0\" {line}")])
            .arg(program());
        command
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line)).expect(0, &[])
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.succeeds(&format!("{line} --json")).json()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, phrases: &[&str]) -> Ran {
        Ran::of(&mut self.command(line)).expect(code, phrases)
    }
}

/// Cargo puts it beside the folder of the test binary; looking there lets both be moved together.
fn program() -> PathBuf {
    let name = Path::new(env!("CARGO_BIN_EXE_mnist-gpu"));
    let beside = std::env::current_exe().unwrap().parent().unwrap().with_file_name(name.file_name().unwrap());
    if beside.exists() { beside } else { name.into() }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        Self {
            code: status.code(),
            stdout: String::from_utf8_lossy(&stdout).into(),
            stderr: String::from_utf8_lossy(&stderr).into(),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// The exit code is this, nothing panicked, and standard error has each of the phrases.
    #[track_caller]
    pub fn expect(self, code: i32, phrases: &[&str]) -> Self {
        let clean = !["panicked", "internal failure"].iter().any(|word| self.stderr.contains(word));
        assert!(
            self.code == Some(code) && clean && phrases.iter().all(|phrase| self.stderr.contains(phrase)),
            "wanted exit {code} and {phrases:?}, got {:?}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A few steps on the data of `Sandbox::with_data`.
pub const TINY: &str = "--data data --hidden 12 --batch-size 32 --epochs 3 --lr 0.02 --augment none";
