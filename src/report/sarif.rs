//! A check's findings in SARIF 2.1.0, which code hosts show beside the source.

use std::collections::BTreeSet;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{FindingReport, Summary};
use crate::inspect::{Frame, Origin};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// A path below the working folder is given from there, as CI has its checkout.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = Path::new(file)
        .strip_prefix(here)
        .unwrap_or(Path::new(file));
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!(
        "{scheme}{}",
        utf8_percent_encode(&path.to_string_lossy(), ESCAPED)
    )
}

fn location(frame: &Frame) -> Value {
    let place = &frame.place;
    let mut location = json!({});
    if let Some(function) = &place.function {
        location["logicalLocations"] =
            json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }
    if let (Some(file), Some(line)) = (&place.file, place.line) {
        location["physicalLocation"] =
            json!({"artifactLocation": {"uri": uri(file)}, "region": {"startLine": line}});
    }
    location
}

/// The innermost frame that is the user's own.
fn own_location(frames: &[Frame]) -> Option<Value> {
    let is_own = |it: &&Frame| {
        it.place.line.is_some()
            && !it.place.is_in_headers()
            && !matches!(it.origin, Origin::Runtime | Origin::System)
    };
    frames.iter().find(is_own).or(frames.first()).map(location)
}

pub fn sarif(reports: &[FindingReport], summary: &Summary) -> String {
    let findings = || reports.iter().map(|it| &it.finding);
    let results = findings().map(|finding| {
        let frames = &finding.place.frames;
        let other = finding.other.as_ref().and_then(|other| {
            let mut location = own_location(&other.place.frames)?;
            location["message"] = json!({"text": other.role});
            Some(location)
        });
        json!({
            "ruleId": finding.kind,
            "level": if finding.is_warning { "warning" } else { "error" },
            // Braces and brackets would be placeholders and links.
            "message": {"text": finding.summary.replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]")},
            "locations": Vec::from_iter(own_location(frames)),
            "relatedLocations": Vec::from_iter(other),
            "stacks": [{"frames": Vec::from_iter(frames.iter().map(|it| json!({"location": location(it)})))}],
            "occurrenceCount": summary.count_of(finding.number),
        })
    });
    let rules = BTreeSet::from_iter(findings().map(|it| (it.kind, &it.tool))).into_iter();
    let rules = rules.map(
        |(kind, tool)| json!({"id": kind, "shortDescription": {"text": format!("{tool}: {kind}")}}),
    );
    let driver = json!({"name": "wavestub", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules)});
    let run = json!({"tool": {"driver": driver}, "results": Vec::from_iter(results), "properties": {"summary": summary}});
    format!("{:#}\n", json!({"version": "2.1.0", "runs": [run]}))
}
