//! Exceptions on the GPU, and watchpoints: the line, the work-item and the address.

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, Stop, Watch, assert_contains, assert_matches,
    gpu, has_precise_memory, scenarios,
};

/// The workgroup and the work-item that go wrong in `faults.hip`.
const CULPRIT: (i64, i64) = (2, 37);

fn faults() -> Sample {
    Sample::new("faults.hip")
}

fn launch(mode: &str) -> Launch {
    Launch::new(faults().build()).args([mode])
}

/// Debugs with memory accesses made exact, in whichever way the GPU allows.
fn debug_exactly(client: Client, mode: &str, kernel: &str) -> Session {
    let mut session = launch(mode).debug(client);
    let command = match has_precise_memory() {
        true => "set precise-memory on".into(),
        false => format!("autostep {kernel}"),
    };
    assert!(!session.monitor(&command).contains("error"));
    session
}

/// Continues to an exception, whose text must give `signal`, `cause`, the kernel and the culprit.
fn resume_to_fault(session: &mut Session, signal: &str, cause: &str, kernel: &str) -> Stop {
    let stop = session.resume();
    stop.assert_signal(signal);
    assert_matches(&stop.text, &format!(r"{cause}.*\b{kernel}\b"));
    assert_matches(&stop.text, &format!(r"{cause}.*\(2,0,0\).*\(37,0,0\)"));
    assert_eq!(session.work_item(), CULPRIT);
    stop
}

fn assert_exact_store(session: &mut Session) {
    let cause = "memory violation: 4-byte write at 0x12345678";
    assert!(
        !resume_to_fault(session, "SIGSEGV", cause, "store")
            .text
            .contains("approximate")
    );
    let places: Vec<_> = session
        .backtrace()
        .iter()
        .map(|frame| frame.place())
        .collect();
    assert_eq!(
        places,
        [
            faults().at("*where = value"),
            faults().at("= put(target, i)")
        ]
    );
}

/// Continues to the program's death, and gives what it wrote to standard error.
fn resume_to_abort(session: &mut Session) -> String {
    let mut stop = session.resume();
    while matches!(stop.reason, Reason::Signal(_)) && !session.transcript().contains("exited") {
        stop = session.resume();
    }
    assert_matches(
        &stop.text,
        "terminated with signal SIGABRT|exited with status = 6",
    );
    session.quit().stderr
}

/// Stops before `count` is launched, and gives the address of its cells.
fn cells(session: &mut Session) -> String {
    session.run_to("before_launch");
    format!("((int *){:#x})", session.integer("cells"))
}

fn resume_to_watch(session: &mut Session) -> Stop {
    let stop = session.resume();
    assert_eq!(stop.reason, Reason::Watchpoint, "{}", stop.text);
    stop
}

/// Requires the wave to be in the line that holds `text`, or just after it.
fn assert_just_past(session: &mut Session, text: &str) {
    let (found, wanted) = (session.frame().line, faults().line(text));
    assert!(
        (wanted..=wanted + 1).contains(&found),
        "line {found}, not {wanted}"
    );
}

