//! A replica's part in a rescue. The whole is told in [`crate::rescue`].

use raft::INVALID_ID;

use super::Replica;
use crate::Fault;
use crate::content::membership_in;
use crate::membership::Membership;
use crate::rescue::Holding;

impl Replica {
    pub fn holding(&self) -> Result<Holding, Fault> {
        let journal = self.raft.store();
        let mut memberships = vec![self.membership.clone()];
        let unapplied = self.raft.raft.raft_log.applied.max(journal.floor().index) + 1;
        if unapplied <= journal.last() {
            let entries = journal.read(unapplied, journal.last() + 1, u64::MAX)?;
            let later = entries.iter().filter_map(|entry| membership_in(&entry.data, entry.index));
            memberships.extend(later.filter(|later| later.version() > self.membership.version()));
        }
        Ok(Holding {
            group: self.group,
            holder: self.me(),
            epoch: self.epoch,
            term: self.raft.raft.term,
            last: journal.position(journal.last()),
            has_state: self.state.as_ref().is_some_and(|state| state.whole_at <= journal.last()),
            is_serving: self.is_serving(),
            memberships,
        })
    }

    /// From now on this replica ignores the members of earlier epochs, and waits.
    pub fn freeze(&mut self, epoch: u32) -> bool {
        let is_later = epoch > self.epoch;
        if is_later {
            self.epoch = epoch;
            self.needs_sync = true;
            self.step_down();
        }
        is_later
    }

    pub fn is_frozen_in(&self, epoch: u32) -> bool {
        self.epoch == epoch && self.membership.epoch < epoch
    }

    /// Makes this replica the only voter, with every other seat vacant.
    pub fn appoint(&mut self, term: u64) {
        let me = self.me();
        let mut vacancies = self.seats();
        let own = vacancies.iter().position(|member| *member == me.member());
        vacancies.remove(own.unwrap_or(0));
        let voters = vec![me];
        self.membership =
            Membership { epoch: self.epoch, voters, vacancies, ..Membership::default() };
        self.raft.raft.become_follower(term.max(self.raft.raft.term), INVALID_ID);
        self.membership.impose_on(&mut self.raft);
        self.list_peers();
        self.needs_sync = true;
        self.has_news = true;
        tracing::warn!(group = self.group.0, "this replica was chosen to rebuild its group");
    }
}
