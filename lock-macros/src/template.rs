//! Key templates, such as `"lock:account:{id}:{self.region()}"`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::Parse;
use syn::spanned::Spanned;
use syn::{LitStr, Member, Path};

pub(crate) struct Template {
    pub(crate) literal: LitStr,
    /// What is left without the placeholders: the whole key, if there are none.
    pub(crate) text: String,
    /// A format string with one positional argument for each of `placeholders`.
    pub(crate) format: String,
    pub(crate) placeholders: Vec<Placeholder>,
}

impl Template {
    pub(crate) fn parse(literal: &LitStr) -> syn::Result<Self> {
        let mut template = Self {
            literal: literal.clone(),
            text: String::new(),
            format: String::new(),
            placeholders: Vec::new(),
        };
        let source = literal.value();
        let mut rest = source.as_str();
        while !rest.is_empty() {
            rest =
                template.take(rest).map_err(|message| syn::Error::new(literal.span(), message))?;
        }
        Ok(template)
    }

    /// Reads the text, escaped brace or placeholder that `source` starts with, and gives the rest.
    fn take<'a>(&mut self, source: &'a str) -> Result<&'a str, String> {
        let plain = source.find(['{', '}']).unwrap_or(source.len());
        if plain > 0 {
            return Ok(self.push_text(&source[..plain], source.split_at(plain)));
        }
        if source.starts_with("{{") || source.starts_with("}}") {
            return Ok(self.push_text(&source[..1], source.split_at(2)));
        }
        let (placeholder, rest) = source
            .strip_prefix('{')
            .ok_or("this key has a `}` that closes nothing; write `}}` for a brace")?
            .split_once('}')
            .filter(|(placeholder, _)| !placeholder.contains('{'))
            .ok_or("this key has a `{` that is not closed; add `}`, or write `{{` for a brace")?;
        let (value, style) = placeholder.split_at(style_start(placeholder));
        let placeholder = Placeholder::parse(value.trim(), self.literal.span());
        self.placeholders.push(placeholder.ok_or_else(|| malformed(value.trim()))?);
        self.format.extend(["{", style, "}"]);
        Ok(rest)
    }

    fn push_text<'a>(&mut self, text: &str, (escaped, rest): (&str, &'a str)) -> &'a str {
        self.text.push_str(text);
        self.format.push_str(escaped);
        rest
    }
}

/// A variable, a constant or a call of a function, and then any fields and method calls.
pub(crate) struct Placeholder {
    root: Path,
    is_root_called: bool,
    steps: Vec<Step>,
}

/// What follows a dot.
enum Step {
    Field(Member),
    Call(Ident),
}

impl ToTokens for Step {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Field(field) => quote!(.#field),
            Self::Call(method) => quote_spanned!(method.span()=> .#method()),
        });
    }
}

impl Placeholder {
    fn parse(source: &str, span: Span) -> Option<Self> {
        let mut parts = source.split('.').map(str::trim);
        let first = parts.next()?;
        let function = callee(first);
        let root = name(function.unwrap_or(first), span)?;
        let steps = parts.map(|part| match callee(part) {
            Some(method) => name(method, span).map(Step::Call),
            None => name(part, span).map(Step::Field),
        });
        Some(Self {
            root,
            is_root_called: function.is_some(),
            steps: steps.collect::<Option<_>>()?,
        })
    }

    /// The `id` of `self.id()`.
    pub(crate) fn method_of_self(&self) -> Option<&Ident> {
        match self.steps.first() {
            Some(Step::Call(method)) if self.root.is_ident("self") => Some(method),
            _ => None,
        }
    }

    /// The name that it starts with, if that can be neither a constant nor a function.
    pub(crate) fn variable(&self) -> Option<Ident> {
        let name = self.root.get_ident()?.unraw();
        let is_constant = name.to_string().starts_with(char::is_uppercase);
        (!is_constant && !self.is_root_called).then_some(name)
    }

    /// The expression, in a function with these `parameters`.
    pub(crate) fn value(&self, parameters: &[Ident]) -> TokenStream {
        let Self { root, is_root_called, steps } = self;
        let call = is_root_called.then(|| quote_spanned!(root.span()=> ()));
        let rest = quote!(#call #(#steps)*);
        let bare = root.get_ident().map(Ident::unraw);
        let parameter = parameters.iter().find(|name| Some(name.unraw()) == bare);
        let Some(mut parameter) = parameter.cloned() else { return quote!(#root #rest) };
        // An error about it belongs at the template, which a block's methods all share.
        parameter.set_span(parameter.span().located_at(root.span()));
        quote!(#parameter #rest)
    }
}

/// Where the `:08` of `id:08` starts. The `::` of a path starts none.
fn style_start(placeholder: &str) -> usize {
    let masked = placeholder.replace("::", "  ");
    masked.find(':').unwrap_or(masked.len())
}

/// The `id` of `id()`.
fn callee(part: &str) -> Option<&str> {
    Some(part.strip_suffix(')')?.trim_end().strip_suffix('(')?.trim_end())
}

/// As in `format!`, a keyword needs no `r#`.
fn name<T: Parse>(text: &str, span: Span) -> Option<T> {
    let parse = |text: &str| LitStr::new(text, span).parse().ok();
    parse(text).or_else(|| parse(&format!("r#{text}")))
}

fn malformed(placeholder: &str) -> String {
    format!(
        "`{{{}}}` is not a placeholder; write a parameter, a field, a call without arguments or a \
         constant, as in `{{id}}`, `{{self.name}}`, `{{order.id()}}` or `{{PREFIX}}`, or compute \
         the key: `key = format!(..)`",
        placeholder.escape_debug()
    )
}

#[cfg(test)]
mod tests;
