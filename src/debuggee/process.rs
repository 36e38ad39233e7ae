//! One process: its host side, its GPUs and their code, and access to them while it is stopped.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Once;

use wavestub_arch::Target;

use super::calls::Call;
use super::control::Run;
use super::lead::LeadHistory;
use super::points::Points;
use super::{Error, Reason, Settings, Stop, Thread, ThreadId};
use crate::gpu::{Gpu, Lane, Wave, WaveId};
use crate::host::{Dump, Exit, Fork, HostError, HostState, Pid, Signal, Tid, Tracee};
use crate::symbols::Catalog;

pub(super) enum Host {
    Live(Tracee),
    Dumped(Dump),
}

impl Host {
    /// Does something that only matters to a live process.
    pub fn control<T: Default>(&mut self, act: impl FnOnce(&mut Tracee) -> T) -> T {
        match self {
            Self::Live(tracee) => act(tracee),
            Self::Dumped(_) => T::default(),
        }
    }
}

pub struct Process {
    pub(super) host: Host,
    pub(super) gpu: Option<Gpu>,
    pub(super) catalog: Catalog,
    pub settings: Settings,
    attached: bool,
    /// The host function that the runtime calls around each change of its code objects.
    pub(super) loader_hook: Option<u64>,
    pub(super) points: Points,
    /// Stops that have happened and have not been reported. Their threads stay stopped.
    pub(super) pending: BTreeMap<Thread, Reason>,
    /// The signal or GPU exception that was last reported, until the next resume.
    pub(super) exception: Option<Stop>,
    /// The signals that threads were reported at, each until its thread runs.
    pub(super) reported_signals: BTreeMap<Tid, Signal>,
    pub(super) calls: BTreeMap<Tid, Call>,
    /// Threads that stay stopped whatever a plan says, and keep their pending stops.
    pub parked: BTreeSet<Thread>,
    pub(super) exit: Option<Exit>,
    pub(super) run: Run,
    pub(super) lead_history: LeadHistory,
    /// The lane in focus, for waves where it has been chosen.
    pub(super) focus: HashMap<WaveId, Lane>,
    pub(super) notices: Vec<String>,
    /// Grows whenever a register or memory may have changed.
    pub(super) epoch: u64,
}

impl Process {
    pub(super) fn new(host: Host, settings: Settings) -> Self {
        Self {
            host,
            gpu: None,
            catalog: Catalog::default(),
            settings,
            attached: true,
            loader_hook: None,
            points: Points::default(),
            pending: BTreeMap::new(),
            exception: None,
            reported_signals: BTreeMap::new(),
            calls: BTreeMap::new(),
            parked: BTreeSet::new(),
            exit: None,
            run: Run::default(),
            lead_history: LeadHistory::default(),
            focus: HashMap::new(),
            notices: Vec::new(),
            epoch: 0,
        }
    }

    pub(super) fn live(tracee: Tracee, attached: bool, settings: Settings) -> Self {
        let mut process = Self {
            attached,
            ..Self::new(Host::Live(tracee), settings)
        };
        process.attach_gpu();
        process.halt();
        process
    }

    /// Makes a process of a child that has been reported.
    pub(super) fn adopt(&mut self, fork: Fork) -> Option<Self> {
        let tracee = self.tracee().ok()?.adopt(fork.child)?;
        let mut child = Self {
            attached: self.attached,
            ..Self::new(Host::Live(tracee), self.settings.clone())
        };
        if fork.is_vfork {
            // It may only exec or end, so its GPU side can wait for the exec.
            child.points.client = self.points.client.clone();
            child.points.client.retain(|at, _| !self.is_gpu_code(*at));
        } else if self.gpu.is_some() {
            child.attach_gpu();
        }
        Some(child)
    }

    /// The client has gone: nothing that it asked for may trouble the program or the next client.
    pub fn forget_client(&mut self) {
        self.unwind_calls();
        self.remove_all_points();
        self.settings.forget_client();
        self.parked.clear();
        self.pending
            .retain(|_, it| !matches!(it, Reason::Forked(_) | Reason::VforkDone));
        self.host.control(Tracee::disown_children);
    }

    /// Starts to debug the GPU side. Whatever goes wrong, the host side stays debuggable.
    pub(super) fn attach_gpu(&mut self) {
        match Gpu::attach(nix::unistd::Pid::from_raw(self.pid().0)) {
            Ok(gpu) => self.gpu = Some(gpu),
            // The client's user may well be debugging a host program.
            Err(error @ crate::gpu::Error::NoDevice) => {
                static SAID: Once = Once::new();
                return SAID.call_once(|| log::warn!("{error}; debugging the host only"));
            }
            Err(error) => return self.warn(format!("{error}; debugging the host only")),
        }
        self.apply_settings();
    }

