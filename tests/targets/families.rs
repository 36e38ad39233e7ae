//! Each family's own ways.

use std::collections::BTreeSet;

use wavestub_arch::Target;
use wavestub_harness::{
    Client, Launch, Node, Sample, Session, assert_matches, has_compiler, known_relative, long,
    scenarios,
};

use crate::{
    ITEMS, assert_finishes, at, attach, debug, disguised_job, each_hit, has_register, job, mirror,
    release,
};

/// One chip of each family, or in the long form every chip.
fn chips() -> Vec<&'static Target> {
    let mut chips: Vec<_> = Target::chips().filter(|it| has_compiler(it.name)).collect();
    if !long() {
        chips.dedup_by_key(|chip| chip.family);
    }
    chips
}

fn lanes(chip: &Target) -> usize {
    if chip.family.has_wave32() { 32 } else { 64 }
}

/// Looks at the selected wave, which is about to store its result, in its lane 5.
fn assert_state(session: &mut Session, lanes: usize) {
    let name = session.thread().name;
    let number = |pattern| assert_matches(&name, pattern).parse::<usize>().unwrap();
    let (group, position) = (number(r"mirror \((\d),0,0\)"), number(r"\)/(\d)"));
    let item = position * lanes + 5;
    let far = 3 * (1000 * group + ITEMS - 1 - item);
    session.focus_lane(5);
    for (expression, value) in [
        ("threadIdx.x", item),
        ("item", item),
        ("own[1]", 1000 * group + item),
        ("tile[95]", 1000 * group + 95),
        ("far", far),
    ] {
        assert_eq!(session.integer(expression), value as i64, "{expression}");
    }
    assert_eq!(session.vector("v30")[5], far as u32);
    let active = lanes.min(ITEMS - position * lanes);
    assert_eq!(session.register("exec"), u64::MAX >> (64 - active));
}

/// A whole session on a chip: a call, a backtrace, every kind of memory, registers and a step.
fn tour(client: Client, chip: &Target, job: String) {
    println!("on {chip}: {job}");
    let mut session = debug(client, chip.name, &[job]);
    session.run_to(&at("return result"));
    let frames = session.backtrace();
    let places: Vec<_> = frames.iter().take(2).map(|frame| frame.place()).collect();
    assert_eq!(places, [at("return result"), at("int far =")]);
    assert_eq!(session.integer("result"), 3 * session.integer("value"));

    let store = at("*cell = far");
    session.break_at(&store);
    each_hit(
        &mut session,
        2 * ITEMS.div_ceil(lanes(chip)),
        |session, _| assert_state(session, lanes(chip)),
    );
    session.delete_all();
    assert!(session.register("flat_scratch") > 0 || !chip.family.flat_scratch);
    let gfx12 = chip.name.starts_with("gfx12");
    for (name, present) in [
        ("a2", chip.family.has_acc_vgprs()),
        ("s105", chip.family.has_wave32()),
        ("xnack_mask", !chip.family.releases_vgprs()),
        ("trapsts", !gfx12),
        ("excp_flag_priv", gfx12),
    ] {
        assert_eq!(has_register(&mut session, name), present, "{name}");
    }
    session.step_over();
    assert!(session.frame().line > mirror("").line("*cell = far"));
    assert_eq!(session.integer("*cell"), session.integer("far + own[1]"));
    assert_finishes(&mut session, 1);
}

