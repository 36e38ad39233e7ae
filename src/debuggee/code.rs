//! Follows the ROCm runtime as it starts, loads and unloads code objects, and shuts down.

use super::Process;
use super::sites::Owner;
use crate::gpu::{CodeObject, Gpu};
use crate::symbols::{Bias, ObjectId};

impl Process {
    /// The runtime has started, with this loader hook, or has shut down. It waits for our answer.
    pub(super) fn on_runtime(&mut self, hook: Option<u64>) {
        self.unplant_all(Owner::CodeLoader);
        // A core has no threads to follow.
        let hook = hook.filter(|_| !self.is_dumped() && self.settings.follows_code);
        if let Some(Err(error)) = hook.map(|hook| self.plant(Owner::CodeLoader, hook)) {
            self.warn(format!("cannot follow the loading of GPU code: {error}"));
        }
        self.refresh_code();
        self.with_gpu(Gpu::release_runtime);
        self.scheduler.owe_resume();
    }

    /// Brings the catalog up to date with the runtime's list. Returns whether a client is to hear.
    pub(super) fn refresh_code(&mut self) -> bool {
        let Some(changes) = self.with_gpu(Gpu::refresh_code_objects) else {
            return false;
        };
        let mut is_news = false;
        for object in &changes.removed {
            is_news |= self.image.dormant.forget(ObjectId(object.id.0));
            self.image.catalog.remove(ObjectId(object.id.0));
            self.image.sites.forget(object.range.clone());
        }
        for object in &changes.added {
            self.add_to_catalog(object);
            is_news |= !self.defer(ObjectId(object.id.0));
        }
        is_news
    }

    pub(super) fn add_to_catalog(&mut self, object: &CodeObject) {
        let id = ObjectId(object.id.0);
        let Some(bytes) = self.with_gpu(|gpu| gpu.code_bytes(object)) else {
            return;
        };
        match self
            .image
            .catalog
            .insert(id, &object.uri, bytes, Bias(object.bias))
        {
            Ok(_) => {
                if self.options.kernel_events {
                    self.trap_kernels(id);
                }
                self.resolve_places(id);
            }
            Err(error) => self.warn(format!("no symbols for {}: {error}", object.uri)),
        }
    }
}
