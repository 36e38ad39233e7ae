//! Context save and restore: waves go to the queue's save area and come back from it.
//!
//! A workgroup whose waves are all still halted at a restore stays in the save area, and the
//! next save rewrites it only if it must move. So stepping one wave among thousands is cheap.

use wavestub_arch::hw::barrier_state;
use wavestub_arch::save_area::{Header, PREAMBLE_WORDS, Placement, Record};
use wavestub_arch::{Generation, Register};
use wavestub_isa::hwreg::{state_priv, status};
use wavestub_isa::{Fault, Memory, Trap, Wave};
use wavestub_kfd::{CreateQueue, SaveAreaHeader};

use super::Turn;
use super::dispatch::Dispatch;
use super::kernel::Kernel;
use super::space::Port;
use super::workgroup::Workgroup;

/// The registers that a record keeps outside the three register files and the ttmps.
const SPECIAL: [Register; 12] = [
    Register::M0,
    Register::Pc,
    Register::Exec,
    Register::Vcc,
    Register::Status,
    Register::StatePriv,
    Register::Trapsts,
    Register::ExcpFlagPriv,
    Register::ExcpFlagUser,
    Register::TrapCtrl,
    Register::Mode,
    Register::FlatScratch,
];

/// A queue's save area.
pub struct SaveArea {
    address: u64,
    /// The size of one XCC's part.
    xcc_bytes: u32,
    /// Where in each part the control stack ends and the wave state starts.
    stack_end: u32,
}

/// The records of a workgroup's waves, running downward from `top`.
fn records<'a>(
    kernel: &'a Kernel,
    placements: impl ExactSizeIterator<Item = Placement> + 'a,
    top: u64,
) -> impl Iterator<Item = Record> + 'a {
    let count = placements.len();
    placements
        .enumerate()
        .scan(top, move |end, (at, placement)| {
            let placement = Placement {
                first: at == 0,
                last: at + 1 == count,
                ..placement
            };
            let record = Record::ending_at(kernel.gpu.family, *end, kernel.allocation, placement)?;
            *end = record.start;
            Some(record)
        })
}

fn records_of<'a>(
    kernel: &'a Kernel,
    group: &'a Workgroup,
    top: u64,
) -> impl Iterator<Item = Record> + 'a {
    records(
        kernel,
        group.waves.iter().map(|resident| resident.placement),
        top,
    )
}

/// The bytes that a workgroup of so many waves is saved in.
fn group_bytes(kernel: &Kernel, waves: usize) -> u64 {
    let placements = std::iter::repeat_n(Placement::default(), waves);
    records(kernel, placements, u64::MAX)
        .last()
        .map_or(0, |last| u64::MAX - last.start)
}

impl SaveArea {
    /// The save area of a queue.
    pub fn of(setup: &CreateQueue) -> Self {
        Self {
            address: setup.ctx_save_restore_address,
            xcc_bytes: setup.ctx_save_restore_size,
            stack_end: setup.ctl_stack_size,
        }
    }

    /// How many workgroups of `waves` waves one XCC's part holds.
    pub fn capacity(&self, kernel: &Kernel, waves: u32) -> u32 {
        let reserved =
            size_of::<SaveAreaHeader>() + 4 * (PREAMBLE_WORDS + kernel.gpu.family.state_words());
        let by_stack = self.stack_end.saturating_sub(reserved as u32) / (4 * waves);
        let by_state = u64::from(self.xcc_bytes.saturating_sub(self.stack_end))
            / group_bytes(kernel, waves as usize);
        by_stack.min(by_state as u32)
    }

    /// Saves the waves of a queue's running dispatches.
    pub fn save(&self, dispatches: &mut [Dispatch], turn: &mut Turn) -> Result<(), Fault> {
        let mut all = Vec::new();
        for dispatch in dispatches {
            dispatch.settle(turn);
            let Dispatch { kernel, groups, .. } = dispatch;
            all.extend(groups.iter_mut().map(|group| (&*kernel, group)));
        }
        turn.hazards.shuffle(&mut all);
        let port = &mut turn.vm.space.port();
        for xcc in 0..turn.vm.gpu.chip.xccs {
            let base = self
                .address
                .wrapping_add(u64::from(xcc) * u64::from(self.xcc_bytes));
            let state_start = base.wrapping_add(self.stack_end.into());
            let mut stack = vec![0; PREAMBLE_WORDS];
            let groups = (all.iter_mut())
                .filter(|(_, group)| group.seat.xcc == xcc)
                .map(|(kernel, group)| (*kernel, &mut **group))
                .collect();
            let state_bytes = save_groups(groups, state_start, &mut stack, port)? as u32;
            let stack_bytes = 4 * stack.len() as u32;
            let header = Header {
                control_stack_offset: self.stack_end.wrapping_sub(stack_bytes),
                control_stack_size: stack_bytes,
                wave_state_offset: self.stack_end + state_bytes,
                wave_state_size: state_bytes,
                ..Header::default()
            };
            port.write(
                state_start.wrapping_sub(stack_bytes.into()),
                bytemuck::cast_slice(&stack),
            )?;
            port.write(base, &header.saved_bytes())?;
        }
        Ok(())
    }
}

