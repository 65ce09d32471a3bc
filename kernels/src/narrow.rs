//! From f32 to the type that products read.

use cubecl::frontend::comptime::device_properties;
use cubecl::prelude::*;

use crate::Element;
use crate::capabilities::converts_to_nearest;

/// Rounds to the nearest `E`, ties to even, as the host does.
///
/// A conversion that cuts bf16 short would bias every product. Where it might, the value is
/// rounded first, so that the conversion is exact.
#[cube]
pub fn narrow<E: Float, N: Size>(values: Vector<f32, N>) -> Vector<E, N> {
    let (target, device) = (type_of::<E>(), device_properties());
    let mut rounded = values;
    if comptime![target.storage_type() == Element::Bf16.storage() && !converts_to_nearest(&device)] {
        #[unroll]
        for lane in 0..N::value() {
            let value = values.extract(lane);
            rounded.insert(lane, cut_to_bf16(value, 0x7fff + ((u32::reinterpret(value) >> 16) & 1)));
        }
    }
    Vector::cast_from(rounded)
}

#[cube]
pub fn narrow_one<E: Float>(value: f32) -> E {
    narrow::<E, Const<2>>(Vector::new(value)).extract(0usize)
}

/// Rounds deltas up or down by turns, so that over many rows the errors cancel.
///
/// An untrained network gives all rows of a class nearly the same delta. Rounded to nearest they
/// would err the same way, and a gradient, in which the deltas themselves cancel, would keep that.
#[cube]
pub fn narrow_dithered<E: Float, N: Size>(values: Vector<f32, N>, turn: usize) -> Vector<E, N> {
    let target = type_of::<E>();
    let mut rounded = values;
    if comptime![target.storage_type() == Element::Bf16.storage()] {
        let nudge = dither(turn);
        #[unroll]
        for lane in 0..N::value() {
            rounded.insert(lane, cut_to_bf16(values.extract(lane), nudge));
        }
    }
    Vector::cast_from(rounded)
}

/// What is added to a number's low 16 bits before they are dropped. Steps of the golden ratio spread these evenly.
#[cube]
pub fn dither(turn: usize) -> u32 {
    (0x8000_0000u32 + turn as u32 * 0x9e37_79b9u32) >> 16
}

#[cube]
pub fn narrow_one_dithered<E: Float>(value: f32, turn: usize) -> E {
    narrow_dithered::<E, Const<2>>(Vector::new(value), turn).extract(0usize)
}

/// Adds `nudge` to the 16 bits that bf16 lacks, and drops them.
#[cube]
fn cut_to_bf16(value: f32, nudge: u32) -> f32 {
    let bits = u32::reinterpret(value);
    let is_nan = bits & 0x7fff_ffff > 0x7f80_0000;
    f32::reinterpret(select(is_nan, bits, (bits + nudge) & 0xffff_0000u32))
}
