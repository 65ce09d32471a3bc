//! What each exercise is checked against: its test cases in f64, and the limits on its counts.

use mnist_gpu_kernels::Capabilities;
use mnist_gpu_kernels::random::host::{draw, symmetric};

use crate::array::Array;
use crate::simulator::{Counts, Measure};

pub struct Lesson {
    /// The sizes of its test cases. The first is small enough to print, and the last is the one that is counted.
    pub cases: &'static [&'static [usize]],
    /// What the exercise calls those sizes.
    size_names: &'static [&'static str],
    /// The buffers for some sizes, in the kernel's order.
    pub arrays: fn(&[usize]) -> Vec<Array>,
    /// They keep a right answer by the wrong method from passing.
    pub limits: &'static [Limit],
    /// The sizes at which a GPU times it, if it is about speed.
    pub timed: Option<&'static [usize]>,
    /// What a device lacks for it, if anything.
    pub lacks: fn(&Capabilities) -> Option<&'static str>,
}

/// The most that a measure may be, and the advice for a kernel that exceeds it.
pub struct Limit(pub Measure, pub usize, pub &'static str);

impl Limit {
    pub fn excess(&self, counts: &Counts) -> Option<String> {
        let &Self(measure, most, advice) = self;
        let (count, name) = (counts.of(measure), measure.name());
        (count > most).then(|| {
            format!("The result is right, but it takes {count} {name}, and the limit is {most}. {advice}")
        })
    }
}

const ONE_EACH: &str = "Give each unit one element.";
const COALESCE: &str = "Units with neighbouring x should use neighbouring addresses.";

/// Random numbers from -2 to 2 in steps of 0.05, which are short to print.
fn noise(key: u32) -> impl Fn(usize, usize) -> f64 + Copy {
    move |row, col| (40.0 * symmetric(draw(key, row as u32), col as u32)).round() / 20.0
}

fn whole_noise(key: u32, below: usize) -> impl Fn(usize, usize) -> f64 + Copy {
    move |_, col| f64::from(draw(key, col as u32) % below as u32)
}

fn sum(terms: std::ops::Range<usize>, term: impl Fn(usize) -> f64) -> f64 {
    terms.map(term).sum()
}

fn elementwise(sizes: &[usize], function: fn(f64) -> f64) -> Vec<Array> {
    let (shape, x) = ([1, sizes[0]], noise(1));
    vec![Array::input("x", shape, x), Array::output("out", shape, move |_, at| function(x(0, at)))]
}

fn transpose(sizes: &[usize]) -> Vec<Array> {
    let x = noise(1);
    vec![
        Array::input("x", [sizes[0], sizes[1]], x),
        Array::output("out", [sizes[1], sizes[0]], move |row, col| x(col, row)),
    ]
}

fn matmul(sizes: &[usize]) -> Vec<Array> {
    let [m, n, k] = [sizes[0], sizes[1], sizes[2]];
    let (a, b) = (noise(1), noise(2));
    let product = move |row, col| sum(0..k, |i| a(row, i) * b(i, col));
    vec![Array::input("a", [m, k], a), Array::input("b", [k, n], b), Array::output("c", [m, n], product)]
}

fn softmax(sizes: &[usize]) -> Vec<Array> {
    let [rows, classes] = [sizes[0], sizes[1]];
    let label = whole_noise(4, classes);
    // From the third row on, `exp` of a logit overflows or underflows in f32. In some rows only the label's
    // logit is large, so that subtracting another logit is not enough.
    let logits = move |row: usize, class: usize| {
        let offset = if row < 2 { 0.0 } else { [120.0, -120.0][row % 2] };
        let stands_out = row % 5 == 4 && label(0, row) == class as f64;
        noise(1)(row, class) + offset + if stands_out { 100.0 } else { 0.0 }
    };
    let probability =
        move |row, class| logits(row, class).exp() / sum(0..classes, |other| logits(row, other).exp());
    let delta = move |row, class| probability(row, class) - f64::from(label(0, row) == class as f64);
    vec![
        Array::input("logits", [rows, classes], logits),
        Array::input("labels", [1, rows], label).of_u32(),
        Array::output("losses", [1, rows], move |_, row| -probability(row, label(0, row) as usize).ln()),
        Array::output("deltas", [rows, classes], delta),
    ]
}

impl Lesson {
    fn new(
        cases: &'static [&'static [usize]],
        limits: &'static [Limit],
        arrays: fn(&[usize]) -> Vec<Array>,
    ) -> Self {
        let size_names = [&["n"][..], &["rows", "cols"], &["m", "n", "k"]][cases[0].len() - 1];
        Self { cases, size_names, arrays, limits, timed: None, lacks: |_| None }
    }

    fn with_size_names(self, size_names: &'static [&'static str]) -> Self {
        Self { size_names, ..self }
    }

    /// The sizes of a case in words, such as "rows = 2, cols = 3".
    pub fn describe(&self, sizes: &[usize]) -> String {
        let named = self.size_names.iter().zip(sizes).map(|(name, size)| format!("{name} = {size}"));
        named.collect::<Vec<_>>().join(", ")
    }

    fn timed_at(self, sizes: &'static [usize]) -> Self {
        Self { timed: Some(sizes), ..self }
    }

    /// The lesson of the exercise in a file of this name.
    pub fn of(name: &str) -> Self {
        use Measure::{
            AtomicsOnOneAddress, BankConflicts, BusiestUnit, GlobalLoads, SharedAccesses, Transactions,
        };
        const TRANSPOSES: &[&[usize]] = &[&[2, 3], &[33, 47], &[64, 64]];
        const PRODUCTS: &[&[usize]] = &[&[2, 3, 4], &[17, 35, 23], &[32, 32, 32]];
        const LAYER: &[&str] = &["batch", "inputs", "outputs"];
        match name {
            "e01_indices" => Self::new(&[&[12], &[400]], &[Limit(BusiestUnit, 1, ONE_EACH)], |sizes| {
                vec![Array::output("out", [1, sizes[0]], |_, at| at as f64).of_u32()]
            }),
            "e02_vector_add" => Self::new(&[&[8], &[1000]], &[Limit(BusiestUnit, 4, ONE_EACH)], |sizes| {
                let (shape, a, b) = ([1, sizes[0]], noise(1), noise(2));
                let sums = Array::output("out", shape, move |_, at| a(0, at) + b(0, at));
                vec![Array::input("a", shape, a), Array::input("b", shape, b), sums]
            }),
            "e03_bounds_guard" => {
                Self::new(&[&[6], &[1], &[1001]], &[Limit(BusiestUnit, 3, ONE_EACH)], |sizes| {
                    elementwise(sizes, |x| 2.0 * x)
                })
            }
            "e04_grid_stride" => Self::new(
                &[&[11], &[3], &[1003], &[800]],
                &[
                    Limit(BusiestUnit, 300, "All units should share the work."),
                    Limit(Transactions, 600, COALESCE),
                ],
                |sizes| elementwise(sizes, |x| x * x),
            ),
            "e05_two_dimensions" => Self::new(
                &[&[2, 3], &[37, 50], &[50, 5], &[64, 64]],
                &[Limit(BusiestUnit, 6, ONE_EACH), Limit(Transactions, 3072, COALESCE)],
                |sizes| {
                    let (shape, x, bias) = ([sizes[0], sizes[1]], noise(5), noise(3));
                    let out =
                        Array::output("out", shape, move |row, col| (x(row, col) + bias(0, col)).max(0.0));
                    vec![Array::input("x", shape, x), Array::input("bias", [1, sizes[1]], bias), out]
                },
            ),
            "e06_atomic_counter" => {
                Self::new(&[&[8], &[1001]], &[Limit(BusiestUnit, 3, ONE_EACH)], |sizes| {
                    let (n, x) = (sizes[0], noise(3));
                    let count =
                        Array::output("count", [1, 1], move |_, _| sum(0..n, |at| f64::from(x(0, at) > 0.0)));
                    vec![Array::input("x", [1, n], x), count.starting_from(|_, _| 0.0).of_u32()]
                })
            }
            "e07_histogram" => Self::new(
                &[&[32], &[4096]],
                &[
                    Limit(
                        AtomicsOnOneAddress,
                        16,
                        "Count in shared memory, and add to each global bin once for each cube.",
                    ),
                    Limit(BusiestUnit, 24, "All units should share the work."),
                ],
                |sizes| {
                    let (n, values) = (sizes[0], whole_noise(1, 32));
                    let bins = Array::output("bins", [1, 32], move |_, bin| {
                        sum(0..n, |at| f64::from(values(0, at) == bin as f64))
                    });
                    vec![
                        Array::input("values", [1, n], values).of_u32(),
                        bins.starting_from(|_, _| 0.0).of_u32(),
                    ]
                },
            )
            .timed_at(&[1 << 22]),
            "e08_tree_reduction" => Self::new(
                &[&[5], &[64], &[1001]],
                &[Limit(BusiestUnit, 24, "Halve the number of active units at each level.")],
                |sizes| {
                    let (n, x) = (sizes[0], noise(1));
                    let of_cube = move |_, cube: usize| sum(64 * cube..n.min(64 * cube + 64), |at| x(0, at));
                    vec![Array::input("x", [1, n], x), Array::output("sums", [1, n.div_ceil(64)], of_cube)]
                },
            ),
            "e09_shuffle_reduction" => Self {
                lacks: |capabilities| capabilities.plane.is_none().then_some("plane operations"),
                ..Self::new(
                    &[&[5], &[1001]],
                    &[
                        Limit(SharedAccesses, 0, "Shuffles need no shared memory."),
                        Limit(
                            AtomicsOnOneAddress,
                            32,
                            "Only one unit of each plane should add to the total.",
                        ),
                        Limit(BusiestUnit, 2, ONE_EACH),
                    ],
                    |sizes| {
                        let (n, x) = (sizes[0], whole_noise(1, 20));
                        let total = Array::output("total", [1, 1], move |_, _| sum(0..n, |at| x(0, at)));
                        vec![Array::input("x", [1, n], x).of_u32(), total.starting_from(|_, _| 0.0).of_u32()]
                    },
                )
            },
            "e10_transpose" => Self::new(TRANSPOSES, &[Limit(Transactions, 1024, COALESCE)], transpose)
                .timed_at(&[2048, 2048]),
            "e11_bank_conflicts" => Self::new(
                TRANSPOSES,
                &[
                    Limit(Transactions, 1024, COALESCE),
                    Limit(BankConflicts, 0, "Spread each column of the tile over all banks."),
                ],
                transpose,
            )
            .timed_at(&[2048, 2048]),
            "e12_naive_matmul" => Self::new(
                PRODUCTS,
                &[Limit(Transactions, 4224, "Keep the sum in a variable, and let x choose the column.")],
                matmul,
            )
            .timed_at(&[1024, 1024, 1024]),
            "e13_tiled_matmul" => Self::new(
                PRODUCTS,
                &[Limit(GlobalLoads, 4096, "Load each element of a tile once, and share it.")],
                matmul,
            )
            .timed_at(&[1024, 1024, 1024]),
            "e14_softmax" => Self::new(
                &[&[2, 3], &[3, 3], &[131, 10]],
                &[Limit(BusiestUnit, 100, "Give each unit one row.")],
                softmax,
            )
            .with_size_names(&["rows", "classes"]),
            "e15_weight_gradient" => Self {
                size_names: LAYER,
                lacks: |capabilities| (!capabilities.float_atomics).then_some("float atomics"),
                ..Self::new(
                    &[&[2, 2, 3], &[47, 19, 21]],
                    &[
                        Limit(AtomicsOnOneAddress, 3, "Sum a slice in a variable, and add that once."),
                        Limit(BusiestUnit, 41, "Each unit should sum only its own slice of the batch."),
                    ],
                    |sizes| {
                        let [batch, inputs, outputs] = [sizes[0], sizes[1], sizes[2]];
                        let (x, deltas, before) = (noise(1), noise(2), noise(3));
                        let after = move |i, j| {
                            before(i, j) + sum(0..batch, |sample| x(sample, i) * deltas(sample, j))
                        };
                        vec![
                            Array::input("x", [batch, inputs], x),
                            Array::input("deltas", [batch, outputs], deltas),
                            Array::output("gradient", [inputs, outputs], after).starting_from(before),
                        ]
                    },
                )
            },
            "e16_input_gradient" => {
                Self::new(&[&[2, 3, 2], &[35, 19, 10]], &[Limit(BusiestUnit, 44, ONE_EACH)], |sizes| {
                    let [batch, inputs, outputs] = [sizes[0], sizes[1], sizes[2]];
                    let (x, weights, deltas) = (|sample, i| noise(5)(sample, i).max(0.0), noise(2), noise(3));
                    let out = move |sample, i| {
                        if x(sample, i) > 0.0 {
                            sum(0..outputs, |j| deltas(sample, j) * weights(i, j))
                        } else {
                            0.0
                        }
                    };
                    vec![
                        Array::input("x", [batch, inputs], x),
                        Array::input("weights", [inputs, outputs], weights),
                        Array::input("deltas", [batch, outputs], deltas),
                        Array::output("out", [batch, inputs], out),
                    ]
                })
                .with_size_names(LAYER)
            }
            "e17_sgd_step" => Self::new(&[&[5], &[1001]], &[Limit(BusiestUnit, 7, ONE_EACH)], |sizes| {
                let (shape, weights, gradient) = ([1, sizes[0]], noise(1), noise(2));
                vec![
                    Array::input("rate", [1, 1], |_, _| 0.25),
                    Array::output("weights", shape, move |_, at| weights(0, at) - 0.25 * gradient(0, at))
                        .starting_from(weights),
                    Array::output("gradient", shape, |_, _| 0.0).starting_from(gradient),
                ]
            }),
            _ => unreachable!("{name} has no lesson"),
        }
    }
}
