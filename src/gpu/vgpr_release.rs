//! Keeping waves from giving their vector registers back before they end.
//!
//! From gfx11, a kernel can release them while its last stores are still under way. The driver's
//! save handler ends such a wave, so a fault or a watch hit on those stores would have no wave.
//! The release is only a hint, so under a debugger it becomes a wait for the stores.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use wavestub_arch::Family;
use wavestub_arch::instruction::TRAP_BYTES;

use super::{CodeObject, Error, Gpu, Result};

#[derive(Default)]
pub struct Releases {
    /// Where a wait stands in place of a release, and that release.
    replaced: BTreeMap<u64, [u8; TRAP_BYTES]>,
    /// Whether the process has been resumed. Until then it is only looked at, and is left alone.
    is_wanted: bool,
}

impl Releases {
    /// The address and the program's own bytes of each replaced instruction that starts in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[u8; TRAP_BYTES])> {
        self.replaced
            .range(range)
            .map(|(address, bytes)| (*address, bytes))
    }

    /// Forgets those that start in a range whose code has gone, or has been written over.
    pub fn forget(&mut self, range: Range<u64>) {
        self.replaced.extract_if(range, |_, _| true).for_each(drop);
    }
}

impl Gpu {
    /// Replaces the releases in the code that is loaded, and from now on in all that loads.
    pub(super) fn start_keeping_vgprs(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.releases.is_wanted, true) {
            return Ok(());
        }
        let objects: Vec<_> = self.code_objects().cloned().collect();
        // Queues that are frozen stay so, since the caller has yet to say which waves may run.
        let was_frozen = std::mem::replace(&mut self.control.frozen, true);
        let kept = self.keep_vgprs(&objects);
        self.control.frozen = was_frozen;
        kept
    }

    /// Replaces the releases in newly loaded code.
    pub(super) fn keep_vgprs(&mut self, objects: &[Arc<CodeObject>]) -> Result<()> {
        let mut found = Vec::new();
        for object in objects.iter().filter(|_| self.releases.is_wanted) {
            let family = object.target.map(|target| target.family);
            let Some(family) = family.filter(|family| family.releases_vgprs()) else {
                continue;
            };
            match self.find_releases(object, family) {
                Ok(addresses) => found.extend(addresses.into_iter().map(|at| (at, family))),
                // The client is told of an unreadable image when it asks for its symbols.
                Err(error) => log::warn!("a fault on a last store may have no wave: {error}"),
            }
        }
        if found.is_empty() {
            return Ok(());
        }
        self.while_suspended(|gpu| {
            for (address, family) in found {
                let mut word = [0; TRAP_BYTES];
                if gpu.read_global(address, &mut word).is_ok() && word == family.release_of_vgprs()
                {
                    gpu.write_beneath_breakpoints(address, &family.wait_for_stores())?;
                    gpu.releases.replaced.insert(address, word);
                }
            }
            Ok(())
        })
    }

    /// The loaded addresses of the releases that stand just before an `s_endpgm`.
    fn find_releases(&self, object: &CodeObject, family: &Family) -> Result<Vec<u64>> {
        let image = self.code_bytes(object)?;
        let file =
            ElfFile64::<LittleEndian>::parse(&image[..]).map_err(|error| Error::CodeObject {
                uri: object.uri.clone(),
                cause: error.to_string(),
            })?;
        let ending = [family.release_of_vgprs(), family.endpgm()].concat();
        let mut addresses = Vec::new();
        for section in file.sections().filter(|it| it.kind() == SectionKind::Text) {
            let start = object.bias.wrapping_add(section.address());
            let offsets = memchr::memmem::find_iter(section.data().unwrap_or_default(), &ending);
            let aligned = offsets.filter(|offset| offset.is_multiple_of(TRAP_BYTES));
            addresses.extend(aligned.map(|offset| start.wrapping_add(offset as u64)));
        }
        Ok(addresses)
    }

    /// Puts every release back.
    pub(super) fn restore_releases(&mut self) -> Result<()> {
        (std::mem::take(&mut self.releases.replaced).into_iter())
            .try_for_each(|(address, word)| self.write_beneath_breakpoints(address, &word))
    }
}
