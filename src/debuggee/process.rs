//! One process: its host side, its GPUs and their code, and access to them while it is stopped.

use std::collections::BTreeSet;
use std::sync::Once;

use wavestub_arch::{Target, instruction};

use super::calls::Calls;
use super::children::Received;
use super::describe::Describer;
use super::dormant::Dormant;
use super::hip_errors::HipCalls;
use super::image::{Followers, Image};
use super::kernel_events::Dispatches;
use super::notices::Notices;
use super::places::Places;
use super::planter::{Planter, Planting};
use super::scheduler::Scheduler;
use super::sites::Owner;
use super::stops::Stops;
use super::travel::Travel;
use super::{Error, Options, Reason, Settings, Thread, ThreadId};
use crate::check::Checker;
use crate::gpu::{Gpu, Lane, Wave, WaveId};
use crate::host::{
    Avx512Register, Dump, Fork, HostError, HostRegisters, HostState, Pid, Tid, Tracee, procfs,
};
use crate::linux::undo::{self, Change};
use crate::symbols::Catalog;

pub(super) enum Host {
    Live(Tracee),
    Dumped(Dump),
}

impl Host {
    pub fn state(&self) -> &dyn HostState {
        match self {
            Self::Live(tracee) => tracee,
            Self::Dumped(dump) => dump,
        }
    }

    pub fn tracee(&mut self) -> Result<&mut Tracee, Error> {
        match self {
            Self::Live(tracee) => Ok(tracee),
            Self::Dumped(_) => Err(Error::Dumped),
        }
    }

    /// Does something that only matters to a live process.
    pub fn control<T: Default>(&mut self, act: impl FnOnce(&mut Tracee) -> T) -> T {
        match self {
            Self::Live(tracee) => act(tracee),
            Self::Dumped(_) => T::default(),
        }
    }
}

/// How the daemon came by a process, or by its ancestor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Attached,
    /// For a client. It ends with the daemon.
    Launched,
    /// With no client, to run as if the daemon were not there.
    Supervised,
}

/// It joins the parts below, and does the I/O that they decide on.
pub struct Process {
    pub(super) host: Host,
    origin: Origin,
    pub(super) image: Image,
    /// The options that are in effect.
    pub(super) options: Options,
    pub settings: Settings,
    pub(super) checker: Checker,
    pub(super) places: Places,
    pub(super) stops: Stops,
    pub(super) scheduler: Scheduler,
    pub(super) calls: Calls,
    pub(super) received: Received,
    pub(super) travel: Travel,
    /// Stepped waves in a stretch of code where `exec` does not say which lanes are on.
    pub(super) in_whole_wave_mode: BTreeSet<WaveId>,
    /// Whether the last round of work did anything, so that another is due at once.
    pub(super) is_busy: bool,
    pub(super) notices: Notices,
    /// Grows whenever a register or memory may have changed.
    pub(super) epoch: u64,
}

impl Process {
    pub(super) fn new(host: Host, origin: Origin, settings: Settings) -> Self {
        if let (Host::Live(tracee), Origin::Attached | Origin::Supervised) = (&host, origin) {
            undo::record(tracee.pid().0, Change::Traced);
        }
        Self {
            scheduler: Scheduler::new(host.state().pid()),
            host,
            origin,
            image: Image::default(),
            options: Options::default(),
            settings,
            checker: Checker::default(),
            places: Places::default(),
            stops: Stops::default(),
            calls: Calls::default(),
            received: Received::default(),
            travel: Travel::default(),
            in_whole_wave_mode: BTreeSet::new(),
            is_busy: false,
            notices: Notices::default(),
            epoch: 0,
        }
    }

    pub(super) fn live(
        tracee: Tracee,
        origin: Origin,
        settings: Settings,
        options: Options,
    ) -> Self {
        let mut process = Self::new(Host::Live(tracee), origin, settings);
        process.options = options;
        process.look_for_gpu();
        process.halt();
        process
    }

