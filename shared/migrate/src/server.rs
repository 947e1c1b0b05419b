//! A DynamoDB endpoint, and the questions about tables that every command asks of it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sextant_client::{Cause, Client, Failure, SigningFlags, Target};

use crate::flags::ServerFlags;
use crate::wait;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    target: Arc<Target>,
    client: Mutex<Client>,
}

impl Server {
    pub fn of(flags: &ServerFlags) -> Result<Server> {
        Server::at(&flags.endpoint, &flags.signing)
    }

    /// Later requests ride out an outage, but a wrong address is reported at once.
    pub fn at(url: &str, signing: &SigningFlags) -> Result<Server> {
        let target = Arc::new(signing.target(&[url.to_owned()], false, TIMEOUT)?);
        let mut client = Client::new(&target, 0);
        match wait(client.send("ListTables", r#"{"Limit":1}"#)) {
            Err(failure) if failure.cause == Cause::Unreachable => bail!(failure),
            Err(failure) if failure.error.is_empty() => {
                bail!("{url} does not answer as DynamoDB does: {failure}")
            }
            _ => Ok(Server { target, client: Mutex::new(client) }),
        }
    }

    /// A connection of the caller's own.
    pub fn client(&self) -> Client {
        Client::new(&self.target, 0)
    }

    /// The request is repeated until it has a final answer.
    pub fn call(&self, operation: &str, request: &Value) -> Result<Value, Failure> {
        let mut client = self.client.lock().expect("no holder panics");
        wait(client.repeat(operation, &request.to_string()))?;
        match client.reply() {
            // That is how TagResource answers.
            [] => Ok(Value::Null),
            reply => {
                serde_json::from_slice(reply).map_err(|it| Failure::new(Cause::Incomplete, it))
            }
        }
    }

    /// The same, with `None` for one kind of refusal.
    pub fn call_unless(
        &self,
        operation: &str,
        request: &Value,
        refusal: &str,
    ) -> Result<Option<Value>, Failure> {
        match self.call(operation, request) {
            Err(failure) if failure.error == refusal => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub fn find(&self, table: &str) -> Result<Option<Value>> {
        let request = json!({"TableName": table});
        let answer = self.call_unless("DescribeTable", &request, "ResourceNotFoundException");
        let answer = answer.with_context(|| format!("cannot describe the table {table:?}"))?;
        Ok(answer.map(|answer| answer["Table"].clone()))
    }

    pub fn describe(&self, table: &str) -> Result<Value> {
        let address = &self.target.endpoints[0].authority;
        self.find(table)?.with_context(|| format!("{address} has no table {table:?}"))
    }

    /// The tables that were named, each once, or else all.
    pub fn tables(&self, named: &[String]) -> Result<Vec<String>> {
        let mut names = named.to_vec();
        let mut request = named.is_empty().then(|| json!({}));
        while let Some(next) = request {
            let page = self.call("ListTables", &next).context("cannot list the tables")?;
            names.extend(list(&page["TableNames"]).filter_map(Value::as_str).map(String::from));
            let last = page["LastEvaluatedTableName"].as_str();
            request = last.map(|last| json!({"ExclusiveStartTableName": last}));
        }
        names.sort();
        names.dedup();
        if names.is_empty() {
            bail!("{} has no tables that this key may see", self.target.endpoints[0].authority);
        }
        Ok(names)
    }

    pub fn tags(&self, description: &Value) -> Result<Vec<Value>, Failure> {
        let (mut tags, mut request) = (Vec::new(), json!({"ResourceArn": description["TableArn"]}));
        loop {
            let page = self.call("ListTagsOfResource", &request)?;
            tags.extend(list(&page["Tags"]).cloned());
            match page["NextToken"].as_str() {
                Some(token) => request["NextToken"] = token.into(),
                None => return Ok(tags),
            }
        }
    }
}

/// The members of a JSON list that may be absent.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Asks until there is an answer. The server's work grows with the table, so there is no deadline.
pub fn until<T>(mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        match ask()? {
            Some(answer) => return Ok(answer),
            None => std::thread::sleep(pause),
        }
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}
