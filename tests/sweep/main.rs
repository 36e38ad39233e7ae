//! Steps a kernel through every instruction in a real client, and at each one holds the backtrace
//! and every variable of every frame against what is known without the debugger.
//!
//! The calls come from LLVM's disassembly and the pcs that the wave passes; the values from `model`.

mod listing;
mod model;

use std::collections::BTreeMap;

use listing::{Listing, Place};
use model::{Call, Values};
use wavestub_harness::{
    Client, Frame, Launch, Node, Sample, Session, assert_contains, assert_matches, capture,
    captures, gpu, long, rocm,
};

const SOURCE: &str = include_str!("../kernels/sweep.hip");
const UPSTREAM: &str = "scripts/hipcc";
const AMD: &str = "scripts/hipcc-amd";
const AMD_10: &str = "scripts/hipcc-amd-10";
const CALL_BYTES: u64 = 4;
const PAGE: u64 = 4096;

#[derive(Default)]
struct Tally {
    instructions: usize,
    right: usize,
    unavailable: usize,
    /// Of those, how many have an earlier value in `monitor history`.
    in_history: usize,
    /// One example of each kind of fault, and how often it came.
    wrong: BTreeMap<String, (String, usize)>,
}

impl Tally {
    fn fault(&mut self, kind: String, example: String) {
        self.wrong.entry(kind).or_insert((example, 0)).1 += 1;
    }

    /// Counts a variable's scalars, and says whether those that are shown can be right.
    fn count(&mut self, text: &str, values: &Values) -> bool {
        let parse = |token: &str| match token.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|n| n as f64),
            None => token.parse().ok(),
        };
        let tokens = captures(text, r"(?:= |\{|, )(<[^>]*>|-?\d[\w.+-]*)");
        let shown: Vec<Option<f64>> = tokens.into_iter().map(parse).collect();
        let known = shown.iter().flatten().count();
        self.right += known;
        self.unavailable += values[0].len().saturating_sub(known);
        let fits = |value: &Vec<f64>| {
            let agree = |(shown, value): (&Option<f64>, &f64)| shown.is_none_or(|s| s == *value);
            shown.len() == value.len() && shown.iter().zip(value).all(agree)
        };
        known == 0 || values.iter().any(fits)
    }
}

/// How many scalars the last value in a variable's history has. Every value there must be right.
fn recall(session: &mut Session, name: &str, values: &Values) -> Result<usize, String> {
    let history = session.monitor(&format!("history {name}"));
    let mut last = 0;
    for value in captures(&history, r"^(\S.*?)  +(?:-|/\S+:\d+)$") {
        let mut own = Tally::default();
        own.count(&format!("= {value}"), values)
            .then_some(())
            .ok_or(&history)?;
        last = own.right;
    }
    if history.contains("error") {
        Err(history)
    } else {
        Ok(last)
    }
}

/// The line of a local variable's declaration; none for a parameter.
fn declaration(name: &str) -> Option<u32> {
    let declares =
        |line: &str| capture(line, &format!(r"^ +(?:for \()?\w+ {name}(?:\[\d\])? =")).is_some();
    (1..)
        .zip(SOURCE.lines())
        .find(|(_, line)| line.contains(name) && declares(line))
        .map(|(number, _)| number)
}

/// The name and the text of each variable of each of so many frames.
fn variables(session: &mut Session, frames: usize) -> Vec<Vec<(String, String)>> {
    let commands = (0..frames).rev().map(|depth| match session.client {
        Client::Gdb => format!("frame {depth}\necho <variables>\\n\ninfo args\ninfo locals\necho <end>\\n"),
        Client::Lldb => format!(
            "frame select {depth}\nscript print('<variables>', flush=True)\nframe variable\nscript print('<end>', flush=True)"
        ),
    });
    let answer = session.command(&commands.collect::<Vec<_>>().join("\n"));
    let frame = |text: &str| {
        let entries = captures(
            text.split("<end>").next().unwrap(),
            r"^[\w(].* = .*(?:\n[ }].*)*",
        );
        let named = |entry: &str| {
            (
                capture(entry, r"(\w+) = ").unwrap().to_owned(),
                entry.to_owned(),
            )
        };
        entries.into_iter().map(named).collect()
    };
    answer.split("<variables>").skip(1).map(frame).collect()
}

