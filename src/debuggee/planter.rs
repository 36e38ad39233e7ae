//! Plants traps for their owners, in host code and GPU code alike.
//!
//! A part that works by traps is lent a [`Planter`], and nothing else of its process. So it can
//! look at the program, but cannot run or change it, nor touch a stop or another part.

use super::Error;
use super::notices::Notices;
use super::process::Host;
use super::sites::{Owner, Sites};
use crate::gpu::{self, Gpu, Wave, WaveId};
use crate::host::HostState;
use crate::symbols::{Catalog, ObjectId};

/// A part of a process, with the means to plant its traps.
pub struct Planting<'a, Part> {
    pub(super) own: &'a mut Part,
    pub(super) planter: Planter<'a>,
}

pub(super) struct Planter<'a> {
    host: &'a mut Host,
    gpu: Option<&'a mut Gpu>,
    sites: &'a mut Sites,
    pub catalog: &'a Catalog,
    pub notices: &'a mut Notices,
}

impl<'a> Planter<'a> {
    pub fn new(
        host: &'a mut Host,
        gpu: Option<&'a mut Gpu>,
        sites: &'a mut Sites,
        catalog: &'a Catalog,
        notices: &'a mut Notices,
    ) -> Self {
        Self {
            host,
            gpu,
            sites,
            catalog,
            notices,
        }
    }

    pub fn host(&self) -> &dyn HostState {
        self.host.state()
    }

    pub fn is_dumped(&self) -> bool {
        matches!(self.host, Host::Dumped(_))
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_deref()
    }

    pub fn waves(&self) -> impl Iterator<Item = &Wave> {
        self.gpu().into_iter().flat_map(|gpu| gpu.waves())
    }

    pub fn sites(&self) -> &Sites {
        self.sites
    }

    /// The code objects that have symbols.
    pub fn object_ids(&self) -> Vec<ObjectId> {
        self.catalog.iter().map(|(id, _)| id).collect()
    }

    fn is_gpu_code(&self, address: u64) -> bool {
        self.gpu()
            .is_some_and(|gpu| gpu.code_object_at(address).is_some())
    }

    fn gpu_mut(&mut self) -> Result<&mut Gpu, Error> {
        self.gpu.as_deref_mut().ok_or(Error::NoGpu)
    }

    fn with_gpu(&mut self, act: impl FnOnce(&mut Gpu) -> gpu::Result<()>) -> Option<()> {
        self.notices.unless_failed(act(self.gpu.as_deref_mut()?))
    }

    /// Plants a trap in host code or in GPU code.
    pub fn plant(&mut self, owner: Owner, address: u64) -> Result<(), Error> {
        if self.is_gpu_code(address) {
            self.gpu_mut()?.insert_breakpoints(&[address])?;
        } else {
            self.host.tracee()?.insert_breakpoint(address)?;
        }
        self.sites.claim(address, owner);
        Ok(())
    }

    /// Plants traps in GPU code with one suspension. Returns whether it could, and else tells why not.
    pub fn plant_in_gpu(&mut self, owner: Owner, addresses: &[u64]) -> bool {
        let is_whole = addresses.is_empty()
            || self
                .with_gpu(|gpu| gpu.insert_breakpoints(addresses))
                .is_some();
        if let Some(gpu) = &self.gpu {
            for &address in addresses.iter().filter(|at| gpu.has_breakpoint(**at)) {
                self.sites.claim(address, owner);
            }
        }
        is_whole
    }

    /// Takes an owner off some sites, and removes the traps that then have none.
    pub fn unplant(&mut self, owner: Owner, mut addresses: Vec<u64>) {
        addresses.retain(|address| self.sites.release(*address, owner));
        let (on_gpu, on_host): (Vec<u64>, _) =
            addresses.into_iter().partition(|at| self.is_gpu_code(*at));
        if !on_gpu.is_empty() {
            self.with_gpu(|gpu| gpu.remove_breakpoints(&on_gpu));
        }
        for address in on_host {
            self.host
                .control(|tracee| tracee.remove_breakpoint(address));
        }
    }

    pub fn unplant_all(&mut self, owner: Owner) {
        self.unplant(owner, self.sites.of(owner).collect());
    }

    /// For a wave that goes on from a trap with no stop. Many more are likely to.
    pub fn ease_passing(&mut self, wave: WaveId, trap: u64) {
        if self.gpu().is_some_and(|gpu| gpu.wants_bypass(trap)) {
            let loaded = self.catalog.find(trap).into_iter();
            self.with_gpu(|gpu| gpu.add_bypass(wave, loaded.flat_map(|it| it.gaps_near(trap))));
        }
    }

    /// Has each wave that comes to `start` go by steps, for as long as it is in `range`.
    pub fn add_autostep(&mut self, start: u64, range: std::ops::Range<u64>) -> Result<(), Error> {
        Ok(self.gpu_mut()?.add_autostep(start, range)?)
    }

    pub fn clear_autosteps(&mut self) -> Result<(), Error> {
        Ok(self.gpu_mut()?.clear_autosteps()?)
    }
}
