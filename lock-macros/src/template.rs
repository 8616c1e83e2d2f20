//! Key templates, such as `"lock:account:{id}:{self.region}"`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{LitStr, Member, Path};

pub(crate) struct Template {
    pub(crate) literal: LitStr,
    /// What is left without the placeholders: the whole key, if there are none.
    pub(crate) text: String,
    /// A format string with one positional argument for each of `values`.
    pub(crate) format: String,
    pub(crate) values: Vec<TokenStream>,
}

impl Template {
    /// `names` are the variables that a placeholder may start with.
    pub(crate) fn parse(literal: &LitStr, names: &[Ident]) -> syn::Result<Self> {
        let mut template = Self {
            literal: literal.clone(),
            text: String::new(),
            format: String::new(),
            values: Vec::new(),
        };
        let source = literal.value();
        let mut rest = source.as_str();
        while !rest.is_empty() {
            rest = template
                .take(rest, names)
                .map_err(|message| syn::Error::new(literal.span(), message))?;
        }
        Ok(template)
    }

    /// Reads the text, escaped brace or placeholder that `source` starts with, and gives the rest.
    fn take<'a>(&mut self, source: &'a str, names: &[Ident]) -> Result<&'a str, String> {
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
        self.values.push(self.value(value.trim(), names)?);
        self.format.extend(["{", style, "}"]);
        Ok(rest)
    }

    fn push_text<'a>(&mut self, text: &str, (escaped, rest): (&str, &'a str)) -> &'a str {
        self.text.push_str(text);
        self.format.push_str(escaped);
        rest
    }

    /// The expression for a placeholder: a variable or a constant, then any fields.
    fn value(&self, placeholder: &str, names: &[Ident]) -> Result<TokenStream, String> {
        let span = self.literal.span();
        let malformed = || {
            format!(
                "`{{{}}}` is not a placeholder; write a parameter, a field or a constant, as in \
                 `{{id}}`, `{{self.name}}` or `{{PREFIX}}`, or compute the key: `key = format!(..)`",
                placeholder.escape_debug()
            )
        };
        let mut parts = placeholder.split('.').map(str::trim);
        let root = parts.next().unwrap_or_default();
        let bare = root.trim_start_matches("r#");
        let root = match names.iter().find(|name| name.unraw() == bare) {
            Some(name) => name.to_token_stream(),
            None => {
                let path: Path = LitStr::new(root, span).parse().map_err(|_| malformed())?;
                if path.get_ident().is_some() && !bare.starts_with(char::is_uppercase) {
                    return Err(unknown(root, names));
                }
                path.to_token_stream()
            }
        };
        let fields: Option<Vec<_>> = parts.map(|name| field(name, span)).collect();
        let fields = fields.ok_or_else(malformed)?;
        Ok(quote!(#root #(.#fields)*))
    }
}

/// Where the `:08` of `id:08` starts. The `::` of a path starts none.
fn style_start(placeholder: &str) -> usize {
    let masked = placeholder.replace("::", "  ");
    masked.find(':').unwrap_or(masked.len())
}

/// As in `format!`, a keyword needs no `r#`.
fn field(name: &str, span: Span) -> Option<Member> {
    let parse = |text: &str| LitStr::new(text, span).parse().ok();
    parse(name).or_else(|| parse(&format!("r#{name}")))
}

fn unknown(name: &str, names: &[Ident]) -> String {
    let choices: String = names.iter().map(|name| format!("`{name}`, ")).collect();
    format!(
        "this function has no parameter `{name}`; \
         use {choices}an upper-case constant, or `{{{{{name}}}}}` to keep the braces in the key"
    )
}

#[cfg(test)]
mod tests;
