//! Text inside the XML that clients read.

use std::fmt::Write;

/// Makes any text safe as an attribute's value or an element's content, in plain ASCII.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '"' => escaped.push_str("&quot;"),
            ' '..='~' => escaped.push(character),
            // XML 1.0 has no way to write these.
            '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                escaped.push('?')
            }
            _ => drop(write!(escaped, "&#{};", u32::from(character))),
        }
    }
    escaped
}
