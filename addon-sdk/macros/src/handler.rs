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
    parameters: Vec<Parameter>,
    output: Output,
}

enum Parameter {
    /// The `&Call`.
    Call,
    /// The value that is parsed from the call's arguments.
    Input(Box<Type>),
}

/// The `T` of the method's `Result<T>`.
enum Output {
    /// A `Reply`, which is returned as it is.
    Reply,
    /// Any other type, which is serialized.
    Typed(Box<Type>),
}

impl Handler {
    /// Removes the method's attribute, if it has one, and reads both.
    pub fn take(method: &mut ImplItemFn) -> syn::Result<Option<Self>> {
        let is_ours =
            |attribute: &mut syn::Attribute| KINDS.iter().any(|kind| attribute.path().is_ident(kind));
        let Some(attribute) = method.attrs.extract_if(.., is_ours).next() else { return Ok(None) };
        let signature = &method.sig;
        let takes_self =
            signature.receiver().is_some_and(|receiver| receiver.to_token_stream().to_string() == "& self");
        if signature.asyncness.is_none() || !takes_self {
            return Err(Error::new_spanned(
                signature,
                "write `async fn NAME(&self, ...)`: calls run at the same time",
            ));
        }
        let parameters = signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(input) if matches!(*input.ty, Type::Reference(_)) => Some(Parameter::Call),
            FnArg::Typed(input) => Some(Parameter::Input(input.ty.clone())),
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
        let needs_target = handler.kind == "command" || handler.kind == "resource";
        if handler.target.is_some() != needs_target {
            return Err(Error::new_spanned(
                attribute,
                r#"only #[command("TOOL")] and #[resource("URI")] take a text, and they need it"#,
            ));
        }
        if handler.inputs().count() > 1 {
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
                self.read_named_option(input)?;
            }
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(())
    }

    fn read_named_option(&mut self, input: ParseStream) -> syn::Result<()> {
        let option: Ident = input.parse()?;
        if self.is_tool_or_command()
            && let Some((_, hint)) = HINTS.iter().find(|(name, _)| option == name)
        {
            self.hints.push(hint);
        } else if option == "name" {
            input.parse::<Token![=]>()?;
            self.name = input.parse::<LitStr>()?.value();
        } else {
            return Err(Error::new(
                option.span(),
                "expected `name`, or for a tool `read_only`, `idempotent` or `destructive`",
            ));
        }
        Ok(())
    }

    fn is_tool_or_command(&self) -> bool {
        self.kind == "tool" || self.kind == "command"
    }

    fn inputs(&self) -> impl Iterator<Item = &Type> {
        self.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Input(input) => Some(&**input),
            Parameter::Call => None,
        })
    }

    /// The SDK's `Handler` for this method.
    fn value(&self) -> TokenStream {
        let Self { kind, name, hints, description, .. } = self;
        let target = self.target.iter();
        quote!(::hivemesh_addon_sdk::typed::Handler::#kind(#(#target,)* #name).about(#description, &[#(#hints),*]))
    }

    pub fn definition(&self) -> TokenStream {
        let handler = self.value();
        let typed = quote!(::hivemesh_addon_sdk::typed);
        let has_input_schema = self.is_tool_or_command() || self.kind == "prompt";
        let input = match self.inputs().next() {
            Some(input) if has_input_schema => quote!(Some(#typed::input_schema::<#input>())),
            _ => quote!(None),
        };
        let output = match &self.output {
            Output::Typed(output) if self.is_tool_or_command() => {
                quote!(Some(#typed::output_schema::<#output>()))
            }
            _ => quote!(None),
        };
        quote!(#handler.define(&mut definitions, #input, #output);)
    }

    pub fn dispatch(&self) -> TokenStream {
        let handler = self.value();
        let method = &self.method;
        let arguments = self.parameters.iter().map(|parameter| match parameter {
            Parameter::Input(_) => quote!(handler.input(&call)?),
            Parameter::Call => quote!(&call),
        });
        let reply = match self.output {
            Output::Typed(_) => quote!(.and_then(|output| handler.reply(&call, &output))),
            Output::Reply => quote!(),
        };
        quote! {
            let handler = #handler;
            if handler.matches(&call) {
                return ::hivemesh_addon_sdk::typed::finish(call.method, async { self.#method(#(#arguments),*).await #reply }.await);
            }
        }
    }
}

fn description(method: &ImplItemFn) -> String {
    let mut lines = Vec::new();
    for attribute in &method.attrs {
        if let Meta::NameValue(doc) = &attribute.meta
            && doc.path.is_ident("doc")
            && let Expr::Lit(syn::ExprLit { lit: Lit::Str(literal), .. }) = &doc.value
        {
            let line = literal.value();
            lines.push(line.strip_prefix(' ').unwrap_or(&line).to_owned());
        }
    }
    lines.join("\n").trim().to_owned()
}

/// `None` if the return type is not a `Result<T>`.
fn output(returned: &ReturnType) -> Option<Output> {
    let ReturnType::Type(_, returned) = returned else { return None };
    let Type::Path(path) = &**returned else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == "Result")?;
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let GenericArgument::Type(inner) = arguments.args.first()? else { return None };
    let is_reply = matches!(inner, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "Reply"));
    Some(if is_reply { Output::Reply } else { Output::Typed(Box::new(inner.clone())) })
}
