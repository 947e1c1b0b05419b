//! Runs the program against a mock that behaves, and against ones that break each promise.

mod mock;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use mock::{Fault, Mock};
use serde_json::Value;
use tempfile::TempDir;

struct Ran {
    status: i32,
    printed: String,
    complaint: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.printed)
            .unwrap_or_else(|_| panic!("{}{}", self.printed, self.complaint))
    }
}

fn run(folder: impl AsRef<Path>, arguments: &str) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sextant-loadtest"));
    let output =
        command.env_clear().current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        printed: text(output.stdout),
        complaint: text(output.stderr),
    }
}

const CALLS: &str = "--json --keys 50 --item-bytes 100 --connections 6 --calls 400 --seconds 100";

fn against(fault: Fault, arguments: &str) -> (Ran, Mock, TempDir) {
    let (mock, folder) = (Mock::start(fault, None), TempDir::new().unwrap());
    let ran = run(&folder, &format!("--endpoint http://127.0.0.1:{} {arguments}", mock.port));
    (ran, mock, folder)
}

#[test]
fn the_counts_are_those_that_the_server_saw() {
    let (ran, mock, _) =
        against(Fault::Conflicts, &format!("{CALLS} --workload update --retries 3"));
    let (report, state) = (ran.json(), mock.state.lock().unwrap());
    let attempts = state.operations["UpdateItem"];
    // Two writes fill the table.
    let conflicts = (attempts + 2) / 5;
    assert_eq!((ran.status, report["errors"].as_u64()), (0, Some(0)));
    assert_eq!(report["cancelled_by_conflict"], conflicts);
    assert_eq!(report["committed"], attempts - conflicts);
    assert!(report["gave_up"].as_u64().unwrap() < conflicts);
}

#[test]
fn at_a_fixed_rate_every_call_that_fell_due_is_accounted_for() {
    let (ran, ..) = against(
        Fault::None,
        "--json --keys 50 --workload put --connections 2 --seconds 0.25 --rate 200 --burst 5",
    );
    let count = |name: &str| ran.json()[name].as_u64().unwrap();
    assert_eq!(count("committed") + count("not_started"), 50);
}

#[test]
fn tokens_are_sent_unless_turned_off() {
    for (flag, sent) in [("", true), (" --no-tokens", false)] {
        let (ran, mock, _) = against(Fault::None, &format!("{CALLS} --workload transfer{flag}"));
        let state = mock.state.lock().unwrap();
        assert_eq!(ran.json()["audit"]["found"], 50_000_000);
        assert_eq!(
            state.tokens.len() as u64,
            if sent { state.operations["TransactWriteItems"] } else { 0 }
        );
        assert_eq!(state.invocation_ids > 0, sent);
    }
}

#[test]
fn half_a_transfer_fails_the_audit() {
    let (ran, ..) = against(Fault::TearsTransactions, &format!("{CALLS} --workload transfer"));
    assert_eq!((ran.status, ran.json()["audit"]["passed"].as_bool()), (3, Some(false)));
}

#[test]
fn an_empty_answer_is_not_a_commit() {
    let (ran, ..) = against(Fault::ReadsNothing, &format!("{CALLS} --workload get"));
    assert_eq!((ran.status, ran.json()["committed"].as_u64()), (1, Some(0)));
}

#[test]
fn a_table_that_is_not_its_own_is_left_alone() {
    let (ran, mock, _) = against(Fault::HasForeignTables, CALLS);
    assert!(ran.status == 1 && ran.complaint.contains("did not make it"), "{}", ran.complaint);
    assert!(mock.state.lock().unwrap().operations.keys().eq(["DescribeTable"]));
}

#[test]
fn a_correct_server_passes_though_answers_are_lost_and_calls_retried() {
    for (fault, flag) in
        [(Fault::Conflicts, ""), (Fault::LosesAnswers, ""), (Fault::LosesAnswers, " --no-tokens")]
    {
        let (ran, _, folder) = against(fault, &format!("{CALLS} --verify --retries 5{flag}"));
        let verification = &ran.json()["verification"];
        assert_eq!(ran.status, 0, "{fault:?}{flag}: {verification}");
        assert_eq!(verification["unknown_calls"] != 0, fault == Fault::LosesAnswers);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn each_broken_promise_is_told_and_its_history_saved() {
    // Most lost deletes are overwritten unseen, so a shorter run may hold no anomaly to find.
    let calls = CALLS.replace("--calls 400", "--calls 1600");
    for (fault, story) in [
        (Fault::LosesWrites, "Lost write"),
        (Fault::IgnoresTokens, "Doubled write"),
        (Fault::TearsTransactions, "Torn transaction"),
        (Fault::AppliesRefusedWrites, "Refused write is visible"),
        (Fault::LosesDeletes, "No serial order"),
    ] {
        let (ran, _, folder) = against(fault, &format!("{calls} --verify"));
        assert!(ran.status == 3 && ran.printed.contains(story), "{fault:?}: {}", ran.printed);
        let again = run(
            &folder,
            &format!("check {}", ran.json()["verification"]["saved"].as_str().unwrap()),
        );
        assert!(again.status == 3 && again.printed.contains(story), "{fault:?}: {}", again.printed);
    }
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
    let (mock, folder) =
        (Mock::start(Fault::None, Some(Arc::new(config))), TempDir::new().unwrap());
    std::fs::write(
        folder.path().join("ca.pem"),
        format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n")),
    )
    .unwrap();
    let arguments = format!("--endpoint https://127.0.0.1:{} {CALLS}", mock.port);
    assert!(run(&folder, &arguments).complaint.contains("certificate"));
    assert_eq!(run(&folder, &format!("{arguments} --ca ca.pem")).status, 0);
}

#[test]
fn a_sweep_makes_a_page_in_which_labels_stay_text() {
    let (ran, _, folder) =
        against(Fault::None, &format!("{CALLS} --workload a,C --hot-items 10,1 --label <b>|"));
    std::fs::write(folder.path().join("runs"), ran.printed.replace('\n', "\r\n")).unwrap();
    let table = run(&folder, "report runs --html page").printed;
    assert_eq!(table.lines().count(), 6);
    assert!(table.contains("| C (10 items) | 1 hot | &lt;b&gt;\\| |"), "{table}");
    let page = std::fs::read_to_string(folder.path().join("page")).unwrap();
    assert!(page.contains("<svg") && page.contains("&lt;b&gt;") && !page.contains("<b>"));
}

#[test]
fn wrong_options_are_refused_before_anything_is_sent() {
    for (arguments, complaint) in [
        ("--workload A --keys 500", "needs --keys 1009"),
        ("--workload batch-write --items 26", "from 1 to 25"),
        ("--workload put --items 5", "applies only"),
        ("--seconds NaN", "must be a number"),
        ("--endpoint 127.0.0.1", "not of the form"),
        ("--endpoint http://127.0.0.1:99999", "not of the form"),
        ("--access-key a\r\nb:c", "no space or line break"),
    ] {
        let (ran, mock, _) = against(Fault::None, arguments);
        assert!(
            ran.status > 0 && ran.complaint.contains(complaint),
            "{arguments}: {}",
            ran.complaint
        );
        assert!(mock.state.lock().unwrap().operations.is_empty());
    }
}
