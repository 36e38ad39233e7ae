//! The private directory that holds the preloaded library and stands in for `/dev` and `/sys`.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::Context;
use tempfile::TempDir;
use wavestub_kfd::{DEVICE_PATH, TOPOLOGY_PATH};

use super::{Node, topology};
use crate::wire;

const PREFIX: &str = "wavesim-node-";
const LIBRARY: &str = "/libwavesim.so";
/// A longer parent would not leave room in a socket's address.
const MAX_PARENT_BYTES: usize = 72;

/// What a device file stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceFile {
    /// `/dev/kfd`.
    Kfd,
    /// The render node of the GPU at this position.
    Render(usize),
}

/// The device files, by the device and inode that `fstat` gives.
pub type DeviceFiles = HashMap<[u64; 2], DeviceFile>;

/// The directory. It is removed when dropped.
pub struct Directory {
    root: TempDir,
    /// Held while wavesim lives, so that a later run can tell what a killed one left.
    lock: File,
    devices: DeviceFiles,
}

/// `TMPDIR`, unless a socket's address or `LD_PRELOAD` could not hold it.
fn parent() -> PathBuf {
    let chosen = env::temp_dir();
    let usable = |text: &str| {
        text.len() <= MAX_PARENT_BYTES && text.starts_with('/') && !text.contains([' ', ':'])
    };
    if chosen.to_str().is_some_and(usable) {
        chosen
    } else {
        "/tmp".into()
    }
}

/// Removes this user's directories whose wavesim was killed.
fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let path = entry.path();
        let is_own = |status: fs::Metadata| {
            status.is_dir() && status.uid() == nix::unistd::geteuid().as_raw()
        };
        // The library is written after the lock is taken.
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(is_own)
            && below(&path, LIBRARY).exists()
            && File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok())
        {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

fn below(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

impl Directory {
    /// Writes the files of `node`.
    pub fn create(node: &Node, hazards: bool) -> anyhow::Result<Self> {
        let parent = parent();
        let _ = remove_abandoned(&parent);
        let create = || -> io::Result<Self> {
            let root = tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(&parent)?;
            let lock = File::open(&root)?;
            let mut directory = Self {
                root,
                lock,
                devices: DeviceFiles::new(),
            };
            directory.lock.lock()?;
            directory.fill(node, hazards)?;
            Ok(directory)
        };
        create().with_context(|| format!("cannot write the node's files in {}", parent.display()))
    }

    fn fill(&mut self, node: &Node, hazards: bool) -> io::Result<()> {
        self.write(
            LIBRARY,
            include_bytes!(concat!(env!("OUT_DIR"), "/libwavesim.so")),
        )?;
        if hazards {
            self.write(wire::HAZARDS, "")?;
        }
        self.write("/sys/module/amdgpu/initstate", "live\n")?;
        self.write("/sys/module/amdgpu/version", "wavesim\n")?;
        for (path, text) in topology::files(node) {
            self.write(&format!("{TOPOLOGY_PATH}/{path}"), text)?;
        }
        let class = self.path("/sys/class/kfd");
        fs::create_dir_all(&class)?;
        symlink("../../devices/virtual/kfd/kfd", class.join("kfd"))?;

        self.add_device(DEVICE_PATH, DeviceFile::Kfd)?;
        for (position, gpu) in node.gpus.iter().enumerate() {
            let path = format!("/dev/dri/renderD{}", gpu.render_minor());
            self.add_device(&path, DeviceFile::Render(position))?;
        }
        if !node.permitted {
            fs::set_permissions(self.path(DEVICE_PATH), Permissions::from_mode(0o000))?;
        }
        Ok(())
    }

    fn path(&self, path: &str) -> PathBuf {
        below(self.root.path(), path)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.path(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, contents)
    }

    fn add_device(&mut self, path: &str, device: DeviceFile) -> io::Result<()> {
        self.write(path, "")?;
        let status = File::open(self.path(path))?.metadata()?;
        self.devices.insert([status.dev(), status.ino()], device);
        Ok(())
    }

    /// The library to preload.
    pub fn library(&self) -> PathBuf {
        self.path(LIBRARY)
    }

    /// Where the library looks for wavesim.
    pub fn socket(&self) -> PathBuf {
        self.path(wire::SOCKET)
    }

    /// The device files.
    pub fn device_files(&self) -> &DeviceFiles {
        &self.devices
    }
}
