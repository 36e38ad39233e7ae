//! The monitor commands, in stock gdb and lldb.

use serde_json::{Value, json};
use wavestub_harness::{
    Client, Launch, Sample, Session, assert_contains, assert_matches, captures, gpu, scenarios,
    wave_size,
};

const OUTPUT: &str = "total 9984, error 101\n";

fn sample() -> Sample {
    Sample::new("commands.hip")
}

fn waves_in_block() -> usize {
    96usize.div_ceil(wave_size())
}

fn ask(session: &mut Session, command: &str) -> Value {
    let answer = session.monitor(&format!("{command} --json"));
    serde_json::from_str(&answer).unwrap_or_else(|error| panic!("{error}: {answer}"))
}

fn rows(session: &mut Session, command: &str, name: &str) -> Vec<Value> {
    ask(session, command)[name].as_array().unwrap().clone()
}

/// Stops at the line of `paint` that holds `text`, which no wave has passed.
fn stop_at(mut session: Session, text: &str) -> Session {
    session.monitor(&format!("break {}", sample().at(text)));
    assert_contains(&session.resume().text, "monitor breakpoint 1 hit");
    session.monitor("delete");
    session
}

fn stopped(client: Client, text: &str) -> Session {
    stop_at(Session::start(client, &sample()), text)
}

