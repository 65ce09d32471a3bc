//! The first layer's forward pass, by the planes that own its weights.

use cubecl::prelude::*;
use half::{bf16, f16};

use super::fragments::{Pair, Unit, multiply};
use super::memory::Memory;
use super::shape::{BLOCK_BYTES, CHUNK, ROW_BYTES, TILE};
use super::state::State;
use crate::{Quad, ptx};

/// Multiplies the plane's pixels by its weights, and leaves each 8 samples' partial sums in their plane's mailbox.
#[cube]
pub(super) fn forward(state: &State, memory: &Memory, unit: &Unit, turn: usize) {
    let shape = comptime![memory.shape];
    let (tiles, blocks, pitch) = comptime![(shape.first_tiles(), shape.blocks, shape.image_pitch())];
    let row = unit.lane % TILE * pitch + (unit.lane / TILE + 2 * tiles * unit.plane) * ROW_BYTES;
    let images = memory.images(turn) + row as u32;
    let mail = unit.word_address(memory.mailbox(0usize) + (unit.plane * blocks * BLOCK_BYTES) as u32);
    // Gradients that wait for the next chunk leave registers for only half of the sums.
    let rounds = comptime![if shape.chunks > 1 { 2 } else { 1 }];
    let at_once = comptime![CHUNK / TILE / rounds];
    #[unroll]
    for round in 0..rounds {
        let mut sums = Array::<Quad<f32>>::new(comptime![at_once * blocks]);
        #[unroll]
        for i in 0..comptime![at_once * blocks] {
            sums[i] = Quad::new(0.0f32);
        }
        #[unroll]
        for tile in 0..tiles {
            let mut weights = Sequence::<Pair<u32>>::new();
            #[unroll]
            for block in 0..blocks {
                let quad = state.weights(comptime![shape.quad(tile, block)]);
                weights.push(ptx::transpose(ptx::round_pairs::<bf16>(quad)));
            }
            #[unroll]
            for nth in 0..at_once {
                let offset = comptime![(round * at_once + nth) * TILE * pitch + 2 * tile * ROW_BYTES];
                let pixels = ptx::load_matrices::<Quad<u32>>(images, offset, false);
                #[unroll]
                for block in 0..blocks {
                    let i = comptime![nth * blocks + block];
                    sums[i] = multiply::<bf16>(sums[i], pixels, *weights.index(block));
                }
            }
        }
        if comptime![round == 0 && shape.image_buffers() == 2] {
            // From here on no plane reads the mailboxes for the chunk before.
            ptx::cluster_wait();
        }
        #[unroll]
        for i in 0..comptime![at_once * blocks] {
            let words = ptx::round_pairs::<f16>(sums[i]);
            #[unroll]
            for half in 0..2usize {
                let plane = comptime![2 * (round * at_once + i / blocks) + half];
                let offset = comptime![plane * shape.mailbox_bytes() + i % blocks * BLOCK_BYTES];
                ptx::store_shared::<u32>(mail, offset, words.extract(half));
            }
        }
    }
}
