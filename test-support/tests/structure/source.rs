//! Reading a crate's source for what the rules ask about.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, Item, Lit, LitStr, Meta, Token, UseTree};

/// A file and a line, as `FILE:LINE`.
pub(crate) type Location = String;

/// A library, a program or an integration test.
#[derive(Default)]
pub(crate) struct Crate {
    /// The folder of its package.
    pub(crate) folder: PathBuf,
    pub(crate) root: PathBuf,
    /// The top-level modules.
    pub(crate) modules: BTreeSet<String>,
    /// For each top-level module, the others that it names, and the first place where it does.
    pub(crate) imports: BTreeMap<String, BTreeMap<String, Location>>,
    pub(crate) hidden_items: Vec<Location>,
    pub(crate) thread_locals: Vec<Location>,
    /// The files named by `#[path]` and `include!`, in test code too.
    pub(crate) included: Vec<(Location, PathBuf)>,
}

impl Crate {
    pub(crate) fn read(folder: &Path, root: &Path) -> Self {
        let mut reader = Reader::default();
        (reader.found.folder, reader.found.root) = (folder.canonicalize().unwrap(), root.into());
        reader.read_file(root, root.parent().unwrap());
        reader.finish()
    }
}

/// A name in the crate root that a top-level module uses. `*` stands for all of them.
struct Reference {
    module: String,
    name: String,
    location: Location,
}

/// Where the reader is.
#[derive(Clone, Default)]
struct Scope {
    file: PathBuf,
    /// What `#[path]` is relative to.
    path_base: PathBuf,
    /// Where the files of submodules are.
    children: PathBuf,
    module: Vec<String>,
    /// The type alias in the crate root that is being read. It counts as a re-export.
    alias: Option<String>,
}

#[derive(Default)]
struct Reader {
    found: Crate,
    scope: Scope,
    in_test: bool,
    references: Vec<Reference>,
    /// The names that the crate root re-exports, each with the root's names that it comes from.
    re_exports: BTreeMap<String, BTreeSet<String>>,
    /// The modules that the crate root imports with `*`.
    globs: Vec<Vec<String>>,
    /// The names that each module defines or imports.
    names: BTreeMap<Vec<String>, Vec<String>>,
    /// The top-level module that defines each macro.
    macros: BTreeMap<String, String>,
}

impl Reader {
    fn read_file(&mut self, file: &Path, children: &Path) {
        let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        self.scope.file = file.into();
        self.scope.path_base = file.parent().unwrap().into();
        self.scope.children = children.into();
        self.visit_file(&syntax);
    }

    fn finish(mut self) -> Crate {
        for module in &self.globs {
            for name in self.names.get(module).into_iter().flatten() {
                self.re_exports.entry(name.clone()).or_default().insert(module[0].clone());
            }
        }
        for (name, module) in self.macros {
            self.re_exports.entry(format!("{name}!")).or_default().insert(module);
        }
        let modules = &self.found.modules;
        for Reference { module, name, location } in self.references {
            let mut pending =
                if name == "*" { Vec::from_iter(modules.clone()) } else { vec![name] };
            let mut seen = BTreeSet::new();
            while let Some(name) = pending.pop() {
                if modules.contains(&name) && name != module {
                    let imports = self.found.imports.entry(module.clone()).or_default();
                    imports.entry(name.clone()).or_insert_with(|| location.clone());
                }
                if seen.insert(name.clone()) {
                    pending.extend(self.re_exports.get(&name).into_iter().flatten().cloned());
                }
            }
        }
        self.found
    }

    fn location(&self, span: Span) -> Location {
        format!("{}:{}", self.scope.file.display(), span.start().line)
    }

