//! The C interfaces of comgr and LLVM for disassembly.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

const TRIPLE: &CStr = c"amdgcn-amd-amdhsa";

/// Gives the text of one instruction.
pub type Decoder = Box<dyn Fn(&[u8]) -> Option<String>>;

/// The decoder of a library of either kind, if it loads and knows the target.
pub fn open(path: &Path, target: &str, lanes: u32) -> Option<Decoder> {
    // SAFETY: the library is the user's choice or the system's, and this process does nothing else.
    let library = unsafe { Library::new(path) }.ok()?;
    // It is never unloaded, so its functions stay valid.
    let library: &'static Library = Box::leak(Box::new(library));
    comgr(library, target).or_else(|| llvm(library, target, lanes))
}

/// A function of the library.
///
/// # Safety
/// `F` must be its type.
unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Option<F> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol)
}

/// What comgr's callbacks work on.
struct Exchange<'a> {
    code: &'a [u8],
    text: String,
}

type Read = unsafe extern "C" fn(u64, *mut u8, u64, *mut Exchange<'_>) -> u64;
type Print = unsafe extern "C" fn(*const c_char, *mut Exchange<'_>);
type Annotate = extern "C" fn(u64, *mut Exchange<'_>);

unsafe extern "C" fn read(from: u64, to: *mut u8, size: u64, exchange: *mut Exchange<'_>) -> u64 {
    // SAFETY: comgr hands back the pointer that it was given for this call.
    let code = unsafe { &*exchange }.code;
    let rest = code.get(from as usize..).unwrap_or_default();
    let length = rest.len().min(size as usize);
    // SAFETY: comgr's buffer has `size` bytes.
    unsafe { to.copy_from_nonoverlapping(rest.as_ptr(), length) };
    length as u64
}

unsafe extern "C" fn print(text: *const c_char, exchange: *mut Exchange<'_>) {
    // SAFETY: the text ends in a NUL, and the other pointer is the one given for this call.
    unsafe { (*exchange).text = CStr::from_ptr(text).to_string_lossy().into_owned() };
}

extern "C" fn annotate(_: u64, _: *mut Exchange<'_>) {}

fn comgr(library: &'static Library, target: &str) -> Option<Decoder> {
    type Create = unsafe extern "C" fn(*const c_char, Read, Print, Annotate, *mut u64) -> c_int;
    type Decode = unsafe extern "C" fn(u64, u64, *mut Exchange<'_>, *mut u64) -> c_int;
    let isa = CString::new(format!("{}--{target}", TRIPLE.to_string_lossy())).ok()?;
    let mut handle = 0;
    // SAFETY: the types are those of amd_comgr.h, and each pointer outlives the call.
    let decode = unsafe {
        let create: Create = function(library, "amd_comgr_create_disassembly_info")?;
        (create(isa.as_ptr(), read, print, annotate, &mut handle) == 0).then_some(())?;
        function::<Decode>(library, "amd_comgr_disassemble_instruction")?
    };
    Some(Box::new(move |code| {
        let (text, mut size) = (String::new(), 0);
        let mut exchange = Exchange { code, text };
        // SAFETY: the handle is comgr's own, and both pointers outlive the call.
        let status = unsafe { decode(handle, 0, &mut exchange, &mut size) };
        (status == 0 && size == code.len() as u64).then_some(exchange.text)
    }))
}

fn llvm(library: &'static Library, target: &str, lanes: u32) -> Option<Decoder> {
    type Text = *const c_char;
    type Any = *const c_void;
    type Create = unsafe extern "C" fn(Text, Text, Text, *mut c_void, c_int, Any, Any) -> Any;
    type Decode = unsafe extern "C" fn(Any, *const u8, u64, u64, *mut u8, usize) -> usize;
    let cpu = CString::new(target).ok()?;
    let features = CString::new(format!("+wavefrontsize{lanes}")).ok()?;
    // SAFETY: the types are those of llvm-c/Target.h and llvm-c/Disassembler.h, and the strings
    // outlive the call.
    let (context, decode) = unsafe {
        for part in ["TargetInfo", "TargetMC", "Disassembler"] {
            function::<unsafe extern "C" fn()>(library, &format!("LLVMInitializeAMDGPU{part}"))?();
        }
        let create: Create = function(library, "LLVMCreateDisasmCPUFeatures")?;
        let [triple, cpu, features] = [TRIPLE, &cpu, &features].map(CStr::as_ptr);
        let context = create(triple, cpu, features, null_mut(), 0, null(), null());
        (
            context,
            function::<Decode>(library, "LLVMDisasmInstruction")?,
        )
    };
    (!context.is_null()).then_some(())?;
    Some(Box::new(move |code| {
        let mut text = [0; 512];
        let (length, room) = (code.len() as u64, text.len());
        // SAFETY: the context is LLVM's own, and each buffer has the length that is given.
        let size = unsafe { decode(context, code.as_ptr(), length, 0, text.as_mut_ptr(), room) };
        let text = CStr::from_bytes_until_nul(&text).ok()?;
        (size == code.len()).then(|| text.to_string_lossy().into_owned())
    }))
}
