//! The `#[redis_synchronized]` attribute. Depend on `redis-synchronized`, which exports and
//! documents it.

mod check;
mod expand;
mod function;
mod parse;
mod template;

use proc_macro::TokenStream;

use crate::function::Function;

// rustdoc would append any text here to the manual on the re-export.
#[expect(missing_docs, reason = "documented where its examples can run")]
#[proc_macro_attribute]
pub fn redis_synchronized(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function = match Function::parse(item.clone().into()) {
        Ok(function) => function,
        // The item stays, so that its users get no errors of their own.
        Err(error) => return TokenStream::from_iter([error.into_compile_error().into(), item]),
    };
    check::signature(&function.signature)
        .and_then(|()| parse::arguments(arguments.into(), &function.names()))
        .and_then(|arguments| check::arguments(&arguments).map(|()| arguments))
        .map_or_else(
            |error| expand::refused(&function, error),
            |arguments| expand::synchronized(&function, &arguments),
        )
        .into()
}
