//! Starting processes in gdbserver's ways, following their children, and the host's details.

use wavestub_harness::{
    Client, Daemon, Launch, Node, Reason, Sample, Session, assert_contains, assert_matches, binary,
    captures, run, scenarios,
};

use crate::{Job, extended, family, on_host, wavestub};

fn follow_child(session: &mut Session) {
    session.either(
        "set follow-fork-mode child",
        "settings set target.process.follow-fork-mode child",
    );
}

fn saxpy() -> Sample {
    Sample::new("saxpy.hip")
}

scenarios! {
    fn a_child_inherits_no_breakpoints(client) {
        for (mode, code) in [("fork", 41), ("vfork", 51)] {
            let mut session = on_host(&[mode]).debug(client);
            session.run_to("in_both");
            assert_eq!(session.integer("who"), 0);
            assert_eq!(session.run_to_exit(0), format!("child gave {code}\n"));
        }
    }

    fn a_child_can_be_followed(client) {
        for (mode, who) in [("fork", 40), ("vfork", 50)] {
            let mut session = on_host(&[mode]).debug(client);
            follow_child(&mut session);
            session.either("echo", "settings set target.process.stop-on-exec false");
            session.run_to("in_both");
            assert_eq!(session.integer("who"), who);
            session.assign("who", "8");
            assert_eq!(session.run_to_exit(9), "child gave 9\n");
        }
    }

    fn a_kernel_is_debugged_after_a_fork_and_an_exec(client) {
        let program = saxpy().build();
        let launch = Launch::new(family().build()).args(["fork".into(), program]);
        let mut session = launch.debug(client);
        follow_child(&mut session);
        session.either("catch exec", "echo");
        assert_contains(&session.resume().text, "exec");
        session.run_to(&saxpy().at("y[i] = product"));
        assert_eq!(session.integer("n + blockDim.x"), 256 + 128);
        assert_eq!(session.run_to_exit(0), "saxpy: 256 of 256 right\nchild gave 0\n");
    }

    fn each_thread_has_its_own_thread_local_variables(client) {
        let mut session = on_host(&["threads"]).debug(client);
        session.run_to("tick");
        assert_eq!(session.integer("own"), 100 + session.integer("index"));
        let main = session.threads().remove(0);
        session.select(&main);
        // lldb looks for the variable's storage in the selected frame's library.
        let depth = session.backtrace().iter().position(|frame| frame.function == "main");
        session.select_frame(depth.unwrap());
        assert_eq!(session.integer("own"), 7);
    }

    fn attaching_finds_a_hung_kernel(client) {
        let mut job = Job::start("hang");
        let (mut session, _) = job.attach(client, "");
        let wave = session.waves().remove(0);
        session.select(&wave);
        assert_eq!(session.frame().function, "stuck");
        assert_eq!(session.integer("flags[0]"), 1);
        session.command("detach");
        job.assert_right();
    }
}

#[test]
fn both_sides_of_a_fork_can_be_kept() {
    let mut session = extended(on_host(&["fork"]).start());
    session.command("set detach-on-fork off\nset schedule-multiple on\nbreak in_both");
    session.resume();
    assert_eq!(session.integer("who"), 40);
    assert_eq!(
        captures(&session.command("info inferiors"), r"process \d+").len(),
        2
    );
    assert_contains(&session.command("continue"), "exited with code 051");
    session.command("inferior 1\ncontinue");
    assert_eq!(session.integer("who"), 0);
}

#[test]
fn programs_run_and_restart_with_the_clients_arguments_environment_and_folder() {
    let mut session = extended(Daemon::start(&wavestub(&["--multi", ":0"])));
    assert_matches(&session.command("run"), "No executable|failed");
    assert_contains(&session.monitor("info waves"), "there is no process");
    let program = family().build();
    session.command(&format!(
        "file {0}\nset remote exec-file {0}",
        program.display()
    ));
    session.command("set environment FAMILY a=b c\nset cwd /usr\nrun 'two words' '$HOME' \"it's\"");
    session.command("unset environment FAMILY\nset cwd /etc\nset disable-randomization off");
    session.command("set startup-with-shell off\nbreak describe\nrun first\nrun second\ncontinue");
    assert_contains(&session.command("set cwd /no/such\nrun"), "failed");
    session.monitor("exit");
    let daemon = session.daemon.process.finish();
    assert_contains(&daemon.stderr, "/no/such: No such file");
    assert_eq!(
        daemon.success(),
        "in /usr with a=b c, fixed 1:[two words][$HOME][it's]\nin /etc with nothing, fixed 0:[second]\n"
    );
}

