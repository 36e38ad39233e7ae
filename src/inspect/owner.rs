//! Whose memory an address is.

use serde::Serialize;

use super::launch::Pointer;
use super::{Address, Bytes, Frame, LaunchInfo, Tracking};
use crate::gpu::{BadAccess, Obstacle};
use crate::host::tracking::{Allocation, Deed};
use crate::linux::PAGE_BYTES;
use crate::symbols::demangled;

/// An access counts as an overrun within this distance, or within the allocation's own size.
const NEAR: u64 = 1 << 20;
/// No index of 32 bits, even into large elements, leads further.
const FARTHEST: u64 = 1 << 43;
/// Nothing is mapped below this. With an argument that is null, an index can reach the second.
const NULL_REACH: u64 = 1 << 16;
const NULL_ARGUMENT_REACH: u64 = 1 << 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Inside,
    After,
    Before,
    Freed,
    Variable,
    Host,
    Null,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Owner {
    pub address: Address,
    /// Whether `address` is only the start of the page that was touched.
    pub is_page: bool,
    pub relation: Relation,
    /// In bytes: from the start of what holds it, or from the nearer edge of what does not.
    pub distance: Option<u64>,
    /// The kernel's argument that points there.
    pub argument: Option<String>,
    pub allocation: Option<AllocationInfo>,
    /// All of the above, as words that follow "the address is".
    pub summary: String,
    /// If the allocation is a pool's: that, and how to turn the pool off.
    pub pool: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct AllocationInfo {
    pub address: Address,
    pub size: u64,
    /// Whether the runtime made it for itself.
    pub is_internal: bool,
    pub allocated: DeedInfo,
    pub freed: Option<DeedInfo>,
}

/// A call that allocated or freed.
#[derive(Debug, Serialize)]
pub struct DeedInfo {
    pub call: String,
    pub thread: u32,
    pub frames: Vec<Frame>,
}

/// A pointer among a launch's arguments, with the words for it.
type Lead<'a> = (String, &'a Pointer);

/// What is asked about.
struct Question<'a> {
    address: u64,
    is_page: bool,
    launch: Option<&'a LaunchInfo>,
    leads: Vec<Lead<'a>>,
}

impl<'a> Question<'a> {
    fn new(address: u64, is_page: bool, launch: Option<&'a LaunchInfo>) -> Self {
        let arguments = launch.into_iter().flat_map(|launch| &launch.arguments);
        let leads = arguments.flat_map(|argument| {
            argument
                .pointers
                .iter()
                .map(|pointer| match pointer.offset {
                    Some(offset) => (format!("{}+{offset}", argument.name), pointer),
                    None => (argument.name.clone(), pointer),
                })
        });
        Self {
            address,
            is_page,
            launch,
            leads: leads.collect(),
        }
    }

    /// Of the pointers that fit, the nearest below the address, or else above it.
    fn lead(&self, fits: impl Fn(&Pointer) -> bool) -> Option<&Lead<'a>> {
        let fitting = self.leads.iter().filter(|(_, pointer)| fits(pointer));
        fitting.min_by_key(|(_, it)| {
            (
                it.address.0 > self.address,
                it.address.0.abs_diff(self.address),
            )
        })
    }

    fn lead_to(&self, allocation: &Allocation) -> Option<&Lead<'a>> {
        self.lead(|it| {
            it.allocation.as_ref().is_some_and(|own| {
                (own.address.0, own.size) == (allocation.address, allocation.size)
            })
        })
    }

    fn answer(
        &self,
        relation: Relation,
        distance: Option<u64>,
        lead: Option<&Lead>,
        summary: String,
    ) -> Owner {
        Owner {
            address: Address(self.address),
            is_page: self.is_page,
            relation,
            distance,
            argument: lead.map(|(name, _)| name.clone()),
            allocation: None,
            summary,
            pool: None,
        }
    }
}

/// How far an address is from an allocation.
fn gap(allocation: &Allocation, address: u64) -> u64 {
    let end = allocation.address.saturating_add(allocation.size);
    allocation
        .address
        .saturating_sub(address)
        .max(address.saturating_sub(end))
}

