//! Saving a process as a core file, and opening core files as a process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::process::Host;
use super::{Error, Process, Reason, Settings, Stop, Thread};
use crate::gpu::{self, CoreFile, Gpu};
use crate::host::{self, Dump};
use crate::symbols::bundle;

impl Process {
    /// Writes one core with the host threads, the waves and their code objects.
    pub fn write_core(&mut self, path: &Path) -> Result<(), Error> {
        let Host::Live(tracee) = &self.host else {
            return Err(Error::Dumped);
        };
        let signalled = match self.exception {
            Some(Stop {
                id,
                reason: Reason::Signal(signal),
            }) => id.thread.host().map(|tid| (tid, signal)),
            _ => None,
        };
        let notes = tracee.core_notes(signalled)?;
        Ok(tracee
            .with_clean_memory(|memory| gpu::write_core(path, memory, &notes, self.gpu.as_mut()))?)
    }

    /// Opens our core, or the host's and the runtime's, or either of those two.
    pub(super) fn dumped(paths: &[PathBuf], program: Option<&Path>) -> Result<Self, Error> {
        let cores = paths
            .iter()
            .map(|path| CoreFile::open(path).map(Arc::new))
            .collect::<Result<Vec<_>, _>>()?;
        let dump = Dump::new(cores.clone(), program);
        let signalled = dump
            .signalled
            .map(|(tid, signal)| (Thread::Host(tid), Reason::Signal(signal)));
        let mut process = Self::new(Host::Dumped(dump), Settings::default());
        for damage in cores.iter().filter_map(|core| core.damage()) {
            process.warn(damage);
        }
        match Gpu::from_cores(cores) {
            Ok(gpu) => process.gpu = Some(gpu),
            Err(error) if process.host().threads().is_empty() => return Err(error.into()),
            Err(error) => process.warn(error.to_string()),
        }
        process.find_dumped_code();
        process.take_gpu_events();
        if !process.is_alive(process.main_thread()) {
            return Err(Error::EmptyCore);
        }
        let faulted = std::mem::take(&mut process.pending)
            .into_iter()
            .find(|(_, reason)| matches!(reason, Reason::GpuException(..)));
        let stopped = process
            .waves()
            .find(|wave| wave.stop().is_some())
            .map(|wave| (Thread::Wave(wave.id()), Reason::Started));
        let first = faulted.or(signalled).or(stopped);
        process.exception = first.map(|(thread, reason)| Stop {
            id: process.id(thread),
            reason,
        });
        Ok(process)
    }

    /// The runtime's own core has no list of code objects, but the program's bundles may fit.
    fn find_dumped_code(&mut self) {
        let (program, chips) = (self.host().executable(), self.targets());
        let Some(gpu) = &mut self.gpu else { return };
        if gpu.code_objects().next().is_none()
            && let Ok(path) = program
            && let Ok(file) = host::map_file(&path)
        {
            let images: Vec<_> = bundle::embedded_code_objects(&file, &chips)
                .flatten()
                .map(Vec::from)
                .collect();
            gpu.identify_code(&path.to_string_lossy(), &images);
        }
        for object in gpu.code_objects().cloned().collect::<Vec<_>>() {
            self.add_to_catalog(&object);
        }
    }
}
