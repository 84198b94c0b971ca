//! One fresh instance of an adapter, with limits on its memory, its time and what it returns.
//!
//! The instance lives on a thread of its own. A call that overruns is abandoned with that thread,
//! which covers a guest that sleeps in WASI as well as one that loops; the process ends soon after.

use super::bindings::CliAdapter;
use super::contract::{self, Channel, Ending, Invocation, Outcome, Reaction, Request};
use super::{VerifiedAdapter, cache};
use crate::{Contents, Source};
use bridge_base::failure::{Failure, Kind};
use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;
use wasmtime::component::{Linker, ResourceAny, ResourceTable};
use wasmtime::{Config, Engine, ResourceLimiter, Store};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

const TICK: Duration = Duration::from_millis(50);
const MOST_TABLE_ELEMENTS: usize = 1_000_000;
const MOST_WASI_RESOURCES: usize = 10_000;

type Job = Box<dyn FnOnce(&mut Instance) + Send>;

#[derive(Clone, Copy)]
pub struct GuestLimits {
    pub memory_bytes: usize,
    pub call_time: Duration,
    pub return_bytes: usize,
}

/// The adapter has trapped, passed a limit or failed to load. It cannot be called again.
#[derive(Debug, thiserror::Error)]
#[error("The {adapter} adapter failed: {cause}")]
pub struct Fault {
    adapter: String,
    cause: String,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Kind::AdapterFault.because(format!("{fault}; report this to its author."))
    }
}

type Result<T, E = Fault> = std::result::Result<T, E>;

/// A call failed for a reason that needs no more words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Stopped(&'static str);

/// What a guest is compiled from.
struct Code {
    bytes: Arc<Cow<'static, [u8]>>,
    digest: String,
    needs_wasi: bool,
}

pub struct Guest {
    name: String,
    jobs: Sender<Job>,
    time: Duration,
}

struct Instance {
    store: Store<State>,
    pre: wasmtime::component::InstancePre<State>,
    /// An instance that has not been called yet.
    unused: Option<wasmtime::Result<CliAdapter>>,
    run: Option<(CliAdapter, ResourceAny)>,
    limits: GuestLimits,
}

/// An adapter that is being compiled, or taken from the cache.
pub struct Loading {
    guest: Guest,
    ready: Receiver<wasmtime::Result<()>>,
}

/// A call that the guest is working on.
pub struct Pending<T>(Receiver<wasmtime::Result<T>>);

impl Loading {
    /// Has the guest do the first half of [`Guest::plan`] meanwhile. The plan's time limit holds for what is left of that.
    pub fn expect_a_plan(&self) {
        // A guest that has failed to load is reported by `wait`.
        let _ = self.guest.jobs.send(Box::new(|this| this.unused = Some(this.instantiate())));
    }

    /// `go_on` can end the wait.
    pub fn wait<E: From<Fault>>(self, go_on: impl Fn() -> Result<(), E>) -> Result<Guest, E> {
        let Self { guest, ready } = self;
        loop {
            match ready.recv_timeout(TICK) {
                Ok(Ok(())) => return Ok(guest),
                Ok(Err(error)) => return Err(guest.fault(format_args!("it does not load: {error:#}")).into()),
                Err(RecvTimeoutError::Timeout) => go_on()?,
                Err(RecvTimeoutError::Disconnected) => return Err(guest.fault("it does not compile").into()),
            }
        }
    }
}

impl Guest {
    pub fn load(adapter: &VerifiedAdapter, cache: &Path, limits: GuestLimits) -> Loading {
        let (bytes, digest) = (Arc::clone(&adapter.bytes), adapter.digest.clone());
        Self::start(
            &adapter.manifest.name,
            Code { bytes, digest, needs_wasi: !adapter.imports.is_empty() },
            cache,
            limits,
        )
    }

    /// For trying out a file that nobody has signed. A guest has no authority, and no CLI starts without a [`VerifiedAdapter`].
    pub fn load_unverified(source: Source<'_>, contents: &Contents, cache: &Path, limits: GuestLimits) -> Loading {
        let code = Code { bytes: source.bytes.into(), digest: source.digest, needs_wasi: !contents.imports.is_empty() };
        Self::start(&contents.manifest.name, code, cache, limits)
    }

