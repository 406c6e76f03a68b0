//! The `#[derive(Module)]` macro. Use it through `tapegrad`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{
    Attribute, Data, DeriveInput, Error, Field, Fields, Ident, Result, TypePath, parse_quote,
};

/// Implements `Module` for a struct or an enum, by visiting its fields.
///
/// Every field must implement `Module` or carry `#[module(skip)]`, so that no weight goes untrained
/// unnoticed. A field adds its name or its position to the paths of its parameters. The name of an
/// enum's variant adds nothing, and nor does the only field of a tuple struct or variant.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    expect_no_options(&input.attrs)?;
    let parameters = input.generics.type_params().map(|parameter| &parameter.ident).collect();
    let mut bounds = Bounds { parameters, types: Vec::new() };
    let arms = match &input.data {
        Data::Struct(data) => vec![arm(quote!(Self), &data.fields, &mut bounds)?],
        Data::Enum(data) => {
            let arms = data.variants.iter().map(|variant| {
                expect_no_options(&variant.attrs)?;
                let name = &variant.ident;
                arm(quote!(Self::#name), &variant.fields, &mut bounds)
            });
            arms.collect::<Result<_>>()?
        }
        Data::Union(_) => {
            return Err(Error::new_spanned(&input.ident, "a union cannot be a Module"));
        }
    };

    let mut generics = input.generics.clone();
    for bounded in bounds.types {
        generics.make_where_clause().predicates.push(parse_quote!(#bounded: ::tapegrad::Module));
    }
    let (name, (impl_generics, type_generics, where_clause)) =
        (&input.ident, generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::tapegrad::Module for #name #type_generics #where_clause {
            fn visit(&self, __visitor: &mut ::tapegrad::Visitor) {
                match *self { #(#arms)* }
            }
        }
    })
}

/// The match arm that visits the fields of one struct or variant.
fn arm<'a>(path: TokenStream, fields: &'a Fields, bounds: &mut Bounds<'a>) -> Result<TokenStream> {
    let (mut bindings, mut visits) = (Vec::new(), Vec::new());
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        if is_skipped(field)? {
            continue;
        }
        bounds.visit_type(&field.ty);
        // With the field's span, an unmet bound is reported at the field.
        let binding = format_ident!("__field{index}", span = field.ty.span());
        let name = field.ident.as_ref().map_or(index.to_string(), |name| name.unraw().to_string());
        bindings.push(quote!(#member: ref #binding));
        let argument = quote_spanned!(field.ty.span()=> #binding);
        visits.push(if field.ident.is_none() && fields.len() == 1 {
            quote!(__visitor.inner(#argument);)
        } else {
            quote!(__visitor.field(#name, #argument);)
        });
    }
    Ok(quote!(#path { #(#bindings,)* .. } => { #(#visits)* }))
}

fn options(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("module"))
}

fn expect_no_options(attributes: &[Attribute]) -> Result<()> {
    let misplaced = options(attributes).next();
    misplaced.map_or(Ok(()), |option| {
        Err(Error::new_spanned(option, "#[module(skip)] belongs on a field"))
    })
}

fn is_skipped(field: &Field) -> Result<bool> {
    let mut skipped = false;
    for attribute in options(&field.attrs) {
        attribute.parse_nested_meta(|option| {
            skipped = option.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(option.error("the only option is #[module(skip)]")) }
        })?;
    }
    Ok(skipped)
}

/// Collects the type parameters, and their associated types, that visited fields hold. Bounding
/// the fields' whole types instead would rule out recursive modules.
struct Bounds<'a> {
    parameters: Vec<&'a Ident>,
    types: Vec<&'a TypePath>,
}

impl<'a> Visit<'a> for Bounds<'a> {
    fn visit_type_path(&mut self, path: &'a TypePath) {
        let segments = &path.path.segments;
        let is_generic =
            segments.first().is_some_and(|first| self.parameters.contains(&&first.ident));
        if is_generic || path.qself.is_some() {
            self.types.push(path);
        } else if segments.last().is_none_or(|last| last.ident != "PhantomData") {
            syn::visit::visit_type_path(self, path);
        }
    }
}
