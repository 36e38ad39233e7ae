//! Holding a replay against the real waves.
//!
//! What nothing has written is not compared. Where there is a twin, neither is what differs in
//! that: it comes from something that a replay cannot know.

use std::cell::OnceCell;

use wavestub_arch::AddressSpace;
use wavestub_isa as isa;

use super::Error;
use super::machine::Machine;
use crate::gpu::{GpuState, Lane, POISON, Pages, Wave, WaveId, is_close};
use crate::linux::PAGE_BYTES;

/// A real wave, which a member of the replay is to become.
pub struct Target {
    pub id: WaveId,
    pub registers: isa::Wave,
    sgprs: usize,
    /// How many of its lanes have work-items.
    lanes: usize,
    private: OnceCell<Vec<u8>>,
}

/// What else can explain a difference.
#[derive(Clone, Copy, Default)]
pub struct Slack {
    pub last_bits: bool,
    pub lost_inputs: bool,
}

fn agrees(real: u32, own: u32) -> bool {
    let has_low_half = own >> 16 == POISON >> 16 && own as u16 == real as u16;
    real == own || own == POISON || real == POISON || has_low_half
}

/// Whether a twin's word explains why one differs from the real one.
fn excuses(real: u32, own: u32, twin: u32) -> bool {
    let bytes = (0..32).step_by(8).map(|shift| 0xff << shift);
    let unwritten: u32 = bytes
        .filter(|byte| (own ^ POISON) & byte == 0 && (twin ^ !POISON) & byte == 0)
        .sum();
    (real ^ own) & !unwritten == 0 || (own ^ twin) & !unwritten != 0
}

/// The place of the first word that differs for no known reason. Words of one row share their history.
fn first_difference(
    real: &[u32],
    own: &[u32],
    twin: Option<&[u32]>,
    slack: Slack,
) -> Option<usize> {
    let is_touched = |twin: &[u32]| {
        own.iter()
            .zip(twin)
            .any(|(own, twin)| own != twin && *own != POISON)
    };
    (0..real.len()).find(|&index| {
        let (real, own) = (real[index], own[index]);
        !agrees(real, own)
            && !twin.is_some_and(|twin| {
                excuses(real, own, twin[index])
                    || ((slack.lost_inputs || (slack.last_bits && is_close(real, own)))
                        && is_touched(twin))
            })
    })
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u32::from_le_bytes(*word))
        .collect()
}

/// Words of memory, with the real bytes wherever the replay has written none.
fn written_words(own: &[u8], written: impl Fn(usize) -> bool, real: &[u8]) -> Vec<u32> {
    let bytes = own.iter().zip(real).enumerate();
    words(&Vec::from_iter(bytes.map(|(place, (own, real))| {
        *if written(place) { own } else { real }
    })))
}

impl Target {
    pub fn of(gpu: &GpuState, wave: &Wave) -> Result<Self, Error> {
        Ok(Self {
            id: wave.id(),
            registers: gpu.copy_wave(wave)?,
            sgprs: wave.family().sgprs.into(),
            lanes: wave.lane_mask().count_ones() as usize,
            private: OnceCell::new(),
        })
    }

    /// The first register that differs: its kind, its number, the lane, and both values.
    pub fn register_difference(
        &self,
        own: &isa::Wave,
        twin: Option<&isa::Wave>,
        slack: Slack,
    ) -> Option<(&'static str, usize, usize, u32, u32)> {
        let real = &self.registers;
        let scalar = |kind, pick: &dyn Fn(&isa::Wave, usize) -> u32, count| {
            let differs = |index: &usize| {
                let (real, own) = (pick(real, *index), pick(own, *index));
                !agrees(real, own)
                    && !twin.is_some_and(|twin| excuses(real, own, pick(twin, *index)))
            };
            (0..count)
                .find(differs)
                .map(|index| (kind, index, 0, pick(real, index), pick(own, index)))
        };
        let vector = |kind, pick: fn(&isa::Wave) -> &[isa::Vector]| {
            pick(real)
                .iter()
                .zip(pick(own))
                .enumerate()
                .find_map(|(index, (real, own))| {
                    let (real, own) = (&real[..self.lanes], &own[..self.lanes]);
                    let twin = twin.map(|twin| &pick(twin)[index][..self.lanes]);
                    let lane =
                        (real != own).then(|| first_difference(real, own, twin, slack))??;
                    Some((kind, index, lane, real[lane], own[lane]))
                })
        };
        let lanes = real.size().all_lanes();
        scalar("s", &|it, index| it.sgprs()[index], self.sgprs)
            .or_else(|| {
                scalar(
                    "word of exec ",
                    &|it, half| ((it.exec() & lanes) >> (32 * half)) as u32,
                    2,
                )
            })
            .or_else(|| {
                scalar(
                    "word of vcc ",
                    &|it, half| (it.vcc() >> (32 * half)) as u32,
                    2,
                )
            })
            .or_else(|| vector("v", |it| &it.vgprs))
            .or_else(|| vector("a", |it| &it.accs))
    }