impl Tracking<'_> {
    /// Oldest first.
    pub fn allocations(&self, with_freed_and_internal: bool) -> Vec<AllocationInfo> {
        let all = self.facts.allocations.iter();
        let chosen =
            all.filter(|it| with_freed_and_internal || (it.freed.is_none() && !it.is_internal));
        chosen.map(|it| self.allocation_info(it)).collect()
    }

    fn allocation_info(&self, allocation: &Allocation) -> AllocationInfo {
        let deed = |it: &Deed| DeedInfo {
            call: it.call.clone(),
            thread: it.thread,
            frames: self.frames(it.stack),
        };
        AllocationInfo {
            address: Address(allocation.address),
            size: allocation.size,
            is_internal: allocation.is_internal,
            allocated: deed(&allocation.made),
            freed: allocation.freed.as_ref().map(deed),
        }
    }

    /// The newest that has held an address.
    fn allocation_at(&self, address: u64) -> Option<&Allocation> {
        let mut all = self.facts.allocations.iter();
        all.rfind(|it| address.wrapping_sub(it.address) < it.size)
    }

    /// The one that a pointer is meant for, which may be the one that it points just past.
    pub(super) fn allocation_for(&self, pointer: u64) -> Option<&Allocation> {
        let found = [pointer, pointer.wrapping_sub(1)]
            .into_iter()
            .filter_map(|it| self.allocation_at(it));
        found.min_by_key(|it| it.is_internal)
    }

    /// Whose memory a bad access has touched, if its address or its page is known.
    pub fn owner_of_access(
        &self,
        access: &BadAccess,
        launch: Option<&LaunchInfo>,
    ) -> Option<Owner> {
        let page = access.page.map(|page| page.va / PAGE_BYTES * PAGE_BYTES);
        let address = access.operands.map(|(.., address)| address).or(page);
        let address = address.filter(|_| !access.is_private && !access.is_local)?;
        let mut owner = self.find_owner(&Question::new(address, access.operands.is_none(), launch));
        if owner.relation == Relation::Host && access.obstacle == Some(Obstacle::HostMemory) {
            owner.summary =
                owner
                    .summary
                    .replacen("host memory", "host memory that the GPU cannot reach", 1);
        }
        Some(owner)
    }

    /// For a host thread's bad access: the allocation that holds the address, if one does.
    pub fn owner_of_host_access(&self, address: u64) -> Option<Owner> {
        Some(self.relate(
            &Question::new(address, false, None),
            self.allocation_at(address)?,
        ))
    }

    pub fn owner(&self, address: u64, launch: Option<&LaunchInfo>) -> Owner {
        self.find_owner(&Question::new(address, false, launch))
    }

    /// Addresses are used again and allocations have neighbours, so the surest answers come first.
    fn find_owner(&self, question: &Question) -> Owner {
        let address = question.address;
        let holder = self.allocation_at(address);
        let is_sure = |it: &&Allocation| {
            !it.is_internal && (it.freed.is_none() || question.lead_to(it).is_some())
        };
        let passed = question
            .leads
            .iter()
            .filter_map(|(_, it)| self.allocation_for(it.address.0));
        let nearest_passed = passed
            .clone()
            .min_by_key(|it| (gap(it, address), it.address > address));
        let is_near = |it: &&Allocation| gap(it, address) <= it.size.max(NEAR);
        // A wild index leads far, and then only a kernel with one buffer leaves no doubt.
        let is_only = |it: &&Allocation| {
            gap(it, address) < FARTHEST && passed.clone().all(|other| other.address == it.address)
        };
        let live = self
            .facts
            .allocations
            .iter()
            .filter(|it| it.freed.is_none() && !it.is_internal);
        let nearest = live.min_by_key(|it| gap(it, address));
        let host = self
            .host_memory(question)
            .filter(|_| holder.is_none_or(|it| it.freed.is_some()));
        let (passed_host, host) = match host {
            Some(host) if host.argument.is_some() => (Some(host), None),
            other => (None, other),
        };
        let of = |allocation: Option<&Allocation>| allocation.map(|it| self.relate(question, it));
        of(holder.filter(is_sure))
            .or_else(|| self.variable(question))
            .or(passed_host)
            .or_else(|| of(nearest_passed.filter(is_near)))
            .or(host)
            .or_else(|| of(holder.filter(|it| !it.is_internal)))
            .or_else(|| null(question))
            .or_else(|| {
                of(nearest
                    .filter(|it| gap(it, address) < PAGE_BYTES)
                    .or(holder)
                    .or(nearest_passed.filter(is_only))
                    .or(nearest.filter(is_near)))
            })
            .unwrap_or_else(|| self.unknown(question))
    }

    fn relate(&self, question: &Question, allocation: &Allocation) -> Owner {
        let (address, lead) = (question.address, question.lead_to(allocation));
        let (relation, distance, word) = match address.checked_sub(allocation.address) {
            None => (Relation::Before, gap(allocation, address), "before"),
            Some(offset) if offset >= allocation.size => {
                (Relation::After, offset - allocation.size, "after")
            }
            Some(offset) if allocation.freed.is_some() => (Relation::Freed, offset, "into"),
            Some(offset) => (Relation::Inside, offset, "into"),
        };
        let kind = match (&allocation.freed, allocation.is_internal) {
            (Some(_), _) => "a freed allocation",
            (None, true) => "the runtime's own allocation",
            (None, false) => "an allocation",
        };
        let mut summary = format!(
            "{} {word} {kind} of {}",
            Bytes(distance),
            Bytes(allocation.size)
        );
        if let Some((name, _)) = lead {
            summary += &format!(", which is argument `{name}`");
        }
        if gap(allocation, address) > allocation.size.max(NEAR) {
            summary = format!("in no allocation: it is {summary}");
        }
        let launched = question.launch.and_then(|launch| launch.clock);
        if allocation
            .freed
            .as_ref()
            .zip(launched)
            .is_some_and(|(freed, launched)| freed.clock > launched)
        {
            summary += "; it was freed after the launch";
        }
        let info = self.allocation_info(allocation);
        Owner {
            pool: self.pool(&info),
            allocation: Some(info),
            ..question.answer(relation, Some(distance), lead, summary)
        }
    }

    fn pool(&self, allocation: &AllocationInfo) -> Option<&'static str> {
        let places = allocation.allocated.frames.iter().map(|frame| &frame.place);
        let names = places
            .flat_map(|place| [&place.function, &place.object])
            .flatten();
        let has = |part: &str| names.clone().any(|name| name.contains(part));
        if (has("HIPCachingAllocator") || has("CUDACachingAllocator") || has("/libc10_hip.so"))
            && !self.facts.is_torch_uncached
        {
            Some(
                "the allocation is a block of PyTorch's caching allocator, and may hold many tensors; \
                 PYTORCH_NO_HIP_MEMORY_CACHING=1 and PYTORCH_NO_CUDA_MEMORY_CACHING=1 turn the pool off",
            )
        } else if has("SingleDeviceMemoryPool") {
            Some(
                "the allocation is a block of CuPy's memory pool, and may hold many arrays; \
                 cupy.cuda.set_allocator(None) turns the pool off",
            )
        } else if has("BFCAllocator") {
            Some(
                "the allocation is a block of XLA's pool, and may hold many arrays; \
                 in JAX, XLA_PYTHON_CLIENT_ALLOCATOR=platform turns the pool off",
            )
        } else {
            None
        }
    }

    fn variable(&self, question: &Question) -> Option<Owner> {
        let loaded = self.inspector.process.catalog().find(question.address)?;
        let address = loaded.bias.unload(question.address);
        let variable = loaded
            .object
            .variables()
            .iter()
            .find(|it| it.range.contains(&address))?;
        let (offset, size) = (
            address.0 - variable.range.start.0,
            variable.range.end.0 - variable.range.start.0,
        );
        let name = demangled(&variable.name);
        let summary = format!(
            "{} into the device variable `{name}` of {}",
            Bytes(offset),
            Bytes(size)
        );
        Some(question.answer(Relation::Variable, Some(offset), None, summary))
    }

    fn host_memory(&self, question: &Question) -> Option<Owner> {
        let code = self.code.borrow();
        let map = code.map_at(question.address)?;
        // A GPU's own memory is shared with its driver, or has no access for the host.
        (map.permissions.starts_with('r')
            && map.permissions.ends_with('p')
            && !map.name().starts_with("/dev/"))
        .then_some(())?;
        let lead = question.lead(|it| {
            map.range.contains(&it.address.0) && it.allocation.as_ref().is_none_or(|it| it.is_freed)
        });
        let mut summary = match &*map.name() {
            "" => "host memory".to_owned(),
            name => format!("host memory, in {name}"),
        };
        if let Some((name, _)) = lead {
            summary += &format!(", where argument `{name}` points");
        }
        Some(question.answer(Relation::Host, None, lead, summary))
    }

    fn unknown(&self, question: &Question) -> Owner {
        let mut summary = match self.is_present() {
            true => "in no allocation".to_owned(),
            false => "not known to be in an allocation".to_owned(),
        };
        let lead = question.lead(|it| it.address.0.abs_diff(question.address) < 64 * NEAR);
        let distance = lead.map(|(_, it)| it.address.0.abs_diff(question.address));
        if let Some(((name, pointer), distance)) = lead.zip(distance) {
            let side = if pointer.address.0 > question.address {
                "before"
            } else {
                "after"
            };
            summary += &format!(
                ", and {} {side} where argument `{name}` points",
                Bytes(distance)
            );
        }
        question.answer(Relation::Unknown, distance, lead, summary)
    }
}

fn null(question: &Question) -> Option<Owner> {
    let (address, lead) = (question.address, question.lead(|it| it.address.0 == 0));
    (address
        < if lead.is_some() {
            NULL_ARGUMENT_REACH
        } else {
            NULL_REACH
        })
    .then(|| {
        let nulls = question.leads.iter().filter(|(_, it)| it.address.0 == 0);
        let names = Vec::from_iter(nulls.map(|(name, _)| format!("`{name}`")));
        let (lead, remark) = match &names[..] {
            [] => (None, String::new()),
            [name] => (lead, format!("; argument {name} is null")),
            _ => (None, format!("; arguments {} are null", names.join(", "))),
        };
        let summary = format!("a null pointer plus {}{remark}", Bytes(address));
        question.answer(Relation::Null, Some(address), lead, summary)
    })
}
