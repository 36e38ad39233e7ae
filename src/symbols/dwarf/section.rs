//! Reads a DWARF section, and inflates only those pages of a compressed one that are asked for.
//!
//! A library's DWARF can inflate to hundreds of megabytes, of which a session needs little.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use gimli::{LittleEndian, ReaderOffsetId};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush};

/// Each page costs a saved inflater of 43 KiB, and a few milliseconds to read again.
const PAGE: usize = 1 << 20;
/// How many pages of a section stay in memory.
const CACHED_PAGES: usize = 8;

/// The inflater as it stood at the start of a page.
#[derive(Clone)]
struct Checkpoint {
    state: Box<InflateState>,
    input: Bytes,
}

impl Checkpoint {
    /// Gives the next `size` bytes.
    fn advance(&mut self, size: usize) -> Option<Bytes> {
        let mut page = vec![0; size];
        let mut filled = 0;
        while filled < size {
            let rest = &mut page[filled..];
            let step = inflate(&mut self.state, &self.input, rest, MZFlush::None);
            if step.status.is_err() || step.bytes_consumed + step.bytes_written == 0 {
                return None;
            }
            self.input = self.input.slice(step.bytes_consumed..);
            filled += step.bytes_written;
        }
        Some(page.into())
    }
}

/// A zlib stream, by pages.
struct Pages {
    size: usize,
    /// One for each page that has been reached.
    checkpoints: Vec<Checkpoint>,
    /// The first page that does not inflate.
    corrupt: Option<usize>,
    /// By their numbers, with the most recently used last.
    cached: VecDeque<(usize, Bytes)>,
    capacity: usize,
}

impl Pages {
    fn get(&mut self, number: usize) -> Option<Bytes> {
        let known = self.cached.iter().rposition(|(it, _)| *it == number);
        let page = match known {
            Some(index) => self.cached.remove(index)?.1,
            None => {
                while self.checkpoints.len() <= number {
                    self.inflate(self.checkpoints.len() - 1)?;
                }
                self.inflate(number)?
            }
        };
        if self.cached.len() == self.capacity {
            self.cached.pop_front();
        }
        self.cached.push_back((number, page.clone()));
        Some(page)
    }

    fn inflate(&mut self, number: usize) -> Option<Bytes> {
        if self.corrupt == Some(number) {
            return None;
        }
        let mut next = self.checkpoints[number].clone();
        let page = next.advance(PAGE.min(self.size - number * PAGE));
        if page.is_none() {
            self.corrupt = Some(number);
        } else if self.checkpoints.len() == number + 1 {
            self.checkpoints.push(next);
        }
        page
    }
}

/// A range of a section. Where a compressed one is corrupt, reads fail with [`gimli::Error::Io`].
#[derive(Clone, Default)]
pub struct Reader {
    range: Range<usize>,
    /// The bytes that are at hand, and where in the section they start.
    window: Bytes,
    window_start: usize,
    pages: Option<Rc<RefCell<Pages>>>,
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x?} of a section", self.range)
    }
}

impl Reader {
    /// All of a section that is not compressed.
    pub fn plain(bytes: Bytes) -> Self {
        Self {
            range: 0..bytes.len(),
            window: bytes,
            ..Self::default()
        }
    }

    /// All of a section that a zlib `stream` inflates to `size` bytes of.
    pub fn deflated(stream: Bytes, size: usize) -> Self {
        let start = Checkpoint {
            state: InflateState::new_boxed(DataFormat::Zlib),
            input: stream,
        };
        let pages = Pages {
            size,
            checkpoints: vec![start],
            corrupt: None,
            cached: VecDeque::new(),
            capacity: CACHED_PAGES,
        };
        Self {
            range: 0..size,
            pages: Some(Rc::new(pages.into())),
            ..Self::default()
        }
    }

    /// Keeps every page once it is read: for a section that is read in no order.
    pub(super) fn keep_pages(&self) {
        if let Some(pages) = &self.pages {
            pages.borrow_mut().capacity = usize::MAX;
        }
    }

    /// The same range, with `part` of the section at hand for as long as the reader lives.
    pub(super) fn holding(&self, part: Range<usize>) -> gimli::Result<Self> {
        let window_start = part.start;
        let part = Self {
            range: part,
            ..self.clone()
        };
        Ok(Self {
            window: part.bytes()?,
            window_start,
            ..self.clone()
        })
    }

    /// What is at hand from the start of the range on.
    #[inline]
    fn at_hand(&self) -> &[u8] {
        let skip = self.range.start.wrapping_sub(self.window_start);
        let rest = self.window.get(skip..).unwrap_or_default();
        &rest[..rest.len().min(self.range.end - self.range.start)]
    }

