//! The shipped VS Code configurations, played over MI and DAP as an IDE would play them.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wavestub_harness::{
    Client, Daemon, Launch, Process, Sample, assert_contains, assert_matches, captures, root,
    wait_until, wave_size,
};

const OUTPUT: &str = "saxpy: 256 of 256 right\n";

fn saxpy() -> Sample {
    Sample::new("saxpy.hip")
}

/// Starts the daemon, and gives the configuration of this type with its inputs filled in.
fn configuration(kind: &str) -> (Daemon, Value) {
    let program = saxpy().build();
    let daemon = Launch::new(&program).start();
    let text = include_str!("../clients/vscode/launch.json")
        .replace("${input:program}", program.to_str().unwrap())
        .replace("${input:address}", &format!("localhost:{}", daemon.port));
    let file: Value = serde_json::from_str(&text).unwrap();
    let mut all = file["configurations"].as_array().unwrap().iter();
    (daemon, all.find(|it| it["type"] == kind).unwrap().clone())
}

struct Mi {
    gdb: Process,
    token: u32,
}

impl Mi {
    /// Sends a command that must succeed, and gives its result record.
    fn ask(&mut self, command: &str) -> String {
        self.token += 1;
        self.gdb.write(&format!("{}{command}\n", self.token));
        let record = self
            .gdb
            .stdout
            .wait_for(&format!(r"^{}\^(.*)\n", self.token));
        assert!(!record.starts_with("error"), "{command}: {record}");
        record
    }

    /// Sends a command that resumes, and gives the stop's record.
    fn run(&mut self, command: &str) -> String {
        self.ask(command);
        let stop = format!(r"^{}\^running(?s:.*?)^\*stopped,(.*)\n", self.token);
        self.gdb.stdout.wait_for(&stop)
    }
}

