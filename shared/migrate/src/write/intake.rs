//! A table that is being filled.
//!
//! From its first item to its last setting, the table has the tag [`UNFINISHED`]. That tells
//! people not to trust it yet, and tells a later run which input it was fed and how far that got.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::definition::{Definition, GLOBAL};
use crate::flags::{Import, Inward};
use crate::progress::say;
use crate::server::{Server, list, until};

pub const UNFINISHED: &str = "sextant:unfinished";
/// Each save is a change to the table, which every partition has to hear of.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// Whether a table that exists may be filled as it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Never,
    IfEmpty,
    Always,
}

impl Reuse {
    pub fn of(flags: &Import) -> Reuse {
        if flags.append { Reuse::Always } else { Reuse::IfEmpty }
    }
}

/// In rows, or for a copy in segments.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub done: u64,
    pub total: u64,
    /// The window of rows that is being written.
    pub start: u64,
    pub end: u64,
}

/// What the tag says.
#[derive(Clone, Copy, Default)]
struct Mark {
    input: u64,
    /// Whether the command made the table, and so is to give it its settings.
    made: bool,
    position: Position,
}

impl Mark {
    fn tag(&self) -> Value {
        let Mark { input, made, position: Position { done, total, start, end } } = self;
        let origin = if *made { "made" } else { "found" };
        let value = format!("{input:016x} {origin} {done} of {total} in {start} {end}");
        json!({"Key": UNFINISHED, "Value": value})
    }

    fn of(server: &Server, table: &Value) -> Result<Option<Mark>> {
        let parse = |tag: &Value| {
            let words: Vec<&str> = tag["Value"].as_str()?.split(' ').collect();
            let [input, origin, done, "of", total, "in", start, end] = words[..] else {
                return None;
            };
            let [done, total, start, end] = [done, total, start, end].map(|it| it.parse().ok());
            let position = Position { done: done?, total: total?, start: start?, end: end? };
            let input = u64::from_str_radix(input, 16).ok()?;
            (done <= total).then_some(Mark { input, made: origin == "made", position })
        };
        let tags = server.tags(table).context("cannot read the table's tags")?;
        Ok(tags.iter().find(|tag| tag["Key"] == UNFINISHED).and_then(parse))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Make,
    Replace,
    Use,
    Resume,
}

pub struct Intake<'a> {
    pub server: &'a Server,
    pub name: &'a str,
    /// What the items have to fit.
    pub definition: Definition,
    may_replace: bool,
    description: Value,
    start: Start,
    mark: Mark,
    /// `None` if the key may not tag the table.
    saved: Option<Instant>,
}

