//! The sizes and PCI ids of one real product for each target.

/// A product.
#[derive(Clone, Copy, Debug)]
pub struct Chip {
    /// LLVM's name for its target.
    pub name: &'static str,
    /// The target whose instructions it runs, which is mostly itself.
    pub like: &'static str,
    /// Its PCI device id.
    pub device_id: u32,
    /// Its PCI revision.
    pub revision: u32,
    /// Its compute units, over all XCCs.
    pub compute_units: u32,
    /// Its XCCs.
    pub xccs: u32,
    /// The shader engines of one XCC.
    pub engines: u32,
    /// The vector registers of one compute unit, in KiB.
    pub vector_kib: u32,
    /// Its VRAM in GiB.
    pub vram_gib: u64,
}

const fn chip(
    name: &'static str,
    pci: [u32; 2],
    shape: [u32; 3],
    vector_kib: u32,
    vram_gib: u64,
) -> Chip {
    let ([device_id, revision], [compute_units, xccs, engines]) = (pci, shape);
    Chip {
        name,
        like: name,
        device_id,
        revision,
        compute_units,
        xccs,
        engines,
        vector_kib,
        vram_gib,
    }
}

impl Chip {
    const fn like(self, like: &'static str) -> Self {
        Self { like, ..self }
    }
}

/// Every preset. The columns are those of [`chip`].
pub const CHIPS: &[Chip] = &[
    chip("gfx900", [0x6860, 0x01], [64, 1, 4], 256, 16), // MI25
    chip("gfx906", [0x66a1, 0x02], [60, 1, 4], 256, 32), // MI50
    chip("gfx908", [0x738c, 0x01], [120, 1, 8], 512, 32), // MI100
    chip("gfx90a", [0x740f, 0x02], [104, 1, 8], 512, 64), // MI210
    chip("gfx942", [0x74a1, 0x00], [304, 8, 4], 512, 192), // MI300X
    chip("gfx950", [0x75a3, 0xc0], [256, 8, 4], 512, 288), // MI355X
    chip("gfx1010", [0x731f, 0xc1], [40, 1, 2], 256, 8), // RX 5700 XT
    chip("gfx1011", [0x7360, 0xc3], [36, 1, 2], 256, 8), // Pro V520
    chip("gfx1012", [0x7340, 0xc5], [22, 1, 1], 256, 8), // RX 5500 XT
    chip("gfx1030", [0x73bf, 0xc0], [80, 1, 4], 256, 16), // RX 6900 XT
    chip("gfx1031", [0x73df, 0xc1], [40, 1, 2], 256, 12), // RX 6700 XT
    chip("gfx1032", [0x73ff, 0xc1], [32, 1, 2], 256, 8), // RX 6600 XT
    chip("gfx1100", [0x744c, 0xc8], [96, 1, 6], 384, 24), // RX 7900 XTX
    chip("gfx1101", [0x747e, 0xc8], [60, 1, 3], 384, 16), // RX 7800 XT
    chip("gfx1102", [0x7480, 0xcf], [32, 1, 2], 256, 8), // RX 7600
    chip("gfx1103", [0x15bf, 0xc1], [12, 1, 1], 256, 2), // 780M
    chip("gfx1150", [0x150e, 0xc1], [16, 1, 1], 256, 8), // 890M
    chip("gfx1151", [0x1586, 0xc1], [40, 1, 2], 384, 32), // 8060S
    chip("gfx1152", [0x1114, 0xc2], [8, 1, 1], 256, 8),  // 860M
    chip("gfx1153", [0x1902, 0xc0], [4, 1, 1], 256, 8),  // 840M
    chip("gfx1200", [0x7590, 0xc0], [32, 1, 2], 384, 16), // RX 9060 XT
    chip("gfx1201", [0x7550, 0xc0], [64, 1, 4], 384, 16), // RX 9070 XT
    // The sizes and ids of these are made up.
    chip("gfx1170", [0x7ff0, 0x00], [8, 1, 1], 256, 8).like("gfx1151"),
    chip("gfx1171", [0x7ff1, 0x00], [8, 1, 1], 256, 8).like("gfx1151"),
    chip("gfx1172", [0x7ff2, 0x00], [8, 1, 1], 256, 8).like("gfx1151"),
    chip("gfx1250", [0x7ff3, 0x00], [64, 2, 2], 256, 64),
    // GPUs that cannot be debugged: too old, integrated, withdrawn, and not yet made.
    chip("gfx803", [0x67df, 0xe7], [36, 1, 4], 256, 8).like("gfx900"),
    chip("gfx90c", [0x1638, 0xc8], [8, 1, 1], 256, 2).like("gfx900"),
    chip("gfx1036", [0x164e, 0xc1], [2, 1, 1], 256, 2).like("gfx1030"),
    chip("gfx940", [0x74a0, 0x00], [228, 6, 4], 512, 128).like("gfx942"),
    chip("gfx941", [0x74a1, 0x00], [304, 8, 4], 512, 192).like("gfx942"),
    chip("gfx1299", [0x7fff, 0x00], [32, 1, 2], 256, 16).like("gfx1200"),
];
