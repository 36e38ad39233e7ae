//! The lane in focus: choosing it, stepping it, and stopping on a condition in it.

use wavestub_harness::{
    Client, Launch, Reason, Sample, Session, assert_contains, assert_matches, captures, scenarios,
    wave_size,
};

fn lanes() -> Sample {
    Sample::new("lanes.hip")
}

fn debug(client: Client, kernel: &str) -> Session {
    Launch::new(lanes().build()).args([kernel]).debug(client)
}

/// What `diverge` prints when nothing disturbs it.
fn diverge_sum() -> String {
    let result = |i: i64| i % 4 * 100 + if i % 2 == 0 { i * 10 + 1 } else { -i - 2 };
    format!("sum {}\n", (0..400).map(result).sum::<i64>())
}

/// Stops at the line that holds `text`, in the one work-item for which `condition` holds.
fn stop_where(session: &mut Session, text: &str, condition: &str) {
    let answer = session.monitor(&format!("break {} if {condition}", lanes().at(text)));
    let number = assert_matches(&answer, r"\d+").to_owned();
    session.resume();
    assert_eq!(session.frame().place(), lanes().at(text));
    session.monitor(&format!("delete {number}"));
}

/// Requires each `next` to come to the line that holds the next of `texts`.
fn assert_next_visits(session: &mut Session, texts: &[&str]) {
    let wave = session.thread().tid;
    for text in texts {
        session.step_over();
        assert_eq!(
            session.frame().place(),
            lanes().at(text),
            "on the way to `{text}`"
        );
        assert_eq!(session.thread().tid, wave);
    }
}

fn triple(session: &mut Session, name: &str) -> [i64; 3] {
    ["x", "y", "z"].map(|axis| session.integer(&format!("{name}.{axis}")))
}

