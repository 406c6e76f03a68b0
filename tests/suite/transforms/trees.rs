//! Transforms of several tensors, with auxiliary outputs, and whole matrices of derivatives.

use std::cell::Cell;
use std::collections::BTreeMap;

use tapegrad::autograd::{
    WithAux, grad, hessian, hvp, jacobian, jacobian_forward, jvp, value_and_grad, vjp, vmap,
    vmap_axes,
};
use tapegrad::prelude::*;

use crate::support::*;

type Pair = (Tensor, Tensor);

#[track_caller]
fn expect(tensor: &Tensor, shape: &[usize], values: &[f32]) {
    assert_eq!((tensor.shape(), &read(tensor)[..]), (shape, values));
}

#[test]
fn gradients_have_the_structure_of_the_argument() {
    let [a, b, c] = [2.0, 3.0, 5.0].map(|value| vector(&[value], &Device::cpu()));
    let named = BTreeMap::from([("b", b.clone()), ("unused", c.clone())]);
    let product =
        |(a, named, rest): &(Tensor, BTreeMap<&'static str, Tensor>, [Option<Tensor>; 2])| {
            a * named["b"].square() * rest[1].as_ref().unwrap()
        };
    let (value, (by_a, by_name, rest)) =
        value_and_grad(product)(&(a.clone(), named, [None, Some(c)]));
    let found = [&value, &by_a, &by_name["b"], &by_name["unused"], rest[1].as_ref().unwrap()];
    assert_eq!(found.map(|x| read(x)[0]), [90.0, 45.0, 60.0, 0.0, 18.0]);
    assert!(rest[0].is_none());

    // One tensor in two places is two variables.
    let gradients = grad(|t: &[Tensor]| &t[0] * t[1].square())(&[b.clone(), b]);
    assert_eq!([read(&gradients[0]), read(&gradients[1])], [[9.0], [18.0]]);
}

#[test]
fn auxiliary_outputs_pass_through_every_transform_and_nesting() {
    let x = vector(&[1.0, 2.0], &Device::cpu());
    let cubes = |x: &Tensor| WithAux(x.pow(3).sum(..), (x * 10, x.argmax(0)));
    let auxiliaries = [
        grad(cubes)(&x).1,
        value_and_grad(cubes)(&x).1,
        vjp(cubes)(&x).1,
        jvp(cubes)(&x, &x).1,
        hvp(cubes)(&x, &x).1,
        hessian(cubes)(&x).1,
        jacobian(grad(cubes))(&x).1,
        jacobian_forward(cubes)(&x).1,
    ];
    for (scaled, largest) in auxiliaries {
        expect(&scaled, &[2], &[10.0, 20.0]);
        assert_eq!(largest.item::<i64>().unwrap(), 1);
    }
    let WithAux(gradients, (scaled, _)) = vmap_axes(0, [0, 1], |x: &Tensor| {
        let WithAux(gradient, (scaled, largest)) = grad(cubes)(x);
        WithAux(gradient, (scaled, largest.unsqueeze(0)))
    })(&Tensor::stack(&[&x, &(&x * 2)], 0));
    expect(&gradients, &[2, 2], &[3.0, 12.0, 12.0, 48.0]);
    expect(&scaled, &[2, 2], &[10.0, 20.0, 20.0, 40.0]);

    // To an enclosing transform, they are values like any other.
    expect(&grad(|x| grad(cubes)(x).1.0.sum(..))(&x), &[2], &[10.0; 2]);
}

#[test]
fn a_pullback_serves_many_times_and_under_transforms() {
    for device in both() {
        let x = vector(&[1.0, 2.0], &device);
        let ((squares, total, _), pullback) = vjp(|x: &Tensor| (x * x, x.sum(..), x.argmax(0)))(&x);
        expect(&squares, &[2], &[1.0, 4.0]);
        let pull = |u: &Tensor| pullback(&(u.clone(), total.clone(), total.clone()));
        expect(&pull(&x), &[2], &[5.0, 11.0]);
        expect(&vmap(pull)(&Tensor::eye(2, &device)), &[2, 2], &[5.0, 3.0, 3.0, 7.0]);
        expect(&grad(|u| pull(u).sum(..))(&x), &[2], &[2.0, 4.0]);
        let on_a_thread = std::thread::scope(|scope| scope.spawn(|| pull(&x)).join().unwrap());
        expect(&on_a_thread, &[2], &[5.0, 11.0]);

        // The same output twice gets the sum of its gradients.
        let (_, pullback) = vjp(|x: &Tensor| [x.clone(), x.clone()])(&x);
        expect(&pullback(&[x.clone(), &x * 2]), &[2], &[3.0, 6.0]);
    }
}

