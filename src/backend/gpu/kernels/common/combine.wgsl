// Part of every kernel that is generic in its register type, whose name replaces DTYPE.

alias Value = register_DTYPE;

const SUM = 0u;
const PRODUCT = 1u;
const MAX = 2u;
const MIN = 3u;

fn combine(reducer: u32, a: Value, b: Value) -> Value {
    switch reducer {
        case SUM { return add_DTYPE(a, b); }
        case PRODUCT { return mul_DTYPE(a, b); }
        case MAX { return maximum_DTYPE(a, b); }
        default { return minimum_DTYPE(a, b); }
    }
}

fn is_less(a: Value, b: Value) -> bool {
    return lt_DTYPE(a, b) == 1;
}
