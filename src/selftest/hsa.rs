//! As much of the HSA runtime's C interface (`hsa.h`, `hsa_ext_amd.h`) as the self-test needs.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::Library;

use super::Outcome;

const LIBRARY: &str = "libhsa-runtime64.so.1";
const AGENT_NAME: u64 = 0;
const AGENT_DEVICE: u64 = 17;
const AGENT_DRIVER_ID: u64 = 0xA112;
const DEVICE_GPU: u64 = 1;
const POOL_SEGMENT: u64 = 0;
const POOL_FLAGS: u64 = 1;
const SEGMENT_GLOBAL: u64 = 0;
const POOL_IS_COARSE_GRAINED: u64 = 4;
const ACCESS_READ_WRITE: u64 = 3;
/// The size of an allocation of device memory: a multiple of every granule.
const DEVICE_BYTES: u64 = 2 << 20;
const REGION_FLAGS: u64 = 1;
const REGION_IS_FOR_ARGUMENTS: u64 = 1;
const PROFILE_FULL: u64 = 1;
const SYMBOL_GROUP_SIZE: u64 = 13;
const SYMBOL_PRIVATE_SIZE: u64 = 14;
const SYMBOL_OBJECT: u64 = 22;
/// A kernel dispatch in one dimension, with fences of system scope on both sides.
const PACKET_HEADER: u32 = 2 | 2 << 9 | 2 << 11 | 1 << 16;
const QUEUE_PACKETS: u64 = 64;
/// The words of memory that a kernel is given.
const CELLS: usize = 1024;

/// A handle, or an address, of the runtime's.
#[derive(Clone, Copy)]
pub struct Handle(u64);

pub struct Launch {
    cells: Handle,
    done: Handle,
}

/// The runtime's library. It is never unloaded, since its threads run on until the process ends.
pub struct Runtime(ManuallyDrop<Library>);

fn address_of<T: ?Sized>(value: *const T) -> u64 {
    value.cast::<u8>().expose_provenance() as u64
}

extern "C" fn collect(handle: u64, list: *mut Vec<u64>) -> u32 {
    // SAFETY: the runtime hands back the pointer that it was given for this call.
    unsafe { (*list).push(handle) };
    0
}

fn open_library() -> Outcome<Library> {
    let homes = (std::env::var_os("ROCM_PATH").into_iter()).chain(["/opt/rocm".into()]);
    let paths = homes.map(|home| PathBuf::from(home).join("lib").join(LIBRARY));
    // SAFETY: the library is the user's choice or the system's, and this process is for it.
    let open = |path: PathBuf| unsafe { Library::new(path) }.ok();
    let library = [LIBRARY.into()].into_iter().chain(paths).find_map(open);
    Ok(library.ok_or_else(|| format!("cannot load {LIBRARY}: install ROCm, or set ROCM_PATH"))?)
}

impl Runtime {
    pub fn start() -> Outcome<Self> {
        let runtime = Self(ManuallyDrop::new(open_library()?));
        // SAFETY: it takes no arguments.
        unsafe { runtime.call("hsa_init", &[]) }?;
        Ok(runtime)
    }

    /// The version of its debug ABI.
    pub fn abi(&self) -> Outcome<u32> {
        // SAFETY: the symbol is an `r_debug`, which starts with its version.
        Ok(unsafe { **self.0.get::<*const u32>("_amdgpu_r_debug")? })
    }

