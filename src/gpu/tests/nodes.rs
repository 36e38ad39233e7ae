//! Several GPUs, and the runtime's debug ABIs.

use super::on;
use crate::gpu::{Error, Event, Gpu, Others, StopReason, Watch, WatchKind, WatchScope};

#[test]
fn each_gpu_of_a_mixed_node_has_its_own_code_waves_and_watch_slots() {
    on(vec!["gfx942:cus=8,gfx1100:cus=8".into()], |rig| {
        let mut rig = rig.loaded();
        rig.start("load 0 0 1");
        rig.finish();
        let added = rig.gpu.refresh_code_objects().unwrap().added;
        assert!(
            added
                .iter()
                .all(|object| object.target.unwrap().name == "gfx1100")
                && !added.is_empty()
        );
        let refused = rig
            .gpu
            .set_mode(wavestub_kfd::DebugFlags::PRECISE_MEMORY, true)
            .unwrap_err();
        assert!(matches!(refused, Error::Unsupported { .. }), "{refused}");

        let watch = Watch {
            scope: WatchScope::Global,
            address: rig.out(),
            length: 4,
            kind: WatchKind::Write,
        };
        rig.gpu.insert_watch(watch).unwrap();
        for (gpu, name, lanes) in [(0, "gfx942", 64), (1, "gfx1100", 32)] {
            rig.gpu.write_global(watch.address, &[0xff]).unwrap();
            rig.gpu.freeze().unwrap();
            rig.gpu.resume(&[], Others::Continue).unwrap();
            rig.start(&format!("not_a_number 1 32 {gpu}"));
            let (wave, stop) = rig.stop();
            let wave = rig.gpu.wave(wave).unwrap();
            let agent = rig.gpu.agents().iter().find(|it| it.id == wave.agent());
            let target = agent.unwrap().target.unwrap();
            assert_eq!(
                (stop.reason, target.name, wave.lanes()),
                (StopReason::Watchpoint(watch), name, lanes)
            );
            assert_eq!(
                rig.gpu.code_object_at(wave.pc()).unwrap().target,
                Some(target)
            );
            rig.continue_to_finish();
        }
    });
}

/// No runtime of ABI 8 or 11 is at hand, so the version is written into a running one. On a GPU
/// that never parks, the handlers of 8 to 11 leave a stopped wave alike.
#[test]
fn abis_8_to_11_are_debugged_and_any_other_is_refused_with_the_job_unharmed() {
    on(vec!["gfx942:cus=8".into()], |rig| {
        let mut rig = rig.loaded();
        let (memory, r_debug) = (
            rig.gpu.memory().live().unwrap().clone(),
            rig.gpu.runtime().unwrap().info.r_debug,
        );
        for abi in 7..=12u32 {
            rig.gpu.detach();
            memory.write(r_debug, &abi.to_le_bytes()).unwrap();
            rig.gpu = Gpu::attach(rig.pid).unwrap();
            rig.gpu.refresh_code_objects().unwrap();
            if (8..=11).contains(&abi) {
                let wave = rig.run_to("twice", "exchange 1 64", 1)[0];
                assert_eq!(rig.step(wave), Event::WaveStopped(wave));
                rig.continue_to_finish();
            } else {
                assert_eq!(
                    rig.gpu.poll(),
                    [Event::Notice(Error::RuntimeVersion(abi).to_string())]
                );
                rig.start("exchange 1 64");
                rig.finish();
            }
        }
    });
}
