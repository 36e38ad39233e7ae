//! Keeping waves from giving their vector registers back before they end.
//!
//! From gfx11, a kernel can release them while its last stores are still under way. The driver's
//! save handler ends such a wave, so a fault or a watch hit on those stores would have no wave.
//! The release is only a hint, so under a debugger it becomes a wait for the stores.

use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use wavestub_arch::Family;
use wavestub_arch::instruction::TRAP_BYTES;

use super::Gpu;
use crate::gpu::{CodeObject, Error, Result};

impl Gpu {
    /// Replaces the releases in the code that is loaded, and from now on in all that loads.
    pub(super) fn start_keeping_vgprs(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_resumed, true) {
            return Ok(());
        }
        let objects: Vec<_> = self.code_objects().cloned().collect();
        // Queues that are frozen stay so, since the caller has yet to say which waves may run.
        let was_frozen = std::mem::replace(&mut self.is_frozen, true);
        let kept = self.keep_vgprs(&objects);
        self.is_frozen = was_frozen;
        kept
    }

    /// Replaces the releases in newly loaded code.
    pub(super) fn keep_vgprs(&mut self, objects: &[Arc<CodeObject>]) -> Result<()> {
        let mut found = Vec::new();
        for object in objects.iter().filter(|_| self.has_resumed) {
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
            found.into_iter().try_for_each(|(address, family)| {
                gpu.state
                    .replace(address, family.release_of_vgprs(), family.wait_for_stores())
            })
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
}
