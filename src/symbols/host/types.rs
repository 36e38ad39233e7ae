//! The host's files that hold GPU code, whose DWARF has the types that the GPU's only declares.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use object::Object;

use super::debug_file;
use crate::host::{HostState, libraries, map_file};
use crate::symbols::dwarf::{DebugInfo, Mends};
use crate::symbols::object::section_reader;

#[derive(Debug)]
struct File {
    name: String,
    /// The file that has its DWARF.
    bytes: Bytes,
    info: OnceCell<Option<Rc<DebugInfo>>>,
}

#[derive(Debug, Default)]
pub struct HostTypes {
    seen: RefCell<HashSet<PathBuf>>,
    files: RefCell<Vec<File>>,
}

impl HostTypes {
    /// Takes note of the program and the libraries that a process has now.
    pub fn look_in(&self, host: &dyn HostState) {
        let libraries = libraries::loaded(host).into_iter().map(|it| it.name);
        for path in host.executable().into_iter().chain(libraries) {
            if self.seen.borrow_mut().insert(path.clone()) {
                self.files.borrow_mut().extend(File::open(host, &path));
            }
        }
    }

    /// The DWARF that has a unit of this name.
    pub fn with_unit(&self, name: &[u8]) -> Option<Rc<DebugInfo>> {
        let files = self.files.borrow();
        files
            .iter()
            .filter_map(File::info)
            .find(|it| it.has_unit(name))
            .cloned()
    }
}

impl File {
    fn open(host: &dyn HostState, path: &Path) -> Option<Self> {
        let bytes = map_file(&host.locate(path).ok()?).ok()?;
        object::File::parse(&bytes[..])
            .ok()?
            .section_by_name(".hip_fatbin")?;
        Some(Self {
            name: path.display().to_string(),
            bytes: debug_file::find(host, path, &bytes).unwrap_or(bytes),
            info: OnceCell::new(),
        })
    }

    fn info(&self) -> Option<&Rc<DebugInfo>> {
        let read = || {
            let section = |name: &str| section_reader(&self.bytes, name);
            let info = DebugInfo::read(&self.name, section, Default::default(), Mends::none());
            let info = info.inspect_err(|error| log::warn!("{}: no types: {error}", self.name));
            Some(Rc::new(info.ok()?.into_hosts()))
        };
        self.info.get_or_init(read).as_ref()
    }
}
