//! One method that has an attribute such as `#[tool]`. The code made for it only calls the SDK's `typed` module.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{
    Error, Expr, FnArg, GenericArgument, Ident, ImplItemFn, Lit, LitStr, Meta, PathArguments, ReturnType,
    Token, Type,
};

const KINDS: [&str; 5] = ["tool", "command", "prompt", "resource", "function"];
const HINTS: [(&str, &str); 3] =
    [("read_only", "readOnlyHint"), ("idempotent", "idempotentHint"), ("destructive", "destructiveHint")];

pub struct Handler {
    kind: Ident,
    method: Ident,
    name: String,
    /// A command's tool, or a resource's URI.
    target: Option<LitStr>,
    hints: Vec<&'static str>,
    description: String,
    /// In order. `None` is the `&Call`.
    parameters: Vec<Option<Type>>,
    /// `None` is a `Reply`.
    output: Option<Type>,
}

impl Handler {
    /// Removes the method's attribute, if it has one, and reads both.
    pub fn take(method: &mut ImplItemFn) -> syn::Result<Option<Self>> {
        let is_ours =
            |attribute: &mut syn::Attribute| KINDS.iter().any(|kind| attribute.path().is_ident(kind));
        let Some(attribute) = method.attrs.extract_if(.., is_ours).next() else { return Ok(None) };
        let signature = &method.sig;
        let takes_self = signature.receiver().is_some_and(|it| it.to_token_stream().to_string() == "& self");
        if signature.asyncness.is_none() || !takes_self {
            return Err(Error::new_spanned(
                signature,
                "write `async fn NAME(&self, ...)`: calls run at the same time",
            ));
        }
        let parameters = signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) => {
                Some(Some((*input.ty).clone()).filter(|it| !matches!(it, Type::Reference(_))))
            }
            FnArg::Receiver(_) => None,
        });
        let mut handler = Self {
            kind: attribute.path().require_ident()?.clone(),
            method: signature.ident.clone(),
            name: signature.ident.unraw().to_string(),
            target: None,
            hints: Vec::new(),
            description: description(method),
            parameters: parameters.collect(),
            output: output(&signature.output)
                .ok_or_else(|| Error::new_spanned(signature, "it must return a `Result<T>`"))?,
        };
        if let Meta::List(list) = &attribute.meta {
            list.parse_args_with(|input: ParseStream| handler.read_options(input))?;
        }
        if handler.target.is_some() != (handler.kind == "command" || handler.kind == "resource") {
            return Err(Error::new_spanned(
                attribute,
                r#"only #[command("TOOL")] and #[resource("URI")] take a text, and they need it"#,
            ));
        }
        if handler.parameters.iter().flatten().count() > 1 {
            return Err(Error::new_spanned(
                &signature.inputs,
                "it takes one input: put the parameters in a struct",
            ));
        }
        Ok(Some(handler))
    }

    fn read_options(&mut self, input: ParseStream) -> syn::Result<()> {
        while !input.is_empty() {
            if input.peek(LitStr) {
                self.target = Some(input.parse()?);
            } else {
                let option: Ident = input.parse()?;
                match HINTS
                    .iter()
                    .find(|(name, _)| option == name && (self.kind == "tool" || self.kind == "command"))
                {
                    Some((_, hint)) => self.hints.push(hint),
                    None if option == "name" => {
                        self.name = input.parse::<Token![=]>().and_then(|_| input.parse::<LitStr>())?.value()
                    }
                    None => {
                        return Err(Error::new(
                            option.span(),
                            "expected `name`, or for a tool `read_only`, `idempotent` or `destructive`",
                        ));
                    }
                }
            }
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(())
    }

    /// The SDK's `Handler` for this method.
    fn value(&self) -> TokenStream {
        let Self { kind, name, hints, description, .. } = self;
        let target = self.target.iter();
        quote!(::hivemesh_addon_sdk::typed::Handler::#kind(#(#target,)* #name).about(#description, &[#(#hints),*]))
    }

    pub fn definition(&self) -> TokenStream {
        let (handler, typed) = (self.value(), quote!(::hivemesh_addon_sdk::typed));
        let schema = |maker: TokenStream, of: Option<&Type>| {
            of.map_or(quote!(None), |of| quote!(Some(#typed::#maker::<#of>())))
        };
        let has_input_schema = self.kind != "function" && self.kind != "resource";
        let input = schema(
            quote!(input_schema),
            self.parameters.iter().flatten().next().filter(|_| has_input_schema),
        );
        let output = schema(
            quote!(output_schema),
            self.output.as_ref().filter(|_| has_input_schema && self.kind != "prompt"),
        );
        quote!(#handler.define(&mut definitions, #input, #output);)
    }

    pub fn dispatch(&self) -> TokenStream {
        let (handler, method) = (self.value(), &self.method);
        let arguments = self
            .parameters
            .iter()
            .map(|it| if it.is_some() { quote!(handler.input(&call)?) } else { quote!(&call) });
        let reply = self.output.is_some().then(|| quote!(.and_then(|output| handler.reply(&call, &output))));
        quote! {
            let handler = #handler;
            if handler.takes(&call) {
                return ::hivemesh_addon_sdk::typed::finish(call.method, async { self.#method(#(#arguments),*).await #reply }.await);
            }
        }
    }
}

fn description(method: &ImplItemFn) -> String {
    let lines = method.attrs.iter().filter(|it| it.path().is_ident("doc")).filter_map(|it| {
        match &it.meta.require_name_value().ok()?.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        }
    });
    lines
        .map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned())
        .collect::<Vec<_>>()
        .join("\n")
        .trim()
        .to_owned()
}

/// The `T` of a `Result<T>`, unless it is `Reply`.
fn output(returned: &ReturnType) -> Option<Option<Type>> {
    let ReturnType::Type(_, returned) = returned else { return None };
    let Type::Path(path) = &**returned else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "Result")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let GenericArgument::Type(inner) = arguments.args.first()? else { return None };
    let is_reply =
        matches!(inner, Type::Path(path) if path.path.segments.last().is_some_and(|it| it.ident == "Reply"));
    Some((!is_reply).then(|| inner.clone()))
}
