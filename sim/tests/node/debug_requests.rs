//! The results and errors of `DBG_TRAP`, as Linux's driver gives them.

use std::fs::{self, File};
use std::io::{IoSliceMut, Read};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::{env, thread};

use nix::errno::Errno::*;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use wavestub_harness::wait_until;
use wavestub_kfd::debug::*;
use wavestub_kfd::*;

use crate::kfd::{Kfd, address, on_node};

const RUNTIME: Exceptions = Exceptions::PROCESS_RUNTIME;

fn suspend(kfd: &Kfd, ids: &mut [QueueId]) -> i32 {
    let request = SuspendQueues {
        queue_array_ptr: address(ids),
        num_queues: ids.len() as u32,
        ..Default::default()
    };
    kfd.try_debug(request).0.unwrap()
}

#[test]
fn only_the_tracer_may_debug_and_only_once() {
    on_node("--gpu gfx90a", |kfd| {
        let parent = nix::unistd::getppid().as_raw() as u32;
        assert_eq!(
            kfd.call(DbgTrap::new(parent, Enable::default())).0,
            Err(EPERM)
        );
        assert_eq!(
            kfd.call(DbgTrap::new(1 << 30, Enable::default())).0,
            Err(ESRCH)
        );
        assert_eq!(kfd.refusal(Disable), EINVAL);
        assert_eq!(
            kfd.refusal(Enable {
                dbg_fd: 999,
                ..Default::default()
            }),
            EBADF
        );
        kfd.enable(RUNTIME).unwrap();
        assert_eq!(kfd.enable(RUNTIME).unwrap_err(), EALREADY);
        assert_eq!(kfd.refusal(SetFlags::default()), EPERM, "no runtime yet");
        assert_eq!(
            kfd.call(DbgTrap {
                op: 15,
                ..DbgTrap::new(std::process::id(), Disable)
            })
            .0,
            Err(EINVAL)
        );
        kfd.debug(Disable);
        kfd.enable(RUNTIME).unwrap();
    });
}

#[test]
fn the_runtime_sleeps_until_the_debugger_answers() {
    on_node("--gpu gfx90a", |kfd| {
        let (mut wake_ups, before) = kfd.enable(RUNTIME).unwrap();
        assert_eq!(before, RuntimeInfo::default());
        assert_eq!(kfd.refusal(QueryDebugEvent::default()), EAGAIN);
        thread::scope(|scope| {
            let runtime = scope.spawn(|| kfd.start_runtime());
            wake_ups.read_exact(&mut [0]).unwrap();
            assert_eq!(
                kfd.debug(QueryDebugEvent::default()).exception_mask,
                RUNTIME
            );
            let mut info = [RuntimeInfo::default()];
            let query = QueryExceptionInfo {
                info_ptr: address(&mut info),
                info_size: 64,
                source_id: 0,
                exception_code: RUNTIME.code(),
                clear_exception: 1,
            };
            assert_eq!(kfd.debug(query).info_size, 16);
            assert_eq!((info[0].r_debug, info[0].runtime_state), (0x1000, 1));
            assert_eq!(kfd.refusal(query), ENODATA);
            assert!(!runtime.is_finished());
            kfd.debug(SendRuntimeEvent {
                exception_mask: RUNTIME,
                ..Default::default()
            });
            assert_eq!(runtime.join().unwrap(), Ok(0));
        });
        assert_eq!(kfd.start_runtime(), Err(EBUSY));
    });
}