#[test]
fn jacobians_have_a_block_for_each_output_and_input() {
    for device in both() {
        let matrix = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [3, 2], &device);
        let point = (matrix.clone(), vector(&[7.0, 8.0], &device));
        let runs = Cell::new(0);
        let function = |(m, v): &Pair| {
            runs.set(runs.get() + 1);
            [m.matmul(v), v.square().sum(..)]
        };
        for [product, squares] in [jacobian(function)(&point), jacobian_forward(function)(&point)] {
            let by_matrix =
                [7., 8., 0., 0., 0., 0., 0., 0., 7., 8., 0., 0., 0., 0., 0., 0., 7., 8.];
            expect(&product.0, &[3, 3, 2], &by_matrix);
            expect(&product.1, &[3, 2], &read(&matrix));
            expect(&squares.0, &[3, 2], &[0.0; 6]);
            expect(&squares.1, &[2], &[14.0, 16.0]);
        }
        assert_eq!(runs.get(), 2);
    }
}

#[test]
fn hessians_agree_in_every_order_with_one_worked_on_paper() {
    for device in &both() {
        // That of logsumexp, whose gradient is p, is diag(p) − p pᵀ. So it is of cross-entropy.
        let (x, v) =
            (vector(&[1.0f32, 2.0, 5.0].map(f32::ln), device), vector(&[1.0, 0.0, -1.0], device));
        let expected = [7.0, -2.0, -5.0, -2.0, 12.0, -10.0, -5.0, -10.0, 15.0].map(|x| x / 64.0);
        let loss = |x: &Tensor| tapegrad::nn::cross_entropy(x, &Tensor::full([], 1, device));
        let routes = [
            hessian(loss)(&x),
            jacobian(grad(loss))(&x),
            jacobian(jacobian_forward(loss))(&x),
            jacobian_forward(jacobian_forward(loss))(&x),
            vmap(hessian(loss))(&x.unsqueeze(0)).squeeze(0),
            vmap(|v| hvp(loss)(&x, v))(&Tensor::eye(3, device)),
        ];
        routes.iter().for_each(|found| assert_values(found, &expected, 1e-6));
        assert_values(&hvp(loss)(&x, &v), &[0.1875, 0.125, -0.3125], 1e-6);

        let blocks =
            hessian(|(a, b): &Pair| (a.square() * b).sum(..))(&(v.clone(), vector(&[2.0], device)));
        expect(&blocks.0.0.diagonal(0, 0, 1), &[3], &[4.0; 3]);
        expect(&blocks.0.1, &[3, 1], &[2.0, 0.0, -2.0]);
        expect(&blocks.1.0, &[1, 3], &[2.0, 0.0, -2.0]);
        expect(&blocks.1.1, &[1, 1], &[0.0]);
    }
}

#[test]
fn a_jacobian_sees_one_dropout_mask_and_stays_differentiable() {
    let x = Tensor::ones([32], &Device::cpu());
    let dropped = |x: &Tensor| x.dropout(0.5, &Generator::new(3, x.device()));
    for found in [jacobian(dropped)(&x), jacobian_forward(dropped)(&x)] {
        assert_eq!(read(&found), read(&dropped(&x).diag_embed()));
    }
    let weight = Param::new(vector(&[3.0], x.device()));
    let curvature = hessian(|x: &Tensor| (x * weight.value()).square().sum(..))(&x);
    expect(&curvature.sum(..).backward()[&weight], &[1], &[32.0 * 4.0 * 3.0]);
}

