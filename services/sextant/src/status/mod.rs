//! `sextant status`: asks every node, and says what is wrong.
//!
//! Nodes answer at different moments, so under load no two agree on the latest entry. A replica
//! counts as caught up when it has applied all that its leader had committed at the first asking,
//! and it is given a moment to do so.

mod report;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use sextant_transport::{Clock, Host, Links};
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};

use crate::command_line::StatusFlags;
use crate::config::{Cluster, random_node};
use crate::process;
use crate::survey::Survey;
use report::Report;

const INTERVAL: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(1);

pub fn run(flags: StatusFlags) -> Result<()> {
    let (cluster, me) = (Cluster::read(&flags.config)?, random_node());
    let membership = cluster.membership(me, &flags.name)?;
    let report = process::run(&mut Builder::new_current_thread(), async move {
        let links = Links::start(membership, None);
        let (survey, statuses) = Survey::new(cluster.layout.storage_nodes(), INTERVAL);
        let up = links.up();
        let mut report = None;
        let asking = async {
            wait_until(|| {
                statuses.borrow().len() == cluster.layout.storage_nodes().len()
                    && up.borrow().len() == cluster.file.nodes().count()
            })
            .await;
            let first = statuses.borrow().clone();
            wait_until(|| {
                let latest = Report::new(&cluster, &up.borrow(), &first, &statuses.borrow());
                report.insert(latest).is_settled()
            })
            .await;
        };
        let host = Host::new(Clock::start(), me, survey).with_links(links);
        host.run(asking).await.map_err(|cause| anyhow!(cause))?;
        Ok(report.expect("it is made at least once"))
    })?;
    process::print(&if flags.json {
        serde_json::to_string_pretty(&report)?
    } else {
        report.text()
    })?;
    ensure!(report.healthy, "the cluster is not healthy");
    Ok(())
}

async fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() && Instant::now() < deadline {
        sleep(INTERVAL / 2).await;
    }
}
