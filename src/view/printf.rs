//! The formats of `dprintf`, which gdb sends as they were typed, escapes and all.

use fish_printf::{Arg, printf_c_locale};

use super::bytecode::{BytecodeError, Machine};

/// The most bytes that `%s` prints.
const LONGEST_STRING: usize = 4096;
/// The most digits in a width or a precision.
const MOST_DIGITS: usize = 4;

/// A format that has been checked.
pub struct Format {
    /// With its escapes resolved and no length modifiers.
    text: String,
    conversions: Vec<Conversion>,
}

struct Conversion {
    letter: char,
    /// The width of its argument.
    bits: u32,
    precision: Option<usize>,
}

impl Format {
    pub fn parse(bytes: &[u8]) -> Result<Self, BytecodeError> {
        let typed = String::from_utf8_lossy(bytes.strip_suffix(b"\0").unwrap_or(bytes));
        Self::read(&typed).ok_or_else(|| BytecodeError::Format(typed.into()))
    }

    fn read(typed: &str) -> Option<Self> {
        let (mut text, mut conversions) = (String::new(), Vec::new());
        let mut letters = typed.chars().peekable();
        while let Some(letter) = letters.next() {
            text.push(if letter == '\\' {
                unescape(letters.next()?)?
            } else {
                letter
            });
            if letter != '%' {
                continue;
            }
            let mut take = |set: &str| {
                String::from_iter(std::iter::from_fn(|| {
                    letters.next_if(|it| set.contains(*it))
                }))
            };
            let (layout, length) = (take("-+ #.0123456789"), take("hljzt"));
            let mut numbers = layout.split(|it: char| !it.is_ascii_digit());
            numbers
                .all(|digits| digits.len() <= MOST_DIGITS)
                .then_some(())?;
            let conversion = letters.next().filter(|it| "%diouxXcsp".contains(*it))?;
            let bits = match length.as_str() {
                _ if "sp".contains(conversion) => 64,
                "hh" => 8,
                "h" => 16,
                "" => 32,
                _ => 64,
            };
            text = format!("{text}{layout}{conversion}");
            conversions.extend((conversion != '%').then_some(Conversion {
                letter: conversion,
                bits,
                precision: (layout.split_once('.')).map(|(_, digits)| digits.parse().unwrap_or(0)),
            }));
        }
        Some(Self { text, conversions })
    }

    pub fn print(
        &self,
        values: &[u64],
        machine: &impl Machine,
        text: &mut String,
    ) -> Result<(), BytecodeError> {
        let argument = |(conversion, &value): (&Conversion, &u64)| {
            let spare = 64 - conversion.bits;
            let longest = conversion.precision.unwrap_or(usize::MAX);
            Ok(match conversion.letter {
                'd' | 'i' => Arg::SInt((value << spare) as i64 >> spare, 64),
                'c' => Arg::UInt(value & 0xff),
                's' => Arg::String(string_at(value, longest.min(LONGEST_STRING), machine)?),
                _ => Arg::UInt(value << spare >> spare),
            })
        };
        let arguments: Result<Vec<_>, _> =
            self.conversions.iter().zip(values).map(argument).collect();
        let printed = printf_c_locale(text, self.text.as_str(), &mut arguments?);
        printed
            .map(drop)
            .map_err(|_| BytecodeError::Format(self.text.clone()))
    }
}

/// The escapes that gdb knows in a format.
fn unescape(letter: char) -> Option<char> {
    let place = "\\\"abfnrtve".find(letter)?;
    "\\\"\x07\x08\x0c\n\r\t\x0b\x1b".chars().nth(place)
}

fn string_at(start: u64, longest: usize, machine: &impl Machine) -> Result<String, BytecodeError> {
    if start == 0 {
        return Ok("(null)".into());
    }
    let mut bytes = Vec::new();
    for address in start..start.saturating_add(longest as u64) {
        let mut byte = [0];
        machine
            .read(address, &mut byte)
            .ok_or(BytecodeError::Memory(address))?;
        if byte == [0] {
            break;
        }
        bytes.extend(byte);
    }
    // The debuggee's text must not steer a terminal.
    let is_control = |it: char| it.is_control() && !"\n\t".contains(it);
    let mut text = String::from_utf8_lossy(&bytes).replace(is_control, "?");
    // The formatter would panic if it had to cut a character.
    text.truncate(text.floor_char_boundary(longest));
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory from address 1 holds this text, and nothing else can be read.
    struct Text(&'static [u8]);

    impl Machine for Text {
        fn register(&self, _: u16) -> Option<u64> {
            None
        }

        fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
            bytes.fill(*self.0.get(address as usize - 1)?);
            Some(())
        }
    }

    fn print(format: &str, values: &[u64]) -> Result<String, BytecodeError> {
        let mut text = String::new();
        Format::parse(format.as_bytes())?.print(
            values,
            &Text(b"a\x1bc\0x\xc3\xa9\0"),
            &mut text,
        )?;
        Ok(text)
    }

    #[test]
    fn conversions_print_as_in_c() {
        let all = [u64::MAX; 5];
        assert_eq!(
            print("%d %u %lx %hhu %zd", &all).unwrap(),
            "-1 4294967295 ffffffffffffffff 255 -1"
        );
        let text = print(r"%-4s|%s|%03d%%\t%c%p\n", &[1, 0, 7, 65, 16]);
        assert_eq!(text.unwrap(), "a?c |(null)|007%\tA0x10\n");
        assert_eq!(print("%.2s %.3s", &[5, 5]).unwrap(), "x xé");
        assert_eq!(print("%s", &[9]), Err(BytecodeError::Memory(9)));
        for bad in ["%n", "%f", "%", "%99999d", r"\q", "%d"] {
            assert!(
                matches!(print(bad, &[]), Err(BytecodeError::Format(_))),
                "{bad}"
            );
        }
    }

    #[test]
    fn any_format_prints_or_is_refused() {
        let mut random = fastrand::Rng::with_seed(8);
        let letters = Vec::from_iter("%%%%dsxcplh-#.09\\né".chars());
        let mut format = || String::from_iter((0..6).map(|_| *random.choice(&letters).unwrap()));
        let printed = (0..20_000).filter(|_| print(&format(), &[1; 3]).is_ok());
        assert!(printed.count() > 1000);
    }
}