scenarios! {
    fn coordinates_print_in_three_dimensions(client) {
        let mut session = debug(client, "place");
        let condition = "blockIdx.x == 1 && blockIdx.y == 2 && blockIdx.z == 1 && threadIdx.y == 1";
        stop_where(&mut session, "out[0] = 7", condition);
        assert_eq!(triple(&mut session, "blockIdx"), [1, 2, 1]);
        assert_eq!(triple(&mut session, "blockDim"), [5, 4, 2]);
        assert_eq!(triple(&mut session, "gridDim"), [2, 3, 2]);
        assert_eq!(triple(&mut session, "threadIdx"), [0, 1, 0]);
        session.focus_lane(28);
        assert_eq!(triple(&mut session, "threadIdx"), [3, 1, 1]);
    }

    fn the_focus_starts_on_the_first_active_lane_and_moves(client) {
        let mut session = debug(client, "diverge");
        session.run_to(&lanes().at("result -= 2"));
        assert_eq!(session.register("lane"), 1);
        let first = session.integer("i");
        assert_eq!(session.integer("result"), -first);
        session.focus_lane(3);
        assert_eq!(session.integer("i"), first + 2);
        assert_eq!(session.integer("result"), -first - 2);
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn inactive_lanes_and_partly_filled_waves_show_as_such(client) {
        let mut session = debug(client, "diverge");
        stop_where(&mut session, "result -= 2", "i == 99");
        let filled = 100 % wave_size();
        if client == Client::Gdb {
            let counts = format!("{} of {filled} active", filled / 2);
            assert_contains(&session.thread().text, &counts);
        }
        assert_matches(&session.monitor("info lanes"), &format!("no work-item +{filled}-"));
        session.focus_lane(2);
        assert_matches(&session.monitor("info lanes"), r"inactive +0,2\b");
        let beyond = session.either(&format!("set $lane = {filled}"), &format!("register write lane {filled}"));
        assert!(!beyond.trim().is_empty() || session.try_print("threadIdx.x").is_err());
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn next_visits_only_the_side_of_an_even_lane(client) {
        let mut session = debug(client, "diverge");
        stop_where(&mut session, "if (i % 2 == 0)", "i == 104");
        let path = ["result = i * 10", "result += 1;", "} else {", "for (int round", "out[i] = result"];
        assert_next_visits(&mut session, &path);
        assert_eq!(session.integer("result"), 1041);
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn next_visits_only_the_side_and_the_rounds_of_an_odd_lane(client) {
        let mut session = debug(client, "diverge");
        stop_where(&mut session, "if (i % 2 == 0)", "i == 205");
        let (head, body) = ("for (int round", "result += 100");
        let path = ["result = negate(i)", "result -= 2", head, body, head, "out[i] = result"];
        assert_next_visits(&mut session, &path);
        assert_eq!(session.integer("result"), -107);
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn step_finish_and_until_keep_the_lane(client) {
        let mut session = debug(client, "diverge");
        stop_where(&mut session, "result = negate(i)", "i == 11");
        session.step();
        assert_eq!(session.frame().place(), lanes().at("int negated ="));
        assert_eq!(session.integer("value"), 11);
        assert_eq!(session.finish().as_deref(), Some("-11"));
        let line = lanes().line("out[i] = result");
        // lldb's `thread until` needs a caller, which a kernel lacks.
        session.either(&format!("until {line}"), &format!("tbreak lanes.hip:{line}\ncontinue"));
        assert_eq!(session.frame().line, line);
        assert_eq!((session.integer("i"), session.integer("result")), (11, 287));
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn dynamic_shared_memory_starts_after_the_static_arrays(client) {
        let mut session = debug(client, "staged");
        session.run_to(&lanes().at("// staged"));
        assert_eq!(session.print("((double *)__lds_dynamic)[3]"), "3.5");
        assert_eq!(session.integer("__lds_dynamic - __lds"), 8);
        assert_eq!(session.integer("(int)marks[4]"), 1);
    }

    fn next_crosses_a_barrier(client) {
        let mut session = debug(client, "reverse");
        stop_where(&mut session, "__syncthreads", "t == 5");
        assert_next_visits(&mut session, &["int mirrored", "out[t] = mirrored"]);
        assert_eq!(session.integer("mirrored"), 122);
        assert_eq!(session.run_to_exit(0), format!("sum {}\n", 127 * 64));
    }

    fn a_lone_wave_at_a_barrier_lets_its_workgroup_come_and_says_so(client) {
        let mut session = debug(client, "reverse");
        session.run_to(&lanes().at("__syncthreads"));
        let t = session.integer("t");
        let text = session.either("set scheduler-locking on\nnext", "thread step-over -m this-thread");
        assert_contains(&text, "barrier");
        assert_eq!(session.frame().place(), lanes().at("int mirrored"));
        assert_eq!(session.integer("tile[127 - t]"), 127 - t);
        session.either("set scheduler-locking off", "thread list");
        assert_eq!(session.run_to_exit(0), format!("sum {}\n", 127 * 64));
    }

    fn a_line_that_no_lane_takes_makes_no_hit(client) {
        let mut session = debug(client, "diverge");
        session.break_at(&lanes().at("no lane comes here"));
        assert_eq!(session.resume().reason, Reason::Exited(0));
    }

    fn a_monitor_condition_on_floats_stops_once_in_its_lane(client) {
        let mut session = debug(client, "diverge");
        let place = lanes().at("out[i] = result");
        session.monitor(&format!("break {place} if threadIdx.x == 37 && half > 100.5f && x[i] < 300"));
        session.resume();
        assert_eq!(session.frame().place(), place);
        assert_eq!(session.integer("i"), 237);
        assert_eq!(session.resume().reason, Reason::Exited(0));
        assert_eq!(session.quit().stdout, diverge_sum());
    }

    fn a_bad_monitor_condition_is_explained(client) {
        let mut session = debug(client, "diverge");
        let place = lanes().at("out[i] = result");
        assert_contains(&session.monitor(&format!("break {place} if i ==")), "expected a value");
        session.monitor(&format!("break {place} if missing == 1"));
        assert_contains(&session.resume().text, "no variable `missing`");
        session.monitor("delete 1");
        assert_eq!(session.run_to_exit(0), diverge_sum());
    }

    fn monitor_expressions_reach_every_kind_of_variable(client) {
        let mut session = debug(client, "particles");
        stop_where(&mut session, "particle.height()", "particle.position[2] == 1.75f");
        for (expression, value) in [
            ("particle", "{id = 7, position = {0.5, 1.5, 1.75}, colour = Green, charge = -3, mass = 70000, next = 0x0}"),
            ("other.next->id + alias", "14"),
            ("other.next == &particle && !particle.next", "true"),
            ("particle.colour == Green", "true"),
            ("particle.mass - 70001 < 0", "true"),
            ("small / 2", "3.5"),
            ("table", "{{1, 2, 3}, {4, 5, 6}}"),
            ("*(table[1] + 2) + (&out[5] - out)", "11"),
        ] {
            assert_contains(&session.monitor(&format!("print {expression}")), value);
        }
        stop_where(&mut session, "float height()", "id == 9 && position[2] > 2");
        assert_eq!(session.integer("threadIdx.x"), 9);
    }
}

#[test]
fn gdbs_conditions_stop_in_the_lane_that_matched() {
    let mut session = debug(Client::Gdb, "diverge");
    let by_place = session.break_if(
        &lanes().at("float half"),
        "threadIdx.x == 37 && blockIdx.x == 2",
    );
    let by_local = session.break_if(&lanes().at("out[i] = result"), "result == -139 && i == 237");
    for breakpoint in [by_place, by_local] {
        session.resume_to(breakpoint);
        assert_eq!(session.integer("i"), 237);
        assert_eq!(session.register("lane"), 37 % wave_size() as u64);
    }
    assert_eq!(session.resume().reason, Reason::Exited(0));
    assert_eq!(session.quit().stdout, diverge_sum());
}

#[test]
fn a_condition_on_the_thread_index_holds_in_each_shape_of_workgroup_that_has_it() {
    let mut session = debug(Client::Gdb, "shapes");
    let breakpoint = session.break_if(&lanes().at("out[0] = 7"), "threadIdx.x == 70");
    for width in [128, 128, 71, 71] {
        session.resume_to(breakpoint);
        assert_eq!(session.integer("blockDim.x"), width);
        assert_eq!(session.integer("threadIdx.x"), 70);
    }
    assert_eq!(session.resume().reason, Reason::Exited(0));
}

#[test]
fn reaching_one_work_item_takes_no_more_packets_in_a_larger_grid() {
    let resumes = |blocks: &str| {
        let mut session = Launch::new(lanes().build())
            .args(["place", blocks])
            .debug(Client::Gdb);
        let condition = "blockIdx.x == 1 && blockIdx.y == 2 && blockIdx.z == 1 && threadIdx.x == 3";
        let breakpoint = session.break_if(&lanes().at("out[0] = 7"), condition);
        session.command("set debug remote 1");
        let stop = session.resume_to(breakpoint);
        captures(&stop.text, r"Sending packet: \$vCont;").len()
    };
    let (small, large) = (resumes("2"), resumes("200"));
    assert!(small > 0 && large <= small + 4, "{small} and {large}");
}

#[test]
fn gdb_steps_a_line_by_its_range() {
    let mut session = debug(Client::Gdb, "diverge");
    session.run_to(&lanes().at("float half"));
    session.command("set debug remote 1");
    let text = session.step_over().text;
    assert_contains(&text, "$vCont;r");
    assert!(
        captures(&text, r"Sending packet: \$vCont;").len() <= 4,
        "{text}"
    );
}