scenarios! {
    fn an_exact_fault_gives_its_line_work_item_and_address(client) {
        let mut session = debug_exactly(client, "store", "store");
        assert_exact_store(&mut session);
        assert_eq!(session.integer("value"), 293);
        assert_eq!(session.integer("where"), 0x12345678);
    }

    fn autostep_is_exact_on_a_gpu_with_no_precise_mode(client) {
        let program = faults().targets(["gfx906"]).build();
        let mut session = Launch::new(program).args(["store"]).on(Node::with("gfx906")).debug(client);
        assert_contains(&session.monitor("set precise-memory on"), "autostep");
        session.monitor("autostep store");
        assert_exact_store(&mut session);
    }

    fn the_precise_memory_flag_works_before_the_runtime_starts(client) {
        let program = faults().targets(["gfx90a"]).build();
        let launch = Launch::new(program).args(["store"]).on(Node::with("gfx90a"));
        assert_exact_store(&mut launch.flags(["--precise-memory"]).debug(client));
    }

    fn a_late_fault_gives_the_page_and_says_how_to_make_it_exact(client) {
        let mut session = launch("store").debug(client);
        let stop = session.resume();
        stop.assert_signal("SIGSEGV");
        assert_matches(&stop.text, "memory violation.*0x12345(?:678|000)");
        assert_contains(&stop.text, "approximate");
        assert_contains(&stop.text, if has_precise_memory() { "precise-memory" } else { "autostep" });
        assert_eq!(session.integer("blockIdx.x"), 2);
    }

    fn continuing_hands_a_fault_to_the_runtime(client) {
        let mut session = launch("store").debug(client);
        session.resume().assert_signal("SIGSEGV");
        assert_matches(&resume_to_abort(&mut session), "Memory access fault by GPU.*0x12345000");
    }

    fn an_address_outside_every_aperture_is_a_bus_error(client) {
        let mut session = debug_exactly(client, "aperture", "store");
        resume_to_fault(&mut session, "SIGBUS", "address error: 4-byte write at 0xbad000000001234", "store");
    }

    fn a_failed_assertion_stops_in_its_work_item(client) {
        let mut session = launch("assert").debug(client);
        resume_to_fault(&mut session, "SIGABRT", "assertion", "check_index");
        assert_eq!(session.backtrace().last().unwrap().place(), faults().at("assert(i"));
        resume_to_abort(&mut session);
    }

    fn an_illegal_instruction_stops_at_its_line(client) {
        let mut session = launch("illegal").debug(client);
        resume_to_fault(&mut session, "SIGILL", "illegal instruction", "illegal");
        assert_eq!(session.frame().place(), faults().at(".long"));
    }

    fn a_debug_trap_stops_and_the_program_goes_on(client) {
        let mut session = launch("trap").debug(client);
        resume_to_fault(&mut session, "SIGTRAP", "debug trap", "trap");
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn the_first_nan_stops_at_its_line(client) {
        let mut session = launch("nan").debug(client);
        session.monitor("set arithmetic-traps invalid");
        session.monitor(if gpu().starts_with("gfx12") { "set precise-alu on" } else { "autostep not_a_number" });
        resume_to_fault(&mut session, "SIGFPE", "invalid operation", "not_a_number");
        assert_eq!(session.frame().place(), faults().at("float difference"));
    }

    fn arithmetic_traps_are_off_until_chosen(client) {
        assert_eq!(launch("nan").debug(client).run_to_exit(0), "finished\n");
    }

    fn arithmetic_traps_work_or_are_refused_where_the_driver_takes_no_override(client) {
        let node = Node::with(&format!("{}:no-override", gpu()));
        let mut session = launch("nan").on(node).debug(client);
        let answer = session.monitor("set arithmetic-traps invalid");
        let stop = session.resume();
        if stop.reason != Reason::Signal("SIGFPE".into()) {
            assert_contains(&(answer + &stop.text), "driver");
        }
    }

    fn a_write_watchpoint_catches_a_wave_and_then_the_host(client) {
        let mut session = debug_exactly(client, "watch", "count");
        let cell = format!("{}[8]", cells(&mut session));
        session.watch(Watch::Write, &cell);
        resume_to_watch(&mut session);
        assert_eq!((session.work_item(), session.integer(&cell)), ((0, 11), 42));
        assert_just_past(&mut session, "cells[8] = 42");
        resume_to_watch(&mut session);
        assert!(!session.thread().is_wave());
        assert_eq!(session.integer(&cell), 43);
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn read_and_access_watchpoints_focus_the_lane(client) {
        for (watch, lanes) in [(Watch::Read, &[13][..]), (Watch::Access, &[11, 13])] {
            let mut session = debug_exactly(client, "watch", "count");
            let cell = format!("{}[8]", cells(&mut session));
            session.watch(watch, &cell);
            for lane in lanes {
                resume_to_watch(&mut session);
                assert_eq!(session.work_item(), (0, *lane));
            }
            assert_just_past(&mut session, "own = cells[8]");
        }
    }

    fn without_precision_a_watchpoint_passes_neighbours_and_says_it_is_approximate(client) {
        let mut session = launch("watch").debug(client);
        let cell = format!("{}[8]", cells(&mut session));
        session.watch(Watch::Write, &cell);
        assert_contains(&resume_to_watch(&mut session).text, "approximate");
        assert!(session.thread().is_wave());
        assert_eq!(session.integer(&cell), 42);
    }

    fn device_shared_and_private_variables_can_be_watched(client) {
        let mut session = debug_exactly(client, "watch", "count");
        session.run_to(&faults().at("if (t == 3)"));
        session.focus_lane(6);
        for (lvalue, value, text) in [
            ("counters[2]", 6, "counters[2] = 6"),
            ("tile[6]", 12, "tile[t] += t + 1"),
            ("own", 21, "own += 20"),
        ] {
            session.watch(Watch::Write, lvalue);
            resume_to_watch(&mut session);
            session.focus_lane(6);
            assert_eq!(session.integer(lvalue), value);
            assert_just_past(&mut session, text);
            session.delete_all();
        }
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn a_watchpoint_set_before_the_runtime_starts_catches_a_wave(client) {
        let mut session = Session::start(client, &Sample::new("early_watch.hip"));
        session.run_to("main");
        session.watch(Watch::Write, "shared_page[5]");
        resume_to_watch(&mut session);
        assert!(session.thread().is_wave());
        assert_eq!(session.run_to_exit(0), "42\n");
    }

    fn a_fifth_watchpoint_is_refused(client) {
        let mut session = launch("watch").debug(client);
        let cells = cells(&mut session);
        let mut text: String = (1..=5).map(|n| session.watch(Watch::Write, &format!("{cells}[{}]", 64 * n))).collect();
        // gdb inserts watchpoints only when it resumes.
        text += &session.either("continue", "watchpoint list");
        assert_matches(&text, "Could not insert hardware|Watchpoint creation failed");
        assert_eq!(session.run_to_exit(0), "finished\n");
    }
}
