//! A command line as words, and the words that can come next.

use clap::{Arg, Command, CommandFactory};

use super::Line;

const JSON: &str = "--json";

/// The line without `--json`, which may follow even an expression, and whether it had that.
pub fn take_json_flag(line: &str) -> (String, bool) {
    let pieces = || line.split_inclusive(char::is_whitespace);
    let is_flag = |piece: &&str| piece.trim() == JSON;
    (
        pieces().filter(|piece| !is_flag(piece)).collect(),
        pieces().any(|piece| is_flag(&piece)),
    )
}

/// The words of text that has quotes or backslashes, as a shell would read them.
fn quoted_words(text: &str) -> Option<Vec<String>> {
    text.contains(['\'', '"', '\\'])
        .then(|| shlex::split(text))?
}

/// A name, which may be quoted as in a shell.
pub fn unquote(text: &str) -> String {
    quoted_words(text).map_or(text.into(), |words| words.join(" "))
}

/// The first word, which may be quoted as in a shell, and the text after it.
pub fn split_first(text: &str) -> Option<(String, &str)> {
    let halves = text
        .match_indices(char::is_whitespace)
        .map(|(at, _)| text.split_at(at));
    halves.into_iter().find_map(|(first, rest)| {
        Some((
            shlex::split(first)
                .filter(|_| !first.ends_with('\\'))?
                .concat(),
            rest.trim_start(),
        ))
    })
}

/// Text without an option and its value, which is one plain word.
pub fn without_option(text: &str, option: &str) -> String {
    let Some((before, after)) = text.split_once(option) else {
        return text.into();
    };
    let after = after
        .trim_start_matches(['=', ' '])
        .trim_start_matches(|it: char| !it.is_whitespace());
    [before, after].concat().trim().into()
}

/// What comes before and after the first ` if ` that is not in quotes.
pub fn split_at_if(text: &str) -> Option<(&str, &str)> {
    let halves = |(at, word): (usize, &str)| (&text[..at], &text[at + word.len()..]);
    let mut all = text.match_indices(" if ").map(halves);
    all.find(|(place, _)| shlex::split(place).is_some())
        .or(text.split_once(" if "))
}

/// The subcommand that `words` start with, and the words after it.
fn descend<'c, 'w, W: AsRef<str>>(
    mut command: &'c Command,
    mut words: &'w [W],
) -> (&'c Command, &'w [W]) {
    while let [first, rest @ ..] = words
        && let Some(inner) = command.find_subcommand(first.as_ref())
    {
        (command, words) = (inner, rest);
    }
    (command, words)
}

fn option<'c>(command: &'c Command, word: &str) -> Option<&'c Arg> {
    let name = word.trim_start_matches("--");
    command
        .get_arguments()
        .find(|it| it.get_long() == Some(name))
}

fn takes_only_options(command: &Command) -> bool {
    !command.has_subcommands() && command.get_positionals().next().is_none()
}

/// The words for the parser. A command that has only options takes them without `--` too.
pub fn split(line: &str) -> Vec<String> {
    // An expression, or a name with an apostrophe, need not have its quotes in pairs.
    let plain = || line.split_whitespace().map(String::from).collect();
    let mut words = quoted_words(line).unwrap_or_else(plain);
    let root = Line::command();
    let (command, rest) = descend(&root, &words);
    let first = words.len() - rest.len();
    let mut is_value = false;
    for word in words[first..]
        .iter_mut()
        .filter(|_| takes_only_options(command))
    {
        if std::mem::take(&mut is_value) {
            continue;
        }
        is_value = option(command, word).is_some_and(|it| it.get_action().takes_values());
        if word.starts_with(char::is_alphabetic) {
            word.insert_str(0, "--");
        }
    }
    words
}

/// What can follow these whole words.
pub fn completions(words: &[String]) -> Vec<String> {
    let root = Line::command();
    let (command, rest) = descend(&root, words);
    let values = |argument: &Arg| -> Vec<String> {
        let values = argument.get_possible_values().into_iter();
        values.map(|value| value.get_name().to_owned()).collect()
    };
    let last = rest.last().and_then(|word| option(command, word));
    if let Some(open) = last.filter(|it| it.get_action().takes_values()) {
        return values(open);
    }
    let dashes = if takes_only_options(command) {
        ""
    } else {
        "--"
    };
    let subcommands = (command.get_subcommands())
        .filter(|inner| !inner.is_hide_set())
        .map(|inner| inner.get_name().to_owned());
    let options = (command.get_arguments())
        .filter(|it| !it.is_global_set())
        .filter_map(|it| Some(format!("{dashes}{}", it.get_long()?)));
    let positionals = command.get_positionals().flat_map(values);
    subcommands.chain(options).chain(positionals).collect()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn an_option_needs_no_dashes_and_its_value_gets_none() {
        assert_eq!(
            split("info waves kernel block each --state held").join(" "),
            "info waves --kernel block --each --state held"
        );
        assert_eq!(split("print block + 1").join(" "), "print block + 1");
    }

    #[test]
    fn any_words_parse_or_are_refused() {
        Line::command().debug_assert();
        let odd = [
            "(",
            "-",
            "--",
            "1-",
            "3,,",
            "9-1",
            "é",
            "99999999999999999999",
            "*",
            "0x",
        ];
        for seed in crate::symbols::testing::seeds(300) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut words = Vec::new();
            for _ in 0..random.usize(0..6) {
                let fitting = random
                    .choice(completions(&words))
                    .filter(|_| random.u8(0..4) > 0);
                words.push(fitting.unwrap_or_else(|| random.choice(odd).unwrap().into()));
            }
            if let Err(usage) = Line::try_parse_from(split(&words.join(" "))) {
                assert!(!usage.to_string().is_empty(), "{words:?}");
            }
        }
    }
}
