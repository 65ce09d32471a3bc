//! The draws, within a kernel.

use cubecl::prelude::*;

/// Scrambles a word, one to one, so that each input bit affects every output bit.
#[cube]
fn scramble(word: u32) -> u32 {
    let mut x = word;
    x = (x ^ (x >> 16)) * 0x7feb_352du32;
    x = (x ^ (x >> 15)) * 0x846c_a68bu32;
    x ^ (x >> 16)
}

/// 32 random bits, which also serve as the key of a further stream.
#[cube]
pub fn draw(key: u32, counter: u32) -> u32 {
    scramble(key ^ scramble(counter))
}

/// Uniform in [0, 1).
#[cube]
pub fn uniform(key: u32, counter: u32) -> f32 {
    f32::cast_from(draw(key, counter) >> 8) * (1.0f32 / 16_777_216.0f32)
}

/// Uniform in [-1, 1).
#[cube]
pub fn symmetric(key: u32, counter: u32) -> f32 {
    2.0f32 * uniform(key, counter) - 1.0f32
}

/// Where a random permutation of `0..count` sends `position`.
///
/// A Feistel network permutes words of `2 * half_bits` bits. Results past `count` go through it
/// again, which keeps the map one to one.
#[cube]
pub fn shuffle(key: u32, position: u32, count: u32, half_bits: u32) -> u32 {
    let mask = (1u32 << half_bits) - 1;
    let mut index = position;
    loop {
        #[unroll]
        for round in 0..6u32 {
            let (high, low) = (index >> half_bits, index & mask);
            index = (low << half_bits) | ((high ^ scramble(scramble(key + round) ^ low)) & mask);
        }
        if index < count {
            break;
        }
    }
    index
}