    /// Does something on the GPU side whose failure can only be told to the user.
    pub(super) fn with_gpu<T>(
        &mut self,
        act: impl FnOnce(&mut Gpu) -> crate::gpu::Result<T>,
    ) -> Option<T> {
        // The host side reports an exit, which may come at any moment.
        act(self.gpu.as_mut()?)
            .map_err(|error| (!error.is_process_gone()).then(|| self.warn(error.to_string())))
            .ok()
    }

    /// Tells both the client's user and whoever watches the daemon.
    pub fn warn(&mut self, text: String) {
        if !self.notices.contains(&text) {
            log::warn!("{text}");
        }
        self.tell(text);
    }

    /// Tells the client's user, once, at the next resume or stop.
    pub(super) fn tell(&mut self, text: String) {
        if !self.notices.contains(&text) {
            self.notices.push(text);
        }
    }

    pub fn pid(&self) -> Pid {
        self.host().pid()
    }

    /// Whether it ran before the daemon did.
    pub fn was_attached(&self) -> bool {
        self.attached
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
        match &self.host {
            Host::Live(tracee) => tracee,
            Host::Dumped(dump) => dump,
        }
    }

    /// The host side, to change it.
    pub fn tracee(&mut self) -> Result<&mut Tracee, Error> {
        self.epoch += 1;
        match &mut self.host {
            Host::Live(tracee) => Ok(tracee),
            Host::Dumped(_) => Err(Error::Dumped),
        }
    }

    pub fn is_dumped(&self) -> bool {
        matches!(self.host, Host::Dumped(_))
    }

    /// The targets of its GPUs.
    pub fn targets(&self) -> Vec<&'static Target> {
        self.gpu
            .iter()
            .flat_map(Gpu::agents)
            .filter_map(|agent| agent.target)
            .collect()
    }

    pub fn gpu(&self) -> Result<&Gpu, Error> {
        self.gpu.as_ref().ok_or(Error::NoGpu)
    }

    /// The GPU side, to change it, with the symbols that say where things are.
    pub fn gpu_mut(&mut self) -> Result<(&mut Gpu, &Catalog), Error> {
        self.epoch += 1;
        Ok((self.gpu.as_mut().ok_or(Error::NoGpu)?, &self.catalog))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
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
        self.gpu.iter().flat_map(Gpu::waves)
    }

    /// The lane whose variables the user sees.
    pub fn focus(&self, wave: &Wave) -> Lane {
        self.focus
            .get(&wave.id())
            .copied()
            .unwrap_or_else(|| wave.focus())
    }

    /// A wave's focus lane, or lane 0 for any other thread.
    pub fn lane_of(&self, thread: Thread) -> Lane {
        thread
            .wave()
            .and_then(|id| self.wave(id).ok())
            .map_or(Lane(0), |wave| self.focus(wave))
    }

    pub fn set_focus(&mut self, wave: WaveId, lane: Lane) {
        self.focus.insert(wave, lane);
    }

    /// Reads as much as can be read, as the program would see it: with no breakpoints.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<usize, Error> {
        let mut length = self.host().read(address, bytes);
        if length == 0 && !bytes.is_empty() {
            return Err(HostError::Memory(address).into());
        }
        if let Some(gpu) = &self.gpu {
            length = gpu.reveal(address, &mut bytes[..length])?;
            gpu.mask_breakpoints(address, &mut bytes[..length]);
        }
        Ok(length)
    }

    /// Writes memory. Breakpoints in it stay, over the new bytes.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let is_hidden = |gpu: &Gpu| gpu.hides(address, bytes.len());
        if self.is_gpu_code(address) || self.gpu.as_ref().is_some_and(is_hidden) {
            return Ok(self.gpu_mut()?.0.write_global(address, bytes)?);
        }
        Ok(self.tracee()?.write(address, bytes)?)
    }

    /// Whether the address lies in a loaded code object.
    pub fn is_gpu_code(&self, address: u64) -> bool {
        self.gpu
            .as_ref()
            .is_some_and(|gpu| gpu.code_object_at(address).is_some())
    }

    /// For when no client is going to say what becomes of the signals that it was told of.
    pub(super) fn deliver_reported_signals(&mut self) {
        for (tid, signal) in std::mem::take(&mut self.reported_signals) {
            if !self.settings.withheld_signals.contains(&signal) {
                self.host.control(|tracee| tracee.deliver(tid, signal));
            }
        }
    }

    pub(super) fn detach(&mut self) {
        self.gpu = None;
        self.unwind_calls();
        self.deliver_reported_signals();
        for (thread, reason) in std::mem::take(&mut self.pending) {
            if let (Thread::Host(tid), Reason::Signal(signal)) = (thread, reason) {
                self.host.control(|tracee| tracee.deliver(tid, signal));
            }
        }
        self.host.control(Tracee::detach);
    }

    pub(super) fn kill(&mut self) {
        self.host.control(Tracee::kill);
        self.gpu = None;
    }
}
