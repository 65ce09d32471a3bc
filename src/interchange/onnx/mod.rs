//! Writes a model as ONNX, with operators that every runtime has.

use std::io::Read;
use std::path::Path;

use prost::Message;

use crate::config::Activation;
use crate::network::{Layer, Model};
use crate::{Result, checkpoint, files};

const PRODUCER: &str = env!("CARGO_PKG_NAME");
const IR_VERSION: i64 = 7;
const OPSET: i64 = 13;
/// `TensorProto.FLOAT` and `AttributeProto`'s `INT` and `INTS`.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const INTS: i32 = 7;

pub fn write(model: &Model, path: &Path) -> Result<()> {
    let mut graph = Graph { name: model.network.to_string(), ..Graph::default() };
    let [mean, std] = [("input_mean", model.normalisation.mean), ("input_std", model.normalisation.std)]
        .map(|(name, value)| graph.constant(name, &[], &[value]));
    let centred = graph.apply("Sub", &["images", &mean], &[]);
    let mut x = graph.apply("Div", &[&centred, &std], &[]);
    let mut tensors = model.tensors().iter();
    for layer in &model.network.layers {
        let own = tensors.by_ref().take(layer.shapes().map_or(0, |shapes| shapes.len()));
        let constants: Vec<String> =
            own.map(|tensor| graph.constant(&tensor.name, &tensor.shape, &tensor.values)).collect();
        x = match *layer {
            Layer::Conv { kernel, .. } => {
                let shape = [
                    Attribute::ints("kernel_shape", &[kernel; 2]),
                    Attribute::ints("pads", &[kernel / 2; 4]),
                ];
                graph.apply("Conv", &[&x, &constants[0], &constants[1]], &shape)
            }
            Layer::Pool { .. } => graph.apply(
                "MaxPool",
                &[&x],
                &["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[2; 2])),
            ),
            Layer::Dense { .. } => {
                let flat = graph.apply("Flatten", &[&x], &[]);
                graph.apply("Gemm", &[&flat, &constants[0], &constants[1]], &[Attribute::int("transB", 1)])
            }
        };
        x = layer.activation().into_iter().fold(x, |sums, activation| graph.activate(activation, &sums));
    }
    graph.nodes.last_mut().into_iter().for_each(|last| last.output = "logits".into());
    let [height, width] = model.image_size();
    graph.input = Some(batch_of("images", &[1, height, width]));
    graph.output = Some(batch_of("logits", &[model.classes.len()]));
    let file = File {
        ir_version: IR_VERSION,
        producer: PRODUCER.into(),
        graph: Some(graph),
        opset: Some(Opset { version: OPSET }),
        metadata: checkpoint::metadata(model)
            .into_iter()
            .map(|(key, value)| Entry { key: key.into(), value })
            .collect(),
    };
    files::write(path, file.encode_to_vec())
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
        self.constants.push(Constant { dims, data_type: FLOAT, name: name.into(), data });
        name.into()
    }

    fn apply(&mut self, operator: &str, inputs: &[&str], attributes: &[Attribute]) -> String {
        let output = format!("{}_{}", operator.to_lowercase(), self.nodes.len());
        self.nodes.push(Node {
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            output: output.clone(),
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

// The part of onnx.proto that is needed. A repeated field of which we write one is a plain one here.

#[derive(Message)]
struct File {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
    #[prost(message, optional, tag = "8")]
    opset: Option<Opset>,
    #[prost(message, repeated, tag = "14")]
    metadata: Vec<Entry>,
}

#[derive(Message)]
struct Opset {
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    constants: Vec<Constant>,
    #[prost(message, optional, tag = "11")]
    input: Option<Value>,
    #[prost(message, optional, tag = "12")]
    output: Option<Value>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, tag = "2")]
    output: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Clone, Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, tag = "3")]
    int: i64,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
struct Constant {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "vec", tag = "9")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dims: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}