/// Saves one XCC's workgroups upward from `bottom`, and returns the bytes that they take.
fn save_groups(
    mut groups: Vec<(&Kernel, &mut Workgroup)>,
    bottom: u64,
    stack: &mut Vec<u32>,
    port: &mut Port,
) -> Result<u64, Fault> {
    let mut tops = vec![0; groups.len()];
    let mut top = bottom;
    // Whatever moves is read before anything is written over it.
    for ((kernel, group), own_top) in groups.iter_mut().zip(&mut tops).rev() {
        top += group_bytes(kernel, group.waves.len());
        *own_top = top;
        if group.saved_at != Some(top) {
            load_group(kernel, group, port)?;
        }
    }
    let mut described = None;
    for ((kernel, group), top) in groups.into_iter().zip(tops) {
        let family = kernel.gpu.family;
        if described.replace(kernel.origin.index) != Some(kernel.origin.index) {
            let end = stack.len() + family.state_words();
            stack.push(kernel.allocation.encode(family));
            stack.resize(end, 0);
        }
        for (record, resident) in records_of(kernel, group, top).zip(&group.waves) {
            stack.push(record.placement.encode(family));
            if group.saved_at.is_none() {
                store(&resident.wave, &record, port)?;
                if family.has_split_barriers() {
                    let state = barrier_state::VALID.place(1)
                        | barrier_state::MEMBERS.place(group.waves.len() as u32)
                        | barrier_state::SIGNALS.place(group.signals);
                    port.put(barrier_address(&record, barrier_state::WORD), state)?;
                }
                if family.has_clusters() {
                    let members = kernel.waves.cluster_members();
                    let state = barrier_state::VALID.place((members > 1).into())
                        | barrier_state::MEMBERS.place(members)
                        | barrier_state::SIGNALS.place(group.membership.signals);
                    port.put(barrier_address(&record, barrier_state::CLUSTER_WORD), state)?;
                }
                record
                    .lds()
                    .map(|at| port.write(at, &group.lds))
                    .transpose()?;
            }
        }
        group.saved_at = Some(top);
    }
    Ok(top - bottom)
}

/// Restores the waves that can run.
pub fn restore(dispatch: &mut Dispatch, turn: &mut Turn) -> Result<(), Fault> {
    let Dispatch { kernel, groups, .. } = dispatch;
    let port = &mut turn.vm.space.port();
    for group in groups {
        // A cluster's barrier can complete for halted waves too.
        if !turn.hazards.are_on()
            && kernel.waves.cluster_members() == 1
            && is_all_halted(kernel, group, port)?
        {
            continue;
        }
        load_group(kernel, group, port)?;
        // With no flag for a completed step, the scheduler's own next save looks like one.
        for wave in group.waves.iter_mut().map(|resident| &mut resident.wave) {
            if kernel.gpu.family.step_flag.is_none()
                && wave.is_stepping()
                && !wave.is_halted()
                && turn.hazards.fakes_step()
            {
                wave.raise(Trap::Flagged, &turn.vm.handler);
            }
        }
    }
    Ok(())
}