scenarios! {
    fn every_listing_has_a_table_and_json(client) {
        let mut session = Session::start(client, &sample());
        assert_matches(&session.monitor("info agents"), &format!(r"^0 +\d+ +{} ", gpu()));
        assert_eq!(session.monitor("info dispatches"), "no dispatches\n");
        let mut session = stop_at(session, "// odd");
        let all = 8 * waves_in_block();
        assert_eq!(rows(&mut session, "info agents", "agents")[0]["waves"], all);
        let queues = rows(&mut session, "info queues kernel paint", "queues");
        assert_eq!((queues.len(), &queues[0]["waves"]), (1, &json!(all)));
        assert_matches(&session.monitor("info queues"), &format!(r"^\* .* {all}$"));

        let out = session.integer("out");
        let text = session.monitor("info dispatches");
        assert_matches(&text, r"\(4,2,1\) +\(16,6,1\) +\(64,12,1\) +0 done, 8 running of 8");
        let call = format!("paint(out={out:#x}, brush={{width = 64, shade = 0.5}})");
        assert_contains(&text, &call);
        let dispatch = rows(&mut session, "info dispatches", "dispatches").remove(0);
        assert_eq!(dispatch["arguments"]["brush"], json!({"width": 64, "shade": 0.5}));
        assert_eq!(dispatch["grid_work_items"], json!([64, 12, 1]));

        let groups = rows(&mut session, "info workgroups block 1-2,1", "workgroups");
        let mut blocks: Vec<_> = groups.iter().map(|it| it["block"].to_string()).collect();
        blocks.sort();
        assert_eq!(blocks, ["[1,1,0]", "[2,1,0]"]);
        assert_eq!(session.monitor("info workgroups each").lines().count(), 1 + 8);
        let text = session.monitor("info waves");
        assert_contains(&text, &format!("{all} waves, {all} listed\n"));
        let counts = captures(&text, r"^[* ]  (\d+) +paint ");
        assert_eq!(counts.iter().map(|it| it.parse::<usize>().unwrap()).sum::<usize>(), all);
        assert_matches(&text, &format!(r"^\* .* breakpoint .* paint at {}", sample().at("// odd")));
        let text = session.monitor("info waves block (3,1,0) each");
        assert_eq!(text.lines().count(), 2 + waves_in_block());
        assert_contains(&session.monitor("info waves kernel add*"), "0 match\nno waves\n");
        let command = format!("info waves at {}", sample().at("// odd"));
        let here = rows(&mut session, &command, "waves");
        assert!(here.iter().any(|wave| wave["focus"] == true));
        assert!(here.iter().all(|wave| wave["line"] == sample().line("// odd")));

        assert_matches(&session.monitor("info lanes"), r"^\*  active +1,3,5,.*\n");
        let lanes = rows(&mut session, "info lanes state inactive lane 0-3", "lanes");
        assert_eq!(Vec::from_iter(lanes.iter().map(|it| &it["lane"])), [0, 2]);
        let objects = rows(&mut session, "info code-objects kernel paint", "code_objects");
        assert_eq!((objects.len(), &objects[0]["debug_info"]), (1, &json!(true)));
        assert_matches(&session.monitor("info code-objects"), r"^\* .* 2 +yes +\w+://");
        assert_matches(&session.monitor("info address-spaces"), r"^local +3 +32 .* workgroup");
        let registers = ask(&mut session, "info registers")["registers"].clone();
        assert_eq!(registers["exec"], format!("{:#018x}", session.register("exec")));
        assert_eq!(registers["v1"], format!("{:#010x}", session.vector("v1")[1]));
        assert_contains(&session.run_to_exit(0), OUTPUT);
    }

    fn a_mistake_gets_help_or_a_suggestion(client) {
        let mut session = Session::start(client, &sample());
        for (command, answer) in [
            ("help", "break-on-launch"),
            ("info waves --help", "--kernel <PATTERN>"),
            ("help focus", "--global"),
            ("info wavs", "'waves'"),
            ("fokus", "'focus'"),
            ("info waves kernl x", "'--kernel'"),
            ("info waves block 1,2,3,4", "only three axes"),
            ("info waves state asleep", "barrier"),
            ("lanes 1", "no wave is in focus"),
            ("print 1", "host: 1"),
            ("disassemble 0x10", "no GPU code is loaded at 0x10"),
            (&"x".repeat(5000), "at most 4096 bytes"),
        ] {
            assert_contains(&session.monitor(command), answer);
        }
        assert_contains(ask(&mut session, "lanes x")["error"].as_str().unwrap(), "no wave");
        assert_eq!(ask(&mut session, "show")["hip-errors"], "ignore");
    }

    fn focus_reaches_any_work_item_even_of_an_unlisted_wave(client) {
        let mut session = Session::start(client, &sample());
        session.monitor("set max-waves 1");
        let mut session = stop_at(session, "// store");
        let first = ask(&mut session, "focus");
        let block = (first["block"][0].as_i64().unwrap() + 1) % 4;
        let advice = session.monitor(&format!("focus block {block},1 thread 5,4"));
        assert_contains(&advice, "work-item (5,4,0)");
        let found = ask(&mut session, "focus");
        assert_eq!(found["global"], json!([16 * block + 5, 10, 0]));
        // The user does as advised.
        if client == Client::Gdb {
            let found = session.command(assert_matches(&advice, "`(thread find .*?)`"));
            session.command(&format!("thread {}", assert_matches(&found, r"Thread (\d+) has")));
            session.command(assert_matches(&advice, "`(set .*?)`"));
        } else {
            session.command(assert_matches(&advice, "`(continue)`"));
        }
        assert_eq!(session.work_item(), (block, 5));
        assert_eq!(session.integer("threadIdx.y"), 4);

        let by_index = ask(&mut session, "focus global 37,2");
        assert_eq!((&by_index["block"], &by_index["thread"]), (&json!([2, 0, 0]), &json!([5, 2, 0])));
        assert_eq!(ask(&mut session, "print threadIdx.x + blockIdx.x")["value"], 7);
        let command = format!("focus wave {} lane 3", first["wave"]);
        assert_eq!(ask(&mut session, &command)["block"], first["block"]);
        assert_contains(&session.monitor("focus block 4"), "no wave on the GPU has such");
        if client == Client::Lldb {
            session.resume();
        }
        assert_contains(&session.run_to_exit(0), OUTPUT);
    }

    fn a_variable_is_folded_across_lanes(client) {
        let mut session = stopped(client, "// odd");
        // gdb is left having read another thread.
        session.threads();
        let text = session.monitor("lanes brush.width");
        assert_matches(&text, r"^lanes 0,2,4,.*,30\S* \(inactive\): 64\nlanes 1,3,5,.*: 64\n");
        assert_matches(&session.monitor("lanes band"), r"^lanes 1,3,5,7,17,.*: 7$");
        let lanes = rows(&mut session, "lanes x % 16", "lanes");
        assert_eq!(lanes[21], json!({"lane": 21, "active": true, "value": 5}));
        session.run_to(&sample().at("// store"));
        assert_matches(&session.monitor("lanes brush.shade"), r"^lanes 0-(?:31|63): 0\.5$");
    }

    fn disassembly_is_real_amdgcn_with_lines_symbols_and_the_pc(client) {
        let mut session = stopped(client, "// odd");
        let text = session.monitor("disassemble");
        assert_matches(&text, &format!(r"^=> {:#x} <paint\+\d+>: +[a-z]+_\w+ ", session.pc()));
        assert_contains(&text, &format!("{}  band = twice(band);", sample().at("// odd")));
        assert_matches(&text, r"s_swappc_b64 s\[30:31\], .*; <twice>$");
        assert_matches(&text, r"s_cbranch_execz .*; <paint\+\d+>$");
        assert!(!text.contains(".long"));
        let first = rows(&mut session, "disassemble twice --count 2", "instructions");
        assert_eq!((first.len(), &first[0]["symbol"]), (2, &json!("twice")));
        assert_matches(first[0]["text"].as_str().unwrap(), "^s_wait");
    }

    fn each_launch_stops_once_and_is_told_from_start_to_end(client) {
        let mut session = Session::start(client, &sample());
        session.monitor("set kernel-events on");
        assert_contains(&session.monitor("break-on-launch"), "launch of any kernel");
        assert_contains(&session.resume().text, "monitor breakpoint 1 hit");
        // With HIP 7's headers the kernel starts with an inlined function, which lldb shows.
        let depth = session.backtrace().len() - 1;
        session.select_frame(depth);
        assert_eq!(session.frame().function, "paint");
        assert_eq!(session.integer("brush.width"), 64);
        session.monitor("delete");
        session.monitor("break-on-launch steps::add*");
        for _ in 0..2 {
            assert_matches(&session.resume().text, r"breakpoint 2 hit in wave \d+ steps::add<3>");
        }
        assert_contains(&session.run_to_exit(0), OUTPUT);
        let transcript = session.transcript();
        let events = captures(&transcript, r"wavestub: kernel (.*)").join("\n");
        assert_matches(&events, concat!(
            r"\Apaint .* started: <<<\(4,2,1\), \(16,6,1\)>>>\npaint .* ended",
            r"(?:\nsteps::add<3> .* started: <<<\(1,1,1\), \(128,1,1\)>>>\nsteps.* ended){2}\z",
        ));
    }

    fn a_failing_hip_call_stops_in_its_caller_or_is_printed(client) {
        let failure = "hipSetDevice returned hipErrorInvalidDevice (101)";
        let mut session = Session::start(client, &sample());
        session.monitor("set hip-errors stop");
        assert_contains(&session.resume().text, failure);
        assert_eq!(session.frame().place(), sample().at("// refused"));
        assert_contains(&session.run_to_exit(0), OUTPUT);

        let mut session = Session::start(client, &sample());
        session.run_to(&sample().at("// refused"));
        session.monitor("set hip-errors print");
        assert_contains(&session.step_over().text, failure);
        assert_eq!(session.frame().place(), sample().at("hipGetLastError"));
        session.command("detach");
        assert_contains(&session.quit().stdout, OUTPUT);
    }

    fn new_waves_are_held_while_old_ones_run_on(client) {
        let mut session = stopped(client, "// store");
        session.monitor("set hold-new-waves on");
        session.monitor("break-on-launch add");
        session.run_to(&sample().at("// refused"));
        session.run_to(&format!("commands.hip:{}", sample().line("std::printf") - 1));
        // Given time, a wave that was not held would come to its breakpoint and stop this.
        session.either("call (int)usleep(200000)", "expr (int)usleep(200000)");
        let waves = rows(&mut session, "info waves", "waves");
        assert!(waves.iter().all(|wave| wave["state"] == "held"), "{waves:?}");
        session.monitor("set hold-new-waves off");
        assert_contains(&session.resume().text, "monitor breakpoint 2 hit");
        session.monitor("delete");
        assert_contains(&session.run_to_exit(0), OUTPUT);
    }

    fn the_thread_list_follows_its_filter(client) {
        let mut session = Session::start(client, &sample());
        session.monitor("set list-filter kernel paint block 2,1");
        assert_matches(&session.monitor("show"), "^list-filter +kernel paint block 2,1$");
        let mut session = stop_at(session, "// store");
        let (inside, others): (Vec<_>, Vec<_>) =
            session.waves().into_iter().partition(|wave| wave.name.contains("(2,1,0)"));
        assert_eq!(inside.len(), waves_in_block());
        assert!(others.iter().all(|wave| wave.selected), "{others:?}");
        session.monitor("set list-filter");
        session.stepi();
        assert_eq!(session.waves().len(), 8 * waves_in_block());
    }
}

#[test]
fn disassembly_comes_from_libllvm_too_and_is_raw_words_with_no_library() {
    for (library, expected) in [
        ("libLLVM-22.so", r"<twice>: +s_wait"),
        (
            "/no/such/library",
            r"set WAVESTUB_LLVM(?s:.*)<twice>: +\.long 0x",
        ),
    ] {
        let launch = Launch::new(sample().build()).env("WAVESTUB_LLVM", library);
        let mut session = launch.debug(Client::Gdb);
        assert_matches(&session.monitor("disassemble twice --count 1"), expected);
    }
}

#[test]
fn a_kernel_without_debug_information_has_its_arguments_as_numbers() {
    let mut session = Session::start(Client::Gdb, &sample().flags(["-g0"]));
    session.monitor("break-on-launch paint");
    session.resume();
    let text = session.monitor("info dispatches");
    assert_matches(&text, r"paint\(arg0=0x\w+, arg1=0x3f00000000000040\)");
}
