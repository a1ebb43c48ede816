//! The native syntax: the parser's cursor, and attributes and blocks.

use std::collections::HashSet;
use std::sync::Arc;

use super::{
    Attribute, Block, Body, Expression, MAX_NESTING, Parsed, Place, SourceFile, SyntaxError,
};

pub struct Parser<'a> {
    text: &'a str,
    pub offset: usize,
    depth: usize,
    /// Inside most brackets a line break is white space; elsewhere it ends the expression.
    multiline: bool,
    /// The names that the `for` expressions around the cursor bind.
    pub bound: Vec<&'a str>,
}

pub fn parse(file: &Arc<SourceFile>) -> Parsed<Body> {
    let mut parser = Parser::new(&file.text);
    let body = parser.body(file)?;
    parser.end("an argument or a block")?;
    Ok(body)
}

pub fn parse_expression(text: &str) -> Parsed<Expression> {
    let mut parser = Parser::new(text);
    let expression = parser.nested(true, Parser::expression)?;
    parser.skip_lines();
    parser.end("the end of the expression")?;
    Ok(expression)
}

pub fn continues_name(character: char) -> bool {
    character.is_alphanumeric()
        || matches!(character, '_' | '-')
        || matches!(character, '\u{300}'..='\u{1dff}' if !character.is_whitespace())
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            depth: 0,
            multiline: false,
            bound: Vec::new(),
        }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn at_line_start(&self) -> bool {
        self.text[..self.offset].ends_with('\n')
    }

    pub fn expected(&self, what: &str) -> SyntaxError {
        SyntaxError::new(self.offset, format!("expected {what}"))
    }

    fn end(&self, expected: &str) -> Parsed<()> {
        match self.rest() {
            "" => Ok(()),
            _ => Err(self.expected(expected)),
        }
    }

    /// Takes this text if it is right at the cursor.
    pub fn take(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.offset += token.len();
        }
        found
    }

    pub fn take_while(&mut self, accept: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|next| !accept(next)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }

    /// Skips white space and comments.
    pub fn skip(&mut self) {
        loop {
            match self.rest().as_bytes() {
                [b' ' | b'\t', ..] => self.offset += 1,
                [b'\n', ..] if self.multiline => self.offset += 1,
                [b'#', ..] | [b'/', b'/', ..] => {
                    self.take_while(|next| next != '\n');
                }
                [b'/', b'*', ..] => match self.rest()[2..].find("*/") {
                    Some(length) => self.offset += length + 4,
                    None => return,
                },
                _ => return,
            }
        }
    }

    pub fn skip_lines(&mut self) {
        while self.accept("\n") {}
    }

    /// Takes this text if it comes next after white space.
    pub fn accept(&mut self, token: &str) -> bool {
        self.skip();
        self.take(token)
    }

    pub fn require(&mut self, token: &str) -> Parsed<()> {
        if self.accept(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    pub fn keyword(&mut self, word: &str) -> bool {
        self.skip();
        let after = self.rest().strip_prefix(word);
        after.is_some_and(|after| !after.starts_with(continues_name)) && self.take(word)
    }

    pub fn name(&mut self, expected: &str) -> Parsed<&'a str> {
        self.skip();
        let starts_name = |first: char| first.is_alphabetic() || first == '_';
        if self.rest().starts_with(starts_name) {
            Ok(self.take_while(continues_name))
        } else {
            Err(self.expected(expected))
        }
    }

    /// Every recursion of the parser passes through here.
    pub fn nested<T>(
        &mut self,
        multiline: bool,
        parse: impl FnOnce(&mut Self) -> Parsed<T>,
    ) -> Parsed<T> {
        self.descend()?;
        let outer = std::mem::replace(&mut self.multiline, multiline);
        let parsed = parse(self);
        self.multiline = outer;
        self.ascend();
        parsed
    }

    pub fn descend(&mut self) -> Parsed<()> {
        if self.depth >= MAX_NESTING {
            return Err(SyntaxError::too_deep(self.offset));
        }
        self.depth += 1;
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Like `nested`, but does not change how line breaks are treated.
    pub fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.nested(self.multiline, parse)
    }

    /// Reads arguments and blocks up to a closing brace or the end of the text.
    fn body(&mut self, file: &Arc<SourceFile>) -> Parsed<Body> {
        let mut body = Body::default();
        let mut names = HashSet::new();
        loop {
            self.skip_lines();
            if self.at_body_end() {
                return Ok(body);
            }
            let start = self.offset;
            let name = self.name("an argument or a block")?;
            let place = Place::new(file, start..self.offset);
            if !self.accept("=") {
                body.blocks.push(self.block(name, place)?);
            } else if names.insert(name) {
                let name = name.to_owned();
                let value = self.expression()?;
                body.attributes.push(Attribute { name, value, place });
            } else {
                return Err(SyntaxError::new(start, format!("`{name}` is set twice")));
            }
            if !self.accept("\n") && !self.at_body_end() {
                return Err(self.expected("a new line"));
            }
        }
    }

    fn at_body_end(&self) -> bool {
        matches!(self.rest().as_bytes(), [] | [b'}', ..])
    }

    fn block(&mut self, kind: &str, mut place: Place) -> Parsed<Block> {
        let mut labels = Vec::new();
        while !self.accept("{") {
            let start = self.offset;
            let label = if self.take("\"") {
                match self.quoted()? {
                    Expression::String(label) => label,
                    _ => return Err(SyntaxError::new(start, "a label cannot be a template")),
                }
            } else {
                self.name("`=`, `{` or a label")?.to_owned()
            };
            labels.push(label);
            place.span.end = self.offset;
        }
        let body = self.nested(false, |parser| parser.body(&place.file))?;
        let end = Place::new(&place.file, self.offset..self.offset);
        if !self.accept("}") {
            return Err(SyntaxError::new(
                place.span.start,
                "this block is never closed",
            ));
        }
        Ok(Block {
            kind: kind.to_owned(),
            labels,
            body,
            end: Some(end),
            place,
        })
    }
}
