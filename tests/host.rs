//! The host side: threads, signals, registers, memory, breakpoints, libraries and exits.

use std::fs;

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, Watch, assert_contains, assert_matches, binary,
    run, scenarios,
};

fn host() -> Sample {
    Sample::new("host.c")
}

fn launch(args: &[&str]) -> Launch {
    Launch::new(host().build()).args(args)
}

fn debug(client: Client, args: &[&str]) -> Session {
    launch(args).debug(client)
}

fn functions(session: &mut Session) -> Vec<String> {
    let frames = session.backtrace();
    frames.into_iter().map(|frame| frame.function).collect()
}

scenarios! {
    fn break_step_print_and_finish(client) {
        let mut session = debug(client, &[]);
        session.run_to("compute");
        session.step();
        assert_eq!(functions(&mut session)[..3], ["add", "compute", "main"]);
        assert_eq!(session.integer("left + right"), 7);
        session.step_over();
        session.assign("sum", "100");
        assert_eq!(session.finish().as_deref(), Some("100"));
        assert_eq!(session.run_to_exit(0), "total 117\n");
    }

    fn registers_and_memory_read_and_write(client) {
        let mut session = debug(client, &[]);
        session.run_to("add");
        assert_eq!(session.words("&table", 4), [0x11, 0x22, 0x7d23242a, 0x44]);
        session.assign("table[0]", "0x2a23247d");
        session.finish();
        assert_eq!(session.register("rax"), 7);
        session.set_register("rax", 3);
        assert_eq!(session.run_to_exit(0), format!("total {}\n", 0x2a23247d + 3));
    }

    fn a_function_can_be_called(client) {
        let mut session = debug(client, &[]);
        session.run_to("compute");
        assert_eq!(session.integer("add(20, 22)"), 42);
        assert_eq!(session.run_to_exit(0), "total 24\n");
    }

    fn a_function_can_be_called_in_the_middle_of_a_system_call(client) {
        let mut session = debug(client, &["nap"]);
        session.resume_and_interrupt(|daemon| {
            let pid = daemon.process.stderr.wait_for(r"pid = (\d+)");
            daemon.process.stdout.wait_for("napping");
            while !fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") S ") {}
        });
        assert_eq!(session.integer("add(20, 22)"), 42);
        session.assign("running", "0");
        assert_contains(&session.run_to_exit(0), "woken");
    }

    fn a_call_that_crashed_and_was_unwound_leaves_no_signal_behind(client) {
        let mut session = debug(client, &[]);
        session.run_to("compute");
        if client == Client::Gdb {
            session.command("set unwindonsignal on");
        }
        assert_matches(&session.command("p crash(0)"), "SIGSEGV");
        session.command("detach");
        assert_eq!(session.quit().stdout, "total 24\n");
    }

    fn a_call_that_its_client_leaves_open_is_unwound(client) {
        // lldb by default unwinds at a fault, and passes over breakpoints.
        let call = client.pick("p", "expression -i false -u false --");
        let stopped = || {
            let mut session = launch(&[]).flags(["--on-lost-client", "run"]).debug(client);
            session.run_to("compute");
            session
        };
        let assert_survives = |session: Session| {
            assert_contains(&session.lose_client().process.finish().stdout, "total 24\n");
        };
        let mut session = stopped();
        assert_contains(&session.command(&format!("{call} crash(0)")), "SIGSEGV");
        assert_survives(session);

        let mut session = stopped();
        session.send(&format!("{call} nap()"));
        session.daemon.process.stdout.wait_for("napping");
        assert_survives(session);

        let mut session = stopped();
        session.break_at("add");
        assert_matches(&session.command(&format!("{call} add(1, 2)")), "(?i)breakpoint");
        session.command("detach");
        assert_eq!(session.quit().stdout, "total 24\n");

        // One that has returned is not unwound again.
        let mut session = stopped();
        assert_eq!(session.integer("add(20, 22)"), 42);
        session.run_to("add");
        let log = session.lose_client().process.finish().stderr;
        assert!(log.contains("exited with code 0") && !log.contains("unwound"), "{log}");
    }

    fn threads_have_real_ids_and_their_names(client) {
        let mut session = debug(client, &["threads"]);
        let pid = session.daemon.process.stderr.wait_for(r"pid = (\d+)");
        session.run_to("tick");
        let threads = session.threads();
        assert_eq!(threads[0].tid.to_string(), pid);
        let mut names: Vec<_> = threads[1..].iter().map(|t| t.name.clone()).collect();
        names.sort();
        assert_eq!(names, ["<worker&0>", "<worker&1>", "<worker&2>", "<worker&3>"]);
        assert_eq!(session.run_to_exit(0), "ticked 98\n");
    }

    fn no_threads_hit_is_lost(client) {
        let mut session = debug(client, &["threads"]);
        let breakpoint = session.break_at("tick");
        while session.resume().reason != Reason::Exited(0) {}
        assert_eq!(session.hits(breakpoint), 20);
        assert_eq!(session.quit().stdout, "ticked 98\n");
    }

    fn a_condition_picks_one_threads_hits(client) {
        let mut session = debug(client, &["threads"]);
        let breakpoint = session.break_if("tick", "worker == 2");
        for _ in 0..5 {
            session.resume_to(breakpoint);
            assert_eq!(session.integer("worker"), 2);
        }
        assert_eq!(session.resume().reason, Reason::Exited(0));
    }

    fn a_condition_finds_a_local_that_is_narrower_than_a_pointer(client) {
        for condition in ["left == 3", "&left < (int *)$rbp"] {
            let mut session = debug(client, &[]);
            let breakpoint = session.break_if("add", condition);
            let stop = session.resume_to(breakpoint);
            assert!(!stop.text.contains("cannot be tested"), "{}", stop.text);
        }
    }

    fn a_condition_that_is_seldom_true_loses_no_hit_and_takes_no_watchpoint(client) {
        // lldb takes its breakpoints out during a vfork, while the other threads run.
        let mut session = debug(client, &["race", if client == Client::Gdb { "1" } else { "0" }]);
        session.run_to("threads");
        let breakpoint = session.break_if("lap", "round % 60 == 59");
        let mut hits = Vec::new();
        while session.resume().reason != Reason::Exited(0) {
            // lldb may select a thread that forks as another hits, as it does with lldb-server.
            if client == Client::Lldb {
                let mut threads = session.threads().into_iter();
                let hit = threads.find(|it| it.text.contains("stop reason = breakpoint"));
                session.select(&hit.expect("a thread has hit the breakpoint"));
            }
            hits.push((session.integer("worker"), session.integer("round")));
            if hits.len() == 6 {
                for index in 0..4 {
                    session.watch(Watch::Write, &format!("table[{index}]"));
                }
            }
        }
        assert_eq!(session.hits(breakpoint), 20);
        // lldb shows one thread of those that hit together.
        if client == Client::Gdb {
            hits.sort_unstable();
            let rounds = |worker| [59, 119, 179, 239, 299].map(|round| (worker, round));
            assert_eq!(hits, (0..4).flat_map(rounds).collect::<Vec<_>>());
        }
    }

    fn a_signal_stops_and_is_then_delivered(client) {
        let mut session = debug(client, &["signal", "10"]);
        session.resume().assert_signal("SIGUSR1");
        assert_eq!(session.run_to_exit(0), "caught 10\n");
    }

    fn a_real_time_signal_reaches_the_program(client) {
        let mut session = debug(client, &["signal", "40"]);
        // lldb passes these with no stop.
        if client == Client::Gdb {
            session.resume().assert_signal("SIG40");
        }
        assert_eq!(session.run_to_exit(0), "caught 40\n");
    }

    fn a_crash_stops_at_its_line_and_then_kills(client) {
        let mut session = debug(client, &["crash"]);
        session.resume().assert_signal("SIGSEGV");
        assert_eq!(session.frame().place(), host().at("return *nowhere"));
        let info = session.either("p $_siginfo._sifields._sigfault.si_addr", "thread siginfo");
        assert_matches(&info, "0x0*18");
        assert_matches(&session.resume().text, "terminated with signal SIGSEGV|status = 11");
    }

    fn the_exit_status_is_reported(client) {
        assert_eq!(debug(client, &["exit", "42"]).run_to_exit(42), "");
    }

    fn arguments_and_input_reach_the_program_unchanged(client) {
        let mut session = debug(client, &["echo", "two words", "--debug", ""]);
        session.daemon.process.write("a line\n");
        assert_eq!(session.run_to_exit(0), "[two words][--debug][] read a line\n");
    }

    fn ctrl_c_stops_a_spinning_program(client) {
        let mut session = debug(client, &["spin"]);
        let stop = session.resume_and_interrupt(|daemon| {
            daemon.process.stdout.wait_for("spinning");
        });
        stop.assert_signal("SIGINT");
        session.assign("running", "0");
        assert_contains(&session.run_to_exit(0), "released");
    }

    fn a_breakpoint_waits_for_its_library(client) {
        let plugin = Sample::new("plugin.c").flags(["-shared", "-fPIC"]).build();
        let mut session = debug(client, &["load", plugin.to_str().unwrap()]);
        session.allow_pending_breakpoints();
        session.run_to("triple");
        assert_eq!(session.integer("value"), 14);
        assert_eq!(session.run_to_exit(0), "tripled 42\n");
    }

    fn a_backtrace_leads_out_of_the_vdso(client) {
        let mut session = debug(client, &["clock"]);
        session.run_to("read_clock");
        session.run_to("__vdso_clock_gettime");
        for _ in 0..6 {
            session.stepi();
            assert!(functions(&mut session).contains(&"read_clock".into()));
        }
    }

    fn a_watchpoint_catches_a_write(client) {
        let mut session = debug(client, &["signal", "17"]);
        session.run_to("raise_signal");
        session.watch(Watch::Write, "caught");
        assert_eq!(session.resume().reason, Reason::Watchpoint);
        assert_eq!(session.frame().function, "on_signal");
        assert_eq!(session.run_to_exit(0), "caught 17\n");
    }

    fn with_no_gpu_it_says_so_and_debugs_the_host(client) {
        let mut session = launch(&[]).on(Node::bare()).debug(client);
        session.daemon.process.stderr.wait_for("/dev/kfd.*host only");
        session.run_to("add");
        assert_eq!(session.run_to_exit(0), "total 24\n");
    }

    fn a_detached_program_runs_on(client) {
        let mut session = debug(client, &[]);
        let breakpoint = session.break_at("add");
        session.resume_to(breakpoint);
        session.command("detach");
        assert_eq!(session.quit().stdout, "total 24\n");
    }

    fn kill_ends_the_program_and_the_daemon(client) {
        let mut session = debug(client, &[]);
        session.run_to("add");
        session.command("kill");
        assert_eq!(session.quit().success(), "");
    }
}

