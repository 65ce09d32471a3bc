//! What the instructions that only compute do to 32-bit words.

use cubecl::ir::{Arithmetic, Bitwise, Comparison, ConstantValue, ElemType, Operation, Operator, Value};

/// From the words of up to three operands to the word of the result.
pub type Function = Box<dyn Fn([u32; 3]) -> u32>;

#[derive(Clone, Copy)]
pub enum Number {
    Float,
    Signed,
    /// A `bool` counts as one, which is 0 or 1.
    Unsigned,
}

impl Number {
    /// `None` for a type that is not 32 bits wide.
    pub fn of(value: Value) -> Option<Self> {
        match value.elem_type() {
            ElemType::Bool => Some(Self::Unsigned),
            other if other.size() != 4 => None,
            ElemType::Float(_) => Some(Self::Float),
            ElemType::Int(_) => Some(Self::Signed),
            ElemType::UInt(_) => Some(Self::Unsigned),
        }
    }

    /// An f64 holds every value of these types exactly.
    pub fn decode(self, word: u32) -> f64 {
        match self {
            Self::Float => f32::from_bits(word).into(),
            Self::Signed => (word as i32).into(),
            Self::Unsigned => word.into(),
        }
    }

    /// An integer is cut towards zero, and wraps round.
    pub fn encode(self, value: f64) -> u32 {
        match self {
            // A NaN loses its payload, so that a sum with an unwritten output does not look unwritten.
            Self::Float if value.is_nan() => f32::NAN.to_bits(),
            Self::Float => (value as f32).to_bits(),
            Self::Signed | Self::Unsigned => value as i64 as u32,
        }
    }
}

pub fn constant(value: ConstantValue) -> u32 {
    match value {
        ConstantValue::Float(float) => (float as f32).to_bits(),
        ConstantValue::Int(int) => int as u32,
        ConstantValue::UInt(int) => int as u32,
        ConstantValue::Bool(is) => is.into(),
    }
}

/// The function of an instruction that works element by element. `input` is the type of its first operand.
pub fn function(operation: &Operation, input: Number, output: Number) -> Option<Function> {
    if let Some(function) = on_bits(operation, input) {
        return Some(Box::new(function));
    }
    let function = on_numbers(operation)?;
    Some(Box::new(move |words| output.encode(function(words.map(|word| input.decode(word))))))
}

fn on_bits(operation: &Operation, input: Number) -> Option<fn([u32; 3]) -> u32> {
    Some(match (operation, input) {
        // The product of two integers may be too large for an f64.
        (Operation::Arithmetic(Arithmetic::Mul(_)), Number::Signed | Number::Unsigned) => {
            |[a, b, _]| a.wrapping_mul(b)
        }
        (Operation::Bitwise(Bitwise::BitwiseAnd(_)) | Operation::Operator(Operator::And(_)), _) => {
            |[a, b, _]| a & b
        }
        (Operation::Bitwise(Bitwise::BitwiseOr(_)) | Operation::Operator(Operator::Or(_)), _) => {
            |[a, b, _]| a | b
        }
        (Operation::Arithmetic(Arithmetic::Powi(_)), _) => {
            |[a, b, _]| f32::from_bits(a).powi(b as i32).to_bits()
        }
        (Operation::Bitwise(Bitwise::BitwiseXor(_)), _) => |[a, b, _]| a ^ b,
        (Operation::Bitwise(Bitwise::BitwiseNot(_)), _) => |[a, ..]| !a,
        (Operation::Bitwise(Bitwise::ShiftLeft(_)), _) => |[a, b, _]| a.wrapping_shl(b),
        (Operation::Bitwise(Bitwise::ShiftRight(_)), Number::Signed) => {
            |[a, b, _]| (a as i32).wrapping_shr(b) as u32
        }
        (Operation::Bitwise(Bitwise::ShiftRight(_)), _) => |[a, b, _]| a.wrapping_shr(b),
        (Operation::Bitwise(Bitwise::CountOnes(_)), _) => |[a, ..]| a.count_ones(),
        (Operation::Operator(Operator::Not(_)), _) => |[a, ..]| (a == 0).into(),
        (Operation::Operator(Operator::Reinterpret(_)), _) => |[a, ..]| a,
        (Operation::Operator(Operator::Select(_)), _) => {
            |[is, then, otherwise]| if is != 0 { then } else { otherwise }
        }
        _ => return None,
    })
}

fn on_numbers(operation: &Operation) -> Option<fn([f64; 3]) -> f64> {
    Some(match operation {
        Operation::Operator(Operator::Cast(_)) => |[a, ..]| a,
        Operation::Arithmetic(arithmetic) => match arithmetic {
            Arithmetic::Add(_) => |[a, b, _]| a + b,
            Arithmetic::Sub(_) => |[a, b, _]| a - b,
            Arithmetic::Mul(_) => |[a, b, _]| a * b,
            Arithmetic::Div(_) => |[a, b, _]| a / b,
            Arithmetic::Rem(_) => |[a, b, _]| a % b,
            Arithmetic::ModFloor(_) => |[a, b, _]| a - b * (a / b).floor(),
            Arithmetic::Fma(_) => |[a, b, c]| a * b + c,
            Arithmetic::Min(_) => |[a, b, _]| a.min(b),
            Arithmetic::Max(_) => |[a, b, _]| a.max(b),
            Arithmetic::Clamp(_) => |[a, low, high]| a.max(low).min(high),
            Arithmetic::Powf(_) => |[a, b, _]| a.powf(b),
            Arithmetic::Neg(_) => |[a, ..]| -a,
            Arithmetic::Abs(_) => |[a, ..]| a.abs(),
            Arithmetic::Recip(_) => |[a, ..]| a.recip(),
            Arithmetic::Sqrt(_) => |[a, ..]| a.sqrt(),
            Arithmetic::Exp(_) => |[a, ..]| a.exp(),
            Arithmetic::Log(_) => |[a, ..]| a.ln(),
            Arithmetic::Tanh(_) => |[a, ..]| a.tanh(),
            Arithmetic::Floor(_) => |[a, ..]| a.floor(),
            Arithmetic::Ceil(_) => |[a, ..]| a.ceil(),
            _ => return None,
        },
        Operation::Comparison(comparison) => match comparison {
            Comparison::Lower(_) => |[a, b, _]| (a < b).into(),
            Comparison::LowerEqual(_) => |[a, b, _]| (a <= b).into(),
            Comparison::Equal(_) => |[a, b, _]| (a == b).into(),
            Comparison::NotEqual(_) => |[a, b, _]| (a != b).into(),
            Comparison::GreaterEqual(_) => |[a, b, _]| (a >= b).into(),
            Comparison::Greater(_) => |[a, b, _]| (a > b).into(),
            Comparison::IsNan(_) => |[a, ..]| a.is_nan().into(),
            Comparison::IsInf(_) => |[a, ..]| a.is_infinite().into(),
        },
        _ => return None,
    })
}
