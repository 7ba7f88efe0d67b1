//! Why a matrix cannot be fitted.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the matrix is not symmetric")]
    NotSymmetric,
    #[error("the matrix is not positive semidefinite")]
    NotSemidefinite,
    #[error(
        "the matrix is not positive definite at any noise: the kernel's values are so large that \
         rounding hides the noise; scale the kernel or the inputs down"
    )]
    NotDefinite,
    #[error("its matrix is not finite; use less extreme values and settings")]
    Overflow,
    #[error("a prediction is not finite")]
    NotFinite,
}