#[test]
fn an_old_driver_or_no_permission_gets_its_cure_and_the_host_is_debugged() {
    for (flags, cure) in [
        (&["--driver", "1.12"][..], "1.12"),
        (&["--no-permission"], "render"),
    ] {
        let node = Node::default().flags(flags.iter().copied());
        let mut session = launch(&[]).on(node).debug(Client::Gdb);
        session.run_to("add");
        assert_eq!(session.run_to_exit(0), "total 24\n");
        let said = session.daemon.process.stderr.text();
        assert_matches(&said, &format!("{cure}.*host only"));
    }
}

#[test]
fn a_bad_command_line_names_its_fault() {
    for (args, cause) in [
        (
            ["localhost:0", "/no/such/program"],
            "cannot run /no/such/program",
        ),
        (["localhost:70000", "true"], "not a port number"),
        (["nonsense", "true"], "expected HOST:PORT"),
    ] {
        let finished = run(Node::bare().command(binary("wavestub")).args(args));
        assert_ne!(finished.status, 0);
        assert_contains(&finished.stderr, cause);
    }
}

scenarios! {
    /// Where this processor lacks AVX-512, only the unit tests of its layouts cover it.
    fn avx512_registers_are_served_if_they_exist_and_survive_a_call(client) {
        let launch = Launch::new(Sample::new("troubles.c").build()).on(Node::bare());
        let mut session = launch.args(["avx512"]).debug(client);
        if !is_x86_feature_detected!("avx512f") {
            return assert_contains(&session.either("info registers k3", "register read k3"), "Invalid register");
        }
        session.run_to("marker");
        session.either("call spoil()", "expression spoil()");
        assert_eq!(session.register("k3"), 0x1234);
        // lldb does not put the parts together.
        let whole = session.either("print/x $zmm17.v16_int32", "register read zmm17h");
        assert_matches(&whole, client.pick(r"0x1234 <repeats 16 times>", r"(?:0x34 0x12 0x00 0x00 ?){8}"));
        session.set_register("k3", 0x77);
        assert_eq!(session.run_to_exit(0), "1234 77\n");
    }
}
