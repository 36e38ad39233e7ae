//! Reads the recorder's log from a stopped job. The job could have written anything there.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use wavestub_log::{self as raw, CALLS, Effect, Record, Status, Table, halves, site};

use super::{RECORDER, is_recorder, own_name};
use crate::host::HostState;
use crate::host::exports::Exports;
use crate::host::python::Step;
use crate::linux::PAGE_BYTES;
use crate::linux::maps::Map;

type Layout = raw::Log<u64>;

/// No queue's ring of launches is longer.
const MOST_LAUNCHES: u64 = 1 << 17;

/// Names a pair of stacks, the host's and Python's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackId(u64);

/// Both are innermost first.
#[derive(Debug, Default)]
pub struct Stack {
    /// Each return address, with the address at which its frame ends.
    pub host: Vec<(u64, u64)>,
    pub python: Vec<Step>,
}

/// A call that allocated or freed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deed {
    pub call: String,
    pub thread: u32,
    /// Its place among all such calls.
    pub clock: u64,
    pub stack: StackId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub address: u64,
    pub size: u64,
    /// Whether HIP asked ROCr for it, and no wrapped call of HIP returned it.
    pub is_internal: bool,
    pub made: Deed,
    pub freed: Option<Deed>,
}

impl Allocation {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    /// Whether it is memory that the host is meant to write only by copies and fills.
    pub fn is_device_memory(&self) -> bool {
        let calls = [
            "hipMalloc",
            "hipMallocAsync",
            "hipMallocFromPoolAsync",
            "hipMallocPitch",
        ];
        calls.contains(&&*self.made.call)
    }

    /// Whether it only lends a GPU memory that was there before.
    pub fn is_mapping(&self) -> bool {
        let call = CALLS
            .iter()
            .find(|it| it.name.to_bytes() == self.made.call.as_bytes());
        call.is_some_and(|it| {
            matches!(
                it.effect,
                Effect::Maps | Effect::Adopts | Effect::Locks { .. }
            )
        })
    }
}

/// A copy or a fill.
pub struct Write {
    /// With no size it may be to any of that allocation, and with no address to any memory.
    pub address: Option<u64>,
    pub size: Option<u64>,
    /// The clock of the last [`Deed`] before it.
    pub clock: u64,
}

/// The log's counters.
#[derive(Default)]
pub struct State {
    pub clock: u64,
    /// How many allocations found no place in the log.
    pub lost: u64,
    pub writes: u64,
    pub sees_writes: bool,
    pub is_for_check: bool,
}

/// Who put a packet in a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// The address of the queue's ring, and the packet's number there.
    pub ring: u64,
    pub packet: u64,
    pub thread: u32,
    /// The clock of the last [`Deed`] before it.
    pub clock: u64,
    pub stack: StackId,
    /// The `hipGraphExec_t`, which launch of any graph it was, and which of that launch's packets.
    pub graph: Option<(u64, u32, u32)>,
}

/// What the log is read from.
type Read<'a> = Box<dyn Fn(u64, &mut [u8]) -> usize + 'a>;

pub struct Log<'a> {
    read: Read<'a>,
    address: u64,
}

