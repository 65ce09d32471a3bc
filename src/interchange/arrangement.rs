//! How a state dict's modules are put together: their order, and where the activations lie between them.
//! `--layers` spells one arrangement. Without it there may be several, for the evidence to choose from.

use std::fmt;

use super::order::{self, Order};
use super::part::{Kind, Modules, Part, TRANSPOSE};
use crate::config::Activation;
use crate::data::numbers_in;
use crate::text::list;
use crate::{Error, Result, limits};

/// In `--layers`, this stands for the activation, to say on which side of it a norm lies.
const ACTIVATION: &str = "act";
/// In `--layers`, this joins two layers that have no activation between them.
const JOIN: char = '+';
/// With more norms than this whose side is open, all are taken to lie on the same side.
const MOST_OPEN_NORMS: usize = 3;

/// The modules in the order of the forward pass, each with whether the activation follows it.
#[derive(Clone)]
pub struct Arrangement<'a>(pub Vec<(&'a Part, bool)>);

/// The modules that take part, and the words of `--layers` if it is given.
pub struct Chain {
    parts: Vec<Part>,
    words: Option<Vec<String>>,
    /// The modules that `--layers` does not name.
    pub left_out: Vec<String>,
}

/// The arrangements that a state dict allows, the likeliest first.
pub struct Choices<'a> {
    pub all: Vec<Arrangement<'a>>,
    /// What the file leaves open, unless the first arrangement can be taken without evidence.
    pub doubt: Option<Error>,
}

impl Chain {
    /// Errors continue a sentence that the file's name begins, here and below.
    pub fn of(mut modules: Modules, layers: Option<&str>) -> Result<Self> {
        if modules.len() > 2 * (limits::HIDDEN_LAYERS + 1) {
            return Err(Error::new(format!(
                "has more than the limit of {} hidden layers",
                limits::HIDDEN_LAYERS
            )));
        }
        let Some(layers) = layers else {
            let mut parts: Vec<Part> = modules.into_iter().map(Part::of).collect::<Result<_>>()?;
            parts.sort_by_cached_key(|part| numbers_in(&part.name));
            return Ok(Self { parts, words: None, left_out: Vec::new() });
        };
        let words: Vec<String> =
            layers.replace(JOIN, &format!(",{JOIN},")).split(',').map(|word| word.trim().into()).collect();
        let known: Vec<String> = modules.keys().cloned().collect();
        let is_layer =
            |word: &&String| known.contains(word) || **word != ACTIVATION && !word.starts_with(JOIN);
        let part = |name: &String| {
            Part::of(modules.remove_entry(name).ok_or_else(|| {
                Error::usage(format!("has no layer `{name}`, or --layers names it twice"))
                    .fix(format!("It has {}.", list(&known)))
            })?)
        };
        let parts: Vec<Part> = words.iter().filter(is_layer).map(part).collect::<Result<_>>()?;
        let in_order: Vec<&Part> = parts.iter().collect();
        if let Some(at) = (1..parts.len()).find(|&at| !order::can_follow(&in_order[..at], &parts[at])) {
            let (below, above) = (&parts[at - 1], &parts[at]);
            return Err(Error::usage(format!(
                "cannot have `{}`, which takes {} inputs, after `{}`, which gives {}",
                above.name, above.inputs, below.name, below.outputs
            ))
            .fix("Give --layers in the order of the forward pass."));
        }
        Ok(Self { parts, words: Some(words), left_out: modules.into_keys().collect() })
    }

    pub fn has_convolutions(&self) -> bool {
        self.parts.iter().any(Part::is_convolution)
    }

