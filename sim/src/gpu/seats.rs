//! How much of the chip a dispatch gets: wave slots, registers, LDS, scratch and save area.

use wavestub_arch::save_area::Placement;

use super::kernel::Kernel;
use super::save::SaveArea;
use super::workgroup::Seat;

/// Room on the chip, in whole workgroups. Seats go round the XCCs and then their engines.
pub struct Seats {
    /// How many workgroups one XCC holds, scratch memory aside.
    capacity: u32,
    /// The waves of a whole workgroup.
    waves: u32,
    /// The scratch slots of each engine, if the kernel takes any.
    scratch_slots: Option<u32>,
    /// The slots below this one belong to earlier dispatches.
    first_scratch_slot: u32,
    xccs: u32,
    /// How many seats may be taken.
    pub count: u32,
    /// The seats from this one on have never been taken.
    fresh: u32,
    /// The seats whose workgroups have ended.
    pub freed: Vec<Seat>,
    first_xcc: u32,
    engines: u32,
}

impl Seats {
    /// All the room that the chip has for `kernel`.
    pub fn new(kernel: &Kernel, area: &SaveArea, first_xcc: u32) -> Self {
        let (gpu, allocation) = (&kernel.gpu, &kernel.allocation);
        let waves = kernel
            .waves
            .waves_in(kernel.packet.workgroup_size.map(u32::from));
        let units = gpu.units_per_workgroup();
        let vector_bytes = 4 * allocation.lanes * (allocation.vgprs + allocation.acc_vgprs);
        let by_slots = units * gpu.simds_per_unit() * gpu.waves_per_simd() / waves;
        let by_vectors = units * gpu.chip.vector_kib * 1024 / (vector_bytes * waves);
        let by_lds = (units * gpu.lds_bytes())
            .checked_div(allocation.lds_bytes)
            .unwrap_or(u32::MAX);
        let on_xcc =
            by_slots.min(by_vectors).min(by_lds) * (gpu.chip.compute_units / gpu.chip.xccs / units);
        let mut scratch_slots = None;
        let mut engines = gpu.chip.engines;
        if let Some(ring) = kernel.scratch() {
            // A wave word must be able to name the engine and the slot.
            let most = Placement::decode(gpu.family, u32::MAX);
            engines = engines.min(most.engine + 1);
            let slots = ring
                .slots_per_engine(gpu.family)
                .unwrap_or(0)
                .min(most.scratch_slot + 1);
            scratch_slots = Some(slots);
        }
        let mut seats = Self {
            capacity: on_xcc.min(area.capacity(kernel, waves)),
            waves,
            scratch_slots,
            first_scratch_slot: 0,
            xccs: gpu.chip.xccs,
            count: 0,
            fresh: 0,
            freed: Vec::new(),
            first_xcc,
            engines,
        };
        seats.share_with(std::iter::empty());
        seats
    }

    /// The most seats that have been taken on one XCC.
    fn taken_per_xcc(&self) -> u32 {
        self.fresh.div_ceil(self.xccs)
    }

    /// Limits the seats to the room that earlier dispatches leave. Those launch nothing more, so
    /// the room only grows.
    pub fn share_with<'a>(&mut self, earlier: impl Iterator<Item = &'a Self>) {
        let (mut per_xcc, mut scratch_end) = (self.capacity, 0);
        for other in earlier {
            let taken = other.taken_per_xcc();
            per_xcc = per_xcc.saturating_sub((taken * self.capacity).div_ceil(other.capacity));
            if other.scratch_slots.is_some() {
                scratch_end = scratch_end.max(other.scratch_slot(taken.div_ceil(other.engines), 0));
            }
        }
        if let Some(slots) = self.scratch_slots {
            if self.freed.len() == self.fresh as usize {
                // No wave of this dispatch is on the chip, so its slots can still move.
                (self.first_scratch_slot, self.fresh) = (scratch_end, 0);
                self.freed.clear();
            }
            let free = slots.saturating_sub(self.first_scratch_slot);
            per_xcc = per_xcc.min(free / self.waves * self.engines);
        }
        self.count = per_xcc * self.xccs;
    }

    /// The scratch slot of a wave, by its seat's number within the engine and its own in the group.
    pub fn scratch_slot(&self, seat: u32, wave: u32) -> u32 {
        self.first_scratch_slot + seat * self.waves + wave
    }

    /// Takes a seat, if one is free.
    pub fn take(&mut self) -> Option<Seat> {
        let xccs = self.xccs;
        self.freed.pop().or_else(|| {
            let number = (self.fresh < self.count).then_some(self.fresh)?;
            self.fresh += 1;
            let (xcc, on_xcc) = ((number + self.first_xcc) % xccs, number / xccs);
            Some(Seat {
                xcc,
                engine: on_xcc % self.engines,
                index: on_xcc / self.engines,
            })
        })
    }
}
