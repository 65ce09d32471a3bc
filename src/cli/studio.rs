//! `studio`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::console::Console;
use super::eval::open_named;
use super::interrupt::Interrupt;
use crate::Result;
use crate::config::{Backend, Config, DataFlags, ImportFlags};
use crate::studio::{self, Drawings, Given, Port, Studio};
use crate::train::{Beginning, Task};

/// Draw digits for a model and watch it learn, on a page in your browser
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "It trains and scores on --data, else on the data of the run that is given, else on the built-in MNIST.

Examples:
  mnist-gpu studio
  mnist-gpu studio my-run --port 0 --no-open"
)]
pub struct Args {
    /// A run, a checkpoint, a PyTorch state dict or an ONNX file [default: the newest run, or else a first one is trained]
    model: Option<PathBuf>,
    /// The port on this computer; 0 picks a free port
    #[arg(long, value_name = "N", default_value_t = 8028)]
    port: u16,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// The folder that your drawings go to, in a sub-folder for each class
    #[arg(long, value_name = "DIR", default_value = "reports/drawings")]
    drawings: PathBuf,
    /// Where to train, unless the page chooses another backend
    #[arg(long, default_value = "auto")]
    backend: Backend,
    /// Which device of that backend, as `devices` numbers them [default: 0]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    import: ImportFlags,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (port, drawings) = (Port::reserve(args.port)?, Drawings::new(&args.drawings)?);
    let given = |path: &PathBuf| -> Result<Given> {
        Ok(Given { path: path.clone(), loaded: open_named(path, &args.import, &args.data)? })
    };
    let given = args.model.as_ref().map(given).transpose()?;
    let data = studio::data_settings(&args.data, given.as_ref(), &drawings)?;
    let on_device = Config { backend: args.backend, device: args.device, ..data.clone() };
    let (task, device, remarks) = Task::open(&on_device, Beginning::New(&args.import))?;
    console.announce(&device, &remarks);
    super::data::describe(console, &task.data, &task.sets(&task.complete(data.clone())?)?, &data);

    let (interrupt, notify) = (Interrupt::listen()?, move |text: &str| console.notice(text));
    let (studio, worker) = Studio::new(data, task, device, given, drawings, Box::new(notify))?;
    let studio = Arc::new(studio);
    let address = port.serve(studio.clone())?;
    console.result(&serde_json::json!({ "address": address }), |_| address.clone())?;
    console.notice("The studio is at that address until you press Ctrl-C.");
    let browser = (!args.no_open).then(|| open_browser(&address));
    if let Some(Err(_)) = browser {
        console.notice("No browser could be started, so open the address yourself.");
    }
    worker.run(&studio, &interrupt)
}

/// Other users can read a command's arguments, so the browser is given a private file that leads to the
/// address. The file lasts as long as the value.
fn open_browser(address: &str) -> std::io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("mnist-gpu-studio-").suffix(".html").tempfile()?;
    write!(
        file,
        r#"<!doctype html><meta http-equiv="refresh" content="0;url={address}"><a href="{address}">Open the studio</a>"#
    )?;
    open::that_detached(file.path()).map(|()| file)
}