scenarios! {
    fn each_chip_shows_frames_lanes_memory_and_its_own_registers(client) {
        for chip in chips() {
            let code = mirror(chip.name);
            let is_known = known_relative(chip.name) == chip.name;
            let job = if is_known { job(0, &code) } else { disguised_job(chip.name, &code) };
            tour(client, chip, job);
        }
    }

    fn generic_code_is_debugged_on_the_members_of_its_family(client) {
        let mut members: Vec<_> = Target::chips().filter(|chip| chip.generic.is_some_and(has_compiler)).collect();
        if !long() {
            members.dedup_by_key(|chip| chip.generic);
        }
        for chip in members {
            let job = disguised_job(chip.name, &mirror(chip.generic.unwrap()));
            let mut session = debug(client, chip.name, &[job]);
            session.run_to(&at("*cell = far"));
            assert_state(&mut session, lanes(chip));
            assert_finishes(&mut session, 1);
        }
    }

    fn a_chip_that_the_user_passes_off_as_a_relative_stops_in_the_kernel(client) {
        let saxpy = Sample::new("saxpy.hip").targets(["gfx1030"]);
        for name in ["HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_1"] {
            let launch = Launch::new(saxpy.build()).on(Node::with("gfx1031"));
            let mut session = launch.env(name, "10.3.0").debug(client);
            session.run_to(&saxpy.at("y[i] = product"));
            assert!(session.thread().is_wave());
            assert_eq!(session.run_to_exit(0), "saxpy: 256 of 256 right\n");
        }
    }

    fn waves_of_32_and_of_64_lanes_run_side_by_side(client) {
        for chip in client.pick(["gfx1030", "gfx1201"], ["gfx1010", "gfx1100"]) {
            let wide = mirror(chip).flags(["-mwavefrontsize64"]);
            let mut session = debug(client, chip, &[job(0, &mirror(chip)), job(0, &wide)]);
            let (store, mut counts) = (at("*cell = far"), [0, 0]);
            session.break_at(&store);
            each_hit(&mut session, 10, |session, wave| {
                // A workgroup's second wave64 is half full, and starts at its work-item 64.
                session.focus_lane(0);
                let is_wide = session.register("exec") == u64::MAX
                    || (wave.name.ends_with("/1") && session.integer("item") == 64);
                counts[usize::from(is_wide)] += 1;
                assert_state(session, if is_wide { 64 } else { 32 });
            });
            assert_eq!(counts, [6, 4]);
            assert_finishes(&mut session, 2);
        }
    }

    fn accumulation_registers_are_apart_from_the_vector_ones(client) {
        for chip in client.pick(["gfx908", "gfx942"], ["gfx908", "gfx90a"]) {
            let mut session = debug(client, chip, &[job(0, &mirror(chip))]);
            session.run_to(&at("*cell = far"));
            let far = session.vector("v30");
            assert_eq!(session.vector("a2")[..32], far[..32]);
            session.set_vector_lane("a2", 7, 4242);
            session.stepi();
            assert_eq!((session.vector("a2")[7], session.vector("v30")), (4242, far));
            assert_finishes(&mut session, 1);
        }
    }

    fn no_scalar_register_shares_its_slot_with_vcc_or_flat_scratch(client) {
        let mut session = debug(client, "gfx906", &[job(0, &mirror("gfx906"))]);
        session.run_to(&at("*cell = far"));
        // A gfx9 wave has a multiple of 16 slots, of which the last six have other names.
        let last = (0..102).rev().find(|n| has_register(&mut session, &format!("s{n}"))).unwrap();
        assert_eq!((last + 1 + 6) % 16, 0, "s{last}");
        let named = ["vcc", "flat_scratch", "xnack_mask"];
        let before = named.map(|name| session.register(name));
        assert_ne!(before[1], 0);
        let (name, old) = (format!("s{last}"), session.register(&format!("s{last}")));
        session.set_register(&name, 0x5a5a_5a5a);
        assert_eq!(named.map(|name| session.register(name)), before);
        session.set_register(&name, old);
        assert_finishes(&mut session, 1);
    }

    fn a_clause_is_stepped_through_and_a_breakpoint_inside_it_hits(client) {
        let mut session = debug(client, "gfx1030", &[job(0, &mirror("gfx1030"))]);
        session.run_to(&at("*cell = far"));
        session.run_to(&at("s_clause"));
        // The line loads its operands first. The clause is the one short step before two long ones.
        let mut pcs = vec![session.pc()];
        while session.frame().place() == at("s_clause") {
            session.stepi();
            pcs.push(session.pc());
        }
        let is_clause = |pcs: &&[u64]| pcs.iter().map(|pc| pc - pcs[0]).eq([0, 4, 12, 20, 24]);
        let second_load = pcs.windows(5).rfind(is_clause).expect("the steps of the clause")[2];
        assert_finishes(&mut session, 1);

        let offset = second_load - pcs[0];
        let mut session = debug(client, "gfx1030", &[job(0, &mirror("gfx1030"))]);
        session.run_to(&at("s_barrier"));
        session.run_to(&at("s_clause"));
        let inside = session.pc() + offset;
        session.break_at(&format!("*{inside:#x}"));
        each_hit(&mut session, 6, |session, _| assert_eq!(session.pc(), inside));
        assert_finishes(&mut session, 1);
    }

    fn no_wave_is_lost_at_a_breakpoint_past_the_release_of_its_registers(client) {
        for chip in ["gfx1100", "gfx1201"] {
            let mut session = debug(client, chip, &[job(0, &mirror(chip))]);
            session.run_to(&at("MSG_DEALLOC_VGPRS"));
            let end = session.pc() + 4;
            session.break_at(&format!("*{end:#x}"));
            each_hit(&mut session, 6, |session, _| {
                assert_eq!(session.pc(), end);
                assert_eq!(session.vector("v30")[0] as i64, session.integer("far"));
            });
            assert_finishes(&mut session, 1);
        }
    }

    fn debug_abis_8_and_11_are_debugged(client) {
        for (abi, chip) in [(8, "gfx942"), (11, "gfx1100")] {
            let mut session = debug(client, chip, &[format!("abi={abi}"), job(0, &mirror(chip))]);
            session.run_to(&at("*cell = far"));
            assert_state(&mut session, lanes(Target::from_name(chip).unwrap()));
            assert_eq!(session.integer("*(int *)&_amdgpu_r_debug"), abi);
            assert_finishes(&mut session, 1);
        }
    }

    fn waves_from_before_a_late_attach_know_their_dispatch_only_where_it_was_set_up(client) {
        for (chip, variables, knows) in [
            ("gfx90a", &[][..], false),
            ("gfx90a", &[("HSA_ENABLE_DEBUG", "1")], true),
            ("gfx942", &[], true),
        ] {
            let words = [job(0, &mirror(chip))];
            let mut session = attach(client, &Node::with(chip), variables, &words);
            let waves = session.waves();
            let mut items = BTreeSet::new();
            for wave in &waves {
                assert_eq!(wave.name.contains(",0,0)/"), knows, "{}", wave.name);
                session.select(wave);
                assert_eq!(session.frame().file, "mirror.cl");
                session.focus_lane(1);
                let (group, item) = (session.integer("group"), session.integer("item"));
                let shown = session.try_print("threadIdx.x").ok();
                assert_eq!(shown.and_then(|text| text.parse().ok()), knows.then_some(item));
                items.insert((group, item));
            }
            assert_eq!(Vec::from_iter(items), [(0, 1), (0, 65), (1, 1), (1, 65)]);
            release(&mut session);
            session.run_to(&at("*cell = far"));
            assert_eq!(session.integer("far") / 3 % 1000, 95 - session.integer("item"));
            assert_finishes(&mut session, 1);
        }
    }
}
