//! A saved wave's state words, and the contract between the trap handler and a debugger.

use crate::family::{Family, Generation, TtmpLayout};
use crate::field::Field;
use crate::hw::{
    barrier_state, excp_flag_priv, excp_flag_user, mode, state_priv, status, trap_ctrl, trapsts,
    ttmp,
};
use crate::instruction::Barrier;
use crate::register::Register;

/// The size of the HWREG and TTMP blocks together.
pub const STATE_BYTES: usize = 128;

const FIRST_TTMP: usize = 16;
/// The first version of the runtime's debug ABI whose handler marks the waves that it halts.
const MARKING_ABI: u32 = 10;

/// A field, with the register that holds it.
type Place = (Register, Field);

/// Why a wave entered the trap handler, apart from `s_trap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Causes {
    /// The arithmetic exceptions that are raised and enabled, invalid operation in bit 0.
    pub arithmetic: u32,
    /// The watch slots that were hit, if watching is enabled.
    pub watch_slots: u32,
    /// A page could not be accessed.
    pub memory_violation: bool,
    /// An address lay outside every aperture.
    pub address_error: bool,
    /// An instruction was illegal.
    pub illegal_instruction: bool,
    /// A step completed. Only some families say so.
    pub step: bool,
    /// The wave is starting or ending.
    pub wave_edge: bool,
}

/// A wave's place in its dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coordinates {
    /// The dispatch packet's index in the queue's ring.
    pub packet: u32,
    /// The workgroup's x, y and z.
    pub workgroup: [u32; 3],
    /// The wave's position in the workgroup.
    pub position: u32,
}

/// Which of a vector instruction's operands a register number stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An address, or a first source.
    Address,
    /// The result.
    Result,
}

/// The HWREG and TTMP blocks of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    family: &'static Family,
    words: [u32; STATE_BYTES / 4],
}

impl State {
    /// Decodes the bytes at [`Record::state`](crate::save_area::Record::state).
    pub fn parse(family: &'static Family, bytes: &[u8; STATE_BYTES]) -> Self {
        let words = bytes.as_chunks().0;
        let words = std::array::from_fn(|index| u32::from_le_bytes(words[index]));
        Self { family, words }.reordered()
    }

    /// Turns the order of the save area into that of `words`, where HWREG is first, or back.
    fn reordered(mut self) -> Self {
        if self.family.is_gfx12_5 {
            self.words.rotate_left(FIRST_TTMP);
        }
        self
    }

    /// The bytes to write back.
    pub fn to_bytes(&self) -> [u8; STATE_BYTES] {
        let mut bytes = [0; STATE_BYTES];
        for (chunk, word) in bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(self.reordered().words)
        {
            *chunk = word.to_le_bytes();
        }
        bytes
    }

