//! Reverse execution through gdb and lldb.

use wavestub_harness::{
    Client, Launch, Node, Session, Watch, assert_contains, assert_matches, scenarios,
};

use crate::{assert_at, at_line, back, debug, forth, past, stop_at};

/// What `walk` prints with four rounds.
const RIGHT: &str = "the sum is 293760";

fn finish_rightly(session: &mut Session, sum: &str) {
    session.delete_all();
    forth(session);
    assert_contains(&session.quit().stdout, sum);
}

scenarios! {
    fn breakpoints_and_conditions_stop_on_the_way_back_and_forth(client) {
        let mut session = at_line(client, &past(), &["walk"], "the last line");
        assert_eq!(session.integer("out[5]"), 3 * (122 + 123 + 124 + 125));
        session.break_at(&past().at("in the loop"));
        for (round, total) in [(3, 5 + 6 + 7), (2, 5 + 6)] {
            back(&mut session);
            assert_at(&mut session, "in the loop");
            assert_eq!((session.integer("round"), session.integer("total"), session.work_item()), (round, total, (0, 5)));
        }
        assert_matches(&session.monitor("lanes round"), r"lanes 0-\d+: 2");
        assert!(session.try_print("out[5]").is_err_and(|it| it.contains("memory")), "its old value is not known");
        forth(&mut session);
        assert_eq!(session.integer("round"), 3);
        session.delete_all();
        session.monitor(&format!("break {} if t == 9 && round == 1", past().at("in the loop")));
        back(&mut session);
        assert_contains(&session.monitor("print total * 100 + t"), "lane 9: 909");
        session.monitor("delete");
        assert_matches(&back(&mut session), "No more reverse-execution history|end of recorded history|no more history");
        assert_eq!(session.frame().function, "walk");
        finish_rightly(&mut session, RIGHT);
    }

    fn a_watchpoint_leads_back_to_the_write_even_in_another_wave(client) {
        let mut session = at_line(client, &past(), &["walk"], "the last line");
        for (lvalue, marker, item) in [("out[7]", "the output", 7), ("tile[122]", "into the tile", 122), ("total", "in the loop", 122)] {
            match client {
                Client::Gdb => drop(session.command(&format!("watch -l {lvalue}"))),
                Client::Lldb => drop(session.watch(Watch::Write, lvalue)),
            }
            back(&mut session);
            assert_at(&mut session, marker);
            assert_eq!(session.work_item(), (0, item), "{lvalue}");
            session.delete_all();
        }
        assert_eq!(session.integer("total"), 122 + 123 + 124);
        finish_rightly(&mut session, RIGHT);
    }

    fn the_past_cannot_be_written_and_a_detach_there_harms_nothing(client) {
        let mut session = at_line(client, &past(), &["walk"], "the last line");
        session.break_at(&past().at("from the tile"));
        back(&mut session);
        session.either("set var total = 1", "expression total = 1");
        session.either("set var out[300] = 1", "expression out[300] = 1");
        session.either("set var $s5 = 1", "register write s5 1");
        assert_eq!(session.integer("total"), 5 + 6 + 7 + 8);
        session.daemon.process.stderr.wait_for("the past cannot be changed");
        session.command("detach");
        assert_contains(&session.quit().stdout, RIGHT);
    }

    fn a_kernel_that_overwrites_its_input_needs_a_recording(client) {
        let mut session = at_line(client, &past(), &["in-place"], "after the overwrite");
        assert_matches(&back(&mut session), "no history: the kernel has overwritten its own input.*set record on");
        assert_at(&mut session, "after the overwrite");

        let mut session = debug(client, &past(), &[], &["in-place"]);
        session.monitor("set record on");
        stop_at(&mut session, &past(), "after the overwrite");
        session.break_at(&past().at("// the overwrite"));
        back(&mut session);
        assert_eq!((session.integer("before"), session.integer("cells[5]")), (5, 5));
        finish_rightly(&mut session, "the sum is 37946");
    }

    fn a_history_that_cannot_be_verified_is_refused_with_its_reason(client) {
        let mut session = at_line(client, &past(), &["tickets"], "the ticket");
        assert_contains(&back(&mut session), "the result of an atomic");

        let mut session = at_line(client, &past(), &["walk"], "the output");
        session.assign("((int *)in)[6]", "1000");
        assert_matches(&back(&mut session), "does not agree with the GPU: .* probably .* the debugger has changed");
        let threads = session.threads();
        session.select(threads.iter().find(|it| !it.is_wave()).unwrap());
        if client == Client::Gdb {
            assert_contains(&back(&mut session), "only waves can go backward");
        }
    }

    fn a_core_goes_backward_too(client) {
        let (folder, program) = (tempfile::tempdir().unwrap(), past().build());
        let core = folder.path().join("core");
        let mut live = debug(Client::Gdb, &past(), &["--record"], &["in-place"]);
        stop_at(&mut live, &past(), "after the overwrite");
        live.command("reverse-next");
        assert_contains(&live.monitor(&format!("core --core-scope fault {}", core.display())), "wrote");
        assert_eq!(live.frame().line, past().line("after the overwrite") - 1);

        let daemon = Launch::new(&program).on(Node::bare()).flags(["--core".as_ref(), core.as_os_str()]).start();
        let mut session = Session::connect(client, &program, daemon);
        assert_at(&mut session, "after the overwrite");
        session.break_at(&past().at("// the overwrite"));
        back(&mut session);
        assert_eq!((session.integer("before"), session.integer("cells[5]")), (5, 5));
        session.delete_all();
        forth(&mut session);
        assert_eq!(session.integer("cells[5]"), 100);
    }
}

