//! Finds and replaces `#[synchronized]`, which marks a method of a block.
//!
//! A block does not lock its methods itself. It forwards its arguments to each marker, which the
//! compiler then expands as an attribute of that method. So `cfg` has been applied by then, and the
//! attributes above the marker have run, just as for a function.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::{Meta, Result, Token, parenthesized};

use crate::tokens::{is_punct, refilled};

pub(crate) struct Marker {
    pub(crate) name: Ident,
    pub(crate) arguments: TokenStream,
}

impl Marker {
    fn from_meta(meta: &Meta) -> Option<Self> {
        let name = &meta.path().segments.last()?.ident;
        let arguments = match meta {
            Meta::Path(_) => TokenStream::new(),
            Meta::List(list) => list.tokens.clone(),
            Meta::NameValue(pair) => pair.eq_token.to_token_stream(),
        };
        (name == "synchronized").then(|| Self { name: name.clone(), arguments })
    }
}

/// The arguments of a marker that a block has forwarded its own to: `@block(ttl = 5) read`.
pub(crate) struct Forwarded {
    /// A span of the block's expansion, and so the same for all its methods.
    pub(crate) site: Span,
    pub(crate) block: TokenStream,
    pub(crate) own: TokenStream,
}

impl Forwarded {
    /// `None` for a marker that no block has seen.
    pub(crate) fn parse(arguments: TokenStream) -> Option<Self> {
        let parser = |input: ParseStream| -> Result<Self> {
            input.parse::<Token![@]>()?;
            let site = input.parse::<Ident>()?.span();
            let block;
            parenthesized!(block in input);
            Ok(Self { site, block: block.parse()?, own: input.parse()? })
        };
        parser.parse2(arguments).ok()
    }
}

impl ToTokens for Forwarded {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { site, block, own } = self;
        tokens.extend(quote_spanned!(*site=> @block(#block) #own));
    }
}

/// The markers among the attributes in `tokens`, those under `cfg_attr` included.
pub(crate) fn find(tokens: &TokenStream) -> Vec<Marker> {
    let mut found = Vec::new();
    replace(tokens.clone(), &mut |marker| {
        found.push(marker);
        TokenStream::new()
    });
    found
}

/// `tokens` with an attribute that does nothing in place of each marker. It could not just be left
/// out of a `cfg_attr`, since lints object to an empty one.
pub(crate) fn remove(tokens: TokenStream) -> TokenStream {
    replace(tokens, &mut |_| quote!(cfg(all())))
}

/// `tokens` with what `new` gives in place of each marker. It does not look into items' bodies.
pub(crate) fn replace(
    tokens: TokenStream,
    new: &mut impl FnMut(Marker) -> TokenStream,
) -> TokenStream {
    let mut replaced = TokenStream::new();
    let mut follows_pound = false;
    for mut token in tokens {
        if let TokenTree::Group(group) = &mut token {
            match group.delimiter() {
                Delimiter::Bracket if follows_pound => {
                    *group = refilled(group, replace_in_attribute(group.stream(), new));
                }
                Delimiter::None if !find(&group.stream()).is_empty() => {
                    *group = refilled(group, replace(group.stream(), new));
                }
                _ => {}
            }
        }
        follows_pound = is_punct(&token, '#');
        replaced.extend([token]);
    }
    replaced
}

fn replace_in_attribute(
    content: TokenStream,
    new: &mut impl FnMut(Marker) -> TokenStream,
) -> TokenStream {
    match syn::parse2(content.clone()) {
        Ok(Meta::List(mut list)) if list.path.is_ident("cfg_attr") => {
            let tokens: Vec<_> = list.tokens.into_iter().collect();
            let mut parts = tokens
                .split(|token| is_punct(token, ','))
                .map(|part| part.iter().cloned().collect::<TokenStream>());
            let condition = parts.next();
            let attributes = parts.map(|part| replace_in_attribute(part, new));
            list.tokens = quote!(#condition #(, #attributes)*);
            list.into_token_stream()
        }
        Ok(meta) => Marker::from_meta(&meta).map_or(content, new),
        Err(_) => content,
    }
}
