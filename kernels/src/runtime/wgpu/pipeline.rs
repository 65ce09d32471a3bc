//! From a launch to SPIR-V, MSL or WGSL, and from there to a pipeline.

use std::borrow::Cow;

use cubecl::WgpuCompilationOptions;
use cubecl::future::block_on;
use cubecl::hash::{StableHash, StableHasher};
use cubecl::ir::DeviceProperties;
use cubecl::wgpu::{AutoCompiler, AutoRepresentation, WgpuCompiler};
use wgpu::{ComputePipeline, ErrorFilter, ShaderModule};

use crate::error::{KernelError, Result};
use crate::runtime::Language;
use crate::runtime::compile::Target;
use crate::runtime::launch::{Launch, print};

const READS_SPIRV: bool = cfg!(all(feature = "spirv", not(target_vendor = "apple")));

pub struct Pipelines {
    pub device: wgpu::Device,
    pub language: Language,
    compiler: fn(&WgpuCompilationOptions) -> AutoCompiler,
    options: WgpuCompilationOptions,
    properties: DeviceProperties,
}

impl Pipelines {
    pub fn new(
        device: wgpu::Device,
        backend: wgpu::Backend,
        options: WgpuCompilationOptions,
        properties: DeviceProperties,
    ) -> Self {
        let (language, compiler): (_, fn(&_) -> _) = match AutoCompiler::init(backend, &options).lang_tag() {
            "spirv" if READS_SPIRV => {
                (Language::Spirv, |options| AutoCompiler::init(wgpu::Backend::Vulkan, options))
            }
            "msl" => (Language::Msl, |options| AutoCompiler::init(wgpu::Backend::Metal, options)),
            _ => (Language::Wgsl, |_| AutoCompiler::Wgsl(Default::default())),
        };
        Self { device, language, compiler, options, properties }
    }

    pub fn generate(&self, launch: &Launch) -> Result<AutoRepresentation> {
        let mut compiler = (self.compiler)(&self.options);
        let generated = Some(launch.generate(&mut compiler, &self.options)?);
        compiler.validate_ir(&generated, &self.properties).map_err(KernelError::device)?;
        generated.ok_or(KernelError::Unsupported("compiler"))
    }

    fn module(&self, launch: &Launch, name: &str, code: &[u8]) -> ShaderModule {
        let entry = wgpu::PassthroughShaderEntryPoint {
            name: name.into(),
            workgroup_size: launch.id().cube_dim.into(),
        };
        let mut passthrough = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(name),
            entry_points: Cow::Owned(vec![entry]),
            ..Default::default()
        };
        match self.language {
            Language::Spirv => passthrough.spirv = Some(bytemuck::pod_collect_to_vec(code).into()),
            Language::Msl => passthrough.msl = Some(String::from_utf8_lossy(code)),
            Language::Wgsl | Language::Cuda => {
                let source = wgpu::ShaderSource::Wgsl(String::from_utf8_lossy(code));
                let descriptor = wgpu::ShaderModuleDescriptor { label: Some(name), source };
                // SAFETY: CubeCL has put in whatever bounds checks the launch asked for.
                return unsafe {
                    self.device
                        .create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
                };
            }
        }
        // SAFETY: CubeCL generated the code for this device.
        unsafe { self.device.create_shader_module_passthrough(passthrough) }
    }

    /// SPIR-V takes the address of each buffer as an immediate. The others bind the buffers, and then the scalars.
    fn layout(&self, launch: &Launch) -> wgpu::PipelineLayout {
        let buffers = launch.arguments.buffers.len();
        let bindings = buffers + usize::from(!launch.arguments.info.data.is_empty());
        if self.language == Language::Spirv {
            let immediate_size = (bindings * size_of::<u64>()) as u32;
            return self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                immediate_size,
                ..Default::default()
            });
        }
        let entry = |binding: usize| wgpu::BindGroupLayoutEntry {
            binding: binding as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: binding == buffers },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..bindings).map(entry).collect();
        let group = self
            .device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&group)],
            ..Default::default()
        })
    }
}

impl Target for Pipelines {
    type Kernel = ComputePipeline;

    fn identity(&self) -> StableHash {
        StableHasher::hash_one(&(self.language, format!("{:?}", self.options), self.properties.checksum()))
    }

    fn compile(&self, launch: &Launch) -> Result<Vec<u8>> {
        let generated = self.generate(launch)?;
        #[cfg(all(feature = "spirv", not(target_vendor = "apple")))]
        if let Some(spirv) = generated.as_spirv() {
            // Vulkan promises room for 16 addresses, and no kernel of ours takes more.
            spirv.immediate_size.ok_or(KernelError::Unsupported("room for so many buffers' addresses"))?;
            return Ok(bytemuck::cast_slice(&spirv.assembled_module).to_vec());
        }
        Ok(print(&generated).into_bytes())
    }

    fn load(&self, launch: &Launch, name: &str, compiled: &[u8]) -> Result<ComputePipeline> {
        // Caught here, an error fails this kernel alone. Otherwise it would count as a fault of the device.
        let scopes =
            [ErrorFilter::Validation, ErrorFilter::Internal].map(|kind| self.device.push_error_scope(kind));
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: Some(&self.layout(launch)),
            module: &self.module(launch, name, compiled),
            entry_point: Some(name),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        match errors.first() {
            Some(error) => Err(KernelError::device(format!("[Compilation Error] {name}: {error}"))),
            None => Ok(pipeline),
        }
    }
}
