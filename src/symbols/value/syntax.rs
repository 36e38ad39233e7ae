//! Parses the part of C's expressions that assigns nothing.

use std::fmt;

use super::number::{Comparison, Kind, Number, Operator};
use crate::symbols::small_float::{Format, Pack};

/// The longest expression, in bytes.
const LONGEST: usize = 1024;
/// How deep operators and brackets may nest, which bounds the evaluator's recursion too.
const DEEPEST: usize = 64;

/// Why a text is not an expression.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("the expression is {0} bytes long, and the limit is {LONGEST}")]
    TooLong(usize),
    #[error("the expression nests deeper than the limit of {DEEPEST}")]
    TooDeep,
    #[error("expected {0} at the end of the expression")]
    Unfinished(&'static str),
    #[error("expected {expected} at `{rest}`")]
    Unexpected {
        expected: &'static str,
        rest: String,
    },
    #[error("`{0}` is not a number of at most 64 bits")]
    Number(String),
}

/// An operator or function with one operand.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Negate,
    Invert,
    Not,
    Dereference,
    AddressOf,
    Cast(Kind),
    /// A cast to a small float, whose result is a `float`.
    Round(Format),
    /// A cast to a pointer, with an index into [`Expression::types`].
    Point(usize),
    Abs,
    Classify(fn(f64) -> bool),
}

/// An index into [`Expression::nodes`].
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeId(pub usize);

#[derive(Clone, Debug)]
pub(super) enum Node {
    Number(Number),
    /// An index into [`Expression::names`].
    Name(usize),
    Member(NodeId, String),
    Index(NodeId, NodeId),
    /// `array[start:end]`.
    Slice(NodeId, NodeId, NodeId),
    /// gdb's `first@count`.
    Repeat(NodeId, NodeId),
    Unary(Unary, NodeId),
    Call(NodeId, Vec<NodeId>),
    Binary(Operator, NodeId, NodeId),
    /// `&&` or `||`: if the left's truth is this, so is the result.
    Logical(bool, NodeId, NodeId),
}

/// A parsed expression.
#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    /// Operands come before their operators, so the root is last.
    pub(super) nodes: Vec<Node>,
    pub(super) names: Vec<String>,
    pub(super) types: Vec<String>,
}

impl Expression {
    /// Parses `text`. Names are looked up only when it is evaluated.
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        if text.len() > LONGEST {
            return Err(SyntaxError::TooLong(text.len()));
        }
        let rest = text.trim();
        let expression = Self {
            text: rest.into(),
            nodes: Vec::new(),
            names: Vec::new(),
            types: Vec::new(),
        };
        let mut parser = Parser {
            rest,
            expression,
            heights: Vec::new(),
            depth: 0,
        };
        let first = parser.binary(0)?;
        if parser.eat("@") {
            let count = parser.binary(0)?;
            parser.add(Node::Repeat(first, count))?;
        }
        match parser.rest {
            "" => Ok(parser.expression),
            _ => Err(parser.expected("an operator")),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[derive(Clone, Copy)]
enum Infix {
    Strict(Operator),
    Logical(bool),
}

const fn compare(comparison: Comparison) -> Infix {
    Infix::Strict(Operator::Compare(comparison))
}

/// Each operator's text and precedence. One that starts another comes after it.
const INFIXES: [(&str, u8, Infix); 18] = [
    ("||", 1, Infix::Logical(true)),
    ("&&", 2, Infix::Logical(false)),
    ("|", 3, Infix::Strict(Operator::Or)),
    ("^", 4, Infix::Strict(Operator::Xor)),
    ("&", 5, Infix::Strict(Operator::And)),
    ("==", 6, compare(Comparison::Equal)),
    ("!=", 6, compare(Comparison::NotEqual)),
    ("<<", 8, Infix::Strict(Operator::ShiftLeft)),
    (">>", 8, Infix::Strict(Operator::ShiftRight)),
    ("<=", 7, compare(Comparison::LessOrEqual)),
    (">=", 7, compare(Comparison::GreaterOrEqual)),
    ("<", 7, compare(Comparison::Less)),
    (">", 7, compare(Comparison::Greater)),
    ("+", 9, Infix::Strict(Operator::Add)),
    ("-", 9, Infix::Strict(Operator::Subtract)),
    ("*", 10, Infix::Strict(Operator::Multiply)),
    ("/", 10, Infix::Strict(Operator::Divide)),
    ("%", 10, Infix::Strict(Operator::Remainder)),
];

const PREFIXES: [(&str, Unary); 5] = [
    ("-", Unary::Negate),
    ("~", Unary::Invert),
    ("!", Unary::Not),
    ("*", Unary::Dereference),
    ("&", Unary::AddressOf),
];

struct Parser<'t> {
    /// What is not parsed yet, with no leading space.
    rest: &'t str,
    expression: Expression,
    /// The height of each node's tree.
    heights: Vec<usize>,
    depth: usize,
}

type Parsed = Result<NodeId, SyntaxError>;

impl<'t> Parser<'t> {
    fn take(&mut self, length: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && self.take(token.len()) == token
    }

