//! How a run ended: the adapter's word, the host's own reasons over it, and what to do next.

use super::recorder::Recorder;
use super::supervise::Stop;
use crate::stall::Stall;
use bridge_adapter::{Guest, contract};
use bridge_base::failure::{Failure, Kind};
use bridge_base::outcome::Refusal;
use bridge_base::outcome::RefusalKind;
use bridge_base::text;
use bridge_confine::{Exit, Layer};
use bridge_manifest::Manifest;
use bridge_proxy::Unreachable;
use bridge_store::Ending;

const MOST_DETAIL_BYTES: usize = 1 << 20;

/// An adapter can report the CLI's failures, not the host's.
pub fn failure(reported: contract::Failure) -> Failure {
    let kind = reported.kind.parse().ok();
    let kind =
        kind.filter(|kind| !matches!(kind, Kind::CliMissing | Kind::AdapterFault | Kind::Interrupted | Kind::Limit));
    kind.unwrap_or(Kind::CliFailed).because(text::one_line(&reported.message, 2000))
}

/// `earlier` is the error that the CLI had reported and not got past. Where that says what to do, more time would not help.
pub fn timed_out(timeout_ms: u64, earlier: Option<Failure>) -> Failure {
    let stopped = format!("The run was stopped after {timeout_ms} ms.");
    let Some(Failure { kind, message }) = earlier.filter(|earlier| earlier.kind != Kind::Timeout) else {
        return Kind::Timeout.because(stopped);
    };
    let kind = if matches!(kind, Kind::Auth | Kind::Quota | Kind::RateLimit) { kind } else { Kind::Timeout };
    kind.because(format!("{stopped} Its last error was: {message}"))
}

/// Returns why the run did not complete, if it did not. After a time-out, the adapter's failure is left in `ending`.
pub fn ask_adapter(
    guest: &Guest,
    exit: Exit,
    stop: Option<Stop>,
    output_file: Option<String>,
    recorder: &mut Recorder<'_>,
    ending: &mut Ending,
) -> Option<Stop> {
    let stopped = match &stop {
        // An instance that has trapped or overrun cannot be called again.
        Some(Stop::Failed(failure)) if failure.kind == Kind::AdapterFault => return stop,
        Some(Stop::Failed(_)) => Some("limit"),
        Some(Stop::Done) => Some("done"),
        Some(Stop::TimedOut) => Some("timeout"),
        Some(Stop::Canceled) => Some("canceled"),
        None => None,
    };
    let finish = || {
        let outcome = guest.finish(contract::Ending {
            exit_code: exit.code,
            signal: exit.signal,
            stopped: stopped.map(str::to_owned),
            stderr: recorder.stderr_tail().into(),
            output_file,
            extra: Vec::new(),
        })?;
        let mut room = MOST_DETAIL_BYTES;
        for (name, json) in outcome.details {
            if let Some((left, value)) = room
                .checked_sub(name.len() + json.len())
                .and_then(|left| Some((left, serde_json::from_str(&json).ok()?)))
            {
                room = left;
                ending.details.insert(name, value);
            }
        }
        recorder.events(outcome.events)?;
        recorder.outcome(outcome.answer, outcome.session, outcome.usage)?;
        outcome.failure.map(failure).map_or(Ok(()), Err)
    };
    let failed = { finish }().err();
    ending.error = failed.clone().filter(|_| matches!(stop, Some(Stop::TimedOut)));
    stop.filter(|stop| !matches!(stop, Stop::Done)).or(failed.map(Stop::Failed))
}

/// Completes a failure's message with what to do next.
pub fn advise(
    ending: &mut Ending,
    manifest: &Manifest,
    unreachable: &[Unreachable],
    stall: &Stall,
    ignores_proxy: bool,
    recorder: &mut Recorder<'_>,
) {
    let Some(Failure { kind, message }) = &mut ending.error else { return };
    // The host's own refusals, made before the CLI started, name their fix already.
    let Some(report) =
        recorder.progress().confinement.clone().or((*kind == Kind::Timeout).then(bridge_confine::Report::unconfined))
    else {
        return;
    };
    // A CLI cannot tell the proxy's refusal from its provider's, and may take it for a wrong key.
    if stall.missed_a_provider() && matches!(kind, Kind::CliFailed | Kind::Auth | Kind::BadOutput) {
        *kind = Kind::Denied;
    }
    let name = &manifest.name;
    let sign_in = manifest.sign_in.clone().unwrap_or_else(|| format!("sign in to {name}"));
    let mut advice = vec![match kind {
        Kind::Auth => format!("To sign in, {sign_in}."),
        Kind::Quota => "Wait for the quota to reset, or pick another model or agent.".into(),
        Kind::RateLimit => "Wait a moment and try again.".into(),
        Kind::Timeout => format!("Raise timeout_ms or {}, or resume the session.", manifest.variable("TIMEOUT_MS")),
        Kind::SessionNotFound => "Leave out session_id to start a new session.".into(),
        Kind::BadOutput | Kind::CliFailed => "Try again, or run `bridge-host doctor` to check the CLI.".into(),
        Kind::Denied | Kind::CliMissing | Kind::AdapterFault | Kind::Interrupted | Kind::InvalidInput | Kind::Limit => {
            String::new()
        }
    }];
    if *kind == Kind::Auth && manifest.keyring && report.layers.contains(&Layer::Landlock) && !recorder.has_secrets() {
        advice.push("The system keyring is out of the jail's reach, and the host found no sign-in there. It reads one with `secret-tool`; or use the CLI's token variable or file store.".into());
        recorder.refuse(Refusal::new(RefusalKind::Keyring, "the system keyring", sign_in));
    }
    if !matches!(kind, Kind::Quota | Kind::RateLimit | Kind::SessionNotFound | Kind::AdapterFault | Kind::Limit) {
        let (suspects, all) = (stall.suspects(), &recorder.progress().refused);
        let others = all.iter().filter(|it| it.kind != RefusalKind::Keyring && !suspects.contains(it));
        let refused = suspects.iter().chain(others).take(3);
        advice.extend(refused.map(|it| {
            let command = it.command.as_ref().map(|command| format!(" For this workspace, run `{command}`."));
            let what = if it.kind == RefusalKind::Credential { "A key that is not the user's, sent to " } else { "" };
            format!("{what}{} was refused; allow it with {}.{}", it.target, it.allow_with, command.unwrap_or_default())
        }));
        advice.extend(unreachable.first().map(|trouble| {
            format!(
                "{trouble}{}.",
                if ignores_proxy { "; set BRIDGE_BYPASS_PROXY=false to use your proxy" } else { "" }
            )
        }));
    }
    if !message.ends_with(['.', '!', '?']) {
        message.push('.');
    }
    advice.iter().filter(|it| !it.is_empty()).for_each(|sentence| *message += &format!(" {sentence}"));
}
