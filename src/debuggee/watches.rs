//! Watchpoints, which are set in host threads and on the GPUs alike.

use super::{Error, Process};
use crate::gpu::{self, WatchKind, WatchScope};
use crate::host::{Access, Watch};

/// The memory behind a watchpoint's address.
pub struct WatchTarget {
    pub scope: WatchScope,
    pub address: u64,
}

impl Process {
    /// Watches memory. Global memory is watched in host threads and on every GPU.
    pub fn insert_watch(&mut self, watch: Watch, target: WatchTarget) -> Result<(), Error> {
        if self.image.watches.contains_key(&watch) {
            return Ok(());
        }
        let kind = match watch.access {
            Access::Write => WatchKind::Write,
            Access::Read => WatchKind::Read,
            Access::Any => WatchKind::Access,
        };
        let on_gpu = gpu::Watch {
            scope: target.scope,
            address: target.address,
            length: watch.length,
            kind,
        };
        // In a core it counts only in a replay.
        if self.is_dumped() {
            self.image.watches.insert(watch, on_gpu);
            return Ok(());
        }
        if target.scope == WatchScope::Global {
            self.tracee()?.insert_watch(Watch {
                address: target.address,
                ..watch
            })?;
        }
        if let Some(Err(error)) = self.image.gpu.as_mut().map(|gpu| gpu.insert_watch(on_gpu)) {
            self.host.control(|tracee| {
                tracee.remove_watch(Watch {
                    address: target.address,
                    ..watch
                })
            });
            return Err(error.into());
        }
        self.image.watches.insert(watch, on_gpu);
        Ok(())
    }

    pub fn remove_watch(&mut self, watch: Watch) {
        self.image.watched_variables.remove(&watch);
        if let Some(on_gpu) = self
            .image
            .watches
            .remove(&watch)
            .filter(|_| !self.is_dumped())
        {
            self.host.control(|tracee| {
                tracee.remove_watch(Watch {
                    address: on_gpu.address,
                    ..watch
                })
            });
            self.with_gpu(|gpu| gpu.remove_watch(on_gpu));
        }
    }
}