    /// `path` as seen from the crate root, unless it starts at a name within a module.
    fn absolute(&self, path: &[String]) -> Option<Vec<String>> {
        let is_anchored = matches!(path.first()?.as_str(), "crate" | "super" | "self");
        let mut absolute = self.scope.module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                _ => absolute.push(segment.clone()),
            }
        }
        (is_anchored || self.scope.module.is_empty()).then_some(absolute)
    }

    /// Notes a use of `path`. In the crate root, `binding` becomes another name for it.
    fn refer(&mut self, path: &[String], binding: Option<&str>, span: Span) {
        let Some(absolute) = self.absolute(path).filter(|_| !self.in_test) else { return };
        let name = absolute.first().map_or("*", String::as_str).to_owned();
        match (self.scope.module.first(), binding.or(self.scope.alias.as_deref())) {
            (Some(module), _) => {
                let (module, location) = (module.clone(), self.location(span));
                self.references.push(Reference { module, name, location });
            }
            (None, Some("*")) => self.globs.push(absolute[..absolute.len() - 1].to_vec()),
            (None, Some(binding)) => {
                self.re_exports.entry(binding.to_owned()).or_default().insert(name);
            }
            (None, None) => {}
        }
    }

    fn define(&mut self, name: String) {
        self.names.entry(self.scope.module.clone()).or_default().push(name);
    }

    fn read_use(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |segment: String| [prefix, &[segment]].concat();
        let (path, binding) = match tree {
            UseTree::Path(it) => return self.read_use(&with(it.ident.to_string()), &it.tree),
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.read_use(prefix, it)),
            UseTree::Name(it) if it.ident == "self" => {
                (prefix.to_vec(), prefix.last().unwrap().clone())
            }
            UseTree::Name(it) => (with(it.ident.to_string()), it.ident.to_string()),
            UseTree::Rename(it) => (with(it.ident.to_string()), it.rename.to_string()),
            UseTree::Glob(_) => (with("*".into()), "*".into()),
        };
        self.refer(&path, Some(&binding), tree.span());
        self.define(binding);
    }

    fn read_macro_call(&mut self, name: &syn::Ident, arguments: TokenStream) {
        let location = self.location(name.span());
        if name == "thread_local" && !self.in_test {
            self.found.thread_locals.push(location);
        } else if name == "include"
            && let Ok(file) = syn::parse2::<LitStr>(arguments)
        {
            let file = self.scope.file.with_file_name(file.value());
            self.found.included.push((location, file));
        }
        self.refer(&["crate".into(), format!("{name}!")], None, name.span());
    }

    /// Macros and attributes hold tokens, which `syn` does not parse.
    fn read_tokens(&mut self, tokens: TokenStream) {
        use TokenTree::{Group, Ident, Punct};
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while let [first, tail @ ..] = rest {
            rest = tail;
            match (first, tail) {
                (Group(group), _) => self.read_tokens(group.stream()),
                (Ident(name), [Group(group), ..]) if name == "doc" => self.read_doc(group.stream()),
                (Ident(name), [Punct(bang), Group(group), ..]) if bang.as_char() == '!' => {
                    self.read_macro_call(name, group.stream());
                }
                (Ident(name), _) if name == "crate" || name == "super" => {
                    let mut path = vec![name.to_string()];
                    while let [Punct(one), Punct(two), next, tail @ ..] = rest
                        && [one.as_char(), two.as_char()] == [':'; 2]
                    {
                        rest = tail;
                        if let Ident(segment) = next {
                            path.push(segment.to_string());
                        } else if let Ok(tree) = syn::parse2(next.clone().into()) {
                            self.read_use(&std::mem::take(&mut path), &tree);
                        }
                    }
                    // The word alone is a visibility.
                    if path.len() > 1 {
                        self.refer(&path, None, name.span());
                    }
                }
                _ => {}
            }
        }
    }

    fn read_doc(&mut self, arguments: TokenStream) {
        let hidden = arguments.into_iter().find(|it| it.to_string() == "hidden");
        if let Some(hidden) = hidden.filter(|_| !self.in_test) {
            self.found.hidden_items.push(self.location(hidden.span()));
        }
    }
}

/// Whether the conditions of a `cfg` or an `all` hold only in tests.
fn needs_test(conditions: &syn::MetaList) -> bool {
    let conditions =
        Punctuated::<Meta, Token![,]>::parse_terminated.parse2(conditions.tokens.clone());
    conditions.into_iter().flatten().any(|condition| match condition {
        Meta::List(list) => list.path.is_ident("all") && needs_test(&list),
        other => other.path().is_ident("test"),
    })
}