#[test]
fn gdb_serves_an_ide_over_mi() {
    let (mut daemon, configuration) = configuration("cppdbg");
    let field = |name: &str| configuration[name].as_str().unwrap();
    let gdb = Process::spawn_merged(Client::Gdb.command().arg("--interpreter=mi"));
    let mut mi = Mi { gdb, token: 0 };
    for command in configuration["setupCommands"].as_array().unwrap() {
        mi.ask(command["text"].as_str().unwrap());
    }
    mi.ask(&format!("-file-exec-and-symbols {}", field("program")));
    let address = field("miDebuggerServerAddress");
    mi.ask(&format!("-target-select remote {address}"));
    let line = saxpy().line("float product");
    mi.ask(&format!("-break-insert -f saxpy.hip:{line}"));

    let stop = mi.run("-exec-continue");
    assert_contains(&stop, r#"reason="breakpoint-hit""#);
    let thread = assert_matches(&stop, r#"thread-id="(\d+)""#);
    let threads = mi.ask("-thread-info");
    let waves = captures(&threads, r#"name="wave \d+ saxpy"#);
    assert!((1..=256 / wave_size()).contains(&waves.len()), "{threads}");
    let frames = mi.ask(&format!("-stack-list-frames --thread {thread}"));
    assert_matches(&frames, &format!(r#"func="saxpy".*line="{line}""#));

    let here = format!("--thread {thread} --frame 0");
    let variables = mi.ask(&format!("-stack-list-variables {here} --all-values"));
    assert_contains(&variables, r#"{name="n",arg="1",value="256"}"#);
    let first = assert_matches(&variables, r#"name="i",value="(\d+)""#);
    let i = first.parse::<u32>().unwrap() + 5;
    mi.ask(&format!("-var-create {here} index * i"));
    mi.ask(&format!("-data-evaluate-expression {here} $lane=5"));
    let changes = mi.ask("-var-update --all-values index");
    assert_contains(&changes, &format!(r#"value="{i}",in_scope="true""#));

    mi.ask("-break-delete 1");
    let stop = mi.run(&format!("-exec-next --thread {thread}"));
    let next = format!(
        r#"end-stepping-range.*line="{}".*thread-id="{thread}""#,
        line + 1
    );
    assert_matches(&stop, &next);
    let product = mi.ask(&format!("-data-evaluate-expression {here} product"));
    assert_eq!(product, format!(r#"done,value="{}""#, 2 * i));
    assert_contains(&mi.run("-exec-continue"), "exited-normally");
    mi.ask("-gdb-exit");
    assert_eq!(daemon.process.finish().stdout, OUTPUT);
}

struct Dap {
    adapter: Process,
    sequence: u32,
    /// How many messages have been waited past in search of events.
    seen: usize,
}

impl Dap {
    /// Starts the adapter that belongs to the lldb under test.
    fn start() -> Self {
        let lldb = Client::Lldb.command();
        let lldb = Path::new(lldb.get_program());
        let name = lldb.file_name().unwrap().to_str().unwrap();
        let adapter = lldb.with_file_name(name.replace("lldb", "lldb-dap"));
        Self {
            adapter: Process::spawn(Command::new(adapter).env_remove("DEBUGINFOD_URLS")),
            sequence: 0,
            seen: 0,
        }
    }

    /// Waits for a message from the `first` on, and gives its number too.
    fn find(&self, what: &str, first: usize, fits: impl Fn(&Value) -> bool) -> (usize, Value) {
        wait_until(what, || {
            let text = self.adapter.stdout.text();
            let bodies = text.split("\r\n\r\n").skip(1);
            let parse = |body| {
                serde_json::Deserializer::from_str(body)
                    .into_iter()
                    .next()?
                    .ok()
            };
            let mut messages = bodies.filter_map(parse).enumerate().skip(first);
            messages.find(|(_, message)| fits(message))
        })
    }

    fn send(&mut self, command: &str, arguments: Value) {
        self.sequence += 1;
        let request = json!({
            "seq": self.sequence, "type": "request", "command": command, "arguments": arguments,
        });
        let text = request.to_string();
        let message = format!("Content-Length: {}\r\n\r\n{text}", text.len());
        self.adapter.write(&message);
    }

    /// Sends a request that must succeed, and gives its response's body.
    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        self.send(command, arguments);
        let (_, response) = self.find(command, 0, |it| it["request_seq"] == self.sequence);
        assert_eq!(response["success"], true, "{response}");
        response["body"].clone()
    }

    /// The body of the next event of this name that an IDE would act on.
    fn event(&mut self, name: &str) -> Value {
        let fits = |it: &Value| it["event"] == name && it["body"]["preserveFocusHint"] != true;
        let (number, event) = self.find(name, self.seen, fits);
        self.seen = number + 1;
        event["body"].clone()
    }

    fn top_frame(&mut self, thread: &Value) -> Value {
        self.ask("stackTrace", json!({"threadId": thread}))["stackFrames"][0].clone()
    }

    fn local(&mut self, frame: &Value, name: &str) -> i64 {
        let scopes = self.ask("scopes", json!({"frameId": frame["id"]}));
        let reference = &scopes["scopes"][0]["variablesReference"];
        let all = self.ask("variables", json!({"variablesReference": reference}));
        let mut variables = all["variables"].as_array().unwrap().iter();
        let variable = variables.find(|it| it["name"] == name).unwrap();
        variable["value"].as_str().unwrap().parse().unwrap()
    }
}

#[test]
fn lldb_serves_an_ide_over_dap() {
    let (mut daemon, configuration) = configuration("lldb-dap");
    let mut dap = Dap::start();
    let client = json!({"adapterID": "lldb-dap", "linesStartAt1": true, "pathFormat": "path"});
    dap.ask("initialize", client);
    dap.send("attach", configuration);
    dap.event("initialized");
    let line = saxpy().line("float product");
    let source = json!({"path": root().join("tests/kernels/saxpy.hip")});
    let breakpoints = |lines: Value| json!({"source": source, "breakpoints": lines});
    dap.ask("setBreakpoints", breakpoints(json!([{"line": line}])));
    dap.ask("configurationDone", json!({}));
    // As an IDE does. The first answer is always of the threads at the start.
    dap.ask("threads", json!({}));

    let stop = dap.event("stopped");
    assert_eq!(stop["reason"], "breakpoint", "{stop}");
    let thread = &stop["threadId"];
    let threads = dap.ask("threads", json!({}));
    let mut threads = threads["threads"].as_array().unwrap().iter();
    let name = &threads.find(|it| it["id"] == *thread).unwrap()["name"];
    assert_matches(name.as_str().unwrap(), r"wave \d+ saxpy");
    let frame = dap.top_frame(thread);
    assert_contains(frame["name"].as_str().unwrap(), "saxpy");
    assert_eq!(
        (&frame["line"], dap.local(&frame, "n")),
        (&json!(line), 256)
    );
    let i = dap.local(&frame, "i") + 5;
    let command = "`register write lane 5";
    let request = json!({"expression": command, "context": "repl", "frameId": frame["id"]});
    dap.ask("evaluate", request);

    dap.ask("setBreakpoints", breakpoints(json!([])));
    dap.ask("next", json!({"threadId": thread}));
    let stop = dap.event("stopped");
    assert_eq!(
        (&stop["reason"], &stop["threadId"]),
        (&json!("step"), thread)
    );
    let frame = dap.top_frame(thread);
    assert_eq!(frame["line"], line + 1);
    assert_eq!(dap.local(&frame, "product"), 2 * i);
    dap.ask("continue", json!({"threadId": thread}));
    assert_eq!(dap.event("exited")["exitCode"], 0);
    dap.send("disconnect", json!({}));
    assert_eq!(daemon.process.finish().stdout, OUTPUT);
}
