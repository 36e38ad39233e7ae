//! The functions by which the host has a GPU's memory written, or lets others write it.

use core::ffi::CStr;

use crate::Table;

/// What a call writes. Each number is the position of an argument.
#[derive(Clone, Copy, Debug)]
pub enum Written {
    /// At its first argument, so many units of so many bytes.
    Units(usize, u64),
    /// At its first argument, rows with the second for their pitch: the width, its unit, the height.
    Rows(usize, u64, usize),
    /// So many bytes at an argument.
    Word(usize, u64),
    /// Any part of the allocation that an argument points into.
    Allocation(usize),
    /// Its arguments are in structures, which are not looked into.
    Anything,
}

/// A function whose writes the recorder notes. The slots are as for a [`Call`](crate::Call).
pub struct Writer(pub &'static CStr, pub Table, pub usize, pub Written);

pub const WRITERS: [Writer; 82] = {
    use Table::*;
    use Written::*;
    const BYTES: Written = Units(2, 1);
    const COPIED_ROWS: Written = Rows(4, 1, 5);
    const FILLED_ROWS: Written = Rows(3, 1, 4);
    [
        Writer(c"hipDrvMemcpy2DUnaligned", Hip, 72, Anything),
        Writer(c"hipDrvMemcpy3D", Hip, 73, Anything),
        Writer(c"hipDrvMemcpy3DAsync", Hip, 74, Anything),
        Writer(c"hipGraphLaunch", Hip, 166, Anything),
        Writer(c"hipIpcGetMemHandle", Hip, 205, Allocation(1)),
        Writer(c"hipMemPoolExportPointer", Hip, 242, Allocation(1)),
        Writer(c"hipMemcpy", Hip, 259, BYTES),
        Writer(c"hipMemcpy2D", Hip, 260, COPIED_ROWS),
        Writer(c"hipMemcpy2DAsync", Hip, 261, COPIED_ROWS),
        Writer(c"hipMemcpy2DFromArray", Hip, 262, Allocation(0)),
        Writer(c"hipMemcpy2DFromArrayAsync", Hip, 263, Allocation(0)),
        Writer(c"hipMemcpy3D", Hip, 266, Anything),
        Writer(c"hipMemcpy3DAsync", Hip, 267, Anything),
        Writer(c"hipMemcpyAsync", Hip, 268, BYTES),
        Writer(c"hipMemcpyAtoH", Hip, 269, Units(3, 1)),
        Writer(c"hipMemcpyDtoD", Hip, 270, BYTES),
        Writer(c"hipMemcpyDtoDAsync", Hip, 271, BYTES),
        Writer(c"hipMemcpyDtoH", Hip, 272, BYTES),
        Writer(c"hipMemcpyDtoHAsync", Hip, 273, BYTES),
        Writer(c"hipMemcpyFromArray", Hip, 274, Units(4, 1)),
        Writer(c"hipMemcpyFromSymbol", Hip, 275, BYTES),
        Writer(c"hipMemcpyFromSymbolAsync", Hip, 276, BYTES),
        Writer(c"hipMemcpyHtoD", Hip, 278, BYTES),
        Writer(c"hipMemcpyHtoDAsync", Hip, 279, BYTES),
        Writer(c"hipMemcpyParam2D", Hip, 280, Anything),
        Writer(c"hipMemcpyParam2DAsync", Hip, 281, Anything),
        Writer(c"hipMemcpyPeer", Hip, 282, Units(4, 1)),
        Writer(c"hipMemcpyPeerAsync", Hip, 283, Units(4, 1)),
        Writer(c"hipMemcpyWithStream", Hip, 287, BYTES),
        Writer(c"hipMemset", Hip, 288, BYTES),
        Writer(c"hipMemset2D", Hip, 289, FILLED_ROWS),
        Writer(c"hipMemset2DAsync", Hip, 290, FILLED_ROWS),
        Writer(c"hipMemset3D", Hip, 291, Anything),
        Writer(c"hipMemset3DAsync", Hip, 292, Anything),
        Writer(c"hipMemsetAsync", Hip, 293, BYTES),
        Writer(c"hipMemsetD16", Hip, 294, Units(2, 2)),
        Writer(c"hipMemsetD16Async", Hip, 295, Units(2, 2)),
        Writer(c"hipMemsetD32", Hip, 296, Units(2, 4)),
        Writer(c"hipMemsetD32Async", Hip, 297, Units(2, 4)),
        Writer(c"hipMemsetD8", Hip, 298, BYTES),
        Writer(c"hipMemsetD8Async", Hip, 299, BYTES),
        Writer(c"hipStreamWriteValue32", Hip, 351, Word(1, 4)),
        Writer(c"hipStreamWriteValue64", Hip, 352, Word(1, 8)),
        Writer(c"hipMemcpy_spt", Hip, 390, BYTES),
        Writer(c"hipMemcpyFromSymbol_spt", Hip, 392, BYTES),
        Writer(c"hipMemcpy2D_spt", Hip, 393, COPIED_ROWS),
        Writer(c"hipMemcpy2DFromArray_spt", Hip, 394, Allocation(0)),
        Writer(c"hipMemcpy3D_spt", Hip, 395, Anything),
        Writer(c"hipMemset_spt", Hip, 396, BYTES),
        Writer(c"hipMemsetAsync_spt", Hip, 397, BYTES),
        Writer(c"hipMemset2D_spt", Hip, 398, FILLED_ROWS),
        Writer(c"hipMemset2DAsync_spt", Hip, 399, FILLED_ROWS),
        Writer(c"hipMemset3DAsync_spt", Hip, 400, Anything),
        Writer(c"hipMemset3D_spt", Hip, 401, Anything),
        Writer(c"hipMemcpyAsync_spt", Hip, 402, BYTES),
        Writer(c"hipMemcpy3DAsync_spt", Hip, 403, Anything),
        Writer(c"hipMemcpy2DAsync_spt", Hip, 404, COPIED_ROWS),
        Writer(c"hipMemcpyFromSymbolAsync_spt", Hip, 405, BYTES),
        Writer(c"hipMemcpyFromArray_spt", Hip, 407, Units(4, 1)),
        Writer(c"hipMemcpy2DFromArrayAsync_spt", Hip, 409, Allocation(0)),
        Writer(c"hipGraphLaunch_spt", Hip, 420, Anything),
        Writer(c"hipMemcpyAtoD", Hip, 446, Units(3, 1)),
        Writer(c"hipMemcpyAtoHAsync", Hip, 449, Units(3, 1)),
        Writer(c"hipStreamBatchMemOp", Hip, 463, Anything),
        Writer(c"hipMemGetHandleForAddressRange", Hip, 476, Allocation(1)),
        Writer(c"hipMemsetD2D8", Hip, 478, FILLED_ROWS),
        Writer(c"hipMemsetD2D8Async", Hip, 479, FILLED_ROWS),
        Writer(c"hipMemsetD2D16", Hip, 480, Rows(3, 2, 4)),
        Writer(c"hipMemsetD2D16Async", Hip, 481, Rows(3, 2, 4)),
        Writer(c"hipMemsetD2D32", Hip, 482, Rows(3, 4, 4)),
        Writer(c"hipMemsetD2D32Async", Hip, 483, Rows(3, 4, 4)),
        Writer(c"hipMemcpyBatchAsync", Hip, 487, Anything),
        Writer(c"hipMemcpy3DBatchAsync", Hip, 488, Anything),
        Writer(c"hipMemcpy3DPeer", Hip, 489, Anything),
        Writer(c"hipMemcpy3DPeerAsync", Hip, 490, Anything),
        Writer(c"hsa_memory_copy", Core, 35, BYTES),
        Writer(c"hsa_amd_memory_async_copy", Amd, 15, Units(4, 1)),
        Writer(c"hsa_amd_memory_async_copy_on_engine", Amd, 16, Units(4, 1)),
        Writer(c"hsa_amd_memory_fill", Amd, 24, Units(2, 4)),
        Writer(c"hsa_amd_ipc_memory_create", Amd, 30, Allocation(0)),
        Writer(c"hsa_amd_portable_export_dmabuf", Amd, 53, Allocation(0)),
        Writer(c"hsa_amd_portable_export_dmabuf_v2", Amd, 73, Allocation(0)),
    ]
};
