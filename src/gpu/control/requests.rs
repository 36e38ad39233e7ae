//! What callers ask for while waves stand: changes that need the queues suspended, and cores.

use std::ops::Range;
use std::sync::Arc;

use wavestub_arch::{AddressSpace, Register};
use wavestub_kfd::{DebugFlags, TrapMask};

use super::{Gpu, live};
use crate::gpu::core::{Opened, gpu_notes};
use crate::gpu::device::limits;
use crate::gpu::state::CodeChanges;
use crate::gpu::{CoreFile, Lane, Note, Past, Result, Stop, Watch, WaveId};

impl Gpu {
    /// Makes every wave that reaches one of `addresses` stop.
    pub fn insert_breakpoints(&mut self, addresses: &[u64]) -> Result<()> {
        self.set_client_sites(addresses, true)
    }

    /// Removes the breakpoints at those of `addresses` that have one.
    pub fn remove_breakpoints(&mut self, addresses: &[u64]) -> Result<()> {
        self.set_client_sites(addresses, false)
    }

    fn set_client_sites(&mut self, addresses: &[u64], wanted: bool) -> Result<()> {
        let changed = Vec::from_iter(
            addresses
                .iter()
                .filter(|at| self.has_breakpoint(**at) != wanted),
        );
        if changed.is_empty() {
            return Ok(());
        }
        self.while_suspended(|gpu| {
            (changed.into_iter())
                .try_for_each(|at| gpu.state.edit_site(*at, |site| site.client = wanted))
        })
    }

    /// Whether [`Self::add_bypass`] has yet to be tried for the trap at an address.
    pub fn wants_bypass(&self, address: u64) -> bool {
        !self.bypasses().has_tried(address) && self.has_breakpoint(address)
    }

    /// Makes it cheaper to go on from the trap that a wave is at, if one of some gaps that follow
    /// functions has room for that. Its GPU's queues stay suspended until the next resume.
    pub fn add_bypass(
        &mut self,
        wave: WaveId,
        gaps: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        // Each GPU has its own copy of the code.
        let agent = self.wave(wave)?.agent();
        self.list_queues()?;
        let own = self.queues().filter(|it| it.entry().gpu_id == agent);
        self.suspend(own.map(|it| it.id()).collect())?;
        self.state.lay_bypass(wave, gaps)
    }

    /// Makes each wave that passes `start` go on one instruction at a time while it is `within`
    /// a range, so that its faults and watch hits are exact on any GPU.
    pub fn add_autostep(&mut self, start: u64, within: Range<u64>) -> Result<()> {
        self.while_suspended(|gpu| {
            gpu.state
                .edit_site(start, |site| site.autostep = Some(within))
        })
    }

    /// Lets all waves run freely again.
    pub fn clear_autosteps(&mut self) -> Result<()> {
        self.while_suspended(|gpu| {
            gpu.state
                .table_mut()
                .all_mut()
                .for_each(|wave| wave.autostep = None);
            gpu.state.edit_sites(|_, site| site.autostep = None)
        })
    }

    /// Sets a watchpoint, now or when the runtime starts.
    pub fn insert_watch(&mut self, watch: Watch) -> Result<()> {
        if !self.watches.check(watch, &self.state)? {
            return Ok(());
        }
        self.while_suspended(|gpu| {
            gpu.watches
                .insert(watch, live(&gpu.driver)?, &gpu.state, &mut gpu.events)
        })
    }

    /// Removes a watchpoint, if it is set.
    pub fn remove_watch(&mut self, watch: Watch) -> Result<()> {
        self.while_suspended(|gpu| gpu.watches.remove(watch, live(&gpu.driver)?))
    }

    /// Turns one of the driver's modes on or off.
    pub fn set_mode(&mut self, mode: DebugFlags, on: bool) -> Result<()> {
        if let Some(lack) = limits::lack_of(self.agents(), mode).filter(|_| on) {
            return Err(lack);
        }
        self.while_suspended(|gpu| gpu.modes.set(mode, on, live(&gpu.driver)?, &gpu.state))
    }

    /// Chooses the arithmetic exceptions that stop a wave, besides those that its kernel asks for.
    /// Returns a sentence on what else that changes.
    pub fn set_arithmetic_traps(&mut self, traps: TrapMask) -> Result<Option<String>> {
        let traps = traps & TrapMask::ARITHMETIC;
        self.while_suspended(|gpu| {
            gpu.modes
                .set_arithmetic(traps, &mut gpu.state, &mut gpu.events)
        })?;
        let mut targets = self.agents().iter().filter_map(|agent| agent.target);
        let clamps = targets.any(|target| target.family.has_clamp_mode());
        Ok((clamps && !traps.is_empty()).then(|| {
            "the clamp mode (DX10_CLAMP) would hide these exceptions, so it is off meanwhile: \
             an instruction that clamps its result now passes a NaN on, where it gave 0"
                .into()
        }))
    }

