//! The node's GPUs, as the driver lists them in sysfs. They are known before any program starts.

use std::fs;

use wavestub_arch::{GfxVersion, Target};
use wavestub_kfd::{GpuId, TOPOLOGY_PATH};

/// More nodes than any topology has.
const MAX_NODES: u32 = 1024;

/// One numeric property of each of the topology's nodes that has it, with the node's number.
fn node_properties(name: &str) -> Vec<(u32, u32)> {
    let mut values = Vec::new();
    for node in 0..MAX_NODES {
        let properties =
            match fs::read_to_string(format!("{TOPOLOGY_PATH}/nodes/{node}/properties")) {
                Ok(properties) => properties,
                // A cgroup hides other jobs' GPUs this way.
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => continue,
                Err(_) => break,
            };
        let value = |line: &str| {
            let text = line.strip_prefix(name)?.strip_prefix(' ')?;
            Some((node, text.trim().parse().ok()?))
        };
        values.extend(properties.lines().find_map(value));
    }
    values
}

/// The targets of the node's GPUs, each once.
pub fn node_targets() -> Vec<&'static Target> {
    let mut targets = Vec::new();
    for (_, version) in node_properties("gfx_target_version") {
        let target = Target::from_version(GfxVersion(version));
        targets.extend(target.filter(|target| !targets.contains(target)));
    }
    targets
}

/// The device files through which a program reaches the node's GPUs.
pub fn render_nodes() -> Vec<String> {
    (node_properties("drm_render_minor").into_iter())
        .filter(|(_, minor)| *minor != 0)
        .map(|(_, minor)| render_node(minor))
        .collect()
}

/// The path of the render node with this number.
pub fn render_node(minor: u32) -> String {
    format!("/dev/dri/renderD{minor}")
}

/// One numeric property of a GPU.
pub fn property(gpu: GpuId, name: &str) -> Option<u32> {
    let is_the_gpu = |node: u32| {
        let id = fs::read_to_string(format!("{TOPOLOGY_PATH}/nodes/{node}/gpu_id"));
        id.is_ok_and(|id| id.trim().parse() == Ok(gpu.0))
    };
    (node_properties(name).into_iter()).find_map(|(node, value)| is_the_gpu(node).then_some(value))
}
