//! The `extern __shared__` arrays of a function. Compilers give them no DWARF, so they come from its source.

use std::collections::HashSet;

use super::assignment::{body_of, is_word, tokens};
use crate::symbols::CodeObject;
use crate::symbols::dwarf::Entry;
use crate::symbols::value::type_named;

/// A declaration has at most so many tokens.
const LONGEST: usize = 32;

/// The type's and the array's name, if these tokens start such a declaration.
fn declared<'a>(tokens: &[&'a str]) -> Option<(String, &'a str)> {
    let end = tokens.iter().take(LONGEST).position(|it| *it == ";")?;
    let [words @ .., name, "[", "]"] = &tokens[..end] else {
        return None;
    };
    (words.first() == Some(&"extern") && words.contains(&"__shared__")).then_some(())?;
    // Brackets are those of attributes, such as `__align__(16)`.
    let (mut depth, mut kept) = (0, Vec::new());
    for (index, word) in words.iter().enumerate().skip(1) {
        depth += i32::from(*word == "(");
        if depth == 0 && *word != "__shared__" && words.get(index + 1) != Some(&"(") {
            kept.push(*word);
        }
        depth -= i32::from(*word == ")");
    }
    kept.iter()
        .all(|it| is_word(it) || *it == "::")
        .then(|| (kept.join(" ").replace(" :: ", "::"), *name))
}

/// The declarations that are in at most `deepest` braces, other than those of namespaces.
fn declarations(tokens: &[&str], deepest: usize) -> Vec<(String, String)> {
    let (mut found, mut open) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match *token {
            "{" => open.push(!tokens[index.saturating_sub(2)..index].contains(&"namespace")),
            "}" => drop(open.pop()),
            "extern" if open.iter().filter(|it| **it).count() <= deepest => {
                found.extend(declared(&tokens[index..]).map(|(ty, name)| (ty, name.to_owned())));
            }
            _ => {}
        }
    }
    found
}

impl CodeObject {
    /// The name and the element type of each that a function or its file declares.
    pub fn dynamic_arrays<'a>(&'a self, function: Entry<'a>) -> Vec<(String, Entry<'a>)> {
        let found = || {
            let (site, name) = (
                function.declaration_site()?,
                function.name()?.split('<').next()?,
            );
            let source = self.source(site.file);
            source.mentions_dynamic_lds.then_some(())?;
            let own = declarations(
                &body_of(&source.text, site.line as usize, name)?,
                usize::MAX,
            );
            let outer = source
                .outer_arrays
                .get_or_init(|| declarations(&Vec::from_iter(tokens(&source.text)), 0));
            Some([own, outer.clone()].concat())
        };
        let mut seen = HashSet::new();
        let all = found()
            .into_iter()
            .flatten()
            .filter(|(_, name)| seen.insert(name.clone()));
        all.filter_map(|(ty, name)| Some((name, type_named(&ty, Some(function))?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_read_with_their_attributes_and_scopes() {
        let source = "namespace a { extern __shared__ __align__(16) unsigned char raw[]; }
            // extern __shared__ int gone[];
            void f() { extern volatile __shared__ b::T own[]; } extern int other[]; extern __shared__";
        let all = Vec::from_iter(tokens(source));
        let text = |deepest| {
            Vec::from_iter(
                declarations(&all, deepest)
                    .into_iter()
                    .map(|(ty, name)| format!("{ty} {name}")),
            )
        };
        assert_eq!(text(0), ["unsigned char raw"]);
        assert_eq!(text(1), ["unsigned char raw", "volatile b::T own"]);
    }
}