    /// `activation` is the given one, which may rule out a norm's lying after it.
    pub fn choices(&self, activation: Option<Activation>) -> Result<Choices<'_>> {
        if let Some(channels @ 2..) =
            self.parts.iter().filter(|part| part.is_convolution()).map(|part| part.inputs).min()
        {
            return Err(Error::new(format!(
                "takes images of {channels} channels, and only grey ones can be used"
            )));
        }
        let shapes: Vec<String> = self
            .parts
            .iter()
            .map(|part| format!("{} ({}→{})", part.name, part.inputs, part.outputs))
            .collect();
        let open_order =
            Error::usage(format!("has layers that fit together in more than one order: {}", list(&shapes)))
                .fix("Name them with --layers a,b,c, in the order in which its `forward` uses them.");
        let orders = match self
            .words
            .as_ref()
            .map_or_else(|| order::find(&self.parts), |_| Order::Among(vec![(0..self.parts.len()).collect()]))
        {
            Order::Among(orders) => orders,
            Order::Open => return Err(open_order),
            Order::Impossible => {
                return Err(Error::usage(format!(
                    "has layers that do not form one chain: {}",
                    list(&shapes)
                ))
                .fix(format!(
                    "Name those of one chain with --layers. If the weights are [inputs, outputs]: {TRANSPOSE}"
                )));
            }
        };
        let mut choices = Choices { all: Vec::new(), doubt: (orders.len() > 1).then_some(open_order) };
        for order in orders {
            let Choices { all, doubt } =
                self.with_activations(order.iter().map(|&at| &self.parts[at]).collect(), activation);
            choices.all.extend(all);
            choices.doubt = choices.doubt.or(doubt);
        }
        Ok(choices)
    }

    fn says(&self, pair: [&str; 2]) -> bool {
        self.words.as_ref().is_some_and(|words| words.windows(2).any(|words| words == pair))
    }

    /// The ways to put activations between modules that are in this order.
    fn with_activations<'a>(&self, parts: Vec<&'a Part>, activation: Option<Activation>) -> Choices<'a> {
        let last_linear = parts.iter().rposition(|part| !part.is_norm()).unwrap_or(0);
        let is_adjacent = |at: usize| parts[at].distance_to(parts[at + 1]) == Some(1);
        // In a `Sequential` the activations take numbers too. In a `ModuleList` they do not, so none is skipped.
        let is_sequential = parts.windows(2).any(|pair| pair[0].distance_to(pair[1]) > Some(1));
        let (mut usual, mut open_norms) =
            (Arrangement(parts.iter().map(|&part| (part, false)).collect()), Vec::new());
        for at in (0..last_linear).filter(|&at| !parts[at].is_norm()) {
            let Kind::Norm(norm) = &parts[at + 1].kind else {
                usual.0[at].1 = match &self.words {
                    Some(_) => !self.says([&parts[at].name, &JOIN.to_string()]),
                    None => !(is_sequential && is_adjacent(at)),
                };
                continue;
            };
            let name = parts[at + 1].name.as_str();
            let is_norm_first = if self.says([ACTIVATION, name]) {
                false
            } else if self.says([name, ACTIVATION])
                || is_sequential && is_adjacent(at)
                || activation.is_some_and(|given| !norm.may_follow(given))
            {
                true
            } else if is_sequential && is_adjacent(at + 1) {
                false
            } else {
                open_norms.push(at);
                true
            };
            usual.0[at + usize::from(is_norm_first)].1 = true;
        }

        let doubt = open_norms.first().map(|&at| {
            Error::usage(format!(
                "does not say whether `{}` comes before the activation or after it",
                parts[at + 1].name
            ))
            .fix(format!(
                "Put `{ACTIVATION}` beside each norm in --layers: {usual} for before, {} for after.",
                usual.with_norms_last(&open_norms)
            ))
        });
        let subset = |bits: usize| -> Vec<usize> {
            open_norms.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, &at)| at).collect()
        };
        let moved: Vec<Vec<usize>> = match open_norms.len() {
            count @ ..=MOST_OPEN_NORMS => (0..1 << count).map(subset).collect(),
            _ => vec![Vec::new(), open_norms.clone()],
        };
        let mut all: Vec<Arrangement> = moved.iter().map(|norms| usual.with_norms_last(norms)).collect();
        if self.words.is_none() && activation.is_none() {
            // A `forward` may leave out one activation, those of its convolutions, or all.
            let gaps: Vec<usize> =
                (0..last_linear).filter(|&at| !parts[at].is_norm() && !parts[at + 1].is_norm()).collect();
            let flipped = |gaps: &[usize]| {
                let mut other = usual.clone();
                gaps.iter().for_each(|&at| other.0[at].1 ^= true);
                other
            };
            let of_convolutions = &gaps[..gaps.partition_point(|&at| parts[at].is_convolution())];
            let mut several = vec![of_convolutions, &gaps];
            several.dedup();
            all.extend(
                gaps.chunks(1).take(4).chain(several.into_iter().filter(|gaps| gaps.len() > 1)).map(flipped),
            );
        }
        Choices { all, doubt }
    }
}

impl Arrangement<'_> {
    /// Moves the activation ahead of the norm that follows each of these layers.
    fn with_norms_last(&self, layers: &[usize]) -> Self {
        let mut other = self.clone();
        layers.iter().for_each(|&at| (other.0[at].1, other.0[at + 1].1) = (true, false));
        other
    }

    pub fn parts(&self) -> Vec<&Part> {
        self.0.iter().map(|&(part, _)| part).collect()
    }
}

/// As `--layers` takes it.
impl fmt::Display for Arrangement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, &(part, is_activated)) in self.0.iter().enumerate() {
            write!(f, "{}", part.name)?;
            let Some((next, _)) = self.0.get(at + 1) else { break };
            match (is_activated, part.is_norm() || next.is_norm()) {
                (true, true) => write!(f, ",{ACTIVATION},"),
                (false, false) => write!(f, "{JOIN}"),
                _ => write!(f, ","),
            }?;
        }
        Ok(())
    }
}
