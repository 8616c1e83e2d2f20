//! Reads the annotated `impl` block: its marked methods are parsed as functions, the rest is not.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::quote;
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Result, Token};

use crate::function::{self, Function};
use crate::marker::{self, Marker};

pub(crate) struct ImplBlock {
    /// All that comes before the braces.
    pub(crate) head: TokenStream,
    pub(crate) braces: Group,
    pub(crate) parts: Vec<Part>,
}

pub(crate) enum Part {
    /// A method with a marker.
    Method(Box<Function>),
    /// Some attributes and the token after them, of anything else.
    Other(TokenStream),
}

impl ImplBlock {
    /// `None` for any other kind of item.
    pub(crate) fn parse(item: TokenStream) -> Option<Self> {
        let mut head = impl_tokens.parse2(item).ok()?;
        let TokenTree::Group(braces) = head.pop()? else { return None };
        let parts = parts.parse2(braces.stream()).ok()?;
        Some(Self { head: head.into_iter().collect(), braces, parts })
    }

    /// Also true of an inherent block with a bound such as `for<'a>`.
    pub(crate) fn may_be_of_a_trait(&self) -> bool {
        self.head
            .clone()
            .into_iter()
            .any(|token| matches!(token, TokenTree::Ident(word) if word == "for"))
    }

    pub(crate) fn methods(&self) -> impl Iterator<Item = &Function> {
        self.parts.iter().filter_map(|part| match part {
            Part::Method(method) => Some(&**method),
            Part::Other(_) => None,
        })
    }

    pub(crate) fn markers(&self) -> Vec<Marker> {
        self.methods().flat_map(|method| marker::find(&method.head)).collect()
    }

    /// The first marker that is on something other than a method.
    pub(crate) fn misplaced_marker(&self) -> Option<Ident> {
        self.parts.iter().find_map(|part| match part {
            Part::Method(_) => None,
            Part::Other(tokens) => marker::find(tokens).pop().map(|marker| marker.name),
        })
    }
}

fn impl_tokens(input: ParseStream) -> Result<Vec<TokenTree>> {
    let attributes = input.call(Attribute::parse_outer)?;
    let unsafety: Option<Token![unsafe]> = input.parse()?;
    let keyword: Token![impl] = input.parse()?;
    let rest: TokenStream = input.parse()?;
    Ok(quote!(#(#attributes)* #unsafety #keyword #rest).into_iter().collect())
}

fn parts(input: ParseStream) -> Result<Vec<Part>> {
    let inner_attributes = input.call(Attribute::parse_inner)?;
    let mut parts = vec![Part::Other(quote!(#(#inner_attributes)*))];
    while !input.is_empty() {
        let ahead = input.fork();
        if let Some(method) = marked_method(&ahead) {
            input.advance_to(&ahead);
            parts.push(Part::Method(Box::new(method)));
        } else {
            let attributes = input.call(Attribute::parse_outer)?;
            let token: TokenTree = input.parse()?;
            parts.push(Part::Other(quote!(#(#attributes)* #token)));
        }
    }
    Ok(parts)
}

fn marked_method(input: ParseStream) -> Option<Function> {
    if !input.peek(Token![#]) {
        return None;
    }
    let (head, signature, last) = function::split(input).ok()?;
    let method = Function::from_parts(head, signature, last).ok()?;
    (!marker::find(&method.head).is_empty()).then_some(method)
}