#[test]
fn empty_tensors_have_empty_derivatives() {
    let (none, some) = (Tensor::ones([0, 2], &Device::cpu()), Tensor::ones([3], &Device::cpu()));
    expect(&jacobian(Tensor::exp)(&none), &[0, 2, 0, 2], &[]);
    expect(&jacobian_forward(|x: &Tensor| x.sum(..) + &some)(&none), &[3, 0, 2], &[]);
    expect(&vmap(grad(|x: &Tensor| x.softmax(0).sum(..)))(&none), &[0, 2], &[]);
}

#[test]
fn vmap_takes_and_places_the_batch_where_it_is_told() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let [a, b, shared] =
            [&[2, 5, 3][..], &[3, 5], &[2]].map(|shape| Tensor::randn(shape, &rng));
        let function = |((a, b), shared): &(Pair, Tensor)| (a.matmul(b) + shared, shared * 2);
        let argument = ((a.clone(), b.clone()), shared.clone());
        let (each, same) = vmap_axes([Some(1), None], [Some(-1), None], function)(&argument);
        let by_loop =
            (0..5).map(|i| function(&((a.slice(s![.., i]), b.slice(s![.., i])), shared.clone())).0);
        assert_close(&each, &Tensor::stack(&Vec::from_iter(by_loop), 1), 1e-6, "vmap");
        assert_close(&same, &(&shared * 2), 0.0, "the shared result");
    }
}

#[test]
fn all_orders_of_three_transforms_keep_their_variables_apart() {
    type Function = std::rc::Rc<dyn Fn(&Tensor) -> Tensor>;
    // Each turns f into x ↦ x · d/dy f(x · y) at y = 1, which multiplies xⁿ by n · x.
    let derive = |mode: usize, f: Function| -> Function {
        std::rc::Rc::new(move |x: &Tensor| {
            let (inner, one) = (|y: &Tensor| f(&(x * y)), x.ones_like());
            x * match mode {
                0 => grad(inner)(&one),
                1 => jvp(inner)(&one, &one).1,
                2 => vmap(grad(inner))(&one.expand([3])).mean(0),
                _ => grad(|y: &Tensor| vmap(inner)(&y.expand([2])).mean(0))(&one),
            }
        })
    };
    for modes in 0..64 {
        let square: Function = std::rc::Rc::new(Tensor::square);
        let function = [modes % 4, modes / 4 % 4, modes / 16]
            .into_iter()
            .fold(square, |f, mode| derive(mode, f));
        assert_values(&function(&Tensor::full([], 2.0, &Device::cpu())), &[24.0 * 32.0], 1e-6);
    }
}

#[test]
#[rustfmt::skip]
fn mistakes_name_the_transform_and_the_line() {
    let x = Tensor::ones([2], &Device::cpu());
    let (pair, add) = ((x.clone(), Tensor::ones([3], x.device())), |(a, b): &Pair| a + b.sum(..));
    refuses("only floats have derivatives, not bool", || grad(add)(&(x.clone(), x.gt(0))));
    refuses("must return a float, not i64", || grad(|x: &Tensor| x.argmax(0))(&x));
    refuses("return that tensor in WithAux", || jacobian(|x: &Tensor| x.argmax(0))(&x));
    refuses("must return one element", || hessian(Tensor::exp)(&x));
    refuses("at 1, Tensor(f32 [2] on CPU) is not like", || jvp(add)(&pair, &(x.clone(), x.clone())));
    refuses("upstream gradient does not match", || vjp(Tensor::exp)(&x).1(&pair.1));
    refuses("differ in size: [2, 3]", || vmap(add)(&pair));
    refuses("shape [2] has no axis 1", || vmap_axes(1, 0, Tensor::exp)(&x));
    refuses("cannot have its batch at axis 1", || vmap_axes(0, 1, Tensor::exp)(&x));
    refuses("3 axes were given for 2 parts", || vmap_axes([0, 0, 0], 0, add)(&pair));
    refuses("no input has an axis", || vmap_axes(None::<i32>, 0, add)(&pair));
    refuses("differs between examples", || vmap_axes(0, None::<i32>, Tensor::exp)(&x));
    let [left, right] = ["a", "b"].map(|key| BTreeMap::from([(key, x.clone())]));
    refuses(r#"the tensors ["a"], and the other ["b"]"#, || left.zip_leaves(&right, |a, b| a + b));
}
