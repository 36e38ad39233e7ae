//! Values in code as libraries have it: functors at -O3, small floats, and whole buffers.

use std::fs;

use serde_json::json;
use wavestub_harness::{
    Client, Node, Reason, Sample, Session, assert_contains, assert_matches, binary, run, scenarios,
    wave_size,
};

fn functors() -> Sample {
    Sample::new("functors.hip").flags(["-O3"])
}

fn among_small_floats(client: Client, sample: &Sample) -> Session {
    let mut session = Session::start(client, sample);
    session.run_to(&sample.at("all are set"));
    session
}

/// As printed, with no brackets and no names of members.
fn numbers(session: &mut Session, expression: &str) -> String {
    let text = session.print(expression);
    let words = text.split(|it: char| it.is_whitespace() || "{}(),".contains(it));
    let is_number =
        |word: &&str| word.starts_with(|it: char| it.is_ascii_digit() || "+-".contains(it));
    Vec::from_iter(words.filter(is_number)).join(" ")
}

#[track_caller]
fn assert_monitor_prints(session: &mut Session, cases: &[(&str, &str)]) {
    for (expression, value) in cases {
        assert_contains(
            &session.monitor(&format!("print {expression}")),
            &format!(": {value}\n"),
        );
    }
}

scenarios! {
    fn arguments_and_captures_are_there_at_o3(client) {
        let mut session = Session::start(client, &functors());
        for place in ["in the kernel", "in the lambda", "in the functor", "in the changing functor"] {
            session.break_at(&functors().at(place));
        }
        session.resume();
        assert_eq!([session.print("view.length"), session.print("value")], ["64", "7"]);
        session.resume();
        assert_eq!([session.print("slope"), session.print("view.data[3]")], ["2.5", "71"]);
        assert_monitor_prints(&mut session, &[("slope * view.length", "160.0"), ("--frame 2 driver.first + count", "62")]);
        assert_contains(&session.monitor("print --frame 3 count"), "there is no frame 3");
        // lldb has also put the lambda's breakpoint on the host's next line.
        session.resume();
        assert_eq!(session.frame().place(), functors().at("in the functor"));
        assert_eq!(session.print("factor"), "0.25");
        session.resume();
        assert_contains(&session.monitor("print count"), "optimised out");
        assert_contains(&session.command("p this__at_launch->count"), " 9\n");
    }

    fn small_floats_print_as_numbers(client) {
        let mut session = among_small_floats(client, &Sample::new("small_floats.hip"));
        let narrow = [("eight", "-1.5"), ("eights", "1.5 +inf"), ("six", "7.5"), ("four", "3"), ("fours", "0.5 1.5 6 -6")];
        let wide = [
            ("raw", "1.5"),
            ("wrapped", "1000"),
            ("pair", "0.25 -2"),
            ("brain", "2.5"),
            ("halves[7]", "65504"),
            ("brains[1]", "-0.0009995"),
            ("brains[3]", client.pick("3.39e+38", "3.39e38")),
            ("brains[4]", "0"),
        ];
        let has_no_formatters = session.either("echo", "version").contains("version 19");
        for (name, value) in narrow.iter().chain(wide.iter().filter(|_| !has_no_formatters)) {
            assert_eq!(numbers(&mut session, name), *value, "{name}");
        }
        assert_eq!([session.print("staged[2]"), session.print("warpSize")], ["12".into(), wave_size().to_string()]);
        assert_monitor_prints(&mut session, &[
            ("fours", "{x = 0.5, y = 1.5, z = 6.0, w = -6.0}"),
            ("pair.y * brain", "-5.0"),
            ("halves[1:4]", "{0.25, -2.0, 1000.0}"),
            ("*(bf16 *)halves@1", "{0.0}"),
            ("(fp8_e4m3)1.3", "1.25"),
            ("((T *)staged)[:2]", "{10.0, 11.0}"),
        ]);
    }

    fn a_buffer_is_summed_up_and_saved_on_the_node(client) {
        let sample = Sample::new("small_floats.hip");
        let mut session = among_small_floats(client, &sample);
        let found: serde_json::Value = serde_json::from_str(&session.monitor("stats halves + 1 5 --json")).unwrap();
        assert_eq!(found, json!({
            "count": 5, "least": -2.0, "greatest": 1000.0, "mean": 332.75,
            "nans": {"count": 1, "first": 4}, "infinities": {"count": 1, "first": 3},
        }));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("b.npy");
        session.monitor(&format!("save {} brains 1x3", path.display()));
        let saved = fs::read(&path).unwrap();
        let (header, data) = saved.split_at(10 + usize::from(saved[8]));
        assert_eq!((&header[..8], header.len() % 64), (&b"\x93NUMPY\x01\x00"[..], 0));
        assert_eq!(String::from_utf8_lossy(&header[10..]).trim_end(), "{'descr': '<f4', 'fortran_order': False, 'shape': (1,3,)}");
        assert_eq!(data, [1.25, -0.0009994507, 16384f32].map(f32::to_le_bytes).concat());
        for (rest, cause) in [("(float *)8 2", "0x8"), ("halves 65536x65536", "limit"), ("raw 1", "pointer"), ("halves -1", "no count")] {
            assert_contains(&session.monitor(&format!("save {} {rest}", path.display())), cause);
        }
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (saved, 1));
        session.run_to(&sample.at("after the kernel"));
        assert_contains(&session.monitor("stats out 8*8"), "64 numbers: least 13.0, greatest 13.0, mean 13.0\n");
    }

    fn a_breakpoint_on_a_kernel_stops_in_its_own_frame(client) {
        let mut session = Session::start(client, &Sample::new("saxpy.hip"));
        session.run_to("saxpy");
        assert_eq!(session.backtrace().len(), 1);
    }

    fn finish_shows_a_small_float(client) {
        let mut session = Session::start(client, &Sample::new("small_floats.hip"));
        session.run_to("doubled");
        session.send("finish");
        assert_matches(&session.wait_for_stop().text, r"\$\d+ = (2\.5|\(__x = 16416\))\n");
    }
}

