//! Generic addresses, which reach LDS and private memory through apertures.

use wavestub_arch::{AddressSpace, GlobalScratch};

use super::{GpuState, Lane, Wave, WaveId};
use crate::gpu::{Error, Result};

impl GpuState {
    /// The apertures of a wave's GPU: each space with its first and last generic address.
    fn apertures(&self, wave: &Wave) -> impl Iterator<Item = (AddressSpace, u64, u64)> {
        let agent = self.agents.iter().find(|agent| agent.id == wave.agent);
        agent
            .map(|agent| &agent.device)
            .into_iter()
            .flat_map(|device| {
                [
                    (AddressSpace::Local, device.lds_base, device.lds_limit),
                    (
                        AddressSpace::PrivateLane,
                        device.scratch_base,
                        device.scratch_limit,
                    ),
                ]
            })
    }

    /// The aperture that holds a generic address, and the offset in it.
    fn in_aperture(&self, wave: &Wave, address: u64) -> Option<(AddressSpace, u64)> {
        let mut apertures = self.apertures(wave);
        let (space, base, _) =
            apertures.find(|&(_, base, limit)| base != 0 && (base..=limit).contains(&address))?;
        Some((space, address - base))
    }

    /// The place in private memory that a generic address names, where such an address says whose.
    pub(in crate::gpu) fn global_scratch(
        &self,
        wave: &Wave,
        address: u64,
    ) -> Option<GlobalScratch> {
        let (space, offset) = self.in_aperture(wave, address)?;
        (space == AddressSpace::PrivateLane && wave.family().has_global_scratch())
            .then(|| GlobalScratch::from_aperture(offset))
    }

    /// The space and address that a generic address stands for in a lane. One that leads into
    /// another lane's private memory, as on gfx1250 it can, stays generic.
    pub fn resolve_generic(
        &self,
        wave: WaveId,
        lane: Lane,
        address: u64,
    ) -> Result<(AddressSpace, u64)> {
        let wave = self.wave(wave)?;
        let Some(place) = self.global_scratch(wave, address) else {
            return Ok(self
                .in_aperture(wave, address)
                .unwrap_or((AddressSpace::Global, address)));
        };
        let (base, size) = self.scratch(wave)?;
        // A pointer just past the end is still the lane's own.
        let is_own =
            |own: &u64| place.lane == u32::from(lane.0) && *own <= size / u64::from(wave.lanes);
        Ok(match place.address_in(base).filter(is_own) {
            Some(own) => (AddressSpace::PrivateLane, own),
            None => (AddressSpace::Generic, address),
        })
    }

    /// The wave and the lane whose private memory a generic address leads into, on a GPU such as
    /// that of `wave`, where the address says so.
    pub fn owner_of(&self, wave: WaveId, address: u64) -> Option<(WaveId, Lane)> {
        let asker = self.wave(wave).ok()?;
        let place = self.global_scratch(asker, address)?;
        let holds = |wave: &&Wave| {
            self.scratch(wave).is_ok_and(|(base, size)| {
                (place.address_in(base)).is_some_and(|own| own < size / u64::from(wave.lanes))
            })
        };
        let others = self.waves().filter(|other| other.agent == asker.agent);
        let owner = std::iter::once(asker).chain(others).find(holds)?;
        Some((owner.id, Lane(place.lane as u8)))
    }

    /// The generic address that stands for an address of some space in a lane. Null stays null.
    pub fn to_generic(
        &self,
        wave: WaveId,
        lane: Lane,
        space: AddressSpace,
        address: u64,
    ) -> Result<u64> {
        let wave = self.wave(wave)?;
        let unreadable = || Error::Unreadable { space, address };
        let aperture = || {
            let found = self.apertures(wave).find(|aperture| aperture.0 == space);
            found.map(|(_, base, _)| base).ok_or_else(unreadable)
        };
        let base = match space {
            _ if address == space.null() => return Ok(AddressSpace::Generic.null()),
            AddressSpace::Global | AddressSpace::Generic => 0,
            AddressSpace::PrivateWave => self.scratch(wave)?.0,
            AddressSpace::PrivateLane if wave.family().has_global_scratch() => {
                let start =
                    GlobalScratch::of_lane(self.scratch(wave)?.0, wave.check_lane(lane)?, 0);
                aperture()?.saturating_add(start.to_aperture())
            }
            AddressSpace::Local | AddressSpace::PrivateLane => aperture()?,
        };
        base.checked_add(address).ok_or_else(unreadable)
    }
}
