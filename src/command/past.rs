//! `monitor whose`, `info allocations` and `info launch`.

use serde_json::json;

use super::table::{or_dash, table};
use super::{Context, Outcome, Reply};
use crate::inspect::{AllocationInfo, DeedInfo, Origin, Tracking};
use crate::report::{LaunchText, OwnerText};

/// The most rows of allocations; JSON has them all.
const MOST_ROWS: usize = 1000;

impl Context<'_> {
    pub(super) fn whose(&self, text: &str) -> Outcome {
        let tracking = self.inspector().tracking();
        let wave = self.wave().ok();
        let launch = wave.and_then(|wave| tracking.launch_of(wave));
        let owner = match text {
            "" => (wave.and_then(|wave| wave.stop()?.bad_access()))
                .and_then(|access| tracking.owner_of_access(&access, launch.as_ref()))
                .ok_or("give an address: the wave in focus has not faulted at a known one in global memory")?,
            _ => tracking.owner(self.address(text)?, launch.as_ref()),
        };
        Ok(self.with_gap(
            &tracking,
            json!({"memory": owner}),
            OwnerText(&owner, false).to_string(),
        ))
    }

    /// A number, or any expression that gives a pointer.
    fn address(&self, text: &str) -> Outcome<u64> {
        let number = |text: &str| match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        if let Some(address) = number(text) {
            return Ok(address);
        }
        let value = self.value_of(text, 0)?;
        Ok(number(&value.to_string())
            .ok_or(format!("{value} is not an address in global memory"))?)
    }

    pub(super) fn launch(&self) -> Outcome {
        let tracking = self.inspector().tracking();
        let launch = tracking.launch_of(self.wave()?);
        let launch =
            launch.ok_or("the wave started before the attach, and its dispatch is not known")?;
        Ok(self.with_gap(
            &tracking,
            json!({"launch": launch}),
            LaunchText(&launch, false).to_string(),
        ))
    }

    pub(super) fn allocations(&self, all: bool) -> Outcome {
        let tracking = self.inspector().tracking();
        if let Some(why) = tracking.gap().filter(|_| !tracking.is_present()) {
            return Err(why.into());
        }
        let allocations = tracking.allocations(all);
        let row = |it: &AllocationInfo| {
            let freed = it.freed.as_ref().map(caller);
            [
                it.address.to_string(),
                it.size.to_string(),
                it.allocated.call.clone(),
                caller(&it.allocated),
                or_dash(freed),
            ]
        };
        let skipped = allocations.len().saturating_sub(MOST_ROWS);
        let headings = ["Address", "Bytes", "Call", "Allocated in", "Freed in"];
        let mut text = table(
            "allocations",
            headings,
            allocations[skipped..].iter().map(row),
        );
        if skipped > 0 {
            text += &format!("and {skipped} older ones, which --json lists\n");
        }
        let json = if self.json {
            json!({"allocations": allocations})
        } else {
            json!({})
        };
        Ok(self.with_gap(&tracking, json, text))
    }

    fn with_gap(&self, tracking: &Tracking, mut json: serde_json::Value, text: String) -> Reply {
        let gap = tracking.gap();
        json["missing"] = json!(gap.as_slice());
        match self.json {
            true => Reply::Json(json),
            false => Reply::Text(
                text + &gap
                    .map(|gap| format!("missing: {gap}\n"))
                    .unwrap_or_default(),
            ),
        }
    }
}

/// The innermost frame of the user's own code, or else of any library above the runtime.
fn caller(deed: &DeedInfo) -> String {
    let frames = || deed.frames.iter().filter(|it| !it.place.is_in_headers());
    let own = frames().find(|it| matches!(it.origin, Origin::Program | Origin::Python));
    or_dash(
        own.or(frames().find(|it| it.origin == Origin::Library))
            .map(|frame| {
                let function = frame.place.function.as_deref().unwrap_or("??");
                match (&frame.place.file, frame.place.line) {
                    (Some(file), Some(line)) => format!("{function} at {file}:{line}"),
                    _ => function.to_owned(),
                }
            }),
    )
}
