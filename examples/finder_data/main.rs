//! Writes the finder's training data, for `scripts/train_finder.sh`.
//!
//! It composes pages from MNIST's training set and the fonts of the plots, and has the page reader read them
//! with a judge that knows the answers. Each window that the reader asks about becomes a sample, so the
//! finder learns from the very questions that it will get.

mod dice;
mod oracle;
mod page;
mod shapes;

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};

use mnist_gpu::Config;
use mnist_gpu::internal::pictures::scene::{WINDOW, Window};
use mnist_gpu::internal::pictures::{Alphabet, Ink, Strokes};
use mnist_gpu::internal::{Data, Dataset};
use rayon::prelude::*;

use dice::Dice;
use oracle::Oracle;
use page::Page;

const PAGES_AT_ONCE: u32 = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, count] = &arguments[..] else { return Err("usage: finder_data FOLDER SAMPLES".into()) };
    let (folder, count) = (PathBuf::from(folder), count.parse()?);
    let mnist = Data::load(&Config::default())?.train;

    let (mut samples, mut pages) = (Vec::new(), 0);
    while samples.len() < count {
        samples.par_extend(
            (pages..pages + PAGES_AT_ONCE).into_par_iter().flat_map_iter(|seed| questions(seed, &mnist)),
        );
        pages += PAGES_AT_ONCE;
    }
    samples.truncate(count);
    std::fs::create_dir_all(&folder)?;
    let (windows, labels): (Vec<Window>, Vec<u8>) = samples.into_iter().unzip();
    write_idx(&folder.join("train-images-idx3-ubyte"), &[count, WINDOW[0], WINDOW[1]], &windows.concat())?;
    write_idx(&folder.join("train-labels-idx1-ubyte"), &[count], &labels)?;
    println!("{count} windows of {pages} pages are in {}", folder.display());
    Ok(())
}

/// What the reader asks about one page, with the answers.
fn questions(seed: u32, mnist: &Dataset) -> Vec<(Window, u8)> {
    let mut dice = Dice::new(seed);
    let page = Page::compose(mnist, &mut dice);
    let mut ink = Ink::of(&page.photographed(&mut dice));
    let oracle = Oracle::new(page, &ink, seed);
    if let Ok(Some(strokes)) = Strokes::find(&mut ink, &oracle) {
        strokes.pieces(Alphabet::Digits, &oracle);
    }
    oracle.into_samples()
}

fn write_idx(path: &Path, shape: &[usize], bytes: &[u8]) -> std::io::Result<()> {
    let mut file = std::fs::File::create(path)?;
    file.write_all(&[0, 0, 8, shape.len() as u8])?;
    shape.iter().try_for_each(|&side| file.write_all(&(side as u32).to_be_bytes()))?;
    file.write_all(bytes)
}
