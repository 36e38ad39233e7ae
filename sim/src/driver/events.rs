//! Events: how the GPU and the driver wake the runtime's threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use wavestub_kfd::{CreateEvent, EventData, MemoryException, WaitEvents};

use super::ioctl::Pending;
use super::memory::Memory;
use crate::sys::SharedMemory;

/// What a slot of the signal page holds until the GPU writes to it.
const UNSIGNALLED: [u8; 8] = [0xff; 8];
/// Events with no slot are numbered from here.
const FIRST_SLOTLESS_ID: u32 = 1 << 30;

struct Event {
    kind: u32,
    auto_reset: bool,
    signalled: bool,
    /// Counts how often it was set, from 1, so that a waiter can tell what it missed.
    age: u64,
    fault: MemoryException,
}

struct Waiter {
    pending: Pending<WaitEvents>,
    /// Each event, and whether it has been set.
    events: Vec<(EventData, bool)>,
    deadline: Option<Instant>,
}

impl Waiter {
    fn is_satisfied(&self) -> bool {
        let mut set = self.events.iter().map(|(_, set)| *set);
        if self.pending.argument.wait_for_all != 0 {
            set.all(|set| set)
        } else {
            set.any(|set| set)
        }
    }

    fn end(mut self, wait_result: u32, result: nix::Result<()>) {
        self.pending.argument.wait_result = wait_result;
        self.pending.finish(result);
    }

    fn complete(self, events: &BTreeMap<u32, Event>) {
        let mut data: Vec<_> = self.events.iter().map(|(data, _)| *data).collect();
        for (data, _) in data
            .iter_mut()
            .zip(&self.events)
            .filter(|(_, (_, set))| *set)
        {
            match events.get(&data.event_id) {
                Some(event) if event.kind == CreateEvent::MEMORY => {
                    data.data = bytemuck::cast(event.fault)
                }
                Some(event) if event.kind == CreateEvent::SIGNAL && data.data[0] != 0 => {
                    data.data[0] = event.age
                }
                _ => {}
            }
        }
        let result = self.pending.user.write(
            self.pending.argument.events_ptr,
            bytemuck::cast_slice(&data),
        );
        self.end(WaitEvents::COMPLETE, result);
    }
}

/// A process's events and the threads that wait for them.
#[derive(Default)]
pub struct Events {
    events: BTreeMap<u32, Event>,
    waiters: Vec<Waiter>,
    /// The signal page, and its handle.
    page: Option<(Arc<SharedMemory>, u64)>,
}

impl Events {
    /// Answers `CREATE_EVENT`.
    pub fn create(&mut self, request: &mut CreateEvent, memory: &Memory) -> nix::Result<()> {
        let handle = request.event_page_offset;
        if handle != 0 {
            let page = memory.buffer(handle).map_err(|_| Errno::EINVAL)?;
            if page.size < 8 * u64::from(CreateEvent::SIGNAL_LIMIT) || self.page.is_some() {
                return Err(Errno::EINVAL);
            }
            self.page = Some((page.memory().clone(), page.offset));
        }
        let has_slot = matches!(request.event_type, CreateEvent::SIGNAL | CreateEvent::DEBUG);
        let mut ids = if has_slot {
            1..CreateEvent::SIGNAL_LIMIT
        } else {
            FIRST_SLOTLESS_ID..u32::MAX
        };
        let id = ids
            .find(|id| !self.events.contains_key(id))
            .ok_or(Errno::ENOSPC)?;
        if has_slot {
            let (page, handle) = self.page.as_ref().ok_or(Errno::ENOMEM)?;
            page.write(8 * id as usize, &UNSIGNALLED);
            (request.event_page_offset, request.event_slot_index) = (*handle, id);
        }
        (request.event_id, request.event_trigger_data) = (id, id);
        let (kind, auto_reset) = (request.event_type, request.auto_reset != 0);
        self.events.insert(
            id,
            Event {
                kind,
                auto_reset,
                signalled: false,
                age: 1,
                fault: MemoryException::default(),
            },
        );
        Ok(())
    }

