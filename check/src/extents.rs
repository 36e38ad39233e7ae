//! Overruns from one variable into the next, where every byte is valid.
//!
//! Machine code does not say which variable an address is meant for. But an instruction that,
//! between two barriers, covers one up to its edge and then a little of the next has overrun it.

use std::ops::Range;

use foldhash::HashMap;

use crate::finding::Findings;
use crate::{Finding, Kind, Place, Space, Touch};

/// It must have covered so many times as much of its own variable as of the next.
const MAJORITY: u64 = 4;

/// What one instruction has touched of one variable, or of a gap between two.
pub struct Visit {
    pub variable: Range<u64>,
    pub is_gap: bool,
    pub extent: Range<u64>,
    /// The first access.
    pub place: Place,
    pub touch: Touch,
}

/// By the instruction's site.
#[derive(Default)]
pub struct Extents(HashMap<u64, Vec<Visit>>);

impl Extents {
    pub fn note(&mut self, site: u64, visit: Visit) {
        let visits = self.0.entry(site).or_default();
        let is_same = |it: &&mut Visit| {
            (&it.variable, it.touch.space) == (&visit.variable, visit.touch.space)
        };
        if let Some(Visit { extent, .. }) = visits.iter_mut().find(is_same) {
            *extent = extent.start.min(visit.extent.start)..extent.end.max(visit.extent.end);
        } else if visits.len() < 3 {
            visits.push(visit);
        }
    }

    /// Judges all visits since the last call.
    pub fn judge(&mut self, found: &mut Findings) {
        for visits in self.0.values_mut() {
            if let [first, second] = &visits[..] {
                [(first, second), (second, first)]
                    .into_iter()
                    .filter_map(|(own, next)| overrun(own, next))
                    .for_each(|finding| found.add(finding));
            }
            visits.clear();
        }
    }
}

fn overrun(own: &Visit, next: &Visit) -> Option<Finding> {
    let size = |it: &Visit| it.extent.end - it.extent.start;
    let is_after = own.extent.end == own.variable.end && next.extent.start == own.variable.end;
    let is_before = own.extent.start == own.variable.start && next.extent.end == own.variable.start;
    let kind = match own.touch.space {
        Space::Lds => Kind::LdsOverrun,
        Space::Global | Space::Private => Kind::VariableOverrun,
    };
    (!own.is_gap && (is_after || is_before) && size(own) >= MAJORITY * size(next)).then(|| {
        Finding {
            variable: Some(own.variable.start),
            ..Finding::new(kind, next.place, Some(next.touch))
        }
    })
}
