//! `#[derive(Module)]`, and the names that it gives.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;

use tapegrad::nn;
use tapegrad::prelude::*;

fn param() -> Param {
    Param::new(Tensor::ones([1], &Device::cpu()))
}

fn names(module: &impl Module) -> String {
    module.named_parameters().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

struct Opaque;

#[derive(Module)]
struct Unit;

#[derive(Module)]
struct Newtype(nn::RmsNorm);

#[derive(Module)]
struct Pair(Param, #[module(skip)] Opaque, Param);

#[derive(Module)]
enum Choice {
    Nothing,
    Wrapped(Newtype),
    Named { left: Param, right: Option<Param> },
}

#[derive(Module)]
struct Tree {
    r#type: Param,
    children: Vec<Tree>,
}

trait Family {
    type Layer;
}

impl Family for Opaque {
    type Layer = Param;
}

#[derive(Module)]
struct Generic<'a, M, F: Family, S, const N: usize>
where
    M: 'a,
{
    borrowed: &'a M,
    layers: [F::Layer; N],
    marker: PhantomData<S>,
    #[module(skip)]
    _state: S,
}

#[test]
fn structs_enums_and_tuples_are_named_by_path() {
    let wrapped = Choice::Wrapped(Newtype(nn::RmsNorm::new(1, &Device::cpu())));
    let choices = [Choice::Nothing, wrapped, Choice::Named { left: param(), right: None }];
    let model = (Unit, Pair(param(), Opaque, param()), choices, 0.5, String::new());
    assert_eq!(names(&model), "1.0 1.2 2.1.weight 2.2.left");
}

#[test]
fn recursive_and_generic_modules_need_only_the_bounds_that_they_use() {
    let tree = Tree { r#type: param(), children: vec![Tree { r#type: param(), children: vec![] }] };
    let model = Generic::<_, Opaque, _, 1> {
        borrowed: &tree,
        layers: [param()],
        marker: PhantomData,
        _state: Opaque,
    };
    assert_eq!(names(&model), "borrowed.type borrowed.children.0.type layers.0");
}

#[test]
fn maps_are_in_a_fixed_order_and_tied_parameters_appear_once() {
    let tied = param();
    let hashed: HashMap<_, _> = ["c", "a", "d", "b"].map(|key| (key, param())).into();
    let boxed: Box<dyn Module> = Box::new(BTreeMap::from([(2, tied.clone()), (1, tied)]));
    assert_eq!(names(&(hashed, boxed)), "0.a 0.b 0.c 0.d 1.1");
}
