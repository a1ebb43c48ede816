//! Templates: quoted strings, heredocs, and the strings of JSON files.

use super::native::{Parser, continues_name};
use super::{Expression, For, Parsed, SyntaxError};

#[derive(Clone, Copy, PartialEq)]
enum Form<'a> {
    Quoted,
    Heredoc(&'a str),
    /// The template has no delimiter, and runs to the end of the text.
    Bare,
}

enum Piece {
    /// In a heredoc, a piece holds at most one line, because strip markers and indentation apply
    /// line by line.
    Text(String),
    Value(Expression),
    If(Expression),
    Else,
    EndIf,
    For(Box<For>),
    EndFor,
}

pub fn parse(text: &str) -> Parsed<Expression> {
    assemble(Parser::new(text).pieces(Form::Bare)?, 0)
}

impl Parser<'_> {
    /// Reads a quoted string. The cursor must be after the opening quote.
    pub fn quoted(&mut self) -> Parsed<Expression> {
        let start = self.offset - 1;
        assemble(self.pieces(Form::Quoted)?, start)
    }

    /// Reads a heredoc. The cursor must be after `<<`.
    pub fn heredoc(&mut self) -> Parsed<Expression> {
        let start = self.offset;
        let indented = self.take("-");
        let marker = self.take_while(continues_name);
        if marker.is_empty() || !self.take("\n") {
            return Err(self.expected("a marker and a new line after `<<`"));
        }
        let mut pieces = self.pieces(Form::Heredoc(marker))?;
        if indented {
            dedent(&mut pieces);
        }
        assemble(pieces, start)
    }

    fn pieces(&mut self, form: Form<'_>) -> Parsed<Vec<Piece>> {
        let start = self.offset.saturating_sub(1);
        let mut pieces = Vec::new();
        let mut open = Vec::new();
        let mut strip_next = false;
        while !self.closes(form) {
            if self.rest().is_empty() || (form == Form::Quoted && self.rest().starts_with('\n')) {
                return Err(SyntaxError::new(start, "this string is never closed"));
            }
            let is_value = self.take("${");
            if !is_value && !self.take("%{") {
                let mut text = self.literal(form)?;
                if strip_next {
                    text = text.trim_start().to_owned();
                    strip_next = false;
                }
                pieces.push(Piece::Text(text));
                continue;
            }
            if self.take("~")
                && let Some(Piece::Text(text)) = pieces.last_mut()
            {
                text.truncate(text.trim_end().len());
            }
            let piece = self.nested(true, |parser| {
                let piece = if is_value {
                    Piece::Value(parser.expression()?)
                } else {
                    parser.directive(&mut open)?
                };
                strip_next = parser.accept("~");
                parser.require("}")?;
                Ok(piece)
            })?;
            pieces.push(piece);
            // What follows a directive lies inside it, so it counts as nested.
            match pieces.last() {
                Some(Piece::If(_) | Piece::For(_)) => self.descend()?,
                Some(Piece::EndIf | Piece::EndFor) => self.ascend(),
                _ => {}
            }
        }
        Ok(pieces)
    }

    fn closes(&mut self, form: Form<'_>) -> bool {
        match form {
            Form::Quoted => self.take("\""),
            Form::Bare => self.rest().is_empty(),
            Form::Heredoc(marker) if self.at_line_start() => {
                let line = self.rest().split('\n').next().unwrap_or_default();
                line.trim() == marker && self.take(line)
            }
            Form::Heredoc(_) => false,
        }
    }

    /// `open` holds, for each open directive, how many names were bound before it.
    fn directive(&mut self, open: &mut Vec<usize>) -> Parsed<Piece> {
        let start = self.offset;
        let word = self.name("`if`, `for`, `else`, `endif` or `endfor`")?;
        match word {
            "if" | "for" => open.push(self.bound.len()),
            "endif" | "endfor" => match open.pop() {
                Some(outer) => self.bound.truncate(outer),
                None => return Err(SyntaxError::new(start, format!("`{word}` ends nothing"))),
            },
            _ => {}
        }
        Ok(match word {
            "if" => Piece::If(self.expression()?),
            "for" => Piece::For(Box::new(self.loop_head()?)),
            "else" => Piece::Else,
            "endif" => Piece::EndIf,
            "endfor" => Piece::EndFor,
            _ => {
                return Err(SyntaxError::new(
                    start,
                    format!("`{word}` is not a directive"),
                ));
            }
        })
    }

    fn literal(&mut self, form: Form<'_>) -> Parsed<String> {
        let quoted = form == Form::Quoted;
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|next| !matches!(next, '$' | '%' | '"' | '\\' | '\n')));
            match self.rest().as_bytes() {
                [] | [b'$' | b'%', b'{', ..] => return Ok(text),
                [b'"' | b'\n', ..] if quoted => return Ok(text),
                [b'\\', ..] if quoted => text.push(self.escape()?),
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => {
                    text.push_str(&self.rest()[1..3]);
                    self.offset += 3;
                }
                [byte, ..] => {
                    text.push(char::from(*byte));
                    self.offset += 1;
                    if *byte == b'\n' {
                        return Ok(text);
                    }
                }
            }
        }
    }

    fn escape(&mut self) -> Parsed<char> {
        let rest = self.rest();
        let code = |length: usize| {
            let code = u32::from_str_radix(rest.get(2..length)?, 16).ok()?;
            Some((char::from_u32(code)?, length))
        };
        let escaped = match rest.as_bytes().get(1) {
            Some(b'n') => Some(('\n', 2)),
            Some(b'r') => Some(('\r', 2)),
            Some(b't') => Some(('\t', 2)),
            Some(byte @ (b'"' | b'\\')) => Some((char::from(*byte), 2)),
            Some(b'u') => code(6),
            Some(b'U') => code(10),
            _ => None,
        };
        let (character, length) =
            escaped.ok_or_else(|| self.expected("an escape such as `\\n` or `\\\\`"))?;
        self.offset += length;
        Ok(character)
    }
}