impl<'a> Intake<'a> {
    /// Decides what to do about the table, and changes nothing.
    pub fn plan(
        server: &'a Server,
        name: &'a str,
        wanted: Option<&Definition>,
        flags: &Inward,
        reuse: Reuse,
    ) -> Result<Intake<'a>> {
        let existing = server.find(name)?;
        let mark = existing.as_ref().map(|table| Mark::of(server, table)).transpose()?.flatten();
        let start = match (&existing, mark) {
            (None, _) => Start::Make,
            (_, Some(_)) if flags.resume => Start::Resume,
            _ if flags.replace => Start::Replace,
            (_, Some(_)) => bail!(
                "an earlier run left the table {name:?} unfinished: add --resume to go on with \
                 it, or --replace to delete it and start again"
            ),
            _ if reuse == Reuse::Never => {
                bail!("the table {name:?} exists: add --replace to delete it, or use --rename")
            }
            _ if reuse == Reuse::Always || is_empty(server, name)? => Start::Use,
            _ => bail!("the table {name:?} has items: add --append, or --replace to delete it"),
        };
        let description = existing.unwrap_or_default();
        let made = start == Start::Make || flags.replace || mark.is_some_and(|mark| mark.made);
        let definition = if made {
            wanted.cloned().with_context(|| {
                format!("to make the table {name:?}, give its key, as in --key id:S, or --schema")
            })?
        } else {
            let found = Definition::of_description(&description);
            let same_key = wanted.map_or(Ok(true), |it| anyhow::Ok(it.key()? == found.key()?))?;
            ensure!(same_key, "the table {name:?} exists, and has another key than the input");
            found
        };
        let mark =
            mark.filter(|_| start == Start::Resume).unwrap_or(Mark { made, ..Mark::default() });
        let (may_replace, saved) = (flags.replace, Some(Instant::now()));
        Ok(Intake { server, name, definition, may_replace, description, start, mark, saved })
    }

    /// Says which input this is, so that only the same one is resumed. It changes nothing either.
    pub fn identify(&mut self, input: u64) -> Result<()> {
        let name = self.name;
        if self.start == Start::Resume && self.mark.input != input {
            ensure!(
                self.may_replace,
                "the table {name:?} was begun from another input, or with other flags: add \
                 --replace to start again, or remove its tag {UNFINISHED} to keep what it has"
            );
            (self.start, self.mark) = (Start::Replace, Mark { made: true, ..Mark::default() });
        }
        let is_protected = self.description["DeletionProtectionEnabled"] == true;
        ensure!(
            !(self.start == Start::Replace && is_protected),
            "the table {name:?} is protected against deletion, so it cannot be replaced"
        );
        self.mark.input = input;
        Ok(())
    }

    pub fn begin(&mut self) -> Result<()> {
        let Intake { server, name, .. } = *self;
        match self.start {
            Start::Make | Start::Replace => {
                self.make().with_context(|| format!("cannot make the table {name:?}"))?;
            }
            Start::Resume => {
                let Position { done, total, .. } = self.mark.position;
                say(&format!("resuming {name} at {}%", done * 100 / total.max(1)));
            }
            Start::Use => match self.tag(json!([self.mark.tag()])) {
                Err(failure) if !failure.cause.may_pass() => {
                    say(&format!("this run cannot be resumed, as it cannot tag {name}: {failure}"));
                    self.saved = None;
                }
                outcome => outcome?,
            },
        }
        self.description = until(|| {
            Ok(Some(server.describe(name)?).filter(|table| table["TableStatus"] != "CREATING"))
        })?;
        Ok(())
    }

    fn make(&self) -> Result<()> {
        let Intake { server, name, .. } = *self;
        let mut request = self.definition.first_request();
        (request["TableName"], request["Tags"]) = (name.into(), json!([self.mark.tag()]));
        let create = || server.call_unless("CreateTable", &request, "ResourceInUseException");
        // A definition is judged before its name is, so a bad one costs nobody the old table.
        let mut made = create()?.is_some();
        if !made && self.start == Start::Replace {
            let named = json!({"TableName": name});
            server.call_unless("DeleteTable", &named, "ResourceNotFoundException")?;
            until(|| Ok(server.find(name)?.is_none().then_some(())))?;
            made = create()?.is_some();
        }
        if !made {
            // The first of two attempts may have made it.
            let mark = Mark::of(server, &server.describe(name)?)?;
            ensure!(mark.is_some_and(|it| it.input == self.mark.input), "somebody else just did");
        }
        Ok(())
    }

    pub fn position(&self) -> Position {
        self.mark.position
    }

    pub fn is_due(&self) -> bool {
        self.saved.is_some_and(|saved| saved.elapsed() >= SAVE_INTERVAL)
    }

    /// All before the position must have been written.
    pub fn save(&mut self, position: Position) -> Result<()> {
        self.mark.position = position;
        if self.saved.is_some() {
            self.tag(json!([self.mark.tag()])).context("cannot record the progress")?;
            self.saved = Some(Instant::now());
        }
        Ok(())
    }

    fn tag(&self, tags: Value) -> Result<(), sextant_client::Failure> {
        let request = json!({"ResourceArn": self.description["TableArn"], "Tags": tags});
        self.server.call("TagResource", &request).map(drop)
    }

    /// Gives a table that was made here all that it has gone without.
    pub fn finish(&self) -> Result<()> {
        let Intake { server, name, definition, .. } = self;
        if !self.mark.made {
            return Ok(());
        }
        let settled = || {
            let is_settled = |table: &Value| {
                table["TableStatus"] == "ACTIVE"
                    && list(&table[GLOBAL]).all(|index| index["IndexStatus"] == "ACTIVE")
            };
            until(|| Ok(Some(server.describe(name)?).filter(is_settled)))
        };
        let change = |operation: &str, mut request: Value| {
            request["TableName"] = (*name).into();
            server
                .call(operation, &request)
                .with_context(|| format!("{operation} failed on {name}"))?;
            settled().map(drop)
        };
        let (wanted, table) = (&definition.create_table, settled()?);
        for index in list(&wanted[GLOBAL]) {
            if !list(&table[GLOBAL]).any(|it| it["IndexName"] == index["IndexName"]) {
                say(&format!("building the index {} of {name}", index["IndexName"]));
                let attributes = definition.attributes_of([index].into_iter());
                let updates = json!([{"Create": index}]);
                change(
                    "UpdateTable",
                    json!({"AttributeDefinitions": attributes, "GlobalSecondaryIndexUpdates": updates}),
                )?;
            }
        }
        let stream = &wanted["StreamSpecification"];
        if stream["StreamEnabled"] == true && table["StreamSpecification"]["StreamEnabled"] != true
        {
            change("UpdateTable", json!({"StreamSpecification": stream}))?;
        }
        if let Some(days) = definition.recovery_days {
            let window = json!({"PointInTimeRecoveryEnabled": true, "RecoveryPeriodInDays": days});
            change("UpdateContinuousBackups", json!({"PointInTimeRecoverySpecification": window}))?;
        }
        if let Some(attribute) = &definition.time_to_live_attribute {
            let now = server.call("DescribeTimeToLive", &json!({"TableName": name}))?;
            if now["TimeToLiveDescription"]["TimeToLiveStatus"] == "DISABLED" {
                let expiry = json!({"Enabled": true, "AttributeName": attribute});
                change("UpdateTimeToLive", json!({"TimeToLiveSpecification": expiry}))?;
            }
        }
        if wanted["DeletionProtectionEnabled"] == true {
            change("UpdateTable", json!({"DeletionProtectionEnabled": true}))?;
        }
        Ok(())
    }

    /// The table's own tags come after the mark has gone, since they may take all the room.
    pub fn unmark(&self) -> Result<()> {
        if self.saved.is_some() {
            let request =
                json!({"ResourceArn": self.description["TableArn"], "TagKeys": [UNFINISHED]});
            self.server.call("UntagResource", &request)?;
        }
        let tags = &self.definition.create_table["Tags"];
        if self.mark.made && list(tags).next().is_some() {
            self.tag(tags.clone()).with_context(|| format!("cannot tag {}", self.name))?;
        }
        Ok(())
    }
}

fn is_empty(server: &Server, table: &str) -> Result<bool> {
    let mut request = json!({"TableName": table, "Limit": 1, "ConsistentRead": true});
    loop {
        let page = server.call("Scan", &request).with_context(|| format!("cannot scan {table}"))?;
        if page["Count"] != 0 || page["LastEvaluatedKey"].is_null() {
            return Ok(page["Count"] == 0);
        }
        request["ExclusiveStartKey"] = page["LastEvaluatedKey"].clone();
    }
}