    /// Where a member differs from this wave, if it does.
    pub fn difference(
        &self,
        gpu: &GpuState,
        member: usize,
        own: &Machine,
        twin: Option<&Machine>,
        slack: Slack,
    ) -> Result<Option<String>, Error> {
        let (own, twin) = (&own.members[member], twin.map(|it| &it.members[member]));
        if let Some((kind, index, lane, real, own)) =
            self.register_difference(&own.registers, twin.map(|it| &*it.registers), slack)
        {
            let lane = if matches!(kind, "v" | "a") {
                format!(" in lane {lane}")
            } else {
                String::new()
            };
            return Ok(Some(format!(
                "{kind}{index}{lane} of wave {} is {real:#x}, and {own:#x} in the replay",
                self.id
            )));
        }
        let width = self.registers.size().lanes();
        for (page, own) in &own.private {
            let real = self.private(gpu)?.get(*page as usize..).unwrap_or_default();
            let real = &real[..real.len().min(PAGE_BYTES as usize)];
            if own.bytes.starts_with(real) {
                continue;
            }
            let pick = |bytes| written_words(bytes, |place| own.written.has(place), real);
            let twin = twin
                .and_then(|it| it.private.get(page))
                .map(|it| pick(&it.bytes));
            let (own, real) = (pick(&own.bytes), words(real));
            for start in (0..real.len() / width).map(|row| row * width) {
                let row = start..start + self.lanes;
                if let Some(lane) = first_difference(
                    &real[row.clone()],
                    &own[row.clone()],
                    twin.as_ref().map(|it| &it[row]),
                    slack,
                ) {
                    let address = (page + 4 * start as u64) / width as u64;
                    return Ok(Some(format!(
                        "private memory at {address:#x} in lane {lane} of wave {} differs",
                        self.id
                    )));
                }
            }
        }
        Ok(None)
    }

    fn private(&self, gpu: &GpuState) -> Result<&[u8], Error> {
        if self.private.get().is_none() {
            let mut bytes =
                vec![0; gpu.private_size(self.id)? as usize * self.registers.size().lanes()];
            gpu.read(self.id, Lane(0), AddressSpace::PrivateWave, 0, &mut bytes)?;
            self.private.get_or_init(|| bytes);
        }
        Ok(self.private.get().expect("it was just read"))
    }
}

/// Where the LDS or the output of a whole workgroup differs from the real one, if it does.
pub fn memory_difference(
    gpu: &GpuState,
    wave: &Wave,
    own: &Machine,
    twin: Option<&Machine>,
    slack: Slack,
) -> Result<Option<String>, Error> {
    let real = gpu.copy_lds(wave)?;
    let is_written = |place: usize| own.lds[place] != POISON.to_le_bytes()[place % 4];
    let pick = |machine: &Machine| written_words(&machine.lds, is_written, &real);
    if let Some(word) =
        first_difference(&words(&real), &pick(own), twin.map(pick).as_deref(), slack)
    {
        return Ok(Some(format!("LDS at {:#x} differs", 4 * word)));
    }
    for (address, page) in &own.global {
        let mut real = [0; PAGE_BYTES as usize];
        gpu.read_global(*address, &mut real)?;
        let pick = |pages: &Pages| {
            let is_own = |place| page.written.has(place) && !page.updated.has(place);
            Some(written_words(&pages.get(address)?.bytes, is_own, &real))
        };
        let (own, twin) = (
            pick(&own.global).unwrap_or_default(),
            twin.and_then(|it| pick(&it.global)),
        );
        if let Some(word) = first_difference(&words(&real), &own, twin.as_deref(), slack) {
            return Ok(Some(format!(
                "the memory at {:#x} is not what the replay wrote",
                address + 4 * word as u64
            )));
        }
    }
    Ok(None)
}
