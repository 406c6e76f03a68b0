//! The names in Python that a state dict may refer to.

use safetensors::Dtype;

use crate::io::elements::ElementType;
use crate::io::file::shown;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Name {
    OrderedDict,
    /// Rebuilds a tensor in its storage's dtype.
    Tensor,
    /// Rebuilds one in the dtype that its seventh argument gives.
    TensorWithDtype,
    /// Wraps its first argument.
    Parameter,
    /// A dtype, or the class of its storages.
    Element(ElementType),
    /// Makes a value that holds no tensor.
    Plain,
}

/// Each dtype's name in `torch`, and its storage's if it has one.
const ELEMENTS: [(ElementType, &str, Option<&str>); 20] = [
    (ElementType::named(Dtype::BOOL), "bool", Some("BoolStorage")),
    (ElementType::named(Dtype::U8), "uint8", Some("ByteStorage")),
    (ElementType::named(Dtype::I8), "int8", Some("CharStorage")),
    (ElementType::named(Dtype::I16), "int16", Some("ShortStorage")),
    (ElementType::named(Dtype::I32), "int32", Some("IntStorage")),
    (ElementType::named(Dtype::I64), "int64", Some("LongStorage")),
    (ElementType::named(Dtype::F16), "float16", Some("HalfStorage")),
    (ElementType::named(Dtype::BF16), "bfloat16", Some("BFloat16Storage")),
    (ElementType::named(Dtype::F32), "float32", Some("FloatStorage")),
    (ElementType::named(Dtype::F64), "float64", Some("DoubleStorage")),
    (ElementType::C64, "complex64", Some("ComplexFloatStorage")),
    (ElementType::C128, "complex128", Some("ComplexDoubleStorage")),
    (ElementType::named(Dtype::U16), "uint16", None),
    (ElementType::named(Dtype::U32), "uint32", None),
    (ElementType::named(Dtype::U64), "uint64", None),
    (ElementType::named(Dtype::F8_E4M3), "float8_e4m3fn", None),
    (ElementType::named(Dtype::F8_E5M2), "float8_e5m2", None),
    (ElementType::named(Dtype::F8_E4M3FNUZ), "float8_e4m3fnuz", None),
    (ElementType::named(Dtype::F8_E5M2FNUZ), "float8_e5m2fnuz", None),
    (ElementType::named(Dtype::F8_E8M0), "float8_e8m0fnu", None),
];

impl Name {
    pub fn of(module: &str, name: &str) -> Result<Self, String> {
        let element =
            ELEMENTS.iter().find(|(_, dtype, storage)| *dtype == name || *storage == Some(name));
        Ok(match (module, name, element) {
            ("torch" | "torch.cuda", _, Some(&(element, ..))) => Self::Element(element),
            ("torch.storage", "UntypedStorage", _) => Self::Element(ElementType::named(Dtype::U8)),
            ("collections", "OrderedDict", _) => Self::OrderedDict,
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2", _) => Self::Tensor,
            ("torch._utils", "_rebuild_tensor_v3", _) => Self::TensorWithDtype,
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state", _)
            | ("torch.nn.parameter", "Parameter", _) => Self::Parameter,
            ("torch", "Size" | "device", _)
            | ("collections", "Counter", _)
            | ("_codecs", "encode", _)
            | ("builtins" | "__builtin__", "set" | "frozenset" | "bytes" | "bytearray", _) => {
                Self::Plain
            }
            _ => {
                return Err(format!(
                    "its pickle refers to {}, but only dense tensors and plain containers are read, and \
                     nothing is run; save the model's state_dict() alone",
                    shown(&format!("{module}.{name}").into())
                ));
            }
        })
    }
}
