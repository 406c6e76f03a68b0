//! Triangular solves. An upper triangle is a lower one with both axes reversed.

use super::common::{MAX_WIDTH, Params, matrix_shape, register_width, source, threads_for};
use crate::backend::gpu::kernels::common::Call;
use crate::backend::gpu::runtime::Encoder;
use crate::backend::gpu::shader::{Shader, Source, THREADS};
use crate::ir::{Layout, Triangle};

/// With no more right-hand sides than this, a thread for each would leave most of a workgroup idle.
const FEW_COLUMNS: usize = 2;
/// Up to this many right-hand sides in the whole batch, a workgroup for each is quicker than the
/// dispatches of smaller blocks.
const FEW_IN_ALL: usize = 1024;
const THREADS_BY_COLUMNS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Route {
    /// A workgroup for each right-hand side, and a thread for each row.
    ByRows,
    /// A thread for each right-hand side, with this many registers.
    ByColumns { width: usize },
}

pub fn route(right: &Layout) -> Option<Route> {
    let [rows, columns] = matrix_shape(right);
    let are_few = columns <= FEW_COLUMNS || rows > MAX_WIDTH && right.count() / rows <= FEW_IN_ALL;
    match are_few {
        true => (rows <= THREADS).then_some(Route::ByRows),
        false => (rows <= MAX_WIDTH).then(|| Route::ByColumns { width: register_width(rows) }),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Solve {
    triangle: Triangle,
    route: Route,
    threads: usize,
}

impl Shader for Solve {
    const NAME: &str = "solve_triangular";
    type Params = Params;

    /// Its loops end with the rows, and every address is tested against the rows and the columns.
    fn is_unchecked(&self) -> bool {
        true
    }

    fn source(&self) -> Source {
        let source = source(self.threads)
            .flag("IS_UPPER", self.triangle.is_upper)
            .flag("IS_UNIT", self.triangle.is_unit)
            .include(include_str!("triangular.wgsl"));
        match self.route {
            Route::ByRows => source.include(include_str!("triangular_by_rows.wgsl")),
            Route::ByColumns { width } => {
                source.constant("WIDTH", width).include(include_str!("triangular_by_columns.wgsl"))
            }
        }
    }
}

pub fn encode(encoder: &mut Encoder, triangle: Triangle, call: Call) {
    let [(a_buffer, a), (b_buffer, b)] = [0, 1].map(|side| call.inputs[side].view());
    let (route, [rows, columns]) = (route(b).expect("`support` has seen it"), matrix_shape(b));
    let (threads, parts) = match route {
        Route::ByRows => (threads_for(rows), columns),
        Route::ByColumns { .. } => {
            // A large triangle needs threads to load it, whatever the columns.
            let threads = threads_for(columns.max(2 * rows)).min(THREADS_BY_COLUMNS);
            (threads, columns.div_ceil(threads))
        }
    };
    let down = a.shape.len() - 2;
    let params = match triangle.is_upper {
        true => Params::new([&a.flip(down).flip(down + 1), &b.flip(down)], parts),
        false => Params::new([a, b], parts),
    };
    let shader = Solve { triangle, route, threads };
    encoder.dispatch(shader, &[a_buffer, b_buffer], call.outputs, &params, params.workgroups());
}
