//! Drives a component as a runner would, with a recording in place of the CLI.

use super::Checked;
use super::recording::{Case, Recording};
use bridge_adapter::contract::{self, Action, Channel, Invocation, Outcome};
use bridge_adapter::{CheckedPlan, Conditions, Guest, PlanError};
use bridge_manifest::parameter::{Parameter, plain};
use bridge_manifest::{Argument, Manifest, SLOTS, Tier};
use serde_json::{Map, Value};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;

const STDERR_BYTES: usize = 8192;

pub struct Bench {
    pub manifest: Manifest,
    guest: Guest,
    crashed: Cell<bool>,
}

pub struct Plan {
    pub invocation: Invocation,
    pub checked: CheckedPlan,
}

pub struct Replay {
    pub outcome: Outcome,
    /// What the adapter wrote to stdin after the start.
    pub written: String,
    /// The index of the line on which the adapter first said `done`.
    pub done_at: Option<usize>,
}

impl Bench {
    pub fn new(guest: Guest, manifest: Manifest) -> Self {
        Self { manifest, guest, crashed: Cell::new(false) }
    }

    /// Whether a call to the adapter has faulted, after which no other call can be made.
    pub fn has_crashed(&self) -> bool {
        self.crashed.get()
    }

    fn survive<T>(&self, call: Result<T, bridge_adapter::Fault>) -> Checked<T> {
        call.map_err(|fault| {
            self.crashed.set(true);
            fault.to_string()
        })
    }

    /// Starts a fresh instance. The inner error is a proper refusal, by the adapter or by the host.
    pub fn plan(&self, case: &Case) -> Checked<Result<Plan, String>> {
        let (tier, prompt) = (case.tier, case.prompt.as_deref().unwrap_or("Hello."));
        let confined = case.confined != Some(false) && tier != Tier::FullAccess;
        let options = with_defaults(&case.options, &self.manifest.options);
        let fields = |map: &Map<String, Value>| map.iter().map(|(name, it)| (name.clone(), it.to_string())).collect();
        let planned = self.survive(self.guest.plan(contract::Request {
            run_id: "run".into(),
            nonce: case.nonce.clone().unwrap_or_else(|| "0123456789abcdef".repeat(2)),
            prompt: prompt.into(),
            instructions: case.instructions.clone(),
            session: case.session.clone(),
            resume: case.resume,
            model: case.model.clone(),
            tier: tier.into(),
            options: fields(&options),
            config: fields(&with_defaults(&case.config, &self.manifest.settings)),
            timeout_ms: 1_800_000,
            confined,
            workspace: "/workspace".into(),
            extra: Vec::new(),
        }))?;
        let invocation = match planned {
            Ok(invocation) => invocation,
            Err(refusal) => return Ok(Err(refusal.message)),
        };

        let manifest = self.manifest_for(case)?;
        let paths = SLOTS.map(String::from).into_iter().chain(manifest.folders.keys().map(|it| format!("folder:{it}")));
        let mut slots: BTreeMap<String, OsString> =
            paths.map(|slot| (slot.clone(), format!("/{slot}").into())).collect();
        slots.insert("prompt".into(), invocation.prompt.as_deref().unwrap_or(prompt).into());
        for (slot, value) in [("model", &case.model), ("session", &case.session)] {
            slots.remove(slot);
            slots.extend(value.iter().map(|value| (slot.into(), value.into())));
        }
        slots.extend(options.iter().map(|(name, value)| (format!("option:{name}"), plain(value).into())));
        let conditions = Conditions { manifest: &manifest, tier, confined, options: &options, slots: &slots };
        match CheckedPlan::new(&invocation, &conditions) {
            Ok(checked) => Ok(Ok(Plan { invocation, checked })),
            Err(refusal @ (PlanError::LeadingDash(_) | PlanError::Unfit(_))) => Ok(Err(refusal.to_string())),
            Err(fault) => Err(format!("the adapter {fault}")),
        }
    }

    /// For a generic adapter, the case's `args` stand for the operator's.
    fn manifest_for(&self, case: &Case) -> Checked<Manifest> {
        let mut manifest = self.manifest.clone();
        for word in case.config.get(bridge_manifest::ARGS).and_then(Value::as_array).into_iter().flatten() {
            manifest.arguments.extend(self.manifest.generic.then_some(Argument::always(plain(word).try_into()?)));
        }
        Ok(manifest)
    }

    /// Plans a recording's own request, which must not be refused, and plays it.
    pub fn replay(&self, recording: &Recording) -> Checked<(Plan, Replay)> {
        let plan = self.plan(&recording.request)?.map_err(|refusal| format!("its request was refused: {refusal}"))?;
        Ok((plan, self.play(recording)?))
    }

    /// Feeds a recording's output to the instance that planned last.
    pub fn play(&self, recording: &Recording) -> Checked<Replay> {
        let (mut written, mut stderr, mut done_at) = (String::new(), String::new(), None);
        for (index, (channel, lines)) in recording.lines.iter().enumerate() {
            for action in self.survive(self.guest.wait(self.guest.feed(*channel, lines.clone())))?.actions {
                match action {
                    Action::WriteStdin(text) => written += &text,
                    Action::Done => done_at = done_at.or(Some(index)),
                    Action::CloseStdin | Action::DoneAfter(_) => {}
                }
            }
            if *channel == Channel::Stderr {
                stderr += lines;
            }
        }
        let outcome = self.survive(self.guest.finish(contract::Ending {
            exit_code: recording.exit_code,
            signal: recording.exit_code.is_none().then_some(15),
            stopped: recording.stopped.map(str::to_owned),
            stderr: stderr.split_off(stderr.ceil_char_boundary(stderr.len().saturating_sub(STDERR_BYTES))),
            output_file: recording.output_file.clone(),
            extra: Vec::new(),
        }))?;
        Ok(Replay { outcome, written, done_at })
    }
}

fn with_defaults(given: &Map<String, Value>, declared: &BTreeMap<String, Parameter>) -> Map<String, Value> {
    let defaults = declared.iter().filter_map(|(name, it)| Some((name.clone(), it.default.clone()?)));
    defaults.chain(given.clone()).collect()
}