/// Removes the indentation that all lines of a `<<-` heredoc share. Blank lines do not count.
fn dedent(pieces: &mut [Piece]) {
    let mut lines = Vec::new();
    let mut shared = usize::MAX;
    let mut at_line_start = true;
    for piece in pieces {
        let starts_line = std::mem::take(&mut at_line_start);
        match piece {
            Piece::Text(text) => {
                at_line_start = text.ends_with('\n');
                let is_blank_line = at_line_start && text.trim().is_empty();
                if starts_line && !is_blank_line {
                    shared = shared.min(text.chars().take_while(|c| c.is_whitespace()).count());
                    lines.push(text);
                }
            }
            _ if starts_line => return,
            _ => {}
        }
    }
    for line in lines {
        *line = line.chars().skip(shared).collect();
    }
}

fn assemble(mut pieces: Vec<Piece>, start: usize) -> Parsed<Expression> {
    // A lone interpolation keeps the type of its value.
    if let [Piece::Value(value)] = pieces.as_mut_slice() {
        return Ok(std::mem::replace(value, Expression::Null));
    }
    match sequence(&mut pieces.into_iter()) {
        Some((template, None)) => Ok(template),
        _ => Err(SyntaxError::new(
            start,
            "this template's directives do not pair",
        )),
    }
}

/// Joins pieces until an `else`, `endif` or `endfor`, and returns that piece along with the result.
fn sequence(pieces: &mut impl Iterator<Item = Piece>) -> Option<(Expression, Option<Piece>)> {
    let mut parts = Vec::new();
    let end = loop {
        match pieces.next() {
            Some(Piece::Text(text)) => match parts.last_mut() {
                Some(Expression::String(before)) => before.push_str(&text),
                _ => parts.push(Expression::String(text)),
            },
            Some(Piece::Value(value)) => parts.push(value),
            Some(Piece::If(condition)) => {
                let (yes, end) = sequence(pieces)?;
                let (no, end) = match end {
                    Some(Piece::Else) => sequence(pieces)?,
                    end => (Expression::String(String::new()), end),
                };
                if !matches!(end, Some(Piece::EndIf)) {
                    return None;
                }
                parts.push(Expression::Conditional(Box::new([condition, yes, no])));
            }
            Some(Piece::For(mut each)) => {
                let (value, Some(Piece::EndFor)) = sequence(pieces)? else {
                    return None;
                };
                each.value = value;
                parts.push(Expression::Call {
                    function: "join".into(),
                    arguments: vec![Expression::String(String::new()), Expression::For(each)],
                    expand_last: false,
                });
            }
            end => break end,
        }
    };
    let joined = match parts.as_mut_slice() {
        [] => Expression::String(String::new()),
        [Expression::String(text)] => Expression::String(std::mem::take(text)),
        _ => Expression::Template(parts),
    };
    Some((joined, end))
}
