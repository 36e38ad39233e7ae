//! What cannot be debugged gets one sentence with its cause, and the rest still is.

use wavestub_harness::{
    Launch, Node, Reason, Sample, Session, assert_contains, captures, root, scenarios,
};

use crate::{assert_finishes, at, attach, debug, job, mirror, release};

/// Requires the client to have been told once, in a line that matches `pattern`.
#[track_caller]
fn assert_told(session: &Session, pattern: &str) {
    let transcript = session.transcript();
    assert_eq!(captures(&transcript, pattern).len(), 1, "{pattern}");
}

/// Requires that the host can still be debugged, though no wave stops, and the job comes out right.
#[track_caller]
fn assert_only_the_host_stops(session: &mut Session) {
    session.break_at(&at("*cell = far"));
    let launcher = Sample::new(root().join("tests/targets/launcher.cpp"));
    let report = session.break_at(&launcher.at("%zu launches"));
    session.resume_to(report);
    assert_eq!((session.integer("wrong"), session.waves().len()), (0, 0));
    assert_finishes(session, 1);
}

scenarios! {
    fn an_unsupported_gpu_is_named_and_the_card_beside_it_is_debugged(client) {
        let others = client.pick(["gfx1036", "gfx940", "gfx1299"], ["gfx90c", "gfx1036", "gfx941"]);
        let node = format!("gfx1100,{}", others.join(","));
        let mut session = debug(client, &node, &[job(0, &mirror("gfx1100"))]);
        session.run_to(&at("*cell = far"));
        for (index, other) in (1..).zip(others) {
            let cause = "not among the targets that this wavestub knows";
            assert_told(&session, &format!(r"GPU {index} \(.*{other}\) cannot be .*{cause}"));
        }
        assert_finishes(&mut session, 1);
    }

    fn a_kernel_on_an_unsupported_gpu_runs_unseen_past_breakpoints(client) {
        let words = [job(0, &mirror("gfx90c")), job(1, &mirror("gfx90a"))];
        let mut session = debug(client, "gfx90c,gfx90a", &words);
        session.break_at(&at("*cell = far"));
        crate::each_hit(&mut session, 4, |_, wave| assert_contains(&wave.name, "on GPU 1"));
        assert_finishes(&mut session, 2);
    }

    fn old_firmware_is_named_with_its_cure(client) {
        let mut session = debug(client, "gfx906:old-firmware", &[job(0, &mirror("gfx906"))]);
        assert_only_the_host_stops(&mut session);
        assert_told(&session, r"GPU 0 \(.*MI50.*\) cannot be debugged: its firmware.*update");
    }

    fn a_newer_runtime_is_named_with_its_version(client) {
        let mut session = debug(client, "gfx90a", &["abi=12".into(), job(0, &mirror("gfx90a"))]);
        assert_only_the_host_stops(&mut session);
        assert_told(&session, "debug interface 12, and only 8 to 11 are known");
    }

    fn attaching_to_gfx11_with_a_cooperative_or_masked_queue_says_why_waves_are_missing(client) {
        for (word, variables, cause) in [
            ("cooperative", &[][..], "has a cooperative queue"),
            ("", &[("HSA_CU_MASK", "0:0-3")], r"a queue with a CU mask, and GPU 0 \(.*gfx1100\)"),
        ] {
            let words = [word.into(), job(0, &mirror("gfx1100"))];
            let mut session = attach(client, &Node::with("gfx1100"), variables, &words);
            session.allow_pending_breakpoints();
            release(&mut session);
            assert_only_the_host_stops(&mut session);
            assert_told(&session, cause);
        }
    }

    fn a_program_that_will_be_refused_a_cu_mask_on_gfx11_is_warned_of_beforehand(client) {
        let relay = Sample::new(root().join("tests/targets/relay.hip"));
        let program = relay.targets(["gfx1100"]).flags(["-DMASKED"]).build();
        let mut session = Launch::new(program).on(Node::with("gfx1100")).debug(client);
        assert_ne!(session.resume().reason, Reason::Exited(0));
        assert_told(&session, "uses hipExtStreamCreateWithCUMask, which will fail on GPU 0");
    }
}
