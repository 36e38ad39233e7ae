//! Backtraces, moving between frames and `finish`, in code from both compilers.

use wavestub_harness::{Client, Launch, Node, Sample, Session, assert_contains, scenarios};

const COMPILERS: [&str; 3] = ["scripts/hipcc", "scripts/hipcc-amd", "scripts/hipcc-amd-10"];
const TOTAL: &str = "total 18188\n";

fn sample() -> Sample {
    Sample::new("frames.hip")
}

fn stack(session: &mut Session) -> Vec<(String, u32)> {
    let frames = session.backtrace().into_iter();
    frames.map(|frame| (frame.function, frame.line)).collect()
}

fn expected(frames: &[(&str, &str)]) -> Vec<(String, u32)> {
    let frame = |&(function, text): &(&str, &str)| (function.to_owned(), sample().line(text));
    frames.iter().map(frame).collect()
}

/// Stops where the odd lanes, which recurse one level more than the others, reach the bottom.
fn at_the_bottom(client: Client, sample: &Sample) -> Session {
    let mut session = Session::start(client, sample);
    let breakpoint = session.break_at(&sample.at("// bottom"));
    while {
        session.resume_to(breakpoint);
        session.register("exec") & 2 == 0
    } {}
    session.delete_all();
    session
}

fn deepest() -> Vec<(String, u32)> {
    expected(&[
        ("bottom", "// bottom"),
        ("triangle", "// base case"),
        ("triangle", "// recursion"),
        ("triangle", "// recursion"),
        ("triangle", "// recursion"),
        ("wrapper", "// inlined call"),
        ("calls", "// kernel call"),
    ])
}

scenarios! {
    fn each_frame_of_a_recursion_has_its_own_variables(client) {
        for compiler in COMPILERS {
            let mut session = at_the_bottom(client, &sample().compiler(compiler));
            assert_eq!(stack(&mut session), deepest());
            session.focus_lane(5);
            for n in 0..4 {
                session.command("up");
                assert_eq!((session.integer("n"), session.integer("tag")), (n, 100 * n + 5));
            }
            session.command("up");
            assert_eq!(session.integer("start"), 3);
            session.command("down");
            session.assign("tag", "306");
            assert_contains(&session.run_to_exit(0), "total 18189\n");
        }
    }

    fn an_optimised_caller_keeps_its_variables_in_saved_registers(client) {
        for compiler in COMPILERS {
            let mut session = at_the_bottom(client, &sample().compiler(compiler).flags(["-O2"]));
            // The base case is a tail call, which may leave no frame.
            let mut frames = stack(&mut session);
            frames.retain(|frame| frame.1 != sample().line("// base case"));
            let mut all = deepest();
            all.remove(1);
            assert_eq!(frames, all);
            session.focus_lane(5);
            let outermost = session.backtrace().len() - 3;
            for (depth, n) in [(outermost, 3), (outermost - 1, 2)] {
                session.select_frame(depth);
                let found = ["n", "tag"].map(|name| session.try_print(name).ok()?.parse().ok());
                // AMD's back ends give neither a location across the call.
                assert!(found != [None, None] || compiler != COMPILERS[0], "nothing is left");
                for (found, value) in found.into_iter().zip([n, 100 * n + 5]) {
                    assert!(found.is_none_or(|found: i64| found == value), "{found:?} is not {value}");
                }
            }
            assert_contains(&session.run_to_exit(0), TOTAL);
        }
    }

    fn finish_gives_the_value_of_the_lane_in_focus(client) {
        for (compiler, level) in COMPILERS.into_iter().zip(["-O0", "-O2", "-O2"]) {
            let sample = sample().compiler(compiler).flags([level]);
            let mut session = Session::start(client, &sample);
            for (place, value) in [("// float", "2.5"), ("// double", "1.25"), ("// long", "5497558138890")] {
                session.run_to(&sample.at(place));
                session.focus_lane(9);
                assert_eq!(session.finish().as_deref(), Some(value));
                assert_eq!(session.frame().function, "calls");
            }
            assert_contains(&session.run_to_exit(0), TOTAL);
        }
    }

    fn finish_gives_the_value_where_the_call_returns_to_code_with_no_line(client) {
        let sample = sample().compiler(COMPILERS[1]).flags(["-O2"]).targets(["gfx1100"]);
        let mut session = Launch::new(sample.build()).on(Node::with("gfx1100")).debug(client);
        session.run_to(&sample.at("// double"));
        session.focus_lane(9);
        assert_eq!(session.finish().as_deref(), Some("1.25"));
    }

    fn finish_leaves_the_selected_call_of_a_recursion(client) {
        let mut session = at_the_bottom(client, &sample());
        session.focus_lane(5);
        assert_eq!(session.finish().as_deref(), Some("1005"));
        session.select_frame(2);
        assert_eq!(session.finish(), Some(((1005 / 2 + 105) / 2 + 205).to_string()));
        assert_eq!(stack(&mut session), deepest()[4..]);
        assert_eq!(session.integer("n"), 3);
        assert_contains(&session.run_to_exit(0), TOTAL);
    }

    fn a_failed_assertion_in_a_divergent_call_has_a_whole_backtrace(client) {
        for level in ["-O0", "-O2"] {
            let program = sample().flags([level]).build();
            let mut session = Launch::new(program).args(["fail"]).debug(client);
            session.resume().assert_signal("SIGABRT");
            let callers = expected(&[("checked", "assert("), ("calls", "// divergent call")]);
            let frames = stack(&mut session);
            assert!(frames.ends_with(&callers), "{frames:?}");
        }
    }
}