#[test]
fn a_new_queue_cannot_be_suspended_and_a_suspended_one_cannot_be_destroyed() {
    on_node("--gpu gfx90a", |kfd| {
        let gpu = kfd.attach();
        let [copy, compute] =
            [QueueType::Sdma, QueueType::Aql].map(|kind| kfd.create_queue(gpu, kind));
        let mut ids = [copy, QueueId(9)];
        assert_eq!(suspend(&kfd, &mut ids), 0);
        assert_eq!(
            ids.map(|id| id.0),
            [copy.0 | QueueId::INVALID, 9 | QueueId::INVALID]
        );

        // A snapshot with room for one entry clears that one alone, and counts both.
        let mut entries = [QueueEntry::default(); 2];
        let snapshot = GetQueueSnapshot {
            exception_mask: Exceptions::QUEUE_NEW,
            snapshot_buf_ptr: address(&mut entries),
            num_queues: 1,
            entry_size: 64,
        };
        assert_eq!(kfd.debug(snapshot).num_queues, 2);
        kfd.debug(GetQueueSnapshot {
            num_queues: 2,
            ..snapshot
        });
        assert_eq!(
            entries.map(|entry| entry.exception_status),
            [Exceptions::empty(), Exceptions::QUEUE_NEW]
        );

        let mut ids = [copy, compute];
        assert_eq!(suspend(&kfd, &mut ids), 1);
        assert_eq!(
            ids[1].0 & QueueId::ERROR,
            QueueId::ERROR,
            "it has no save area"
        );
        thread::scope(|scope| {
            // Of two requests to destroy it, one waits and the other finds it dying.
            let destroy = || {
                kfd.call(DestroyQueue {
                    queue_id: copy,
                    pad: 0,
                })
                .0
            };
            let both = [scope.spawn(destroy), scope.spawn(destroy)];
            wait_until("one is refused", || {
                both.iter().find(|one| one.is_finished()).map(drop)
            });
            assert_eq!(kfd.debug(snapshot).num_queues, 2);
            kfd.debug(ResumeQueues {
                queue_array_ptr: address(&mut ids),
                num_queues: 1,
                pad: 0,
            });
            let results = both.map(|one| one.join().unwrap());
            assert!(
                results.contains(&Ok(0)) && results.contains(&Err(EBUSY)),
                "{results:?}"
            );
        });
        kfd.debug(SetExceptionsEnabled {
            exception_mask: Exceptions::DEVICE_QUEUE_DELETE,
        });
        assert_eq!(kfd.debug(QueryDebugEvent::default()).gpu_id, gpu);
        assert_eq!(
            kfd.create_queue(gpu, QueueType::Aql),
            copy,
            "ids are reused"
        );
    });
}

#[test]
fn a_device_has_four_watch_slots() {
    on_node("--gpu gfx90a", |kfd| {
        let gpu_id = kfd.attach();
        let watch = SetNodeAddressWatch {
            gpu_id,
            ..Default::default()
        };
        assert_eq!([(); 4].map(|()| kfd.debug(watch).id), [0, 1, 2, 3]);
        assert_eq!(kfd.refusal(watch), ENOMEM);
        assert_eq!(kfd.refusal(SetNodeAddressWatch::default()), ENODEV);
        let clear = ClearNodeAddressWatch { gpu_id, id: 2 };
        kfd.debug(clear);
        assert_eq!(kfd.refusal(clear), EINVAL);
        assert_eq!(kfd.debug(watch).id, 2);
    });
}

#[test]
fn flags_and_overrides_need_the_support_of_every_gpu() {
    for (gpus, flags, takes_arithmetic) in [
        ("gfx90a", DebugFlags::PRECISE_MEMORY, true),
        ("gfx90a:no-override", DebugFlags::PRECISE_MEMORY, false),
        ("gfx1201", DebugFlags::PRECISE_ALU, true),
        ("gfx90a,gfx1030", DebugFlags::empty(), false),
    ] {
        on_node(&format!("--gpu {gpus}"), |kfd| {
            kfd.attach();
            kfd.debug(SetFlags { flags, pad: 0 });
            for other in flags.complement() {
                assert_eq!(
                    kfd.try_debug(SetFlags {
                        flags: other,
                        pad: 0
                    }),
                    (Err(EACCES), SetFlags { flags, pad: 0 })
                );
            }
            let mask = TrapMask::FP_INVALID;
            let (result, out) = kfd.try_debug(SetWaveLaunchOverride {
                enable_mask: mask,
                support_request_mask: mask,
                ..Default::default()
            });
            assert_eq!(result, if takes_arithmetic { Ok(0) } else { Err(EACCES) });
            assert_eq!(out.support_request_mask.contains(mask), takes_arithmetic);
            assert_eq!(
                kfd.debug(SetWaveLaunchOverride::default()).enable_mask == mask,
                takes_arithmetic
            );
            assert_eq!(
                kfd.refusal(SetWaveLaunchMode {
                    launch_mode: 2,
                    pad: 0
                }),
                EINVAL
            );
        });
    }
}