impl<'a> Log<'a> {
    /// Fails with the reason why there is none.
    pub fn find(host: &'a dyn HostState, maps: &[Map]) -> Result<Self, &'static str> {
        let map = maps
            .iter()
            .find(|map| map.offset == 0 && is_recorder(&map.name()));
        let map = map.ok_or(
            "the recorder is not in this process: start it with `wavestub run` or with --track, \
             and let HSA_TOOLS_LIB reach it",
        )?;
        if !map.name().contains(&own_name()) {
            return Err("another build of wavestub started this process");
        }
        let variable = Exports::of(RECORDER, map).and_then(|it| it.address(raw::SYMBOL));
        let address = variable
            .and_then(|it| host.read_pod(it))
            .filter(|it| *it != 0);
        Ok(Self::at(
            host,
            address.ok_or("the recorder has not started in this process")?,
        ))
    }

    /// The one that has been found at this [`Self::address`].
    pub fn at(host: &'a dyn HostState, address: u64) -> Self {
        Self {
            read: Box::new(|address, bytes| host.read(address, bytes)),
            address,
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// As many of `count` words as can be read.
    fn words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut words = vec![0; count];
        let length = (self.read)(address, bytemuck::cast_slice_mut(&mut words));
        words.truncate(length / 8);
        words
    }

    fn records<R: Record>(&self, address: u64, count: usize) -> Vec<R> {
        let words = self.words(address, count * R::WORDS);
        words.chunks_exact(R::WORDS).map(R::from_words).collect()
    }

    /// One record of the array that starts at `address`.
    fn record<R: Record>(&self, address: u64, index: u64) -> Option<R> {
        self.records(address.wrapping_add(index * size_of::<R>() as u64), 1)
            .pop()
    }

    fn field(&self, offset: usize) -> u64 {
        self.address.wrapping_add(offset as u64)
    }

    fn header(&self) -> Option<raw::Header<u64>> {
        self.record(self.field(offset_of!(Layout, header)), 0)
    }

    pub fn state(&self) -> State {
        self.header().map_or_else(State::default, |it| State {
            clock: it.clock,
            lost: it.lost,
            writes: it.writes,
            sees_writes: it.sees_writes != 0,
            is_for_check: it.is_for_check != 0,
        })
    }

    /// The copies and fills with these numbers. One that is no longer there may have been to anything.
    pub fn writes(&self, numbers: Range<u64>) -> Vec<Write> {
        let ring = self.field(offset_of!(Layout, writes));
        let write = |number: u64| {
            let found: Option<raw::Write<u64>> = self.record(ring, number % raw::WRITES as u64);
            let found = found.filter(|it| it.number.wrapping_sub(1) == number);
            let size = found
                .map(|it| it.size)
                .filter(|it| *it != raw::Write::WHOLE);
            Write {
                address: found
                    .map(|it| it.address)
                    .filter(|it| *it != 0 || size.is_some()),
                size,
                clock: found.map_or(u64::MAX, |it| it.clock),
            }
        };
        numbers.take(raw::WRITES).map(write).collect()
    }

    /// Those that are live, and those freed ones that are still known, oldest first.
    pub fn allocations(&self) -> Vec<Allocation> {
        let sees_hip = self.header().is_some_and(|it| it.sees_hip != 0);
        let used = self.words(
            self.field(offset_of!(Layout, used)),
            raw::ALLOCATIONS / raw::PIECE / 64,
        );
        let is_used = |piece: &usize| used[piece / 64] >> (piece % 64) & 1 != 0;
        let pieces = (0..64 * used.len()).filter(is_used).map(|piece| {
            let offset = piece * raw::PIECE * size_of::<raw::Allocation<u64>>();
            self.records(
                self.field(offset_of!(Layout, allocations) + offset),
                raw::PIECE,
            )
        });
        // The times at which HIP's calls returned each of ROCr's addresses.
        let mut returned: HashMap<u64, Vec<u64>> = HashMap::new();
        let decode = |it: raw::Allocation<u64>| {
            let (status, threads) = (Status::unpack(it.status), halves(it.threads));
            (matches!(status.phase, Status::LIVE | Status::FREED) && it.address != 0)
                .then_some(())?;
            let deed = |call: u8, thread, clock, stack| {
                let call = CALLS.get(usize::from(call))?.name.to_string_lossy().into();
                Some(Deed {
                    call,
                    thread,
                    clock,
                    stack: StackId(stack),
                })
            };
            let is_hips = CALLS.get(usize::from(status.maker))?.table == Table::Hip;
            if is_hips {
                let shift = if status.is_shifted {
                    it.address % PAGE_BYTES
                } else {
                    0
                };
                returned
                    .entry(it.address - shift)
                    .or_default()
                    .push(it.made_at);
            }
            Some(Allocation {
                address: it.address,
                size: it.size.min(u64::MAX - it.address),
                is_internal: sees_hip && !is_hips,
                made: deed(status.maker, threads.0, it.made_at, it.made_by)?,
                freed: deed(status.freer, threads.1, it.freed_at, it.freed_by)
                    .filter(|_| status.phase == Status::FREED),
            })
        };
        let mut all = Vec::from_iter(pieces.flatten().filter_map(decode));
        all.retain(|it| {
            let life = it.made.clock..it.freed.as_ref().map_or(u64::MAX, |freed| freed.clock);
            let times = returned.get(&it.address).filter(|_| it.is_internal);
            !times.into_iter().flatten().any(|time| life.contains(time))
        });
        all.sort_by_key(|it| it.made.clock);
        all
    }

    fn queues(&self) -> impl Iterator<Item = raw::Queue<u64>> {
        let all: Vec<raw::Queue<u64>> =
            self.records(self.field(offset_of!(Layout, queues)), raw::QUEUES);
        all.into_iter()
            .filter(|it| it.handle > 1 && (1..=MOST_LAUNCHES).contains(&it.capacity))
    }

    /// Who submitted a packet to the queue that has this ring.
    pub fn submission(&self, ring: u64, packet: u64) -> Option<Submission> {
        self.queues()
            .filter(|it| it.ring == ring)
            .find_map(|queue| {
                submission(ring, self.record(queue.launches, packet % queue.capacity)?)
                    .filter(|it| it.packet == packet)
            })
    }

    /// The packets of one launch of a graph, in every queue.
    pub fn submissions_of_graph(&self, launch: u32) -> Vec<Submission> {
        let all = self.queues().flat_map(|queue| {
            let records = self.records(queue.launches, queue.capacity as usize);
            records
                .into_iter()
                .filter_map(move |it| submission(queue.ring, it))
        });
        all.filter(|it| it.graph.is_some_and(|(_, own, _)| own == launch))
            .collect()
    }

    /// The value and the detail of each node from the innermost to this one.
    fn chain(&self, outermost: u32) -> Vec<(u64, u32)> {
        let (mut chain, mut id) = (Vec::new(), outermost);
        while (1..raw::NODES as u32).contains(&id)
            && chain.len() <= 2 * raw::MOST_FRAMES
            && let Some(raw::Node { value, link }) =
                self.record(self.field(offset_of!(Layout, nodes)), id.into())
        {
            let (inner, detail) = halves(link);
            chain.push((value, detail));
            id = inner;
        }
        chain.reverse();
        chain
    }

    pub fn stack(&self, id: StackId) -> Stack {
        let (host, python) = halves(id.0);
        let mut host = self.chain(host).into_iter();
        let mut slot = host.next().map_or(0, |(first, _)| first);
        let frame = |(pc, distance): (u64, u32)| {
            slot = slot.wrapping_add(distance.into());
            (pc, slot)
        };
        let step = |(value, text)| match text {
            0 => Some(Step::Entry(value)),
            _ => self.site(text),
        };
        Stack {
            host: host.map(frame).collect(),
            python: self.chain(python).into_iter().filter_map(step).collect(),
        }
    }

    fn site(&self, start: u32) -> Option<Step> {
        let address = self.field(offset_of!(Layout, text) + 8 * start as usize);
        let words = self.words(address, 1 + 2 * site::MOST_BYTES / 8);
        let (head, rest) = words.split_first()?;
        let (line, name, file) = site::unpack(*head);
        let (name, rest) = bytemuck::cast_slice(rest).split_at_checked(name)?;
        Some(Step::Call {
            function: String::from_utf8_lossy(name).into(),
            file: String::from_utf8_lossy(rest.get(..file)?).into(),
            line: Some(line).filter(|line| *line != 0),
        })
    }
}

fn submission(ring: u64, launch: raw::Launch<u64>) -> Option<Submission> {
    let (number, position) = halves(launch.in_graph);
    Some(Submission {
        ring,
        packet: launch.number.checked_sub(1)?,
        thread: launch.thread as u32,
        clock: launch.clock,
        stack: StackId(launch.stack),
        graph: (launch.graph != 0).then_some((launch.graph, number, position)),
    })
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_log_of_any_bytes_gives_bounded_answers() {
        for seed in crate::symbols::testing::seeds(12) {
            let random = RefCell::new(fastrand::Rng::with_seed(seed));
            // Small numbers make links that lead somewhere, and so loops.
            let read = |_, bytes: &mut [u8]| {
                let (mut random, length) = (random.borrow_mut(), bytes.len().min(1 << 14));
                let most = [3, 40, 255][random.usize(..3)];
                bytes[..length].fill_with(|| if random.bool() { 0 } else { random.u8(..=most) });
                length
            };
            let log = Log {
                read: Box::new(read),
                address: u64::MAX - 77 * seed,
            };
            for allocation in log.allocations() {
                assert!(allocation.address.checked_add(allocation.size).is_some());
            }
            for id in 0..200 {
                let stack = log.stack(StackId(raw::pair(id, id)));
                assert!(stack.host.len().max(stack.python.len()) <= 2 * raw::MOST_FRAMES + 1);
                assert!(
                    log.submission(0, id.into())
                        .is_none_or(|it| it.packet == u64::from(id))
                );
            }
            assert!(log.writes(0..log.state().writes).len() <= raw::WRITES);
            assert!(
                log.submissions_of_graph(0)
                    .iter()
                    .all(|it| it.graph.is_some())
            );
        }
    }
}
