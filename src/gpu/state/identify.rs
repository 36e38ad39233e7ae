//! Finding the code that waves were running, in a core that does not list it.

use std::collections::BTreeSet;

use super::{GpuState, code_object};
use crate::linux::PAGE_BYTES;

/// How far below a kernel's descriptor its code object can start.
const MAX_HEADER_DISTANCE: u64 = 256 << 20;

impl GpuState {
    /// For a core with no list of code objects: finds which of these images its waves were running,
    /// and where. The loaded copy of an image starts with the same headers and notes.
    pub(in crate::gpu) fn identify_code(&mut self, source: &str, images: &[Vec<u8>]) {
        let places = self.waves().flat_map(|wave| {
            [
                Some(wave.state.pc()),
                wave.dispatch().map(|dispatch| dispatch.descriptor),
            ]
        });
        for page in places
            .flatten()
            .map(|address| address / PAGE_BYTES * PAGE_BYTES)
            .collect::<BTreeSet<u64>>()
        {
            if self.code_object_at(page).is_some() {
                continue;
            }
            let below =
                (page.saturating_sub(MAX_HEADER_DISTANCE) / PAGE_BYTES..=page / PAGE_BYTES).rev();
            let loaded = (below.map_while(|page| {
                Some((
                    page * PAGE_BYTES,
                    self.loaded_header(page * PAGE_BYTES).ok()?,
                ))
            }))
            .find(|(bias, header)| code_object::layout(header, *bias).is_some());
            let Some((bias, _)) = loaded else { continue };
            if let Some(image) = images.iter().find(|image| self.is_loaded_at(image, bias)) {
                self.add_code_object(source.into(), bias, image.clone());
            }
        }
    }

    /// Whether the segments of an image that nothing writes to are in memory at `bias`.
    fn is_loaded_at(&self, image: &[u8], bias: u64) -> bool {
        use object::read::elf::{FileHeader, ProgramHeader};
        use object::{LittleEndian as LE, elf};
        let segments = elf::FileHeader64::<LE>::parse(image)
            .and_then(|header| header.program_headers(LE, image));
        let fixed = |segment: &&elf::ProgramHeader64<LE>| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).0 & elf::PF_W.0 == 0
        };
        let mut fixed = segments.unwrap_or_default().iter().filter(fixed).peekable();
        fixed.peek().is_some()
            && fixed.all(|segment| {
                segment.data(LE, image).is_ok_and(|expected| {
                    let mut found = vec![0; expected.len()];
                    self.memory
                        .read(bias.wrapping_add(segment.p_vaddr(LE)), &mut found)
                        .is_ok()
                        && found == expected
                })
            })
    }
}
