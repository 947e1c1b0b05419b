//! A `TableDescription`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use sextant_item::{Index, IndexProjection, IndexScope, KeySchema, Table, TableId, TableStatus};
use sextant_protocol::{Operation, Outcome, Usage};
use uuid::Uuid;

use super::schema::{KEY_ROLES, KEY_TYPES, key_attributes};
use super::settings::{BILLING_MODES, Settings, Throughput};
use super::stream::STREAM_VIEWS;
use crate::api::arn::{index_arn, stream_arn, stream_label, table_arn};
use crate::api::call::Call;
use crate::api::constraints::name_of;
use crate::error::ApiResult;

/// A description does not wait longer than this for a partition that is down.
const USAGE_PATIENCE: Duration = Duration::from_millis(500);
/// What DynamoDB gives a table that is billed by request, for reads and for writes.
const WARM_ON_DEMAND: [i64; 2] = [12_000, 4_000];

pub struct Description<'t> {
    table: &'t Table,
    settings: Settings,
    status: TableStatus,
    usage: BTreeMap<TableId, Usage>,
}

pub fn seconds(micros: u64) -> f64 {
    (micros / 1000) as f64 / 1000.0
}

pub fn describe_key(key: &KeySchema) -> Value {
    let each = key.roles().map(|(role, attribute)| json!({"AttributeName": attribute.name, "KeyType": name_of(KEY_ROLES, &role)}));
    each.collect()
}

/// Lets descriptions be written with a null for each member that they leave out.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        Value::Array(members) => members.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub fn reply(mut body: Value) -> Vec<u8> {
    drop_nulls(&mut body);
    body.to_string().into_bytes()
}

/// Counts and sizes, or none if they cannot be had.
pub async fn usage(call: &mut Call<'_>, ids: Vec<TableId>) -> Vec<Usage> {
    match tokio::time::timeout(USAGE_PATIENCE, call.try_run(Operation::Usage(ids))).await {
        Ok(Ok(Outcome::Usage(usage))) => usage,
        _ => Vec::new(),
    }
}

fn restore_summary(table: &Table, status: TableStatus) -> Option<Value> {
    let origin = table.origin.as_ref()?;
    let (source, arn) = (&origin.source, table_arn(&origin.source.name));
    let micros = match (origin.asked_micros, origin.stage.cut_micros()) {
        _ if source.is_backup() => source.created_micros,
        (Some(_), Some(cut_micros)) => cut_micros,
        (asked, _) => asked.unwrap_or(table.created_micros),
    };
    Some(json!({
        "SourceBackupArn": source.is_backup().then_some(&arn),
        "SourceTableArn": source.name.split('/').next().map(table_arn),
        "RestoreDateTime": seconds(micros),
        "RestoreInProgress": status == TableStatus::Creating,
    }))
}

impl<'t> Description<'t> {
    pub fn new(table: &'t Table) -> ApiResult<Description<'t>> {
        Ok(Description {
            table,
            settings: Settings::of(table)?,
            status: table.status,
            usage: BTreeMap::new(),
        })
    }

    /// With counts and sizes, which stay at zero if they cannot be had.
    pub async fn measured(call: &mut Call<'_>, table: &'t Table) -> ApiResult<Description<'t>> {
        let mut description = Description::new(table)?;
        let ids: Vec<TableId> =
            table.indexes.iter().map(|index| index.id).chain([table.id]).collect();
        description.usage = ids.iter().copied().zip(usage(call, ids.clone()).await).collect();
        Ok(description)
    }

