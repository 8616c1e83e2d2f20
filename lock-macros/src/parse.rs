//! Reads the attribute's arguments, each by itself.

use std::time::Duration;

use proc_macro2::{Ident, Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprArray, ExprLit, Lit, LitBool, Path, Result, Token, UnOp};

use crate::template::Template;

/// Every argument, with a value to show in messages.
const EXAMPLES: [(&str, &str); 14] = [
    ("key", "\"lock:account:{id}\""),
    ("ttl", "10"),
    ("wait", "5"),
    ("on_busy", "None"),
    ("on_error", "|error| .."),
    ("guard", "guard"),
    ("fair", "true"),
    ("reentrant", "false"),
    ("read", "true"),
    ("permits", "3"),
    ("min_hold", "\"5m\""),
    ("max_hold", "\"1h\""),
    ("client", "self.locks"),
    ("crate", "my_locks"),
];

#[derive(Default)]
pub(crate) struct Arguments {
    /// The names as written, for errors to point at.
    names: Vec<Ident>,
    pub(crate) keys: Vec<Key>,
    pub(crate) key_list: Option<ExprArray>,
    pub(crate) ttl: Option<Time>,
    pub(crate) wait: Option<Time>,
    pub(crate) min_hold: Option<Time>,
    pub(crate) max_hold: Option<Time>,
    pub(crate) on_busy: Option<Expr>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) guard: Option<Ident>,
    pub(crate) fair: Option<bool>,
    pub(crate) reentrant: Option<bool>,
    pub(crate) read: bool,
    pub(crate) permits: Option<Expr>,
    pub(crate) client: Option<Expr>,
    pub(crate) library: Option<Path>,
}

pub(crate) enum Key {
    Template(Template),
    Computed(Expr),
}

impl Key {
    /// The name of the constant or static that the key is, if it is one.
    pub(crate) fn constant_name(&self) -> Option<String> {
        let Self::Computed(value) = self else { return None };
        let mut value = ungrouped(value);
        if let Expr::Reference(reference) = value {
            value = &reference.expr;
        }
        let Expr::Path(path) = value else { return None };
        let name = path.path.segments.last()?.ident.to_string();
        name.starts_with(char::is_uppercase).then_some(name)
    }
}

pub(crate) struct Time {
    pub(crate) written: Expr,
    /// Known now, if `written` is a literal.
    pub(crate) value: Option<Duration>,
}

/// `variables` are what a key's placeholders may name.
pub(crate) fn arguments(tokens: TokenStream, variables: &[Ident]) -> Result<Arguments> {
    let list = |input: ParseStream| {
        let mut arguments = Arguments::default();
        while !input.is_empty() {
            arguments.take(input, variables)?;
            if !input.is_empty() && input.parse::<Token![,]>().is_err() {
                return Err(input.error("write a comma between arguments"));
            }
        }
        Ok(arguments)
    };
    list.parse2(tokens)
}

impl Arguments {
    pub(crate) fn name(&self, name: &str) -> Option<&Ident> {
        self.names.iter().find(|written| *written == name)
    }

    pub(crate) fn times(&self) -> [(&str, &Option<Time>); 4] {
        [
            ("ttl", &self.ttl),
            ("wait", &self.wait),
            ("min_hold", &self.min_hold),
            ("max_hold", &self.max_hold),
        ]
    }