fn path_attribute(attribute: &Attribute) -> Option<String> {
    let pair = attribute.meta.require_name_value().ok().filter(|it| it.path.is_ident("path"))?;
    let Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) = &pair.value else { return None };
    Some(path.value())
}

/// A node's attributes are visited first. These are the nodes at whose end a `#[cfg(test)]` ends.
macro_rules! bound_test_code {
    ($($method:ident: $node:ident),*) => {$(
        fn $method(&mut self, node: &syn::$node) {
            let outside = self.in_test;
            visit::$method(self, node);
            self.in_test = outside;
        }
    )*};
}

impl Visit<'_> for Reader {
    bound_test_code! {
        visit_arm: Arm, visit_expr: Expr, visit_field: Field, visit_field_pat: FieldPat,
        visit_field_value: FieldValue, visit_fn_arg: FnArg, visit_foreign_item: ForeignItem,
        visit_generic_param: GenericParam, visit_impl_item: ImplItem, visit_pat: Pat,
        visit_stmt: Stmt, visit_trait_item: TraitItem, visit_variant: Variant
    }

    fn visit_item(&mut self, item: &Item) {
        let outside = (self.in_test, self.scope.clone());
        match item {
            Item::Const(syn::ItemConst { ident, .. })
            | Item::Enum(syn::ItemEnum { ident, .. })
            | Item::Fn(syn::ItemFn { sig: syn::Signature { ident, .. }, .. })
            | Item::Mod(syn::ItemMod { ident, .. })
            | Item::Static(syn::ItemStatic { ident, .. })
            | Item::Struct(syn::ItemStruct { ident, .. })
            | Item::Trait(syn::ItemTrait { ident, .. }) => self.define(ident.to_string()),
            Item::Type(alias) => {
                self.define(alias.ident.to_string());
                self.scope.alias = Some(alias.ident.to_string());
            }
            _ => {}
        }
        visit::visit_item(self, item);
        (self.in_test, self.scope) = outside;
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        module.attrs.iter().for_each(|it| self.visit_attribute(it));
        let name = module.ident.to_string();
        let children = self.scope.children.join(&name);
        self.scope.module.push(name.clone());
        if let Some((_, items)) = &module.content {
            (self.scope.path_base, self.scope.children) = (children.clone(), children);
            items.iter().for_each(|it| self.visit_item(it));
        } else if let Some(path) = module.attrs.iter().find_map(path_attribute) {
            let file = self.scope.path_base.join(path);
            self.found.included.push((self.location(module.ident.span()), file.clone()));
            self.read_file(&file, file.parent().unwrap());
        } else {
            let beside = children.with_extension("rs");
            let file = if beside.exists() { beside } else { children.join("mod.rs") };
            self.read_file(&file, &children);
        }
        if self.scope.module.len() == 1 && !self.in_test {
            self.found.modules.insert(name);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|it| self.visit_attribute(it));
        if item.leading_colon.is_none() {
            self.read_use(&[], &item.tree);
        }
    }

    fn visit_item_macro(&mut self, item: &syn::ItemMacro) {
        visit::visit_item_macro(self, item);
        if let (Some(name), Some(module)) = (&item.ident, self.scope.module.first()) {
            // Where two modules have a macro of one name, each means its own.
            let owner = self.macros.entry(name.to_string()).or_insert_with(|| module.clone());
            if owner != module || self.in_test {
                owner.clear();
            }
        }
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        match &attribute.meta {
            Meta::List(list) if list.path.is_ident("cfg") => self.in_test |= needs_test(list),
            Meta::List(list) if list.path.is_ident("doc") => self.read_doc(list.tokens.clone()),
            Meta::List(list) => self.read_tokens(list.tokens.clone()),
            _ => {}
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_macro_call(&call.path.segments.last().unwrap().ident, call.tokens.clone());
        self.read_tokens(call.tokens.clone());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        self.refer(&segments, None, path.segments[0].ident.span());
        visit::visit_path(self, path);
    }

    /// `pub(crate)` and `pub(super)` import nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
