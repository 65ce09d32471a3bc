//! Follows the images through an ONNX graph, and makes a module of each node that they pass.
//! Errors continue a sentence that the file's name begins.

use std::collections::HashSet;

use super::constants::Constants;
use super::proto::{Attribute, Graph, Node};
use crate::config::Activation;
use crate::data::shape_of;
use crate::interchange::batch_norm::{BatchNorm, EPSILON};
use crate::interchange::candidate::Candidate;
use crate::interchange::linear::Linear;
use crate::interchange::module::Module;
use crate::interchange::pool::Pool;
use crate::interchange::unsettled::Unsettled;
use crate::network::{NamedTensor, transposed};

type Result<T> = std::result::Result<T, String>;

struct Walk {
    constants: Constants,
    modules: Vec<Module>,
    activation: Option<Activation>,
    image_size: [usize; 2],
    channels: usize,
    /// Whether the values lie pixel by pixel, as Keras has them, and not channel by channel.
    is_channels_last: bool,
}

pub fn translate(graph: &Graph, constants: Constants) -> Result<Unsettled> {
    let input =
        graph.inputs.iter().find(|input| !constants.contains_key(&input.name)).ok_or("has no input")?;
    let dims = input
        .kind
        .iter()
        .flat_map(|kind| &kind.tensor)
        .flat_map(|tensor| &tensor.shape)
        .flat_map(|shape| &shape.dims);
    let image_size = image_size(&dims.map(|dim| dim.size.unwrap_or(-1) as f32).collect::<Vec<_>>())?;
    let mut walk = Walk {
        constants,
        modules: Vec::new(),
        activation: None,
        image_size,
        channels: 1,
        is_channels_last: false,
    };

    // The other nodes work out shapes, or rearrange a constant.
    let (mut reached, mut chain) = (HashSet::from([&input.name]), Vec::new());
    for node in graph.nodes.iter().filter(|node| node.operator != "Shape") {
        if node.inputs.iter().any(|name| reached.contains(name)) {
            reached.extend(&node.outputs);
            chain.push(node);
        } else {
            walk.fold(node);
        }
    }
    // What follows the last dense layer keeps the order of the classes, so it is left out.
    let keeps_order = |node: &mut &Node| {
        ["Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Relu", "Identity", "ArgMax"].contains(&&*node.operator)
    };
    while chain.pop_if(keeps_order).is_some() {}

    let (mut rest, mut current) = (&chain[..], &input.name);
    while let [node, ..] = rest {
        let length = if walk.is_gelu(rest) {
            walk.activate(Activation::Gelu).map(|()| GELU_NODES)
        } else {
            walk.add(node).map(|()| 1)
        }?;
        let (taken, after) = rest.split_at(length);
        if !node.inputs.contains(current) {
            return Err(format!(
                "branches before its {} node, and only a chain of layers can be read",
                node.operator
            ));
        }
        (rest, current) = (after, taken[length - 1].outputs.first().ok_or("has a node without an output")?);
    }
    let candidates = vec![Candidate { modules: walk.modules, layers: None, conv: None }];
    Ok(Unsettled {
        format: "an ONNX model",
        candidates,
        image_size: walk.image_size,
        activation: Some(walk.activation.unwrap_or_default()),
        doubts: Vec::new(),
        warning: None,
    })
}

/// The image in a tensor with these sides, of which unknown ones are not positive.
fn image_size(sides: &[f32]) -> Result<[usize; 2]> {
    let without_batch = &sides[usize::from(sides.len() > 1)..];
    match without_batch.iter().filter(|&&side| side > 1.0).map(|&side| side as usize).collect::<Vec<_>>()[..]
    {
        [] => Ok([28, 28]),
        [pixels] => Ok(shape_of(pixels)),
        [height, width] => Ok([height, width]),
        _ => Err(format!("takes an input of {without_batch:?}, and only grey images can be used")),
    }
}

/// Before opset 20, GELU is written as x · (erf(x / √2) + 1) · 0.5, in any order.
const GELU_NODES: usize = 5;

impl Node {
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    fn int(&self, name: &str, absent: i64) -> i64 {
        self.attribute(name).map_or(absent, |attribute| attribute.int)
    }

    fn float(&self, name: &str, absent: f32) -> f32 {
        self.attribute(name).map_or(absent, |attribute| attribute.float)
    }

    fn text(&self, name: &str) -> &[u8] {
        self.attribute(name).map_or(&[], |attribute| &attribute.text)
    }

    fn lacking(&self, what: &str) -> String {
        format!("uses the operator {} with {what}, which cannot be run here", self.operator)
    }

    /// The value of an attribute that has one for each side, and must have the same for all.
    fn for_all_sides(&self, name: &str, absent: i64) -> Result<i64> {
        match self.attribute(name).map_or(&[][..], |attribute| &attribute.ints) {
            [] => Ok(absent),
            all @ [first, ..] if all.iter().all(|value| value == first) => Ok(*first),
            all => Err(self.lacking(&format!("{name} of {all:?}"))),
        }
    }

