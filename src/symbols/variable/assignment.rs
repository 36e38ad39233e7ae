//! Reads a kernel's source to learn whether it may assign to one of its parameters.
//!
//! The kernarg segment holds what a parameter was at launch. Optimised DWARF does not say whether
//! `x += stride` has run since, so only the source can vouch for that value. This is a scan of
//! tokens, not a compiler, and whatever it does not recognise as a read counts as a write.

/// What is known of the parameter and its surroundings.
pub struct Parameter<'a> {
    pub name: &'a str,
    /// Whether an operator, such as `operator[]`, leaves it alone when applied at the end of a path
    /// of members. In the path, `[` stands for an element of an array.
    pub is_left_by: &'a dyn Fn(&[&str], &str) -> bool,
    /// Whether a function of this name may change an argument through a reference.
    pub takes_reference: &'a dyn Fn(&str) -> bool,
}

const OPERATORS: [&str; 21] = [
    "<<=", ">>=", "++", "--", "->", "::", "&&", "||", "==", "!=", "<=", ">=", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "##",
];
const WRITES: [&str; 13] = [
    "=", "++", "--", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=",
];
/// How far from a use its enclosing bracket is looked for, in tokens.
const REACH: usize = 512;

/// Whether a function's body shows that it leaves the parameter as it is.
pub fn only_reads(body: &[&str], parameter: &Parameter<'_>) -> bool {
    let mut uses = (1..body.len()).filter(|&at| body[at] == parameter.name);
    uses.all(|at| is_read(&body[..at], &body[at + 1..], parameter))
}

/// The tokens of the body that follows a name on a line, with its braces. None if this is not the source compiled.
pub fn body_of<'a>(source: &'a str, line: usize, name: &str) -> Option<Vec<&'a str>> {
    let mut lines = source.split_inclusive('\n');
    let start: usize = lines
        .by_ref()
        .take(line.checked_sub(1)?)
        .map(str::len)
        .sum();
    tokens(lines.next()?).find(|&token| token == name)?;
    let mut body = Vec::new();
    let mut depth = 0;
    let after_name = tokens(&source[start..]).skip_while(|&token| token != name);
    for token in after_name.skip_while(|&token| token != "{") {
        body.push(token);
        depth += i32::from(token == "{") - i32::from(token == "}");
        match token {
            "include" => return None,
            // Empty braces may be a default argument.
            _ if depth == 0 => return (body.len() > 2).then_some(body),
            _ => {}
        }
    }
    None
}

pub fn is_word(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphanumeric() || first == '_')
}

pub fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let Some(end) = [("//", "\n"), ("/*", "*/")]
                .iter()
                .find(|(start, _)| rest.starts_with(start))
            else {
                break;
            };
            rest = rest[2..].split_once(end.1)?.1;
        }
        let first = rest.chars().next()?;
        let length = if is_word(rest) {
            let in_word =
                |c: char| c.is_alphanumeric() || c == '_' || (c == '\'' && first.is_ascii_digit());
            rest.find(|c| !in_word(c)).unwrap_or(rest.len())
        } else if matches!(first, '"' | '\'') {
            let mut escaped = false;
            2 + rest[1..].find(|c| {
                let closes = c == first && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            })?
        } else {
            let operator = OPERATORS
                .iter()
                .find(|operator| rest.starts_with(**operator));
            operator.map_or(first.len_utf8(), |operator| operator.len())
        };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some(token)
    })
}

