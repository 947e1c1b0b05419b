//! `sextant status`: asks every node, and says what is wrong.
//!
//! Nodes answer at different moments, so under load no two agree on the latest entry. A replica
//! counts as caught up when it has applied all that its leader had committed at the first asking,
//! and it is given a moment to do so.

mod report;

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::admin::{self, INTERVAL, Survey};
use crate::command_line::StatusFlags;
use crate::process;
use report::Report;

const PATIENCE: Duration = Duration::from_secs(1);

pub fn run(flags: StatusFlags) -> Result<()> {
    admin::visit(&flags.admin, async move |cluster, caller| {
        let first = Survey::first(&caller, PATIENCE).await;
        let (mut report, deadline) =
            (Report::new(&cluster, &first, &first), caller.now() + PATIENCE);
        while !report.is_settled() && caller.now() < deadline {
            caller.sleep(INTERVAL).await;
            report = Report::new(&cluster, &first, &Survey::take(&caller).await);
        }
        process::print(&if flags.json {
            serde_json::to_string_pretty(&report)?
        } else {
            report.text()
        })?;
        ensure!(report.healthy, "the cluster is not healthy");
        Ok(())
    })
}
