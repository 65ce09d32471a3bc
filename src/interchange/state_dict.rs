//! From a state dict's named tensors to the lists of modules that it may stand for.

use std::path::Path;

use super::arrangement::{Chain, Choices};
use super::candidate::Candidate;
use super::geometry::Geometry;
use super::part;
use super::unsettled::{Unsettled, named_data};
use crate::config::{ConvLayers, DataFlags, ImportFlags};
use crate::data::{Data, shape_of};
use crate::network::NamedTensor;
use crate::{Error, Result};

const MNIST_SIZE: [usize; 2] = [28, 28];
/// A rarer arrangement is tried as late as so many rarer geometries.
const ARRANGEMENT_RARITY: usize = 4;
/// A message lists at most this many values of `--conv`.
const MOST_LISTED: usize = 12;

/// Errors continue a sentence that the file's name begins.
pub fn candidates(
    tensors: Vec<NamedTensor>,
    flags: &ImportFlags,
    data: &DataFlags,
    path: &Path,
) -> Result<Unsettled> {
    let chain = Chain::of(part::modules(tensors), flags.layers.as_deref())?;
    let choices = chain.choices(flags.activation)?;
    let image_sizes = match chain.has_convolutions() {
        false => vec![shape_of(choices.all[0].parts().first().map_or(0, |first| first.inputs))],
        true => {
            let named =
                named_data(data)?.and_then(|config| Data::load(&config).ok()).map(|data| data.train.size);
            named.into_iter().chain([MNIST_SIZE]).collect()
        }
    };
    let found = image_sizes
        .iter()
        .map(|&size| (size, of_size(&choices, flags, size)))
        .find(|(_, all)| !all.is_empty());
    let (image_size, candidates) = found.ok_or_else(|| misfit(&choices, flags, image_sizes[0]))?;
    let possible = possible_conv(&candidates);
    let open_conv = (flags.conv.is_none() && !possible.is_empty()).then(|| {
        Error::usage("does not record its padding and its pools").fix(format!("Its shapes allow {possible}."))
    });
    let left_out = (!chain.left_out.is_empty()).then(|| {
        format!("--layers leaves out these of {}: {}", path.display(), crate::text::list(&chain.left_out))
    });
    let doubts = [("--layers", choices.doubt), ("--conv", open_conv)]
        .into_iter()
        .filter_map(|(flag, doubt)| Some((flag, doubt?)));
    Ok(Unsettled {
        format: "a state dict",
        candidates,
        image_size,
        activation: flags.activation,
        doubts: doubts.collect(),
        warning: left_out,
    })
}

/// Every arrangement with every geometry that suits it, the commonest first.
fn of_size(choices: &Choices, flags: &ImportFlags, image_size: [usize; 2]) -> Vec<Candidate> {
    let mut all = Vec::new();
    for (index, arrangement) in choices.all.iter().enumerate() {
        let geometries = match &flags.conv {
            Some(conv) => Vec::from_iter(Geometry::given(&conv.0, &arrangement.parts(), image_size)),
            None => Geometry::fitting(&arrangement.parts(), image_size),
        };
        all.extend(geometries.into_iter().zip(ARRANGEMENT_RARITY * index..).map(|(geometry, rarity)| {
            let conv = Some(ConvLayers(geometry.conv())).filter(|conv| !conv.0.is_empty());
            (
                rarity,
                Candidate {
                    modules: geometry.modules(&arrangement.0),
                    layers: Some(arrangement.to_string()),
                    conv,
                },
            )
        }));
    }
    all.sort_by_key(|&(rarity, _)| rarity);
    all.into_iter().map(|(_, candidate)| candidate).collect()
}

/// The values of `--conv` that could be meant, as a list in words.
fn possible_conv(candidates: &[Candidate]) -> String {
    let mut flags: Vec<String> = Vec::new();
    for conv in
        candidates.iter().filter(|each| each.obstacle().is_none()).filter_map(|each| each.conv.as_ref())
    {
        let flag = format!("--conv {conv}");
        if !flags.contains(&flag) {
            flags.push(flag);
        }
    }
    if flags.len() > MOST_LISTED {
        flags.splice(MOST_LISTED.., ["rarer ones".into()]);
    }
    flags.join(" or ")
}

fn misfit(choices: &Choices, flags: &ImportFlags, size @ [height, width]: [usize; 2]) -> Error {
    let possible = possible_conv(&of_size(choices, &ImportFlags { conv: None, ..flags.clone() }, size));
    match &flags.conv {
        Some(conv) if !possible.is_empty() => Error::usage(format!("does not fit --conv {conv}")).fix(format!("Its shapes allow {possible}.")),
        Some(_) if choices.all[0].parts().iter().all(|part| !part.is_convolution()) => Error::usage("has no convolutions").fix("Leave out --conv."),
        _ => Error::new(format!("does not fit {height}×{width} images: its convolutions do not give the input size of a Linear layer with any usual padding and pooling"))
            .fix("If it takes images of another size, name such data with --data."),
    }
}