    fn require(&self, name: &str, absent: i64, wanted: i64) -> Result<()> {
        let value = self.for_all_sides(name, self.int(name, absent))?;
        if value == wanted { Ok(()) } else { Err(self.lacking(&format!("{name} of {value}"))) }
    }
}

impl Walk {
    fn operand(&self, node: &Node, index: usize) -> Option<&NamedTensor> {
        self.constants.get(node.inputs.get(index)?)
    }

    /// A value for each of so many channels. `absent` stands in if the node has no such input.
    fn vector(&self, node: &Node, index: usize, channels: usize, absent: f32) -> Result<Vec<f32>> {
        match self.operand(node, index).map(|tensor| &tensor.values[..]) {
            None if node.inputs.get(index).is_none_or(String::is_empty) => Ok(vec![absent; channels]),
            Some(&[value]) => Ok(vec![value; channels]),
            Some(values) if values.len() == channels => Ok(values.into()),
            _ => Err(node.lacking("an operand that is not one constant for each channel")),
        }
    }

    fn fold(&mut self, node: &Node) {
        let (Some(mut tensor), Some(name)) = (self.operand(node, 0).cloned(), node.outputs.first()) else {
            return;
        };
        match (&*node.operator, &tensor.shape[..], self.operand(node, 1)) {
            ("Identity" | "Cast", ..) => {}
            ("Transpose", &[rows @ (1..), cols @ (1..)], _) => {
                (tensor.shape, tensor.values) = (vec![cols, rows], transposed(&tensor.values, rows))
            }
            ("Reshape", _, Some(sides)) => {
                let sides: Vec<usize> = sides.values.iter().map(|&side| side as usize).collect();
                let fits = sides.iter().try_fold(1_usize, |len, &side| len.checked_mul(side))
                    == Some(tensor.values.len());
                tensor.shape = if fits { sides } else { vec![tensor.values.len()] };
            }
            _ => return,
        }
        self.constants.insert(name.clone(), tensor);
    }

    fn is_gelu(&self, nodes: &[&Node]) -> bool {
        let Some(nodes) = nodes.get(..GELU_NODES) else { return false };
        let has = |operator: &str, number: f32| {
            let operands =
                nodes.iter().filter(|node| node.operator == operator).flat_map(|node| &node.inputs);
            operands
                .filter_map(|name| self.constants.get(name))
                .any(|operand| matches!(operand.values[..], [value] if (value - number).abs() < 1e-3))
        };
        let root = std::f32::consts::SQRT_2;
        nodes.iter().all(|node| ["Div", "Mul", "Add", "Erf"].contains(&&*node.operator))
            && nodes[0].operator != "Add"
            && nodes.iter().any(|node| node.operator == "Erf")
            && (has("Div", root) || has("Mul", root.recip()))
            && has("Add", 1.0)
            && has("Mul", 0.5)
    }

    fn activate(&mut self, activation: Activation) -> Result<()> {
        if let Some(other) = self.activation.replace(activation).filter(|&other| other != activation) {
            return Err(format!(
                "uses both {other} and {activation}, and a network here has one kind of activation"
            ));
        }
        self.modules.push(Module::Activation);
        Ok(())
    }

    fn is_at_input(&self) -> bool {
        self.modules.iter().all(|module| matches!(module, Module::Rescale(..)))
    }

    fn add(&mut self, node: &Node) -> Result<()> {
        let module = match &*node.operator {
            "Relu" => return self.activate(Activation::Relu),
            "Tanh" => return self.activate(Activation::Tanh),
            "Sigmoid" => return self.activate(Activation::Sigmoid),
            "Gelu" if node.text("approximate") != b"tanh" => return self.activate(Activation::Gelu),
            "Flatten" | "Squeeze" | "Unsqueeze" | "Identity" | "Dropout" | "Cast" => return Ok(()),
            "Pad"
                if self.operand(node, 1).map_or(node.require("pads", 1, 0).is_ok(), |pads| {
                    pads.values.iter().all(|&pad| pad == 0.0)
                }) =>
            {
                return Ok(());
            }
            "Reshape" => {
                let sides =
                    self.operand(node, 1).filter(|sides| self.is_at_input() && sides.values.len() == 4);
                self.image_size = sides.map_or(Ok(self.image_size), |sides| image_size(&sides.values))?;
                return Ok(());
            }
            "Transpose" => {
                self.is_channels_last = match node.attribute("perm").map(|perm| &perm.ints[..]) {
                    Some([0, 2, 3, 1]) => true,
                    Some([0, 3, 1, 2]) => false,
                    _ => return Err(node.lacking("an order of axes that moves more than the channels")),
                };
                return Ok(());
            }
            "Conv" => self.convolution(node)?,
            "Gemm" | "MatMul" => self.dense(node)?,
            "BatchNormalization" => self.norm(node)?,
            "Add" | "Sub" | "Mul" | "Div" => self.arithmetic(node)?,
            "MaxPool" => pool(node, Pool::MAXIMUM)?,
            "AveragePool" => pool(node, Pool::AVERAGE)?,
            other => return Err(format!("uses the operator {other}, which cannot be run here")),
        };
        self.modules.push(module);
        Ok(())
    }

