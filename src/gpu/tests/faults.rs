//! Exceptions and watchpoints.

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use wavestub_arch::access::Kind;
use wavestub_kfd::TrapMask;

use super::{Rig, families, on, small_gpu};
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
fn make_exact(
    rig: &mut Rig,
    kernel: &str,
    by_hardware: fn(&mut crate::gpu::Gpu, bool) -> Result<(), Error>,
) {
    if let Err(error) = by_hardware(&mut rig.gpu, true) {
        assert!(error.to_string().contains("autostep"), "{error}");
        rig.gpu
            .add_autostep(rig.address(kernel), 0..u64::MAX)
            .unwrap();
    }
}

#[test]
fn an_exact_fault_is_shown_at_its_instruction_and_forwarding_it_aborts_the_job() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        make_exact(&mut rig, "stray", crate::gpu::Gpu::set_precise_memory);
        rig.start("stray 1 32");
        let (wave, stop) = rig.stop();
        assert_stray(&stop);
        assert!(stop.exact && rig.gpu.precision_advice(wave).is_none());
        assert_eq!(stop.instruction, Some(rig.gpu.wave(wave).unwrap().pc()));
        rig.gpu
            .resume(&[(wave, Action::Forward)], Others::Continue)
            .unwrap();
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
    on(small_gpu(), |rig| {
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
            make_exact(&mut rig, "not_a_number", crate::gpu::Gpu::set_precise_alu);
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
                make_exact(&mut rig, "neighbours", crate::gpu::Gpu::set_precise_memory);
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