#[test]
fn split_dwarf_gives_variables_until_its_file_is_of_another_build() {
    let folder = tempfile::tempdir().unwrap();
    let (sample, program) = (Sample::new("saxpy.hip"), folder.path().join("saxpy"));
    let compile = |flags: &[&str]| {
        let mut compiler =
            std::process::Command::new(wavestub_harness::root().join("scripts/hipcc"));
        run(compiler
            .current_dir(&folder)
            .arg(format!("--offload-arch={}", wavestub_harness::gpu()))
            .args(flags))
        .success()
    };
    let source = wavestub_harness::root().join("tests/kernels/saxpy.hip");
    compile(&["-g", "-O0", "-gsplit-dwarf", "-c", source.to_str().unwrap()]);
    compile(&["saxpy.o", "-o", "saxpy"]);
    let debug = || {
        let mut session = wavestub_harness::Launch::new(&program).debug(Client::Gdb);
        session.run_to(&sample.at("float product"));
        session
    };
    assert_eq!(debug().print("a"), "2");
    let hosts = fs::read(folder.path().join("saxpy.dwo")).unwrap();
    compile(&["-g", "-O1", "-gsplit-dwarf", "-c", source.to_str().unwrap()]);
    fs::write(folder.path().join("saxpy.dwo"), hosts).unwrap();
    debug()
        .daemon
        .process
        .stderr
        .wait_for("dwo\" cannot be used: it is from another build");
}

#[test]
fn a_report_has_the_captures_and_a_stop_has_the_message_of_a_trap() {
    let sample = functors().flags(["-DTRAPS"]);
    let mut command = Node::default().command(binary("wavestub"));
    let report = run(command.arg("run").arg(sample.build())).stderr;
    assert_matches(
        &report,
        r"\*this = \{view = \{data = 0x\w+, length = 64\}, slope = 2.5\}",
    );
    assert_contains(
        &Session::start(Client::Gdb, &sample).resume().text,
        "(range: the view is too short)",
    );
}

#[test]
fn a_pointer_that_gdb_stores_in_a_global_works_in_the_kernel() {
    let sample = Sample::new("small_floats.hip");
    let mut session = among_small_floats(Client::Gdb, &sample);
    assert_eq!(session.print("by_program == &raw"), "true");
    session.command("set var by_debugger = &raw");
    assert_contains(
        &session.command("jump +1"),
        "a wave cannot return early or jump",
    );
    assert_eq!(session.resume().reason, Reason::Exited(0));
}

#[test]
fn gdb_is_told_when_it_tests_a_condition_in_one_lane() {
    let sample = Sample::new("saxpy.hip");
    let mut session = Session::start(Client::Gdb, &sample);
    session.break_if(&sample.at("float product"), "a > 1e30");
    assert_contains(&session.resume().text, "`monitor break` tests every lane");
}

#[test]
fn any_expression_or_buffer_gets_an_answer_and_the_job_lives_on() {
    let operands = "halves brains pair fours eight staged out raw *brains &fours &pair.y threadIdx $v0 0 -1 3 1e99 0x7fffffffffffffff 18446744073709551615 é";
    let operands = Vec::from_iter(operands.split(' '));
    let forms = [
        "(T*)X",
        "(void*)X",
        "(fp4x4_e2m1*)X",
        "(bool*)X",
        "(half)X",
        "(fp6_e3m2)(X)",
        "X[Y]",
        "X[Y:3]",
        "X[:Y]",
        "*X@Y",
        "(X+Y)",
        "(X*Y)",
        "X.w",
        "(X",
        "&X",
        "X",
    ];
    let (mut random, folder) = (fastrand::Rng::with_seed(5), tempfile::tempdir().unwrap());
    let mut session = among_small_floats(Client::Gdb, &Sample::new("small_floats.hip"));
    for _ in 0..if wavestub_harness::long() {
        20_000
    } else {
        400
    } {
        let [first, other, last] = [(); 3].map(|()| *random.choice(&operands).unwrap());
        let text = (0..2).fold(first.to_owned(), |text, _| {
            random
                .choice(forms)
                .unwrap()
                .replace('X', &text)
                .replace('Y', other)
        });
        let command = match random.u8(..4) {
            0 => format!("stats {text} {last}"),
            1 => format!("save {}/a {text} {last},{other}", folder.path().display()),
            2 => format!("print --frame {last} {text}"),
            _ => format!("print {text}"),
        };
        let answer = session.monitor(&format!("{command} --json"));
        assert!(
            serde_json::from_str::<serde_json::Value>(&answer).is_ok(),
            "{command}: {answer}"
        );
    }
    assert_eq!(session.resume().reason, Reason::Exited(0));
}