    pub fn status(self, status: TableStatus) -> Description<'t> {
        Description { status, ..self }
    }

    /// A reply that has the description as its one `member`.
    pub fn reply(&self, member: &str) -> ApiResult<Vec<u8>> {
        Ok(reply(json!({ member: self.describe() })))
    }

    pub fn describe(&self) -> Value {
        let Description { table, settings, .. } = self;
        let usage = self.usage.get(&table.id).copied().unwrap_or_default();
        let stream = table.streams.last();
        let open_stream = stream.filter(|stream| stream.closed_micros.is_none());
        let mut description = json!({
            "TableName": table.name,
            "TableArn": table_arn(&table.name),
            "TableId": Uuid::from_u128(table.uuid).to_string(),
            "TableStatus": match self.status {
                TableStatus::Creating => "CREATING",
                TableStatus::Active => "ACTIVE",
                TableStatus::Updating => "UPDATING",
                TableStatus::Deleting => "DELETING",
            },
            "ItemCount": usage.items,
            "TableSizeBytes": usage.bytes,
            "DeletionProtectionEnabled": table.deletion_protection,
            "BillingModeSummary": settings.pay_per_request_micros.map(|micros| json!({
                "BillingMode": name_of(BILLING_MODES, &settings.billing()),
                "LastUpdateToPayPerRequestDateTime": seconds(micros),
            })),
            "TableClassSummary": settings.class.as_ref().map(|class| json!({"TableClass": class})),
            "StreamSpecification": open_stream.map(|stream| json!({
                "StreamEnabled": true,
                "StreamViewType": name_of(STREAM_VIEWS, &stream.view),
            })),
            "LatestStreamArn": stream.map(|stream| stream_arn(&table.name, stream)),
            "RestoreSummary": restore_summary(table, self.status),
            "LatestStreamLabel": stream.map(stream_label),
        });
        add_throughput(&mut description, &settings.throughput);
        if self.status != TableStatus::Deleting {
            let mut attributes = key_attributes(table);
            attributes.sort_by_key(|attribute| &attribute.name);
            let define = attributes.iter().map(|attribute| json!({"AttributeName": attribute.name, "AttributeType": name_of(KEY_TYPES, &attribute.kind)}));
            description["AttributeDefinitions"] = define.collect();
            description["KeySchema"] = describe_key(&table.key);
            description["CreationDateTime"] = seconds(table.created_micros).into();
            description["LocalSecondaryIndexes"] = self.indexes(IndexScope::Local);
            description["GlobalSecondaryIndexes"] = self.indexes(IndexScope::Global);
        }
        description
    }

    fn indexes(&self, scope: IndexScope) -> Value {
        let of_scope = self.table.indexes.iter().filter(|index| index.scope == scope);
        let described: Vec<Value> = of_scope.map(|index| self.index(index)).collect();
        if described.is_empty() { Value::Null } else { described.into() }
    }

    fn index(&self, index: &Index) -> Value {
        let usage = self.usage.get(&index.id).copied().unwrap_or_default();
        let mut description = json!({
            "IndexName": index.name,
            "IndexArn": index_arn(&self.table.name, &index.name),
            "KeySchema": describe_key(&index.key),
            "Projection": match &index.projection {
                IndexProjection::All => json!({"ProjectionType": "ALL"}),
                IndexProjection::KeysOnly => json!({"ProjectionType": "KEYS_ONLY"}),
                IndexProjection::Include(names) => json!({"ProjectionType": "INCLUDE", "NonKeyAttributes": names}),
            },
            "ItemCount": usage.items,
            "IndexSizeBytes": usage.bytes,
        });
        if let Some(throughput) = self.settings.indexes.get(&index.name) {
            let creating = index.backfilling || self.status == TableStatus::Creating;
            description["IndexStatus"] = if creating { "CREATING" } else { "ACTIVE" }.into();
            description["Backfilling"] = index.backfilling.then_some(true).into();
            add_throughput(&mut description, throughput);
        }
        description
    }
}

fn add_throughput(description: &mut Value, throughput: &Throughput) {
    let [read, write] = throughput.provisioned.unwrap_or_default();
    description["ProvisionedThroughput"] = json!({
        "ReadCapacityUnits": read,
        "WriteCapacityUnits": write,
        "NumberOfDecreasesToday": throughput.decreases_today(super::now_micros()),
        "LastIncreaseDateTime": throughput.increased_micros.map(seconds),
        "LastDecreaseDateTime": throughput.decreased_micros.map(seconds),
    });
    let [read, write] = throughput.provisioned.unwrap_or(WARM_ON_DEMAND);
    description["WarmThroughput"] = json!({
        "ReadUnitsPerSecond": throughput.warm[0].unwrap_or(read),
        "WriteUnitsPerSecond": throughput.warm[1].unwrap_or(write),
        "Status": "ACTIVE",
    });
    if throughput.on_demand != [None; 2] {
        let [read, write] = throughput.on_demand;
        description["OnDemandThroughput"] =
            json!({"MaxReadRequestUnits": read, "MaxWriteRequestUnits": write});
    }
}
