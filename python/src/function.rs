//! Declaring a function once, for its binding, its signature, its docstring and its stub.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub struct Function {
    pub name: &'static str,
    pub doc: &'static str,
    pub parameters: &'static [Parameter],
    pub returns: fn() -> String,
    /// `view` if PyTorch's result would share the first argument's memory, or else the name of a
    /// named tuple.
    pub form: Option<&'static str>,
    pub call: fn(&mut crate::argument::Arguments) -> PyResult<Py<PyAny>>,
}

pub struct Parameter {
    pub name: &'static str,
    pub annotation: fn() -> String,
    /// In Python.
    pub default: Option<&'static str>,
    pub is_keyword_only: bool,
}

/// Defines a table of functions:
///
/// ```text
/// functions! { TABLE:
///     /// The docstring.
///     fn flip(input: Tensor, dim: isize = -1; keyword_only: bool = False) -> Tensor as view { input.flip(dim) }
/// }
/// ```
///
/// Defaults are Python. Each type gives its conversion and its annotation. A body runs without the GIL, and may
/// use `?`. See [`Function::form`] for what follows `as`.
macro_rules! functions {
    ($table:ident: $(
        $(#[doc = $doc:expr])*
        fn $name:ident(
            $($positional:ident: $type:ty $(= $default:expr)?),* $(,)?
            $(; $($keyword:ident: $keyword_type:ty $(= $keyword_default:expr)?),+ $(,)?)?
        ) -> $returns:ty $(as $form:ident)? $body:block
    )*) => {
        pub const $table: &[$crate::function::Function] = &[$($crate::function::Function {
            name: stringify!($name),
            doc: concat!($($doc, "\n"),*),
            parameters: &[
                $(parameter!(false, $positional, $type $(, $default)?),)*
                $($(parameter!(true, $keyword, $keyword_type $(, $keyword_default)?),)+)?
            ],
            returns: <$returns as $crate::output::Output>::annotation,
            form: text_of!($($form)?),
            call: |arguments| {
                $(let $positional: $type = arguments.take()?;)*
                $($(let $keyword: $keyword_type = arguments.take()?;)+)?
                $crate::call::run(arguments.py(), Box::new(move || {
                    Ok(<$returns as $crate::output::Output>::into_value($body))
                }))
            },
        }),*];
    };
}

macro_rules! parameter {
    ($is_keyword_only:literal, $name:ident, $type:ty $(, $default:expr)?) => {
        $crate::function::Parameter {
            name: stringify!($name),
            annotation: <$type as $crate::argument::Argument>::annotation,
            default: text_of!($($default)?),
            is_keyword_only: $is_keyword_only,
        }
    };
}

macro_rules! text_of {
    () => {
        None
    };
    ($text:expr) => {
        Some(stringify!($text))
    };
}

/// A function as Python sees it. It takes all its arguments, by position.
#[pyclass(frozen, module = "tapegrad._core")]
pub struct Binding(pub &'static Function);

#[pymethods]
impl Binding {
    #[getter]
    fn name(&self) -> &str {
        self.0.name
    }

    #[getter]
    fn doc(&self) -> &str {
        self.0.doc
    }

    /// Each one's name, annotation and default, and whether it is keyword-only.
    #[getter]
    fn parameters(&self) -> Vec<(&str, String, Option<&str>, bool)> {
        let parameters = self.0.parameters.iter();
        parameters
            .map(|own| (own.name, (own.annotation)(), own.default, own.is_keyword_only))
            .collect()
    }

    #[getter]
    fn returns(&self) -> String {
        (self.0.returns)()
    }

    #[getter]
    fn form(&self) -> Option<&str> {
        self.0.form
    }

    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<PyTuple>) -> PyResult<Py<PyAny>> {
        (self.0.call)(&mut crate::argument::Arguments::new(self.0, arguments))
    }
}