    /// Answers `DESTROY_EVENT`.
    pub fn destroy(&mut self, id: u32) -> nix::Result<()> {
        self.events.remove(&id).ok_or(Errno::EINVAL)?;
        let awaits =
            |waiter: &mut Waiter| waiter.events.iter().any(|(data, _)| data.event_id == id);
        for waiter in self.waiters.extract_if(.., awaits) {
            waiter.end(WaitEvents::FAIL, Err(Errno::EIO));
        }
        Ok(())
    }

    /// Sets an event and wakes its waiters.
    pub fn set(&mut self, id: u32) -> nix::Result<()> {
        let event = self.events.get_mut(&id).ok_or(Errno::EINVAL)?;
        let mut awaited = false;
        for (data, set) in self
            .waiters
            .iter_mut()
            .flat_map(|waiter| &mut waiter.events)
        {
            if data.event_id == id {
                (*set, awaited) = (true, true);
            }
        }
        event.signalled = !(event.auto_reset && awaited);
        event.age += 1;
        for waiter in self.waiters.extract_if(.., |waiter| waiter.is_satisfied()) {
            waiter.complete(&self.events);
        }
        Ok(())
    }

    /// Answers `RESET_EVENT`.
    pub fn reset(&mut self, id: u32) -> nix::Result<()> {
        self.events.get_mut(&id).ok_or(Errno::EINVAL)?.signalled = false;
        Ok(())
    }

    /// Sets the events whose slots the GPU has written. An interrupt carries only part of an id.
    pub fn interrupt(&mut self, hint: u32) {
        let Some((page, _)) = &self.page else { return };
        let acknowledge = |id: &u32| {
            let unsignalled = u64::from_ne_bytes(UNSIGNALLED);
            page.update(8 * *id as usize, 8, &|_| unsignalled) != Some(unsignalled)
        };
        let slotted = self
            .events
            .range(..CreateEvent::SIGNAL_LIMIT)
            .map(|(id, _)| *id);
        let is_known = hint < CreateEvent::SIGNAL_LIMIT && self.events.contains_key(&hint);
        let written = if is_known && acknowledge(&hint) {
            vec![hint]
        } else {
            slotted.filter(acknowledge).collect()
        };
        for id in written {
            let _ = self.set(id);
        }
    }

    /// Sets every memory event, with the fault's data.
    pub fn report_fault(&mut self, fault: MemoryException) {
        let mut ids = Vec::new();
        for (id, event) in self
            .events
            .iter_mut()
            .filter(|(_, event)| event.kind == CreateEvent::MEMORY)
        {
            event.fault = fault;
            ids.push(*id);
        }
        for id in ids {
            let _ = self.set(id);
        }
    }

    /// Answers `WAIT_EVENTS`, now or when an event is set or the time is up.
    pub fn wait(&mut self, pending: Pending<WaitEvents>) {
        let WaitEvents {
            events_ptr,
            num_events,
            timeout,
            ..
        } = pending.argument;
        let deadline = (timeout != WaitEvents::FOREVER)
            .then(|| Instant::now() + Duration::from_millis(timeout.into()));
        let listed = pending
            .user
            .array::<EventData>(events_ptr, num_events)
            .and_then(|list| {
                let check = |data: EventData| {
                    let event = self.events.get_mut(&data.event_id).ok_or(Errno::EINVAL)?;
                    let missed = event.kind == CreateEvent::SIGNAL
                        && ![0, event.age].contains(&data.data[0]);
                    let set = event.signalled || missed;
                    event.signalled &= !event.auto_reset;
                    Ok((data, set))
                };
                list.into_iter().map(check).collect()
            });
        let mut waiter = Waiter {
            pending,
            events: Vec::new(),
            deadline,
        };
        match listed {
            Ok(events) => waiter.events = events,
            Err(error) => return waiter.end(WaitEvents::FAIL, Err(error)),
        }
        if waiter.is_satisfied() {
            waiter.complete(&self.events);
        } else {
            self.waiters.push(waiter);
        }
    }

    /// When the next wait times out.
    pub fn deadline(&self) -> Option<Instant> {
        self.waiters
            .iter()
            .filter_map(|waiter| waiter.deadline)
            .min()
    }

    /// Ends the waits whose time is up.
    pub fn expire(&mut self, now: Instant) {
        for waiter in self
            .waiters
            .extract_if(.., |waiter| waiter.deadline.is_some_and(|at| at <= now))
        {
            waiter.end(WaitEvents::TIMEOUT, Ok(()));
        }
    }
}