    fn take(&mut self, input: ParseStream, variables: &[Ident]) -> Result<()> {
        let name = input.call(Ident::parse_any).map_err(|error| {
            let message = "arguments have names; write `key = \"lock:account:{id}\", ttl = 10`";
            Error::new(error.span(), message)
        })?;
        let Some(&(known, example)) = EXAMPLES.iter().find(|(known, _)| name == known) else {
            let all = EXAMPLES.map(|(known, _)| known).join(", ");
            let message = format!("unknown argument `{name}`; write one of: {all}");
            return Err(Error::new(name.span(), message));
        };
        if self.name(known).is_some() {
            let message = format!("`{name}` is given twice; remove one");
            return Err(Error::new(name.span(), message));
        }
        self.names.push(name.clone());

        let value = Value { input, name, example };
        match known {
            "key" => self.take_keys(value.expression()?, variables)?,
            "ttl" => self.ttl = Some(value.time()?),
            "wait" => self.wait = Some(value.time()?),
            "min_hold" => self.min_hold = Some(value.time()?),
            "max_hold" => self.max_hold = Some(value.time()?),
            "on_busy" => self.on_busy = Some(value.expression()?),
            "on_error" => self.on_error = Some(value.expression()?),
            "guard" => self.guard = Some(value.parse(|input| input.parse())?),
            "fair" => self.fair = Some(value.switch()?),
            "reentrant" => self.reentrant = Some(value.switch()?),
            "read" => self.read = value.switch()?,
            "permits" => self.permits = Some(value.expression()?),
            "client" => self.client = Some(value.expression()?),
            "crate" => self.library = Some(value.parse(Path::parse_mod_style)?),
            _ => unreachable!("`{known}` has an example, but is not read"),
        }
        Ok(())
    }

    fn take_keys(&mut self, value: Expr, variables: &[Ident]) -> Result<()> {
        let key = |value: &Expr| match literal(value) {
            Some(Lit::Str(text)) => Template::parse(text, variables).map(Key::Template),
            _ => Ok(Key::Computed(value.clone())),
        };
        if let Expr::Array(list) = ungrouped(&value) {
            self.keys = list.elems.iter().map(key).collect::<Result<_>>()?;
            self.key_list = Some(list.clone());
        } else {
            self.keys = vec![key(&value)?];
        }
        Ok(())
    }
}

/// What follows an argument's name.
struct Value<'a> {
    input: ParseStream<'a>,
    name: Ident,
    example: &'static str,
}

impl Value<'_> {
    fn parse<T>(&self, parser: fn(ParseStream) -> Result<T>) -> Result<T> {
        let Self { name, example, .. } = self;
        let expected = |span: Span| {
            let message = format!("`{name}` takes a value, as in `{name} = {example}`");
            Error::new(span, message)
        };
        if self.input.parse::<Token![=]>().is_err() || self.input.is_empty() {
            return Err(expected(name.span()));
        }
        parser(self.input).map_err(|error| expected(error.span()))
    }

    fn expression(&self) -> Result<Expr> {
        self.parse(|input| input.parse())
    }

    /// A bare name means `true`.
    fn switch(&self) -> Result<bool> {
        if self.input.parse::<Token![=]>().is_err() {
            return Ok(true);
        }
        let name = &self.name;
        let value: LitBool = self.input.parse().map_err(|error| {
            let message = format!("`{name}` is a switch; write `{name}` or `{name} = false`");
            Error::new(error.span(), message)
        })?;
        Ok(value.value)
    }

    fn time(&self) -> Result<Time> {
        let written = self.expression()?;
        let value = time_text(&written)
            .map(|text| rules::parse_duration(&text?))
            .transpose()
            .map_err(|message| Error::new_spanned(&written, message))?;
        Ok(Time { written, value })
    }
}

/// What a literal duration says, or `None` for any other expression.
fn time_text(written: &Expr) -> Option<std::result::Result<String, String>> {
    let (digits, suffix) = match ungrouped(written) {
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            return Some(time_text(&unary.expr)?.map(|text| format!("-{text}")));
        }
        other => match literal(other)? {
            Lit::Str(text) => return Some(Ok(text.value())),
            Lit::Int(number) => (number.base10_digits(), number.suffix()),
            Lit::Float(number) => (number.base10_digits(), number.suffix()),
            _ => return None,
        },
    };
    // To the lexer `5m` is a 5 with a suffix, like `5u64`, and it must not become five seconds.
    if suffix.is_empty() || suffix.starts_with(['u', 'i', 'f']) && suffix != "us" {
        Some(Ok(digits.to_owned()))
    } else {
        Some(Err(format!("a unit needs quotes; write \"{digits}{suffix}\"")))
    }
}

pub(crate) fn literal(value: &Expr) -> Option<&Lit> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        _ => None,
    }
}

/// Looks through the invisible group that `macro_rules!` puts around an `$x:expr`.
fn ungrouped(mut value: &Expr) -> &Expr {
    while let Expr::Group(group) = value {
        value = &group.expr;
    }
    value
}
