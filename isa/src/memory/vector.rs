//! Runs vector loads, stores and atomics. Lanes whose bytes are neighbours share an access.

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;

use super::addressing::{Addresses, Addressing, Group, Swizzle};
use super::atomic::Atomic;
use super::port::{Port, Space};
use super::rows::Rows;
use super::transfer::{MAX_LANE_WORDS, Placement, Transfer};
use crate::number::lanes_of;
use crate::operand::{Register, ZEROS, mask_where, pack};
use crate::run::Flow;
use crate::{Vector, Wave};

pub(super) enum Kind {
    Transfer(Transfer),
    /// The second data operand is a comparand. Without `returns`, the old value is dropped.
    Atomic {
        atomic: Atomic,
        returns: bool,
    },
}

/// A vector memory instruction.
pub(crate) struct VectorAccess {
    pub(super) kind: Kind,
    pub(super) addressing: Addressing,
    pub(super) offset: i32,
    /// The LDS instructions that move two values have an offset for each.
    pub(super) second_offset: Option<i32>,
    pub(super) data: [Register; 2],
    pub(super) destination: Register,
    /// A load that fills a word of LDS for each lane, from M0 plus the offset on, and no register.
    pub(super) into_lds: bool,
}

/// Room for addresses, and for the words that every lane loads or stores.
#[repr(align(64))]
pub(crate) struct Staging {
    addresses: Addresses,
    words: [Vector; MAX_LANE_WORDS],
}

impl Default for Staging {
    fn default() -> Self {
        Self {
            addresses: [0; 64],
            words: [ZEROS; MAX_LANE_WORDS],
        }
    }
}

impl VectorAccess {
    pub fn execute(&self, wave: &mut Wave, port: &mut Port<'_>, staging: &mut Staging) -> Flow {
        match self.kind {
            Kind::Transfer(transfer) => move_data(self, transfer, wave, port, staging),
            Kind::Atomic { atomic, returns } => self.update(atomic, returns, wave, port, staging),
        }
        port.flow()
    }

