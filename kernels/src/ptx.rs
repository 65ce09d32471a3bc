//! Instructions of PTX, NVIDIA's assembly language, that CubeCL lacks, each as a `#[cube]` function.
//! They compile for CUDA only, so callers choose them by a capability, and have a portable path beside them.
//! The ladder's top three rungs need those of mbarriers, TMA and `wgmma`; the rest serve the kernels that train.
//!
//! CubeCL has no inline PTX yet, but two of its features add up to it. It writes a comment into the
//! CUDA source unescaped, and a debug print as a call of `printf` with its operands' names. So a
//! comment can redefine `printf` for one print:
//!
//! ```text
//! /* */
//! #define printf(_, a0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(a0))
//! /* */
//! printf("", l_17);
//! ```
//!
//! The test `inline_ptx_reaches_the_cuda_source` fails if CubeCL stops doing either.
//!
//! Shared memory is named by its 32-bit address, from [`shared_address`].

use cubecl::intrinsic;
use cubecl::ir::{Instruction, Memory, NonSemantic, Scope, Type, Value};
use cubecl::prelude::*;

use crate::{Element, Quad};

/// The bytes of an `mbarrier`, and of a tensor map.
pub const MBARRIER_BYTES: u32 = 8;
pub const TENSOR_MAP_BYTES: usize = 128;

/// Emits one C++ statement, in which the operands are a0, a1 and so on.
fn statement(scope: &Scope, text: &str, operands: Vec<Value>) {
    let names: String = (0..operands.len()).map(|index| format!(", a{index}")).collect();
    scope.register(NonSemantic::Comment { content: format!("*/\n#define printf(_{names}) {text}\n/*") });
    scope.register(NonSemantic::Print { format_string: String::new(), args: operands });
    scope.register(NonSemantic::Comment { content: "*/\n#undef printf\n/*".into() });
}

/// A mutable variable is a pointer in the source, so its value must be loaded first.
fn value_of(scope: &Scope, variable: Value) -> Value {
    let Type::Pointer(pointee, _) = variable.ty else { return variable };
    let value = scope.create_value(*pointee);
    scope.register(Instruction::new(Memory::Load(variable), value));
    value
}

/// Emits PTX whose operands %0, %1 and so on are 32-bit words.
fn asm(scope: &Scope, ptx: &str, words: &[&NativeExpand<u32>]) {
    let inputs: Vec<_> = (0..words.len()).map(|index| format!("\"r\"(a{index})")).collect();
    let text = format!("asm volatile({ptx:?} :: {} : \"memory\")", inputs.join(", "));
    statement(scope, &text, words.iter().map(|word| value_of(scope, word.expand)).collect());
}

/// The C++ pointer to a slice's first element.
macro_rules! pointer {
    ($scope:expr, $slice:expr) => {
        // SAFETY: it only becomes a name in the generated source.
        unsafe { (*$slice.__expand_as_ptr_method($scope)).expand }
    };
}

#[cube]
#[allow(unused_variables)]
fn write_shared_address<T: CubePrimitive>(address: &mut [u32], memory: &mut [T]) {
    intrinsic!(|scope| {
        let operands = vec![pointer!(scope, address), pointer!(scope, memory)];
        statement(scope, "*(unsigned*)a0 = (unsigned)__cvta_generic_to_shared(a1)", operands)
    })
}

#[cube]
pub fn shared_address<T: CubePrimitive>(memory: &mut Shared<[T]>) -> u32 {
    let mut address = Array::<u32>::new(1usize);
    write_shared_address::<T>(address.as_mut_slice(), memory.as_mut_slice());
    address[0]
}

/// Waits until the launch before has ended, and its writes can be seen.
///
/// Compilers take read-only buffers for constant, and would load from them before the wait. They cannot
/// move a load above a branch, so one follows that is never taken.
#[cube]
pub fn grid_dependency_wait() {
    intrinsic!(|scope| { statement(scope, GRID_DEPENDENCY_WAIT, Vec::new()) })
}

/// A graph lets a kernel start early only if its source has this statement.
pub const GRID_DEPENDENCY_WAIT: &str = r#"{ unsigned sms; asm volatile("griddepcontrol.wait; mov.u32 %0, %%nsmid;" : "=r"(sms) :: "memory"); if (sms == 0) return; }"#;

