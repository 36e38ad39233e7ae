//! Waves shown as they were earlier. Every reader sees them so, and the job itself is not changed.

use std::collections::BTreeMap;
use std::rc::Rc;

use wavestub_arch::Register;
use wavestub_isa as isa;

use super::pages::{Pages, Recording, by_page};
use super::{GpuState, Wave, WaveId};
use crate::gpu::{Error, Result, Stop};

/// What a replay has in registers, LDS and private memory that nothing has written.
pub const POISON: u32 = 0xbaad_f00d;

/// Whether two words are floats that differ by no more than open last bits can add up to.
pub fn is_close(a: u32, b: u32) -> bool {
    f32::from_bits(a).is_normal() && a.abs_diff(b) <= 1 << 10
}

/// A wave's own state in one replay.
#[derive(Clone)]
pub struct Version {
    pub registers: Rc<isa::Wave>,
    /// By their offsets in its scratch memory.
    pub private: Pages,
    pub lds: Rc<Vec<u8>>,
}

#[derive(Clone)]
pub struct PastWave {
    pub id: WaveId,
    pub position: u32,
    /// A wave of its workgroup that still exists: itself, unless it has ended since.
    pub sibling: WaveId,
    /// Its workgroup and the id that names that, if the sibling is only of the same launch.
    pub elsewhere: Option<([u32; 3], WaveId)>,
    pub state: Version,
    /// Its state with other values for the inputs that are lost. What differs is not known.
    pub twin: Option<Version>,
    pub stop: Option<Stop>,
}

/// What one workgroup had written to global memory.
#[derive(Default)]
pub struct PastGlobal {
    pub then: Pages,
    /// What it has written by now.
    pub now: Rc<Pages>,
    pub recording: Option<Rc<Recording>>,
}

#[derive(Default)]
pub struct Past {
    pub waves: Vec<PastWave>,
    pub global: PastGlobal,
}

#[derive(Default)]
pub(super) struct Shown {
    waves: BTreeMap<WaveId, (Wave, PastWave)>,
    global: PastGlobal,
}

impl Shown {
    pub fn wave(&self, id: WaveId) -> Option<&Wave> {
        self.waves.get(&id).map(|(wave, _)| wave)
    }

    /// The waves that have ended since.
    pub fn ghosts(&self) -> impl Iterator<Item = &Wave> {
        (self.waves.values())
            .filter(|(_, past)| past.id != past.sibling)
            .map(|(wave, _)| wave)
    }

    /// Fills `bytes` through `read` from a wave's past, if it is shown so.
    fn read(
        &self,
        wave: WaveId,
        bytes: &mut [u8],
        read: impl Fn(&Version, &mut [u8]) -> Option<()>,
    ) -> Option<Result<()>> {
        let (_, past) = self.waves.get(&wave)?;
        read(&past.state, bytes)?;
        let mut other = bytes.to_vec();
        past.twin.as_ref().and_then(|twin| read(twin, &mut other));
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |word, byte| word << 8 | u32::from(*byte))
        };
        let mut pairs = bytes.chunks(4).map(word).zip(other.chunks(4).map(word));
        let is_known =
            pairs.all(|(own, other)| own == other || own == POISON || is_close(own, other));
        Some(is_known.then_some(()).ok_or(Error::LostInput))
    }

    /// For a register that is no state word.
    pub fn read_register(
        &self,
        wave: WaveId,
        register: Register,
        bytes: &mut [u8],
    ) -> Option<Result<()>> {
        self.read(wave, bytes, |Version { registers, .. }, bytes| {
            let pair: [u32; 2];
            let words = match register {
                Register::Scalar(index) => registers.sgprs().get(index.into()..)?,
                Register::Vector(index) => registers.vgprs.get(usize::from(index))?,
                Register::HighVector(index) => registers.vgprs.get(usize::from(index))?,
                Register::Acc(index) => registers.accs.get(usize::from(index))?,
                Register::Vcc | Register::FlatScratch => {
                    pair = bytemuck::cast(if register == Register::Vcc {
                        registers.vcc()
                    } else {
                        registers.flat_scratch()
                    });
                    &pair
                }
                _ => return None,
            };
            bytes.copy_from_slice(bytemuck::cast_slice(words).get(..bytes.len())?);
            Some(())
        })
    }

    /// Reads LDS, or private memory where `is_private`. `places` gives each byte's offset there.
    pub fn read_own(
        &self,
        wave: WaveId,
        is_private: bool,
        places: impl Fn(usize) -> u64,
        bytes: &mut [u8],
    ) -> Option<Result<()>> {
        let word = |version: &Version, index: usize| {
            let (page, place, _) = by_page(places(index) & !3, 4).next()?;
            match is_private {
                true => Some(
                    version
                        .private
                        .get(&page)
                        .map_or(POISON, |it| bytemuck::pod_read_unaligned(&it.bytes[place])),
                ),
                false => Some(u32::from_le_bytes(
                    *version
                        .lds
                        .get(places(index) as usize & !3..)?
                        .first_chunk()?,
                )),
            }
        };
        let outcome = self.read(wave, bytes, |version, bytes| {
            for (index, byte) in bytes.iter_mut().enumerate() {
                *byte = word(version, index)?.to_le_bytes()[places(index) as usize % 4];
            }
            Some(())
        })?;
        let state = &self.waves[&wave].1.state;
        let is_blank =
            !bytes.is_empty() && (0..bytes.len()).all(|index| word(state, index) == Some(POISON));
        Some(if is_blank {
            Err(Error::NotWritten)
        } else {
            outcome
        })
    }
}