    #[inline(never)]
    fn update(
        &self,
        atomic: Atomic,
        returns: bool,
        wave: &mut Wave,
        port: &mut Port<'_>,
        staging: &mut Staging,
    ) {
        let Staging { addresses, words } = staging;
        *words = [ZEROS; MAX_LANE_WORDS];
        for group in
            self.addressing
                .locate(wave, &port.apertures, self.offset, atomic.size(), addresses)
        {
            for lane in lanes_of(group.lanes) {
                let [data, second] = self.data.map(|register| {
                    u64::from(wave.vector(register)[lane])
                        | u64::from(wave.vector(register.plus(1))[lane]) << 32
                });
                wave.liberties.atomic |=
                    returns && group.space == Space::Global && group.swizzle.is_none();
                let update = |old| atomic.apply(old, data, second);
                let old = match group.swizzle {
                    None => port.atomic(group.space, addresses[lane], atomic.size(), &update),
                    // Only this lane can reach its private memory.
                    Some(swizzle) => {
                        let mut bytes = [0; 8];
                        swizzle.read(port, addresses[lane], &mut bytes[..atomic.size()]);
                        let old = u64::from_le_bytes(bytes);
                        swizzle.write(
                            port,
                            addresses[lane],
                            &update(old).to_le_bytes()[..atomic.size()],
                        );
                        old
                    }
                };
                (words[0][lane], words[1][lane]) = (old as u32, (old >> 32) as u32);
            }
        }
        let returned = if returns { atomic.size() / 4 } else { 0 };
        for (index, values) in words[..returned].iter().enumerate() {
            wave.write_vector(self.destination.plus(index), wave.active(), values);
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
fn move_data(
    access: &VectorAccess,
    transfer: Transfer,
    wave: &mut Wave,
    port: &mut Port<'_>,
    staging: &mut Staging,
) {
    if transfer.bytes >= 4
        && !access.into_lds
        && let Some(row) = access
            .addressing
            .private_row(wave, &port.apertures, access.offset)
    {
        return move_rows(access, transfer, row, wave, port);
    }
    let Staging { addresses, words } = staging;
    let count = transfer.words();
    // Tiled kernels make more of these than of all other accesses.
    if let Addressing::Lds(bases) = access.addressing
        && transfer.bytes >= 4
        && !(transfer.is_store || port.checks_lds)
    {
        // The first result may take the place of the addresses.
        words[0] = *wave.vector(bases);
        let (rows, mut to) = (Rows::of(&words[0], wave.active()), access.destination);
        for offset in [Some(access.offset), access.second_offset]
            .into_iter()
            .flatten()
        {
            for word in 0..count as i32 {
                if let Some(vector) = wave.vector_mut(to) {
                    rows.gather(port.lds(), offset + 4 * word, vector);
                }
                to = to.plus(1);
            }
        }
        return;
    }
    let offsets = [Some(access.offset), access.second_offset]
        .into_iter()
        .flatten();
    let mut filled = 0;
    for (offset, data) in offsets.zip(access.data) {
        let words = &mut words[filled..filled + count];
        filled += count;
        for (index, words) in words.iter_mut().enumerate() {
            *words = if transfer.is_store {
                *wave.vector(data.plus(index))
            } else {
                ZEROS
            };
        }
        if transfer.is_store && transfer.placement == Placement::HighHalf {
            words[0] = words[0].map(|word| word >> 16);
        }
        for group in
            access
                .addressing
                .locate(wave, &port.apertures, offset, transfer.bytes, addresses)
        {
            if group.lanes != 0 {
                Mover {
                    port,
                    group,
                    is_store: transfer.is_store,
                }
                .run(addresses, transfer.bytes, words);
            }
        }
    }
    if transfer.is_store {
        return;
    }
    if transfer.bytes < 4 {
        let old = wave.vector(access.destination);
        for (word, old) in words[0].iter_mut().zip(old) {
            *word = transfer.place(*word, *old);
        }
    }
    if access.into_lds {
        let (active, start) = (wave.active(), u64::from(wave.m0() & 0xffff));
        for (first, count) in runs(active, active & active << 1) {
            let address = (start + 4 * first as u64).wrapping_add_signed(access.offset.into());
            port.write(
                Space::Lds,
                address,
                4,
                cast_slice(&words[0][first..first + count]),
            );
        }
        return;
    }
    for (index, values) in words[..filled].iter().enumerate() {
        wave.write_vector(access.destination.plus(index), wave.active(), values);
    }
}

/// Moves whole words between registers and the rows of private memory from `row` on.
#[inline(always)]
fn move_rows(
    access: &VectorAccess,
    transfer: Transfer,
    row: u64,
    wave: &mut Wave,
    port: &mut Port<'_>,
) {
    let (active, lanes) = (wave.active(), wave.size.lanes());
    for (first, count) in runs(active, active & active << 1) {
        for index in 0..transfer.words() {
            let address = row.wrapping_add(4 * (index * lanes + first) as u64);
            if transfer.is_store {
                let values = &wave.vector(access.data[0].plus(index))[first..first + count];
                port.write(Space::Global, address, 4, cast_slice(values));
            } else if let Some(vector) = wave.vector_mut(access.destination.plus(index)) {
                port.read(
                    Space::Global,
                    address,
                    4,
                    cast_slice_mut(&mut vector[first..first + count]),
                );
            }
        }
    }
}

/// The first lane and the length of each run of `lanes`. A lane in `joined` continues a run.
#[inline(always)]
fn runs(lanes: u64, joined: u64) -> impl Iterator<Item = (usize, usize)> {
    lanes_of(lanes & !joined)
        .map(move |first| (first, 1 + (joined >> first >> 1).trailing_ones() as usize))
}

/// The runs of `lanes` whose addresses go up by `step`.
#[inline(always)]
fn runs_apart(
    addresses: &Addresses,
    lanes: u64,
    step: usize,
) -> impl Iterator<Item = (usize, usize)> + use<> {
    let mut joins = [false; 64];
    for lane in 1..64 {
        joins[lane] = addresses[lane].wrapping_sub(addresses[lane - 1]) == step as u64;
    }
    runs(lanes, pack(&joins) & lanes & lanes << 1)
}

/// Moves the data of one group of lanes.
struct Mover<'a, 'b> {
    port: &'a mut Port<'b>,
    group: Group,
    is_store: bool,
}

impl Mover<'_, '_> {
    #[inline(always)]
    fn run(&mut self, addresses: &Addresses, bytes: usize, words: &mut [Vector]) {
        let mut lanes = self.group.lanes;
        // Swizzled memory is linear word by word, for lanes that cross no word's boundary.
        let piece = if self.group.swizzle.is_some() {
            bytes.min(4)
        } else {
            bytes
        };
        if let Some(swizzle) = self.group.swizzle {
            let within_word = |lane: usize| addresses[lane].wrapping_sub(swizzle.origin) as u32 % 4;
            let crossing = lanes & mask_where(|lane| within_word(lane) + piece as u32 > 4);
            for lane in lanes_of(crossing) {
                self.move_misaligned(swizzle, addresses[lane], lane, bytes, words);
            }
            lanes &= !crossing;
        }
        // LDS needs no call for each run, so scattered lanes cost little.
        if self.group.space == Space::Lds && !self.is_store && bytes >= 4 && !self.port.checks_lds {
            let bases = addresses.map(|it| it as u32);
            let rows = Rows::of(&bases, lanes);
            for (vector, index) in words.iter_mut().zip(0..) {
                rows.gather(self.port.lds(), 4 * index, vector);
            }
            return;
        }
        // Wide loads that are one word apart overlap, as in a stencil. Each word is then a run.
        if !self.is_store && piece > 4 && addresses[1].wrapping_sub(addresses[0]) == 4 {
            for (first, count) in runs_apart(addresses, lanes, 4) {
                for (index, word) in words.chunks_mut(1).enumerate() {
                    let address = addresses[first].wrapping_add(4 * index as u64);
                    self.move_run(address, first, count, 4, word);
                }
            }
            return;
        }
        let mut previous: Option<usize> = None;
        for (first, count) in runs_apart(addresses, lanes, piece) {
            let address = addresses[first];
            match (self.group.swizzle, previous) {
                (Some(swizzle), _) => {
                    for (index, word) in words.chunks_mut(1).enumerate() {
                        let address = address.wrapping_add(index as u64 * swizzle.stride);
                        self.move_run(address, first, count, piece, word);
                    }
                }
                // Lanes often all load the same value.
                (None, Some(same))
                    if count == 1 && !self.is_store && addresses[same] == address =>
                {
                    words
                        .iter_mut()
                        .for_each(|words| words[first] = words[same]);
                }
                (None, _) => self.move_run(address, first, count, piece, words),
            }
            previous = Some(first);
        }
    }

    /// Moves `bytes` for each of `count` lanes from `first` on, which are neighbours in memory.
    #[inline(always)]
    fn move_run(
        &mut self,
        address: u64,
        first: usize,
        count: usize,
        bytes: usize,
        words: &mut [Vector],
    ) {
        let space = self.group.space;
        match (bytes, self.is_store) {
            (4, true) => self.port.write(
                space,
                address,
                4,
                cast_slice(&words[0][first..first + count]),
            ),
            (4, false) => self.port.read(
                space,
                address,
                4,
                cast_slice_mut(&mut words[0][first..first + count]),
            ),
            _ if count == 1 => self.move_packed(
                address,
                first,
                bytes,
                words,
                &mut [0; 4 * MAX_LANE_WORDS][..bytes],
            ),
            _ => self.move_packed(
                address,
                first,
                bytes,
                words,
                &mut [0; 64 * 4 * MAX_LANE_WORDS][..count * bytes],
            ),
        }
    }

    /// Moves a run through `buffer`, where the lanes' values lie as they do in memory.
    #[inline(never)]
    fn move_packed(
        &mut self,
        address: u64,
        first: usize,
        bytes: usize,
        words: &mut [Vector],
        buffer: &mut [u8],
    ) {
        if !self.is_store {
            self.port.read(self.group.space, address, bytes, buffer);
        }
        match bytes {
            1 => transpose::<1, 1>(buffer, words, first, self.is_store),
            2 => transpose::<2, 1>(buffer, words, first, self.is_store),
            4 => transpose::<4, 1>(buffer, words, first, self.is_store),
            8 => transpose::<4, 2>(buffer, words, first, self.is_store),
            12 => transpose::<4, 3>(buffer, words, first, self.is_store),
            _ => transpose::<4, 4>(buffer, words, first, self.is_store),
        }
        if self.is_store {
            self.port.write(self.group.space, address, bytes, buffer);
        }
    }

    #[cold]
    fn move_misaligned(
        &mut self,
        swizzle: Swizzle,
        address: u64,
        lane: usize,
        bytes: usize,
        words: &mut [Vector],
    ) {
        let mut value: Vec<u32> = words.iter().map(|words| words[lane]).collect();
        if self.is_store {
            return swizzle.write(self.port, address, &cast_slice(&value)[..bytes]);
        }
        swizzle.read(self.port, address, &mut cast_slice_mut(&mut value)[..bytes]);
        for (words, word) in words.iter_mut().zip(value) {
            words[lane] = word;
        }
    }
}

/// Copies between registers and a buffer that has `WORDS` values of `BYTES` for each lane from `first` on.
fn transpose<const BYTES: usize, const WORDS: usize>(
    buffer: &mut [u8],
    words: &mut [Vector],
    first: usize,
    is_store: bool,
) {
    let lanes = buffer.as_chunks_mut::<BYTES>().0.as_chunks_mut::<WORDS>().0;
    for (index, words) in words[..WORDS].iter_mut().enumerate() {
        for (word, values) in words[first..].iter_mut().zip(&mut *lanes) {
            if is_store {
                values[index].copy_from_slice(&word.to_le_bytes()[..BYTES]);
            } else {
                let mut bytes = [0; 4];
                bytes[..BYTES].copy_from_slice(&values[index]);
                *word = u32::from_le_bytes(bytes);
            }
        }
    }
}

impl Swizzle {
    /// The address of the byte that, for its lane, lies `index` bytes after `address`.
    fn byte(self, address: u64, index: usize) -> u64 {
        let within_word = address.wrapping_sub(self.origin) % 4;
        let offset = within_word + index as u64;
        address
            .wrapping_sub(within_word)
            .wrapping_add(offset / 4 * self.stride + offset % 4)
    }

    fn read(self, port: &mut Port<'_>, address: u64, bytes: &mut [u8]) {
        for (index, byte) in bytes.chunks_mut(1).enumerate() {
            port.read(Space::Global, self.byte(address, index), 1, byte);
        }
    }

    fn write(self, port: &mut Port<'_>, address: u64, bytes: &[u8]) {
        for (index, byte) in bytes.chunks(1).enumerate() {
            port.write(Space::Global, self.byte(address, index), 1, byte);
        }
    }
}