    fn expected(&self, expected: &'static str) -> SyntaxError {
        match self.rest {
            "" => SyntaxError::Unfinished(expected),
            rest => SyntaxError::Unexpected {
                expected,
                rest: rest.into(),
            },
        }
    }

    fn add(&mut self, node: Node) -> Parsed {
        let height = |id: &NodeId| self.heights[id.0];
        let below = match &node {
            Node::Number(_) | Node::Name(_) => 0,
            Node::Member(only, _) | Node::Unary(_, only) => height(only),
            Node::Call(callee, arguments) => arguments
                .iter()
                .map(height)
                .fold(height(callee), usize::max),
            Node::Slice(array, start, end) => height(array).max(height(start)).max(height(end)),
            Node::Index(a, b)
            | Node::Repeat(a, b)
            | Node::Binary(_, a, b)
            | Node::Logical(_, a, b) => height(a).max(height(b)),
        };
        if below >= DEEPEST {
            return Err(SyntaxError::TooDeep);
        }
        self.heights.push(below + 1);
        self.expression.nodes.push(node);
        Ok(NodeId(self.heights.len() - 1))
    }

    /// Operands joined by operators that bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Parsed {
        let mut left = self.unary()?;
        while let Some(&(token, precedence, infix)) = INFIXES
            .iter()
            .find(|(token, ..)| self.rest.starts_with(token))
            && precedence > floor
        {
            self.take(token.len());
            let right = self.binary(precedence)?;
            left = self.add(match infix {
                Infix::Strict(operator) => Node::Binary(operator, left, right),
                Infix::Logical(decisive) => Node::Logical(decisive, left, right),
            })?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        self.depth += 1;
        if self.depth > DEEPEST {
            return Err(SyntaxError::TooDeep);
        }
        let prefix = PREFIXES.iter().find(|(token, _)| self.eat(token));
        let node = match prefix.map(|(_, unary)| *unary).or_else(|| self.cast()) {
            Some(unary) => self
                .unary()
                .and_then(|operand| self.add(Node::Unary(unary, operand))),
            None => self.postfix(),
        };
        self.depth -= 1;
        node
    }

    fn cast(&mut self) -> Option<Unary> {
        let (name, _) = self.rest.strip_prefix('(')?.split_once(')')?;
        let is_name = |it: &&str| {
            it.chars().all(|c| is_letter(c) || ": ".contains(c)) && !it.trim().is_empty()
        };
        let cast = match name.trim_end().strip_suffix('*').filter(is_name) {
            Some(target) => {
                self.expression.types.push(target.trim().into());
                Unary::Point(self.expression.types.len() - 1)
            }
            None => {
                // A variable may be called `half`, so `(half) - 1` is a difference.
                let next = self.rest[name.len() + 2..].trim_start();
                let is_operand =
                    next.starts_with(|c| is_letter(c) || c == '(') || name.trim().starts_with('_');
                let small = || Pack::named(name.trim()).filter(|it| it.count == 1 && is_operand);
                Kind::named(name)
                    .map(Unary::Cast)
                    .or_else(|| Some(Unary::Round(small()?.format)))?
            }
        };
        self.take(name.len() + 2);
        Some(cast)
    }

