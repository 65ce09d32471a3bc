//! From a launch to CUDA C++, from there to machine code, and onto the card.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use cubecl::cuda::{CudaCompiler, CudaComputeKernel, install};
use cubecl::hash::{StableHash, StableHasher};
use cubecl::ir::DeviceProperties;
use cubecl::prelude::*;
use cubecl_cpp::formatter::format_cpp;
use cubecl_cpp::shared::{CompilationOptions, CppSupportedFeatures};
use cudarc::driver::sys::CUfunction_attribute::{
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
};
use cudarc::driver::{CudaContext, DriverError, result as driver};
use cudarc::nvrtc::{result as nvrtc, sys};

use crate::cuda_architecture;
use crate::error::{KernelError, Result};
use crate::ptx::GRID_DEPENDENCY_WAIT;
use crate::runtime::compile::{Target, has_cache};
use crate::runtime::launch::{Launch, print};

/// CubeCL's compiler to CUDA C++, set up for one architecture.
pub struct Generator {
    architecture: u32,
}

impl Generator {
    pub fn new(properties: &DeviceProperties) -> Self {
        Self { architecture: cuda_architecture(properties).unwrap_or_default() }
    }

    pub fn takes_scalars_by_value(&self) -> bool {
        self.architecture >= 70
    }

    fn generate(&self, launch: &Launch) -> Result<CudaComputeKernel> {
        let supports_features = CppSupportedFeatures {
            fast_math: true,
            grid_constants: self.takes_scalars_by_value(),
            fast_tanh: self.architecture >= 75,
            clusters: self.architecture >= 90,
            elect_sync: self.architecture >= 90,
        };
        launch.generate(
            &mut CudaCompiler::default(),
            &CompilationOptions { supports_features, ..Default::default() },
        )
    }

    pub fn readable_source(&self, launch: &Launch) -> Result<String> {
        let source = print(&self.generate(launch)?);
        Ok(format_cpp(&source).unwrap_or(source))
    }
}

pub struct Nvrtc {
    pub generator: Generator,
    pub context: Arc<CudaContext>,
}

/// A kernel on the card. It stays loaded until the process ends.
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The address of its `CUfunction`.
    pub function: usize,
    pub cube: CubeDim,
    pub needs: Needs,
}

/// What a launch must know of its kernel. In the cache, this follows the code.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Needs {
    pub shared_bytes: u32,
    /// 1 if the kernel waits for the launch before it, and so may start before that has ended.
    pub waits: u32,
    /// 1 if it runs in clusters. Those of over 8 cubes need the driver's leave.
    pub has_clusters: u32,
}

impl Target for Nvrtc {
    type Kernel = Kernel;

    fn identity(&self) -> StableHash {
        let mut version = [0; 2];
        // SAFETY: it writes two integers.
        unsafe { sys::nvrtcVersion(&mut version[0], &mut version[1]) };
        StableHasher::hash_one(&("nvrtc", version, self.generator.architecture))
    }

    fn compile(&self, launch: &Launch) -> Result<Vec<u8>> {
        let kernel = self.generator.generate(launch)?;
        let source = print(&kernel);
        let needs = Needs {
            shared_bytes: kernel.shared_memory_size() as u32,
            waits: source.contains(GRID_DEPENDENCY_WAIT).into(),
            has_clusters: source.contains("__cluster_dims__").into(),
        };
        let mut compiled = compile(&source, self.generator.architecture)
            .map_err(|log| KernelError::device(format!("[Compilation Error]\n{log}\n[Source]\n{source}")))?;
        compiled.extend(bytemuck::bytes_of(&needs));
        Ok(compiled)
    }

    fn load(&self, launch: &Launch, name: &str, compiled: &[u8]) -> Result<Kernel> {
        let (code, needs) = compiled.split_at(compiled.len() - size_of::<Needs>());
        let needs: Needs = bytemuck::pod_read_unaligned(needs);
        let name = CString::new(name).map_err(KernelError::device)?;
        // SAFETY: the code is what NVRTC gave, and the function comes from its module.
        let load = || unsafe {
            self.context.bind_to_thread()?;
            let function =
                driver::module::get_function(driver::module::load_data(code.as_ptr().cast())?, name)?;
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            driver::function::set_function_attribute(function, attribute, needs.shared_bytes as i32)?;
            if needs.has_clusters == 1 && self.generator.architecture >= 90 {
                driver::function::set_function_attribute(
                    function,
                    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                    1,
                )?;
            }
            Ok::<_, DriverError>(function as usize)
        };
        Ok(Kernel { function: load().map_err(KernelError::device)?, cube: launch.id().cube_dim, needs })
    }
}

/// Gives machine code, or the compiler's log. Without a cache of ours it stops at PTX, since the driver then
/// does the rest, and caches that itself.
fn compile(source: &str, architecture: u32) -> std::result::Result<Vec<u8>, String> {
    // The suffix allows the instructions that only this one architecture has.
    let suffix = if architecture >= 90 { "a" } else { "" };
    let kind = if has_cache() { "sm" } else { "compute" };
    let mut options = vec![format!("--gpu-architecture={kind}_{architecture}{suffix}")];
    let folders = [install::include_path(), install::cccl_include_path()];
    options.extend(folders.iter().map(|folder| format!("--include-path={}", folder.display())));
    let source = CString::new(source).map_err(|cause| cause.to_string())?;
    let program = nvrtc::create_program(&source, None).map_err(|cause| cause.to_string())?;
    // SAFETY: the program and its source live until it is destroyed, and the log ends with a zero.
    unsafe {
        let code = nvrtc::compile_program(program, &options).and_then(|()| match has_cache() {
            true => machine_code(program),
            false => nvrtc::get_ptx(program).map(|ptx| bytemuck::cast_slice(&ptx).to_vec()),
        });
        let code = code.map_err(|cause| match nvrtc::get_program_log(program) {
            Ok(log) => CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned(),
            Err(_) => cause.to_string(),
        });
        let _ = nvrtc::destroy_program(program);
        code
    }
}

/// # Safety
/// The program must be compiled, and not yet destroyed.
unsafe fn machine_code(program: sys::nvrtcProgram) -> std::result::Result<Vec<u8>, nvrtc::NvrtcError> {
    let mut bytes = 0;
    // SAFETY: the code gets the room that it asks for.
    unsafe {
        sys::nvrtcGetCUBINSize(program, &mut bytes).result()?;
        let mut code = vec![0u8; bytes];
        sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map(|()| code)
    }
}
