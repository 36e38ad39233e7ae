//! The text of KFD's topology in sysfs.

use std::fs;

use super::{Gpu, Node};

const HEAP_SYSTEM: u64 = 0;
/// VRAM that the host can map whole, through a large BAR.
const HEAP_PUBLIC_VRAM: u64 = 1;
const LINK_PCIE: u64 = 2;
const LINK_XGMI: u64 = 11;
/// A data cache of compute units.
const CACHE_DATA: u64 = 0b1001;
/// Where the ids of the first GPU's SIMDs start.
const FIRST_SIMD_ID: u64 = 0x8000_1000;

/// Files, by their paths below the topology's directory.
pub type Files = Vec<(String, String)>;

macro_rules! properties {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!("{} {}\n", stringify!($name), $value)),*].concat()
    };
}

/// Every file of the topology. Node 0 is the host.
pub fn files(node: &Node) -> Files {
    let system = properties!(platform_oem: 0, platform_id: 0, platform_rev: 0);
    let mut files = vec![
        ("generation_id".into(), "1\n".into()),
        ("system_properties".into(), system),
    ];
    let nodes = [host(node)]
        .into_iter()
        .chain(node.gpus.iter().map(|gpu| device(gpu)));
    for (number, own) in nodes.enumerate() {
        files.extend(
            own.into_iter()
                .map(|(path, text)| (format!("nodes/{number}/{path}"), text)),
        );
    }
    files
}

fn host_memory_bytes() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = text.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}

fn bank(heap_type: u64, bytes: u64) -> (String, String) {
    let text = properties!(heap_type: heap_type, size_in_bytes: bytes, flags: 0, width: 64, mem_clk_max: 1600);
    ("mem_banks/0/properties".into(), text)
}

/// A link between the host and `gpu`.
fn link(gpu: &Gpu, number: u32, from: u32, to: u32) -> (String, String) {
    let kind = if gpu.package.is_apu {
        LINK_XGMI
    } else {
        LINK_PCIE
    };
    let text = properties! {
        type: kind, version_major: 0, version_minor: 0, node_from: from, node_to: to,
        weight: 20, min_latency: 0, max_latency: 0, min_bandwidth: 312, max_bandwidth: 32_000,
        recommended_transfer_size: 0, flags: 1,
    };
    (format!("io_links/{number}/properties"), text)
}

fn host(node: &Node) -> Files {
    let text = properties! {
        cpu_cores_count: std::thread::available_parallelism().map_or(1, usize::from),
        simd_count: 0, mem_banks_count: 1, caches_count: 0, io_links_count: node.gpus.len(),
        cpu_core_id_base: 0, simd_id_base: 0, gfx_target_version: 0, vendor_id: 0, device_id: 0,
        location_id: 0, domain: 0, drm_render_minor: 0, max_engine_clk_ccompute: 3000,
    };
    let mut files = vec![
        ("gpu_id".into(), "0\n".into()),
        ("name".into(), "\n".into()),
        ("properties".into(), text),
        bank(HEAP_SYSTEM, host_memory_bytes().unwrap_or(16 << 30)),
    ];
    files.extend(
        node.gpus
            .iter()
            .map(|gpu| link(gpu, gpu.index, 0, gpu.index + 1)),
    );
    files
}

fn device(gpu: &Gpu) -> Files {
    let entry = gpu.entry();
    let arrays = entry.array_count * entry.num_xcc;
    let simd_id = FIRST_SIMD_ID + 0x1000 * u64::from(gpu.index);
    let text = properties! {
        cpu_cores_count: 0, simd_count: entry.simd_count, mem_banks_count: 1, caches_count: 2,
        io_links_count: 1, cpu_core_id_base: 0, simd_id_base: simd_id,
        max_waves_per_simd: entry.max_waves_per_simd,
        lds_size_in_kb: gpu.lds_bytes() / 1024, gds_size_in_kb: 0, num_gws: 64,
        wave_front_size: if gpu.family.has_wave32() { 32 } else { 64 },
        array_count: arrays, simd_arrays_per_engine: entry.simd_arrays_per_engine,
        cu_per_simd_array: gpu.chip.compute_units.div_ceil(arrays),
        simd_per_cu: gpu.simds_per_unit(), max_slots_scratch_cu: Gpu::SCRATCH_WAVES_PER_UNIT,
        gfx_target_version: entry.gfx_target_version, vendor_id: entry.vendor_id,
        device_id: entry.device_id, location_id: entry.location_id, domain: gpu.location().0,
        drm_render_minor: gpu.render_minor(), hive_id: 0,
        num_sdma_engines: 2, num_sdma_xgmi_engines: 0, num_sdma_queues_per_engine: 8,
        num_cp_queues: 24, max_engine_clk_fcompute: 1700, local_mem_size: 0,
        fw_version: entry.fw_version, capability: entry.capability.bits(),
        capability2: entry.capability2.bits(),
        debug_prop: entry.debug_prop.bits(), sdma_fw_version: 8,
        unique_id: 0x5157_0000_0000_0000 + u64::from(gpu.package.index), num_xcc: entry.num_xcc,
        max_engine_clk_ccompute: 3000,
    };
    let cache = |level: u32, kib: u32| {
        let text = properties! {
            processor_id_low: simd_id, level: level, size: kib, cache_line_size: 64,
            cache_lines_per_tag: 1, association: 4, latency: 1, type: CACHE_DATA, sibling_map: 1,
        };
        (format!("caches/{}/properties", level - 1), text)
    };
    vec![
        ("gpu_id".into(), format!("{}\n", entry.gpu_id)),
        ("name".into(), "ip discovery\n".into()),
        ("properties".into(), text),
        bank(HEAP_PUBLIC_VRAM, gpu.vram_bytes()),
        link(gpu, 0, gpu.index + 1, 0),
        cache(1, 16),
        cache(2, 8192),
    ]
}
