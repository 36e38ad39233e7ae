//! Code objects that come and go: from files, from memory, and with a library loaded late.

use std::path::PathBuf;
use std::process::Command;

use wavestub_harness::{Launch, Reason, Sample, long, rocm, root, run, scenarios};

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

scenarios! {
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
        let mut knows = |name: &str| {
            let answer = session.either(&format!("info address {name}"), &format!("image lookup -s {name}"));
            answer.contains("0x")
        };
        assert!(knows("kernel_00059") && !knows("kernel_00001"));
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
