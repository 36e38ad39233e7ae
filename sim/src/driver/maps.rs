//! `/proc/PID/maps` as it would read on a real node. The runtime's core dumps rely on it.

use std::fs::{self, File};
use std::io::{self, Seek, Write};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use wavestub_kfd::{AllocFlags, DEVICE_PATH};

use super::buffer::FILE_NAME;
use super::memory::Memory;
use super::process::Process;
use crate::link::Call;
use crate::wire::Reply;

/// What a line about wavesim's memory would be.
fn disguise(line: &str, memory: &Memory) -> Option<String> {
    let [range, _, offset, _, _, path, _] = *line.split_whitespace().collect::<Vec<_>>() else {
        return None;
    };
    path.strip_prefix("/memfd:")
        .filter(|name| *name == FILE_NAME)?;
    let (access, path) = match memory.at(u64::from_str_radix(offset, 16).ok()?) {
        Some(buffer) if buffer.flags.contains(AllocFlags::USERPTR) => {
            return Some(format!("{range} rw-p 00000000 00:00 0 \n"));
        }
        Some(buffer) if buffer.flags.intersects(AllocFlags::VRAM | AllocFlags::GTT) => {
            let hidden = buffer.flags.contains(AllocFlags::VRAM)
                && !buffer.flags.contains(AllocFlags::PUBLIC);
            let path = format!("/dev/dri/renderD{}", buffer.gpu.render_minor());
            (if hidden { "---s" } else { "rw-s" }, path)
        }
        _ => ("rw-s", DEVICE_PATH.into()),
    };
    Some(format!(
        "{:72} {path}\n",
        format!("{range} {access} {offset} 00:05 1")
    ))
}

fn list(process: &Process, name: &str) -> io::Result<File> {
    let real = fs::read(format!("/proc/{}/{name}", process.pid))?;
    let mut text = Vec::with_capacity(real.len());
    for line in real.split_inclusive(|&byte| byte == b'\n') {
        let disguised = str::from_utf8(line)
            .ok()
            .and_then(|line| disguise(line, &process.memory));
        text.extend(disguised.as_ref().map_or(line, String::as_bytes));
    }
    let mut file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&text)?;
    file.rewind()?;
    Ok(file)
}

/// Answers the opening of a process's `maps` or `smaps`. With no descriptor, the real one is used.
pub fn serve(process: Option<&Process>, smaps: bool, call: Call) {
    match process.map(|process| list(process, if smaps { "smaps" } else { "maps" })) {
        Some(Ok(file)) => call.answer_with(Reply::default(), &file),
        _ => call.answer(Err(Errno::ENOENT)),
    }
}