    /// If a wave's stop leaves something unknown, a sentence that says so and how to learn it.
    pub fn precision_advice(&self, wave: WaveId) -> Option<String> {
        self.diagnosis().precision_advice(wave)
    }

    /// Shows waves as they were, or with nothing as they are. That must be so before anything runs.
    pub fn show(&mut self, past: Option<Past>) -> Result<()> {
        self.state.show_present();
        past.map_or(Ok(()), |past| self.state.show_past(past))
    }

    /// Gives a wave's stop the cause that a replay has found.
    pub fn sharpen(&mut self, wave: WaveId, stop: Stop) -> Result<()> {
        self.state.wave_mut(wave)?.stop = Some(stop);
        Ok(())
    }

    /// Hands to the runtime the faults of no wave that have not been dismissed.
    pub fn forward_faults(&mut self) -> Result<()> {
        self.faults.forward_withheld(live(&self.driver)?)
    }

    /// Drops the faults of no wave that a poll has returned, without telling the runtime.
    pub fn dismiss_faults(&mut self) {
        self.faults.dismiss(&self.events);
    }

    /// Writes a register's [`Register::size`] bytes. Lanes that the wave does not have are ignored.
    pub fn write_register(&mut self, wave: WaveId, register: Register, bytes: &[u8]) -> Result<()> {
        self.state.write_register(wave, register, bytes)
    }

    /// Writes the process's memory, beneath our breakpoints.
    pub fn write_global(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        if !self.overlaps_code(address, bytes.len()) {
            return self.write_data(address, bytes);
        }
        self.while_suspended(|gpu| gpu.state.write_beneath_breakpoints(address, bytes))
    }

    /// Writes memory as one lane of a wave sees it.
    pub fn write(
        &mut self,
        wave: WaveId,
        lane: Lane,
        space: AddressSpace,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let global = self.write_own(wave, lane, space, address, bytes)?;
        global.map_or(Ok(()), |address| self.write_global(address, bytes))
    }

    /// Reads the runtime's list. Call it at each hit on `r_brk`, and once the runtime is up.
    pub fn refresh_code_objects(&mut self) -> Result<CodeChanges> {
        let Some(runtime) = self.runtime().filter(|_| self.driver.is_some()) else {
            return Ok(CodeChanges::default());
        };
        let changes = self.state.read_code_list(runtime.info.r_debug)?;
        for object in &changes.removed {
            self.modes.forget_kernels(object.range.clone(), &self.state);
        }
        self.keep_vgprs(&changes.added)?;
        if !changes.added.is_empty() && self.modes.traps_arithmetic() {
            self.while_suspended(|gpu| {
                for object in &changes.added {
                    gpu.modes
                        .prepare_kernels(object, &gpu.state, &mut gpu.events);
                }
                Ok(())
            })?;
        }
        Ok(changes)
    }

    /// Opens the GPU state of cores: ours, or the runtime's with or without the host's.
    /// The first poll gives each wave's stop, and a notice for each thing that is missing.
    pub fn from_cores(cores: Vec<Arc<CoreFile>>) -> Result<Self> {
        let opened = Opened::read(cores)?;
        let mut gpu = Self::new(opened.gpu, None, opened.events);
        (gpu.faults, gpu.is_frozen) = (opened.faults, true);
        gpu.judge_all(opened.outcomes)?;
        for record in opened.records {
            if let Ok(wave) = gpu.state.wave_mut(WaveId(record.id)) {
                let page = gpu.faults.page_of(wave.agent());
                wave.stop = wave
                    .stop
                    .take()
                    .map(|stop| record.restore(stop, wave, page));
            }
        }
        Ok(gpu)
    }

    /// For a core with no list of code objects: finds which of these images its waves were running.
    pub fn identify_code(&mut self, source: &str, images: &[Vec<u8>]) {
        self.state.identify_code(source, images);
    }

    /// Brings the save areas up to date for a core, and returns the notes that describe them.
    pub fn core_notes(&mut self) -> Result<Vec<Note>> {
        self.freeze()?;
        self.store_waves(&self.suspended_queues(), |_| false)?;
        Ok(gpu_notes(&self.state, &self.faults, self.driver()?.version))
    }

    /// The major and minor version of the driver's interface, for a live process.
    pub fn driver_version(&self) -> Option<(u32, u32)> {
        let version = self.driver.as_ref()?.version;
        Some((version.major_version, version.minor_version))
    }
}