    /// The layout.
    pub fn family(&self) -> &'static Family {
        self.family
    }

    fn span(&self, register: Register) -> Option<(usize, usize)> {
        match register {
            Register::Ttmp(index @ 0..16) => Some((FIRST_TTMP + usize::from(index), 1)),
            _ => self.family.hwreg(register),
        }
    }

    /// A register's value, if these words hold it.
    pub fn get(&self, register: Register) -> Option<u64> {
        let (at, words) = self.span(register)?;
        let high = if words == 2 { self.words[at + 1] } else { 0 };
        Some(u64::from(self.words[at]) | u64::from(high) << 32)
    }

    /// Sets a register, if these words hold it.
    pub fn set(&mut self, register: Register, value: u64) {
        if let Some((at, words)) = self.span(register) {
            self.words[at] = value as u32;
            if words == 2 {
                self.words[at + 1] = (value >> 32) as u32;
            }
        }
    }

    fn word(&self, register: Register) -> u32 {
        self.get(register).unwrap_or(0) as u32
    }

    fn field(&self, (register, field): Place) -> u32 {
        field.get(self.word(register))
    }

    fn flag(&self, place: Place) -> bool {
        self.field(place) != 0
    }

    fn put(&mut self, (register, field): Place, value: impl Into<u32>) {
        if let Some((at, _)) = self.span(register) {
            field.set(&mut self.words[at], value);
        }
    }

    fn either<T>(&self, before_gfx12: T, from_gfx12: T) -> T {
        if self.family.generation >= Generation::Gfx12 {
            from_gfx12
        } else {
            before_gfx12
        }
    }

    fn halt(&self) -> Place {
        self.either(
            (Register::Status, status::HALT),
            (Register::StatePriv, state_priv::HALT),
        )
    }

    fn trap_status(&self) -> Register {
        self.either(Register::Trapsts, Register::ExcpFlagPriv)
    }

    fn arithmetic_flags(&self) -> Place {
        self.either(
            (Register::Trapsts, trapsts::EXCP),
            (Register::ExcpFlagUser, excp_flag_user::EXCP),
        )
    }

    fn arithmetic_enables(&self) -> Place {
        self.either(
            (Register::Mode, mode::EXCP_EN),
            (Register::TrapCtrl, trap_ctrl::EXCP_EN),
        )
    }

    fn watch_enable(&self) -> Place {
        self.either(
            (Register::Mode, mode::EXCP_EN_ADDR_WATCH),
            (Register::TrapCtrl, trap_ctrl::ADDR_WATCH),
        )
    }

    /// The memory violation, translation error and illegal instruction flags.
    fn fatal_flags(&self) -> [Place; 3] {
        self.either(
            [
                trapsts::MEM_VIOL,
                trapsts::XNACK_ERROR,
                trapsts::ILLEGAL_INST,
            ],
            [
                excp_flag_priv::MEM_VIOL,
                excp_flag_priv::XNACK_ERROR,
                excp_flag_priv::ILLEGAL_INST,
            ],
        )
        .map(|field| (self.trap_status(), field))
    }

    /// The pc.
    pub fn pc(&self) -> u64 {
        self.get(Register::Pc).unwrap_or(0) & self.family.address_mask()
    }

    /// Moves the pc.
    pub fn set_pc(&mut self, pc: u64) {
        self.set(Register::Pc, pc & self.family.address_mask());
    }

    /// The scalar condition code.
    pub fn scc(&self) -> bool {
        self.flag(self.either(
            (Register::Status, status::SCC),
            (Register::StatePriv, state_priv::SCC),
        ))
    }

    /// Whether a flag of STATUS is set.
    pub fn status(&self, field: Field) -> bool {
        self.flag((Register::Status, field))
    }

    /// Sets a flag of STATUS.
    pub fn set_status(&mut self, field: Field, value: bool) {
        self.put((Register::Status, field), value);
    }

    /// Whether the vector registers were released.
    pub fn vgprs_released(&self) -> bool {
        self.family.releases_vgprs() && self.status(status::NO_VGPRS)
    }

    /// Whether the hardware says that the wave waits at a barrier. gfx12 does not say.
    pub fn in_barrier(&self) -> bool {
        self.either(self.status(status::IN_BARRIER), false)
    }

    /// Whether every member has signalled a split barrier, so that this wave's wait for it ends
    /// at once.
    pub fn has_completed(&self, barrier: Barrier) -> bool {
        let flag = match barrier {
            Barrier::Workgroup => state_priv::BARRIER_COMPLETE,
            Barrier::Named => state_priv::NAMED_BARRIER_COMPLETE,
            Barrier::Cluster => state_priv::CLUSTER_BARRIER_COMPLETE,
        };
        self.either(false, self.flag((Register::StatePriv, flag)))
    }

    /// The VGPR that an instruction's register number stands for now.
    pub fn vgpr(&self, number: u8, role: Role) -> Register {
        let bank = match role {
            _ if !self.family.has_vgpr_banks() => 0,
            Role::Address => self.field((Register::Mode, mode::SRC0_VGPR_MSB)),
            Role::Result => self.field((Register::Mode, mode::DST_VGPR_MSB)),
        };
        Register::vgpr(256 * bank + u32::from(number)).unwrap_or(Register::Vector(number))
    }

    /// Takes from a later save what other waves can change while this one is halted.
    pub fn take_barriers_from(&mut self, saved: &Self) {
        if self.family.has_split_barriers() {
            let flags = (Register::StatePriv, state_priv::SET_BY_OTHERS);
            self.put(flags, saved.field(flags));
            let words = barrier_state::WORD..FIRST_TTMP;
            self.words[words.clone()].copy_from_slice(&saved.words[words]);
        }
        if self.family.has_clusters() {
            let flag = (Register::StatePriv, state_priv::CLUSTER_BARRIER_COMPLETE);
            self.put(flag, saved.field(flag));
        }
    }

    /// Whether a page fault leaves the pc on its instruction, as it does with XNACK on.
    pub fn replays_faults(&self) -> bool {
        self.family.generation == Generation::Gfx9 && self.status(status::ALLOW_REPLAY)
    }

    /// Whether XNACK can be on, so that the wave reaches host memory that nobody has registered.
    pub fn may_have_xnack(&self) -> bool {
        self.replays_faults() || self.family.is_gfx12_5
    }

    /// Whether the wave is halted, for whatever reason.
    pub fn is_halted(&self) -> bool {
        self.flag(self.halt())
    }

    /// Sets the halt bit alone.
    pub fn set_halted(&mut self, halted: bool) {
        self.put(self.halt(), halted);
    }

    /// Whether the trap handler or a debugger stopped the wave.
    pub fn is_stopped(&self) -> bool {
        self.flag((Register::Ttmp(6), ttmp::TTMP6_STOPPED))
    }

    /// The operand of the `s_trap` that stopped the wave, or 0.
    pub fn trap_id(&self) -> u8 {
        self.field(self.trap_id_place()) as u8
    }

    fn trap_id_place(&self) -> Place {
        match self.family.ttmps {
            TtmpLayout::Clustered => (Register::Ttmp(11), ttmp::TTMP11_TRAP_ID),
            _ => (Register::Ttmp(6), ttmp::TTMP6_TRAP_ID),
        }
    }

    /// Records a trap id, as the handler would.
    pub fn set_trap_id(&mut self, id: u8) {
        self.put(self.trap_id_place(), id);
    }

    /// Halts the wave as the handler would. With `parking`, its pc is moved there.
    pub fn stop(&mut self, parking: Option<u64>) {
        self.put(
            (Register::Ttmp(6), ttmp::TTMP6_SAVED_HALT),
            self.is_halted(),
        );
        self.put((Register::Ttmp(6), ttmp::TTMP6_STOPPED), true);
        self.set_halted(true);
        if self.family.generation < Generation::Gfx12 {
            self.set_status(status::SKIP_EXPORT, true);
        }
        if let Some(parking) = parking {
            let pc = self.pc();
            self.set(self.parked_pc_low(), pc);
            self.put(
                (Register::Ttmp(11), ttmp::TTMP11_PARKED_PC_HIGH),
                (pc >> 32) as u32,
            );
            self.set_pc(parking);
        }
    }

    /// Undoes [`State::stop`]. The causes and the trap id stay.
    pub fn unstop(&mut self, parked: bool) {
        self.set_halted(self.flag((Register::Ttmp(6), ttmp::TTMP6_SAVED_HALT)));
        self.put((Register::Ttmp(6), ttmp::TTMP6_SAVED_HALT), false);
        self.put((Register::Ttmp(6), ttmp::TTMP6_STOPPED), false);
        if self.family.generation < Generation::Gfx12 {
            self.set_status(status::SKIP_EXPORT, false);
        }
        if parked {
            let high = self.field((Register::Ttmp(11), ttmp::TTMP11_PARKED_PC_HIGH));
            self.set_pc(u64::from(self.word(self.parked_pc_low())) | u64::from(high) << 32);
        }
    }

    fn parked_pc_low(&self) -> Register {
        Register::Ttmp(self.either(7, 10))
    }

    /// Makes the wave trap after each instruction, or not. Any completed step is forgotten.
    pub fn set_stepping(&mut self, stepping: bool) {
        let enable = self.either(
            (Register::Mode, mode::DEBUG_EN),
            (Register::TrapCtrl, trap_ctrl::TRAP_AFTER_INST),
        );
        self.put(enable, stepping);
        if let Some(flag) = self.family.step_flag {
            self.put((self.trap_status(), flag), false);
        }
    }

    /// Whether the wave traps on a watched address.
    pub fn is_watching(&self) -> bool {
        self.flag(self.watch_enable())
    }

    /// Makes the wave trap on a watched address, or not.
    pub fn set_watching(&mut self, watching: bool) {
        self.put(self.watch_enable(), watching);
        self.clear_watch_flags();
    }

    /// The arithmetic exceptions that trap.
    pub fn arithmetic_traps(&self) -> u32 {
        self.field(self.arithmetic_enables())
    }

    /// Chooses the arithmetic exceptions that trap. Those newly chosen start with a clear flag.
    pub fn set_arithmetic_traps(&mut self, traps: u32) {
        let added = traps & !self.arithmetic_traps();
        self.put(
            self.arithmetic_flags(),
            self.field(self.arithmetic_flags()) & !added,
        );
        self.put(self.arithmetic_enables(), traps);
    }

    /// Sets the clamp mode that hides arithmetic exceptions, where the family has it.
    pub fn set_clamp(&mut self, clamp: bool) {
        if self.family.has_clamp_mode() {
            self.put((Register::Mode, mode::DX10_CLAMP), clamp);
        }
    }

    /// The exceptions that are raised.
    pub fn causes(&self) -> Causes {
        let trap_status = self.word(self.trap_status());
        let [violation, untranslated, illegal] = self.fatal_flags().map(|place| self.flag(place));
        let slots = self.either(
            trapsts::ADDR_WATCH0.get(trap_status) | trapsts::ADDR_WATCH1_3.get(trap_status) << 1,
            excp_flag_priv::ADDR_WATCH.get(trap_status),
        );
        let raised = |flag: Option<Field>| flag.is_some_and(|flag| flag.is_set(trap_status));
        Causes {
            arithmetic: self.field(self.arithmetic_flags()) & self.arithmetic_traps(),
            watch_slots: if self.is_watching() { slots } else { 0 },
            memory_violation: untranslated,
            address_error: violation && !untranslated,
            illegal_instruction: illegal,
            step: raised(self.family.step_flag),
            wave_edge: raised(self.family.wave_edge_flags),
        }
    }

    fn clear_watch_flags(&mut self) {
        let fields = self.either(
            [trapsts::ADDR_WATCH0, trapsts::ADDR_WATCH1_3],
            [excp_flag_priv::ADDR_WATCH; 2],
        );
        for field in fields {
            self.put((self.trap_status(), field), false);
        }
    }

    /// Forgets the trap id and everything in [`State::causes`], so that the wave can go on.
    pub fn clear_causes(&mut self) {
        let flags = self.arithmetic_flags();
        self.put(flags, self.field(flags) & !self.arithmetic_traps());
        self.clear_watch_flags();
        for place in self.fatal_flags() {
            self.put(place, false);
        }
        for field in [self.family.step_flag, self.family.wave_edge_flags]
            .into_iter()
            .flatten()
        {
            self.put((self.trap_status(), field), false);
        }
        self.set_trap_id(0);
    }

    fn initialised(&self) -> Option<Place> {
        match self.family.ttmps {
            TtmpLayout::Classic => None,
            TtmpLayout::Cdna3 => Some((Register::Ttmp(11), ttmp::TTMP11_INITIALISED)),
            TtmpLayout::Rdna4 | TtmpLayout::Clustered => {
                Some((Register::Ttmp(8), ttmp::TTMP8_INITIALISED))
            }
        }
    }

    /// The id that a debugger gave the wave, or 0.
    pub fn wave_id(&self) -> u64 {
        if self.initialised().is_some_and(|place| !self.flag(place)) {
            return 0;
        }
        u64::from(self.word(Register::Ttmp(4))) | u64::from(self.word(Register::Ttmp(5))) << 32
    }

    /// Gives the wave an id.
    pub fn set_wave_id(&mut self, id: u64) {
        self.set(Register::Ttmp(4), id);
        self.set(Register::Ttmp(5), id >> 32);
    }

    /// Cleans the trap temporaries of a wave that is seen for the first time.
    /// `set_up` says whether the dispatcher filled them in when it launched the wave.
    pub fn adopt(&mut self, set_up: bool, abi: u32) {
        let clean = set_up && self.initialised().is_none_or(|place| self.flag(place));
        if !clean && self.family.ttmps == TtmpLayout::Clustered {
            // The rest of ttmp6 is the program's: it reads its place in the cluster there.
            self.put((Register::Ttmp(6), ttmp::TTMP6_STOPPED), false);
            self.put((Register::Ttmp(6), ttmp::TTMP6_SAVED_HALT), false);
            self.set_trap_id(0);
        } else if !clean {
            let marked = abi >= MARKING_ABI && self.either(self.status(status::SKIP_EXPORT), false);
            let handlers = ttmp::TTMP6_STOPPED.mask()
                | ttmp::TTMP6_SAVED_HALT.mask()
                | ttmp::TTMP6_TRAP_ID.mask();
            let kept = if marked {
                self.word(Register::Ttmp(6)) & handlers
            } else {
                0
            };
            self.set(Register::Ttmp(6), kept.into());
        }
        match self.initialised() {
            Some(place) => self.put(place, true),
            None if !set_up => self.put((Register::Ttmp(6), ttmp::TTMP6_NO_DISPATCH), true),
            None => {}
        }
    }

    /// The workgroup of a wave that was launched in clusters of so many workgroups.
    /// [`Self::coordinates`] then gives only the `cluster`.
    pub fn workgroup_in(&self, cluster: [u32; 3], size: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| match size[axis] {
            1 => cluster[axis],
            size => (cluster[axis].saturating_mul(size))
                .saturating_add(self.field((Register::Ttmp(6), ttmp::TTMP6_IN_CLUSTER[axis]))),
        })
    }

    /// The wave's place in its dispatch, unless it is marked as not set up.
    pub fn coordinates(&self) -> Option<Coordinates> {
        let field = |index: u8, field: Field| self.field((Register::Ttmp(index), field));
        let in_ttmp8_to_11 = |packet: u32| Coordinates {
            packet,
            workgroup: [8, 9, 10].map(|index| self.word(Register::Ttmp(index))),
            position: field(11, ttmp::TTMP11_WAVE_IN_GROUP),
        };
        match self.family.ttmps {
            TtmpLayout::Classic => (field(6, ttmp::TTMP6_NO_DISPATCH) == 0)
                .then(|| in_ttmp8_to_11(field(6, ttmp::TTMP6_PACKET))),
            TtmpLayout::Cdna3 => Some(in_ttmp8_to_11(field(11, ttmp::TTMP11_PACKET))),
            TtmpLayout::Rdna4 | TtmpLayout::Clustered => {
                let valid = field(8, ttmp::TTMP8_GROUP_YZ_VALID);
                let [y, z] =
                    [ttmp::TTMP7_GROUP_Y, ttmp::TTMP7_GROUP_Z].map(|half| valid * field(7, half));
                Some(Coordinates {
                    packet: field(8, ttmp::TTMP8_PACKET),
                    workgroup: [self.word(Register::Ttmp(9)), y, z],
                    position: field(8, ttmp::TTMP8_WAVE_IN_GROUP),
                })
            }
        }
    }
}
