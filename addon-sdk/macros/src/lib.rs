//! The `#[addon]` attribute. Use it through `hivemesh-addon-sdk`.

mod handler;

use handler::Handler;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{ImplItem, ItemImpl, LitStr};

/// Makes an `impl` block an addon with the given id, and links it as `init-ns = ID`, `init-fn = "new"`.
/// The type must be `Default`.
///
/// | Attribute | The method becomes | It returns |
/// |---|---|---|
/// | `#[tool]` | A tool | Text, any `Serialize + JsonSchema` type, or a `Reply` |
/// | `#[command("TOOL")]` | A command of that composite tool | The same |
/// | `#[prompt]` | A prompt | The user's message as text, or a `Reply` |
/// | `#[resource("URI")]` | A resource or, with `{variables}`, a template | Text, any `Serialize` type, or a `Reply` |
/// | `#[function]` | An extension function, for other addons | Any `Serialize` type |
///
/// A method is `async`, takes `&self`, returns a `Result`, and is described by its doc comment. It may take one
/// input, whose type gives the schema, and a `&Call`. Every attribute takes `name = "..."`. A tool or a command
/// takes `read_only`, `idempotent` and `destructive`.
///
/// Methods with these names are hooks:
///
/// - `async fn initialize(&mut self, host: Host) -> Result<()>`
/// - `async fn health(&self) -> Health`
/// - `async fn shutdown(&self)`
/// - `fn publish(&self, definitions: &mut Definitions)`, to add to what the attributes give
/// - `async fn fallback(&self, call: Call) -> Result<Reply>`, for calls that no method takes
#[proc_macro_attribute]
pub fn addon(id: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let mut block = syn::parse_macro_input!(item as ItemImpl);
    let generated = expand(id.into(), &mut block).unwrap_or_else(syn::Error::into_compile_error);
    quote!(#block #generated).into()
}

fn expand(id: TokenStream, block: &mut ItemImpl) -> syn::Result<TokenStream> {
    let mut handlers = Vec::new();
    let mut other_methods = Vec::new();
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item {
            match Handler::take(method).transpose() {
                Some(handler) => handlers.push(handler),
                None => other_methods.push(method.sig.ident.to_string()),
            }
        }
    }
    // Errors are reported only now, so that every method has had its attribute removed.
    let handlers = handlers.into_iter().collect::<syn::Result<Vec<_>>>()?;
    let id: LitStr = syn::parse2(id)
        .map_err(|error| syn::Error::new(error.span(), r#"give the id: #[addon("acme.search")]"#))?;
    let sdk = quote!(::hivemesh_addon_sdk);
    let this = &block.self_ty;
    let hook =
        |name: &str, code: TokenStream| other_methods.iter().any(|method| method == name).then_some(code);
    let initialize = hook(
        "initialize",
        quote! {
            async fn initialize(&mut self, host: #sdk::Host) -> #sdk::Result<()> { <#this>::initialize(self, host).await }
        },
    );
    let health =
        hook("health", quote!(async fn health(&self) -> #sdk::Health { <#this>::health(self).await }));
    let shutdown = hook("shutdown", quote!(async fn shutdown(&self) { <#this>::shutdown(self).await }));
    let publish = hook("publish", quote!(self.publish(&mut definitions);));
    let fallback = hook("fallback", quote!(#sdk::typed::finish(call.method, self.fallback(call).await)))
        .unwrap_or(quote!(Err(call.unknown())));
    let definitions = handlers.iter().map(Handler::definition);
    let dispatches = handlers.iter().map(Handler::dispatch);
    Ok(quote! {
        #[#sdk::async_trait]
        impl #sdk::Addon for #this {
            fn identity(&self) -> #sdk::Identity {
                #sdk::Identity { version: Some(env!("CARGO_PKG_VERSION").to_owned()), ..#sdk::Identity::native(#id) }
            }

            async fn definitions(&self) -> #sdk::Result<#sdk::Definitions> {
                let mut definitions = #sdk::Definitions::default();
                #(#definitions)*
                #publish
                Ok(definitions)
            }

            async fn call(&self, call: #sdk::Call) -> #sdk::Result<#sdk::Reply> {
                #(#dispatches)*
                #fallback
            }

            #initialize #health #shutdown
        }

        #sdk::link!(#id, "new", <#this as ::core::default::Default>::default);
    })
}
