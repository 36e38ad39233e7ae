//! Code objects that come and go: from files, from memory, and with a library loaded late.

use std::path::PathBuf;
use std::process::Command;

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, assert_contains, long, rocm, root, run,
    scenarios, wave_size,
};

fn module(name: &str, amount: u32) -> PathBuf {
    let (name, amount) = (format!("-DNAME={name}"), format!("-DAMOUNT={amount}"));
    let flags = ["--genco", &name, &amount];
    Sample::new("module.hip").flags(flags).build()
}

/// Odd rounds add 100 and even ones 1. The daemon has 256 descriptors.
fn loader(rounds: u32) -> Launch {
    Launch::new(Sample::new("loader.hip").build())
        .args([rounds.to_string()])
        .args([module("first", 1), module("second", 100)])
        .through(["prlimit", "--nofile=256"])
}

/// A program with no GPU code. It has the libc that a plugin's runtime needs.
fn plugin_host() -> PathBuf {
    let flags = run(Command::new(root().join("scripts/link-flags")).arg(rocm())).success();
    Sample::new("host.c").flags(flags.lines()).build()
}

fn knows(session: &mut Session, name: &str) -> bool {
    let answer = session.either(
        &format!("info address {name}"),
        &format!("image lookup -s {name}"),
    );
    answer.contains("0x")
}

fn places(session: &mut Session) -> Vec<String> {
    session.backtrace().iter().map(|it| it.place()).collect()
}

#[test]
fn gdb_keeps_a_breakpoint_only_in_the_variant_that_loads() {
    let sample = Sample::new("saxpy.hip").targets(["gfx90a:xnack+", "gfx90a:xnack-"]);
    let launch = Launch::new(sample.build()).on(Node::with("gfx90a"));
    let mut session = launch.debug(Client::Gdb);
    let breakpoint = session.break_at(&sample.at("y[i] = product"));
    session.resume_to(breakpoint);
    assert!(session.thread().is_wave());
    let listing = session.command("info breakpoints");
    assert_eq!(listing.matches("saxpy.hip:").count(), 1, "{listing}");
}