/// Checks one stop. `expected` is outermost first, and its last `inlined` places are inlined ones.
fn check(
    session: &mut Session,
    expected: &[Place],
    inlined: usize,
    kernel: &Call,
    optimised: bool,
    tally: &mut Tally,
    here: &str,
) {
    let mut frames: Vec<Frame> = session.backtrace();
    frames.reverse();
    // At an inlined function's first instruction, clients stay in its caller.
    let complete = (expected.len() - inlined..=expected.len()).contains(&frames.len());
    let agrees = frames
        .iter()
        .zip(expected)
        .enumerate()
        .all(|(depth, (frame, place))| {
            let is_caller = depth + 1 + inlined < expected.len();
            frame.function == place.function
                && (!is_caller || place.line == 0 || frame.line == place.line)
        });
    if !complete || !agrees {
        let kind = format!("backtrace in {}", expected[expected.len() - 1].function);
        return tally.fault(kind, format!("{here}: {frames:#?} is not {expected:?}"));
    }
    // A lane has no variables in a call that only other lanes make.
    let calls = std::iter::successors(Some(kernel), |call| call.callee.as_deref());
    let calls = calls
        .zip(expected)
        .take_while(|(call, place)| call.function == place.function);
    let all = variables(session, frames.len());
    for (depth, ((call, place), shown)) in calls.zip(&all).enumerate() {
        for (name, text) in shown {
            let is_hidden = all[depth + 1..]
                .iter()
                .flatten()
                .any(|(inner, _)| inner == name);
            let values = call.variables.get(name.as_str());
            if let Some(values) =
                values.filter(|_| optimised && !is_hidden && text.ends_with("= <optimized out>"))
            {
                match recall(session, name, values) {
                    Ok(count) => tally.in_history += count,
                    Err(history) => tally.fault(
                        format!("history of {name}"),
                        format!("{here}: {history}, not {values:?}"),
                    ),
                }
            }
            // As on the host, an unoptimised local holds junk until its declaration has run.
            let is_set = optimised || declaration(name).is_none_or(|line| place.line > line);
            if let Some(values) = call.variables.get(name.as_str()).filter(|_| is_set)
                && !tally.count(text, values)
            {
                let kind = format!("{name} in {}", call.function);
                tally.fault(
                    kind,
                    format!("{here}, line {}: {text}, not {values:?}", place.line),
                );
            }
        }
    }
}