    fn postfix(&mut self) -> Parsed {
        let mut operand = self.primary()?;
        loop {
            let node = if self.eat("[") {
                let start = match self.rest.starts_with(':') && !self.rest.starts_with("::") {
                    true => self.add(Node::Number(Number::new(0, Kind::INT)))?,
                    false => self.binary(0)?,
                };
                if self.eat("]") {
                    Node::Index(operand, start)
                } else if self.eat(":") {
                    Node::Slice(operand, start, self.closed_by("`]`")?)
                } else {
                    return Err(self.expected("`]`"));
                }
            } else if self.eat("(") {
                let mut arguments = Vec::new();
                while !self.eat(")") {
                    if !arguments.is_empty() && !self.eat(",") {
                        return Err(self.expected("`,` or `)`"));
                    }
                    arguments.push(self.binary(0)?);
                }
                Node::Call(operand, arguments)
            } else if self.eat(".") || self.eat("->") {
                let member = self
                    .word()
                    .ok_or_else(|| self.expected("a member's name"))?;
                Node::Member(operand, member.into())
            } else {
                return Ok(operand);
            };
            operand = self.add(node)?;
        }
    }

    /// An expression, and then the bracket that `quoted` holds.
    fn closed_by(&mut self, quoted: &'static str) -> Parsed {
        let inner = self.binary(0)?;
        match self.eat(quoted.trim_matches('`')) {
            true => Ok(inner),
            false => Err(self.expected(quoted)),
        }
    }

    fn word(&mut self) -> Option<&'t str> {
        let mut rest = self.rest.trim_start_matches(is_letter);
        while let Some(inner) = rest.strip_prefix("::") {
            rest = inner.trim_start_matches(is_letter);
        }
        let length = self.rest.len() - rest.len();
        (length > 0).then(|| self.take(length))
    }

    fn primary(&mut self) -> Parsed {
        if self.eat("(") {
            return self.closed_by("`)`");
        }
        let node = match self.rest.as_bytes() {
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Node::Number(self.number()?),
            &[b'\'', character @ b' '..=b'~', b'\'', ..] => {
                self.take(3);
                Node::Number(Number::new(character.into(), Kind::INT))
            }
            _ => match self.word().ok_or_else(|| self.expected("a value"))? {
                "true" => Node::Number(Number::Bool(true)),
                "false" => Node::Number(Number::Bool(false)),
                "nullptr" | "NULL" => Node::Number(Number::new(0, Kind::LONG)),
                name if let Some(unary) = function(name)
                    && self.eat("(") =>
                {
                    Node::Unary(unary, self.closed_by("`)`")?)
                }
                name => {
                    self.expression.names.push(name.into());
                    Node::Name(self.expression.names.len() - 1)
                }
            },
        };
        self.add(node)
    }

    fn number(&mut self) -> Result<Number, SyntaxError> {
        let text = self.rest.to_ascii_lowercase();
        let is_part = |(at, c): &(usize, char)| {
            let signs_exponent = "+-".contains(*c) && text[..*at].ends_with('e');
            c.is_ascii_alphanumeric() || *c == '.' || signs_exponent && !text.starts_with("0x")
        };
        let length = text.char_indices().take_while(is_part).count();
        let written = self.take(length);
        literal(&text[..length]).ok_or_else(|| SyntaxError::Number(written.into()))
    }
}

fn is_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_$".contains(letter)
}

/// A number in lower case, with the type that C gives it.
fn literal(text: &str) -> Option<Number> {
    if !text.starts_with("0x") && text.contains(['.', 'e']) {
        return match text.strip_suffix('f') {
            Some(digits) => digits.parse().ok().map(Number::Float),
            None => text.parse().ok().map(Number::Double),
        };
    }
    let (digits, suffix) = text.split_at(text.trim_end_matches(['u', 'l']).len());
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', ..] => (8, digits),
        _ => (10, digits),
    };
    let value = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let (unsigned, long) = (suffix.contains('u'), suffix.contains('l'));
    let candidates = [
        (Kind::INT, !unsigned && !long),
        (Kind::UNSIGNED, !long && (unsigned || radix != 10)),
        (Kind::LONG, !unsigned),
        (Kind::UNSIGNED_LONG, true),
    ];
    let allowed = candidates.into_iter().filter(|(_, allowed)| *allowed);
    allowed
        .map(|(kind, _)| Number::new(value, kind))
        .find(|number| number.integer() == Ok(value))
}

/// The functions that need no code.
fn function(name: &str) -> Option<Unary> {
    match name {
        "abs" | "fabs" | "fabsf" => Some(Unary::Abs),
        "isfinite" => Some(Unary::Classify(f64::is_finite)),
        "isinf" => Some(Unary::Classify(f64::is_infinite)),
        "isnan" => Some(Unary::Classify(f64::is_nan)),
        _ => None,
    }
}