#[test]
fn an_old_driver_and_an_old_gpu_refuse_to_debug() {
    on_node("--gpu gfx90a --driver 1.12", |kfd| {
        assert_eq!(kfd.call(GetVersion::default()).1.minor_version, 12);
        assert_eq!(kfd.enable(RUNTIME).unwrap_err(), EINVAL);
    });
    on_node("--gpu gfx90a,gfx803", |kfd| {
        assert_eq!(kfd.enable(RUNTIME).unwrap_err(), ENODEV)
    });
}

#[test]
fn gfx11_debugs_no_queue_with_a_cu_mask() {
    on_node("--gpu gfx1100", |kfd| {
        let mask = SetCuMask {
            queue_id: kfd.create_queue(kfd.attach(), QueueType::Aql),
            ..Default::default()
        };
        assert_eq!(kfd.call(mask).0, Err(EBUSY));
        kfd.debug(Disable);
        assert_eq!(kfd.call(mask).0, Ok(0));
        let state = kfd.enable(RUNTIME).unwrap().1.runtime_state;
        assert_eq!(RuntimeState::from_raw(state), Some(RuntimeState::Busy));
    });
}

#[test]
fn gfx908_debugs_one_process_at_a_time_and_gfx90a_several() {
    const SECOND: &str = "WAVESIM_TEST_SECOND";
    for (gpu, state) in [
        ("gfx908", RuntimeState::Busy),
        ("gfx90a", RuntimeState::Enabled),
    ] {
        on_node(&format!("--gpu {gpu}"), |kfd| {
            kfd.start_runtime().unwrap();
            let found = RuntimeState::from_raw(kfd.enable(RUNTIME).unwrap().1.runtime_state);
            if env::var_os(SECOND).is_some() {
                return assert_eq!(found, Some(state));
            }
            assert_eq!(found, Some(RuntimeState::Enabled));
            let mut second = Command::new(env::current_exe().unwrap());
            second
                .args(env::args().skip(1))
                .env(SECOND, "1")
                .stdout(Stdio::null());
            assert!(second.status().unwrap().success());
        });
    }
}

#[test]
fn only_proc_mem_reaches_vram() {
    on_node("--gpu gfx90a", |kfd| {
        let base = kfd.map_vram(kfd.attach());
        let memory = File::options()
            .read(true)
            .write(true)
            .open("/proc/self/mem")
            .unwrap();
        memory.write_all_at(b"vram", base as u64).unwrap();
        let mut bytes = [0; 4];
        let batched = process_vm_readv(
            Pid::this(),
            &mut [IoSliceMut::new(&mut bytes)],
            &[RemoteIoVec { base, len: 4 }],
        );
        assert_eq!(batched, Err(EFAULT));
        memory.read_exact_at(&mut bytes, base as u64).unwrap();
        assert_eq!(&bytes, b"vram");
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let line = maps
            .lines()
            .find(|line| line.starts_with(&format!("{base:x}-")))
            .unwrap();
        assert!(
            line.contains(" ---s ") && line.ends_with(" /dev/dri/renderD128"),
            "{line}"
        );
    });
}

#[test]
fn a_seed_brings_interrupted_requests_and_short_or_refused_batches() {
    for (flags, hazards) in [("--gpu gfx90a", false), ("--gpu gfx90a --seed 7", true)] {
        on_node(flags, |kfd| {
            let results: Vec<_> = (0..200).map(|_| kfd.refusal(Disable)).collect();
            assert!(results.contains(&EINVAL));
            assert_eq!(results.contains(&EINTR), hazards);
            let ranges = [RemoteIoVec {
                base: flags.as_ptr().addr(),
                len: 1,
            }; 2];
            let read =
                |_| process_vm_readv(Pid::this(), &mut [IoSliceMut::new(&mut [0; 2])], &ranges);
            let results: Vec<_> = (0..200).map(read).collect();
            let seen = [Ok(2), Ok(1), Err(ENOMEM)].map(|result| results.contains(&result));
            assert_eq!(seen, [true, hazards, hazards]);
        });
    }
}
