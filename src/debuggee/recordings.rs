//! Copies of the memory that each dispatch starts with, for kernels that overwrite their input.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use wavestub_kfd::QueueId;

use super::planter::Planting;
use super::sites::Owner;
use super::{Error, Process};
use crate::gpu::{Dispatch, GpuState, Note, Recording, Wave, WaveId};
use crate::linux::PAGE_BYTES;
use crate::symbols::{KernelPattern, ObjectId};

/// The most pages that are kept of all dispatches together.
const MOST_PAGES: usize = (256 << 20) / PAGE_BYTES as usize;

const NOTE: u32 = u32::from_be_bytes(*b"WREC");
const NOTE_VERSION: u32 = 1;

/// By each dispatch's queue and its number there.
#[derive(Default)]
pub(super) struct Recordings(BTreeMap<(QueueId, u64), Rc<Recording>>);

fn key(wave: &Wave) -> Option<(QueueId, u64)> {
    Some((wave.queue(), wave.dispatch()?.id))
}

impl Recordings {
    pub fn of(&self, wave: &Wave) -> Option<Rc<Recording>> {
        self.0.get(&key(wave)?).cloned()
    }

    /// A note for each dispatch, with those of its pages that `keeps` wants.
    pub fn notes(&self, keeps: impl Fn(u64) -> bool) -> Vec<Note> {
        let note = |(&(queue, dispatch), recording): (&(QueueId, u64), &Rc<Recording>)| {
            let mut data = [
                &NOTE_VERSION.to_le_bytes()[..],
                &queue.0.to_le_bytes(),
                &dispatch.to_le_bytes(),
            ]
            .concat();
            for (page, bytes) in recording.iter().filter(|(page, _)| keeps(**page)) {
                data.extend(page.to_le_bytes().iter().chain(&bytes[..]));
            }
            Note {
                name: Note::OURS.into(),
                kind: NOTE,
                data,
            }
        };
        self.0.iter().map(note).collect()
    }

    /// Notes of a later version, and pages that are cut short, are left out.
    pub fn of_notes<'a>(notes: impl IntoIterator<Item = &'a Note>) -> Self {
        let decode = |note: &Note| {
            let (head, pages) = note.data.split_first_chunk::<16>()?;
            let [version, queue, low, high]: [u32; 4] = bytemuck::cast(*head);
            let pages = pages
                .chunks_exact(8 + PAGE_BYTES as usize)
                .filter_map(|entry| {
                    let (page, bytes) = entry.split_first_chunk()?;
                    Some((u64::from_le_bytes(*page), Box::new(bytes.try_into().ok()?)))
                });
            (version == NOTE_VERSION).then(|| {
                (
                    (QueueId(queue), bytemuck::cast([low, high])),
                    Rc::new(pages.collect()),
                )
            })
        };
        Self(
            notes
                .into_iter()
                .filter(|it| it.name == Note::OURS && it.kind == NOTE)
                .filter_map(decode)
                .collect(),
        )
    }
}

impl<Part> Planting<'_, Part> {
    /// Makes each wave of an object's kernels stop at its start, so that the first can be met.
    pub(super) fn trap_for_recording(&mut self, id: ObjectId) {
        let entries = self.planter.catalog.get(id).map(|loaded| {
            let kernels = KernelPattern::default().kernels(&loaded.object).into_iter();
            Vec::from_iter(kernels.map(|kernel| loaded.bias.load(kernel.entry)))
        });
        self.planter
            .plant_in_gpu(Owner::Recording, &entries.unwrap_or_default());
    }
}

impl Process {
    pub(super) fn set_recording(&mut self, on: bool) -> Result<(), Error> {
        self.gpu()?;
        let mut places = self.places();
        match on {
            true => places
                .planter
                .object_ids()
                .into_iter()
                .for_each(|id| places.trap_for_recording(id)),
            false => places.planter.unplant_all(Owner::Recording),
        }
        self.image.recordings = Recordings::default();
        Ok(())
    }

    /// Records a wave's dispatch, if this is its first wave at its first instruction.
    pub(super) fn record_dispatch(&mut self, id: WaveId, pc: u64) -> Option<()> {
        let gpu = self
            .image
            .gpu
            .as_ref()
            .filter(|_| self.image.sites.has(pc, Owner::Recording))?;
        let wave = gpu.wave(id).ok()?;
        let (own, dispatch) = (
            key(wave).filter(|it| !self.image.recordings.0.contains_key(it))?,
            wave.dispatch()?,
        );
        let live = BTreeSet::from_iter(gpu.waves().filter_map(key));
        // A dispatch that began before recording did may have written already.
        let has_begun = gpu
            .waves()
            .any(|it| key(it) == Some(own) && it.pc() != pc && it.pc() != dispatch.entry);
        let ranges = if has_begun {
            Vec::new()
        } else {
            self.inputs_of(gpu, dispatch).unwrap_or_default()
        };
        let all = &mut self.image.recordings.0;
        all.retain(|key, _| live.contains(key));
        let (mut room, mut recording) = (
            MOST_PAGES.saturating_sub(all.values().map(|it| it.len()).sum()),
            Recording::default(),
        );
        for (index, range) in ranges.iter().enumerate() {
            for page in range
                .clone()
                .step_by(PAGE_BYTES as usize)
                .take(room / (ranges.len() - index))
            {
                let mut bytes = Box::new([0; PAGE_BYTES as usize]);
                if gpu.read_global(page, &mut bytes[..]).is_ok()
                    && recording.insert(page, bytes).is_none()
                {
                    room -= 1;
                }
            }
        }
        all.insert(own, Rc::new(recording));
        Some(())
    }

    /// The mappings that a dispatch's arguments point into, each in two parts at the pointer; and
    /// its kernel's variables. The smallest come first.
    fn inputs_of(&self, gpu: &GpuState, dispatch: &Dispatch) -> Option<Vec<Range<u64>>> {
        let (loaded, maps) = (
            self.catalog().find(dispatch.entry)?,
            self.host().mappings().ok()?,
        );
        let words = self.catalog().argument_words(gpu, dispatch)?;
        let page_of = |address: u64| address / PAGE_BYTES * PAGE_BYTES;
        let buffers = words.into_iter().filter_map(|word| {
            let map = maps
                .iter()
                .find(|map| map.range.contains(&word) && map.name() != wavestub_kfd::DEVICE_PATH)?;
            Some([page_of(word)..map.range.end, map.range.start..page_of(word)])
        });
        let variables =
            loaded.object.variables().iter().map(|it| {
                page_of(loaded.bias.load(it.range.start))..loaded.bias.load(it.range.end)
            });
        let mut ranges = Vec::from_iter(buffers.flatten().chain(variables));
        ranges.sort_by_key(|it| (it.end.saturating_sub(it.start), it.start));
        ranges.dedup();
        Some(ranges)
    }
}
