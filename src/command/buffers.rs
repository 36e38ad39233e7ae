//! `monitor stats` and `monitor save`.

use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::values::take_frame;
use super::{Context, Outcome, Reply, words};
use crate::host::Placement;
use crate::symbols::value::{Buffer, Expression, Tally, Value};

/// NumPy's own limit.
const MOST_DIMENSIONS: usize = 32;

/// What comes before the last word, and that word. Spaces in brackets or after a comma part no words.
fn split_last(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let (at, _) = text.char_indices().rfind(|(at, letter)| {
        depth += i32::from(")]".contains(*letter)) - i32::from("([".contains(*letter));
        depth == 0 && letter.is_whitespace() && !text[..*at].trim_end().ends_with(',')
    })?;
    Some((text[..at].trim_end(), text[at..].trim_start()))
}

/// The lengths in `64x128`, `rows,128` or `(rows, 128)`.
fn dimensions(shape: &str) -> Vec<&str> {
    let inner = shape
        .strip_prefix('(')
        .and_then(|it| it.strip_suffix(')'))
        .filter(|it| it.contains(','));
    let is_plain =
        shape.chars().all(|it| it.is_ascii_digit() || it == 'x') && !shape.starts_with("0x");
    inner
        .unwrap_or(shape)
        .split_terminator(if is_plain { 'x' } else { ',' })
        .collect()
}

/// Version 1.0 of the format, whose data starts at a multiple of 64 bytes.
fn npy_header(numpy_type: &str, shape: &[u64]) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    let shape = String::from_iter(shape.iter().map(|it| format!("{it},")));
    let text = format!("{{'descr': '{numpy_type}', 'fortran_order': False, 'shape': ({shape})}}");
    let length = (MAGIC.len() + 2 + text.len() + 1).next_multiple_of(64) - MAGIC.len() - 2;
    [
        MAGIC,
        &(length as u16).to_le_bytes(),
        format!("{text:0$}\n", length - 1).as_bytes(),
    ]
    .concat()
}

impl Context<'_> {
    fn length(&self, text: &str, frame: usize) -> Outcome<u64> {
        match self.value_of(text, frame)? {
            Value::Integer(length) if length >= 0 => Ok(length.try_into()?),
            other => Err(format!("`{}` is {other}, which is no count", text.trim()).into()),
        }
    }

    fn with_buffer<T>(
        &self,
        pointer: &str,
        count: u64,
        frame: usize,
        take: impl FnOnce(&Buffer) -> Outcome<T>,
    ) -> Outcome<T> {
        let expression = Expression::parse(pointer)?;
        self.inspector()
            .in_frame(&expression, self.thread, frame, |bound, source| {
                take(&bound.buffer(source, count)?)
            })?
    }

    pub(super) fn statistics(&self, text: &str) -> Outcome {
        let (frame, text) = take_frame(text)?;
        let (pointer, count) = split_last(text).ok_or("give a pointer, and then a count")?;
        let found = self.with_buffer(pointer, self.length(count, frame)?, frame, |it| {
            Ok(it.statistics()?)
        })?;
        if self.json {
            return Ok(Reply::json(found));
        }
        let finite = match (&found.least, &found.greatest, found.mean) {
            (Some(least), Some(greatest), Some(mean)) => {
                format!("least {least}, greatest {greatest}, mean {mean:?}")
            }
            _ => "none is finite".into(),
        };
        let tally = |it: Tally| {
            it.first.map_or("0".into(), |first| {
                format!("{}, the first at index {first}", it.count)
            })
        };
        Ok(Reply::Text(format!(
            "{} numbers: {finite}\nNaNs: {}\ninfinities: {}\n",
            found.count,
            tally(found.nans),
            tally(found.infinities)
        )))
    }

    pub(super) fn save(&self, text: &str) -> Outcome {
        let (frame, text) = take_frame(text)?;
        let parts =
            words::split_first(text).and_then(|(file, rest)| Some((file, split_last(rest)?)));
        let (file, (pointer, shape)) =
            parts.ok_or("give a file, a pointer, and then a shape such as 64x128")?;
        let lengths = dimensions(shape)
            .into_iter()
            .map(|it| self.length(it, frame));
        let shape = lengths.collect::<Outcome<Vec<_>>>()?;
        if shape.len() > MOST_DIMENSIONS {
            return Err(format!("a shape may have at most {MOST_DIMENSIONS} dimensions").into());
        }
        let count = shape.iter().fold(1, |all, it| it.saturating_mul(all));
        let path = Placement::of(self.process.pid()).expand(&file)?;
        let write = |buffer: &Buffer| {
            crate::linux::replace_file(Path::new(&path), |mut file| -> Outcome<()> {
                file.write_all(&npy_header(&buffer.numpy_type(), &shape))?;
                buffer
                    .contents()
                    .try_for_each(|piece| Ok(file.write_all(&piece?)?))
            })
            .map_err(|error| format!("{path} was not written: {error}"))?;
            Ok(buffer.numpy_type())
        };
        let numpy_type = self.with_buffer(pointer, count, frame, write)?;
        Ok(match self.json {
            true => Reply::Json(json!({"file": path, "type": numpy_type, "shape": shape})),
            false => Reply::Text(format!(
                "wrote {path} on the node: {count} numbers of type {numpy_type}\n"
            )),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_is_the_last_word_however_it_is_spelt() {
        for shape in ["4x8", "4,8", "4, 8", "(4, 8)", "(4,8,)"] {
            let text = format!("(float *) x + 1  {shape}");
            let (pointer, last) = split_last(&text).unwrap();
            let lengths = Vec::from_iter(dimensions(last).into_iter().map(str::trim));
            assert_eq!(
                (pointer, lengths),
                ("(float *) x + 1", vec!["4", "8"]),
                "{shape}"
            );
        }
        assert_eq!(
            [dimensions("0x10"), dimensions("(nx * 2)")],
            [["0x10"], ["(nx * 2)"]]
        );
    }
}
