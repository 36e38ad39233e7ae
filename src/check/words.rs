//! A finding in words.

use wavestub_isa::Access;

use super::{Finding, Kind, Space, Tools, Touch};
use crate::symbols::{Catalog, ElfAddress, lds};

/// The name of one tool.
pub fn tool_name(tool: Tools) -> String {
    String::from_iter(tool.iter_names().map(|(name, _)| name.to_lowercase()))
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Read | Access::Execute => "read",
        Access::Write => "write",
        Access::Atomic => "atomic update",
    }
}

/// Where an access is, beside the variable that it is in or was meant for.
fn variable(catalog: &Catalog, entry: u64, finding: &Finding, touch: &Touch) -> Option<String> {
    let loaded = catalog.find(entry)?;
    let object = &loaded.object;
    let all = match touch.space {
        Space::Lds => lds::variables(object, loaded.function_at(entry)?),
        Space::Global if finding.kind == Kind::VariableOverrun => {
            let load = |address: ElfAddress| loaded.bias.load(address);
            let own = object.variables().iter().filter(|it| !it.range.is_empty());
            Vec::from_iter(
                own.map(|it| (load(it.range.start)..load(it.range.end), it.display_name())),
            )
        }
        Space::Global | Space::Private => return None,
    };
    let address = touch.address;
    let (range, name) = all
        .iter()
        .rfind(|(it, _)| it.start <= finding.variable.unwrap_or(address))?;
    let is_overrun = matches!(finding.kind, Kind::LdsOverrun | Kind::VariableOverrun);
    let (distance, side) = match address {
        _ if address < range.start => (range.start - address, "before"),
        _ if address < range.end => (address - range.start, "into"),
        _ if is_overrun
            && (finding.variable.is_some() || address - range.end <= range.end - range.start) =>
        {
            (address - range.end, "after")
        }
        _ => return None,
    };
    Some(format!(
        ", {distance} bytes {side} `{name}` of {} bytes",
        range.end - range.start
    ))
}

/// What a finding in the kernel with this entry is, and what happens at its other place.
pub fn describe(catalog: &Catalog, entry: u64, finding: &Finding) -> (String, String) {
    let access = finding.touch.map_or(String::new(), |touch| {
        let space = match touch.space {
            Space::Global => "",
            Space::Lds => "LDS offset ",
            Space::Private => "private offset ",
        };
        let variable = variable(catalog, entry, finding, &touch).unwrap_or_default();
        format!(
            "{}-byte {} at {space}{:#x}{variable}",
            touch.bytes,
            verb(touch.access),
            touch.address
        )
    });
    let earlier = verb(finding.other_access.unwrap_or(Access::Write));
    let rival = match finding
        .other
        .is_some_and(|it| it.workgroup != finding.place.workgroup)
    {
        true => "workgroup",
        false => "wave",
    };
    let what = match finding.kind {
        Kind::OutOfBounds => format!("{access}, outside the bytes that were allocated"),
        Kind::UseAfterFree => format!("{access}, in memory that has been freed"),
        Kind::HostPointer => format!("{access}, in host memory that the GPU cannot reach"),
        Kind::LdsOverrun if finding.variable.is_none() => {
            format!("{access}, beyond the workgroup's LDS")
        }
        Kind::VariableOverrun | Kind::LdsOverrun | Kind::Leak => access,
        Kind::StackOverrun => format!("{access}, beyond the work-item's private memory"),
        Kind::MisalignedAtomic => format!("{access}, which is not aligned to its size"),
        Kind::Race => format!("{access}, with no order after another {rival}'s {earlier}"),
        Kind::SameValueRace => format!(
            "{access}, with no order after another {rival}'s {earlier}, though the value is the same"
        ),
        Kind::Uninitialised => format!("{access}, which nothing has written"),
        Kind::BarrierMismatch => "the waves of a workgroup meet at different barriers".into(),
        Kind::DivergentBarrier => {
            "a work-item passes over a barrier that others of its wave wait at".into()
        }
        Kind::Deadlock if access.is_empty() => "a wave loops for ever".into(),
        Kind::Deadlock => {
            format!("a wave repeats a {access} for ever, since nothing that can run will change it")
        }
        Kind::MissingWait => {
            let subject = finding
                .register
                .map_or(access, |it| format!("use of {}", it.name()));
            format!("{subject} before its load has been waited for")
        }
        Kind::NotFinite => {
            "an instruction makes a NaN or an infinity that reaches global memory".into()
        }
    };
    let other = match finding.kind {
        Kind::Race | Kind::SameValueRace => format!("the other {earlier}"),
        Kind::BarrierMismatch => "the other barrier".into(),
        Kind::DivergentBarrier => "it joins them again".into(),
        Kind::MissingWait => "the load".into(),
        Kind::NotFinite => "the store".into(),
        _ => "the value is used".into(),
    };
    (what, other)
}
