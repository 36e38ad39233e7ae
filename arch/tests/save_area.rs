//! Save areas and state words, against figures worked out from AMD's layouts and on random input.

use wavestub_arch::save_area::{Allocation, PREAMBLE_WORDS, Placement, Record, walk};
use wavestub_arch::state::{Role, State};
use wavestub_arch::{Family, GlobalScratch, Register, ScratchRing, Target};

fn family(name: &str) -> &'static Family {
    Target::from_name(name).unwrap().family
}

#[test]
fn a_gfx90a_record_has_its_registers_where_the_hardware_puts_them() {
    // 8 VGPRs, 8 AccVGPRs, 32 scalar slots and 1 KiB of LDS; one wave, first and last.
    let stack = [0, 0, 0x8100_0481, 0x0003_0000];
    let size = 16 * 256 + 32 * 4 + 128 + 1024 + 64;
    let [record] = walk(family("gfx90a"), &stack, 0x1_0000 + u64::from(size), size).unwrap()[..]
    else {
        panic!()
    };
    let offset = |register| {
        record
            .locate(register)
            .map(|(address, _)| address - 0x1_0000)
    };
    assert_eq!(offset(Register::Vector(7)), Some(7 * 256));
    assert_eq!(offset(Register::Acc(0)), Some(8 * 256));
    assert_eq!(offset(Register::Scalar(25)), Some(4096 + 100));
    assert_eq!(offset(Register::FlatScratch), Some(4096 + 104));
    assert_eq!(offset(Register::Vcc), Some(4096 + 120));
    assert_eq!(offset(Register::Mode), Some(4096 + 128 + 36));
    assert_eq!(
        [offset(Register::Scalar(26)), offset(Register::Vector(8))],
        [None, None]
    );
    assert_eq!(record.lds(), Some(0x1_0000 + 4096 + 256));
}

#[test]
fn a_gfx1250_record_has_its_registers_where_the_drivers_handler_puts_them() {
    // 1,024 VGPRs and 320 KiB of LDS; two workgroups of one wave, the first and last of a cluster.
    let stack = [0, 0, 0x8105_003f, 0, 0x0800_3000, 0x1000_3000];
    let (vectors, size) = (1024 * 128, 1024 * 128 + 512 + 512 + 320 * 1024);
    let records = walk(family("gfx1250"), &stack, 2 * size, 2 * size as u32).unwrap();
    let record = records[1];
    assert!(record.start == 0 && record.placement.first && record.placement.last);
    assert_eq!(
        (record.placement.engine, records[0].placement.engine),
        (0, 0)
    );
    for (register, offset) in [
        (Register::HighVector(1023), vectors - 128),
        (Register::Vcc, vectors + 4 * 106),
        (Register::Ttmp(4), vectors + 512 - 0x40 + 0x10),
        (Register::M0, vectors + 512),
        (Register::XnackMask, vectors + 512 + 0x1c),
        (Register::Status, vectors + 512 + 0x34),
    ] {
        assert_eq!(record.locate(register).unwrap().0, offset, "{register}");
    }
    assert_eq!(record.state(), vectors + 512 - 0x40);
    assert_eq!(record.lds(), Some(vectors + 1024));
    assert_eq!(Allocation::decode(family("gfx1250"), 0x8000_003f), None);
}

#[test]
fn a_gfx1250_wave_keeps_its_place_in_the_cluster_and_its_replay_state_through_a_stop() {
    // The ttmps come first. This is workgroup (1,2,0) of cluster (5,6,7), whose size is (2,4,2).
    let mut words = [0u32; 32];
    (words[6], words[7], words[8], words[9]) = (0x6f13_1021, 0x0007_0006, 1 << 30, 5);
    (words[11], words[16 + 2], words[16 + 8]) = (0xf07f_c000, 0x01ff_ffff, 0x9000);
    let bytes = words.map(u32::to_le_bytes).concat().try_into().unwrap();
    let mut state = State::parse(family("gfx1250"), &bytes);
    assert_eq!(state.to_bytes(), bytes);
    state.adopt(true, 11);
    assert_eq!((state.is_stopped(), state.trap_id()), (false, 0));
    state.stop(None);
    state.set_trap_id(15);
    state.unstop(false);
    state.clear_causes();
    let ttmp = |index| state.get(Register::Ttmp(index)).unwrap();
    assert_eq!((ttmp(6), ttmp(11)), (0x0f13_1021, 0x007f_c000));
    let cluster = state.coordinates().unwrap().workgroup;
    assert_eq!(state.workgroup_in(cluster, [2, 4, 2]), [11, 26, 14]);
    assert_eq!(state.pc(), 0x01ff_ffff << 32);
    assert_eq!(state.vgpr(3, Role::Result), Register::HighVector(259));
    assert_eq!(state.vgpr(3, Role::Address), Register::HighVector(515));
}

