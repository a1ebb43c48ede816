//! Expressions in the native syntax.

use super::native::Parser;
use super::{Expression, For, Parsed, Step};

/// The first match is taken, so `<=` must come before `<`.
const OPERATORS: [&str; 13] = [
    "||", "&&", "==", "!=", "<=", ">=", "<", ">", "+", "-", "*", "/", "%",
];

impl<'a> Parser<'a> {
    pub fn expression(&mut self) -> Parsed<Expression> {
        let condition = self.operations()?;
        if !self.accept("?") {
            return Ok(condition);
        }
        self.deeper(|parser| {
            let yes = parser.expression()?;
            parser.require(":")?;
            let parts = [condition, yes, parser.expression()?];
            Ok(Expression::Conditional(Box::new(parts)))
        })
    }

    fn operations(&mut self) -> Parsed<Expression> {
        let first = self.operand()?;
        let mut operands = Vec::new();
        let mut operators = Vec::new();
        while let Some(operator) = self.operator() {
            operators.push(operator);
            operands.push(self.operand()?);
        }
        if operators.is_empty() {
            return Ok(first);
        }
        operands.insert(0, first);
        Ok(Expression::Operations(operands, operators))
    }

    fn operator(&mut self) -> Option<&'static str> {
        self.skip();
        OPERATORS.into_iter().find(|operator| self.take(operator))
    }

    fn operand(&mut self) -> Parsed<Expression> {
        self.skip();
        if let Some(sign @ ('-' | '!')) = self.rest().chars().next() {
            self.offset += 1;
            let operand = self.deeper(Self::operand)?;
            return Ok(Expression::Unary(sign, Box::new(operand)));
        }
        let term = self.term()?;
        let steps = self.steps()?;
        Ok(if steps.is_empty() {
            term
        } else {
            Expression::Traversal(Box::new(term), steps)
        })
    }

    fn steps(&mut self) -> Parsed<Vec<Step>> {
        let mut steps = Vec::new();
        loop {
            let step = if self.accept("[") {
                self.nested(true, Self::index)?
            } else if self.rest().starts_with("...") || !self.take(".") {
                return Ok(steps);
            } else if self.accept("*") {
                Step::AttributeSplat
            } else {
                let name = match self.digits() {
                    "" => self.name("an attribute's name")?,
                    digits => digits,
                };
                Step::Attribute(name.to_owned())
            };
            steps.push(step);
        }
    }

    fn index(&mut self) -> Parsed<Step> {
        let step = if self.accept("*") {
            Step::Splat
        } else {
            Step::Index(self.expression()?)
        };
        self.require("]")?;
        Ok(step)
    }

    fn term(&mut self) -> Parsed<Expression> {
        if self.take("\"") {
            self.quoted()
        } else if self.take("<<") {
            self.heredoc()
        } else if self.take("[") {
            self.nested(true, Self::tuple)
        } else if self.take("{") {
            self.nested(false, Self::object)
        } else if self.take("(") {
            self.nested(true, |parser| {
                let inner = parser.expression()?;
                parser.require(")")?;
                Ok(inner)
            })
        } else if self.rest().starts_with(|next: char| next.is_ascii_digit()) {
            Ok(self.number())
        } else {
            self.named()
        }
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|next| next.is_ascii_digit())
    }

    fn number(&mut self) -> Expression {
        let start = self.offset;
        let text = self.rest();
        self.digits();
        for marks in [&["."][..], &["e+", "e-", "e", "E+", "E-", "E"]] {
            let before = self.offset;
            if marks.iter().any(|mark| self.take(mark)) && self.digits().is_empty() {
                self.offset = before;
            }
        }
        Expression::Number(text[..self.offset - start].to_owned())
    }

    fn named(&mut self) -> Parsed<Expression> {
        let mut name = self.name("an expression")?.to_owned();
        while self.accept("::") {
            name.push_str("::");
            name.push_str(self.name("a function's name")?);
        }
        if self.accept("(") {
            return self.nested(true, |parser| parser.call(name));
        }
        Ok(match name.as_str() {
            "null" => Expression::Null,
            "true" => Expression::Bool(true),
            "false" => Expression::Bool(false),
            bound if self.bound.contains(&bound) => Expression::Bound(name),
            _ => Expression::Name(name, self.steps()?),
        })
    }

    fn call(&mut self, function: String) -> Parsed<Expression> {
        let arguments = self.items(")")?;
        let expand_last = self.accept("...");
        self.require(")")?;
        Ok(Expression::Call {
            function,
            arguments,
            expand_last,
        })
    }

    fn tuple(&mut self) -> Parsed<Expression> {
        if self.keyword("for") {
            return self.comprehension("]");
        }
        let items = self.items("]")?;
        self.require("]")?;
        Ok(Expression::Tuple(items))
    }

    /// Reads a list of expressions, and stops before the closing bracket.
    fn items(&mut self, close: &str) -> Parsed<Vec<Expression>> {
        let mut items = Vec::new();
        loop {
            self.skip();
            if self.rest().starts_with(close) {
                return Ok(items);
            }
            items.push(self.expression()?);
            if !self.accept(",") {
                return Ok(items);
            }
        }
    }

    fn object(&mut self) -> Parsed<Expression> {
        self.skip_lines();
        if self.keyword("for") {
            return self.nested(true, |parser| parser.comprehension("}"));
        }
        let mut members = Vec::new();
        while !self.accept("}") {
            let key = self.object_key()?;
            if !self.accept("=") && !self.accept(":") {
                return Err(self.expected("`=` after the key"));
            }
            members.push((key, self.expression()?));
            if !self.accept(",") && !self.rest().starts_with(['\n', '}']) {
                return Err(self.expected("`,`, `}` or a new line"));
            }
            self.skip_lines();
        }
        Ok(Expression::Object(members))
    }

    /// A bare name is the key itself, not a reference.
    fn object_key(&mut self) -> Parsed<Expression> {
        let start = self.offset;
        if let Ok(name) = self.name("a key") {
            self.skip();
            let rest = self.rest();
            if rest.starts_with(['=', ':']) && !rest.starts_with("==") && !rest.starts_with("::") {
                return Ok(Expression::String(name.to_owned()));
            }
        }
        self.offset = start;
        self.expression()
    }

    /// Reads `key, value in collection` and binds the names. The caller must unbind them.
    pub fn loop_head(&mut self) -> Parsed<For> {
        let mut value_name = self.name("a name after `for`")?;
        let mut key_name = None;
        if self.accept(",") {
            key_name = Some(value_name);
            value_name = self.name("a second name")?;
        }
        if !self.keyword("in") {
            return Err(self.expected("`in`"));
        }
        let collection = self.expression()?;
        if let Some(key_name) = key_name {
            self.bound.push(key_name);
        }
        self.bound.push(value_name);
        Ok(For {
            key_name: key_name.map(str::to_owned),
            value_name: value_name.to_owned(),
            collection,
            key: None,
            value: Expression::Null,
            grouped: false,
            condition: None,
        })
    }

    fn comprehension(&mut self, close: &str) -> Parsed<Expression> {
        let outer = self.bound.len();
        let mut each = Box::new(self.loop_head()?);
        self.require(":")?;
        if close == "}" {
            each.key = Some(self.expression()?);
            self.require("=>")?;
        }
        each.value = self.expression()?;
        each.grouped = self.accept("...");
        if self.keyword("if") {
            each.condition = Some(self.expression()?);
        }
        self.bound.truncate(outer);
        self.require(close)?;
        Ok(Expression::For(each))
    }
}
