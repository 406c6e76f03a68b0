//! Linear systems whose matrix is known only as a function. Under `vmap`, all examples go on until each is solved.

use super::unit::Unit;
use super::{failure, read_largest};
use crate::linalg::pinv_with;
use crate::tensor::Site;
use crate::{DType, Result, Tensor};

/// When to stop solving a linear system: that of [`conjugate_gradient`](super::conjugate_gradient), or the one
/// behind an implicit derivative.
#[derive(Clone, Copy, Debug, Default)]
pub struct KrylovOptions {
    rtol: Option<f64>,
    max_iter: Option<usize>,
}

impl KrylovOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the norm of the residual, over that of the right-hand side, that is small enough: by default 1e-6 for
    /// f32 and 1e-12 for f64.
    #[must_use]
    #[track_caller]
    pub fn rtol(self, rtol: f64) -> Self {
        check_value!(
            rtol > 0.0 && rtol.is_finite(),
            "rtol must be finite and positive, but is {rtol}"
        );
        Self { rtol: Some(rtol), ..self }
    }

    /// Sets the calls of the function after which the result is a fault: by default ten for each unknown, but from
    /// 100 to 10,000.
    #[must_use]
    pub fn max_iter(self, max_iter: usize) -> Self {
        Self { max_iter: Some(max_iter), ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    /// For a symmetric, positive definite operator.
    ConjugateGradient,
    Gmres,
}

impl Method {
    /// The x for which `operator` gives `b`. Both are real vectors.
    pub fn solve(
        self,
        site: Site,
        operator: impl Fn(&Tensor) -> Tensor,
        b: &Tensor,
        options: KrylovOptions,
    ) -> Tensor {
        let (unit, epsilon) =
            (Unit::of(std::slice::from_ref(b)), b.dtype().epsilon_and_largest().0);
        let system = System {
            site,
            operator: &operator,
            b: unit.remove(b),
            rtol: options.rtol.unwrap_or(if b.dtype() == DType::F64 { 1e-12 } else { 1e-6 }),
            max_iter: options.max_iter.unwrap_or(b.numel().saturating_mul(10).clamp(100, 10_000)),
        };
        let solution = match self {
            Self::ConjugateGradient => system.conjugate_gradient(),
            Self::Gmres => system.gmres(),
        };
        // Both methods only estimate their residual, and the true one cannot fall below its own rounding.
        let verified = solution.and_then(|x| {
            let residual = read_largest(site, &(operator(&x) - &system.b).norm(2.0, 0))?;
            let reason = || format!("its linear system is singular or too ill-conditioned: the relative residual is {residual:.1e}");
            if residual <= epsilon.cbrt().max(2.0 * system.rtol) { Ok(x) } else { Err(failure(site, reason())) }
        });
        verified.map_or_else(|fault| b.spoiled_by(fault), |x| unit.restore(&x))
    }
}

struct System<'a> {
    site: Site,
    operator: &'a dyn Fn(&Tensor) -> Tensor,
    b: Tensor,
    rtol: f64,
    max_iter: usize,
}

impl System<'_> {
    fn conjugate_gradient(&self) -> Result<Tensor> {
        /// Iterations between two waits for the device.
        const RUN: usize = 8;
        let dot = |a: &Tensor, b: &Tensor| (a * b).sum(0);
        let (mut x, mut residual, mut direction) =
            (self.b.zeros_like(), self.b.clone(), self.b.clone());
        let (mut square, mut done) = (dot(&residual, &residual), 0);
        let mut is_indefinite = square.lt(0);
        loop {
            let size = read_largest(self.site, &square)?.sqrt();
            if read_largest(self.site, &is_indefinite)? > 0.0 {
                return Err(failure(self.site, "the operator is not positive definite".into()));
            } else if self.is_solved(
                size,
                done,
                "the operator may be ill-conditioned, or not symmetric",
            )? {
                return Ok(x);
            }
            for _ in 0..RUN.min(self.max_iter - done) {
                let (image, is_solved) =
                    ((self.operator)(&direction), square.le(self.rtol * self.rtol));
                let curvature = dot(&direction, &image);
                is_indefinite |= curvature.le(0) & !&is_solved;
                let step = square.div_unless(&curvature, &is_solved);
                x += &direction * &step;
                residual -= image * step;
                let before = std::mem::replace(&mut square, dot(&residual, &residual));
                direction = direction * square.div_unless(&before, &is_solved) + &residual;
                done += 1;
            }
        }
    }

    /// It restarts, after longer cycles whenever one gains little.
    fn gmres(&self) -> Result<Tensor> {
        const CYCLES: [usize; 2] = [16, 512];
        const AMPLE_GAIN: f64 = 100.0;
        let (mut x, mut cycle, mut done) = (self.b.zeros_like(), CYCLES[0], 0);
        let mut size = read_largest(self.site, &self.b.norm(2.0, 0))?;
        while !self.is_solved(size, done, "the Jacobian at the solution may be singular")? {
            let residual = if done == 0 { self.b.clone() } else { &self.b - (self.operator)(&x) };
            let steps = cycle.min(self.b.numel()).min(self.max_iter - done);
            let (correction, left) = self.gmres_cycle(&residual, steps);
            let before = std::mem::replace(&mut size, read_largest(self.site, &left)?);
            if size * AMPLE_GAIN > before {
                cycle = (2 * cycle).min(CYCLES[1]);
            }
            (x, done) = (x + correction, done + steps);
        }
        Ok(x)
    }

    /// The best correction that `steps` calls can find, and the norm of the residual that it leaves.
    fn gmres_cycle(&self, residual: &Tensor, steps: usize) -> (Tensor, Tensor) {
        let (size, epsilon) = (residual.norm(2.0, 0), residual.dtype().epsilon_and_largest().0);
        let (mut basis, mut columns) = ((residual / size.as_unit()).unsqueeze(0), Vec::new());
        for step in 0..steps {
            let mut image = (self.operator)(&basis.select(0, step));
            let mut column = image.zeros_of(&[step + 1]);
            // Gram and Schmidt's method, twice, leaves it orthogonal to working precision.
            for _ in 0..2 {
                let overlaps = basis.matmul(&image);
                image -= overlaps.matmul(&basis);
                column += overlaps;
            }
            // Once the basis holds the solution, what is left is rounding, and zeros follow.
            let length = image.norm_keepdim(2.0, 0);
            let is_new = length.gt(column.norm(2.0, 0) * epsilon);
            basis =
                Tensor::cat(&[basis, is_new.where_(image / length.as_unit(), 0).unsqueeze(0)], 0);
            columns.push(Tensor::cat(&[column, length], 0).pad([0, steps - step - 1], 0));
        }
        let (hessenberg, target) =
            (Tensor::stack(&columns, 1), size.unsqueeze(0).pad([0, steps], 0));
        let weights = pinv_with(&hessenberg, epsilon).matmul(&target);
        (
            weights.matmul(&basis.narrow(0, 0, steps)),
            (hessenberg.matmul(&weights) - target).norm(2.0, 0),
        )
    }

    /// Whether a residual of this `size` will do. It is an error if there is no hope that a later one will.
    fn is_solved(&self, size: f64, done: usize, advice: &str) -> Result<bool> {
        let reason = match size <= self.rtol {
            false if !size.is_finite() => "its linear system has a NaN or an infinity".into(),
            false if done >= self.max_iter => {
                format!(
                    "its linear system still has a relative residual of {size:.1e} after {done} iterations; {advice}"
                )
            }
            is_solved => return Ok(is_solved),
        };
        Err(failure(self.site, reason))
    }
}