/// Lets the next launch start, once every cube has said so or ended.
#[cube]
pub fn launch_dependents() {
    intrinsic!(|scope| asm(scope, "griddepcontrol.launch_dependents;", &[]))
}

/// Starts copying element `from` of `global` to element `to` of `shared`, past the registers. Elements
/// are 16 bytes. CubeCL's own `copy_async` includes headers that take seconds to compile.
#[cube]
#[allow(unused_variables)]
pub fn cp_async<T: CubePrimitive>(global: &[T], from: usize, shared: &mut [T], to: usize) {
    intrinsic!(|scope| {
        let text = r#"asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"((unsigned)__cvta_generic_to_shared(a2) + 16 * (unsigned)a3), "l"((const char*)a0 + 16ull * a1) : "memory")"#;
        statement(scope, text, vec![pointer!(scope, global), from.expand, pointer!(scope, shared), to.expand])
    })
}

/// Like [`cp_async`], but it copies only the first `bytes` bytes and sets the rest to zero.
#[cube]
#[allow(unused_variables)]
pub fn cp_async_some<T: CubePrimitive>(global: &[T], from: usize, shared: &mut [T], to: usize, bytes: u32) {
    intrinsic!(|scope| {
        let text = r#"asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"((unsigned)__cvta_generic_to_shared(a2) + 16 * (unsigned)a3), "l"((const char*)a0 + 16ull * a1), "r"(a4) : "memory")"#;
        let operands =
            vec![pointer!(scope, global), from.expand, pointer!(scope, shared), to.expand, bytes.expand];
        statement(scope, text, operands)
    })
}

/// Adds four floats to quad number `quad`, each atomically. From sm_90 on.
#[cube]
#[allow(unused_variables)]
pub fn atomic_add_quad(global: &mut [Atomic<f32>], quad: usize, x: f32, y: f32, z: f32, w: f32) {
    intrinsic!(|scope| {
        let text = r#"asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" :: "l"((char*)a0 + 16ull * a1), "f"(a2), "f"(a3), "f"(a4), "f"(a5) : "memory")"#;
        statement(
            scope,
            text,
            vec![pointer!(scope, global), quad.expand, x.expand, y.expand, z.expand, w.expand],
        )
    })
}

/// Ends a batch of this unit's copies.
#[cube]
pub fn cp_async_commit() {
    intrinsic!(|scope| asm(scope, "cp.async.commit_group;", &[]))
}

/// Waits until no more than this unit's last `pending` batches are under way.
#[cube]
#[allow(unused_variables)]
pub fn cp_async_wait(#[comptime] pending: usize) {
    intrinsic!(|scope| asm(scope, &format!("cp.async.wait_group {pending};"), &[]))
}

/// Orders this unit's own accesses to shared memory before later ones by TMA or `wgmma`, which PTX
/// calls the *async proxy*.
#[cube]
pub fn fence_proxy_async() {
    intrinsic!(|scope| asm(scope, "fence.proxy.async.shared::cta;", &[]))
}

// An mbarrier is a counter in shared memory. Its phase ends when it has had its count of arrivals,
// and all the bytes that those announced. Then it starts over.

#[cube]
#[allow(unused_variables)]
pub fn mbarrier_init(mbarrier: u32, arrivals: u32) {
    intrinsic!(|scope| asm(scope, "mbarrier.init.shared::cta.b64 [%0], %1;", &[&mbarrier, &arrivals]))
}

#[cube]
#[allow(unused_variables)]
pub fn mbarrier_arrive(mbarrier: u32) {
    intrinsic!(|scope| asm(scope, "mbarrier.arrive.shared::cta.b64 _, [%0];", &[&mbarrier]))
}

/// Arrives, and announces bytes that TMA will count off.
#[cube]
#[allow(unused_variables)]
pub fn mbarrier_expect(mbarrier: u32, bytes: u32) {
    intrinsic!(|scope| asm(
        scope,
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
        &[&mbarrier, &bytes]
    ))
}

/// Waits for the end of a phase, counted from 0. Only its parity is kept, so it must be the current
/// phase or the one before. The phase before the first counts as ended.
#[cube]
#[allow(unused_variables)]
pub fn mbarrier_wait(mbarrier: u32, phase: u32) {
    intrinsic!(|scope| {
        let ptx = "{ .reg .pred ended; .reg .b32 parity; and.b32 parity, %1, 1; \
            again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], parity; @!ended bra again; }";
        asm(scope, ptx, &[&mbarrier, &phase])
    })
}

