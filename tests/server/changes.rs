//! Breakpoints and settings that change between stops, and that outlast a program or a client.

use wavestub_harness::{
    Client, Daemon, Launch, Node, Reason, Sample, Session, assert_contains, assert_matches, binary,
    scenarios,
};

use crate::{extended, family};

fn grid() -> Sample {
    Sample::new("grid.hip")
}

/// 1,024 work-items, which are all on the GPU at once.
fn bump() -> Launch {
    Launch::new(grid().build()).args(["bump", "8"])
}

/// gdb with `grid.hip` as its program, and a daemon that has started it and can start it again.
fn rerunnable() -> Session {
    let mut session = extended(bump().flags(["--multi"]).start());
    let program = grid().build();
    session.command(&format!(
        "file {0}\nset remote exec-file {0}\nset args bump 8",
        program.display()
    ));
    session
}

/// Changes each setting, and gives what `monitor show` then says.
fn change_every_setting(session: &mut Session) -> String {
    let before = session.monitor("show");
    for setting in [
        "precise-memory on",
        "arithmetic-traps overflow",
        "follow-lane off",
        "step-alone off",
        "max-waves 7",
        "list-filter state paused",
        "kernel-events on",
        "hip-errors print",
        "hold-new-waves on",
    ] {
        session.monitor(&format!("set {setting}"));
    }
    let after = session.monitor("show");
    assert_eq!(
        before
            .lines()
            .zip(after.lines())
            .filter(|(old, new)| old != new)
            .count(),
        9
    );
    after
}

scenarios! {
    fn a_new_monitor_breakpoint_judges_the_waves_that_have_hit_the_old_one(client) {
        let (mut session, place) = (bump().debug(client), grid().at("cells[i] += 1"));
        session.monitor(&format!("break {place}"));
        session.resume();
        session.monitor("delete");
        session.monitor(&format!("break {place} if i == 700"));
        assert_contains(&session.resume().text, "monitor breakpoint 2 hit");
        assert_eq!(session.integer("i"), 700);
    }

    fn a_breakpoint_on_a_kernels_last_line_hits_in_optimised_code(client) {
        let sample = Sample::new("ending.hip").flags(["-O3"]);
        let mut session = Session::start(client, &sample);
        session.monitor(&format!("break {}", sample.at("the end")));
        assert_contains(&session.resume().text, "monitor breakpoint 1 hit");
        assert_eq!(session.run_to_exit(0), "sum 19900\n");
    }

    fn settings_outlast_an_exec(client) {
        let launch = Launch::new(family().build()).on(Node::with("gfx90a"));
        let mut session = launch.args(["exec".into(), family().build(), "leaf".into()]).debug(client);
        let shown = change_every_setting(&mut session);
        session.break_at("in_both");
        while session.resume().text.matches("in_both").count() == 0 {}
        assert_eq!(session.monitor("show"), shown);
    }

    fn an_arithmetic_trap_ends_with_the_client_that_asked_for_it(client) {
        let launch = Launch::new(Sample::new("faults.hip").build()).args(["nan"]);
        for has_stopped in [false, true] {
            let mut session = launch.clone().flags(["--on-lost-client", "run"]).debug(client);
            session.monitor("set arithmetic-traps invalid");
            if has_stopped {
                session.resume().assert_signal("SIGFPE");
            }
            session.lose_client().process.stdout.wait_for("(finished)");
        }
    }

    fn a_queues_error_waits_for_the_next_client_and_then_reaches_the_runtime(client) {
        let program = Sample::new("queue_faults.cpp").flags(["-lhsa-runtime64"]).build();
        let launch = Launch::new(&program).args(["lds"]).flags(["--on-lost-client", "run"]);
        let daemon = launch.debug(client).lose_client();
        daemon.process.stderr.wait_for("stopped by SIGABRT: error on queue.*(too much LDS)");
        let mut session = Session::connect(client, &program, daemon);
        session.command("detach");
        assert_contains(&session.quit().stdout, "queue error: HSA_STATUS_ERROR");
    }
}

#[test]
fn a_narrowed_breakpoint_stops_in_its_lane_of_a_wave_that_had_hit_it() {
    let place = grid().at("cells[i] += 1");
    for change in ["condition 1".into(), format!("delete\nbreak {place} if")] {
        let mut session = bump().debug(Client::Gdb);
        let first = session.break_at(&place);
        session.resume_to(first);
        // Any wave may come first, and that one's hit is over.
        let item = (session.integer("i") + 700) % 1024;
        session.command(&format!("{change} i == {item}"));
        assert!(matches!(session.resume().reason, Reason::Breakpoint(_)));
        assert_eq!(session.integer("i"), item);
        assert_eq!(session.resume().reason, Reason::Exited(0));
    }
}

#[test]
fn kernel_breakpoints_hit_after_another_run() {
    let mut session = rerunnable();
    session.break_if(&grid().at("cells[i] += 1"), "i == 700");
    assert_matches(&session.command("run"), r"Breakpoint 1, .*bump");
    assert_eq!(session.integer("i"), 700);
    session.command("delete\nbreak bump");
    assert_matches(&session.command("run"), r"Breakpoint 2");
    while !session.thread().is_wave() {
        assert!(matches!(session.resume().reason, Reason::Breakpoint(_)));
    }
}

#[test]
fn settings_outlast_another_run() {
    let mut command = Node::with("gfx90a").command(binary("wavestub"));
    let mut session = extended(Daemon::start(command.args(["--multi", ":0"])));
    session.command(&format!(
        "set remote exec-file {}\nstarti",
        family().build().display()
    ));
    let shown = change_every_setting(&mut session);
    session.command("starti");
    assert_eq!(session.monitor("show"), shown);
}

#[test]
fn a_signal_for_a_wave_is_refused() {
    let mut session = bump().debug(Client::Gdb);
    let hit = session.break_at(&grid().at("cells[i] += 1"));
    session.resume_to(hit);
    for command in ["signal SIGUSR1", "queue-signal SIGUSR1\ncontinue"] {
        assert_contains(&session.command(command), "cannot be given SIGUSR1");
    }
    assert_eq!(session.run_to_exit(0), "sum 1024\n");
}

#[test]
fn a_watchpoint_on_a_device_variable_lets_the_program_exit() {
    let sample = Sample::new("ending.hip");
    let mut session = Session::start(Client::Gdb, &sample);
    session.run_to(&sample.at("total = count"));
    session.command("watch total");
    assert_eq!(session.resume().reason, Reason::Watchpoint);
    assert_eq!(session.resume().reason, Reason::Exited(0));
    assert_eq!(session.integer("1 + 1"), 2);
}
