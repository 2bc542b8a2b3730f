//! The state behind variances.

/// The count, the mean and the sum of squared deviations, which unlike a sum of squares does not cancel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments(pub [f64; 3]);

impl Moments {
    pub fn of(value: f64) -> Self {
        Self([1.0, value, 0.0])
    }

    #[inline]
    pub fn merged(self, other: Self) -> Self {
        let (Self([count, mean, squares]), Self([more, other_mean, other_squares])) = (self, other);
        let distance = other_mean - mean;
        let step = distance * (more / (count + more).max(1.0));
        Self([count + more, mean + step, squares + other_squares + distance * step * count])
    }

    pub fn variance(self, sample: bool) -> Option<f64> {
        Some(self.0[0] - f64::from(sample)).filter(|&divisor| divisor > 0.0).map(|divisor| self.0[2] / divisor)
    }
}
