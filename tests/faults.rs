//! Exceptions on the GPU, and watchpoints: the line, the work-item and the address.

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, Stop, Watch, assert_contains, assert_matches,
    gpu, has_precise_memory, long, scenarios, status_after_fault, words_after_fault,
};

/// The workgroup and the work-item that go wrong in `faults.hip`.
const CULPRIT: (i64, i64) = (2, 37);

fn faults() -> Sample {
    Sample::new("faults.hip")
}

fn launch(mode: &str) -> Launch {
    Launch::new(faults().build()).args([mode])
}

/// Stops are then as the hardware gives them, as they are where a replay cannot be verified.
fn without_replay(mode: &str) -> Launch {
    launch(mode).flags(["--no-replay"])
}

/// A node whose driver tells the page of a fault, as from Linux 6.7.
fn telling_pages(gpu: &str) -> Node {
    Node::with(gpu).flags(["--driver-with", "last-fault"])
}

fn queue_fault(kind: &str) -> Launch {
    let sample = Sample::new("queue_faults.cpp").flags(["-lhsa-runtime64"]);
    Launch::new(sample.build()).args([kind])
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
fn resume_to_death(session: &mut Session) -> String {
    let mut stop = session.resume();
    while matches!(stop.reason, Reason::Signal(_)) && !session.transcript().contains("exited") {
        stop = session.resume();
    }
    let has_aborted = stop.text.contains("terminated with signal SIGABRT")
        || stop.text.contains("exited with status = 6");
    assert!(
        has_aborted || stop.reason == Reason::Exited(status_after_fault()),
        "{}",
        stop.text
    );
    session.quit().stderr
}

/// Stops before `count` is launched, and gives a way to name its cells from any thread.
fn cells(session: &mut Session) -> impl Fn(i64) -> String + use<> {
    session.run_to("before_launch");
    let address = session.integer("cells");
    move |index| format!("*(int *){:#x}", address + 4 * index)
}

fn resume_to_watch(session: &mut Session) -> Stop {
    let stop = session.resume();
    assert_eq!(stop.reason, Reason::Watchpoint, "{}", stop.text);
    stop
}

/// Continues to a watchpoint, which the line that holds `text` must be said to have hit.
fn resume_to_access(session: &mut Session, text: &str) {
    let stop = resume_to_watch(session);
    assert_matches(
        &stop.text,
        &format!(r"watchpoint hit in .*, at {}$", faults().at(text)),
    );
}

/// Continues past an arithmetic exception, without handing it to the runtime.
fn ignore_arithmetic(session: &mut Session) {
    session.either("handle SIGFPE nopass", "process handle SIGFPE --pass false");
}

scenarios! {
    fn a_call_through_a_bad_pointer_shows_its_callers(client) {
        for address in ["0", "305419896"] {
            let mut session = launch("call").args([address]).debug(client);
            session.resume().assert_signal("SIGSEGV");
            let callers: Vec<_> = session.backtrace()[1..].iter().map(|frame| frame.place()).collect();
            assert_eq!(callers, [faults().at("return function("), faults().at("= apply(")]);
            session.select_frame(1);
            assert_eq!(session.integer("argument"), 128 * CULPRIT.0 + CULPRIT.1);
            session.select_frame(2);
            assert_eq!(session.integer("i"), 128 * CULPRIT.0 + CULPRIT.1);
        }
    }

    fn an_access_beyond_private_memory_is_named(client) {
        let mut session = debug_exactly(client, "overrun", "overrun");
        resume_to_fault(&mut session, "SIGSEGV", "4-byte write .*beyond private memory", "overrun");
    }

    fn an_exact_fault_gives_its_line_work_item_and_address(client) {
        let mut session = debug_exactly(client, "store", "store");
        assert_exact_store(&mut session);
        assert_eq!(session.integer("value"), 293);
        assert_eq!(session.integer("where"), 0x12345678);
    }

    fn autostep_is_exact_on_a_gpu_with_no_precise_mode(client) {
        let program = faults().targets(["gfx906"]).build();
        let launch = Launch::new(program).args(["store"]).on(Node::with("gfx906"));
        let mut session = launch.debug(client);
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
        let mut session = without_replay("store").on(telling_pages(&gpu())).debug(client);
        let stop = session.resume();
        stop.assert_signal("SIGSEGV");
        assert_matches(&stop.text, "memory violation.*0x12345(?:678|000)");
        assert_contains(&stop.text, "approximate");
        let cure = if has_precise_memory() { "precise-memory" } else { "autostep" };
        assert_contains(&stop.text, cure);
        assert_eq!(session.integer("blockIdx.x"), 2);
    }

    fn continuing_hands_a_fault_to_the_runtime(client) {
        let mut session = launch("stores").debug(client);
        session.resume().assert_signal("SIGSEGV");
        assert_contains(&resume_to_death(&mut session), words_after_fault());
    }

    fn an_address_outside_every_aperture_is_a_bus_error(client) {
        let mut session = debug_exactly(client, "aperture", "store");
        let cause = "address error: 4-byte write at 0xbad000000001234";
        resume_to_fault(&mut session, "SIGBUS", cause, "store");
    }

    fn a_failed_assertion_stops_in_its_work_item(client) {
        let mut session = launch("assert").debug(client);
        resume_to_fault(&mut session, "SIGABRT", "assertion", "check_index");
        assert_eq!(session.backtrace().last().unwrap().place(), faults().at("assert(i"));
        resume_to_death(&mut session);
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
        session.monitor("autostep not_a_number");
        resume_to_fault(&mut session, "SIGFPE", "invalid operation", "not_a_number");
        assert_eq!(session.frame().place(), faults().at("float difference"));
    }

    fn a_detach_at_a_trap_that_the_debugger_asked_for_lets_the_job_finish(client) {
        let mut session = launch("nan").debug(client);
        session.monitor("set arithmetic-traps invalid");
        session.resume().assert_signal("SIGFPE");
        session.command("detach");
        assert_eq!(session.quit().stdout, "finished\n");
    }

    fn arithmetic_traps_are_off_until_chosen(client) {
        assert_eq!(launch("nan").debug(client).run_to_exit(0), "finished\n");
    }

    fn arithmetic_traps_work_where_the_driver_takes_no_override(client) {
        let node = Node::with(&format!("{}:no-override", gpu()));
        let mut session = without_replay("nan").on(node).debug(client);
        let answer = session.monitor("set arithmetic-traps invalid");
        assert_eq!(answer.contains("clamp mode"), !gpu().starts_with("gfx12"), "{answer}");
        let stop = session.resume();
        stop.assert_signal("SIGFPE");
        assert_matches(&stop.text, "invalid operation.*approximate");
    }

    fn each_arithmetic_exception_stops_at_its_line_and_lane(client) {
        let mut session = launch("arithmetic").debug(client);
        let all = "invalid,denormal,divide-by-zero,overflow,underflow,inexact,integer-divide";
        session.monitor(&format!("set arithmetic-traps {all}"));
        session.monitor("autostep arithmetic");
        ignore_arithmetic(&mut session);
        for (cause, text) in [
            ("invalid operation", "v_add_f64"),
            ("division by zero", "v_rcp_f32"),
            ("overflow, inexact result", "huge, huge"),
            ("integer division by zero", "v_rcp_iflag_f32"),
            ("denormal input", "0x1p-140f"),
            ("underflow, inexact result", "0x1p-40f"),
        ] {
            let stop = session.resume();
            stop.assert_signal("SIGFPE");
            assert_matches(&stop.text, &format!(r"exception: {cause}.*work-item \(5,0,0\)"));
            assert_eq!(session.frame().place(), faults().at(text));
        }
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn precise_alu_is_exact_where_the_gpu_has_it_and_refused_elsewhere(client) {
        let program = faults().targets(["gfx1200"]).build();
        let on_gfx12 = Launch::new(program).args(["nan"]).on(Node::with("gfx1200"));
        let mut session = on_gfx12.flags(["--precise-alu"]).debug(client);
        session.monitor("set arithmetic-traps invalid");
        resume_to_fault(&mut session, "SIGFPE", "invalid operation", "not_a_number");
        assert_eq!(session.frame().place(), faults().at("float difference"));
        let mut session = launch("nan").on(Node::with("gfx90a")).debug(client);
        assert_matches(&session.monitor("set precise-alu on"), "no precise ALU mode.*autostep");
    }

    fn a_load_that_overwrites_its_address_says_so_and_autostep_finds_it(client) {
        let program = faults().targets(["gfx90a"]).build();
        let launch = Launch::new(program).args(["load"]).on(telling_pages("gfx90a"));
        let mut session = launch.clone().flags(["--precise-memory", "--no-replay"]).debug(client);
        let cause = "only the page is known, 0x12345000";
        let stop = resume_to_fault(&mut session, "SIGSEGV", cause, "load");
        assert_matches(&stop.text, "overwritten its own address.*autostep");
        assert_eq!(session.frame().place(), faults().at("global_load"));
        let mut session = launch.debug(client);
        session.monitor("autostep load");
        resume_to_fault(&mut session, "SIGSEGV", "4-byte read at 0x12345678", "load");
    }

    fn a_bad_packet_is_reported_and_then_reaches_the_runtime(client) {
        let kinds = [
            ("dimensions", "invalid dimensions"),
            ("lds", "too much LDS"),
            ("code", "no valid kernel"),
            ("type", "unknown type"),
            ("workgroup", "too large"),
            ("vendor", "unknown format"),
        ];
        for (kind, cause) in &kinds[..if long() { kinds.len() } else { 1 }] {
            let mut session = queue_fault(kind).debug(client);
            let stop = session.resume();
            stop.assert_signal("SIGABRT");
            assert_matches(&stop.text, &format!(r"error on queue \d+ .*{cause}"));
            assert_contains(&session.run_to_exit(1), "queue error: HSA_STATUS_ERROR");
        }
    }

    fn a_device_fault_with_no_wave_stops_and_names_its_page(client) {
        let mut session = queue_fault("copy").on(telling_pages(&gpu())).debug(client);
        let stop = session.resume();
        stop.assert_signal("SIGSEGV");
        assert_matches(&stop.text, "memory violation in no wave.*page is known, 0x12345000");
        assert_matches(&resume_to_death(&mut session), "Memory access fault by GPU.*0x12345000");
    }

    fn a_write_watchpoint_catches_a_wave_and_then_the_host(client) {
        let mut session = debug_exactly(client, "watch", "count");
        let cell = cells(&mut session)(8);
        session.watch(Watch::Write, &cell);
        resume_to_access(&mut session, "cells[8] = 42");
        assert_eq!((session.work_item(), session.integer(&cell)), ((0, 11), 42));
        resume_to_watch(&mut session);
        assert!(!session.thread().is_wave());
        assert_eq!(session.integer(&cell), 43);
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn read_and_access_watchpoints_focus_the_lane(client) {
        let (write, read) = ((11, "cells[8] = 42"), (13, "own = cells[8]"));
        for (watch, hits) in [(Watch::Read, &[read][..]), (Watch::Access, &[write, read])] {
            let mut session = debug_exactly(client, "watch", "count");
            let cell = cells(&mut session)(8);
            session.watch(watch, &cell);
            for (lane, text) in hits {
                resume_to_access(&mut session, text);
                assert_eq!(session.work_item(), (0, *lane));
            }
        }
    }

    fn a_watchpoint_is_set_on_every_gpu(client) {
        let node = Node::with(&[gpu(), gpu()].join(","));
        let mut session = launch("watch").args(["1"]).on(node).debug(client);
        let cell = cells(&mut session)(8);
        session.watch(Watch::Write, &cell);
        assert_contains(&resume_to_watch(&mut session).text, "on GPU 1");
        assert_eq!(session.integer(&cell), 42);
    }

    fn without_precision_a_watchpoint_passes_neighbours_and_says_it_is_approximate(client) {
        let mut session = without_replay("watch").debug(client);
        let cell = cells(&mut session)(8);
        session.watch(Watch::Write, &cell);
        assert_contains(&resume_to_watch(&mut session).text, "approximate");
        assert!(session.thread().is_wave());
        assert_eq!(session.integer(&cell), 42);
        session.delete_all();
        session.watch(Watch::Read, &cell);
        assert_contains(&resume_to_watch(&mut session).text, "approximate");
        assert!(session.thread().is_wave());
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
            resume_to_access(&mut session, text);
            session.focus_lane(6);
            assert_eq!(session.integer(lvalue), value);
            session.delete_all();
        }
        assert_eq!(session.run_to_exit(0), "finished\n");
    }

    fn a_watchpoint_set_before_the_runtime_starts_catches_a_wave(client) {
        let mut session = Session::start(client, &Sample::new("early_watch.hip"));
        session.run_to("before_runtime");
        let cell = format!("*(int *){:#x}", session.integer("cell"));
        session.watch(Watch::Write, &cell);
        resume_to_watch(&mut session);
        assert!(session.thread().is_wave());
        assert_eq!(session.run_to_exit(0), "42\n");
    }

    fn a_fifth_watchpoint_is_refused(client) {
        let mut session = launch("watch").debug(client);
        let cell = cells(&mut session);
        let answers = (1..=5).map(|n| session.watch(Watch::Write, &cell(64 * n)));
        let mut text: String = answers.collect();
        // gdb inserts watchpoints only when it resumes.
        text += &session.either("continue", "watchpoint list");
        assert_matches(&text, "Could not insert hardware|Watchpoint creation failed");
        assert_eq!(session.run_to_exit(0), "finished\n");
    }
}