    fn start(name: &str, code: Code, cache: &Path, limits: GuestLimits) -> Loading {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, ready) = mpsc::channel();
        let guest = Self { name: name.into(), jobs, time: limits.call_time };
        let (cache, no_thread) = (cache.to_owned(), report.clone());
        let serve = move || match Instance::new(&code, &cache, &limits) {
            Err(error) => drop(report.send(Err(error))),
            Ok(mut instance) => {
                let _ = report.send(Ok(()));
                queue.into_iter().for_each(|job| job(&mut instance));
            }
        };
        if let Err(error) = thread::Builder::new().stack_size(8 << 20).spawn(serve) {
            let _ = no_thread.send(Err(error.into()));
        }
        Loading { guest, ready }
    }

    /// Starts afresh: nothing of an earlier plan's instance is left.
    pub fn plan(&self, request: Request) -> Result<Result<Invocation, contract::Failure>> {
        self.wait(self.call(move |this| {
            let exports = this.unused.take().unwrap_or_else(|| this.instantiate())?;
            let Instance { store, run, .. } = this;
            let planned = exports.bridge_adapter_adapter().call_plan(store, &request)?;
            Ok(planned.map(|(invocation, resource)| {
                *run = Some((exports, resource));
                invocation
            }))
        }))
    }

    pub fn feed(&self, channel: Channel, lines: String) -> Pending<Reaction> {
        self.on_run(move |methods, store, run| methods.call_feed(store, run, channel, &lines))
    }

    pub fn finish(&self, ending: Ending) -> Result<Outcome> {
        self.wait(self.on_run(move |methods, store, run| methods.call_finish(store, run, &ending)))
    }

    fn on_run<T: Send + 'static>(
        &self,
        method: impl FnOnce(contract::GuestRun<'_>, &mut Store<State>, ResourceAny) -> wasmtime::Result<T> + Send + 'static,
    ) -> Pending<T> {
        self.call(move |Instance { store, run, .. }| {
            let (exports, run) = run.as_ref().ok_or_else(|| wasmtime::Error::new(Stopped("it has no plan")))?;
            method(exports.bridge_adapter_adapter().run(), store, *run)
        })
    }

    fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Instance) -> wasmtime::Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (reply, answer) = mpsc::channel();
        let _ = self.jobs.send(Box::new(move |instance| drop(reply.send(job(instance)))));
        Pending(answer)
    }

    /// Calls are made in order, so they must be waited for in order.
    pub fn wait<T>(&self, Pending(answer): Pending<T>) -> Result<T> {
        match answer.recv_timeout(self.time) {
            Ok(result) => result.map_err(|error| match error.root_cause() {
                cause if error.is::<wasmtime::Trap>() || error.is::<Stopped>() => self.fault(cause),
                // wasmtime does not export the types of these two errors.
                cause => self
                    .fault(format_args!("what it returned is malformed or over limits.adapter_return_bytes ({cause})")),
            }),
            Err(_) => {
                Err(self.fault(format_args!("a call took over {} ms (limits.adapter_call_ms)", self.time.as_millis())))
            }
        }
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Fault {
        Fault { adapter: self.name.clone(), cause: bridge_base::text::one_line(&cause.to_string(), 400) }
    }
}

impl Instance {
    fn new(code: &Code, cache: &Path, limits: &GuestLimits) -> wasmtime::Result<Self> {
        let mut config = Config::new();
        // Nothing takes a backtrace through an adapter, and an instance is made once.
        config.wasm_backtrace_max_frames(None).native_unwind_info(false).generate_address_map(false);
        let engine = Engine::new(config.memory_init_cow(false))?;
        let component = cache::component(&engine, &code.bytes, &code.digest, cache)?;
        let mut linker = Linker::new(&engine);
        if code.needs_wasi {
            // The import check has refused files and sockets, and the context grants none either.
            wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        }
        let (store, pre) = (empty_store(&engine, limits), linker.instantiate_pre(&component)?);
        Ok(Self { store, pre, unused: None, run: None, limits: *limits })
    }

    fn instantiate(&mut self) -> wasmtime::Result<CliAdapter> {
        (self.store, self.run) = (empty_store(self.pre.engine(), &self.limits), None);
        let instance = self.pre.instantiate(&mut self.store)?;
        CliAdapter::new(&mut self.store, &instance)
    }
}

fn empty_store(engine: &Engine, limits: &GuestLimits) -> Store<State> {
    let mut table = ResourceTable::new();
    table.set_max_capacity(MOST_WASI_RESOURCES);
    let wasi = WasiCtx::builder().allow_tcp(false).allow_udp(false).max_random_size(1 << 20).build();
    let state = State { wasi, table, memory_left: limits.memory_bytes, elements_left: MOST_TABLE_ELEMENTS };
    let mut store = Store::new(engine, state);
    store.limiter(|state| state);
    store.set_hostcall_fuel(limits.return_bytes);
    store
}

struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    /// One budget for all of the component's memories.
    memory_left: usize,
    elements_left: usize,
}

fn spend(left: &mut usize, amount: usize, complaint: &'static str) -> wasmtime::Result<bool> {
    *left = left.checked_sub(amount).ok_or_else(|| wasmtime::Error::new(Stopped(complaint)))?;
    Ok(true)
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        spend(&mut self.memory_left, desired - current, "it asked for more memory than limits.adapter_memory_bytes")
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        spend(&mut self.elements_left, desired - current, "its tables grew too large")
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
