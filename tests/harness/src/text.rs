//! Matching what programs print. In every pattern, `^` and `$` match at each line.

use regex_lite::{Regex, RegexBuilder};

pub(crate) fn regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern)
        .multi_line(true)
        .build()
        .expect("a valid pattern")
}

/// Each match's first group, or the whole match if the pattern has no group.
pub fn captures<'t>(text: &'t str, pattern: &str) -> Vec<&'t str> {
    let regex = regex(pattern);
    let groups = regex
        .captures_iter(text)
        .filter_map(|found| found.get(1).or(found.get(0)));
    groups.map(|group| group.as_str()).collect()
}

/// The first of [`captures`].
pub fn capture<'t>(text: &'t str, pattern: &str) -> Option<&'t str> {
    captures(text, pattern).first().copied()
}

/// Like [`capture`], but a match is required.
#[track_caller]
pub fn assert_matches<'t>(text: &'t str, pattern: &str) -> &'t str {
    match capture(text, pattern) {
        Some(found) => found,
        None => panic!("no match for /{pattern}/ in:\n{text}"),
    }
}

/// Requires `text` to hold `wanted`.
#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

/// The first word of `text` as a decimal or `0x` number; a negative one wraps.
#[track_caller]
pub(crate) fn number(text: &str) -> u64 {
    let word = assert_matches(text, r"-?\b(?:0x[0-9a-f]+|\d+)\b");
    match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => word.parse::<i128>().map(|value| value as u64),
    }
    .expect("a number of 64 bits")
}
