//! Factorisations and triangular solves, of each matrix in a batch.

/// Inputs are f32 or f64, with one batch shape. A back end takes only the sizes that suit it, and
/// [the blocked algorithms](crate::linalg) cut larger matrices down to those.
///
/// A panel is `[.., m, n]` with m ≥ n. Its factors come transposed, so that each column is contiguous. The last
/// three kernels sum squares of entries, so they need finite values, scaled so that the largest is near 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Linalg {
    /// From a panel, which is read on and below its diagonal, to those columns of the factor. The first
    /// pivot that is not positive and finite gives NaN on the diagonal, and what follows it is unspecified.
    Cholesky,
    /// From `[.., n, n]` and `[.., n, k]` to the solution, `[.., n, k]`.
    TriangularSolve(Triangle),
    /// From a panel to L and U in one, by partial pivoting. Then the i32 row of the input that each of its rows
    /// came from, `[.., m, 1]`, and the sign of that permutation, `[..]`. A zero pivot leaves zeros below it.
    Lu,
    /// From a panel to R, with each Householder vector below the diagonal, less its leading 1. Every column is
    /// reflected, even one that needs no change, so the vectors alone define Q.
    Householder,
    /// From a symmetric matrix to its eigenvalues in any order, and then perhaps its eigenvectors as rows.
    Eigh { has_vectors: bool },
    /// From a square matrix to its singular values in any order, and then perhaps Uᵀ and Vᵀ.
    Svd { has_vectors: bool },
}

/// The part of a square matrix that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Triangle {
    pub is_upper: bool,
    /// Whether the diagonal counts as ones.
    pub is_unit: bool,
}

impl Triangle {
    pub const LOWER: Self = Self { is_upper: false, is_unit: false };
    pub const UPPER: Self = Self { is_upper: true, is_unit: false };
    pub const UNIT_LOWER: Self = Self { is_upper: false, is_unit: true };

    pub fn transposed(self) -> Self {
        Self { is_upper: !self.is_upper, ..self }
    }
}

impl Linalg {
    /// The matrices of vectors that it gives.
    pub fn bases(self) -> usize {
        match self {
            Self::Eigh { has_vectors: true } => 1,
            Self::Svd { has_vectors: true } => 2,
            _ => 0,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::TriangularSolve(_) => "solve_triangular",
            Self::Lu => "lu",
            Self::Householder => "householder",
            Self::Eigh { .. } => "eigh",
            Self::Svd { .. } => "svd",
        }
    }
}
