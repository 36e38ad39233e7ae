//! Exceptions and watchpoints.

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use wavestub_arch::access::Kind;
use wavestub_arch::instruction::{Flow, Instruction};
use wavestub_harness::rocm;
use wavestub_kfd::{DebugFlags, TrapMask};

use super::{Rig, families, on, small_gpu, small_gpu_that_survives_faults};
use crate::gpu::{Action, Error, Lane, Others, Stop, StopReason, Watch, WatchKind, WatchScope};

pub const STRAY_ADDRESS: u64 = 0x1_2345_0008;

pub fn assert_stray(stop: &Stop) {
    let StopReason::MemoryViolation(access) = stop.reason else {
        panic!("{stop:?}")
    };
    assert_eq!(
        (access.operands, stop.lane),
        (Some((Kind::Store, 4, STRAY_ADDRESS)), Some(Lane(5)))
    );
    assert_eq!(
        stop.to_string(),
        "memory violation: 4-byte write at 0x123450008 (page not mapped)"
    );
}

/// Makes a kernel's stops exact: by the hardware if it can, or else by stepping.
fn make_exact(rig: &mut Rig, kernel: &str, mode: DebugFlags) {
    if let Err(error) = rig.gpu.set_mode(mode, true) {
        assert!(error.to_string().contains("autostep"), "{error}");
        rig.gpu
            .add_autostep(rig.address(kernel), 0..u64::MAX)
            .unwrap();
    }
}

#[test]
fn an_exact_fault_is_shown_at_its_instruction_and_can_be_handed_to_the_runtime() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        make_exact(&mut rig, "stray", DebugFlags::PRECISE_MEMORY);
        rig.start("stray 1 32");
        let (wave, stop) = rig.stop();
        assert_stray(&stop);
        assert!(stop.exact && rig.gpu.precision_advice(wave).is_none());
        assert_eq!(stop.instruction, Some(rig.gpu.wave(wave).unwrap().pc()));
        rig.gpu
            .resume(&[(wave, Action::Forward)], Others::Continue)
            .unwrap();
        // HIP 7 returns an error, which the puppet counts.
        if rocm() == "7" {
            return assert_eq!(rig.until("the round has ended", |rig| rig.verdict()), 1);
        }
        rig.process
            .stderr
            .wait_for("(Memory access fault by GPU).*0x123450000");
        assert!(matches!(
            waitpid(rig.pid, None),
            Ok(WaitStatus::Signaled(_, Signal::SIGABRT, _))
        ));
    });
}

#[test]
fn a_late_fault_says_that_it_is_approximate_and_the_wave_can_go_on() {
    on(small_gpu_that_survives_faults(), |rig| {
        let mut rig = rig.loaded();
        for _ in 0..2 {
            rig.start("stray 1 32");
            let (wave, stop) = rig.stop();
            assert_stray(&stop);
            assert!(
                rig.gpu
                    .precision_advice(wave)
                    .unwrap()
                    .contains("approximate")
            );
            rig.continue_to_finish();
        }
    });
}

#[test]
fn the_first_nan_stops_its_lane_despite_the_clamp_mode_and_a_refused_override() {
    on(
        families()
            .into_iter()
            .map(|node| node + ":no-override")
            .collect(),
        |rig| {
            let mut rig = rig.loaded();
            rig.gpu.set_arithmetic_traps(TrapMask::FP_INVALID).unwrap();
            make_exact(&mut rig, "not_a_number", DebugFlags::PRECISE_ALU);
            rig.start("not_a_number 1 32");
            let (_, stop) = rig.stop();
            assert_eq!(
                (stop.reason, stop.lane, stop.exact),
                (
                    StopReason::Arithmetic(TrapMask::FP_INVALID),
                    Some(Lane(9)),
                    true
                )
            );
            rig.continue_to_finish();
            rig.gpu.detach();
            rig.start("not_a_number 1 32");
            rig.finish();
        },
    );
}

#[test]
fn a_watchpoint_ignores_its_neighbours_and_names_the_lane() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let cells = rig.address("cells");
        let cell = |index: u64| Watch {
            scope: WatchScope::Global,
            address: cells + 4 * index,
            length: 4,
            kind: WatchKind::Write,
        };
        rig.gpu.insert_watch(cell(3)).unwrap();
        for exact in [false, true] {
            if exact {
                make_exact(&mut rig, "neighbours", DebugFlags::PRECISE_MEMORY);
            }
            rig.start("neighbours 1 128");
            let (_, stop) = rig.stop();
            assert_eq!(
                (stop.reason, stop.exact),
                (StopReason::Watchpoint(cell(3)), exact)
            );
            assert!(
                stop.lane == Some(Lane(3)) || (!exact && stop.lane.is_none()),
                "{stop:?}"
            );
            rig.continue_to_finish();
        }
        for index in 4..7 {
            rig.gpu.insert_watch(cell(index)).unwrap();
        }
        assert!(matches!(
            rig.gpu.insert_watch(cell(7)),
            Err(Error::NoWatchSlot { slots: 4, .. })
        ));
    });
}

