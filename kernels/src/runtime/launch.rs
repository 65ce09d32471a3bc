//! One launch, as the recorder receives it.

use cubecl::ir::StorageType;
use cubecl::prelude::*;
use cubecl::server::KernelArguments;
use cubecl::wgpu::AutoCompiler;
use cubecl::{Compiler, CubeTask};

use crate::error::{KernelError, Result};

pub type Task = Box<dyn CubeTask<AutoCompiler>>;

pub struct Launch {
    pub kernel: Task,
    pub mode: ExecutionMode,
    pub grid: [u32; 3],
    pub arguments: KernelArguments,
}

impl Launch {
    /// Launches with the same id run the same code.
    pub fn id(&self) -> KernelId {
        let mut id = self.kernel.id();
        id.mode(self.mode);
        id
    }

    pub fn generate<C: Compiler>(
        &self,
        compiler: &mut C,
        options: &C::CompilationOptions,
    ) -> Result<C::Representation> {
        compiler
            .compile(self.kernel.define(), options, self.mode, self.kernel.address_type())
            .map_err(KernelError::device)
    }
}

/// A task as a kernel again, so that CubeCL can pair it with another compiler.
pub struct Retargeted(pub Task);

impl KernelMetadata for Retargeted {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn id(&self) -> KernelId {
        self.0.id()
    }

    fn address_type(&self) -> StorageType {
        self.0.address_type()
    }
}

impl CubeKernel for Retargeted {
    fn define(&self) -> KernelDefinition {
        self.0.define()
    }
}
