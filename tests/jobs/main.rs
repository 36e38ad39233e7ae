//! Real jobs under `wavestub run`, `check` and `snapshot`: trees, Python, allocations, launches and hangs.

mod check;
mod hangs;
mod memory;
mod python;
mod tree;

use std::ffi::OsStr;
use std::process::Command;

use serde_json::Value;
use wavestub_harness::{Node, Sample, binary, captures};

fn owners() -> Sample {
    Sample::new("owners.hip").flags(["-O2", "-pthread"])
}

/// `wavestub run FLAGS -- PROGRAM`.
fn batch(flags: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = Node::default().command(binary("wavestub"));
    command.arg("run").args(flags).arg("--").arg(program);
    command
}

fn reports_in(text: &str) -> Vec<Value> {
    let lines = captures(text, r"^\{.*").into_iter();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Each frame that has a line, as `function FILE:LINE`.
fn places(frames: &Value) -> Vec<String> {
    let place = |frame: &Value| {
        let file = frame["file"].as_str()?.rsplit('/').next()?;
        Some(format!(
            "{} {file}:{}",
            frame["function"].as_str()?,
            frame["line"]
        ))
    };
    frames
        .as_array()
        .unwrap()
        .iter()
        .filter_map(place)
        .collect()
}
