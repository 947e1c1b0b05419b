//! Lost disks, recoveries and splits, one story at a time.

use fastrand::Rng;
use sextant_history::{Action as Step, Key};
use sextant_protocol::{Message, Operation, Outcome, PartitionId, Policy, Reshape};
use sextant_replication::rescue::Condition;
use sextant_simulation::{
    Config, Death, Fate, Lists, Pid, Shape, Sim, Verdict, create, definition, is_in_shape, ms,
    recover, reshape,
};

use crate::leader::get;

const PARTITION: PartitionId = PartitionId(1);

struct Story<'a> {
    sim: &'a Sim,
    lists: Lists,
    /// The partition's leader first.
    nodes: Vec<Pid>,
}

fn tell(policy: Policy, story: impl AsyncFnOnce(&Story<'_>) -> Verdict) {
    tell_of(2, policy, story);
}

fn tell_of(nodes_per_zone: usize, policy: Policy, story: impl AsyncFnOnce(&Story<'_>) -> Verdict) {
    let shape = Shape::Cluster { nodes_per_zone, partitions: 1, coordinators: 1, routers: 1 };
    let sim = Sim::new(Config { shape, policy, ..Config::default() }, Rng::with_seed(1));
    let verdict = sim.run(async {
        sim.ready().await?;
        sim.sleep(ms(1_000)).await;
        let lists = Lists(create(&sim, definition("lists", 1)).await?);
        let nodes =
            sim.cluster().layout.replicas(PARTITION).iter().map(|&it| Pid::of(it)).collect();
        story(&Story { sim: &sim, lists, nodes }).await
    });
    verdict.unwrap();
}

impl Story<'_> {
    async fn call(&self, step: Step) -> Verdict<Vec<u64>> {
        let operation = Operation::Single { action: self.lists.action(&[step]), consistent: true };
        match self.sim.call(operation).await {
            Ok(Outcome::Single(result)) => Lists::seen(&result).ok_or(format!("{result:?}")),
            other => Err(format!("{other:?}")),
        }
    }

    async fn put(&self, key: Key, value: u64) -> Verdict {
        self.call(Step::Put { key, value }).await.map(drop)
    }

    async fn read(&self, key: Key) -> Verdict<Vec<u64>> {
        self.sim.eventually(async || self.call(get(key)).await).await
    }

    /// Writes 1 on all six, and then 2 on the first four alone.
    async fn write_past_the_last_two(&self) -> Verdict {
        self.put(0, 1).await?;
        self.sim.sleep(ms(200)).await;
        let (leader, last) = (self.nodes[0], self.nodes[4..].to_vec());
        self.sim.cluster().meddle(move |from, to, message| match message {
            Message::Replication(_) if from == leader && last.contains(&to) => Fate::Lose,
            _ => Fate::Pass,
        });
        self.put(0, 2).await?;
        self.sim.cluster().end(leader, Death::PowerCut);
        Ok(())
    }

    fn wipe(&self, nodes: &[Pid]) {
        nodes.iter().for_each(|&pid| self.sim.cluster().wipe(pid));
        nodes.iter().for_each(|&pid| self.sim.cluster().start(pid));
    }

    async fn assert_no_leader_comes(&self) {
        self.sim.sleep(ms(5_000)).await;
        assert_eq!(self.sim.cluster().leader(PARTITION), None);
    }

    fn partitions(&self) -> usize {
        self.sim.cluster().layout.partitions().count()
    }
}

#[test]
fn wiped_nodes_do_not_help_to_elect_a_leader_that_lacks_what_they_acknowledged() {
    tell(Policy::default(), async |story| {
        let (sim, nodes) = (story.sim, &story.nodes);
        story.write_past_the_last_two().await?;
        sim.cluster().end(nodes[1], Death::PowerCut);
        story.wipe(&nodes[2..4]);
        story.assert_no_leader_comes().await;
        nodes[..2].iter().for_each(|&pid| sim.cluster().start(pid));
        assert_eq!(story.read(0).await?, [2]);
        Ok(())
    });
}

#[test]
fn a_recovery_finds_the_write_that_one_survivor_in_three_has() {
    tell(Policy::default(), async |story| {
        story.write_past_the_last_two().await?;
        story.wipe(&story.nodes[..3]);
        story.assert_no_leader_comes().await;
        assert_eq!(recover(story.sim, false, u32::MAX).await, [Condition::Rescuable; 2]);
        assert_eq!(story.read(0).await?, [2]);
        Ok(())
    });
}

#[test]
fn five_empty_nodes_found_no_cluster_and_the_sixth_is_recovered_only_when_loss_is_accepted() {
    tell(Policy::default(), async |story| {
        let sim = story.sim;
        story.put(0, 1).await?;
        sim.sleep(ms(200)).await;
        story.wipe(&story.nodes[..5]);
        for accepts_loss in [false, true] {
            story.assert_no_leader_comes().await;
            assert_eq!(recover(sim, accepts_loss, u32::MAX).await, [Condition::Doubtful; 2]);
        }
        assert_eq!(story.read(0).await?, [1]);
        sim.eventually(async || is_in_shape(&sim.cluster())).await
    });
}

#[test]
fn a_partition_splits_by_itself_when_it_is_large_or_busy_but_not_for_one_key() {
    let large = Policy { split_bytes: 1_000, ..Policy::default() };
    let busy = Policy { split_items_per_second: 10, ..Policy::default() };
    for (policy, keys, splits) in
        [(Policy::default(), 100, false), (large, 100, true), (busy, 100, true), (busy, 1, false)]
    {
        tell(policy, async |story| {
            for turn in 0..100 {
                story.put(2 * (turn % keys), 1).await?;
            }
            story.sim.sleep(ms(7_000)).await;
            assert_eq!(story.partitions() > 1, splits, "{policy:?}");
            for key in 0..keys {
                assert_eq!(story.read(2 * key).await?, [1]);
            }
            Ok(())
        });
    }
}

#[test]
fn no_write_is_held_up_for_long_while_its_leader_moves_away_and_its_partition_splits() {
    tell_of(3, Policy::default(), async |story| {
        let sim = story.sim;
        let nodes = sim.cluster().layout.nodes.clone();
        let leader = sim.cluster().layout.replicas(PARTITION)[0];
        for wish in [
            Reshape::Remove(leader),
            Reshape::SplitTo(3),
            Reshape::Add(leader, nodes[&leader].clone()),
        ] {
            reshape(sim, wish.clone()).await?;
            for key in 0..300 {
                let start = sim.now();
                story.put(key, 1).await?;
                assert!(sim.now() < start + ms(100), "{wish:?} cost {:?}", sim.now() - start);
                sim.sleep(ms(5)).await;
            }
            sim.eventually(async || is_in_shape(&sim.cluster())).await?;
        }
        Ok(())
    });
}
