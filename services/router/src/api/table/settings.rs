//! What a table records without acting on it: billing, throughput, class and tags.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sextant_item::Table;

use crate::api::constraints::{Choices, Constraints};
use crate::api::input::Integer;
use crate::error::{ApiError, ApiResult};

const MAX_UNITS: i64 = 1_000_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Billing {
    Provisioned,
    PayPerRequest,
}

pub const BILLING_MODES: Choices<Billing> =
    &[("PROVISIONED", Billing::Provisioned), ("PAY_PER_REQUEST", Billing::PayPerRequest)];
pub const TABLE_CLASSES: Choices<&str> =
    &[("STANDARD", "STANDARD"), ("STANDARD_INFREQUENT_ACCESS", "STANDARD_INFREQUENT_ACCESS")];

/// The stored form of [`Table::settings`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub throughput: Throughput,
    /// By the name of a global index.
    pub indexes: BTreeMap<String, Throughput>,
    pub pay_per_request_micros: Option<u64>,
    pub class: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// On a backup, the name that its maker gave it.
    pub backup_name: Option<String>,
    /// Names the last change, so that its maker knows it again if the catalog's answer was lost.
    pub change: u64,
}

/// Each pair is for reads and then for writes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Throughput {
    /// None when billing is by request.
    pub provisioned: Option<[i64; 2]>,
    pub increased_micros: Option<u64>,
    pub decreased_micros: Option<u64>,
    /// On the day of the last one.
    pub decreases: u32,
    pub on_demand: [Option<i64>; 2],
    pub warm: [Option<i64>; 2],
}

impl Settings {
    pub fn of(table: &Table) -> ApiResult<Settings> {
        serde_json::from_str(&table.settings).map_err(|error| {
            ApiError::internal(format!("The table's settings cannot be read: {error}"))
        })
    }

    pub fn stored(&self) -> String {
        serde_json::to_string(self).expect("settings are plain data")
    }

    pub fn billing(&self) -> Billing {
        self.throughput.provisioned.map_or(Billing::PayPerRequest, |_| Billing::Provisioned)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProvisionedInput {
    read_capacity_units: Option<Integer>,
    write_capacity_units: Option<Integer>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct OnDemandInput {
    max_read_request_units: Option<Integer>,
    max_write_request_units: Option<Integer>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct WarmInput {
    read_units_per_second: Option<Integer>,
    write_units_per_second: Option<Integer>,
}

impl Throughput {
    /// What a request asks for. `within` is the path of the shape that has these members.
    pub fn asked(
        checks: &mut Constraints,
        within: impl Display,
        provisioned: Option<ProvisionedInput>,
        on_demand: Option<OnDemandInput>,
        warm: Option<WarmInput>,
    ) -> Throughput {
        let mut units = |name: &str, member: Option<Integer>| {
            let path = format!("{within}provisionedThroughput.{name}CapacityUnits");
            let member = checks.present(&path, member);
            checks.integer(path, member, 1..=i64::MAX).unwrap_or_default()
        };
        let provisioned = provisioned.map(|input| {
            let write = units("write", input.write_capacity_units);
            [units("read", input.read_capacity_units), write]
        });
        let pair = |members: Option<[Option<Integer>; 2]>| {
            members.unwrap_or_default().map(|member| member.map(|Integer(units)| units))
        };
        Throughput {
            provisioned,
            on_demand: pair(
                on_demand
                    .map(|input| [input.max_read_request_units, input.max_write_request_units]),
            ),
            warm: pair(
                warm.map(|input| [input.read_units_per_second, input.write_units_per_second]),
            ),
            ..Throughput::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.provisioned.is_none() && self.on_demand == [None; 2] && self.warm == [None; 2]
    }

    /// Refuses what was asked for a table, or for `index`, if it does not suit the billing mode.
    pub fn check(&self, billing: Billing, index: Option<&str>) -> ApiResult<()> {
        let subject = index.map_or("table".to_owned(), |index| format!("index {index}"));
        for (side, kind) in ["Read", "Write"].into_iter().enumerate() {
            if let Some(units) =
                self.provisioned.map(|pair| pair[side]).filter(|&units| units > MAX_UNITS)
            {
                return Err(ApiError::validation(format!(
                    "Given value {units} for {kind}CapacityUnits is out of bounds"
                )));
            }
            let reason = match (self.on_demand[side], self.warm[side]) {
                (Some(_), _) if billing == Billing::Provisioned => format!(
                    "Max{kind}RequestUnits for OnDemandThroughput cannot be specified when table \
                     BillingMode is PROVISIONED."
                ),
                // Minus one lifts a maximum.
                (Some(..=-2 | 0), _) => format!(
                    "Requested Max{kind}RequestUnits for OnDemandThroughput for {subject} is \
                     outside of valid range"
                ),
                (_, Some(..1)) => format!(
                    "Requested {kind}UnitsPerSecond for WarmThroughput for {subject} is outside of \
                     valid range"
                ),
                _ => continue,
            };
            return Err(ApiError::invalid_parameter(reason));
        }
        match index {
            _ if billing == Billing::Provisioned || self.provisioned.is_none() => Ok(()),
            Some(index) => Err(ApiError::invalid_parameter(format_args!(
                "ProvisionedThroughput should not be specified for index: {index} when BillingMode \
                 is PAY_PER_REQUEST"
            ))),
            None => Err(ApiError::invalid_parameter(
                "Neither ReadCapacityUnits nor WriteCapacityUnits can be specified when BillingMode \
                 is PAY_PER_REQUEST",
            )),
        }
    }

    /// Days are those of UTC.
    pub fn decreases_today(&self, now_micros: u64) -> u32 {
        let day = |micros: u64| micros / (24 * 3600 * 1_000_000);
        if self.decreased_micros.map(day) == Some(day(now_micros)) { self.decreases } else { 0 }
    }

    /// Takes over what was asked, and keeps the rest.
    pub fn change(&mut self, asked: &Throughput, billing: Billing, now_micros: u64) {
        let earlier = self.decreases_today(now_micros);
        for side in 0..2 {
            match self.provisioned.zip(asked.provisioned).map(|(old, new)| new[side] - old[side]) {
                Some(1..) => self.increased_micros = Some(now_micros),
                Some(..=-1) => {
                    (self.decreased_micros, self.decreases) = (Some(now_micros), earlier + 1)
                }
                _ => {}
            }
            let limit = asked.on_demand[side].or(self.on_demand[side]);
            self.on_demand[side] =
                limit.filter(|&units| units > 0 && billing == Billing::PayPerRequest);
            self.warm[side] = asked.warm[side].or(self.warm[side]);
        }
        self.provisioned =
            asked.provisioned.or(self.provisioned).filter(|_| billing == Billing::Provisioned);
    }
}

#[derive(Deserialize)]
pub struct EncryptionInput {
    #[serde(rename = "Enabled")]
    enabled: Option<bool>,
    #[serde(rename = "SSEType")]
    kind: Option<IgnoredAny>,
    #[serde(rename = "KMSMasterKeyId")]
    key: Option<IgnoredAny>,
}

impl EncryptionInput {
    pub fn asks_for_kms(&self) -> bool {
        self.enabled == Some(true) || self.kind.is_some() || self.key.is_some()
    }
}

/// Refuses the first of these parameters that was given, since recording it would be a pretence.
pub fn refuse_unsupported(parameters: &[(&str, bool)]) -> ApiResult<()> {
    match parameters.iter().find(|(_, given)| *given) {
        Some((name, _)) => {
            Err(ApiError::invalid_parameter(format_args!("{name} is not supported by Sextant")))
        }
        None => Ok(()),
    }
}
