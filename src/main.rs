use std::env::{set_var, var_os};

fn main() -> std::process::ExitCode {
    // Without a desktop, Mesa's device selector prints errors about Wayland at every start.
    if cfg!(target_os = "linux") && var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread exists yet.
        unsafe { set_var("NODEVICE_SELECT", "1") };
    }
    // CUDA's driver sets up eight work queues and tears them down again, and we use one at a time.
    if var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
        // SAFETY: as above.
        unsafe { set_var("CUDA_DEVICE_MAX_CONNECTIONS", "1") };
    }
    if let Some(toolkit) = mnist_gpu::internal::corrected_cuda_path() {
        // SAFETY: as above.
        unsafe { set_var("CUDA_PATH", toolkit) };
    }
    mnist_gpu::internal::main()
}