/// Whether the use of the parameter between these tokens only reads it.
fn is_read(mut before: &[&str], mut after: &[&str], parameter: &Parameter<'_>) -> bool {
    if let [.., "." | "->" | "::"] = before {
        return true;
    }
    // Take in members, elements and plain brackets, to reach the whole lvalue.
    let mut path = Vec::new();
    loop {
        match (before, after) {
            (_, ["[", ..]) if (parameter.is_left_by)(&path, "operator[]") => return true,
            (_, ["->", ..]) => return true,
            (_, [".", member, rest @ ..]) => {
                path.push(member);
                after = rest;
            }
            (_, ["[", rest @ ..]) => match closing(rest) {
                Some(end) => {
                    path.push("[");
                    after = &rest[end + 1..];
                }
                None => return false,
            },
            ([.., outer, "("], [")", rest @ ..]) if !is_word(outer) && *outer != ">" => {
                (before, after) = (&before[..before.len() - 1], rest);
            }
            _ => break,
        }
    }
    match (before, after) {
        (_, ["(", ..]) => (parameter.is_left_by)(&path, "operator()"),
        (_, ["++" | "--", ..]) | ([.., "++" | "--"], _) => false,
        ([.., "*"], _) if (parameter.is_left_by)(&path, "operator*") => true,
        // An output of inline assembly.
        ([.., constraint], _) if constraint.starts_with('"') => !constraint.contains(['=', '+']),
        (_, [next, ..]) if WRITES.contains(next) => false,
        ([.., left, "&"], _) => (is_word(left) && *left != "return") || *left == "]",
        // A reference is bound to it, or a loop runs over its elements.
        ([.., "&" | "&&", _, "=" | ":" | "{" | "("], [";" | "," | ")" | "}", ..]) => false,
        ([.., "]", "="], [";", ..]) => {
            let statement = before.iter().rev().take_while(|&&token| token != ";");
            !statement.take(REACH).any(|&token| token == "auto")
        }
        ([.., "(" | ","], [")" | ",", ..]) => callee(before).is_some_and(|name| {
            let is_macro = !name.contains(char::is_lowercase);
            !is_word(name) || !(is_macro || (parameter.takes_reference)(name))
        }),
        _ => true,
    }
}

/// The index of the bracket that closes one which was opened before `tokens`.
fn closing(tokens: &[&str]) -> Option<usize> {
    let mut depth = 1;
    tokens.iter().take(REACH).position(|&token| {
        depth += i32::from(token == "[") - i32::from(token == "]");
        depth == 0
    })
}

/// What stands before the innermost open bracket, template arguments aside.
fn callee<'a>(before: &[&'a str]) -> Option<&'a str> {
    let mut back = before.iter().rev().take(REACH).copied().peekable();
    let mut depth = 1;
    back.find(|&token| {
        depth += i32::from(token == ")") - i32::from(token == "(");
        depth == 0
    })?;
    if back.peek() == Some(&">") {
        back.find(|&token| {
            depth += i32::from(token == ">") - i32::from(token == "<");
            depth == 0
        })?;
    }
    back.next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left_alone(statement: &str, is_pointer: bool) -> bool {
        let source =
            format!("// x = 1;\nvoid kernel(T x) {{ {statement} }}\nvoid other() {{ x = 2; }}");
        let takes_reference = &|name: &str| name == "swap";
        let is_left_by = &|path: &[&str], _: &str| is_pointer && path.is_empty();
        body_of(&source, 2, "x").is_some_and(|body| {
            only_reads(
                &body,
                &Parameter {
                    name: "x",
                    is_left_by,
                    takes_reference,
                },
            )
        })
    }

    #[test]
    fn reads_leave_a_parameter_alone() {
        for statement in [
            "if (i < x) y = x == 2;",
            "if (x) y[i] = x;",
            "y = min(x, 2); y = m & x.size;",
            "other.x = 1; xx++; /* x = 1 */ puts(\"x = \\\"1\");",
            "x.data->next = 1;",
            r#"asm("" : "=v"(y) : "v"(x));"#,
        ] {
            assert!(left_alone(statement, false), "{statement}");
        }
        assert!(left_alone(
            "*x = 1; x[i] += 2; x->a++; atomicAdd(&x[i], 1); ++x[0];",
            true
        ));
    }

    #[test]
    fn anything_that_may_write_does_not() {
        for statement in [
            "x = 1;",
            "x >>= 1;",
            "--x;",
            "(x)++;",
            "x.a[b[1]].c *= 2;",
            "f(&x);",
            "f((char *)&x);",
            "swap<T<1>>(y, x);",
            "BUMP(x);",
            r#"asm("" : "+v"(x.a));"#,
            "x.advance();",
            "T &r = x;",
            "auto &[a, b] = x;",
            "for (auto &e : x.list) e++;",
            "\n#include \"body.h\"\n",
            "{",
        ] {
            assert!(!left_alone(statement, false), "{statement}");
        }
        assert!(!left_alone("*x++ = 1;", true));
    }

    #[test]
    fn an_edited_source_vouches_for_nothing() {
        assert_eq!(body_of("\nvoid kernel(int x) { y = x; }", 1, "x"), None);
    }
}
