//! What a client reads whole. The auxiliary vector and the library list have the hook slipped in.

use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::xml::escape;
use super::{Client, Result, View, announce};
use crate::debuggee::{Thread, ThreadId};
use crate::host::libraries::{self, Library};
use crate::host::{Pid, procfs, thread_local};

/// The path at which gdb asks for the hook library.
const HOOK_PATH: &str = "/wavestub/gpu-code-hook";

/// A library whose name is not UTF-8, which XML cannot hold, is listed below this, percent-encoded.
const ALIASES: &str = "/wavestub/encoded";
/// The paths of [`announce::Announcer::stand_ins`] start with this.
const STAND_INS: &str = "/wavestub/gpu-code-of-last-run-";

/// The path that a client's name for a file stands for.
pub fn unalias(path: &Path) -> PathBuf {
    match path.as_os_str().as_bytes().strip_prefix(ALIASES.as_bytes()) {
        Some(encoded) => OsString::from_vec(percent_decode(encoded).collect()).into(),
        None => path.into(),
    }
}

fn listed_name(path: &Path, client: Client) -> String {
    const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
    match (path.to_str(), client) {
        (None, Client::Gdb) if path.is_absolute() => {
            format!(
                "target:{ALIASES}{}",
                percent_encode(path.as_os_str().as_bytes(), ENCODED)
            )
        }
        _ => path.to_string_lossy().into(),
    }
}

/// An address that no process uses.
const NOWHERE: u64 = 0x4d00_0000_0000;

