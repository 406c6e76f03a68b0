"""Turns rustdoc's JSON into lines of the form `PATH: fact`, which do not depend on where the code lives.

Our items go by their public paths, those of other crates by crate and name, and generic parameters by
number. Arguments have no names. A construct that is not handled here is an error, never a gap.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

Json = Any

# Stands for any item that users cannot name.
PRIVATE = "{private}"
# Precedes a list to which nothing may be added.
ONLY = " only:"
# Either users cannot name these, or docs/limits.md leaves them out of the promise.
UNPROMISED = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone", "UnwindSafe", "RefUnwindSafe"}


def item_paths(lines: Iterable[str]) -> set[str]:
    """The paths under which a listing describes its items."""
    return {line.split(": ")[0] for line in lines if ": same as " not in line}


def variant(value: Json) -> tuple[str, Json]:
    """The tag and the contents of a serialised enum."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def is_hidden(item: Json) -> bool:
    return {"other": "#[doc(hidden)]"} in item["attrs"]


def is_public(item: Json) -> bool:
    return item["visibility"] == "public" and not is_hidden(item)


class Listing:
    def __init__(self, crate: Json, preferred: set[str]) -> None:
        self.index = {int(key): item for key, item in crate["index"].items()}
        self.summaries = {int(key): summary for key, summary in crate["paths"].items()}
        self.lines: set[str] = set()
        self.reexported_crates: set[str] = set()
        # The private traits that decide which types a public bound accepts.
        self.private_bounds: set[int] = set()
        paths = defaultdict(list)
        for path, key in self.exports(crate["root"], ""):
            paths[key].append(path)
        self.paths = {
            key: min(all_paths, key=lambda path: (path not in preferred, "prelude" in path, path.count(":"), path))
            for key, all_paths in paths.items()
            if self.is_ours(key)
        }
        for key, all_paths in paths.items():
            name = self.name(key)
            self.lines |= {f"{path}: same as {name}" for path in all_paths if path != name}
            if key in self.paths:
                self.item(name, self.index[key], Scope(self))
            else:
                self.reexported_crates.add(name.split("::")[0])
        for key in self.private_bounds.copy():
            for block in self.index[key]["inner"]["trait"]["implementations"]:
                self.lines.add(f"{PRIVATE}: {Scope(self).enter_impl(self.index[block]['inner']['impl'])}")

    def exports(self, module: int, prefix: str) -> Iterator[tuple[str, int]]:
        for item in filter(is_public, map(self.index.__getitem__, self.index[module]["inner"]["module"]["items"])):
            use = item["inner"].get("use")
            key, name = (use["id"], use["name"]) if use else (item["id"], item["name"])
            if use and use["is_glob"]:
                yield from self.exports(key, prefix)
                continue
            yield prefix + name, key
            if self.is_ours(key) and "module" in self.index[key]["inner"]:
                yield from self.exports(key, f"{prefix}{name}::")

    def is_ours(self, key: int) -> bool:
        return key in self.index and self.index[key]["crate_id"] == 0

    def name(self, key: int) -> str:
        if self.is_ours(key):
            return self.paths.get(key, PRIVATE)
        path: list[str] = self.summaries[key]["path"]
        if path[0] in ("std", "core", "alloc"):
            return f"std::{path[-1]}"
        return "::".join(path[:1] + path[1:][-1:])

    def item(self, path: str, item: Json, scope: "Scope") -> None:
        kind, inner = variant(item["inner"])
        generics = scope.declare(inner["generics"]) if "generics" in inner else ""
        facts: list[str] = []
        match kind:
            case "module" | "macro":
                facts.append(kind)
            case "function":
                header = inner["header"]
                qualifiers = "".join(f"{word} " for word in ("async", "unsafe") if header[f"is_{word}"])
                facts.append(f"{qualifiers}fn{scope.signature(inner['sig'])}{generics}{scope.context}")
                facts += ["const fn"] * header["is_const"]
            case "constant" | "static" | "assoc_const" | "type_alias":
                facts.append(f"{kind}{generics} {scope.type(inner['type'])}")
            case "assoc_type":
                facts.append(f"type{generics}: {scope.bounds(inner['bounds'])}")
            case "struct" | "variant":
                facts += [kind + generics, *self.fields(item, *variant(inner["kind"]), scope)]
            case "enum":
                facts.append(kind + generics)
                variants = [self.index[key] for key in inner["variants"]]
                for each in variants:
                    self.item(f"{path}::{each['name']}", each, scope.nested())
                if "non_exhaustive" not in item["attrs"]:
                    facts.append(" ".join([f"variants{ONLY}", *(each["name"] for each in variants)]))
            case "trait":
                facts += [f"{'unsafe ' * inner['is_unsafe']}trait{generics}", *self.trait(path, inner, scope)]
            case _:
                raise NotImplementedError(f"{path} is a {kind}")
        self.lines |= {f"{path}: {fact}" for fact in facts}
        if kind in ("struct", "enum", "trait"):
            for key in inner.get("impls", inner.get("implementations")):
                self.impl(path, self.index[key]["inner"]["impl"], is_of_trait=kind == "trait")

    def fields(self, item: Json, shape: str, contents: Json, scope: "Scope") -> Iterator[str]:
        keys = contents["fields"] if isinstance(contents, dict) else contents or []
        fields = [self.index[key] for key in keys]
        visible = [field for field in fields if "variant" in item["inner"] or is_public(field)]
        for field in visible:
            yield f"field {field['name']}: {scope.type(field['inner']['struct_field'])}"
        if visible == fields and "non_exhaustive" not in item["attrs"]:
            yield " ".join([f"{shape} fields{ONLY}", *(field["name"] for field in fields)])

    def trait(self, path: str, trait: Json, scope: "Scope") -> Iterator[str]:
        supertraits = list(self.supertraits(trait, scope))
        yield from (f"extends {name}" for name in supertraits if name != PRIVATE)
        yield from ["dyn compatible"] * trait["is_dyn_compatible"]
        required = []
        for item in map(self.index.__getitem__, trait["items"]):
            kind, inner = variant(item["inner"])
            if not inner[{"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[kind]]:
                required.append(item["name"])
            if not is_hidden(item):
                self.item(f"{path}::{item['name']}", item, scope.nested())
        # Users cannot implement a trait with a private supertrait, so it is free to ask for more.
        if PRIVATE not in supertraits:
            yield " ".join([f"requires{ONLY}", *required, *supertraits])

    def supertraits(self, trait: Json, scope: "Scope") -> Iterator[str]:
        """With those behind a private one, which users can rely on too."""
        for bound in trait["bounds"]:
            yield (name := scope.bound(bound))
            if name == PRIVATE:
                yield from self.supertraits(self.index[bound["trait_bound"]["trait"]["id"]]["inner"]["trait"], scope)

    def impl(self, path: str, block: Json, is_of_trait: bool) -> None:
        # A blanket impl is listed once, under its trait.
        if block["is_negative"] or block["blanket_impl"]:
            return
        scope, trait = Scope(self), block["trait"]
        if trait and (PRIVATE in scope.path(trait) + scope.type(block["for"])):
            return
        name = self.name(trait["id"]) if trait else ""
        if name.removeprefix("std::") in UNPROMISED or trait and self.is_ours(trait["id"]) != is_of_trait:
            return
        header = scope.enter_impl(block)
        items = [self.index[key] for key in block["items"]]
        if not trait:
            scope.context = f" in {header}" if block["generics"]["params"] or "<" in scope.names["Self"] else ""
            for item in filter(is_public, items):
                self.item(f"{path}::{item['name']}", item, scope.nested())
            return
        types = []
        for item in items:
            if own := item["inner"].get("assoc_type"):
                nested = scope.nested()
                nested.declare(own["generics"])
                types.append(f"; {item['name']} = {nested.type(own['type'])}")
        self.lines.add(f"{path}: {header}{''.join(sorted(types))}")


class Scope:
    """Spells types, among the generic parameters that have been declared."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.names: dict[str, str] = {}
        # The generic impl block around a method.
        self.context = ""

    def nested(self) -> "Scope":
        scope = Scope(self.listing)
        scope.names, scope.context = self.names.copy(), self.context
        return scope

    def enter_impl(self, block: Json) -> str:
        generics = self.declare(block["generics"])
        self.names["Self"] = self.type(block["for"])
        trait = f"{self.path(block['trait'])} for " if block["trait"] else ""
        return f"impl {trait}{self.names['Self']}{generics}"

    def declare(self, generics: Json) -> str:
        """Numbers the parameters, and spells them with their bounds, wherever those were written."""
        params = [(param["name"], *variant(param["kind"])) for param in generics["params"]]
        # An `impl Trait` argument is spelled where it stands.
        params = [(name, kind, about) for name, kind, about in params if not about.get("is_synthetic")]
        for name, kind, _ in params:
            self.names[name] = ("'l" if kind == "lifetime" else "T") + str(len(self.names.keys() - {"Self"}))
        declared, bounded = [], []
        for name, kind, about in params:
            own = self.names[name]
            declared.append(own + (f": {self.type(about['type'])}" if kind == "const" else ""))
            if default := about.get("default"):
                declared[-1] += f" = {default if kind == 'const' else self.type(default)}"
            bounded.append((own, about.get("bounds", [{"outlives": x} for x in about.get("outlives", [])])))
        for predicate in generics["where_predicates"]:
            bounded.append((self.type(predicate["bound_predicate"]["type"]), predicate["bound_predicate"]["bounds"]))
        clauses = sorted({f"{own}: {self.bounds([bound])}" for own, bounds in bounded for bound in bounds})
        return f" with<{', '.join(declared + clauses)}>" if declared or clauses else ""

    def bounds(self, bounds: list[Json]) -> str:
        for bound in bounds:
            if "trait_bound" in bound and self.listing.name(key := bound["trait_bound"]["trait"]["id"]) == PRIVATE:
                self.listing.private_bounds.add(key)
        return " + ".join(sorted(map(self.bound, bounds)))

    def bound(self, bound: Json) -> str:
        kind, inner = variant(bound)
        if kind == "outlives":
            return self.word(inner)
        if kind == "use":
            return f"use<{', '.join(self.word(variant(each)[1]) for each in inner)}>"
        return ("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"])

    def word(self, text: str) -> str:
        """A lifetime, a parameter or a constant expression."""
        return re.sub(r"'?\w+", lambda found: self.names.get(found[0], found[0]), text)

    def path(self, path: Json) -> str:
        return self.listing.name(path["id"]) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        kind, inner = variant(arguments)
        if kind == "parenthesized":
            return self.signature({"inputs": [("", each) for each in inner["inputs"]], "output": inner["output"]})
        parts = []
        for kind, each in map(variant, inner["args"]):
            parts.append(self.type(each) if kind == "type" else self.word(each["expr"] if kind == "const" else each))
        for constraint in inner["constraints"]:
            kind, each = variant(constraint["binding"])
            value = f" = {self.type(each['type'])}" if kind == "equality" else f": {self.bounds(each)}"
            parts.append(constraint["name"] + value)
        parts = [part for part in parts if part != "'_"]
        return f"<{', '.join(parts)}>" if parts else ""

    def signature(self, signature: Json) -> str:
        inputs = ["self: " * (name == "self") + self.type(each) for name, each in signature["inputs"]]
        return f"({', '.join(inputs)})" + (f" -> {self.type(signature['output'])}" if signature["output"] else "")

    def type(self, value: Json) -> str:
        kind, inner = variant(value)
        match kind:
            case "primitive" | "generic":
                return self.word(inner)
            case "resolved_path":
                return self.path(inner)
            case "borrowed_ref":
                lifetime = f"{self.word(inner['lifetime'])} " if inner["lifetime"] not in (None, "'_") else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, inner))}{',' * (len(inner) == 1)})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {self.word(inner['len'])}]"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                parts = sorted(self.path(each["trait"]) for each in inner["traits"])
                return "dyn " + " + ".join(parts + ([self.word(inner["lifetime"])] if inner["lifetime"] else []))
            case "function_pointer":
                return f"fn{self.signature(inner['sig'])}"
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}{self.arguments(inner['args'])}"
        raise NotImplementedError(f"a type of the kind {kind}")
