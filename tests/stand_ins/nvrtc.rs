//! Stands in for NVRTC of the version in `STAND_IN_NVRTC`, such as `11.8`. It fails every compilation, at length.

#![allow(non_snake_case, clippy::missing_safety_doc)]

const COMPILATION_FAILED: i32 = 6;
const ARCHITECTURES: [i32; 7] = [61, 70, 75, 80, 86, 89, 90];

fn log() -> String {
    "default_program(1): error: identifier is undefined\n".repeat(20_000) + "\0"
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcVersion(major: *mut i32, minor: *mut i32) -> i32 {
    let version = std::env::var("STAND_IN_NVRTC").unwrap();
    for (place, number) in [major, minor].into_iter().zip(version.split('.')) {
        unsafe { place.write(number.parse().unwrap()) };
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetNumSupportedArchs(count: *mut i32) -> i32 {
    unsafe { count.write(ARCHITECTURES.len() as i32) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetSupportedArchs(list: *mut [i32; ARCHITECTURES.len()]) -> i32 {
    unsafe { list.write(ARCHITECTURES) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcCreateProgram(program: *mut usize) -> i32 {
    unsafe { program.write(1) };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvrtcCompileProgram() -> i32 {
    COMPILATION_FAILED
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetProgramLogSize(_program: usize, bytes: *mut usize) -> i32 {
    unsafe { bytes.write(log().len()) };
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetProgramLog(_program: usize, text: *mut u8) -> i32 {
    let log = log();
    unsafe { text.copy_from(log.as_ptr(), log.len()) };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn nvrtcDestroyProgram() -> i32 {
    0
}