#[test]
fn lds_and_private_memory_are_watched_by_stepping() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let waves = rig.run_to("exchange", "exchange 1 128", rig.waves_of(128));
        let private = Watch {
            scope: WatchScope::Private(waves[0], Lane(2)),
            address: 0,
            length: 64,
            kind: WatchKind::Write,
        };
        let local = Watch {
            scope: WatchScope::Local(waves[0]),
            address: 4 * 69,
            length: 4,
            kind: WatchKind::Access,
        };
        for (watch, work_items) in [(private, &[2][..]), (local, &[69, 68])] {
            rig.gpu.insert_watch(watch).unwrap();
            for &work_item in work_items {
                // The others wait, so that the LDS is not touched before its watchpoint is set.
                let others = if watch == private {
                    Others::Hold
                } else {
                    Others::Continue
                };
                rig.gpu
                    .resume(&[(waves[0], Action::Continue)], others)
                    .unwrap();
                let (wave, stop) = rig.stop();
                assert_eq!(
                    (stop.reason, stop.exact),
                    (StopReason::Watchpoint(watch), true)
                );
                assert_eq!(
                    rig.gpu.wave(wave).unwrap().work_item(stop.lane.unwrap()),
                    Some([work_item, 0, 0])
                );
            }
            rig.gpu.remove_watch(watch).unwrap();
        }
        rig.continue_to_finish();
    });
}

#[test]
fn a_watched_range_that_crosses_the_masks_reach_is_watched_to_its_end() {
    on(small_gpu(), |rig| {
        let mut rig = rig.loaded();
        let length = 1 << 30;
        let watch = Watch {
            scope: WatchScope::Global,
            address: rig.address("cells") + 16 - length,
            length,
            kind: WatchKind::Write,
        };
        rig.gpu.insert_watch(watch).unwrap();
        rig.start("neighbours 1 32");
        assert_eq!(rig.stop().1.reason, StopReason::Watchpoint(watch));
        rig.gpu.remove_watch(watch).unwrap();
        rig.continue_to_finish();
    });
}

#[test]
fn an_abort_is_at_its_trap_whether_the_handler_moves_the_pc_or_not() {
    /// `s_add_u32 ttmp0, ttmp0, 4`, and the same with 0.
    const MOVES_PC: [u32; 2] = [0x806c_846c, 0x806c_806c];
    // The run with two compute units is the one whose handler is changed.
    on(vec!["gfx90a:cus=2".into(), "gfx90a:cus=3".into()], |rig| {
        let mut rig = rig.loaded();
        let wave = rig.run_to("aborts", "aborts 1 32", 1)[0];
        // Newer runtimes leave the pc on the trap. The handler parks waves in its own code.
        let leaves_pc = rig.gpu.agents()[0].device.simd_count == 2 * 4;
        let parking = rig
            .gpu
            .queues()
            .find_map(|it| it.handler_parking())
            .unwrap();
        let is_the_add = |at: &u64| rig.gpu.memory().read_pod(*at).ok() == Some(MOVES_PC[0]);
        let adds: Vec<u64> = (parking - 1024..parking + 1024)
            .step_by(4)
            .filter(is_the_add)
            .collect();
        for add in adds.iter().filter(|_| leaves_pc) {
            rig.gpu
                .memory()
                .write(*add, &MOVES_PC[1].to_le_bytes())
                .unwrap();
        }
        rig.gpu.resume(&[], Others::Continue).unwrap();
        let stop = rig.stop().1;
        let is_trap = |(_, decoded): &(u64, Instruction)| decoded.flow == Flow::Trap(2);
        let (trap, _) = rig.listing("aborts").into_iter().find(is_trap).unwrap();
        assert_eq!(rig.gpu.wave(wave).unwrap().state().pc() == trap, leaves_pc);
        assert_eq!(
            (stop.reason, stop.instruction),
            (StopReason::Assert, Some(trap))
        );
    });
}

#[test]
fn a_detach_puts_back_the_release_of_vector_registers() {
    on(
        vec!["gfx1100:cus=8".into(), "gfx1201:cus=8".into()],
        |rig| {
            let mut rig = rig.loaded();
            let is_release = |(_, decoded): &(u64, Instruction)| decoded.flow == Flow::ReleaseVgprs;
            let (release, _) = rig
                .listing("releases")
                .into_iter()
                .find(is_release)
                .unwrap();
            let word = |rig: &Rig| rig.gpu.memory().read_pod::<u32>(release).unwrap();
            let original = word(&rig);
            rig.gpu.resume(&[], Others::Continue).unwrap();
            assert_ne!(word(&rig), original);
            rig.gpu.insert_breakpoints(&[release]).unwrap();
            rig.gpu.detach();
            assert_eq!(word(&rig), original);
        },
    );
}