#[test]
fn a_wrapper_and_a_shell_start_the_program() {
    let flags = [
        "--startup-with-shell",
        "--no-disable-randomization",
        "--wrapper",
        "env",
        "FAMILY=x y",
        "--",
    ];
    let mut session = on_host(&["*", "'"]).flags(flags).debug(Client::Gdb);
    session.run_to("describe");
    assert_matches(&session.run_to_exit(0), r"with x y, fixed 0:\[\*\]\['\]");
    let refusal = run(wavestub(&["--wrapper", "false", "--", ":0"]).arg(family().build()));
    assert_contains(&refusal.stderr, "its shell or wrapper exited with code 1");
}

#[test]
fn one_session_has_a_launched_and_an_attached_process_each_with_its_waves() {
    let mut job = Job::start("hang");
    let mut session = extended(job.daemon("--multi :0").0);
    session.command(&format!("attach {}", job.pid));
    session.command(&format!(
        "add-inferior -exec {0}\ninferior 2\nset remote exec-file {0}",
        saxpy().build().display()
    ));
    session.command("start");
    session.command(&format!("break {}\ncontinue", saxpy().at("y[i] = product")));
    assert_eq!(session.integer("n"), 256);
    let threads = session.command("info threads");
    assert_matches(&threads, r#"^  1\.\d+ .*"wave \d+ stuck .*job.hip"#);
    assert_matches(&threads, r#"^\* 2\.\d+ .*"wave \d+ saxpy .*saxpy.hip"#);
    assert_contains(&session.command("delete\ncontinue"), "exited normally");
    session.command("inferior 1\ndetach");
    job.assert_right();
}

#[test]
fn an_exec_is_caught_at_its_call_and_at_its_return() {
    let program = family().build();
    let launch = on_host(&["exec", program.to_str().unwrap(), "call"]);
    let mut session = launch.debug(Client::Gdb);
    session.command("catch syscall execve");
    assert_contains(&session.command("continue"), "call to syscall execve");
    assert_matches(
        &session.command("continue"),
        "(?s)executing new program.*returned from syscall execve",
    );
    assert_eq!(session.resume().reason, Reason::Exited(0));
}

#[test]
fn system_calls_are_caught() {
    let mut session = on_host(&["call"]).debug(Client::Gdb);
    session.command("catch syscall getppid");
    assert_contains(&session.command("continue"), "call to syscall getppid");
    assert_contains(
        &session.command("continue"),
        "returned from syscall getppid",
    );
    assert_eq!(
        session.register("rax"),
        u64::from(wavestub_harness::tracer_of(session.daemon.process.pid()).unwrap())
    );
    assert_eq!(session.resume().reason, Reason::Exited(0));
}

#[test]
fn a_signals_information_can_be_changed_and_a_detach_delivers_it() {
    let mut session = on_host(&["signal"]).debug(Client::Gdb);
    session.resume().assert_signal("SIGUSR1");
    assert_eq!(session.integer("$_siginfo.si_signo"), 10);
    session.assign("$_siginfo.si_errno", "35");
    session.command("detach");
    assert_eq!(session.quit().stdout, "signal 10 with errno 35\n");
}

#[test]
fn ranks_that_are_not_chosen_just_run() {
    let rank = |number: &str| {
        let mut command = Node::bare().command(binary("wavestub"));
        command
            .args(["--ranks", "1-2", ":0"])
            .arg(family().build())
            .arg("leaf");
        command.env("PMI_RANK", number);
        command
    };
    assert_eq!(run(&rank("3")).status, 51);
    Session::connect(Client::Gdb, &family().build(), Daemon::start(&rank("2"))).run_to_exit(51);
}

#[test]
fn processes_are_listed_and_tracing_is_turned_on_from_the_client() {
    let mut session = on_host(&["<a&b>"]).debug(Client::Gdb);
    assert_matches(
        &session.command("info os processes"),
        r"^\d+ +\w+ +\S*family <a&b>",
    );
    session.monitor("set debug 1");
    session.stepi();
    session.daemon.process.stderr.wait_for("<- vCont;s");
}

#[test]
fn a_client_can_do_without_the_thread_packets() {
    let mut session = on_host(&["leaf"])
        .flags(["--disable-packet=threads"])
        .debug(Client::Gdb);
    session.command("set debug remote 1");
    assert_contains(&session.stepi().text, "Sending packet: $s#");
    session.command("set debug remote 0");
    session.run_to_exit(51);
}

scenarios! {
    fn a_step_goes_through_one_system_call(client) {
        let mut session = on_host(&["call"]).debug(client);
        let parent = wavestub_harness::tracer_of(session.daemon.process.pid()).unwrap();
        session.run_to("main");
        session.run_to("getppid");
        let length = (0..4).find_map(|_| {
            let before = session.pc();
            session.stepi();
            (session.register("rax") == u64::from(parent)).then(|| session.pc() - before)
        });
        assert_eq!(length, Some(2));
        assert_eq!(session.resume().reason, Reason::Exited(0));
    }
}
