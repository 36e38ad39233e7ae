//! Split DWARF: with `-gsplit-dwarf` a unit is only a skeleton, and its entries are in a `.dwo` file.

use std::error::Error;
use std::path::{Path, PathBuf};

use gimli::Reader as _;
use object::Object;

use super::read::UnitRef;
use super::{DebugInfo, Reader};
use crate::symbols::object::section_reader;

/// A `.dwo` file's sections, and the unit in it.
pub(super) type Split = (gimli::Dwarf<Reader>, gimli::Unit<Reader>);

impl DebugInfo {
    /// The other half of a unit that is a skeleton. If that cannot be read, the log says why.
    pub(super) fn split_of(&self, skeleton: UnitRef<'_>) -> Option<Split> {
        let text = |text: &Reader| Some(PathBuf::from(&*text.to_string_lossy().ok()?));
        let name = text(&skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?)?;
        let path = skeleton
            .comp_dir
            .as_ref()
            .and_then(text)
            .unwrap_or_default()
            .join(name);
        let warn = |error: &_| {
            log::warn!(
                "{}: no variables, since {path:?} cannot be used: {error}",
                self.name
            )
        };
        self.read_split(skeleton, &path).inspect_err(warn).ok()
    }

    fn read_split(&self, skeleton: UnitRef<'_>, path: &Path) -> Result<Split, Box<dyn Error>> {
        // It is read and not mapped, since a compiler may write it anew at any time.
        let bytes = bytes::Bytes::from(crate::linux::read_file(path, 1 << 30)?);
        object::File::parse(&bytes[..])?
            .section_by_name(".debug_info.dwo")
            .ok_or("it has no split DWARF")?;
        self.budget.allow(bytes.len());
        let mut dwarf = gimli::Dwarf::load(|id| {
            id.dwo_name()
                .map_or(Ok(Reader::default()), |name| section_reader(&bytes, name))
        })?;
        dwarf.make_dwo(&self.dwarf);
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let mut unit = dwarf.unit(header)?;
            if unit.dwo_id.is_some() && unit.dwo_id == skeleton.dwo_id {
                unit.copy_relocated_attributes(&skeleton);
                unit.line_program = skeleton.line_program.clone();
                return Ok((dwarf, unit));
            }
        }
        Err("it is from another build".into())
    }
}
