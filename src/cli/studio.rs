//! `studio`.

use std::path::PathBuf;
use std::sync::Arc;

use super::console::Console;
use super::eval::open;
use super::interrupt::Interrupt;
use crate::Result;
use crate::config::{DataFlags, ImportFlags};
use crate::studio::{self, Drawings, Given, Port, Studio};
use crate::text::counted;
use crate::train::Task;

/// Draw for a model and watch it learn, on a page in your browser
#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "It trains and scores on --data, else on the data of the run that is given, else on the built-in MNIST.

Examples:
  mnist-gpu studio
  mnist-gpu studio my-run --port 0 --no-open"
)]
pub struct Args {
    /// A run, a checkpoint or a PyTorch state dict [default: the newest run, or else a first one is trained]
    model: Option<PathBuf>,
    /// The port on this computer; 0 takes a free one
    #[arg(long, value_name = "N", default_value_t = 8028)]
    port: u16,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// The folder that your drawings go to, in a sub-folder for each class
    #[arg(long, value_name = "DIR", default_value = "reports/drawings")]
    drawings: PathBuf,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    import: ImportFlags,
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let (port, drawings) = (Port::reserve(args.port)?, Drawings::new(&args.drawings)?);
    let given = |path: &PathBuf| -> Result<Given> {
        let loaded = open(path, &args.import, &args.data, console)?;
        Ok(Given {
            path: path.clone(),
            import: loaded.foreign.then(|| args.import.clone()),
            model: loaded.model,
        })
    };
    let given = args.model.as_ref().map(given).transpose()?;
    let data = studio::data_settings(&args.data, given.as_ref(), &drawings)?;
    let (task, device, remarks) = Task::open(&data, None)?;
    console.announce(&device, &remarks);
    super::data::describe(console, &task.data, &task.sets(&data)?, &data);

    let (interrupt, notify) = (Interrupt::listen()?, move |text: &str| console.notice(text));
    let (studio, worker) = Studio::new(data, task, device, given, drawings, Box::new(notify))?;
    let studio = Arc::new(studio);
    let address = port.serve(studio.clone())?;
    console.result(&serde_json::json!({ "address": address }), |_| address.clone())?;
    console.notice("The studio is at that address until you press Ctrl-C.");
    if !args.no_open && open::that_detached(&address).is_err() {
        console.notice("No browser could be started, so open it yourself.");
    }
    worker.run(&studio, &interrupt);
    match studio.unkept_runs() {
        0 => {}
        runs => console.notice(format!(
            "\nThe studio has ended, and with it {} that had not been kept.",
            counted(runs, "run")
        )),
    }
    Ok(())
}
