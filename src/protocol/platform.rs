//! lldb's platform mode. Every connection starts here, and one that sends any other packet is a
//! debugger. When the platform is asked for a debug server, it names the daemon's own address.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use object::Object;
use serde_json::json;

use super::channel::{Channel, ErrorForm, Incoming};
use super::files::{self, Files};
use super::lldb::{TRIPLE, host_info, json_body};
use super::request::number;
use super::{Answer, Refusal, reply};
use crate::debuggee::Debuggee;
use crate::host::{Pid, map_file, procfs};

/// Where a client reaches the daemon.
#[derive(Clone, Debug)]
pub enum Address {
    Port(u16),
    Socket(PathBuf),
    /// Over standard streams there is no second connection.
    None,
}

/// A connection that has not begun to debug.
#[derive(Default)]
pub struct Guest {
    pub channel: Channel,
    files: Files,
    /// The rest of a list of processes, the next last.
    listing: Vec<String>,
    /// Whether it has sent any packet.
    pub has_spoken: bool,
}

impl Guest {
    /// Answers what has come. Returns whether this is a debugger, whose packet waits in the channel.
    pub fn advance(&mut self, debuggee: &Debuggee, address: &Address) -> bool {
        while let Some(incoming) = self.channel.next() {
            let Incoming::Packet(packet) = incoming else {
                continue;
            };
            self.has_spoken = true;
            match self.answer(&packet, debuggee, address) {
                Some(answer) => self.channel.answer(answer),
                None => {
                    self.channel.deferred = Some(packet);
                    return true;
                }
            }
        }
        false
    }

    fn answer(&mut self, packet: &[u8], debuggee: &Debuggee, address: &Address) -> Option<Answer> {
        if let Some(process) = debuggee.processes().next().filter(|it| !it.is_dumped())
            && (packet.starts_with(b"vFile:") || packet.starts_with(b"qModuleInfo"))
        {
            // lldb has no packet to say whose files it means.
            self.files.enter(process.pid());
        }
        if let Some(rest) = packet.strip_prefix(b"vFile:") {
            return Some(reply(self.files.answer(rest, |_| None)));
        }
        let text = str::from_utf8(packet).ok()?;
        let (name, rest) = text.split_once([':', ';']).unwrap_or((text, ""));
        let done = |outcome: io::Result<()>| {
            let code = outcome
                .err()
                .map(|it| it.raw_os_error().unwrap_or(libc::EINVAL));
            reply(format!("F{:x}", code.unwrap_or(0)))
        };
        Some(match name {
            "QStartNoAckMode" => {
                self.channel.no_ack = true;
                reply("OK")
            }
            "QEnableErrorStrings" => {
                self.channel.error_form = ErrorForm::Hexadecimal;
                reply("OK")
            }
            "qHostInfo" => reply(host_info()),
            "qGetWorkingDir" => reply(hex::encode(
                env::current_dir()
                    .unwrap_or_default()
                    .as_os_str()
                    .as_bytes(),
            )),
            "qQueryGDBServer" => reply(json_body(&match (debuggee.processes().next(), address) {
                (Some(_), Address::Port(port)) => json!([{"port": port}]),
                (Some(_), Address::Socket(path)) => {
                    json!([{"socket_name": path.to_string_lossy()}])
                }
                _ => json!([]),
            })),
            "qLaunchGDBServer" => match address {
                Address::Port(port) => reply(format!("pid:0;port:{port};")),
                Address::Socket(path) => {
                    let name = hex::encode(path.as_os_str().as_bytes());
                    reply(format!("pid:0;port:0;socket_name:{name};"))
                }
                Address::None => Err(Refusal::Platform("standard streams carry one connection")),
            },
            "qKillSpawnedProcess" => reply("OK"),
            "qProcessInfoPID" => {
                let found = rest.parse().ok().and_then(|pid| describe(Pid(pid)));
                found.map_or(Err(Refusal::Platform("there is no such process")), reply)
            }
            "qfProcessInfo" | "qsProcessInfo" => {
                if name == "qfProcessInfo" {
                    self.listing = processes(rest);
                }
                (self.listing.pop()).map_or(Err(Refusal::Platform("no more processes")), reply)
            }
            "qModuleInfo" => {
                let path = path(rest.split(';').next().unwrap_or_default());
                module_info(&self.files, &path)
                    .map_or(Err(Refusal::Platform("there is no such file")), reply)
            }
            "qPlatform_mkdir" | "qPlatform_chmod" => {
                let (mode, file) = rest.split_once(',').unwrap_or_default();
                let mode = number(mode).map_err(io::Error::other);
                done(mode.and_then(|mode| {
                    if name == "qPlatform_mkdir" {
                        fs::create_dir(path(file))?;
                    }
                    fs::set_permissions(path(file), fs::Permissions::from_mode(mode as u32))
                }))
            }
            "qUserName" | "qGroupName" | "qPlatform_shell" | "jSignalsInfo" | "jModulesInfo"
            | "qPathComplete" => reply(""),
            _ => return None,
        })
    }
}

fn path(hexadecimal: &str) -> PathBuf {
    OsString::from_vec(hex::decode(hexadecimal).unwrap_or_default()).into()
}

fn describe(pid: Pid) -> Option<String> {
    let program = procfs::executable(pid.leader()).ok()?;
    let owner = fs::metadata(format!("/proc/{pid}")).ok()?;
    let (user, group) = (owner.uid(), owner.gid());
    let (name, triple) = (
        hex::encode(program.as_os_str().as_bytes()),
        hex::encode(TRIPLE),
    );
    Some(format!(
        "pid:{pid};uid:{user};gid:{group};euid:{user};egid:{group};name:{name};triple:{triple};"
    ))
}

/// The processes that we may look into, and whose program's name fits the criteria.
fn processes(criteria: &str) -> Vec<String> {
    let field = |key: &str| criteria.split(';').find_map(|it| it.strip_prefix(key));
    let wanted = path(field("name:").unwrap_or_default());
    let wanted = wanted.to_string_lossy();
    let fits = |pid: &Pid| {
        let program = procfs::executable(pid.leader()).unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let is_named = match field("name_match:") {
            Some("equals") => name == wanted,
            Some("starts_with") => name.starts_with(&*wanted),
            Some("ends_with") => name.ends_with(&*wanted),
            _ => name.contains(&*wanted),
        };
        is_named && field("pid:").is_none_or(|it| it == pid.to_string())
    };
    procfs::processes()
        .into_iter()
        .rev()
        .filter(fits)
        .filter_map(describe)
        .collect()
}

/// What lldb needs to find a file in its cache, or else to fetch it.
pub(super) fn module_info(files: &Files, path: &Path) -> Option<String> {
    let found = files.locate(path, false).ok()?;
    let bytes = found.is_file().then(|| map_file(&found))?.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let mut body = match file.build_id() {
        Ok(Some(id)) => format!("uuid:{};", hex::encode(hex::encode(id))),
        _ => format!("md5:{};", hex::encode(hex::encode(files::digest(&found)?))),
    };
    let (triple, name) = (
        hex::encode(TRIPLE),
        hex::encode(path.as_os_str().as_bytes()),
    );
    let _ = write!(
        body,
        "triple:{triple};file_path:{name};file_offset:0;file_size:{:x};",
        bytes.len()
    );
    Some(body)
}
