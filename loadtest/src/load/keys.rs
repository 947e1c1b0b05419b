//! Chooses the items of a call: at most one from the hot set, and the rest from the cold set.

use fastrand::Rng;

pub struct Picker {
    hot: u64,
    cold: u64,
    /// The running total of the cold items' weights, or nothing if they are all equal.
    weights: Vec<f64>,
}

impl Picker {
    /// Items `0..hot` are hot. The cold item of rank r has the weight `r^-skew`.
    pub fn new(keys: u32, hot: u32, skew: f64) -> Self {
        let cold = keys - hot;
        let weights = (1..=if skew > 0.0 { cold } else { 0 }).scan(0.0, |total, rank| {
            *total += f64::from(rank).powf(-skew);
            Some(*total)
        });
        Self { hot: hot.into(), cold: cold.into(), weights: weights.collect() }
    }

    /// Fills `picked` with `count` different items. The first is the hot one, if there is a hot set.
    pub fn pick(&self, random: &mut Rng, count: usize, picked: &mut Vec<u64>) {
        picked.clear();
        if self.hot > 0 {
            picked.push(random.u64(..self.hot));
        }
        while picked.len() < count {
            let mut rank = match self.weights.last() {
                None => random.u64(..self.cold),
                Some(total) => {
                    let point = random.f64() * total;
                    self.weights.partition_point(|&sum| sum < point) as u64
                }
            };
            // Drawing again could take for ever under a steep skew.
            while picked.contains(&(self.hot + rank)) {
                rank = (rank + 1) % self.cold;
            }
            picked.push(self.hot + rank);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_one_hot_item_and_no_item_twice() {
        let (mut random, mut picked) = (Rng::with_seed(1), Vec::new());
        for skew in [0.0, 1.0, 10.0] {
            Picker::new(12, 3, skew).pick(&mut random, 10, &mut picked);
            assert!(picked[0] < 3);
            picked[1..].sort();
            assert_eq!(picked[1..], (3..12).collect::<Vec<_>>());
        }
    }

    #[test]
    fn skewed_items_are_chosen_in_proportion_to_their_weights() {
        let (picker, mut random, mut picked) =
            (Picker::new(3, 0, 1.0), Rng::with_seed(1), Vec::new());
        let mut counts = [0; 3];
        for _ in 0..11_000 {
            picker.pick(&mut random, 1, &mut picked);
            counts[picked[0] as usize] += 1;
        }
        assert_eq!(counts.map(|count| (count + 250) / 500 * 500), [6000, 3000, 2000]);
    }
}
