//! The names of functions, as a user reads them.

/// A symbol's name as the source spells it, with scopes and without parameters.
pub fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let demangled = (name.starts_with("_Z"))
        .then(|| cpp_demangle::Symbol::new(name.as_bytes()).ok())
        .flatten()
        .and_then(|symbol| symbol.demangle_with_options(&options).ok());
    demangled.unwrap_or_else(|| name.to_owned())
}

/// A name with nothing in angle brackets, and without those.
pub fn without_template_arguments(name: &str) -> String {
    let mut depth = 0u32;
    let outside = |letter: &char| {
        let before = depth;
        depth = match letter {
            '<' => depth + 1,
            '>' => depth.saturating_sub(1),
            _ => depth,
        };
        before.max(depth) == 0
    };
    name.chars().filter(outside).collect()
}

/// A long name without its template's arguments and its outer scopes. `monitor info dispatches` has it whole.
pub fn shortened(name: String) -> String {
    const LONGEST: usize = 64;
    if name.len() <= LONGEST {
        return name;
    }
    let plain = without_template_arguments(&name);
    let starts = plain.match_indices("::").map(|(at, _)| at + 2);
    let start = [0]
        .into_iter()
        .chain(starts.clone())
        .find(|at| plain.len() - at <= LONGEST * 2 / 3)
        .or(starts.last());
    [
        &plain[start.unwrap_or(0)..],
        if plain == name { "" } else { "<...>" },
    ]
    .concat()
}
