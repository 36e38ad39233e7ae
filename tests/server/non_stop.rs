//! gdb's non-stop mode, for host threads and for waves.

use wavestub_harness::{
    Client, Daemon, Launch, Sample, Session, assert_contains, captures, wait_until, wave_size,
};

use crate::{Job, family, on_host};

fn connect(program: &Sample, daemon: Daemon) -> Session {
    let connect = format!("target remote localhost:{}", daemon.port);
    let flags = ["-iex", "set sysroot /", "-iex", "set non-stop on"];
    let mut session = Session::open(Client::Gdb, &flags, Some(&program.build()), daemon);
    session.command(&connect);
    session
}

/// Waits until so many threads whose rows hold `text` are stopped, and gives their numbers.
fn await_stopped(session: &mut Session, text: &str, count: usize) -> Vec<String> {
    wait_until("the threads have stopped", || {
        let list = session.command("info threads");
        let rows = list
            .lines()
            .filter(|row| row.contains(text) && !row.contains("(running)"));
        let numbers: Vec<_> = rows
            .flat_map(|row| captures(row, r"^[* ] (\d+) "))
            .map(String::from)
            .collect();
        (numbers.len() == count).then_some(numbers)
    })
}

#[test]
fn one_host_thread_stops_and_steps_while_another_runs() {
    let mut session = connect(&family(), on_host(&["threads"]).start());
    session.command("break tick if index == 1\ncontinue -a &");
    let stopped = await_stopped(&mut session, "tick", 1).remove(0);
    session.command(&format!("thread {stopped}"));
    let (own, other) = (session.integer("counts[1]"), session.integer("counts[0]"));
    wait_until("the other has counted", || {
        (session.integer("counts[0]") > other + 2).then_some(())
    });
    assert_eq!(session.integer("counts[1]"), own);
    session.command("next");
    assert_eq!(session.integer("counts[1]"), own + 1);
    session.command("delete\ninterrupt -a");
    await_stopped(&mut session, "Thread", 3);
    session.command("set var running = 0\ncontinue -a &");
    session.wait_for("exited normally");
    assert_eq!(session.quit().stdout, "joined\n");
}

#[test]
fn each_wave_stops_once_and_goes_on_alone_while_the_host_runs() {
    let grid = Sample::new("grid.hip");
    let mut session = connect(&grid, Launch::new(grid.build()).args(["bump", "2"]).start());
    let breakpoint = session.break_at(&grid.at("cells[i] += 1"));
    session.command("continue -a &");
    let count = 256 / wave_size();
    let waves = await_stopped(&mut session, "wave ", count);
    assert_contains(&session.command("info threads 1"), "(running)");
    session.command(&format!("thread {}", waves[0]));
    let index = session.integer("i");
    session.command("next");
    assert_eq!(session.integer("cells[i]"), 1);
    session.command("continue &");
    await_stopped(&mut session, "wave ", count - 1);
    session.command(&format!("thread {}", waves[1]));
    assert_eq!(
        (
            session.integer("cells[i]"),
            session.integer(&format!("cells[{index}]"))
        ),
        (0, 1)
    );
    assert_eq!(session.hits(breakpoint), count as u64);
    session.command("continue -a &");
    session.wait_for("exited normally");
    assert_eq!(session.quit().stdout, "sum 256\n");
}

#[test]
fn a_running_wave_of_an_attached_job_is_interrupted_by_itself() {
    let mut job = Job::start("hang");
    let mut session = connect(&Job::sample(), job.daemon("--attach :0 PID").0);
    let wave = await_stopped(&mut session, "wave ", 1).remove(0);
    session.command("continue -a &");
    await_stopped(&mut session, "Thread", 0);
    session.command(&format!("thread {wave}\ninterrupt"));
    assert_eq!(await_stopped(&mut session, "Thread", 1), [wave]);
    assert_eq!(session.frame().function, "stuck");
    session.command("detach");
    job.assert_right();
}

#[test]
fn kernel_events_go_to_the_daemons_log() {
    let sample = Sample::new("ending.hip");
    let mut session = connect(&sample, Launch::new(sample.build()).start());
    session.command("monitor set kernel-events on\ncontinue -a &");
    session
        .daemon
        .process
        .stderr
        .wait_for(r"(?s)kernel fill .*started.*kernel fill .*(ended)");
}