/// Arrives at the mbarrier with this address in one cube of the *cluster*: cubes that run at the same
/// time and can reach each other's shared memory.
#[cube]
#[allow(unused_variables)]
pub fn mbarrier_arrive_in(mbarrier: u32, cube: u32) {
    intrinsic!(|scope| {
        let ptx = "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; \
            mbarrier.arrive.shared::cluster.b64 _, [there]; }";
        asm(scope, ptx, &[&mbarrier, &cube])
    })
}

/// `sync_cube` for all cubes of a cluster.
#[cube]
pub fn sync_cluster() {
    intrinsic!(|scope| asm(scope, "barrier.cluster.arrive; barrier.cluster.wait;", &[]))
}

/// The first half of a [`sync_cluster`] after which only writes to shared memory are sure to be seen. That saves a round
/// trip to L2. It came with CUDA 12.8, so older compilers get the whole fence.
#[cube]
pub fn cluster_arrive() {
    intrinsic!(|scope| {
        let [light, whole] = [
            "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;",
            "barrier.cluster.arrive;",
        ]
        .map(|arrival| format!(r#"asm volatile("{arrival}" ::: "memory");"#));
        let is_new = "__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208";
        statement(scope, &format!("if ({is_new}) {{ {light} }} else {{ {whole} }}"), Vec::new())
    })
}

/// Waits until every unit of the cluster has come to its [`cluster_arrive`].
#[cube]
pub fn cluster_wait() {
    intrinsic!(|scope| asm(scope, "barrier.cluster.wait;", &[]))
}

/// Writes a word at the address `to` in one cube of the cluster, and counts its bytes off that cube's `mbarrier`.
#[cube]
#[allow(unused_variables)]
pub fn send(word: u32, cube: u32, to: u32, mbarrier: u32) {
    intrinsic!(|scope| {
        let ptx = "{ .reg .b32 to, mbarrier; mapa.shared::cluster.u32 to, %2, %1; mapa.shared::cluster.u32 mbarrier, %3, %1; \
            st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %0, [mbarrier]; }";
        asm(scope, ptx, &[&word, &cube, &to, &mbarrier])
    })
}

/// Copies `bytes` from element `from` of `global` to the address `to` in each of a cluster's `cubes`, and counts
/// them off each one's `mbarrier`.
#[cube]
#[allow(unused_variables)]
pub fn multicast<T: CubePrimitive>(
    global: &[T],
    from: usize,
    to: u32,
    mbarrier: u32,
    #[comptime] bytes: usize,
    #[comptime] cubes: usize,
) {
    intrinsic!(|scope| {
        let ptx = format!(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%1], [%0], {bytes}, [%2], %3;"
        );
        let inputs = format!(r#""l"(a0 + a1), "r"(a2), "r"(a3), "h"((unsigned short){})"#, (1 << cubes) - 1);
        let text = format!("asm volatile({ptx:?} :: {inputs} : \"memory\")");
        statement(scope, &text, vec![pointer!(scope, global), from.expand, to.expand, mbarrier.expand])
    })
}

/// Starts to bring the 128-byte line that has element `at` of `global` into L2.
#[cube]
#[allow(unused_variables)]
pub fn prefetch<T: CubePrimitive>(global: &[T], at: usize) {
    intrinsic!(|scope| {
        let text = r#"asm volatile("prefetch.global.L2 [%0];" :: "l"(a0 + a1))"#;
        statement(scope, text, vec![pointer!(scope, global), at.expand])
    })
}

// The next three add a constant `offset` to their address, which costs nothing within an instruction. An index of
// CubeCL's takes two more instructions to become an address, even if it is a constant away from the last one.

/// Reads 4, 8 or 16 bytes of shared memory.
#[cube]
pub fn load_shared<T: CubePrimitive>(address: u32, #[comptime] offset: usize) -> T {
    let value = type_of::<T>();
    let words = comptime![value.size() / 4];
    let ptx = comptime![format!("ld.shared{} {}, [%{words}+{offset}];", vector_of(words), list(0..words))];
    result_of::<T, u32>(address, comptime![Operands { results: (words, 'r'), inputs: (1, 'r') }], ptx)
}

/// Writes 4, 8 or 16 bytes of shared memory.
#[cube]
pub fn store_shared<T: CubePrimitive>(address: u32, #[comptime] offset: usize, value: T) {
    let kind = type_of::<T>();
    store_words::<T>(address, offset, value, comptime![kind.size() / 4]);
}

#[cube]
#[allow(unused_variables)]
fn store_words<T: CubePrimitive>(
    address: u32,
    #[comptime] offset: usize,
    value: T,
    #[comptime] words: usize,
) {
    intrinsic!(|scope| {
        let ptx = format!("st.shared{} [%0+{offset}], {};", vector_of(words), list(1..words + 1));
        let inputs = registers_of("&input", "", (words, 'r'));
        let text =
            format!(r#"{{ auto input = a1; asm volatile({ptx:?} :: "r"(a0), {inputs} : "memory"); }}"#);
        statement(scope, &text, vec![value_of(scope, address.expand), value_of(scope, value.expand)])
    })
}

/// `ldmatrix`: a word of each of 1, 2 or 4 matrices of 8×8 16-bit numbers. Each 8 lanes name the rows of one.
#[cube]
pub fn load_matrices<T: CubePrimitive>(
    address: u32,
    #[comptime] offset: usize,
    #[comptime] is_transposed: bool,
) -> T {
    let value = type_of::<T>();
    let (words, suffix) = comptime![(value.size() / 4, if is_transposed { ".trans" } else { "" })];
    let ptx = comptime![format!(
        "ldmatrix.sync.aligned.m8n8.x{words}{suffix}.shared.b16 {}, [%{words}+{offset}];",
        list(0..words)
    )];
    result_of::<T, u32>(address, comptime![Operands { results: (words, 'r'), inputs: (1, 'r') }], ptx)
}

fn vector_of(words: usize) -> String {
    if words == 1 { ".b32".into() } else { format!(".v{words}.b32") }
}

fn list(operands: std::ops::Range<usize>) -> String {
    format!("{{{}}}", operands.map(|index| format!("%{index}")).collect::<Vec<_>>().join(", "))
}

/// How many registers an instruction writes and reads, and whether they hold words (`r`) or floats (`f`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Operands {
    results: (usize, char),
    inputs: (usize, char),
}

fn registers_of(pointer: &str, mark: &str, (count, kind): (usize, char)) -> String {
    let name = if kind == 'f' { "float" } else { "unsigned" };
    (0..count)
        .map(|index| format!("\"{mark}{kind}\"((({name}*){pointer})[{index}])"))
        .collect::<Vec<_>>()
        .join(", ")
}

#[cube]
#[allow(unused_variables)]
fn write_result<T: CubePrimitive, U: CubePrimitive>(
    result: &mut [T],
    input: U,
    #[comptime] operands: Operands,
    #[comptime] ptx: String,
) {
    intrinsic!(|scope| {
        let (results, inputs) =
            (registers_of("a0", "=", operands.results), registers_of("&input", "", operands.inputs));
        let text = format!("{{ auto input = a1; asm volatile({ptx:?} : {results} : {inputs}); }}");
        statement(scope, &text, vec![pointer!(scope, result), value_of(scope, input.expand)])
    })
}

/// Emits PTX whose operands are the registers of its result, and then those of `input`. It stays in order with
/// all other PTX, and is never merged with an equal one.
#[cube]
fn result_of<T: CubePrimitive, U: CubePrimitive>(
    input: U,
    #[comptime] operands: Operands,
    #[comptime] ptx: String,
) -> T {
    let mut result = Array::<T>::new(1usize);
    write_result::<T, U>(result.as_mut_slice(), input, operands, ptx);
    result[0]
}

/// Rounds two numbers to bf16 or f16, and packs them into a word.
#[cube]
pub fn round_pair<E: Float>(values: Vector<f32, Const<2>>) -> u32 {
    let target = type_of::<E>();
    let ptx = comptime![format!("cvt.rn.{}x2.f32 %0, %2, %1;", short_name(target.storage_type()))];
    result_of::<u32, Vector<f32, Const<2>>>(
        values,
        comptime![Operands { results: (1, 'r'), inputs: (2, 'f') }],
        ptx,
    )
}

/// Rounds four numbers to bf16 or f16, and packs them into two words.
#[cube]
pub fn round_pairs<E: Float>(values: Quad<f32>) -> Words {
    let target = type_of::<E>();
    let kind = comptime![short_name(target.storage_type())];
    let ptx = comptime![format!("cvt.rn.{kind}x2.f32 %0, %3, %2; cvt.rn.{kind}x2.f32 %1, %5, %4;")];
    result_of::<Words, Quad<f32>>(values, comptime![Operands { results: (2, 'r'), inputs: (4, 'f') }], ptx)
}

/// Unpacks two pairs of bf16.
#[cube]
pub fn widen_pairs(words: Words) -> Quad<f32> {
    let ptx = comptime![
        "shl.b32 %0, %4, 16; and.b32 %1, %4, 0xffff0000; shl.b32 %2, %5, 16; and.b32 %3, %5, 0xffff0000;"
            .to_string()
    ];
    result_of::<Quad<f32>, Words>(words, comptime![Operands { results: (4, 'r'), inputs: (2, 'r') }], ptx)
}

type Words = Vector<u32, Const<2>>;

fn short_name(element: StorageType) -> &'static str {
    if element == Element::Bf16.storage() { "bf16" } else { "f16" }
}

/// Transposes each of two 8×8 matrices of 16-bit numbers. A lane has a word of each.
#[cube]
pub fn transpose(words: Words) -> Words {
    let ptx = comptime![
        ["%0, %2", "%1, %3"]
            .map(|operands| format!("movmatrix.sync.aligned.m8n8.trans.b16 {operands};"))
            .concat()
    ];
    result_of::<Words, Words>(words, comptime![Operands { results: (2, 'r'), inputs: (2, 'r') }], ptx)
}

/// For each number, one instruction of the special function unit, with no slow path: `sqrt`, `rcp`, `ex2` or `lg2`.
#[cube]
pub fn approximate<N: Size>(values: Vector<f32, N>, #[comptime] function: &str) -> Vector<f32, N> {
    let count = N::value();
    let ptx = comptime![
        (0..count).map(|i| format!("{function}.approx.ftz.f32 %{i}, %{};", i + count)).collect::<String>()
    ];
    let operands = comptime![Operands { results: (count, 'f'), inputs: (count, 'f') }];
    result_of::<Vector<f32, N>, Vector<f32, N>>(values, operands, ptx)
}

/// A tensor map in a buffer, as an operand. The buffer and the map's number are a0 and a1.
fn tensor_map() -> String {
    format!("\"l\"((const char*)a0 + {TENSOR_MAP_BYTES} * a1)")
}

/// Comes before a unit's first use of a map, in case TMA remembers another at that address. The maps
/// are copied from the host, so the fence has the scope of the whole system.
#[cube]
#[allow(unused_variables)]
pub fn acquire_tensor_map(maps: &[u32], map: u32) {
    intrinsic!(|scope| {
        let ptx = format!("fence.proxy.tensormap::generic.acquire.sys [%0], {TENSOR_MAP_BYTES};");
        let text = format!("asm volatile({ptx:?} :: {} : \"memory\")", tensor_map());
        statement(scope, &text, vec![pointer!(scope, maps), map.expand])
    })
}

/// Has TMA copy the box at (`row`, `col`) of a map's matrix to `to`, and count its bytes off
/// `mbarrier`. With more than one of `cubes`, the box goes to each cube of the cluster (multicast).
#[cube]
#[allow(unused_variables)]
pub fn tma_load(
    maps: &[u32],
    map: u32,
    row: u32,
    col: u32,
    to: u32,
    mbarrier: u32,
    #[comptime] cubes: usize,
) {
    intrinsic!(|scope| {
        let (multicast, mask) = match cubes {
            1 => ("", String::new()),
            _ => (".multicast::cluster", format!(", {}", (1 << cubes) - 1)),
        };
        let ptx = format!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes{multicast} \
            [%3], [%0, {{%2, %1}}], [%4]{mask};"
        );
        let words = r#""r"(a2), "r"(a3), "r"(a4), "r"(a5)"#;
        let text = format!("asm volatile({ptx:?} :: {}, {words} : \"memory\")", tensor_map());
        let operands =
            vec![pointer!(scope, maps), map.expand, row.expand, col.expand, to.expand, mbarrier.expand];
        statement(scope, &text, operands)
    })
}

