//! Scripts on one partition's leader and on a whole cluster, and then random seeds.

mod anomalies;
mod examples;
mod healing;
mod leader;
mod planted;
mod restores;
mod rules;
mod seeds;
mod stage;
mod tokens;
