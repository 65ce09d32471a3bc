//! Typical wrong answers to the tree reduction, one for each mistake that the checker names, and one to the softmax.

use cubecl::prelude::*;
use mnist_gpu_course::check::check;
use mnist_gpu_course::kernel;
use mnist_gpu_course::lessons::Lesson;

const NONE: u32 = 0;
const NO_FIRST_BARRIER: u32 = 1;
const NO_BARRIER_IN_LOOP: u32 = 2;
const BARRIER_IN_IF: u32 = 3;
const NO_ZEROS: u32 = 4;
const EVERY_UNIT_WRITES: u32 = 5;
const WRITES_ONE_TOO_FAR: u32 = 6;
const ONLY_FIRST_CUBE_WRITES: u32 = 7;
const ALL_ADD_TO_ONE_WORD: u32 = 8;
const ONE_UNIT_ADDS_ALL: u32 = 9;
const NEVER_HALVES: u32 = 10;
const SUBTRACTS: u32 = 11;
const ADDS_TO_THE_OUTPUT: u32 = 12;
const OVERWRITES_TOO_EARLY: u32 = 13;
const CHANGES_A_CONST: u32 = 14;
const STEPS_BY_A_VARIABLE: u32 = 15;

const UNITS: usize = 64;

#[cube(launch)]
fn tree(x: &[f32], sums: &mut [f32], n: usize, #[comptime] mistake: u32) {
    let mut shared = Shared::<[f32]>::new_slice(64usize);
    let (unit, cube, i) = (UNIT_POS_X as usize, CUBE_POS_X as usize, ABSOLUTE_POS_X as usize);
    if comptime![mistake != NO_ZEROS] {
        shared[unit] = 0.0;
    }
    if i < n {
        shared[unit] = if comptime![mistake == SUBTRACTS] { -x[i] } else { x[i] };
    }
    if comptime![mistake != NO_FIRST_BARRIER] {
        sync_cube();
    }
    if comptime![mistake == CHANGES_A_CONST] {
        let mut active = UNITS / 2;
        while active > unit {
            active /= 2;
        }
    } else if comptime![mistake == STEPS_BY_A_VARIABLE] {
        for at in range_stepped(unit, UNITS, CUBE_DIM_X as usize) {
            shared[at] *= 2.0;
        }
    } else if comptime![mistake == OVERWRITES_TOO_EARLY] {
        let theirs = shared[UNITS - 1 - unit];
        shared[unit] = theirs;
    } else if comptime![mistake == ALL_ADD_TO_ONE_WORD] {
        let theirs = shared[unit];
        shared[0] += theirs;
    } else if comptime![mistake == ONE_UNIT_ADDS_ALL] {
        if unit == 0 {
            for other in 1..64usize {
                let theirs = shared[other];
                shared[0] += theirs;
            }
        }
    } else {
        let mut active = CUBE_DIM_X as usize / 2;
        while active > 0 {
            if unit < active {
                let theirs = shared[unit + active];
                shared[unit] += theirs;
                if comptime![mistake == BARRIER_IN_IF] {
                    sync_cube();
                }
            }
            if comptime![mistake != NO_BARRIER_IN_LOOP] {
                sync_cube();
            }
            if comptime![mistake != NEVER_HALVES] {
                active /= 2;
            }
        }
    }
    let writer = if comptime![mistake == ONLY_FIRST_CUBE_WRITES] { i } else { unit };
    if writer < comptime![if mistake == EVERY_UNIT_WRITES { 64usize } else { 1usize }] {
        if comptime![mistake == ADDS_TO_THE_OUTPUT] {
            sums[cube] += shared[0];
        } else {
            sums[cube + comptime![usize::from(mistake == WRITES_ONE_TOO_FAR)]] = shared[0];
        }
    }
}

fn launch<R: Runtime, const MISTAKE: u32>(
    client: &ComputeClient<R>,
    [x, sums]: [BufferArg<R>; 2],
    [n]: [usize; 1],
) {
    tree::launch(
        client,
        CubeCount::Static(n.div_ceil(64) as u32, 1, 1),
        CubeDim::new_1d(64),
        x,
        sums,
        n,
        MISTAKE,
    );
}

pub fn get_their_names() {
    let lesson = Lesson::of("e08_tree_reduction");
    assert!(check(&lesson, &kernel!(self::launch::<_, NONE>), None).is_ok());
    macro_rules! cases {
        ($($mistake:ident: $phrase:literal,)+) => {$(
            let why = check(&lesson, &kernel!(self::launch::<_, $mistake>), None).unwrap_err().0;
            assert!(why.starts_with($phrase), "{}: {why}", stringify!($mistake));
        )+};
    }
    cases! {
        NO_FIRST_BARRIER: "Missing barrier: unit 32 of cube 0 writes element 32 of shared memory, and unit 0",
        NO_BARRIER_IN_LOOP: "Missing barrier",
        BARRIER_IN_IF: "Divergent barrier: unit 32",
        NO_ZEROS: "Uninitialised memory",
        EVERY_UNIT_WRITES: "Two writers",
        WRITES_ONE_TOO_FAR: "Out of bounds: unit 0 of cube 0 reads or writes sums[1]",
        ONLY_FIRST_CUBE_WRITES: "Never written: no unit wrote sums[1]",
        ALL_ADD_TO_ONE_WORD: "Lost update",
        ONE_UNIT_ADDS_ALL: "The result is right, but",
        NEVER_HALVES: "Endless loop",
        SUBTRACTS: "Wrong value",
        ADDS_TO_THE_OUTPUT: "Not a number: sums[0]",
        OVERWRITES_TOO_EARLY: "Missing barrier: unit 0 of cube 0 overwrites element 0",
        STEPS_BY_A_VARIABLE: "Variable step",
        CHANGES_A_CONST: "Rejected by CubeCL",
    }
}

/// It subtracts the row's first logit instead of its largest.
#[cube(launch)]
fn softmax(logits: &[f32], labels: &[u32], losses: &mut [f32], deltas: &mut [f32], classes: usize) {
    let row = CUBE_POS_X as usize;
    let (first, label) = (row * classes, labels[row] as usize);
    let mut sum = 0.0f32;
    for class in 0..classes {
        sum += (logits[first + class] - logits[first]).exp();
    }
    for class in 0..classes {
        deltas[first + class] = (logits[first + class] - logits[first]).exp() * sum.powi(-1);
    }
    deltas[first + label] -= 1.0;
    losses[row] = sum.ln() - (logits[first + label] - logits[first]);
}

fn launch_softmax<R: Runtime>(
    client: &ComputeClient<R>,
    [logits, labels, losses, deltas]: [BufferArg<R>; 4],
    [rows, classes]: [usize; 2],
) {
    let cubes = CubeCount::Static(rows as u32, 1, 1);
    softmax::launch(client, cubes, CubeDim::new_1d(1), logits, labels, losses, deltas, classes);
}

pub fn a_softmax_must_find_the_largest_logit() {
    let why = check(&Lesson::of("e14_softmax"), &kernel!(launch_softmax), None).unwrap_err().0;
    assert!(why.starts_with("Not a number") && why.contains("rows = 131, classes = 10"), "{why}");
}