fn is_all_halted(kernel: &Kernel, group: &Workgroup, port: &mut Port) -> Result<bool, Fault> {
    let (register, halt) = match kernel.gpu.family.generation {
        Generation::Gfx12 => (Register::StatePriv, state_priv::HALT),
        _ => (Register::Status, status::HALT),
    };
    let Some(top) = group.saved_at else {
        return Ok(false);
    };
    for (address, _) in records_of(kernel, group, top).filter_map(|record| record.locate(register))
    {
        if port.get::<u32>(address)? & halt == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads a workgroup back, if it is in the save area.
fn load_group(kernel: &Kernel, group: &mut Workgroup, port: &mut Port) -> Result<(), Fault> {
    let Some(top) = group.saved_at else {
        return Ok(());
    };
    let records: Vec<_> = records_of(kernel, group, top).collect();
    for (record, resident) in records.iter().zip(&mut group.waves) {
        load(&mut resident.wave, record, port)?;
        record
            .lds()
            .map(|at| port.read(at, &mut group.lds))
            .transpose()?;
    }
    if let Some(first) = records.first().filter(|it| it.family.has_split_barriers()) {
        group.signals =
            barrier_state::SIGNALS.get(port.get(barrier_address(first, barrier_state::WORD))?);
        if first.family.has_clusters() {
            let state = port.get(barrier_address(first, barrier_state::CLUSTER_WORD))?;
            group.membership.signals = barrier_state::SIGNALS.get(state);
        }
    }
    group.restart();
    Ok(())
}

fn barrier_address(record: &Record, word: usize) -> u64 {
    record.hwregs() + 4 * word as u64
}

/// Where a record keeps the special registers that `wave` has, and their sizes.
fn specials(wave: &Wave, record: &Record) -> impl Iterator<Item = (Register, u64, usize)> + use<> {
    // On gfx9 the slots of FLAT_SCRATCH are plain SGPRs to a kernel that does not set it.
    let has_flat_scratch = record.family.generation > Generation::Gfx9 || wave.flat_scratch() != 0;
    let record = *record;
    (SPECIAL.into_iter())
        .filter(move |register| has_flat_scratch || *register != Register::FlatScratch)
        .filter_map(move |register| {
            record
                .locate(register)
                .map(|(address, size)| (register, address, size))
        })
}

/// The saved SGPRs below VCC.
fn sgpr_count(wave: &Wave, record: &Record) -> usize {
    wave.sgprs()
        .len()
        .min(record.allocation.sgpr_slots as usize - 2)
}

/// The address of each vector register. The AccVGPRs follow the VGPRs.
fn vector_addresses(record: &Record) -> impl Iterator<Item = u64> + use<> {
    (record.start..).step_by(4 * record.allocation.lanes as usize)
}

fn store(wave: &Wave, record: &Record, port: &mut Port) -> Result<(), Fault> {
    let lanes = record.allocation.lanes as usize;
    for (vector, address) in wave
        .vgprs
        .iter()
        .chain(&wave.accs)
        .zip(vector_addresses(record))
    {
        port.write(address, bytemuck::cast_slice(&vector[..lanes]))?;
    }
    port.write(
        record.sgprs(),
        bytemuck::cast_slice(&wave.sgprs()[..sgpr_count(wave, record)]),
    )?;
    port.put(record.hwregs(), [0u32; 16])?;
    port.write(record.ttmps(), bytemuck::cast_slice(wave.ttmps()))?;
    for (register, address, size) in specials(wave, record) {
        let value: u64 = match register {
            Register::M0 => wave.m0().into(),
            Register::Pc => wave.pc,
            Register::Exec => wave.exec(),
            Register::Vcc => wave.vcc(),
            Register::Status => wave.status().into(),
            Register::StatePriv => wave.state_priv().into(),
            Register::Trapsts | Register::ExcpFlagPriv => wave.trapsts.into(),
            Register::ExcpFlagUser => wave.excp_flag_user.into(),
            Register::TrapCtrl => wave.trap_ctrl.into(),
            Register::Mode => wave.mode.into(),
            _ => wave.flat_scratch(),
        };
        port.write(address, &value.to_le_bytes()[..size])?;
    }
    Ok(())
}

fn load(wave: &mut Wave, record: &Record, port: &mut Port) -> Result<(), Fault> {
    const PC_MASK: u64 = (1 << 48) - 1;
    let lanes = record.allocation.lanes as usize;
    let vectors = wave.vgprs.iter_mut().chain(&mut wave.accs);
    for (vector, address) in vectors.zip(vector_addresses(record)) {
        port.read(address, bytemuck::cast_slice_mut(&mut vector[..lanes]))?;
    }
    let (specials, sgprs) = (specials(wave, record), sgpr_count(wave, record));
    port.read(
        record.sgprs(),
        bytemuck::cast_slice_mut(&mut wave.sgprs_mut()[..sgprs]),
    )?;
    port.read(record.ttmps(), bytemuck::cast_slice_mut(wave.ttmps_mut()))?;
    for (register, address, size) in specials {
        let mut bytes = [0; 8];
        port.read(address, &mut bytes[..size])?;
        let value = u64::from_le_bytes(bytes);
        let word = value as u32;
        match register {
            Register::M0 => wave.set_m0(word),
            Register::Pc => wave.pc = value & PC_MASK,
            Register::Exec => wave.set_exec(value),
            Register::Vcc => wave.set_vcc(value),
            Register::Status => wave.set_status(word & !status::PRIV),
            Register::StatePriv => wave.set_state_priv(word),
            Register::Trapsts | Register::ExcpFlagPriv => wave.trapsts = word,
            Register::ExcpFlagUser => wave.excp_flag_user = word,
            Register::TrapCtrl => wave.trap_ctrl = word,
            Register::Mode => wave.mode = word,
            _ => wave.set_flat_scratch(value),
        }
    }
    Ok(())
}