    /// Starts on the GPU side if it is time for that, and puts the options into effect.
    pub(super) fn look_for_gpu(&mut self) {
        if self.settings.expects_gpu || procfs::uses_gpu(self.pid()) {
            self.settings.expects_gpu = true;
            self.attach_gpu();
            let options = std::mem::take(&mut self.options);
            self.impose_options(options);
        }
    }

    /// Makes a process of a child that has been reported.
    pub(super) fn adopt(&mut self, fork: Fork) -> Option<Self> {
        let tracee = self.tracee().ok()?.adopt(fork.child)?;
        let mut child = Self::new(Host::Live(tracee), self.origin, self.settings.clone());
        if fork.is_vfork {
            // It may only exec or end, so its GPU side and its options can wait for the exec.
            child.options = self.options;
            child.image.conditions = self.image.conditions.clone();
            for address in self.host_breakpoints() {
                child.image.sites.claim(address, Owner::Client);
            }
        } else {
            if self.image.gpu.is_some() {
                child.attach_gpu();
            }
            child.impose_options(self.options);
        }
        Some(child)
    }

    /// The old program took its GPU state and every address with it.
    pub(super) fn on_exec(&mut self) {
        (self.image, self.stops) = (Image::default(), Stops::default());
        self.scheduler.on_exec();
        self.calls = Calls::default();
        self.look_for_gpu();
    }

    /// The client has gone: nothing that it asked for may trouble the program or the next client.
    pub(super) fn forget_client(&mut self, flags: Options) {
        self.leave_past();
        self.unwind_calls();
        self.planter().unplant_all(Owner::Client);
        self.image.conditions.clear();
        self.image.watched_variables.clear();
        self.places().delete_breakpoints();
        self.dormant_mut().wake_all();
        if let Err(error @ Error::Gpu(_)) = self.places().clear_autosteps() {
            log::info!("cannot clear the autosteps: {error}");
        }
        while let Some(&watch) = self.image.watches.keys().next() {
            self.remove_watch(watch);
        }
        self.impose_options(self.options.without_client(flags));
        self.settings = Settings::default();
        self.scheduler.unpark_all();
        (self.stops).retain(|_, it| !matches!(it.reason, Reason::Forked(_) | Reason::VforkDone));
        self.host.control(Tracee::disown_children);
    }

    /// Starts to debug the GPU side. Whatever goes wrong, the host side stays debuggable.
    fn attach_gpu(&mut self) {
        if !self.host().has_thread(self.pid().leader()) {
            return self.warn(
                "the process's first thread has ended, and the GPU driver serves only a debugger that \
                 traces that thread: no waves can be shown, unless the job is started by wavestub"
                    .into(),
            );
        }
        match Gpu::attach(nix::unistd::Pid::from_raw(self.pid().0)) {
            Ok(gpu) => self.image.gpu = Some(gpu),
            // The client's user may well be debugging a host program.
            Err(error @ crate::gpu::Error::NoDevice) => {
                static SAID: Once = Once::new();
                SAID.call_once(|| log::warn!("{error}; debugging the host only"));
            }
            Err(error) => self.warn(format!("{error}; debugging the host only")),
        }
    }

    /// Does something on the GPU side whose failure can only be told to the user.
    pub(super) fn with_gpu<T>(
        &mut self,
        act: impl FnOnce(&mut Gpu) -> crate::gpu::Result<T>,
    ) -> Option<T> {
        self.notices.unless_failed(act(self.image.gpu.as_mut()?))
    }

