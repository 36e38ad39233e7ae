//! Follows the ROCm runtime as it starts, loads and unloads code objects, and shuts down.

use super::sites::Owner;
use super::{Process, Reason, Thread};
use crate::gpu::{CodeObject, Gpu, WaveId};
use crate::symbols::{Bias, ObjectId};

impl Process {
    /// The runtime has started, with this loader hook, or has shut down. It waits for our answer.
    pub(super) fn on_runtime(&mut self, hook: Option<u64>) {
        self.planter().unplant_all(Owner::CodeLoader);
        // A core has no threads to follow.
        let hook = hook.filter(|_| !self.is_dumped() && self.settings.follows_code);
        if let Some(Err(error)) = hook.map(|hook| self.planter().plant(Owner::CodeLoader, hook)) {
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
        let (mut is_news, settings) = (false, self.settings.clone());
        for object in &changes.removed {
            is_news |= self.image.followers.dormant.forget(ObjectId(object.id.0));
            self.image.catalog.remove(ObjectId(object.id.0));
            self.image.sites.forget(object.range.clone());
        }
        for object in &changes.added {
            self.add_to_catalog(object);
            is_news |= !self.dormant_mut().defer(ObjectId(object.id.0), &settings);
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
            Ok(loaded) => {
                if loaded.object.has_section(".debug_info") {
                    self.catalog().host_types.look_in(self.host());
                }
                if self.options.kernel_events {
                    self.dispatches().trap_kernels(id);
                }
                if self.options.record {
                    self.places().trap_for_recording(id);
                }
                if self.options.check {
                    self.trap_for_checks(id);
                }
                self.places().resolve(id);
            }
            Err(error) => self.warn(format!("no symbols for {}: {error}", object.uri)),
        }
    }

    /// For a client that has just come.
    pub fn defer_idle_objects(&mut self) {
        let settings = self.settings.clone();
        self.dormant_mut().defer_idle(&settings);
    }

    /// Takes in a wave that has met a breakpoint. Returns whether it has to wait for the client to
    /// hear of its code.
    pub(super) fn wakes_object(&mut self, wave: WaveId, address: u64) -> bool {
        if self.dormant_mut().wake_at(address) {
            // A client hears of code from a host thread.
            let mut hosts = self.host().threads().into_iter().map(Thread::Host);
            let is_free = |it: &Thread| !self.is_pending(*it) && self.action(*it).is_some();
            let Some(announcer) = hosts.find(is_free) else {
                return false;
            };
            self.stops.add(announcer, Reason::CodeChanged);
        } else if !self.scheduler.has_unannounced() {
            return false;
        }
        self.scheduler.await_announcement(wave);
        true
    }

    pub fn awaits_announcement(&self, wave: WaveId) -> bool {
        self.scheduler.is_unannounced(wave)
    }

    /// At a resume: finds the hits of the waves that waited, unless the client has yet to hear.
    pub(super) fn judge_announced_waves(&mut self) {
        if (self.stops.pending_on_hosts()).any(|(_, reason)| *reason == Reason::CodeChanged) {
            return;
        }
        for wave in self.scheduler.take_unannounced() {
            if let Some(pending) = self.on_wave_stop(wave) {
                self.stops.add_pending(Thread::Wave(wave), pending);
            }
        }
    }
}