fn sweep(client: Client, compiler: &str, level: &str, target: &str) {
    let sample = Sample::new("sweep.hip").compiler(compiler);
    let program = sample.targets([target]).flags([level]).build();
    let listing = Listing::of(&program);
    let mut session = Launch::new(program).on(Node::with(target)).debug(client);
    session.monitor("set follow-lane off");
    // lldb would also stop at the next line of inlined host code.
    session.either("echo", "settings set target.move-to-nearest-code false");
    session.run_to(&Sample::new("sweep.hip").at("s_nop 0"));
    let bias = (session.pc() - listing.symbols["warm_up"]) / PAGE * PAGE;
    session.run_to(&format!("*{:#x}", bias + listing.symbols["sweep"]));
    let out = session.daemon.process.stdout.wait_for(r"out 0x(\w+)");
    let out = i64::from_str_radix(&out, 16).unwrap();

    let mut tally = Tally::default();
    let mut calls: Vec<u64> = Vec::new();
    loop {
        let address = session.pc() - bias;
        calls.pop_if(|call| *call + CALL_BYTES == address);
        let stack = calls.iter().chain([&address]);
        let expected: Vec<_> = stack
            .flat_map(|at| listing.places[at].iter().rev().cloned())
            .collect();
        // The focus goes round all lanes, active or not.
        let lane = tally.instructions as i64 * 7 % model::LANES;
        session.focus_lane(lane as u32);
        let (inlined, kernel) = (listing.places[&address].len() - 1, model::sweep(lane, out));
        let here = format!("{address:#x}, lane {lane}");
        check(
            &mut session,
            &expected,
            inlined,
            &kernel,
            level != "-O0",
            &mut tally,
            &here,
        );
        tally.instructions += 1;
        if listing.ends.contains(&address) {
            break;
        }
        // A client may take a step to enter an inlined function without moving.
        session.stepi();
        if session.pc() - bias == address {
            session.stepi();
        }
        calls.extend(listing.calls.contains(&address).then_some(address));
    }
    let total: i64 = (0..model::LANES)
        .map(|lane| model::sweep(lane, out).result)
        .sum();
    assert_contains(&session.run_to_exit(0), &format!("total {total}\n"));
    drop(session);

    let Tally {
        instructions,
        right,
        unavailable,
        in_history,
        wrong,
    } = tally;
    let share = 100.0 * right as f64 / (right + unavailable) as f64;
    println!(
        "sweep {target} {compiler} {level} {client:?}: {instructions} instructions, {} values, {share:.0}% right, {:.0}% unavailable, {:.0}% known with history",
        right + unavailable,
        100.0 - share,
        100.0 * (right + in_history) as f64 / (right + unavailable) as f64
    );
    let faults = wrong
        .iter()
        .map(|(kind, (example, count))| format!("{kind}, {count} times; first at {example}"));
    assert!(
        wrong.is_empty(),
        "{}",
        faults.collect::<Vec<_>>().join("\n")
    );
    let published = published_share(compiler, level);
    if (client, target, rocm().as_str()) == (Client::Gdb, "gfx90a", "6.3.3") {
        assert_eq!(
            share.round(),
            published,
            "docs/source-level.md has another share"
        );
    }
    // Other targets and headers give other code, and lldb shows fewer parts of structs.
    assert!(share > published * 0.75, "too little is available");
}

/// The percentage of right values that the manual gives.
fn published_share(compiler: &str, level: &str) -> f64 {
    let name = match compiler {
        UPSTREAM => "Upstream clang",
        AMD => "AMD's back end",
        _ => "ROCm 10's back end",
    };
    let row = format!(r"^\| {name} \| {level} \|.*?(\d+)%");
    assert_matches(include_str!("../../docs/source-level.md"), &row)
        .parse()
        .unwrap()
}

/// gdb on the default target; in a long run, both clients and one target of each family.
fn sweeps(compiler: &str, level: &str) {
    sweep(Client::Gdb, compiler, level, &gpu());
    if long() {
        sweep(Client::Lldb, compiler, level, &gpu());
        for target in [
            "gfx906", "gfx908", "gfx942", "gfx1030", "gfx1100", "gfx1201",
        ] {
            sweep(Client::Gdb, compiler, level, target);
        }
    }
}

#[test]
fn nothing_is_wrong_in_upstream_code() {
    sweeps(UPSTREAM, "-O0");
}

#[test]
fn nothing_is_wrong_in_optimised_upstream_code() {
    sweeps(UPSTREAM, "-O2");
}

#[test]
fn nothing_is_wrong_in_amd_code() {
    sweeps(AMD, "-O0");
}

#[test]
fn nothing_is_wrong_in_optimised_amd_code() {
    sweeps(AMD, "-O2");
}

#[test]
fn nothing_is_wrong_in_rocm_10s_code() {
    sweeps(AMD_10, "-O0");
}

#[test]
fn nothing_is_wrong_in_rocm_10s_optimised_code() {
    sweeps(AMD_10, "-O2");
}

#[test]
fn lldb_shows_nothing_wrong_in_optimised_code() {
    sweep(Client::Lldb, UPSTREAM, "-O2", &gpu());
}