    /// Takes as many bytes as lie in one piece; none at the end.
    fn next_piece(&mut self) -> gimli::Result<Option<Bytes>> {
        if self.range.is_empty() {
            return Ok(None);
        }
        if self.at_hand().is_empty() {
            let number = self.range.start / PAGE;
            let page = (self.pages.as_ref()).and_then(|pages| pages.borrow_mut().get(number));
            (self.window, self.window_start) = (page.ok_or(gimli::Error::Io)?, number * PAGE);
        }
        let piece = self.window.slice_ref(self.at_hand());
        self.range.start += piece.len();
        Ok(Some(piece))
    }

    /// The whole range, which is copied only if it lies in several pages.
    pub fn bytes(&self) -> gimli::Result<Bytes> {
        let mut rest = self.clone();
        let first = rest.next_piece()?.unwrap_or_default();
        if rest.range.is_empty() {
            return Ok(first);
        }
        let mut whole = first.to_vec();
        while let Some(piece) = rest.next_piece()? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole.into_boxed_slice().into())
    }

    #[inline]
    fn require(&self, length: usize) -> gimli::Result<()> {
        if length > self.range.end - self.range.start {
            return Err(gimli::Error::UnexpectedEof(gimli::Reader::offset_id(self)));
        }
        Ok(())
    }

    #[cold]
    fn read_from_pages(&mut self, mut bytes: &mut [u8]) -> gimli::Result<()> {
        self.require(bytes.len())?;
        let end = self.range.start + bytes.len();
        while !bytes.is_empty() {
            let piece = self.next_piece()?.ok_or(gimli::Error::Io)?;
            let (filled, rest) = bytes.split_at_mut(piece.len().min(bytes.len()));
            filled.copy_from_slice(&piece[..filled.len()]);
            bytes = rest;
        }
        self.range.start = end;
        Ok(())
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.range.end - self.range.start
    }

    fn empty(&mut self) {
        self.range.start = self.range.end;
    }

    fn truncate(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length)?;
        self.range.end = self.range.start + length;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.range.start - base.range.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.range.start as u64)
    }

    /// An id does not say which section it is of.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut rest = self.clone();
        while let Some(piece) = rest.next_piece()? {
            if let Some(index) = memchr::memchr(byte, &piece) {
                return Ok(rest.offset_from(self) - piece.len() + index);
            }
        }
        Err(gimli::Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, length: usize) -> gimli::Result<()> {
        self.require(length)?;
        self.range.start += length;
        Ok(())
    }

    fn split(&mut self, length: usize) -> gimli::Result<Self> {
        let mut front = self.clone();
        front.truncate(length)?;
        self.range.start += length;
        Ok(front)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        Ok(Vec::from(self.bytes()?).into())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        let text = String::from_utf8(self.bytes()?.into());
        text.map(Cow::Owned).map_err(|_| gimli::Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned().into())
    }

    #[inline]
    fn read_slice(&mut self, bytes: &mut [u8]) -> gimli::Result<()> {
        let Some(source) = self.at_hand().get(..bytes.len()) else {
            return self.read_from_pages(bytes);
        };
        bytes.copy_from_slice(source);
        self.range.start += bytes.len();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gimli::Reader as _;

    use super::*;

    /// More pages than are cached, in which only the last byte of each page but the first is 0.
    fn contents() -> Vec<u8> {
        let mut page: Vec<_> = (0..PAGE).map(|at| (at % 251) as u8 + 1).collect();
        let mut all = page.clone();
        page[PAGE - 1] = 0;
        for number in 0..=CACHED_PAGES as u8 {
            page[0] = number + 1;
            all.extend_from_slice(&page);
        }
        all.truncate(all.len() - 5);
        all
    }

    fn stream(contents: &[u8]) -> Bytes {
        miniz_oxide::deflate::compress_to_vec_zlib(contents, 1).into()
    }

    #[test]
    fn a_compressed_section_reads_the_same_in_any_order_and_across_pages() {
        let contents = contents();
        let section = Reader::deflated(stream(&contents), contents.len());
        for page in [9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1] {
            let start = page * PAGE - 3;
            let mut reader = section.clone();
            reader.skip(start).unwrap();
            let expected = &contents[start..start + 8];
            assert_eq!(reader.clone().split(8).unwrap().bytes().unwrap(), expected);
            assert_eq!(reader.read_u64().unwrap().to_le_bytes(), expected);
            assert_eq!(reader.offset_from(&section), start + 8);
        }
        assert_eq!(section.find(0), Ok(2 * PAGE - 1));
        assert!(section.bytes().unwrap() == contents);
        assert_eq!(section.pages.unwrap().borrow().cached.len(), CACHED_PAGES);
    }

    #[test]
    fn a_stream_that_ends_early_fails_only_where_it_does() {
        let contents = &contents()[..2 * PAGE + 10];
        let whole = stream(contents);
        for stream in [whole.slice(..whole.len() * 3 / 4), whole] {
            let mut section = Reader::deflated(stream, 4 * PAGE);
            assert_eq!(section.bytes(), Err(gimli::Error::Io));
            assert_eq!(section.read_u8(), Ok(1));
        }
    }
}
