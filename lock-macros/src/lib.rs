//! The `#[redis_synchronized]` attribute. Depend on `redis-synchronized`, which exports and
//! documents it.

mod arguments;
mod check;
mod expand;
mod forward;
mod function;
mod impl_block;
mod marker;
mod parse;
mod template;
mod tokens;

use proc_macro2::{Span, TokenStream};
use syn::{Error, Result};

use crate::arguments::Arguments;
use crate::function::Function;
use crate::impl_block::ImplBlock;
use crate::marker::Forwarded;

// rustdoc would append any text here to the manual on the re-export.
#[expect(missing_docs, reason = "documented where its examples can run")]
#[proc_macro_attribute]
pub fn redis_synchronized(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let (arguments, item) = (TokenStream::from(arguments), TokenStream::from(item));
    let expanded = match ImplBlock::parse(item.clone()) {
        Some(block) => on_block(&block, &arguments),
        None => on_function(item, Span::mixed_site(), |_| parse::arguments(arguments)),
    };
    expanded.into()
}

#[expect(missing_docs, reason = "documented on the re-export")]
#[proc_macro_attribute]
pub fn synchronized(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let expanded = match Forwarded::parse(arguments.into()) {
        Some(forwarded) => on_method(item.into(), forwarded),
        None => on_stray_marker(item.into()),
    };
    expanded.into()
}

fn on_block(block: &ImplBlock, written: &TokenStream) -> TokenStream {
    parse::arguments(written.clone())
        .and_then(|arguments| check::block(block, &arguments).map(|()| arguments))
        .map_or_else(
            |error| forward::refused(block, error),
            |arguments| forward::to_methods(block, &arguments, written),
        )
}

fn on_method(item: TokenStream, Forwarded { site, block, own }: Forwarded) -> TokenStream {
    // A second marker has been reported by then, and would lock the error that is left as a body.
    marker::remove(on_function(item, site, |method| {
        check::no_second_marker(method)?;
        let block = match method.signature.receiver() {
            Some(receiver) => tokens::bind_self(block, receiver.self_token.span),
            None => block,
        };
        let (own, block) = (parse::arguments(own)?, parse::arguments(block)?);
        check::same_sharing(&own, &block)?;
        Ok(own.inherit(block))
    }))
}

/// Every function is locked here, with or without a block.
fn on_function(
    item: TokenStream,
    site: Span,
    arguments: impl FnOnce(&Function) -> Result<Arguments>,
) -> TokenStream {
    let function = match Function::parse(item.clone()) {
        Ok(function) => function,
        Err(error) => return forward::refused_item(item, error),
    };
    check::signature(&function.signature)
        .and_then(|()| arguments(&function))
        .and_then(|arguments| check::function(&function, &arguments).map(|()| arguments))
        .map_or_else(
            |error| expand::refused(&function, error),
            |arguments| expand::synchronized(&function, &arguments, site),
        )
}

fn on_stray_marker(item: TokenStream) -> TokenStream {
    let message = "`#[synchronized]` marks a method that is written in an `impl` block with \
                   `#[redis_synchronized(key = ..)]`; add that to the block, or write it here instead";
    let error = Error::new(Span::call_site(), message);
    match Function::parse(item.clone()) {
        Ok(function) => expand::refused(&function, error),
        Err(_) => forward::refused_item(item, error),
    }
}