/// The node's processes, in gdb's `osdata` XML.
pub fn process_table() -> String {
    let row = |pid: Pid| {
        let user = Uid::from_raw(fs::metadata(format!("/proc/{pid}")).ok()?.uid());
        let name = User::from_uid(user)
            .ok()
            .flatten()
            .map_or(user.to_string(), |it| it.name);
        let command = fs::read(format!("/proc/{pid}/cmdline"))
            .ok()
            .filter(|it| !it.is_empty())?;
        let command = String::from_utf8_lossy(&command).replace('\0', " ");
        let cells = [
            ("pid", pid.to_string()),
            ("user", name),
            ("command", command.trim().into()),
        ];
        let cells = cells
            .map(|(name, text)| format!(r#"<column name="{name}">{}</column>"#, escape(&text)));
        Some(format!("<item>{}</item>", cells.concat()))
    };
    let rows: String = procfs::processes().into_iter().filter_map(row).collect();
    format!(r#"<osdata type="processes">{rows}</osdata>"#)
}

impl View<'_> {
    pub fn auxv(&mut self, pid: Pid) -> Result<Vec<u8>> {
        let client = self.client;
        let (process, _) = self.parts(pid)?;
        let mut auxv = process.host().auxv()?;
        if client == Client::Lldb && process.gpu().is_ok() {
            auxv.0.retain(|[key, _]| *key != libc::AT_SYSINFO_EHDR);
            auxv.0.insert(0, [libc::AT_SYSINFO_EHDR, announce::HOOK]);
            // With no entry point, as in a core of the GPUs alone, lldb does not look at the vDSO.
            if auxv.get(libc::AT_ENTRY).is_none() {
                auxv.0.insert(0, [libc::AT_ENTRY, NOWHERE]);
            }
        }
        Ok(auxv.bytes().to_vec())
    }

    pub fn executable(&mut self, pid: Pid) -> Result<PathBuf> {
        Ok(self.debuggee.process(pid)?.host().executable()?)
    }

    pub fn siginfo(&mut self, id: ThreadId) -> Result<Vec<u8>> {
        match id.thread {
            Thread::Host(tid) => Ok(self.debuggee.process(id.pid)?.host().siginfo(tid)?),
            Thread::Wave(_) => Err(super::refused("a wave has no siginfo")),
        }
    }

    pub fn set_siginfo(&mut self, id: ThreadId, offset: u64, bytes: &[u8]) -> Result<()> {
        let tid = (id.thread.host()).ok_or_else(|| super::refused("a wave has no siginfo"))?;
        Ok(self
            .parts(id.pid)?
            .0
            .tracee()?
            .set_siginfo(tid, offset, bytes)?)
    }

    /// Where a thread keeps the thread-local variables of the library with this `link_map`.
    pub fn thread_storage(&self, id: ThreadId, link_map: u64) -> Result<u64> {
        let refusal = || super::refused("a wave has no thread-local storage");
        let (host, tid) = (self.debuggee.process(id.pid)?.host(), id.thread.host());
        Ok(thread_local::block(
            host,
            tid.ok_or_else(refusal)?,
            link_map,
        )?)
    }

    /// The shared libraries, in gdb's `library-list-svr4` XML.
    pub fn libraries(&mut self, pid: Pid) -> Result<String> {
        let client = self.client;
        let (process, shown) = self.parts(pid)?;
        let mut list = libraries::loaded(process.host());
        let is_edited = client == Client::Gdb && process.gpu().is_ok();
        if is_edited {
            shown.compiler.note_request(process.host(), &list);
        }
        let main = (!list.is_empty()).then(|| list.remove(0).link_map);
        list.retain(|library| !library.name.as_os_str().is_empty());
        if is_edited {
            shown.announcer.follow_libraries(process, &list);
            list.retain(|library| !shown.compiler.withholds(library));
            // gdb assumes the loader only while the list is empty, and ours never is.
            if main.is_none() {
                list.extend(libraries::loader(process.host()));
            } else {
                shown.announcer.stand_ins.clear();
            }
            for (number, image) in (0..).zip(&shown.announcer.stand_ins) {
                let start = announce::STAND_INS + (number << 32);
                list.push(Library {
                    name: format!("target:{STAND_INS}{number}").into(),
                    link_map: start,
                    bias: start.wrapping_sub(image.range.start),
                    dynamic: 0,
                });
            }
            // With this prefix gdb asks us for the file, whatever its sysroot.
            let name = format!("target:{HOOK_PATH}").into();
            list.push(Library {
                name,
                link_map: announce::HOOK,
                bias: announce::HOOK,
                dynamic: 0,
            });
        }
        // lldb would take this for the address of `r_debug`'s pointer, and then miss every library.
        let main = main
            .filter(|_| client == Client::Gdb)
            .map(|main| format!(r#" main-lm="{main:#x}""#))
            .unwrap_or_default();
        // gdb 18 takes a library for another if this changes, and loses its breakpoints there.
        let namespace = libraries::rendezvous(process.host()).unwrap_or(0);
        let mut text = format!(r#"<library-list-svr4 version="1.0"{main}>"#);
        for Library {
            name,
            link_map,
            bias,
            dynamic,
        } in list
        {
            let name = escape(&listed_name(&name, client));
            let _ = write!(
                text,
                r#"<library name="{name}" lm="{link_map:#x}" l_addr="{bias:#x}" l_ld="{dynamic:#x}" lmid="{namespace:#x}"/>"#
            );
        }
        Ok(text + "</library-list-svr4>")
    }

    /// The contents of a file that exists only in the daemon.
    pub fn served_file(&mut self, pid: Pid, path: &[u8]) -> Option<Vec<u8>> {
        let (process, shown) = self.parts(pid).ok()?;
        // Here the pid of a core belongs to no process, or to another.
        let maps = [
            format!("/proc/{pid}/maps"),
            format!("/proc/{pid}/task/{pid}/maps"),
        ];
        if process.is_dumped() && maps.iter().any(|name| name.as_bytes() == path) {
            let lines = process
                .host()
                .mappings()
                .ok()?
                .into_iter()
                .map(|map| format!("{map}\n"));
            return Some(lines.collect::<String>().into());
        }
        if let Some(number) = path.strip_prefix(STAND_INS.as_bytes()) {
            let number: usize = str::from_utf8(number).ok()?.parse().ok()?;
            return Some(shown.announcer.stand_ins.get(number)?.elf.clone());
        }
        (path == HOOK_PATH.as_bytes()).then(|| shown.announcer.hook_file().to_vec())
    }
}