/// Tells `wgmma` where an operand lies: in boxes of 64 lines of 128 bytes, *swizzled* as TMA leaves them:
/// each line's 16-byte pieces are in another order, which avoids bank conflicts without padding.
#[cube]
pub fn wgmma_descriptor(address: u32) -> u64 {
    // The fields count in 16 bytes: the step to the next box, and to the next eight lines.
    // Bit 62 names the swizzle.
    let layout = comptime![(8192u64 >> 4) << 16 | (1024u64 >> 4) << 32 | 1u64 << 62];
    u64::cast_from((address & 0x3ffff) >> 4) | layout
}

/// The warpgroup starts `sums` += A · B, for A of 64×16 and B of 16×`n`, both of `E`.
///
/// An operand's lines run along k, unless it is `transposed`. Unit u of the warpgroup has `n` / 2
/// sums: of each 8 columns, two from column 2 · (u % 4) on, in row 16 · (u / 32) + u % 32 / 4 and
/// then in the row 8 below.
#[cube]
pub fn wgmma<E: Float>(
    sums: &mut [f32],
    a: u64,
    b: u64,
    #[comptime] n: usize,
    #[comptime] transposed: [bool; 2],
) {
    let operand = type_of::<E>();
    wgmma_of(sums, a, b, n, transposed, comptime![operand.storage_type() == Element::Bf16.storage()]);
}

