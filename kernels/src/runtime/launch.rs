//! One launch, as the recorder receives it.

use std::fmt::Display;
use std::sync::{PoisonError, RwLock};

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
        let _shared = TEMPORARIES.read().unwrap_or_else(PoisonError::into_inner);
        compiler
            .compile(self.kernel.define(), options, self.mode, self.kernel.address_type())
            .map_err(KernelError::device)
    }
}

/// CubeCL's compiler to C++ numbers temporary variables from one global counter while it prints a kernel, and resets
/// that when it has generated one. A kernel that is printed just then would have a name twice.
static TEMPORARIES: RwLock<()> = RwLock::new(());

/// The source of a kernel that [`Launch::generate`] gave.
pub fn print(kernel: &impl Display) -> String {
    let _alone = TEMPORARIES.write().unwrap_or_else(PoisonError::into_inner);
    kernel.to_string()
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
