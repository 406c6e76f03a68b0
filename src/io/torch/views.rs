//! Finding the tensors in a pickle, and naming them by their paths.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::names::Name;
use super::pickle::{Id, Object, Pickle};
use crate::io::elements::ElementType;
use crate::io::listing::Stored;

const MAX_TENSORS: usize = 1 << 17;
const MAX_AXES: usize = 32;
const MAX_DEPTH: usize = 32;
const MAX_NAME_BYTES: usize = 1024;
/// A container that is reached along several paths counts each time.
const MAX_VISITS: usize = 1 << 22;
/// For a file that holds one tensor, and no container.
const LONE_NAME: &str = "tensor";

pub(super) struct View<'a> {
    pub name: String,
    /// The key of its storage, from whose first byte `stored` counts.
    pub storage: &'a str,
    pub stored: Stored,
}

/// Keys and positions are joined by dots. Values that are not tensors are left out.
pub(super) fn views(pickle: &Pickle) -> Result<Vec<View<'_>>, String> {
    let mut walk = Walk { pickle, path: String::new(), found: Vec::new(), visits: 0 };
    walk.visit(pickle.root, 0).map(|()| walk.found)
}

/// The bytes of an element of each storage, by its key.
pub(super) fn element_sizes(pickle: &Pickle) -> BTreeMap<&str, usize> {
    let storages = (0..pickle.objects.len()).filter_map(|id| storage(pickle, id));
    storages.map(|(key, element)| (key, element.size())).collect()
}

struct Walk<'a> {
    pickle: &'a Pickle,
    path: String,
    found: Vec<View<'a>>,
    visits: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, id: Id, depth: usize) -> Result<(), String> {
        self.visits += 1;
        for (count, limit, what) in [
            (depth, MAX_DEPTH, "nested containers"),
            (self.visits, MAX_VISITS, "items"),
            (self.found.len(), MAX_TENSORS, "tensors"),
            (self.path.len(), MAX_NAME_BYTES, "bytes in a name"),
        ] {
            if count > limit {
                return Err(format!("it is over the limit of {limit} {what}"));
            }
        }
        let pickle = self.pickle;
        match &pickle.objects[id] {
            Object::Sequence(items) => (0..)
                .zip(items)
                .try_for_each(|(at, &item)| self.enter(&Object::Integer(at), item, depth)),
            Object::Dict(items) => (items.as_chunks().0.iter())
                .try_for_each(|&[key, value]| self.enter(&pickle.objects[key], value, depth)),
            &Object::Call(Name::Parameter, arguments) => {
                let wrapped = pickle.sequence(arguments).and_then(<[_]>::first);
                self.visit(*wrapped.ok_or_else(|| self.unreadable())?, depth + 1)
            }
            &Object::Call(kind @ (Name::Tensor | Name::TensorWithDtype), arguments) => {
                self.found.push(self.view(kind, arguments).ok_or_else(|| self.unreadable())?);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn enter(&mut self, key: &Object, value: Id, depth: usize) -> Result<(), String> {
        let (len, dot) = (self.path.len(), if self.path.is_empty() { "" } else { "." });
        _ = match key {
            Object::Text(text) => write!(self.path, "{dot}{text}"),
            Object::Integer(number) => write!(self.path, "{dot}{number}"),
            _ => write!(self.path, "{dot}?"),
        };
        self.visit(value, depth + 1).map(|()| self.path.truncate(len))
    }

    fn view(&self, kind: Name, arguments: Id) -> Option<View<'a>> {
        let pickle = self.pickle;
        let &[reference, offset, shape, strides, ref rest @ ..] = pickle.sequence(arguments)?
        else {
            return None;
        };
        let (storage, mut element) = storage(pickle, reference)?;
        // After `requires_grad` and the hooks.
        let mut rest = rest.iter().skip(2).map(|&id| &pickle.objects[id]);
        if kind == Name::TensorWithDtype {
            let &Object::Global(Name::Element(own)) = rest.next()? else { return None };
            element = own;
        }
        // Flags, of which each changes the values: a conjugated or negated view.
        if matches!(rest.next(), Some(Object::Dict(flags)) if !flags.is_empty()) {
            return None;
        }
        let sizes = |id| -> Option<Vec<_>> {
            let items = pickle.sequence(id).filter(|items| items.len() <= MAX_AXES)?;
            items.iter().map(|&item| pickle.size(item)).collect()
        };
        let (shape, strides) =
            sizes(shape).zip(sizes(strides)).filter(|(a, b)| a.len() == b.len())?;
        let start = pickle.size(offset)?.checked_mul(element.size())?;
        let stored = Stored::row_major(element, shape, start as u64).strided(strides);
        Some(View { name: self.name().into(), storage, stored })
    }

    fn name(&self) -> &str {
        if self.path.is_empty() { LONE_NAME } else { &self.path }
    }

    fn unreadable(&self) -> String {
        format!(
            "tensor {:?} is damaged, has over {MAX_AXES} axes, or is a conjugated or negated view",
            self.name()
        )
    }
}

/// From `("storage", class, key, device, count)`, after which the oldest files may make it part of another.
fn storage(pickle: &Pickle, id: Id) -> Option<(&str, ElementType)> {
    let Object::Persistent(fields) = pickle.objects[id] else { return None };
    let &[_, class, key, _, _, ref part @ ..] = pickle.sequence(fields)? else { return None };
    let Object::Global(Name::Element(element)) = pickle.objects[class] else { return None };
    let is_whole = part.first().is_none_or(|&part| pickle.sequence(part).is_none());
    let key = pickle.text(key).filter(|key| is_whole && key.len() <= MAX_NAME_BYTES)?;
    Some((key, element))
}
