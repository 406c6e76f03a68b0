//! From Python's objects to the arguments of a function.

use std::path::PathBuf;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyList, PyTuple};
use tapegrad::Tensor;

use crate::failure::{Result, value_error};
use crate::function::Function;
use crate::handle::Handle;

pub trait Argument: Sized + Send {
    /// In the names of `tapegrad._types`. One that starts with `*` takes all further positional
    /// arguments.
    fn annotation() -> String;

    /// A `TypeError` need not have a message, since [`Arguments::take`] writes one.
    fn convert(object: &Bound<PyAny>) -> PyResult<Self>;
}

pub fn mismatch() -> PyErr {
    PyTypeError::new_err(())
}

pub struct Arguments<'a, 'py> {
    function: &'static Function,
    objects: &'a Bound<'py, PyTuple>,
    taken: usize,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn new(function: &'static Function, objects: &'a Bound<'py, PyTuple>) -> Self {
        Self { function, objects, taken: 0 }
    }

    pub fn py(&self) -> Python<'py> {
        self.objects.py()
    }

    pub fn take<T: Argument>(&mut self) -> PyResult<T> {
        let object = self.objects.get_borrowed_item(self.taken)?;
        self.taken += 1;
        T::convert(&object).map_err(|error| self.explain(error, &object))
    }

    fn explain(&self, error: PyErr, object: &Bound<PyAny>) -> PyErr {
        let (py, parameter) = (self.py(), &self.function.parameters[self.taken - 1]);
        let place = format!("{}(): argument '{}'", self.function.name, parameter.name);
        if error.is_instance_of::<PyOverflowError>(py) {
            PyValueError::new_err(format!("{place} cannot be {object}"))
        } else if error.is_instance_of::<PyTypeError>(py) {
            crate::failure::exception(py, "wrong_type", (place, (parameter.annotation)(), object))
        } else {
            error
        }
    }
}

/// Implements [`Argument`] from an annotation and an expression.
macro_rules! arguments {
    ($($type:ty: $annotation:literal, |$object:ident| $convert:expr;)*) => {$(
        impl $crate::argument::Argument for $type {
            fn annotation() -> String {
                $annotation.into()
            }

            fn convert($object: &pyo3::Bound<pyo3::PyAny>) -> pyo3::PyResult<Self> {
                $convert
            }
        }
    )*};
}
pub(crate) use arguments;

arguments! {
    (): "None", |_object| Ok(());
    bool: "bool", |object| object.extract().or_else(|_| object.extract::<i64>().map(|x| x != 0));
    i32: "int", |object| object.extract();
    i64: "int", |object| object.extract();
    isize: "int", |object| object.extract();
    u32: "int", |object| object.extract();
    u64: "int", |object| object.extract();
    usize: "int", |object| object.extract();
    // A number would have no gradient.
    f64: "float", |object| match Handle::of(object)? {
        Some(handle) if handle.get().tensor(object.py()).is_tracked() => Err(mismatch()),
        _ => object.extract(),
    };
    String: "str", |object| object.extract();
    PathBuf: "Path", |object| object.extract();
    Bytes: "bytes", |object| Ok(Bytes(object.cast::<PyBytes>()?.as_bytes().into()));
    Ints: "Ints", |object| one_or_many(object).map(Ints);
    Sizes: "Ints", |object| one_or_many(object).map(Sizes);
    // PyTorch would read the bool of `x.std(False)` as `unbiased`, and not as axis 0.
    Dims: "Ints | None", |object| match object.is_instance_of::<PyBool>() {
        true => Err(mismatch()),
        false => Ok(Dims(Option::<Ints>::convert(object)?.map(|dims| dims.0))),
    };
    Spread<Ints>: "*Ints", |object| spread(object).map(|all| Spread(Ints(all)));
    Spread<Sizes>: "*Ints", |object| spread(object).map(|all| Spread(Sizes(all)));
}

pub struct Bytes(pub Vec<u8>);

/// One integer, or several.
pub struct Ints(pub Vec<isize>);

/// [`Ints`] that are not negative.
pub struct Sizes(pub Vec<usize>);

impl Sizes {
    /// One for each of `axes`, of which a single size stands for all.
    pub fn per_axis(&self, axes: usize) -> Vec<usize> {
        if let [size] = self.0[..] { vec![size; axes] } else { self.0.clone() }
    }
}

/// Some axes, or all for `None`.
pub struct Dims(pub Option<Vec<isize>>);

impl Dims {
    pub fn of(&self, tensor: &Tensor) -> Vec<isize> {
        self.0.clone().unwrap_or_else(|| (0..tensor.ndim() as isize).collect())
    }
}

/// Integers that are written out or in one sequence, as in `x.view(2, 3)` and `x.view((2, 3))`.
pub struct Spread<T>(pub T);

pub fn is_sequence(object: &Bound<PyAny>) -> bool {
    object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>()
}

/// Also of a range, or of a vector from NumPy.
fn one_or_many<T: Argument>(object: &Bound<PyAny>) -> PyResult<Vec<T>> {
    if is_sequence(object) {
        return Vec::convert(object);
    }
    match T::convert(object) {
        Err(error) if error.is_instance_of::<PyTypeError>(object.py()) => items(object),
        one => Ok(vec![one?]),
    }
}

fn spread<T: Argument>(object: &Bound<PyAny>) -> PyResult<Vec<T>> {
    if object.len()? == 1 { one_or_many(&object.get_item(0)?) } else { items(object) }
}

fn items<T: Argument>(object: &Bound<PyAny>) -> PyResult<Vec<T>> {
    object.try_iter()?.map(|item| T::convert(&item?)).collect()
}

impl<T: Argument> Argument for Option<T> {
    fn annotation() -> String {
        format!("{} | None", T::annotation())
    }

    fn convert(object: &Bound<PyAny>) -> PyResult<Self> {
        if object.is_none() { Ok(None) } else { T::convert(object).map(Some) }
    }
}

impl<T: Argument> Argument for Vec<T> {
    fn annotation() -> String {
        format!("Sequence[{}]", T::annotation())
    }

    fn convert(object: &Bound<PyAny>) -> PyResult<Self> {
        if is_sequence(object) { items(object) } else { Err(mismatch()) }
    }
}

macro_rules! tuples {
    ($($len:literal: $($place:literal $item:ident),+;)*) => {$(
        impl<$($item: Argument),+> Argument for ($($item,)+) {
            fn annotation() -> String {
                format!("tuple[{}]", [$($item::annotation()),+].join(", "))
            }

            fn convert(object: &Bound<PyAny>) -> PyResult<Self> {
                if !is_sequence(object) || object.len()? != $len {
                    return Err(mismatch());
                }
                Ok(($($item::convert(&object.get_item($place)?)?,)+))
            }
        }
    )*};
}

tuples! {
    2: 0 A, 1 B;
    3: 0 A, 1 B, 2 C;
}

/// The option that `given` names.
pub fn choose<T: Clone>(parameter: &str, given: &str, options: &[(&str, T)]) -> Result<T> {
    let found = options.iter().find(|(name, _)| *name == given).map(|(_, option)| option.clone());
    found.ok_or_else(|| {
        let names = Vec::from_iter(options.iter().map(|(name, _)| format!("'{name}'")));
        value_error(format!("{parameter} must be one of {}, not '{given}'", names.join(", ")))
    })
}

/// Calls a builder's method if there is an argument for it.
pub trait Configure: Sized {
    fn given<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<B> Configure for B {}
