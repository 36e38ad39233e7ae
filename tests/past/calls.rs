//! Calls in a wave, and the histories of variables.

use wavestub_harness::{Client, assert_contains, assert_matches, captures, scenarios};

use crate::{assert_at, at_line, back, past};

scenarios! {
    fn monitor_print_calls_functions_and_operators_on_a_copy(client) {
        let mut session = at_line(client, &past(), &["walk"], "the last line");
        let cases = [
            ("triple(t) + 1", "16"),
            ("triple(triple(-2))", "-18"),
            ("view[3] + view(1, 2)", "21"),
            ("blend(1.5, 2.25, 10, true)", "27.5"),
            ("swell(pair, total)", "{whole = 130, part = 13.0}"),
            ("swell(pair, 3).whole", "15"),
            ("peek(&tile[3]) + peek(&total)", "44"),
            ("calls", "0"),
        ];
        for (expression, value) in cases {
            assert_contains(&session.monitor(&format!("print {expression}")), &format!("lane 5: {value}\n"));
        }
        let errors = [
            ("peek(nullptr)", "the call faulted, with a bad read at 0x0"),
            ("forever(1)", "the call did not end within"),
            ("triple(1, 2)", "no function `triple` that takes these arguments"),
            ("walk(in, out, 1)", "a kernel cannot be called"),
        ];
        for (expression, error) in errors {
            assert_contains(&session.monitor(&format!("print {expression}")), error);
        }
        assert_contains(&session.run_to_exit(0), "the sum is 293760");
    }

    fn history_lists_a_variables_values_with_their_lines(client) {
        let mut session = at_line(client, &past(), &["walk"], "the last line");
        let rows = |text: &str| captures(text, r"^-?\d+ .*").iter().map(|it| it.replace(' ', "").replace(env!("CARGO_MANIFEST_DIR"), "")).collect::<Vec<_>>();
        let row = |value, marker| format!("{value}/tests/kernels/{}", past().at(marker));
        let sums = [5, 11, 18, 26].map(|sum| row(sum, "in the loop"));
        assert_eq!(rows(&session.monitor("history total")), [&[row(0, "int total = 0")], &sums[..]].concat());
        assert_eq!(rows(&session.monitor("history mirror")), [row(494, "from the tile"), row(1482, "the odd side")]);
        assert_matches(&session.monitor("history total --json"), r#""is_whole":true.*"value":26"#);
        assert_contains(&session.monitor("history nothing"), "no variable `nothing`");
        assert_at(&mut session, "the last line");
    }
}

#[test]
fn gdbs_print_calls_in_a_wave_at_any_level_and_in_the_past() {
    for level in ["-O0", "-O3"] {
        let mut session = at_line(
            Client::Gdb,
            &past().flags([level]),
            &["walk"],
            "the last line",
        );
        assert_eq!(session.integer("triple(triple(2)) + 1"), 19);
        assert_eq!(session.integer("view[3] + view.operator()(1, 2)"), 21);
        assert_eq!(session.print("blend(1.5, 2.25, 10, true)"), "27.5");
        assert_eq!(session.integer("peek(&tile[3])"), 3 + 4 + 5 + 6);
        if level == "-O0" {
            assert_eq!(
                session.print("swell(pair, total)"),
                "{whole = 130, part = 13}"
            );
            assert_eq!(session.integer("calls"), 0);
            session.break_at(&past().at("in the loop"));
            back(&mut session);
            assert_eq!(session.integer("peek(&total)"), 5 + 6 + 7);
            session.delete_all();
        }
        assert_contains(&session.command("print peek(0)"), "the call faulted");
        assert_eq!(session.backtrace().len(), 1);
        assert_contains(&session.run_to_exit(0), "the sum is 293760");
    }
}
