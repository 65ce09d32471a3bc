//! Prepared launches on CUDA, and the graphs that are built of them.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{from_ref, null, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cubecl::server::Handle;
use cudarc::driver::sys::{self, CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphEdgeData, CUgraphExec};
use cudarc::driver::{CudaStream, DriverError, result as driver};

use super::nvrtc::Kernel;
use crate::error::{KernelError, Result};
use crate::runtime::{Prepared, Replay};

/// One launch, with bare addresses.
pub struct Node {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    pub addresses: Vec<u64>,
    /// The last argument, if it is not empty: a struct that is passed by value.
    pub scalars: Vec<u64>,
}

impl Node {
    /// A pointer to each argument, as the driver takes them.
    fn arguments(&self) -> Vec<*mut c_void> {
        let scalars = (!self.scalars.is_empty()).then_some(self.scalars.as_ptr());
        self.addresses.iter().map(from_ref).chain(scalars).map(|pointer| pointer.cast_mut().cast()).collect()
    }
}

pub struct Nodes {
    stream: Arc<CudaStream>,
    nodes: Vec<Node>,
    /// The address of the executable graph of the first so many nodes.
    graphs: Mutex<BTreeMap<usize, usize>>,
    _info_buffers: Vec<Handle>,
}

impl Nodes {
    pub fn new(stream: Arc<CudaStream>, nodes: Vec<Node>, info_buffers: Vec<Handle>) -> Self {
        Self { stream, nodes, graphs: Mutex::default(), _info_buffers: info_buffers }
    }

    fn graphs(&self) -> MutexGuard<'_, BTreeMap<usize, usize>> {
        self.graphs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn launch(&self, count: usize) -> std::result::Result<(), DriverError> {
        self.stream.context().bind_to_thread()?;
        let stream = self.stream.cu_stream();
        if let Some(&graph) = self.graphs().get(&count) {
            // SAFETY: the graph is ours, and the caller keeps the buffers of its launches allocated.
            return unsafe { sys::cuGraphLaunch(graph as CUgraphExec, stream) }.result();
        }
        self.nodes[..count].iter().try_for_each(|node @ Node { kernel, grid, .. }| {
            let (function, shared_bytes) = (kernel.function as _, kernel.needs.shared_bytes);
            // SAFETY: the arguments are those that the launcher gave for this kernel.
            unsafe {
                let (grid, cube) = ((*grid).into(), kernel.cube.into());
                driver::launch_kernel(function, grid, cube, shared_bytes, stream, &mut node.arguments())
            }
        })
    }

    fn instantiate(&self, count: usize, may_overlap: bool) -> std::result::Result<bool, DriverError> {
        self.stream.context().bind_to_thread()?;
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: each call gets what the one before made, and the executable graph is a copy.
        unsafe {
            sys::cuGraphCreate(&mut graph, 0).result()?;
            let overlaps = add_nodes(graph, &self.nodes[..count], may_overlap).and_then(|overlaps| {
                sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result()?;
                self.graphs().insert(count, executable as usize);
                sys::cuGraphUpload(executable, self.stream.cu_stream()).result().map(|()| overlaps)
            });
            sys::cuGraphDestroy(graph);
            overlaps
        }
    }
}

/// Adds the nodes as a chain, and says whether any edge is that of a dependent launch. Only a kernel that waits gets one.
///
/// # Safety
/// The graph must be valid.
unsafe fn add_nodes(
    graph: CUgraph,
    nodes: &[Node],
    may_overlap: bool,
) -> std::result::Result<bool, DriverError> {
    /// The driver's number for both the port and the type.
    const PROGRAMMATIC: u8 = 1;
    const DEPENDENT_EDGE: CUgraphEdgeData =
        CUgraphEdgeData { from_port: PROGRAMMATIC, to_port: 0, type_: PROGRAMMATIC, reserved: [0; 5] };
    // SAFETY: this only looks for a function, which came with CUDA 12.3.
    let may_overlap =
        may_overlap && unsafe { sys::culib().get::<fn()>(b"cuGraphAddDependencies_v2") }.is_ok();
    let (mut last, mut overlaps) = (None, false);
    for node @ Node { kernel, grid, .. } in nodes {
        let mut arguments = node.arguments();
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: kernel.function as _,
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: kernel.cube.x,
            blockDimY: kernel.cube.y,
            blockDimZ: kernel.cube.z,
            sharedMemBytes: kernel.needs.shared_bytes,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let is_dependent = may_overlap && kernel.needs.waits == 1;
        let (plain, mut new) = (last.filter(|_| !is_dependent), null_mut());
        // SAFETY: the driver copies the arguments, and every list has the length that is given with it.
        unsafe {
            let before = plain.as_ref().map_or(null(), from_ref);
            sys::cuGraphAddKernelNode_v2(&mut new, graph, before, plain.iter().len(), &parameters)
                .result()?;
            if let Some(before) = last.filter(|_| is_dependent) {
                sys::cuGraphAddDependencies_v2(graph, &before, &new, &DEPENDENT_EDGE, 1).result()?;
                overlaps = true;
            }
        }
        last = Some(new);
    }
    Ok(overlaps)
}

impl Prepared for Nodes {
    fn run(&self, count: usize) -> Result<()> {
        self.launch(count).map_err(KernelError::device)
    }

    fn build_graph(&self, count: usize, may_overlap: bool) -> Result<Replay> {
        let overlaps = self.instantiate(count, may_overlap).map_err(KernelError::device)?;
        Ok(if overlaps { Replay::OverlappingGraph } else { Replay::Graph })
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for &graph in self.graphs().values() {
            // SAFETY: the driver lets a graph that is still running end first.
            unsafe { sys::cuGraphExecDestroy(graph as CUgraphExec) };
        }
    }
}
