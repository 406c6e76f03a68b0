//! The table in a browser, where `web/tests` runs it one row and one check at a time.

use std::cell::RefCell;

use tapegrad::Tensor;

use super::statistics_rows::all_of;
use super::{Row, boxed, derivatives, table, values};
use crate::support::wait;

/// Those that catch no panic, and need no `gradcheck`.
pub const CHECKS: &[(&str, fn())] = &[
    ("values and gradients", values::values_dtypes_and_gradients_are_pytorchs),
    ("extremes", values::nan_infinity_and_extremes_come_out_as_in_pytorch),
    ("halves", values::halves_stay_halves_and_are_within_their_rounding_of_f64),
    ("jvp and vjp", derivatives::jvp_and_vjp_meet_the_dot_product_identity),
];

thread_local! {
    /// The name of the row to check.
    pub static ROW: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// All but `to_device`, which a browser refuses from a GPU.
pub fn row_names() -> Vec<String> {
    table().iter().map(|row| row.name.to_owned()).filter(|name| name != "to_device").collect()
}

/// [`ROW`], with the `_async` twin of an op that waits.
pub(super) fn chosen_rows() -> Vec<Row> {
    let name = ROW.with_borrow(Clone::clone).expect("a row was chosen");
    let mut row = table().into_iter().find(|row| row.name == name).expect("it has such a row");
    match row.op_name() {
        "nonzero" => row.op = boxed(|[a]| wait(a.nonzero_async()).unwrap()),
        "masked_select" => row.op = boxed(|[a, b]| wait(a.masked_select_async(b)).unwrap()),
        "unique" => row.op = boxed(|[a]| all_of(wait(a.detach().unique_async()).unwrap())),
        "unique_consecutive" => {
            row.op = boxed(|[a]| all_of(wait(a.unique_consecutive_async()).unwrap()))
        }
        "unique_dim" => row.op = boxed(|[a]| all_of(wait(a.unique_dim_async(1)).unwrap())),
        // A `usize` has 32 bits here, so the rest of 2⁴⁰ is a factor.
        "from_indices" => {
            row.op = boxed(|[a]| {
                let indices = |list: [usize; 3]| Tensor::from_indices(&list, a.device());
                indices([3, 0, 1 << 31]) * indices([1, 1, 1 << 9])
            })
        }
        _ => {}
    }
    vec![row]
}