scenarios! {
    fn a_large_object_is_announced_function_by_function_as_it_runs(client) {
        let sample = Sample::new("large.hip");
        let mut session = Session::start(client, &sample);
        session.allow_pending_breakpoints();
        let breakpoint = session.break_at("doubled");
        session.resume_to(breakpoint);
        assert_eq!(places(&mut session), [sample.at("int twice"), sample.at("second call")]);
        assert!(knows(&mut session, "_Z6scaledi") && !knows(&mut session, "_Z12never_calledi"));
        session.focus_lane(5);
        let item = session.integer("threadIdx.x");
        assert_eq!((session.integer("value"), session.integer("scale")), (3 * item + 7, 3));
        session.select_frame(1);
        assert_eq!((session.integer("step.amount"), session.integer("scale")), (7, 3));
        while session.resume().reason != Reason::Exited(0) {}
        assert_eq!(session.hits(breakpoint) as usize, 128 / wave_size());
        assert_eq!(session.quit().stdout, "total 50944\n");
    }

    fn a_later_client_hears_of_the_functions_that_waves_are_in(client) {
        let sample = Sample::new("large.hip");
        let mut session = Session::start(client, &sample);
        session.allow_pending_breakpoints();
        session.run_to("scaled");
        let daemon = session.lose_client();
        daemon.wait_for_listening(2);
        let mut session = Session::connect(client, &sample.build(), daemon);
        let wave = session.waves().remove(0);
        session.select(&wave);
        assert_eq!(places(&mut session), [sample.at("// direct"), sample.at("first call")]);
        assert!(!knows(&mut session, "_Z7doubledi"));
        session.allow_pending_breakpoints();
        session.run_to("doubled");
        assert_contains(&session.run_to_exit(0), "total 50944\n");
    }

    fn steps_enter_the_functions_of_a_large_object(client) {
        let sample = Sample::new("large.hip");
        let mut session = Session::start(client, &sample);
        session.allow_pending_breakpoints();
        session.run_to("scaled");
        session.finish();
        while session.frame().place() != sample.at("second call") {
            session.step_over();
        }
        session.run_to("doubled");
        session.step_over();
        assert_eq!(places(&mut session), [sample.at("through a pointer"), sample.at("second call")]);
        assert_contains(&session.run_to_exit(0), "total 50944\n");
    }

    fn a_breakpoint_follows_code_from_files_memory_and_deleted_files(client) {
        let mut session = loader(6).debug(client);
        session.allow_pending_breakpoints();
        let breakpoint = session.break_at(&Sample::new("module.hip").at("*total +="));
        for round in 0..6 {
            session.resume_to(breakpoint);
            assert_eq!(session.frame().function, ["first", "second"][round % 2]);
            assert_eq!(session.integer("*total") as usize, round / 2 * 101 + round % 2);
        }
        assert_eq!(session.resume().reason, Reason::Exited(0));
        assert_eq!(session.quit().stdout, "total 303\n");
    }

    fn symbols_come_from_what_was_loaded_and_not_from_the_file_that_is_named(client) {
        let launch = Launch::new(Sample::new("rewritten_image.hip").build());
        let mut session = launch.args([module("first", 1)]).debug(client);
        session.allow_pending_breakpoints();
        session.run_to(&Sample::new("module.hip").at("*total +="));
        assert_eq!(session.frame().function, "first");
        session.run_to_exit(0);
    }

    fn symbols_stay_right_after_many_objects_at_reused_addresses(client) {
        let rounds = if long() { 2000 } else { 60 };
        let mut session = loader(rounds).debug(client);
        session.run_to("nearly_done");
        session.allow_pending_breakpoints();
        let breakpoint = session.break_at("second");
        for _ in 0..3 {
            session.resume_to(breakpoint);
            assert_eq!(session.frame().function, "second");
        }
        assert_eq!(session.resume().reason, Reason::Exited(0));
        assert_eq!(session.quit().stdout, format!("total {}\n", rounds / 2 * 101));
    }

    fn among_many_objects_the_client_hears_of_one_at_its_launch_and_breaks_by_name(client) {
        let code = Sample::new("numbered.hip").flags(["--genco", "-g0", "-O2", "-DTABLE_BYTES=4"]);
        let launch = Launch::new(Sample::new("modules.hip").build());
        let mut session = launch.args(["objects".into(), "60".into(), code.build()]).debug(client);
        session.allow_pending_breakpoints();
        let breakpoint = session.break_at("kernel_00000");
        session.resume_to(breakpoint);
        assert_eq!(session.frame().function, "kernel_00000");
        assert!(knows(&mut session, "kernel_00059") && !knows(&mut session, "kernel_00001"));
        assert_eq!(session.resume().reason, Reason::Exited(0));
    }

    fn a_runtime_that_is_loaded_late_is_debugged(client) {
        let plugin = Sample::new("gpu_plugin.hip").flags(["-shared", "-fPIC"]);
        let mut session = Launch::new(plugin_host())
            .args(["load".into(), plugin.build()])
            .debug(client);
        session.resume().assert_signal("SIGTRAP");
        assert_eq!(session.frame().function, "triple_on_gpu");
        session.run_to(&plugin.at("return *cell"));
        assert_eq!(session.integer("*cell"), 42);
    }

    fn a_library_with_a_relative_name_has_its_gpu_symbols(client) {
        let plugin = Sample::new("gpu_plugin.hip").flags(["-shared", "-fPIC"]);
        let library = plugin.build();
        let folder = format!("--chdir={}", library.parent().unwrap().display());
        let mut session = Launch::new(plugin_host())
            .through(["env", &folder])
            .args(["load", "./gpu_plugin"])
            .debug(client);
        session.allow_pending_breakpoints();
        session.run_to(&plugin.at("__builtin_debugtrap"));
        assert!(session.thread().is_wave());
        assert_eq!(session.frame().function, "triple_on_gpu");
    }

    fn a_breakpoint_in_a_late_librarys_kernel_hits_in_a_wave(client) {
        let plugin = Sample::new("gpu_plugin.hip").flags(["-shared", "-fPIC"]);
        let mut session = Launch::new(plugin_host())
            .args(["load".into(), plugin.build()])
            .debug(client);
        session.allow_pending_breakpoints();
        session.run_to(&plugin.at("__builtin_debugtrap"));
        assert!(session.thread().is_wave());
    }
}

#[test]
fn gdb_reads_the_runtimes_compiler_only_when_its_user_asks() {
    // ROCm 7 comes with a loader that has probes, with which the plain command asks nothing.
    let plain = (rocm() != "7").then_some("sharedlibrary");
    for request in plain
        .into_iter()
        .chain(["with solib-search-path -- sharedlibrary"])
    {
        let mut session = Session::start(Client::Gdb, &Sample::new("saxpy.hip"));
        let breakpoint = session.break_at("saxpy");
        session.resume_to(breakpoint);
        // Only the compiler needs libxml2. The runtime's libelf needs zlib too.
        let withheld = ["amd_comgr_do_action", "xmlFreeDoc"].map(|it| format!("info address {it}"));
        assert_contains(&session.command("info address inflate"), " is at 0x");
        for question in &withheld {
            assert_contains(&session.command(question), "No symbol");
        }
        session.command(request);
        for question in &withheld {
            assert_contains(&session.command(question), " is at 0x");
        }
        assert_contains(&session.command("info address inflate"), " is at 0x");
        session.resume_to(breakpoint);
    }
}
