//! Writes the function again, around calls to the library's `__private` module.
//!
//! The body runs in a closure that owns every parameter, while the guard is kept in a cell outside
//! it. So the lock outlives the parameters and the body's temporaries, in every edition.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Error, FnArg, LitStr, Pat, PatType, Signature, Type, parse_quote};

use crate::function::{Function, block, return_type};
use crate::parse::{Arguments, Key, Time};

/// Like `quote!`, for code whose variables the user cannot see and which lints leave alone. With
/// `at =>`, the compiler's errors about that code point at the user's tokens `at`.
macro_rules! hidden {
    ($at:ident => $($code:tt)*) => {
        quote_spanned!(Span::mixed_site().located_at($at.span())=> $($code)*)
    };
    ($($code:tt)*) => { quote_spanned!(Span::mixed_site()=> $($code)*) };
}

/// The function with `error` for a body. Its callers still compile, and a body that relies on the
/// attribute (for its `guard`) adds no second error.
pub(crate) fn refused(function: &Function, error: Error) -> TokenStream {
    let Function { head, signature, .. } = function;
    let error = error.into_compile_error();
    quote!(#head #signature { #error })
}

pub(crate) fn synchronized(function: &Function, arguments: &Arguments) -> TokenStream {
    let Function { head, inner_attributes, body, .. } = function;
    let mut signature = function.signature.clone();
    let rebindings = rebind(&mut signature);

    let private = match &arguments.library {
        Some(library) => hidden!(#library::__private),
        None => hidden!(::redis_synchronized::__private),
    };
    let declared = return_type(&signature);
    // An `impl Trait` has no type yet when methods are looked up, and would pass for a `Result`.
    let marker = match declared {
        Some(Type::ImplTrait(_)) => hidden!(ReturnsValue),
        _ => hidden!(Returns),
    };
    let on_error = match &arguments.on_error {
        Some(on_error) => on_error.to_token_stream(),
        None => hidden!(declared => |error| returns.fail(error)),
    };
    let on_busy = arguments.on_busy.iter();
    let guard = (arguments.guard.as_ref()).map_or(hidden!(_), ToTokens::to_token_stream);
    let client = match &arguments.client {
        Some(client) => hidden!(client => #private::client(&(#client))),
        None => hidden!(::core::option::Option::None),
    };
    let keys = arguments.keys.iter().map(|each| key(each, &private));
    let settings = settings(arguments);
    let constant_keys = constant_keys(function, arguments, &private);

    let statements = hidden! {
        #(#inner_attributes)*
        let returns = #private::#marker::NEW;
        if false {
            returns.infer()
        } else {
            #private::run(returns.is_err(), #on_error, move |cell, on_error| {
                #rebindings
                let entered =
                    cell.enter(#client, &[#(#keys),*], #private::Settings::DEFAULT #settings #constant_keys);
                match entered {
                    ::core::result::Result::Ok(#guard) => #body
                    #(::core::result::Result::Err(error) if #private::is_busy(&error) => #on_busy,)*
                    ::core::result::Result::Err(error) => on_error(error),
                }
            })
        }
    };
    let body = block(body.span(), statements);
    quote!(#head #signature #body)
}

/// The statements that move every parameter into the closure, in order, so that they drop as they
/// would have. Lints about an unused variable or `mut` then judge these bindings.
fn rebind(signature: &mut Signature) -> TokenStream {
    let parameters = signature.inputs.iter_mut().enumerate();
    let statements = parameters.map(|(position, parameter)| match parameter {
        // `self` cannot be bound again. Naming all of it makes the closure take all of it.
        FnArg::Receiver(receiver) => {
            let this = receiver.self_token;
            hidden!(let _ = &#this;)
        }
        FnArg::Typed(parameter) => rebind_typed(position, parameter),
    });
    statements.collect()
}

fn rebind_typed(position: usize, parameter: &mut PatType) -> TokenStream {
    let is = |attribute: &Attribute, name| attribute.path().is_ident(name);
    let mut attributes = parameter.attrs.clone();
    attributes
        .retain(|each| ["cfg", "cfg_attr", "allow", "expect"].iter().any(|name| is(each, *name)));
    parameter.attrs.retain(|each| !is(each, "expect"));

    let pattern = parameter.pat.clone();
    let mut rebinding = TokenStream::new();
    let (name, whole) = match &*pattern {
        Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
            let mut name = plain.ident.clone();
            // Lints object when a variable that is named as unused is used.
            if name.to_string().starts_with('_') {
                name.set_span(Span::mixed_site().located_at(name.span()));
            }
            // And they object to a bare `let x = x`.
            (name.clone(), hidden!(::core::convert::identity(#name)))
        }
        // What a pattern such as `_` or `(a, _)` leaves unbound must move too, so it needs a name.
        _ => {
            let name = format_ident!("arg{position}", span = Span::mixed_site());
            rebinding = hidden!(#(#attributes)* let mut #name = #name;);
            (name.clone(), name.into_token_stream())
        }
    };
    parameter.pat = parse_quote!(#name);
    hidden!(#rebinding #(#attributes)* let #pattern = #whole;)
}

/// An expression for the key, as a `&str`.
fn key(key: &Key, private: &TokenStream) -> TokenStream {
    match key {
        Key::Computed(value) => hidden!(value => #private::Key::as_key(&(#value))),
        Key::Template(template) if template.values.is_empty() => template.text.to_token_stream(),
        Key::Template(template) => {
            let format = LitStr::new(&template.format, template.literal.span());
            let values = &template.values;
            hidden!(format => #private::format(::core::format_args!(#format, #(#values),*)).as_str())
        }
    }
}

/// A call on `Settings` for each key that is a constant, which looks for the function's parameters in it.
fn constant_keys(function: &Function, arguments: &Arguments, private: &TokenStream) -> TokenStream {
    let parameters: Vec<_> = function.names().iter().map(|name| name.unraw().to_string()).collect();
    let calls = arguments.keys.iter().filter_map(|each| {
        let (name, key) = (each.constant_name()?, key(each, private));
        Some(hidden!(.constant_key(#name, #key, &[#(#parameters),*])))
    });
    if parameters.is_empty() { TokenStream::new() } else { calls.collect() }
}

/// One method call on `Settings` for each option that was given.
fn settings(arguments: &Arguments) -> TokenStream {
    let times = arguments.times().into_iter().filter_map(|(name, given)| {
        let name = Ident::new(name, Span::mixed_site());
        let value = time(given.as_ref()?);
        Some(hidden!(.#name(#value)))
    });
    let fair = arguments.fair.iter();
    let reentrant = arguments.reentrant.iter();
    let read = arguments.read.then(|| hidden!(.read()));
    let permits = arguments.permits.iter();
    hidden!(#(#times)* #(.fair(#fair))* #(.reentrant(#reentrant))* #read #(.permits(#permits))*)
}

fn time(Time { written, value }: &Time) -> TokenStream {
    let Some(value) = value else {
        return hidden!(written => &(#written));
    };
    let (seconds, nanoseconds) = (value.as_secs(), value.subsec_nanos());
    hidden!(&::core::time::Duration::new(#seconds, #nanoseconds))
}
