//! All that is needed to make a table again, in the API's own words, so that it outlasts any
//! change inside Sextant.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sextant_client::Failure;
use sextant_item::{KeyRole, ValueType};

use crate::progress::say;
use crate::server::{Server, list};
use crate::write::UNFINISHED;

pub const GLOBAL: &str = "GlobalSecondaryIndexes";
const LOCAL: &str = "LocalSecondaryIndexes";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// A CreateTable request without its TableName.
    pub create_table: Value,
    pub time_to_live_attribute: Option<String>,
    /// The window of point-in-time recovery, if that is on.
    pub recovery_days: Option<u64>,
    /// Set for a table that existed, whose items may be older than its global indexes and so need
    /// not fit them. Those indexes are then added after the items.
    #[serde(skip, default = "yes")]
    pub indexes_come_last: bool,
}

fn yes() -> bool {
    true
}

/// An attribute of the key of a table or an index.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPart {
    pub name: String,
    pub kind: ValueType,
    pub role: KeyRole,
}

impl Definition {
    fn requested(create_table: Value) -> Definition {
        let (time_to_live_attribute, recovery_days) = (None, None);
        Definition { create_table, time_to_live_attribute, recovery_days, indexes_come_last: false }
    }

    pub fn of_key(key: &[(String, ValueType)]) -> Result<Definition> {
        ensure!(key.len() <= 2, "--key takes a partition key and at most one sort key");
        ensure!(key.iter().all(|it| it.1 != ValueType::Bool), "a key's type is S, N or B");
        let roles = key.iter().zip(["HASH", "RANGE"]);
        let roles = roles.map(|((name, _), role)| json!({"AttributeName": name, "KeyType": role}));
        let types =
            key.iter().map(|it| json!({"AttributeName": it.0, "AttributeType": it.1.name()}));
        Ok(Definition::requested(json!({
            "KeySchema": roles.collect::<Value>(),
            "AttributeDefinitions": types.collect::<Value>(),
            "BillingMode": "PAY_PER_REQUEST",
        })))
    }

    pub fn of_file(path: &Path) -> Result<Definition> {
        let text = sextant_client::read_text(path)?;
        let parse = || {
            let mut given: Value = serde_json::from_str(&text)?;
            let definition = if given["Table"].is_object() {
                Definition::of_description(&given["Table"])
            } else if given["TableStatus"].is_string() {
                Definition::of_description(&given)
            } else {
                given.as_object_mut().context("it is not a JSON object")?.remove("TableName");
                if given["BillingMode"].is_null() && given["ProvisionedThroughput"].is_null() {
                    given["BillingMode"] = "PAY_PER_REQUEST".into();
                }
                Definition::requested(given)
            };
            definition.key().and(definition.index_keys()).map(|_| definition)
        };
        parse().with_context(|| format!("{} is not a table's definition", path.display()))
    }

    /// From DescribeTable's `Table`.
    pub fn of_description(table: &Value) -> Definition {
        let provisioned = table["BillingModeSummary"]["BillingMode"] != "PAY_PER_REQUEST"
            && table["ProvisionedThroughput"]["ReadCapacityUnits"].as_u64() > Some(0);
        let with_throughput = |described: &Value, members: &[&str]| {
            let mut request = pick(described, members);
            let (name, members) = match provisioned {
                true => ("ProvisionedThroughput", ["ReadCapacityUnits", "WriteCapacityUnits"]),
                false => ("OnDemandThroughput", ["MaxReadRequestUnits", "MaxWriteRequestUnits"]),
            };
            if members.iter().any(|member| described[name][member].as_u64() > Some(0)) {
                request[name] = pick(&described[name], &members);
            }
            request
        };
        let mut request = with_throughput(
            table,
            &["KeySchema", "AttributeDefinitions", "DeletionProtectionEnabled"],
        );
        request["BillingMode"] = if provisioned { "PROVISIONED" } else { "PAY_PER_REQUEST" }.into();
        let of_index = ["IndexName", "KeySchema", "Projection"];
        let local = list(&table[LOCAL]).map(|index| pick(index, &of_index));
        let global = list(&table[GLOBAL]).filter(|index| index["IndexStatus"] != "DELETING");
        let global = global.map(|index| with_throughput(index, &of_index));
        for (name, indexes) in [(LOCAL, local.collect::<Vec<_>>()), (GLOBAL, global.collect())] {
            if !indexes.is_empty() {
                request[name] = indexes.into();
            }
        }
        if let Some(class) = table["TableClassSummary"]["TableClass"].as_str() {
            request["TableClass"] = class.into();
        }
        if table["StreamSpecification"]["StreamEnabled"] == true {
            request["StreamSpecification"] = table["StreamSpecification"].clone();
        }
        Definition::requested(request)
    }

