//! Tuples as modules and as trees. Each part is named by its position.

use super::{Module, Parts, Tree, Visitor};

macro_rules! tuples {
    ($(($($index:tt $part:ident),*))*) => {$(
        impl<$($part: Module),*> Module for ($($part,)*) {
            fn visit(&self, visitor: &mut Visitor) {
                $(visitor.field($index, &self.$index);)*
            }
        }

        impl<$($part: Tree),*> Parts for ($($part,)*) {
            fn parts(&mut self) -> Vec<(String, &mut dyn Parts)> {
                vec![$((stringify!($index).into(), &mut self.$index)),*]
            }
        }

        impl<$($part: Tree),*> Tree for ($($part,)*) {
            type Of<T: Tree> = ($($part::Of<T>,)*);

            fn nest<T: Tree>(&self, next: &mut dyn FnMut() -> T) -> Self::Of<T> {
                ($(self.$index.nest(next),)*)
            }
        }
    )*};
}

tuples! {
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H)
}
