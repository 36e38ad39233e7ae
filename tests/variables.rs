//! Variables, address spaces and lanes in a kernel, as gdb and lldb show them.

use wavestub_harness::{
    Client, Reason, Sample, Session, assert_contains, assert_matches, capture, root, scenarios,
};

/// Upstream clang and AMD's back ends, whose DWARF differs from it in every location.
const COMPILERS: [&str; 3] = ["scripts/hipcc", "scripts/hipcc-amd", "scripts/hipcc-amd-10"];

/// Stops the first wave of the first workgroup at the line of `variables.hip` that holds `text`.
fn stop_at(client: Client, compiler: &str, text: &str) -> Session {
    let sample = Sample::new("variables.hip").compiler(compiler);
    let mut session = Session::start(client, &sample);
    let condition = "blockIdx.x == 0 && threadIdx.x == 0 && threadIdx.y == 0";
    let breakpoint = session.break_if(&sample.at(text), condition);
    let stop = session.resume_to(breakpoint);
    assert!(!stop.text.contains("error"), "{}", stop.text);
    session.delete_all();
    session
}

fn optimised(client: Client, compiler: &str, text: &str) -> Session {
    let sample = Sample::new("optimised.hip")
        .compiler(compiler)
        .flags(["-O2"]);
    let mut session = Session::start(client, &sample);
    // lldb would also stop at the next line of inlined host code.
    session.either("echo", "settings set target.move-to-nearest-code false");
    session.run_to(&sample.at(text));
    session
}

/// For a global in a namespace, lldb 19 finds the host's stand-in too, and will not choose.
#[track_caller]
fn assert_qualified(session: &mut Session, name: &str, value: &str) {
    match session.try_print(name) {
        Err(complaint) if complaint.contains("is ambiguous") => {
            assert_contains(
                &session.monitor(&format!("print {name}")),
                &format!(": {value}\n"),
            );
        }
        shown => assert_eq!(shown.as_deref(), Ok(value)),
    }
}

#[track_caller]
fn assert_values(session: &mut Session, expected: &[(&str, &str)]) {
    for (expression, value) in expected {
        assert_eq!(session.print(expression), *value, "{expression}");
    }
}

/// Requires that a client shows no value for `expression`.
#[track_caller]
fn assert_unknown(session: &mut Session, expression: &str) {
    let (Ok(answer) | Err(answer)) = session.try_print(expression);
    assert_matches(
        &answer,
        "optimized out|not available|Cannot access memory|read memory|error:",
    );
}

