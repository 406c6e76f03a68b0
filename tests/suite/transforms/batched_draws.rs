//! Random draws inside `vmap`.

use tapegrad::autograd::{
    CustomOp, Randomness, grad, jacobian_forward, jvp, vmap, vmap_axes, with_randomness,
};
use tapegrad::prelude::*;

use crate::support::*;

type Function<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// How many of the examples along the first axis differ.
fn distinct(batch: &Tensor) -> usize {
    let rows = Vec::from_iter(batch.unbind(0).iter().map(doubles));
    (0..rows.len()).filter(|&row| !rows[..row].contains(&rows[row])).count()
}

#[test]
fn what_derives_from_an_example_draws_for_that_example() {
    let blank = CustomOp::new("blank", |x: &Tensor| Tensor::ones(x.shape(), x.device()));
    let derivations: [Function; 9] = [
        &|x| x.full_like(0.5),
        &|x| x.zeros_like(),
        &|x| (x.ones_like() * 2).softmax(0).detach(),
        &|x| blank.apply(&x.ones_like()),
        &|x| grad(|x: &Tensor| x.sum(..))(x),
        &|x| grad(|x: &Tensor| x.floor().sum(..))(x),
        &|x| grad(|(x, _): &(Tensor, Tensor)| x.sum(..))(&(x.clone(), x.clone())).1,
        &|x| jvp(|x: &Tensor| x + 1)(x, &Tensor::ones([64], x.device())).1,
        &|x| vmap(|x: &Tensor| x.ones_like())(x),
    ];
    for device in both() {
        let (rng, batch) = (&Generator::new(0, &device), Tensor::zeros([3, 64], &device));
        assert_eq!(distinct(&vmap(|x: &Tensor| x.full_like(0.5).bernoulli(rng))(&batch)), 3);
        for (place, derive) in derivations.iter().enumerate() {
            let draw = vmap(|x: &Tensor| derive(x).rand_like(rng));
            assert_eq!(distinct(&draw(&batch)), 3, "derivation {place}");
            let nested = vmap(&draw)(&Tensor::stack(&[&batch, &batch], 0));
            assert_eq!(distinct(&nested.flatten(0, 1)), 6, "derivation {place}");
        }
    }
}

#[test]
fn a_constant_like_an_example_is_still_one_value() {
    for device in both() {
        let batch = Tensor::zeros([3, 2], &device);
        let shared = vmap_axes(0, None::<isize>, |x: &Tensor| {
            assert_eq!(read(&(x.ones_like() + 1)), [2.0, 2.0]);
            CustomOp::new("more", |x: &Tensor| x + 1).apply(&x.full_like(6))
        });
        assert_eq!(read(&shared(&batch).exp().log().round()), [7.0, 7.0]);
    }
}

#[test]
fn the_user_chooses_the_same_or_different_draws() {
    for device in both() {
        let (rng, batch) = (Generator::new(0, &device), Tensor::ones([2, 3, 64], &device));
        let own = rng.clone();
        let noisy = CustomOp::new("noisy", move |x: &Tensor| x + Tensor::rand(x.shape(), &own));
        let own = rng.clone();
        let coins = CustomOp::new("coins", move |chances: &Tensor| chances.bernoulli(&own));
        let even = Tensor::full([64], 0.5, &device);
        let draws: [(Function, usize); 5] = [
            (&|x| coins.apply(&x.full_like(0.5)), 6),
            (&|_| coins.apply(&even), 1),
            (&|x| x.dropout(0.5, &rng), 6),
            (&|_| Tensor::randn([64], &rng), 1),
            (&|x| noisy.apply(x), 1),
        ];
        for (draw, by_default) in draws {
            for (randomness, due) in
                [(Randomness::Auto, by_default), (Randomness::Same, 1), (Randomness::Different, 6)]
            {
                let around = with_randomness(randomness, || vmap(vmap(draw))(&batch));
                let inside =
                    vmap(vmap(|x: &Tensor| with_randomness(randomness, || draw(x))))(&batch);
                assert_eq!([around, inside].map(|all| distinct(&all.flatten(0, 1))), [due; 2]);
            }
        }
        // A Jacobian is that of one draw.
        let scaled = |x: &Tensor| x.sum(..) * Tensor::rand([], &rng);
        let point = Tensor::ones([4], &device);
        assert_eq!(
            distinct(&with_randomness(Randomness::Different, || jacobian_forward(scaled)(&point))),
            1
        );
    }
}

#[test]
fn a_shared_input_gets_the_gradient_of_each_examples_draw() {
    for device in both() {
        let rng = Generator::new(0, &device);
        let masked = CustomOp::new("masked", move |x: &Tensor| x.dropout(0.5, &rng))
            .backward(|x, y, grad| grad * y / x);
        let weight = Tensor::ones([64], &device).requires_grad();
        let all = vmap(|x: &Tensor| masked.apply(&(x.zeros_like() + &weight)))(&Tensor::ones(
            [3, 64],
            &device,
        ));
        assert_eq!(distinct(&all), 3);
        assert_eq!(read(&all.sum(..).backward()[&weight]), read(&all.sum(0)));
    }
}