impl GpuState {
    pub(in crate::gpu) fn show_past(&mut self, past: Past) -> Result<()> {
        let mut waves = BTreeMap::new();
        for past in past.waves {
            let sibling = self.wave(past.sibling)?;
            self.slot(sibling)?;
            let mut wave = sibling.clone();
            (wave.id, wave.stop) = (past.id, past.stop.clone());
            wave.origin
                .iter_mut()
                .for_each(|(_, place)| place.position = past.position);
            if let (Some((workgroup, group)), Some((_, place))) = (past.elsewhere, &mut wave.origin)
            {
                (place.workgroup, wave.group) = (workgroup, group);
            }
            let registers = &past.state.registers;
            wave.state.set_pc(registers.pc);
            wave.state.set(Register::Exec, registers.exec());
            wave.state.set(Register::M0, registers.m0().into());
            wave.state.set(Register::Mode, registers.mode.into());
            wave.state.set(Register::Status, registers.status().into());
            wave.state
                .set(Register::StatePriv, registers.state_priv().into());
            wave.state
                .set(Register::FlatScratch, registers.flat_scratch());
            waves.insert(past.id, (wave, past));
        }
        self.past = Shown {
            waves,
            global: past.global,
        };
        Ok(())
    }

    pub(in crate::gpu) fn show_present(&mut self) {
        if !self.past.waves.is_empty() {
            self.past = Shown::default();
        }
    }

    /// An id for a wave that has ended. Those of a core were given out by another daemon.
    pub fn unused_wave_id(&self) -> WaveId {
        std::iter::repeat_with(WaveId::fresh)
            .find(|id| self.waves.get(id).is_none())
            .expect("there is no end to them")
    }

    pub fn shows_past(&self, wave: WaveId) -> bool {
        self.past.waves.contains_key(&wave)
    }

    /// Turns present bytes of global memory into those of the past that is shown. Returns how many
    /// are known, from the first, or an error if none is.
    pub fn rewind(&self, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let PastGlobal {
            then,
            now,
            recording,
        } = &self.past.global;
        for (page, places, part) in by_page(address, bytes.len()).filter(|_| !now.is_empty()) {
            let Some(present) = now.get(&page) else {
                continue;
            };
            let (earlier, first) = (
                then.get(&page),
                recording.as_ref().and_then(|it| it.get(&page)),
            );
            for (place, index) in places
                .zip(part)
                .filter(|(place, _)| present.written.has(*place))
            {
                let written = earlier
                    .filter(|it| it.written.has(place))
                    .map(|it| it.bytes[place]);
                match written
                    .or(first.map(|it| it[place]))
                    .filter(|_| !present.updated.has(place))
                {
                    Some(byte) => bytes[index] = byte,
                    None if index == 0 => return Err(Error::Overwritten(address)),
                    None => return Ok(index),
                }
            }
        }
        Ok(bytes.len())
    }
}