    /// Every argument of these functions is one integer word, and on x86-64 a function ignores the
    /// words that it has no use for.
    ///
    /// # Safety
    /// The arguments must be right for the function.
    unsafe fn call_raw(&self, name: &str, arguments: &[u64]) -> Outcome<u64> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
        let [a, b, c, d, e, f, g, h] = std::array::from_fn(|n| *arguments.get(n).unwrap_or(&0));
        // SAFETY: the caller vouches for the arguments.
        Ok(unsafe { self.0.get::<Function>(name)?(a, b, c, d, e, f, g, h) })
    }

    /// # Safety
    /// As for [`Self::call_raw`]; the function must return a status.
    unsafe fn call(&self, name: &str, arguments: &[u64]) -> Outcome<()> {
        // SAFETY: the caller vouches for the arguments.
        match unsafe { self.call_raw(name, arguments) }? as u32 {
            0 => Ok(()),
            status => Err(format!("the runtime's {name} failed with status {status:#x}").into()),
        }
    }

    /// # Safety
    /// As for [`Self::call`]; the function must store at most a word through one more argument.
    unsafe fn get(&self, name: &str, arguments: &[u64]) -> Outcome<u64> {
        let mut result = 0u64;
        // SAFETY: the caller vouches for the arguments, and `result` outlives the call.
        unsafe { self.call(name, &[arguments, &[address_of(&raw mut result)]].concat()) }?;
        Ok(result)
    }

    /// # Safety
    /// As for [`Self::call`]; the function must take a callback and its data last.
    unsafe fn list(&self, name: &str, arguments: &[u64]) -> Outcome<Vec<u64>> {
        let mut list = Vec::new();
        let last = [address_of(collect as *const u8), address_of(&raw mut list)];
        // SAFETY: the caller vouches for the arguments, and `list` outlives the call.
        unsafe { self.call(name, &[arguments, &last].concat()) }?;
        Ok(list)
    }

    pub fn gpus(&self) -> Outcome<Vec<Handle>> {
        // SAFETY: the arguments are as in hsa.h, and the agents are the runtime's own.
        unsafe {
            let mut agents = self.list("hsa_iterate_agents", &[])?;
            let kind = |agent: u64| self.get("hsa_agent_get_info", &[agent, AGENT_DEVICE]).ok();
            agents.retain(|agent| kind(*agent) == Some(DEVICE_GPU));
            Ok(agents.into_iter().map(Handle).collect())
        }
    }

    /// The GPU that has this id in the driver.
    pub fn gpu_with(&self, id: u32) -> Outcome<Handle> {
        // SAFETY: the agent is the runtime's own, and the attribute has four bytes.
        let id_of =
            |gpu: &Handle| unsafe { self.get("hsa_agent_get_info", &[gpu.0, AGENT_DRIVER_ID]) };
        let found = self
            .gpus()?
            .into_iter()
            .find(|gpu| id_of(gpu).ok() == Some(id.into()));
        Ok(found.ok_or("the runtime does not list this GPU")?)
    }

    pub fn target_name(&self, Handle(gpu): Handle) -> Outcome {
        let mut name = [0u8; 64];
        // SAFETY: this attribute has 64 bytes.
        unsafe {
            self.call(
                "hsa_agent_get_info",
                &[gpu, AGENT_NAME, address_of(&raw mut name)],
            )
        }?;
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into())
    }

    /// Zeroed memory that the host and the GPU share.
    fn allocate(&self, Handle(gpu): Handle) -> Outcome<*mut u64> {
        // SAFETY: the arguments are as in hsa.h, and the memory has the size that is cleared.
        unsafe {
            let fits = |region: &u64| {
                let flags = self.get("hsa_region_get_info", &[*region, REGION_FLAGS]);
                flags.is_ok_and(|flags| flags & REGION_IS_FOR_ARGUMENTS != 0)
            };
            let region = self
                .list("hsa_agent_iterate_regions", &[gpu])?
                .into_iter()
                .find(fits);
            let region = region.ok_or("the GPU has no memory for arguments")?;
            let address = self.get("hsa_memory_allocate", &[region, 4 * CELLS as u64])?;
            let memory = std::ptr::with_exposed_provenance_mut::<u64>(address as usize);
            memory.write_bytes(0, CELLS / 2);
            Ok(memory)
        }
    }

    /// The pool of a GPU's own memory.
    fn vram_pool(&self, Handle(gpu): Handle) -> Outcome<u64> {
        // SAFETY: the arguments are as in hsa_ext_amd.h, and the pools are the runtime's own.
        unsafe {
            let about = |pool, what| self.get("hsa_amd_memory_pool_get_info", &[pool, what]).ok();
            let fits = |pool: &u64| {
                about(*pool, POOL_SEGMENT) == Some(SEGMENT_GLOBAL)
                    && about(*pool, POOL_FLAGS).is_some_and(|it| it & POOL_IS_COARSE_GRAINED != 0)
            };
            let pools = self.list("hsa_amd_agent_iterate_memory_pools", &[gpu])?;
            Ok(pools
                .into_iter()
                .find(fits)
                .ok_or("the GPU has no memory of its own")?)
        }
    }

    /// The address of new memory, as `hipMalloc` gives.
    pub fn allocate_vram(&self, gpu: Handle) -> Outcome<u64> {
        let pool = self.vram_pool(gpu)?;
        // SAFETY: the arguments are as in hsa_ext_amd.h.
        unsafe { self.get("hsa_amd_memory_pool_allocate", &[pool, DEVICE_BYTES, 0]) }
    }

    /// The address of new memory that only the GPU has mapped, as `hipMallocAsync` gives.
    pub fn map_virtual(&self, gpu: Handle) -> Outcome<u64> {
        let (pool, mut address, access) = (self.vram_pool(gpu)?, 0u64, [ACCESS_READ_WRITE, gpu.0]);
        // SAFETY: the arguments are as in hsa_ext_amd.h, and each pointer outlives its use.
        unsafe {
            self.call(
                "hsa_amd_vmem_address_reserve",
                &[address_of(&raw mut address), DEVICE_BYTES],
            )?;
            let handle = self.get("hsa_amd_vmem_handle_create", &[pool, DEVICE_BYTES, 0, 0])?;
            self.call("hsa_amd_vmem_map", &[address, DEVICE_BYTES, 0, handle])?;
            self.call(
                "hsa_amd_vmem_set_access",
                &[address, DEVICE_BYTES, address_of(&access), 1],
            )?;
        }
        Ok(address)
    }

    /// The kernel's descriptor, and the sizes of its LDS and private memory.
    fn load(&self, Handle(gpu): Handle, code: &[u8], kernel: &CStr) -> Outcome<[u64; 3]> {
        // A debugger reads the object from this memory for as long as it is loaded.
        let code = code.to_vec().leak();
        // SAFETY: the arguments are as in hsa.h, and each pointer outlives its use.
        unsafe {
            let whole = [address_of(code), code.len() as u64];
            let reader = self.get("hsa_code_object_reader_create_from_memory", &whole)?;
            let program = self.get("hsa_executable_create_alt", &[PROFILE_FULL, 0, 0])?;
            self.call(
                "hsa_executable_load_agent_code_object",
                &[program, gpu, reader],
            )?;
            self.call("hsa_executable_freeze", &[program])?;
            let name = [program, address_of(kernel), address_of(&gpu)];
            let symbol = self.get("hsa_executable_get_symbol_by_name", &name)?;
            let about = |what| self.get("hsa_executable_symbol_get_info", &[symbol, what]);
            Ok([
                about(SYMBOL_OBJECT)?,
                about(SYMBOL_GROUP_SIZE)?,
                about(SYMBOL_PRIVATE_SIZE)?,
            ])
        }
    }

    /// Starts one workgroup of a kernel whose arguments are a pointer to zeroed cells, and `more`.
    pub fn launch(
        &self,
        gpu: Handle,
        code: &[u8],
        kernel: &CStr,
        items: u16,
        more: u64,
    ) -> Outcome<Launch> {
        let [descriptor, group_size, private_size] = self.load(gpu, code, kernel)?;
        let (cells, arguments) = (address_of(self.allocate(gpu)?), self.allocate(gpu)?);
        let (items, any_size) = (u64::from(items), u32::MAX.into());
        // SAFETY: the calls and the layouts of a queue and a packet are as in hsa.h. The queue is
        // new, so its first packet is free, and the GPU reads it only once it has its header.
        unsafe {
            arguments.cast::<[u64; 2]>().write([cells, more]);
            let shape = [gpu.0, QUEUE_PACKETS, 0, 0, 0, any_size, any_size];
            let queue = self.get("hsa_queue_create", &shape)?;
            let done = self.get("hsa_signal_create", &[1, 0, 0])?;
            let [_, ring, doorbell] =
                *std::ptr::with_exposed_provenance::<[u64; 3]>(queue as usize);
            let packet = std::ptr::with_exposed_provenance_mut::<u32>(ring as usize);
            let sides = [items as u32 | 1 << 16, 1, items as u32, 1, 1];
            packet.add(1).cast::<[u32; 5]>().write(sides);
            let sizes = private_size | group_size << 32;
            packet.add(6).cast::<[u64; 5]>().write([
                sizes,
                descriptor,
                address_of(arguments),
                0,
                done,
            ]);
            self.call_raw("hsa_queue_add_write_index_screlease", &[queue, 1])?;
            AtomicU32::from_ptr(packet).store(PACKET_HEADER, Ordering::Release);
            self.call_raw("hsa_signal_store_screlease", &[doorbell, 0])?;
            Ok(Launch {
                cells: Handle(cells),
                done: Handle(done),
            })
        }
    }

    /// Waits for a launch's end, and gives its cells.
    pub fn finish(&self, launch: &Launch) -> [u32; CELLS] {
        let until_zero = [launch.done.0, 0, 0, u64::MAX];
        // SAFETY: the signal is the runtime's, and after it the GPU leaves the cells alone.
        unsafe {
            while self
                .call_raw("hsa_signal_wait_scacquire", &until_zero)
                .is_ok_and(|it| it != 0)
            {}
            std::ptr::with_exposed_provenance::<[u32; CELLS]>(launch.cells.0 as usize)
                .read_volatile()
        }
    }
}