    /// With the settings that a description leaves out. Another server may not have them. A key
    /// may lack the right to read them, which is told but stops nothing.
    pub fn of_table(server: &Server, table: &Value) -> Result<Definition> {
        fn told<T: Default>(what: &str, table: &Value, answer: Result<T, Failure>) -> Result<T> {
            match answer {
                Err(failure) if failure.error == "UnknownOperationException" => Ok(T::default()),
                Err(failure) if !failure.cause.may_pass() => {
                    say(&format!("{} goes without its {what}: {failure}", table["TableName"]));
                    Ok(T::default())
                }
                answer => answer.with_context(|| format!("cannot read a table's {what}")),
            }
        }
        let mut definition = Definition::of_description(table);
        definition.indexes_come_last = true;
        let ask = |operation| server.call(operation, &json!({"TableName": table["TableName"]}));

        let expiry =
            &told("time to live", table, ask("DescribeTimeToLive"))?["TimeToLiveDescription"];
        if matches!(expiry["TimeToLiveStatus"].as_str(), Some("ENABLED" | "ENABLING")) {
            definition.time_to_live_attribute = expiry["AttributeName"].as_str().map(String::from);
        }
        let recovery = told("recovery window", table, ask("DescribeContinuousBackups"))?;
        let recovery = &recovery["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"];
        if recovery["PointInTimeRecoveryStatus"] == "ENABLED" {
            definition.recovery_days = recovery["RecoveryPeriodInDays"].as_u64().or(Some(35));
        }
        let mut tags = told("tags", table, server.tags(table))?;
        if tags.iter().any(|tag| tag["Key"] == UNFINISHED) {
            say(&format!("{} holds an import or a load that is unfinished", table["TableName"]));
        }
        // Tags under `aws:` are Amazon's own, and nobody may set them.
        let is_kept = |key: &str| key != UNFINISHED && !key.starts_with("aws:");
        tags.retain(|tag| tag["Key"].as_str().is_some_and(is_kept));
        if !tags.is_empty() {
            definition.create_table["Tags"] = tags.into();
        }
        Ok(definition)
    }

    /// The request that makes the table for filling. A stream would repeat every item to its
    /// readers, and protection would keep a failed attempt from being replaced, so both come later.
    pub fn first_request(&self) -> Value {
        let mut request = self.create_table.clone();
        if let Some(members) = request.as_object_mut() {
            for later in ["StreamSpecification", "DeletionProtectionEnabled", "Tags"] {
                members.remove(later);
            }
            if self.indexes_come_last {
                members.remove(GLOBAL);
            }
        }
        let keyed =
            [&request].into_iter().chain(list(&request[LOCAL])).chain(list(&request[GLOBAL]));
        request["AttributeDefinitions"] = self.attributes_of(keyed);
        request
    }

    /// The `AttributeDefinitions` for these tables or indexes, and no others.
    pub fn attributes_of<'a>(&self, keyed: impl Iterator<Item = &'a Value>) -> Value {
        let used: Vec<&Value> =
            keyed.flat_map(|it| list(&it["KeySchema"])).map(|it| &it["AttributeName"]).collect();
        let defined = list(&self.create_table["AttributeDefinitions"]);
        defined.filter(|it| used.contains(&&it["AttributeName"])).cloned().collect()
    }

    pub fn key(&self) -> Result<Vec<KeyPart>> {
        self.parts_of(&self.create_table)
    }

    /// Of the indexes that are there while the table is filled.
    pub fn index_keys(&self) -> Result<Vec<KeyPart>> {
        let global = list(&self.create_table[GLOBAL]).filter(|_| !self.indexes_come_last);
        let indexes = list(&self.create_table[LOCAL]).chain(global);
        Ok(indexes.map(|index| self.parts_of(index)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn parts_of(&self, keyed: &Value) -> Result<Vec<KeyPart>> {
        let part = |element: &Value| {
            let name = element["AttributeName"].as_str().context("a key has no AttributeName")?;
            let kind = list(&self.create_table["AttributeDefinitions"])
                .find(|it| it["AttributeName"] == name)
                .and_then(|it| ValueType::named(it["AttributeType"].as_str()?))
                .filter(|kind| kind.is_ordered())
                .with_context(|| {
                    format!("AttributeDefinitions has no type S, N or B for {name:?}")
                })?;
            let role = if element["KeyType"] == "HASH" { KeyRole::Hash } else { KeyRole::Range };
            Ok(KeyPart { name: name.to_owned(), kind, role })
        };
        match list(&keyed["KeySchema"]).map(part).collect::<Result<Vec<_>>>()? {
            parts if parts.is_empty() => bail!("a KeySchema is missing"),
            parts => Ok(parts),
        }
    }
}

fn pick(object: &Value, members: &[&str]) -> Value {
    let present = members.iter().filter(|member| !object[**member].is_null());
    present.map(|member| (*member, object[*member].clone())).collect()
}
