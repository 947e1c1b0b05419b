//! The options of a table that have operations of their own: time to live and continuous backups.

use serde::Deserialize;
use serde_json::json;

use super::settings::refuse_unsupported;
use super::{change, missing, only_table};
use crate::access::Access;
use crate::api::call::Call;
use crate::api::constraints::Constraints;
use crate::api::input::{Text, parse};
use crate::error::{ApiError, ApiResult};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct OptionsInput<'a> {
    #[serde(borrow)]
    table_name: Option<Text<'a>>,
    time_to_live_specification: Option<TimeToLiveInput>,
    point_in_time_recovery_specification: Option<RecoveryInput>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TimeToLiveInput {
    enabled: Option<bool>,
    attribute_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RecoveryInput {
    point_in_time_recovery_enabled: Option<bool>,
}

pub async fn update_time_to_live(call: &mut Call<'_>) -> ApiResult<Vec<u8>> {
    let input: OptionsInput<'_> = parse(call.request.body)?;
    let mut checks = Constraints::default();
    let named = checks.defined_table(input.table_name)?;
    let asked =
        checks.present("timeToLiveSpecification", input.time_to_live_specification).map(|asked| {
            let enabled = checks.present("timeToLiveSpecification.enabled", asked.enabled);
            let attribute = checks.text(
                "timeToLiveSpecification.attributeName",
                asked.attribute_name.as_deref(),
                1..=255,
            );
            (enabled.unwrap_or_default(), attribute)
        });
    checks.finish()?;
    let (enabled, attribute) = asked.unwrap_or_default();

    let changed = change(call, named.name(), |table, _| {
        Err(ApiError::validation(match &table.ttl_attribute {
            Some(active) if *active != attribute => format!(
                "TimeToLive is active on a different AttributeName: current AttributeName is {active}"
            ),
            Some(_) if enabled => "TimeToLive is already enabled".to_owned(),
            None if !enabled => "TimeToLive is already disabled".to_owned(),
            _ => {
                table.ttl_attribute = enabled.then(|| attribute.clone());
                return Ok(());
            }
        }))
    });
    changed.await?.ok_or_else(|| missing(named.name()))?;
    let reply =
        json!({"TimeToLiveSpecification": {"Enabled": enabled, "AttributeName": attribute}});
    Ok(reply.to_string().into_bytes())
}

pub async fn describe_time_to_live(call: &mut Call<'_>) -> ApiResult<Vec<u8>> {
    let named = only_table(call.request.body)?;
    let table =
        call.definition(Access::Read, named.name()).await?.ok_or_else(|| missing(named.name()))?;
    let description = match table.ttl_attribute {
        Some(attribute) => json!({"TimeToLiveStatus": "ENABLED", "AttributeName": attribute}),
        None => json!({"TimeToLiveStatus": "DISABLED"}),
    };
    Ok(json!({"TimeToLiveDescription": description}).to_string().into_bytes())
}

pub async fn describe_continuous_backups(call: &mut Call<'_>) -> ApiResult<Vec<u8>> {
    let named = only_table(call.request.body)?;
    no_continuous_backups(call, Access::Read, named.name()).await
}

/// Tools switch recovery off on tables that never had it, so that much is accepted.
pub async fn update_continuous_backups(call: &mut Call<'_>) -> ApiResult<Vec<u8>> {
    let input: OptionsInput<'_> = parse(call.request.body)?;
    let mut checks = Constraints::default();
    let named = checks.defined_table(input.table_name)?;
    let path = "pointInTimeRecoverySpecification";
    let asked = checks.present(path, input.point_in_time_recovery_specification);
    let enabled = asked.and_then(|asked| {
        checks.present(
            format_args!("{path}.pointInTimeRecoveryEnabled"),
            asked.point_in_time_recovery_enabled,
        )
    });
    checks.finish()?;
    let reply = no_continuous_backups(call, Access::Admin, named.name()).await?;
    refuse_unsupported(&[("Point-in-time recovery", enabled == Some(true))]).map(|()| reply)
}

async fn no_continuous_backups(call: &Call<'_>, needed: Access, name: &str) -> ApiResult<Vec<u8>> {
    let table = call.definition(needed, name).await?;
    table.ok_or_else(|| ApiError::table_not_found(format!("Table not found: {name}")))?;
    let reply = json!({"ContinuousBackupsDescription": {
        "ContinuousBackupsStatus": "DISABLED",
        "PointInTimeRecoveryDescription": {"PointInTimeRecoveryStatus": "DISABLED"},
    }});
    Ok(reply.to_string().into_bytes())
}
