//! The findings that a user does not want to hear of: a `KIND:PATTERN` on each line of a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use wildmatch::WildMatch;

use super::{Kind, tool_name};

const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Suppressions(Vec<(Vec<Kind>, WildMatch)>);

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|it| it.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        let parsed = match read {
            Ok(length) if length as u64 > MOST_BYTES => Err("it is larger than 1 MiB".into()),
            Ok(_) => Self::parse(&encoding_rs::UTF_8.decode(&bytes).0),
            Err(error) => Err(error.to_string()),
        };
        parsed.map_err(|error| {
            format!(
                "cannot read the suppressions in {}: {error}",
                path.display()
            )
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let rule = |(number, line): (u32, &str)| {
            let line = line.split_once(" #").map_or(line, |(rule, _)| rule);
            let (word, pattern) = line.split_once(':').unwrap_or((line, ""));
            let (word, pattern) = (word.trim().to_lowercase(), pattern.trim());
            let is_named = |kind: &Kind| {
                let (name, tool) = kind.name_and_tool();
                [name, &tool_name(tool), "*"].contains(&&*word)
            };
            match Vec::from_iter(Kind::ALL.into_iter().filter(is_named)) {
                _ if pattern.is_empty() => Err(format!("line {number} is not KIND:PATTERN")),
                kinds if kinds.is_empty() => Err(format!(
                    "line {number} starts with {:?}, which is no tool and no kind of finding",
                    String::from_iter(word.chars().take(40))
                )),
                kinds => Ok((kinds, WildMatch::new(pattern))),
            }
        };
        lines.map(rule).collect::<Result<_, _>>().map(Self)
    }

    /// Whether a rule takes in one of the names of a finding's functions and lines.
    pub fn matches(&self, kind: Kind, names: &[String]) -> bool {
        // As for a breakpoint, a function's template arguments may be left out.
        let short = names
            .iter()
            .filter_map(|name| Some(name.split_once('<')?.0));
        let names = names.iter().map(String::as_str).chain(short);
        let mut rules = self.0.iter().filter(|(kinds, _)| kinds.contains(&kind));
        rules.any(|(_, pattern)| names.clone().any(|name| pattern.matches(name)))
    }

    /// The line of a file that suppresses a finding by one of its names.
    pub fn line(kind: Kind, name: &str) -> String {
        let name = name.replace(|it: char| it.is_control() || it == '#', "?");
        format!("{}:{name}\n", kind.name_and_tool().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_matches_its_kinds_and_names_however_it_is_typed() {
        let text = "# ours\r\n\r\n  Race : reduce  # benign\rMEMCHECK:scale.hip:1?\n*:fft_*";
        let rules = Suppressions::parse(text).unwrap();
        let matches = |kind, name: &str| rules.matches(kind, &[name.into()]);
        assert!(matches(Kind::Race, "reduce<true, 4>") && !matches(Kind::Deadlock, "reduce"));
        assert!(matches(Kind::Leak, "scale.hip:12") && !matches(Kind::Leak, "scale.hip:120"));
        assert!(
            Kind::ALL
                .into_iter()
                .all(|kind| matches(kind, "fft_len_16"))
        );
        let error = |text| Suppressions::parse(text).unwrap_err();
        assert_eq!(error("\r\nrace"), "line 2 is not KIND:PATTERN");
        assert!(error("rase:x").starts_with("line 1 starts with \"rase\""));
    }

    #[test]
    fn any_text_parses_or_names_a_line_and_any_name_is_suppressed_by_its_own_line() {
        let pieces = [
            "race", ":", "*", "?", " ", "#", "\n", "\r", "<", "é", "\0", "a",
        ];
        for seed in crate::symbols::testing::seeds(3000) {
            let mut random = fastrand::Rng::with_seed(seed);
            let text =
                String::from_iter((0..random.usize(..12)).filter_map(|_| random.choice(pieces)));
            assert!(
                Suppressions::parse(&text)
                    .err()
                    .is_none_or(|it| it.starts_with("line "))
            );
            let name = format!("x{text}y");
            let rules = Suppressions::parse(&Suppressions::line(Kind::Race, &name)).unwrap();
            assert!(rules.matches(Kind::Race, &[name]), "{text:?}");
        }
    }
}
