//! The past that a replay gives, against what the wave really held as it was stepped.

use serde_json::Value;
use wavestub_harness::{Client, Launch, Node, Session, assert_matches, gpu, long};

use crate::{past, stop_at};

/// What a replay has where nothing has been written.
const UNWRITTEN: &str = "baadf00d";

/// The pc, the registers and some variables of the focus lane, by name.
fn state(session: &mut Session) -> Vec<(String, String)> {
    let json = |session: &mut Session, command: &str| -> Value {
        serde_json::from_str(assert_matches(
            &session.monitor(&format!("{command} --json")),
            r"^\{.*",
        ))
        .unwrap()
    };
    let registers = json(session, "info registers")["registers"]
        .as_object()
        .unwrap()
        .clone();
    let is_programs = |name: &str| {
        name.trim_start_matches(['s', 'v', 'a'])
            .parse::<u32>()
            .is_ok()
            || ["exec", "vcc", "wave_pc"].contains(&name)
    };
    let registers = registers.into_iter().filter(|(name, _)| is_programs(name));
    let mut all = Vec::from_iter(registers.map(|(name, value)| (name, value.to_string())));
    for name in ["total", "mirror", "tile[5]", "out[5]"] {
        all.push((
            name.into(),
            json(session, &format!("print {name}"))["value"].to_string(),
        ));
    }
    all
}

/// With hazards on, wavesim differs from the replay in its order of waves and in its dirt.
fn compare(target: &str, level: &str, steps: usize) {
    let sample = past().targets([target]).flags([level]);
    let mut session = Launch::new(sample.build())
        .on(Node::with(target))
        .args(["walk", "2"])
        .debug(Client::Gdb);
    stop_at(&mut session, &sample, "into the tile");
    session.monitor("set follow-lane off");
    let mut real = Vec::new();
    // A wave that has stored its last result may give up its registers.
    while real.len() < steps && session.frame().place() != sample.at("the last line") {
        real.push(state(&mut session));
        session.stepi();
    }
    let mut known = 0;
    for (step, real) in real.iter().enumerate().rev() {
        assert!(
            !session.command("reverse-stepi").contains("history"),
            "{target} {level}"
        );
        for ((name, value), (_, true_value)) in state(&mut session).into_iter().zip(real) {
            if !value.contains(UNWRITTEN) && value != "null" {
                assert_eq!(
                    &value, true_value,
                    "{name} at step {step} on {target} {level}"
                );
                known += 1;
            }
        }
    }
    assert!(
        real.len() >= 15 && known > 10 * real.len(),
        "{} steps, {known} values",
        real.len()
    );
}

#[test]
fn every_value_on_the_way_back_is_the_one_that_was_there() {
    let families = [
        "gfx906", "gfx908", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1100", "gfx1201",
    ];
    let own = gpu();
    let targets = if own == "gfx90a" {
        families.to_vec()
    } else {
        vec![&own[..]]
    };
    for target in targets {
        compare(target, "-O3", 100);
        compare(target, "-O0", if long() { 1000 } else { 60 });
    }
}