#[test]
fn gdbs_steps_go_back_through_calls_and_keep_to_the_lane() {
    let mut session = at_line(Client::Gdb, &past(), &["walk"], "the output");
    session.command("reverse-step");
    while session.frame().function != "triple" {
        assert_at(&mut session, "the odd side");
        session.command("reverse-step");
    }
    assert_eq!(session.integer("value"), 122 + 123 + 124 + 125);
    session.command("reverse-finish");
    assert_at(&mut session, "the odd side");
    let (pc, thread) = (session.pc(), session.thread().tid);
    session.command("reverse-stepi");
    assert!(session.pc() < pc);
    session.stepi();
    assert_eq!(session.pc(), pc);
    session.step_over();
    assert_at(&mut session, "the output");
    session.focus_lane(4);
    let mut places = Vec::new();
    while places.last() != Some(&past().at("from the tile")) && places.len() < 8 {
        session.command("reverse-next");
        places.push(session.frame().place());
    }
    assert!(
        places.contains(&past().at("the even side"))
            && !places.contains(&past().at("the odd side")),
        "{places:?}"
    );
    assert_eq!(
        (session.thread().tid, session.work_item()),
        (thread, (0, 4))
    );
    // Past the present, the real wave takes over.
    while session.frame().place() != past().at("the last line") {
        session.step_over();
    }
    finish_rightly(&mut session, RIGHT);
}

#[test]
fn a_variable_in_a_register_is_watched_backward_in_optimised_code() {
    let sample = past().flags(["-O3"]);
    let mut session = at_line(Client::Gdb, &sample, &["walk"], "the last line");
    session.command("watch -l mirror");
    assert_contains(&forth(&mut session), "can be watched only in a wave's past");
    assert_matches(&back(&mut session), r"Old value = 1482\n");
    // The function's result is made in the register where its caller keeps it.
    assert_eq!(session.frame().function, "triple");
    finish_rightly(&mut session, RIGHT);
}

#[test]
fn open_last_bits_are_excused_and_told_of() {
    for level in ["-O0", "-O3"] {
        let sample = past().flags([level]);
        let mut session = at_line(Client::Gdb, &sample, &["soften"], "softened");
        let said = session.command("reverse-stepi");
        assert!(
            said.contains("last bits") && !said.contains("no history"),
            "{said}"
        );
    }
}

#[test]
fn a_lost_client_in_the_past_leaves_the_next_in_the_present() {
    let mut session = at_line(Client::Gdb, &past(), &["walk"], "the last line");
    back(&mut session);
    let daemon = session.lose_client();
    daemon.wait_for_listening(2);
    let mut session = Session::connect(Client::Gdb, &past().build(), daemon);
    assert_contains(
        &session.monitor("info waves"),
        &format!("past.hip:{}", past().line("the last line")),
    );
    finish_rightly(&mut session, RIGHT);
}

#[test]
fn long_work_shows_progress_and_ends_at_an_interrupt() {
    let mut session = at_line(Client::Gdb, &past(), &["walk", "400"], "the last line");
    // Each test of this condition takes a call, which makes the way back long.
    session.monitor(&format!(
        "break {} if forever(-500) < 0",
        past().at("in the loop")
    ));
    session.send("reverse-continue");
    session.wait_for("million instructions searched so far");
    session.interrupt();
    assert_contains(&session.answer(), "SIGINT");
    assert_eq!(session.frame().function, "walk");
}