scenarios! {
    fn arguments_locals_and_globals_of_every_type_print(client) {
        for compiler in COMPILERS {
            let mut session = stop_at(client, compiler, "all set");
            session.focus_lane(13);
            assert_values(&mut session, &[
                ("id", "13"),
                ("wide", "-1099511627789"),
                ("odd", "true"),
                ("flags.high", "-13"),
                ("origin.z", "1.5"),
                ("point.y", "13.25"),
                ("point.z", "19.5"),
                ("row.cells[2]", "13"),
                ("grid[1][2] + grid[0][1]", "15"),
                ("out[0]", "77"),
                ("table[2]", "30"),
            ]);
            assert_qualified(&mut session, "tuning::bonus", "7");
            assert_contains(&session.print("letter"), "'w'");
            assert_contains(&session.print("colour"), "blue");
            assert_eq!(session.integer("nothing"), 0);
        }
    }

    fn built_ins_follow_the_lane_and_an_empty_lane_has_none(client) {
        let mut session = stop_at(client, COMPILERS[0], "all set");
        for (lane, x, y) in [(0, "0", "0"), (27, "7", "2"), (9, "9", "0")] {
            session.focus_lane(lane);
            assert_values(&mut session, &[("threadIdx.x", x), ("threadIdx.y", y)]);
        }
        assert_values(&mut session, &[
            ("blockIdx.x", "0"),
            ("blockDim.x", "10"),
            ("blockDim.y", "4"),
            ("gridDim.x", "2"),
            ("gridDim.z", "1"),
        ]);
        let refusal = session.either("set var $lane = 40", "register write lane 40");
        assert_matches(&refusal, "Could not write|Failed to write");
        let host = session.threads().remove(0);
        session.select(&host);
        assert_unknown(&mut session, "threadIdx.x");
    }

    fn pointers_lead_into_the_focused_lanes_private_memory_and_lds(client) {
        let mut session = stop_at(client, COMPILERS[0], "all set");
        for lane in [3, 21] {
            session.focus_lane(lane);
            for expression in ["*head.mine", "*head.next->mine", "*head.next->shared"] {
                assert_eq!(session.integer(expression), i64::from(lane), "{expression}");
            }
        }
        assert_values(&mut session, &[
            ("head.mine == &id", "true"),
            ("head.next == &tail", "true"),
            ("tail.shared - tile", "21"),
            ("head.shared[39]", "39"),
            ("*head.global", "77"),
        ]);
        assert_eq!(session.integer("tail.lookalike >> 48"), 2, "only pointers are translated");
    }

    fn shared_arrays_and_raw_addresses_print(client) {
        for compiler in COMPILERS {
            let mut session = stop_at(client, compiler, "all set");
            session.focus_lane(6);
            assert_values(&mut session, &[("tile[17]", "17"), ("weights[3]", "3.5")]);
            let offset = |session: &mut Session, name| session.integer(&format!("(long)&{name} & 0xffffff"));
            let tile = offset(&mut session, "tile");
            assert_eq!(session.words(&format!("__lds+{}", tile + 8), 3), [2, 3, 4]);
            let id = offset(&mut session, "id");
            assert_eq!(session.integer(&format!("*(int *)(__private_lane + {id})")), 6);
            let row = id * wavestub_harness::wave_size() as i64;
            assert_eq!(session.words(&format!("__private_wave+{row}"), 3), [0, 1, 2]);
            assert_unknown(&mut session, "*(int *)(__lds + 100000)");
        }
    }

    fn linked_and_managed_globals_are_the_devices_own(client) {
        let part = root().join("tests/kernels/linked_part.hip");
        let sample = Sample::new("linked.hip").flags(["-fgpu-rdc", part.to_str().unwrap()]);
        let mut session = Session::start(client, &sample);
        session.run_to(&sample.at("all are set"));
        assert_values(&mut session, &[("own", "11"), ("foreign", "22"), ("factor", "3"), ("managed", "8")]);
        assert_qualified(&mut session, "near::by", "44");
        assert_qualified(&mut session, "far::away", "33");
        assert_contains(&session.monitor("print managed + foreign"), "30");
        session.assign("managed", "40");
        assert_eq!(session.run_to_exit(0), "managed 40\n");
    }

    fn each_frame_of_a_recursion_has_its_own_variables(client) {
        for compiler in COMPILERS {
            let mut session = stop_at(client, compiler, "at the bottom");
            session.focus_lane(4);
            for depth in 0..3 {
                session.select_frame(depth as usize);
                assert_eq!(session.integer("depth"), depth);
                assert_eq!(session.integer("here"), 100 * depth + 4);
                assert_eq!(session.integer("counted.copies"), 2 - depth);
                assert_values(&mut session, &[("point.z", "6"), ("*links->next->mine", "4")]);
            }
            session.select_frame(3);
            assert_values(&mut session, &[("id", "4"), ("tile[4]", "4")]);
        }
    }

    fn methods_of_templates_and_inlined_functions_have_their_variables(client) {
        let mut session = stop_at(client, COMPILERS[0], "in a method");
        session.focus_lane(5);
        assert_values(&mut session, &[("sum", "8"), ("this->cells[2]", "5")]);
        let mut session = stop_at(client, COMPILERS[0], "in an inlined function");
        session.focus_lane(5);
        assert_values(&mut session, &[("side", "5"), ("area", "25")]);
        session.select_frame(1);
        assert_eq!(session.print("point.x"), "5");
    }

    fn assignments_change_what_the_kernel_computes(client) {
        let mut session = stop_at(client, COMPILERS[0], "// last");
        session.focus_lane(5);
        session.assign("extra", "20000");
        session.assign("head.shared", "&grid[0][1]");
        session.assign("grid[0][1]", "300");
        session.assign("weights[0]", "40");
        session.assign("offset", "1");
        assert!(session.try_print("head.mine = (int *)&threadIdx").is_err());
        assert_contains(&session.run_to_exit(0), "out[0] 41, out[5] 20341");
    }

    fn optimised_variables_are_read_and_written_in_their_registers(client) {
        for compiler in COMPILERS {
            let mut session = optimised(client, compiler, "in leaf");
            session.focus_lane(5);
            assert_values(&mut session, &[("small", "15")]);
            assert_unknown(&mut session, "triple.dropped");
            // Upstream clang gives a struct in pieces no location, and AMD's may lose half of `large`.
            let has_pieces = compiler != COMPILERS[0];
            match session.try_print("large") {
                Ok(value) if value == "21474836485" => {}
                _ if has_pieces => assert_unknown(&mut session, "large"),
                other => panic!("{other:?}"),
            }
            if has_pieces {
                assert_matches(&session.monitor("print triple"), "first = 16, dropped = <.*>, last = 45");
            }
            if has_pieces && client == Client::Gdb {
                assert_eq!(session.print("triple"), "{first = 16, dropped = <optimized out>, last = 45}");
                assert_eq!(session.print("triple.first + triple.last"), "61");
            }
            assert_eq!(session.integer("cell[1]"), 0);
            session.assign("small", "500");
            assert_contains(&session.run_to_exit(0), "out[5] 502");
        }
    }

    fn an_optimised_kernels_arguments_come_from_its_launch(client) {
        for compiler in COMPILERS {
            let mut session = optimised(client, compiler, "in a branch");
            assert_values(&mut session, &[("count", "32"), ("shape.rows", "3"), ("shape.scale", "0.5")]);
            let out = session.integer("out");
            assert_eq!(session.integer("moved__at_launch"), out);
            assert_contains(&session.monitor("print moved__at_launch == out"), "true");
            // The kernel has added to this one, so its launch value would be wrong.
            if session.try_print("moved").is_ok_and(|shown| shown.contains("0x")) {
                assert_eq!(session.integer("moved"), out + 4 * 32);
            }
            session.focus_lane(8);
            assert_eq!(session.print("quarter"), "2");
            session.focus_lane(9);
            assert_unknown(&mut session, "quarter");
        }
    }

    fn a_condition_on_an_optimised_kernel_can_name_its_arguments(client) {
        for compiler in COMPILERS {
            let saxpy = Sample::new("saxpy.hip").compiler(compiler).flags(["-O2"]);
            let mut session = Session::start(client, &saxpy);
            let breakpoint = session.break_if("saxpy", "n == 256 && blockIdx.x == 1");
            session.resume_to(breakpoint);
            assert_values(&mut session, &[("blockIdx.x", "1"), ("a", "2")]);
            assert_eq!(session.run_to_exit(0), "saxpy: 256 of 256 right\n");
        }
    }

    fn finish_shows_the_focused_lanes_result_of_any_type(client) {
        let mut session = Session::start(client, &Sample::new("results.hip"));
        let mut result = |function| {
            session.run_to(function);
            session.focus_lane(3);
            session.send("finish");
            let text = session.wait_for_stop().text;
            let value = capture(&text, r"(?:Value returned is|Return value: .*?) \$\d+ = ((?s).*)");
            value.map(|value| value.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        assert_matches(&result("give_float").unwrap(), r"^3\.5\b");
        assert_matches(&result("give_double").unwrap(), r"^3\.125\b");
        assert_matches(&result("give_long").unwrap(), r"^-1099511627779\b");
        let pointer = assert_matches(&result("give_pointer").unwrap(), "(0x[0-9a-f]+)").to_owned();
        assert_matches(&result("give_mixed").unwrap(), r"whole = 3,? part = 1\.5,? rest = 2\.25");
        assert_matches(&result("give_wide").unwrap(), r"5, (?:\[5\] = )?3\b");
        assert_contains(&result("give_letters").unwrap(), "abcdefg3");
        // Its address is lost with the call, so there is no value rather than a wrong one.
        assert!(!result("give_huge").is_some_and(|value| value.contains("= 0") || value.contains("{0")));
        assert_eq!(session.integer(&format!("*(int *){pointer}")), 31);
    }
}

#[test]
fn gdbs_conditions_read_each_kind_of_variable_in_every_lane() {
    let stops_once = |sample: Sample, text: &str, condition: &str, lane: u64| {
        let mut session = Session::start(Client::Gdb, &sample);
        let breakpoint = session.break_if(&sample.at(text), condition);
        session.resume_to(breakpoint);
        assert_eq!(session.register("lane"), lane, "{condition}");
        assert_eq!(session.resume().reason, Reason::Exited(0));
    };
    for compiler in COMPILERS {
        let plain = Sample::new("variables.hip").compiler(compiler);
        let kinds = "blockIdx.x == 1 && letter == 119 && odd && wide < -1099511627786 \
            && row.cells[2] > 12 && flags.high < -14 && *head.mine > 16 && *tail.shared == 1019 \
            && out != 0 && grid[id % 2][2] == 19";
        stops_once(plain, "all set", kinds, 19);
        let optimised = Sample::new("optimised.hip").compiler(compiler);
        let kinds = "small > 26 && cell[1] == 0";
        stops_once(optimised.flags(["-O2"]), "in leaf", kinds, 17);
    }
}
