//! EMNIST stores its images column by column, and numbers its letters. Nothing in a file says that
//! it is EMNIST, so in every format the name has to.

use std::path::Path;

use super::Images;
use super::dataset::transpose;
use super::names::words;

pub fn correct(path: &Path, set: &mut Images) {
    let words = words(&path.file_name().unwrap_or_default().to_string_lossy().to_lowercase());
    if !words.iter().any(|word| word == "emnist") {
        return;
    }
    set.size = transpose(&mut set.pixels, set.size);
    set.notes.tell("the name says EMNIST, whose images are stored transposed, so they are turned upright");
    if lies_on_its_side(set) {
        set.notes.warn(format!(
            "{} may have been upright already; if samples.png shows it sideways, take `emnist` out of its name",
            set.origin
        ));
    }
    let Some((first, characters)) = words.iter().find_map(|word| characters(word)) else { return };
    for label in set.labels.iter_mut().flat_map(|labels| &mut labels.names) {
        let place = label.parse::<usize>().ok().and_then(|number| number.checked_sub(first));
        if let Some(character) = place.and_then(|place| characters.chars().nth(place)) {
            *label = character.into();
        }
    }
}

/// A split's first label, and the characters from that on.
fn characters(split: &str) -> Option<(usize, &'static str)> {
    match split {
        "letters" => Some((1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")),
        "balanced" | "bymerge" => Some((0, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt")),
        "byclass" => Some((0, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")),
        _ => None,
    }
}

/// Handwriting is taller than it is wide, on the whole.
fn lies_on_its_side(set: &Images) -> bool {
    let [height, width] = set.size;
    let spread = |offset: &dyn Fn(usize) -> usize| -> usize {
        set.spread(1000)
            .flat_map(|image| image.iter().enumerate())
            .map(|(at, &grey)| usize::from(grey) * offset(at).pow(2))
            .sum()
    };
    let across = spread(&|at| (2 * (at % width) + 1).abs_diff(width));
    let down = spread(&|at| (2 * (at / width) + 1).abs_diff(height));
    across * 4 > down * 5
}
