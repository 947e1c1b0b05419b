//! One try at one request: the tables that it has looked up, and what it has sent.
//!
//! Definitions of tables are cached, and nothing tells the cache of a change. Two rules make that
//! safe. A partition refuses an operation that was checked against an old definition. And a request
//! is refused for a cached definition only after the catalog has confirmed it. In both cases a
//! change makes the request start over from its body, so nothing is copied in case it must.
//! Absence is never cached.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use futures::channel::oneshot;
use futures::future::join_all;
use sextant_item::{Table, TableStatus};
use sextant_protocol::{
    CatalogReply, CatalogRequest, ClientCall, Failure, MAX_TABLES, Operation, Outcome,
};
use tokio::sync::mpsc::error::TrySendError;

use super::{Api, ApiRequest};
use crate::access::Access;
use crate::error::{ApiError, ApiResult};

/// The tables that are fetched from the catalog at a time.
const CATALOG_PAGE: u32 = 128;

/// The table whose grants apply: a backup's name begins with that of its table.
fn owner(name: &str) -> &str {
    name.split_once('/').map_or(name, |(table, _)| table)
}

#[derive(Default)]
pub struct TableCache(RwLock<HashMap<String, Arc<Table>>>);

impl TableCache {
    fn get(&self, name: &str) -> Option<Arc<Table>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    fn set(&self, name: &str, table: Option<Arc<Table>>) {
        let mut tables = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // Tables that were deleted through other routers would otherwise stay for ever.
        if tables.len() > 2 * MAX_TABLES {
            tables.clear();
        }
        match table {
            Some(table) => tables.insert(name.to_owned(), table),
            None => tables.remove(name),
        };
    }
}

pub struct Call<'a> {
    api: &'a Api,
    pub request: ApiRequest<'a>,
    tables: Vec<Arc<Table>>,
    /// Whether a refusal might rest on a definition that came from the cache.
    unconfirmed: bool,
    must_restart: bool,
}

/// For an answer of a kind that its operation never has.
pub fn unexpected() -> ApiError {
    Failure::Unknown.into()
}

impl Api {
    /// Hands an operation to the routing core. It never waits for room.
    pub(super) async fn send(&self, operation: Operation) -> Result<Outcome, Failure> {
        let (reply, answer) = oneshot::channel();
        match self.calls.try_send(ClientCall { operation, reply }) {
            Ok(()) => answer.await.unwrap_or(Err(Failure::Unknown)),
            Err(TrySendError::Full(_) | TrySendError::Closed(_)) => Err(Failure::Throttled),
        }
    }
}

impl<'a> Call<'a> {
    pub fn new(api: &'a Api, request: ApiRequest<'a>) -> Call<'a> {
        Call { api, request, tables: Vec::new(), unconfirmed: false, must_restart: false }
    }

    pub fn must_restart(&self) -> bool {
        self.must_restart
    }

    pub fn authorize(&self, needed: Access, table: &str) -> ApiResult<()> {
        self.request.grant.check(needed, Api::operation_name(self.request.target), owner(table))
    }

    /// The caller's share of the next tables and backups by name, and the name to go on after.
    pub async fn tables_after(&self, name: String) -> ApiResult<(Vec<Table>, Option<String>)> {
        let request = CatalogRequest::List { after: Some(name), limit: CATALOG_PAGE };
        let CatalogReply::Tables(mut tables) = self.catalog(request).await? else {
            return Err(unexpected());
        };
        let last = tables.get(CATALOG_PAGE as usize - 1).map(|table| table.name.clone());
        tables.retain(|table| self.request.grant.covers(owner(&table.name)));
        Ok((tables, last))
    }

    /// A table whose items the caller may use. One call always sees one definition of it.
    pub async fn table(&mut self, needed: Access, name: &str) -> ApiResult<Arc<Table>> {
        self.authorize(needed, name)?;
        if needed > Access::Read && owner(name) != name {
            return Err(ApiError::validation("A backup cannot be changed"));
        }
        if let Some(table) = self.tables.iter().find(|table| table.name == name) {
            return Ok(Arc::clone(table));
        }
        let cached = self.api.tables.get(name);
        self.unconfirmed |= cached.is_some();
        let table = match cached {
            Some(table) => table,
            None => self
                .refresh(name)
                .await?
                .ok_or_else(|| ApiError::not_found("Requested resource not found"))?,
        };
        self.tables.push(Arc::clone(&table));
        Ok(table)
    }

    /// A table's definition as the catalog has it now, whatever its status.
    pub async fn definition(&self, needed: Access, name: &str) -> ApiResult<Option<Table>> {
        self.authorize(needed, name)?;
        self.fetch(name).await
    }

    async fn fetch(&self, name: &str) -> ApiResult<Option<Table>> {
        match self.catalog(CatalogRequest::Get { name: name.to_owned() }).await? {
            CatalogReply::Table(table) => Ok(Some(*table)),
            CatalogReply::NotFound => Ok(None),
            _ => Err(unexpected()),
        }
    }

    async fn refresh(&self, name: &str) -> ApiResult<Option<Arc<Table>>> {
        let usable =
            |table: &Table| matches!(table.status, TableStatus::Active | TableStatus::Updating);
        let table = self.fetch(name).await?.filter(usable).map(Arc::new);
        self.api.tables.set(name, table.clone());
        Ok(table)
    }

    /// Asks the catalog about the cached definitions that were used. If one has changed, this
    /// fails and the request starts over.
    pub async fn confirm_tables(&mut self) -> ApiResult<()> {
        if !std::mem::take(&mut self.unconfirmed) {
            return Ok(());
        }
        for used in &self.tables {
            let now = self.refresh(&used.name).await?;
            // Not only by version, which stays the same when an index becomes readable.
            if now.as_ref() != Some(used) {
                self.must_restart = true;
                return Err(Failure::StaleTable(used.id).into());
            }
        }
        Ok(())
    }

    /// Makes the next look-up of this table ask the catalog.
    pub fn forget(&mut self, name: &str) {
        self.api.tables.set(name, None);
        self.tables.retain(|table| table.name != name);
    }

    pub fn forget_all(&mut self) {
        self.tables.drain(..).for_each(|table| self.api.tables.set(&table.name, None));
    }

    pub async fn catalog(&self, request: CatalogRequest) -> ApiResult<CatalogReply> {
        match self.api.send(Operation::Catalog(request)).await? {
            Outcome::Catalog(reply) => Ok(reply),
            _ => Err(unexpected()),
        }
    }

    /// Runs an operation on items. If a table was stale, this fails and the request starts over.
    pub async fn run(&mut self, operation: Operation) -> ApiResult<Outcome> {
        self.try_run(operation).await.map_err(|failure| self.fail(failure))
    }

    /// Ends a try of which nothing was done.
    pub fn fail(&mut self, failure: Failure) -> ApiError {
        if let Failure::StaleTable(_) = failure {
            self.forget_all();
            self.must_restart = true;
        }
        failure.into()
    }

    /// Like [`Call::run`], for a request that cannot start over because a part of it may be done.
    pub async fn try_run(&mut self, operation: Operation) -> Result<Outcome, Failure> {
        self.unconfirmed = false;
        self.api.send(operation).await
    }

    /// The same for several operations, which run side by side.
    pub async fn try_run_each(
        &mut self,
        operations: Vec<Operation>,
    ) -> Vec<Result<Outcome, Failure>> {
        self.unconfirmed = false;
        join_all(operations.into_iter().map(|operation| self.api.send(operation))).await
    }
}