    /// Lends one of the parts that work by traps the means to plant them.
    fn planting<Part>(
        &mut self,
        pick: for<'a> fn(&'a mut Places, &'a mut Followers) -> &'a mut Part,
    ) -> Planting<'_, Part> {
        let Image {
            gpu,
            sites,
            catalog,
            followers,
            ..
        } = &mut self.image;
        Planting {
            own: pick(&mut self.places, followers),
            planter: Planter::new(
                &mut self.host,
                gpu.as_mut(),
                sites,
                catalog,
                &mut self.notices,
            ),
        }
    }

    pub(super) fn planter(&mut self) -> Planter<'_> {
        self.places().planter
    }

    /// The breakpoints and autosteps that are kept by their place in the source.
    pub fn places(&mut self) -> Planting<'_, Places> {
        self.planting(|places, _| places)
    }

    pub(super) fn dispatches(&mut self) -> Planting<'_, Dispatches> {
        self.planting(|_, it| &mut it.dispatches)
    }

    pub(super) fn hip_calls(&mut self) -> Planting<'_, HipCalls> {
        self.planting(|_, it| &mut it.hip_calls)
    }

    pub(super) fn dormant_mut(&mut self) -> Planting<'_, Dormant> {
        self.planting(|_, it| &mut it.dormant)
    }

    /// The code objects that a client has yet to hear of, whole or in part.
    pub fn dormant(&self) -> &Dormant {
        &self.image.followers.dormant
    }

    /// Its waves and their events, in words.
    pub fn describe(&self) -> Describer<'_> {
        Describer(&self.image)
    }

    /// Tells both the client's user and whoever watches the daemon.
    pub fn warn(&mut self, text: String) {
        self.notices.warn(text);
    }

    /// For the user alone, and not the log.
    pub fn tell(&mut self, text: String) {
        self.notices.tell(text);
    }

    pub fn pid(&self) -> Pid {
        self.host().pid()
    }

    /// Whether it ran before the daemon did.
    pub fn was_attached(&self) -> bool {
        self.origin == Origin::Attached
    }

    pub(super) fn outlives_daemon(&self) -> bool {
        self.origin != Origin::Launched
    }

    pub fn id(&self, thread: Thread) -> ThreadId {
        ThreadId {
            pid: self.pid(),
            thread,
        }
    }

    /// The leader, or another thread once that has ended.
    pub fn main_thread(&self) -> Thread {
        let host = self.host().threads().first().copied().map(Thread::Host);
        let wave = || self.waves().next().map(|wave| Thread::Wave(wave.id()));
        host.or_else(wave)
            .unwrap_or(Thread::Host(self.pid().leader()))
    }

    pub fn is_alive(&self, thread: Thread) -> bool {
        match thread {
            Thread::Host(tid) => self.host().has_thread(tid),
            Thread::Wave(id) => self.wave(id).is_ok(),
        }
    }

    pub fn host(&self) -> &dyn HostState {
        self.host.state()
    }

    /// The host side, to change it.
    pub fn tracee(&mut self) -> Result<&mut Tracee, Error> {
        self.epoch += 1;
        self.host.tracee()
    }

    pub fn is_dumped(&self) -> bool {
        matches!(self.host, Host::Dumped(_))
    }

    /// The targets of its GPUs.
    pub fn targets(&self) -> Vec<&'static Target> {
        self.image
            .gpu
            .iter()
            .flat_map(|gpu| gpu.agents())
            .filter_map(|agent| agent.target)
            .collect()
    }

    pub fn gpu(&self) -> Result<&Gpu, Error> {
        self.image.gpu.as_ref().ok_or(Error::NoGpu)
    }

    /// The GPU side, to change it, with the symbols that say where things are.
    pub fn gpu_mut(&mut self) -> Result<(&mut Gpu, &Catalog), Error> {
        self.epoch += 1;
        Ok((
            self.image.gpu.as_mut().ok_or(Error::NoGpu)?,
            &self.image.catalog,
        ))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.image.catalog
    }

    /// A number that grows whenever a register or memory may have changed, for caches to check.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn wave(&self, id: WaveId) -> Result<&Wave, Error> {
        Ok(self.gpu()?.wave(id)?)
    }

    /// Every wave, oldest first.
    pub fn waves(&self) -> impl Iterator<Item = &Wave> {
        self.image.waves()
    }

    /// The lane whose variables the user sees.
    pub fn focus(&self, wave: &Wave) -> Lane {
        self.image.focus_of(wave)
    }

    /// A wave's focus lane, or lane 0 for any other thread.
    pub fn lane_of(&self, thread: Thread) -> Lane {
        thread
            .wave()
            .and_then(|id| self.wave(id).ok())
            .map_or(Lane(0), |wave| self.focus(wave))
    }

    pub fn set_focus(&mut self, wave: WaveId, lane: Lane) {
        self.image.focus.insert(wave, lane);
    }

    /// Reads as much as can be read, as the program would see it: with no breakpoints.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<usize, Error> {
        let mut length = self.host().read(address, bytes);
        if length == 0 && !bytes.is_empty() {
            return Err(HostError::Memory(address).into());
        }
        if let Some(gpu) = &self.image.gpu {
            length = gpu.reveal(address, &mut bytes[..length])?;
            gpu.mask_breakpoints(address, &mut bytes[..length]);
            length = gpu.rewind(address, &mut bytes[..length])?;
        }
        Ok(length)
    }

    /// Writes memory. Breakpoints in it stay, over the new bytes.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let is_hidden = |gpu: &Gpu| gpu.hides(address, bytes.len());
        if self.is_gpu_code(address) || self.image.gpu.as_ref().is_some_and(is_hidden) {
            return Ok(self.gpu_mut()?.0.write_global(address, bytes)?);
        }
        Ok(self.tracee()?.write(address, bytes)?)
    }

    /// Writes a host thread's registers. A client that moves the pc, as it does to unwind a call
    /// that has crashed, has dealt with the thread's fault.
    pub fn set_registers(&mut self, tid: Tid, registers: &HostRegisters) -> Result<(), Error> {
        self.epoch += 1;
        if self
            .calls
            .set_registers(self.host.tracee()?, tid, registers)?
        {
            self.stops.settle_fault(Thread::Host(tid));
        }
        Ok(())
    }

    pub fn set_avx512(
        &mut self,
        tid: Tid,
        register: Avx512Register,
        value: &[u8],
    ) -> Result<(), Error> {
        self.tracee()?.set_avx512(tid, register, value)?;
        self.calls.note_avx512(tid, register, value);
        Ok(())
    }

    /// Ends the host calls that the client has left open, and drops the faults that they met.
    fn unwind_calls(&mut self) {
        self.epoch += 1;
        for tid in self.host.control(|tracee| self.calls.unwind(tracee)) {
            let thread = Thread::Host(tid);
            self.stops.settle_fault(thread);
            let pending = self.stops.get(thread).map(|it| &it.reason);
            if matches!(pending, Some(Reason::Signal(it)) if it.is_fault()) {
                self.stops.remove(thread);
            }
        }
    }

    /// Whether the address lies in a loaded code object.
    pub fn is_gpu_code(&self, address: u64) -> bool {
        self.image.is_gpu_code(address)
    }

    /// The bytes at a wave's pc, which are enough for any instruction; none if they cannot be read.
    pub(super) fn code_at(&self, pc: u64) -> Vec<u8> {
        let mut code = vec![0; instruction::MAX_BYTES];
        let length = self.read(pc, &mut code).unwrap_or(0);
        code.truncate(length);
        code
    }

    /// For when no client is going to say what becomes of the signals that it was told of.
    pub(super) fn deliver_reported_signals(&mut self) {
        for (tid, signal) in self.stops.take_reported_signals() {
            if !self.settings.withheld_signals.contains(&signal) {
                self.host.control(|tracee| tracee.deliver(tid, signal));
            }
        }
    }

    /// Returns the threads that could not be stopped for it.
    pub(super) fn detach(&mut self) -> Vec<Tid> {
        self.leave_past();
        self.image.gpu = None;
        self.unwind_calls();
        self.deliver_reported_signals();
        for (thread, reason) in self.stops.pending_on_hosts() {
            if let (Thread::Host(tid), &Reason::Signal(signal)) = (thread, reason) {
                self.host.control(|tracee| tracee.deliver(tid, signal));
            }
        }
        self.host.control(Tracee::detach)
    }

    pub(super) fn kill(&mut self) {
        self.host.control(Tracee::kill);
        self.image.gpu = None;
    }
}