#[test]
fn a_generic_pointer_to_global_scratch_has_its_lane_on_top() {
    // Byte 9 of lane 3 lies at 0x7f00_0000_1000 + 2 * 128 + 3 * 4 + 1.
    let place = GlobalScratch::of_lane(0x7f00_0000_1000, 3, 9);
    assert_eq!(place.to_aperture(), 0x0030_03f8_0000_0089);
    assert_eq!(GlobalScratch::from_aperture(place.to_aperture()), place);
    assert_eq!(place.row(), (0x7f00_0000_1100, 1));
    assert_eq!(place.address_in(0x7f00_0000_1000), Some(9));
}

#[test]
fn what_is_encoded_is_walked_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for family in Target::chips().map(|chip| chip.family) {
        let (mut stack, mut records, mut cursor) = (vec![0; PREAMBLE_WORDS], Vec::new(), 1 << 32);
        for _ in 0..50 {
            let wanted = Allocation {
                lanes: if family.has_wave32() && (random.bool() || !family.has_wave64()) {
                    32
                } else {
                    64
                },
                vgprs: random.u32(1..=if family.has_vgpr_banks() { 1024 } else { 256 }),
                acc_vgprs: if family.has_acc_vgprs() {
                    random.u32(..=256)
                } else {
                    0
                },
                shared_vgprs: 0,
                sgpr_slots: random.u32(1..=108),
                lds_bytes: random.u32(..=65536),
            };
            let given = wanted.rounded(family);
            assert!(given.vgprs >= wanted.vgprs && given.acc_vgprs >= wanted.acc_vgprs);
            assert!(given.sgpr_slots >= wanted.sgpr_slots && given.lds_bytes >= wanted.lds_bytes);
            let placement = Placement {
                first: random.bool(),
                last: random.bool(),
                engine: random.u32(..4),
                scratch_slot: random.u32(..512),
                scratch_enabled: random.bool(),
            };
            stack.push(wanted.encode(family));
            stack.resize(stack.len() + family.state_words() - 1, 0);
            stack.push(placement.encode(family));
            records.push(Record::ending_at(family, cursor, given, placement).unwrap());
            cursor = records.last().unwrap().start;
        }
        let size = ((1 << 32) - cursor) as u32;
        assert_eq!(walk(family, &stack, 1 << 32, size), Ok(records));
        assert!(walk(family, &stack, 1 << 32, size - 4).is_err());
    }
}

#[test]
fn a_random_control_stack_is_refused() {
    let mut random = fastrand::Rng::with_seed(2);
    for chip in Target::chips().flat_map(|chip| [chip; 200]) {
        let stack: Vec<u32> = (0..random.usize(..20)).map(|_| random.u32(..)).collect();
        assert!(walk(chip.family, &stack, random.u64(..1 << 20), 1).is_err());
    }
}

#[test]
fn stopping_and_parking_a_wave_is_undone_exactly() {
    for (chip, abi) in Target::chips().flat_map(|chip| (8..=11).map(move |abi| (chip, abi))) {
        let (parks, pc) = (chip.family.parks(abi), 0x7ffe_1234_5678);
        let mut state = State::parse(chip.family, &[0; 128]);
        state.adopt(true, abi);
        state.set_pc(pc);
        state.set_wave_id(1 << 40 | 7);
        let place = state.coordinates();
        state.stop(parks.then_some(0x1000));
        assert!(state.is_stopped() && state.is_halted());
        assert_eq!(state.pc(), if parks { 0x1000 } else { pc });
        state.unstop(parks);
        assert!(!state.is_stopped() && !state.is_halted());
        assert_eq!(
            (state.pc(), state.wave_id(), state.coordinates()),
            (pc, 1 << 40 | 7, place)
        );
    }
}

#[test]
fn a_stop_in_dirty_temporaries_is_believed_only_if_the_handler_marks_it() {
    for (abi, believed) in [(8, false), (9, false), (10, true), (11, true)] {
        let mut state = State::parse(family("gfx90a"), &[0xff; 128]);
        state.adopt(false, abi);
        assert_eq!((state.is_stopped(), state.coordinates()), (believed, None));
    }
}

#[test]
fn scratch_is_shared_among_engines_before_gfx11_and_counted_for_each_after() {
    let ring = ScratchRing {
        backing: 0x10_0000,
        size_word: 2 << 12 | 64,
        engines: 4,
    };
    let placement = Placement {
        engine: 3,
        scratch_slot: 5,
        ..Default::default()
    };
    assert_eq!(
        ring.wave_base(family("gfx942"), 2, &placement),
        Some(0x10_0000 + (128 + 48 + 5) * 2048)
    );
    assert_eq!(
        ring.wave_base(family("gfx1100"), 0, &placement),
        Some(0x10_0000 + (192 + 5) * 512)
    );
    assert_eq!(
        ScratchRing { engines: 3, ..ring }.wave_base(family("gfx942"), 0, &placement),
        None
    );
}
