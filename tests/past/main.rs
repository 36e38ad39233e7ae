//! Replay: exact faults, going backward, calls in a wave, and the histories of variables.

mod backward;
mod calls;
mod faults;
mod truth;

use wavestub_harness::{Client, Launch, Sample, Session};

fn past() -> Sample {
    Sample::new("past.hip")
}

fn debug(client: Client, sample: &Sample, flags: &[&str], args: &[&str]) -> Session {
    Launch::new(sample.build())
        .flags(flags)
        .args(args)
        .debug(client)
}

/// A session in work-item 5 of the first workgroup, at a line. No breakpoint is left.
fn at_line(client: Client, sample: &Sample, args: &[&str], marker: &str) -> Session {
    let mut session = debug(client, sample, &[], args);
    stop_at(&mut session, sample, marker);
    session
}

fn stop_at(session: &mut Session, sample: &Sample, marker: &str) {
    let place = sample.at(marker);
    session.monitor(&format!(
        "break {place} if threadIdx.x == 5 && blockIdx.x == 0"
    ));
    session.resume();
    session.monitor("delete");
}

fn back(session: &mut Session) -> String {
    session.either("reverse-continue", "process continue --reverse")
}

fn forth(session: &mut Session) -> String {
    session.either("continue", "process continue --forward")
}

#[track_caller]
fn assert_at(session: &mut Session, marker: &str) {
    assert_eq!(session.frame().place(), past().at(marker));
}