/// The sums in a0, as operands that are read and written.
fn sums_as_operands(count: usize) -> String {
    (0..count).map(|index| format!("\"+f\"(((float*)a0)[{index}])")).collect::<Vec<_>>().join(", ")
}

#[cube]
#[allow(unused_variables)]
fn wgmma_of(
    sums: &mut [f32],
    a: u64,
    b: u64,
    #[comptime] n: usize,
    #[comptime] transposed: [bool; 2],
    #[comptime] is_bf16: bool,
) {
    intrinsic!(|scope| {
        let (count, element) = (n / 2, if is_bf16 { "bf16" } else { "f16" });
        let registers = (0..count).map(|index| format!("%{index}")).collect::<Vec<_>>().join(", ");
        let [transpose_a, transpose_b] = transposed.map(u8::from);
        let ptx = format!(
            "wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{element}.{element} \
            {{{registers}}}, %{count}, %{}, 1, 1, 1, {transpose_a}, {transpose_b};",
            count + 1
        );
        let text = format!("asm volatile({ptx:?} : {} : \"l\"(a1), \"l\"(a2))", sums_as_operands(count));
        statement(scope, &text, vec![pointer!(scope, sums), a.expand, b.expand])
    })
}

/// Changes the registers that each unit of the warpgroup has: up or down from what it was launched with.
#[cube]
#[allow(unused_variables)]
pub fn set_registers(#[comptime] count: usize, #[comptime] is_more: bool) {
    intrinsic!(|scope| {
        asm(
            scope,
            &format!("setmaxnreg.{}.sync.aligned.u32 {count};", if is_more { "inc" } else { "dec" }),
            &[],
        )
    })
}

/// Comes before each batch of `wgmma`, and orders earlier accesses to the sums before it.
#[cube]
pub fn wgmma_fence() {
    intrinsic!(|scope| asm(scope, "wgmma.fence.sync.aligned;", &[]))
}

/// Ends a batch.
#[cube]
pub fn wgmma_commit() {
    intrinsic!(|scope| asm(scope, "wgmma.commit_group.sync.aligned;", &[]))
}

/// Waits until no more than the last `pending` batches are under way.
#[cube]
#[allow(unused_variables)]
pub fn wgmma_wait(#[comptime] pending: usize) {
    intrinsic!(|scope| asm(scope, &format!("wgmma.wait_group.sync.aligned {pending};"), &[]))
}

/// Keeps the compiler from moving accesses to the sums past this point, such as to before a wait.
#[cube]
#[allow(unused_variables)]
pub fn pin_sums(sums: &mut [f32], #[comptime] count: usize) {
    intrinsic!(|scope| {
        let text = format!("asm volatile(\"\" : {} :: \"memory\")", sums_as_operands(count));
        statement(scope, &text, vec![pointer!(scope, sums)])
    })
}
