//! A process's registers and memory as the carrier has them, for the client and for its conditions.

use std::cell::{Cell, RefCell, RefMut};

use super::carrier::{self, Windows};
use super::{Client, Result, refused};
use crate::debuggee::{Process, Thread, WatchTarget, WatchedVariable};
use crate::gpu::{Lane, WatchScope, WaveId};
use crate::host::HostRegisters;

/// The code segment of a 64-bit Linux process.
const USER_CS: u32 = 0x33;

pub(super) struct Accessor {
    client: Client,
    windows: RefCell<Windows>,
    /// The process's epoch when the windows' caches were last dropped.
    epoch: Cell<u64>,
}

impl Accessor {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            windows: RefCell::default(),
            epoch: Cell::new(0),
        }
    }

    fn windows(&self, process: &Process) -> RefMut<'_, Windows> {
        let mut windows = self.windows.borrow_mut();
        if self.epoch.replace(process.epoch()) != process.epoch() {
            windows.invalidate();
        }
        windows
    }

    /// The x86 registers of a host thread, or of one lane of a wave. Unless `whole`, a host
    /// thread's vector registers are left out.
    pub fn registers(
        &self,
        process: &Process,
        thread: Thread,
        lane: Lane,
        whole: bool,
    ) -> Result<HostRegisters> {
        let id = match thread {
            Thread::Host(tid) if whole => return Ok(process.host().registers(tid)?),
            Thread::Host(tid) => return Ok(process.host().integer_registers(tid)?),
            Thread::Wave(id) => id,
        };
        let wave = self.windows(process).registers(
            process.gpu()?,
            process.catalog(),
            id,
            lane,
            self.client,
        );
        let wave = wave.map_err(refused)?;
        let mut registers = blank_registers(wave.rip, wave.rsp);
        let core = &mut registers.core;
        let [rax, rbx, _, rdx, _, _, rbp, _, _, _, _, _, r12, ..] = &mut core.regs;
        (*rax, *rbx, *rdx, *rbp, *r12) = (wave.rax, wave.rbx, wave.rdx, wave.rbp, wave.r12);
        (core.xmm[0], core.xmm[1]) = (wave.xmm0, wave.xmm1);
        Ok(registers)
    }

    pub fn coordinates(&self, process: &Process, thread: Thread) -> Option<carrier::Coordinates> {
        self.windows(process)
            .coordinates(process.gpu().ok()?, thread.wave()?)
    }

    pub fn column(
        &self,
        process: &Process,
        address: u64,
        size: usize,
        lanes: &[Lane],
    ) -> Option<carrier::Column> {
        let source = (&**process.gpu().ok()?, process.catalog());
        self.windows(process).column(source, address, size, lanes)
    }

    /// The window address for a generic address of LDS or private memory; any other is unchanged.
    /// lldb's cache would keep one lane's bytes for the next, so it gets such help only with an
    /// address that names its lane.
    pub fn resolve(&self, process: &Process, thread: Thread, lane: Lane, address: u64) -> u64 {
        const FIRST_APERTURE: u64 = 1 << 48;
        let names_lane =
            |wave| (process.gpu()).is_ok_and(|gpu| gpu.owner_of(wave, address).is_some());
        let wave = (thread.wave()).filter(|wave| {
            address >= FIRST_APERTURE && (self.client == Client::Gdb || names_lane(*wave))
        });
        let window = wave.and_then(|wave| {
            self.windows(process)
                .through_aperture(process.gpu().ok()?, wave, lane, address)
        });
        window.unwrap_or(address)
    }

    /// Reads as much as can be read. GPU code reads as its shadow text.
    pub fn read(&self, process: &Process, address: u64, bytes: &mut [u8]) -> Result<usize> {
        if carrier::is_window(address) {
            let length =
                self.windows(process)
                    .read(process.gpu()?, process.catalog(), address, bytes);
            return length.map_err(refused);
        }
        let length = process.read(address, bytes)?;
        carrier::shadow(process.catalog(), address, &mut bytes[..length]);
        Ok(length)
    }

    pub fn write(&self, process: &mut Process, address: u64, bytes: &[u8]) -> Result<()> {
        if carrier::is_window(address) {
            let mut windows = self.windows(process);
            let (gpu, catalog) = process.gpu_mut()?;
            return windows.write(gpu, catalog, address, bytes).map_err(refused);
        }
        let is_code = |at| {
            process
                .catalog()
                .find(at)
                .is_some_and(|loaded| loaded.function_at(at).is_some())
        };
        if is_code(address) || is_code(address.wrapping_add(bytes.len() as u64 - 1)) {
            return Err(refused(
                "GPU code cannot be written: the client sees a stand-in for it",
            ));
        }
        Ok(process.write(address, bytes)?)
    }

    /// The true pointer for bytes that are a window's address in LDS or private memory.
    pub fn generic_address(&self, process: &Process, bytes: &[u8]) -> Option<[u8; 8]> {
        let (gpu, shown) = (
            process.gpu().ok()?,
            u64::from_le_bytes(bytes.try_into().ok()?),
        );
        self.windows(process)
            .generic_address(gpu, process.catalog(), shown)
            .map(u64::to_le_bytes)
    }

    /// If `bytes` are a global variable that points into LDS or private memory, makes them what
    /// the focus lane's `&` gives.
    pub fn show_global(
        &self,
        process: &Process,
        wave: WaveId,
        address: u64,
        bytes: &mut [u8; 8],
    ) -> Option<()> {
        let (gpu, lane) = (process.gpu().ok()?, process.lane_of(Thread::Wave(wave)));
        let loaded = process.catalog().find(address)?;
        let shown =
            self.windows(process)
                .through_aperture(gpu, wave, lane, u64::from_le_bytes(*bytes))?;
        loaded
            .object
            .is_global_pointer(loaded.bias.unload(address))
            .then(|| *bytes = carrier::typed(shown).to_le_bytes())
    }

    /// Takes a write, if it is part of a call that gdb sets up.
    pub fn push(&self, address: u64, bytes: &[u8]) -> bool {
        self.client == Client::Gdb && self.windows.borrow_mut().push(address, bytes)
    }

    pub fn forget_pushed(&self) {
        self.windows.borrow_mut().forget_pushed();
    }

    pub fn call(
        &self,
        process: &Process,
        wave: WaveId,
        entrance: carrier::Entrance,
    ) -> Result<carrier::Registers> {
        let (source, lane) = (
            (&**process.gpu()?, process.catalog()),
            process.lane_of(Thread::Wave(wave)),
        );
        self.windows(process)
            .call(source, wave, lane, entrance)
            .map_err(refused)
    }

    pub fn is_of_ended_wave(&self, process: &Process, address: u64) -> bool {
        let wave = self.windows(process).wave_at(address);
        carrier::is_window(address) && wave.is_none_or(|wave| process.wave(wave).is_err())
    }

    /// The variable that the client means, if it is in no memory.
    pub fn variable(&self, process: &Process, address: u64) -> Option<WatchedVariable> {
        let (wave, lane, handle) =
            self.windows(process)
                .variable(process.gpu().ok()?, process.catalog(), address)?;
        Some(WatchedVariable { wave, lane, handle })
    }

    /// The memory that the client means when it watches this address.
    pub fn backing(&self, process: &Process, address: u64) -> Result<WatchTarget> {
        let (scope, address) = if carrier::is_window(address) {
            self.windows(process)
                .backing(process.gpu()?, process.catalog(), address)
                .map_err(refused)?
        } else {
            (WatchScope::Global, address)
        };
        Ok(WatchTarget { scope, address })
    }
}

/// The registers of a thread that is in no system call, and has only a pc and a stack.
pub(super) fn blank_registers(rip: u64, rsp: u64) -> HostRegisters {
    let mut registers = HostRegisters {
        orig_rax: u64::MAX,
        ..HostRegisters::default()
    };
    registers.core.rip = rip;
    registers.core.regs[super::RSP] = rsp;
    registers.core.segments.cs = USER_CS;
    registers
}
