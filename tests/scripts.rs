//! The optional Python that `wavestub script` prints, loaded in stock gdb and lldb.

use std::process::Command;

use wavestub_harness::{
    Client, Sample, Session, assert_contains, assert_matches, binary, captures, run, scenarios,
};

const OUTPUT: &str = "total 9984, error 101\n";

fn sample() -> Sample {
    Sample::new("commands.hip")
}

/// A session with the script loaded, and `max_waves` listed, at the line that holds `text`.
fn stopped(client: Client, max_waves: u32, text: &str) -> Session {
    let mut printer = Command::new(binary("wavestub"));
    let script = run(printer.args(["script", client.pick("gdb", "lldb")])).success();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu_commands.py");
    std::fs::write(&path, script).unwrap();
    let mut session = Session::start(client, &sample());
    let load = client.pick("source", "command script import");
    assert_eq!(session.command(&format!("{load} {}", path.display())), "");
    session.command(&format!("gpu set max-waves {max_waves}"));
    session.run_to(&sample().at(text));
    session
}

fn completions(session: &mut Session, line: &str) -> String {
    let lldb = format!(
        "script found = lldb.SBStringList(); \
         _ = lldb.debugger.GetCommandInterpreter().HandleCompletion('{line}', {}, 0, -1, found); \
         print(*found)",
        line.len()
    );
    session.either(&format!("complete {line}"), &lldb)
}

scenarios! {
    fn native_commands_list_complete_and_move_the_focus(client) {
        let mut session = stopped(client, 2, "// store");
        assert_matches(&session.command("info waves"), r"^\d+ waves, [12] listed");
        assert_contains(&session.command("info dispatches"), "brush={width = 64");
        assert_contains(&session.command("gpu fokus"), "'focus'");
        // lldb 19 has no completion for scripts.
        if !session.either("show version", "version").contains("lldb version 19") {
            assert_contains(&completions(&mut session, "gpu set max-w"), "max-waves");
            assert_contains(&completions(&mut session, "info waves state ba"), "barrier");
        }

        for block in [3, 0, 2] {
            let answer = session.command(&format!("gpu focus block {block},1 thread 5,4"));
            assert_contains(&answer, "work-item (5,4,0)");
            assert_eq!((session.integer("x"), session.integer("y")), (16 * block + 5, 10));
        }
        assert_contains(&session.command("lane 3"), "lane 3, work-item (3,4,0)");
        assert_eq!(session.integer("x"), 35);
        let each = session.command("lane apply 1-2,9 p x");
        assert_eq!(captures(&each, r"^Lane \d+ .*\n.* (\d+)$"), ["33", "34", "41"], "{each}");
        assert_eq!(session.integer("x"), 35);
        assert_contains(&session.command("lane 70"), "no wave on the GPU has such");
        assert_contains(&session.run_to_exit(0), OUTPUT);
    }

    fn code_and_registers_fit_the_selected_thread(client) {
        let mut session = stopped(client, 128, "// odd");
        let code = session.command("x/3i $pc");
        assert_eq!(captures(&code, r">:\s+(?:[sv]|buffer|scratch)_\w+").len(), 3, "{code}");
        assert_contains(&session.either("disassemble", "di"), "s_swappc_b64");
        let registers = session.command("info registers");
        assert_matches(&registers, r"^exec +0x[0a]+$");
        assert!(!registers.contains("rax"), "{registers}");
        assert_eq!(session.words("__private_lane", 2).len(), 2);
        let column = session.integer("x");
        for words in [session.command("x/1dw &x"), session.either("x/1d &x", "x -c 1 -f d -s 4 '&x + 0'")] {
            assert_matches(&words, &format!(r":\s+{column}$"));
        }

        let line = sample().line("// store");
        let wave = session.thread().tid;
        session.command(&format!("until {line}"));
        assert_eq!((session.frame().line, session.thread().tid), (line, wave));

        let host = session.threads().remove(0);
        session.select(&host);
        let registers = session.command("info registers");
        assert!(registers.contains("rax") && !registers.contains("exec "), "{registers}");
        assert_matches(&session.command("x/20i $pc"), r"%[er]\w\w");
        assert_contains(&session.command("lane 1"), "not a wave");
        assert_contains(&session.run_to_exit(0), OUTPUT);
    }
}
