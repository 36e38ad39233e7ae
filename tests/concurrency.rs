//! Waves that wait for other workgroups, or for other dispatches of their queue.

use std::collections::BTreeSet;

use wavestub_harness::{
    Launch, Node, Sample, assert_contains, assert_matches, gpu, root, scenarios,
};

/// So few compute units keep the scratch memory small enough for the queue to keep.
fn small_node() -> Node {
    Node::with(&format!("{}:cus=8", gpu()))
}

scenarios! {
    fn each_wave_of_overlapping_dispatches_has_its_own_dispatch_and_memory(client) {
        let sample = Sample::new("overlap.hip");
        let launch = Launch::new(sample.build()).on(small_node());
        let mut session = launch.env("ROC_AQL_QUEUE_SIZE", "64").debug(client);
        session.run_to(&sample.at("// warm"));
        session.run_to(&sample.at("// both run"));

        let listing = session.monitor("info dispatches --json");
        let number = |kernel| {
            let pattern = format!(r#""dispatch": ?(\d+),[^{{}}]*"kernel": ?"{kernel}"#);
            assert_matches(&listing, &pattern).parse::<i64>().unwrap()
        };
        assert_eq!(number("late") - number("early"), 41, "{listing}");

        let mut seen = BTreeSet::new();
        for wave in session.waves() {
            let kernel = assert_matches(&wave.name, r"^wave \d+ (\w+)").to_owned();
            let group: i64 = assert_matches(&wave.name, r"\((\d),0,0\)").parse().unwrap();
            session.select(&wave);
            let frames = session.backtrace();
            let outermost = frames.last().unwrap();
            assert_eq!(outermost.function, kernel);
            let mark = match kernel.as_str() {
                "early" => 100,
                "late" if outermost.place() == sample.at("// both run") => 200,
                // It may have only just started.
                _ => continue,
            };
            session.select_frame(frames.len() - 1);
            assert_eq!([session.integer("mark"), session.integer("own")], [mark, mark + group]);
            seen.insert(kernel);
        }
        assert_eq!(Vec::from_iter(seen), ["early", "late"]);
        assert_eq!(session.run_to_exit(0), "100 101, 40 brief, 400 402 404\n");
    }

    fn waves_stop_before_and_between_the_barriers_of_a_cooperative_launch(client) {
        // Unoptimised, the older device library keeps instructions that not every target has.
        let sample = Sample::new(root().join("sim/tests/node/grid_sync.hip")).flags(["-O1"]);
        let launch = Launch::new(sample.clone().targets(["gfx90a"]).build()).on(Node::with("gfx90a:cus=1"));
        let mut session = launch.debug(client);
        // The first waves wait at the barrier while the last is held here.
        let last = session.break_if(&sample.at("values[item] = item;"), "item == 1984");
        session.resume_to(last);
        session.delete_all();
        session.run_to(&sample.at("int opposite"));
        assert_contains(&session.monitor("info dispatches --json"), r#""waves":32"#);
        assert_eq!(session.run_to_exit(0), "8 groups, 0 wrong\n");
    }
}
