//! Summing up noisy samples.

use std::fmt;

/// A median, shown with the least and the largest sample.
pub(crate) struct Spread(Vec<f64>);

impl Spread {
    pub(crate) fn median(&self) -> f64 {
        let count = self.0.len();
        (self.0[(count - 1) / 2] + self.0[count / 2]) / 2.0
    }

    /// The least and the largest sample.
    pub(crate) fn range(&self) -> (f64, f64) {
        (self.0[0], self.0[self.0.len() - 1])
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, (least, largest)) = (f.precision().unwrap_or(0), self.range());
        write!(f, "{:.digits$} ({least:.digits$}-{largest:.digits$})", self.median())
    }
}

#[test]
fn it_shows_the_median_and_the_range() {
    assert_eq!(format!("{:.1}", Spread::from_iter([9.0, 1.0, 2.0])), "2.0 (1.0-9.0)");
    assert_eq!(Spread::from_iter([9.0, 1.0, 2.0, 4.0]).median(), 3.0);
}