    fn convolution(&mut self, node: &Node) -> Result<Module> {
        ["strides", "dilations", "group"].into_iter().try_for_each(|name| node.require(name, 1, 1))?;
        let weight =
            self.operand(node, 1).ok_or_else(|| node.lacking("weights that are not constant floats"))?;
        let (filters, kernel) = match weight.shape[..] {
            [filters @ (1..), channels, kernel @ (1..), width]
                if kernel == width && channels == self.channels =>
            {
                (filters, kernel)
            }
            _ => return Err(node.lacking(&format!("a weight of {:?}", weight.shape))),
        };
        let padding = match node.text("auto_pad") {
            b"SAME_UPPER" | b"SAME_LOWER" if kernel % 2 == 0 => {
                return Err(node.lacking("more padding on one side"));
            }
            b"SAME_UPPER" | b"SAME_LOWER" => kernel / 2,
            _ => node.for_all_sides("pads", 0)? as usize,
        };
        let layer = Linear { weight: weight.values.clone(), bias: self.vector(node, 2, filters, 0.0)? };
        self.channels = filters;
        Ok(Module::Conv { filters: layer.into(), kernel, padding, stride: 1 })
    }

    fn dense(&mut self, node: &Node) -> Result<Module> {
        node.require("transA", 0, 0)?;
        let weight =
            self.operand(node, 1).filter(|weight| weight.shape.len() == 2 && !weight.values.is_empty());
        let NamedTensor { shape, values, .. } =
            weight.ok_or_else(|| node.lacking("weights that are not a constant matrix of floats"))?;
        let (outputs, mut weight) = match node.int("transB", 0) {
            0 => (shape[1], transposed(values, shape[0])),
            _ => (shape[0], values.clone()),
        };
        let inputs = weight.len() / outputs;
        let follows_dense = self.modules.iter().any(|module| matches!(module, Module::Linear(_)));
        if !inputs.is_multiple_of(self.channels) || follows_dense && inputs != self.channels {
            return Err("has layers whose sizes do not fit each other".into());
        }
        if self.is_channels_last {
            weight = weight.chunks(inputs).flat_map(|row| transposed(row, inputs / self.channels)).collect();
        }
        let times = |values: Vec<f32>, name: &str| {
            values.into_iter().map(|value| value * node.float(name, 1.0)).collect()
        };
        let layer = Linear {
            weight: times(weight, "alpha"),
            bias: times(self.vector(node, 2, outputs, 0.0)?, "beta"),
        };
        (self.channels, self.is_channels_last) = (outputs, false);
        Ok(Module::Linear(layer.into()))
    }

    fn norm(&mut self, node: &Node) -> Result<Module> {
        let pixels = self.image_size[0].saturating_mul(self.image_size[1]);
        if self.is_at_input() && self.operand(node, 1).is_some_and(|scales| scales.values.len() == pixels) {
            self.channels = pixels;
        }
        let [weight, bias, means, variances] =
            [1, 2, 3, 4].map(|index| self.vector(node, index, self.channels, 0.0));
        let excess = node.float("epsilon", EPSILON as f32) - EPSILON as f32;
        let variances = variances?.into_iter().map(|variance| variance + excess).collect();
        Ok(Module::Norm(BatchNorm { weight: weight?, bias: bias?, means: means?, variances }.into()))
    }

    /// A node that adds, subtracts, multiplies or divides by a constant.
    fn arithmetic(&self, node: &Node) -> Result<Module> {
        let is_swapped = ["Add", "Mul"].contains(&&*node.operator) && self.operand(node, 0).is_some();
        let numbers = self.vector(node, usize::from(!is_swapped), self.channels, 0.0)?;
        let scale_and_shift = |number: f32| match &*node.operator {
            "Add" => (1.0, number),
            "Sub" => (1.0, -number),
            "Mul" => (number, 0.0),
            _ => (number.recip(), 0.0),
        };
        let (scales, shifts): (Vec<f32>, Vec<f32>) = numbers.into_iter().map(scale_and_shift).unzip();
        Ok(if self.is_at_input() {
            Module::Rescale(scales[0], shifts[0])
        } else {
            Module::Norm(BatchNorm::affine(scales, shifts).into())
        })
    }
}

/// A size that `ceil_mode` or `auto_pad` changes is found out by the dense layer that it then does not fit.
fn pool(node: &Node, pool: Pool) -> Result<Module> {
    let wanted = [("kernel_shape", 0, 2), ("strides", 1, 2), ("pads", 0, 0), ("dilations", 1, 1)];
    wanted
        .into_iter()
        .try_for_each(|(name, absent, wanted)| node.require(name, absent, wanted))
        .map(|()| Module::Pool(pool))
}
