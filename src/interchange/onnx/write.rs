//! Writes a model as ONNX, with operators that every runtime has.

use std::io::Read;
use std::path::Path;

use prost::Message;

use super::proto::{
    Attribute, Constant, Dimension, Entry, FLOAT, File, Graph, Node, Opset, Shape, TensorType, Type, Value,
};
use crate::config::Activation;
use crate::network::{Kind, Model};
use crate::{Result, checkpoint, files};

const PRODUCER: &str = env!("CARGO_PKG_NAME");
const IR_VERSION: i64 = 7;
const OPSET: i64 = 13;
/// `AttributeProto`'s `INT` and `INTS`.
const INT: i32 = 2;
const INTS: i32 = 7;

pub fn write(model: &Model, path: &Path) -> Result<()> {
    let metadata =
        checkpoint::metadata(model).into_iter().map(|(key, value)| Entry { key: key.into(), value });
    let file = File {
        ir_version: IR_VERSION,
        producer: PRODUCER.into(),
        graph: Some(graph(model)),
        opset: Some(Opset { version: OPSET }),
        metadata: metadata.collect(),
    };
    files::write(path, file.encode_to_vec())
}

pub fn graph(model: &Model) -> Graph {
    let mut graph = Graph { name: model.network.to_string(), ..Graph::default() };
    let [mean, std] = [("input_mean", model.normalisation.mean), ("input_std", model.normalisation.std)]
        .map(|(name, value)| graph.constant(name, &[], &[value]));
    let centred = graph.apply("Sub", &["images", &mean], &[]);
    let mut x = graph.apply("Div", &[&centred, &std], &[]);
    for (layer, own) in model.network.tensor_ranges() {
        if layer.is_dense() {
            x = graph.apply("Flatten", &[&x], &[]);
        }
        let constants: Vec<String> = model.tensors()[own]
            .iter()
            .map(|tensor| graph.constant(&tensor.name, &tensor.shape, &tensor.values))
            .collect();
        let inputs: Vec<&str> = [&x].into_iter().chain(&constants).map(String::as_str).collect();
        let window = ["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[2; 2]));
        x = match layer.kind {
            Kind::Conv { kernel, padding, .. } => graph.apply(
                "Conv",
                &inputs,
                &[Attribute::ints("kernel_shape", &[kernel; 2]), Attribute::ints("pads", &[padding; 4])],
            ),
            Kind::MaxPool => graph.apply("MaxPool", &inputs, &window),
            Kind::AvgPool => graph.apply("AveragePool", &inputs, &window),
            // Its default epsilon is ours.
            Kind::BatchNorm => graph.apply("BatchNormalization", &inputs, &[]),
            Kind::Dense { .. } => graph.apply("Gemm", &inputs, &[Attribute::int("transB", 1)]),
        };
        x = layer.activation.into_iter().fold(x, |sums, activation| graph.activate(activation, &sums));
    }
    graph.nodes.last_mut().into_iter().for_each(|last| last.outputs = vec!["logits".into()]);
    let [height, width] = model.image_size();
    graph.inputs.push(batch_of("images", &[1, height, width]));
    graph.outputs.push(batch_of("logits", &[model.classes.len()]));
    graph
}

/// Whether `write` made this file.
pub fn is_export(path: &Path) -> bool {
    let start = File { ir_version: IR_VERSION, producer: PRODUCER.into(), ..File::default() }.encode_to_vec();
    let mut head = vec![0; start.len()];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == start
}

impl Graph {
    /// These return the name of the value that they add.
    fn constant(&mut self, name: &str, shape: &[usize], values: &[f32]) -> String {
        let (dims, data) = (
            shape.iter().map(|&side| side as i64).collect(),
            values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        );
        self.constants.push(Constant {
            dims,
            data_type: FLOAT,
            name: name.into(),
            data,
            ..Constant::default()
        });
        name.into()
    }

    fn apply(&mut self, operator: &str, inputs: &[&str], attributes: &[Attribute]) -> String {
        let output = format!("{}_{}", operator.to_lowercase(), self.nodes.len());
        self.nodes.push(Node {
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            outputs: vec![output.clone()],
            name: output.clone(),
            operator: operator.into(),
            attributes: attributes.into(),
        });
        output
    }

    fn with_number(&mut self, operator: &str, x: &str, number: f32) -> String {
        let number = self.constant(&format!("number_{}", self.nodes.len()), &[], &[number]);
        self.apply(operator, &[x, &number], &[])
    }

    fn activate(&mut self, activation: Activation, x: &str) -> String {
        match activation {
            Activation::Relu => self.apply("Relu", &[x], &[]),
            Activation::Tanh => self.apply("Tanh", &[x], &[]),
            Activation::Sigmoid => self.apply("Sigmoid", &[x], &[]),
            // It has an operator of its own only from opset 20.
            Activation::Gelu => {
                let scaled = self.with_number("Div", x, std::f32::consts::SQRT_2);
                let erf = self.apply("Erf", &[&scaled], &[]);
                let twice_below = self.with_number("Add", &erf, 1.0);
                let twice = self.apply("Mul", &[x, &twice_below], &[]);
                self.with_number("Mul", &twice, 0.5)
            }
        }
    }
}

impl Attribute {
    fn int(name: &str, int: i64) -> Self {
        Self { name: name.into(), int, kind: INT, ..Self::default() }
    }

    fn ints(name: &str, ints: &[usize]) -> Self {
        Self {
            name: name.into(),
            ints: ints.iter().map(|&int| int as i64).collect(),
            kind: INTS,
            ..Self::default()
        }
    }
}

/// Floats of [N, sides…].
fn batch_of(name: &str, sides: &[usize]) -> Value {
    let fixed = sides.iter().map(|&side| Dimension { size: Some(side as i64), name: None });
    let dims = std::iter::once(Dimension { size: None, name: Some("N".into()) }).chain(fixed).collect();
    Value {
        name: name.into(),
        kind: Some(Type { tensor: Some(TensorType { element: FLOAT, shape: Some(Shape { dims }) }) }),
    }
}
