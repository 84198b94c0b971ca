//! Joins an [`Adapter`] to the WIT resource. Used by `export!` and the test kit; not public API.

use std::cell::RefCell;
use std::marker::PhantomData;

use crate::bindings::{Channel, Guest, GuestRun, Reaction, Run};
use crate::{Adapter, Ending, Failure, Invocation, Outcome, Request, Turn};

pub struct Component<A>(PhantomData<A>);

impl<A: Adapter> Guest for Component<A> {
    type Run = Running<A>;

    fn plan(request: Request) -> Result<(Invocation, Run), Failure> {
        let (adapter, invocation) = A::plan(&request)?;
        Ok((invocation, Run::new(Running::new(adapter, &request))))
    }
}

/// The adapter and its turn. The cell is empty once the run has finished.
pub struct Running<A>(RefCell<Option<(A, Turn)>>);

impl<A> Running<A> {
    pub(crate) fn new(adapter: A, request: &Request) -> Self {
        Self(RefCell::new(Some((adapter, Turn::of(request)))))
    }
}

impl<A: Adapter> GuestRun for Running<A> {
    fn feed(&self, channel: Channel, lines: String) -> Reaction {
        let mut state = self.0.borrow_mut();
        let Some((adapter, turn)) = state.as_mut() else {
            return Turn::default().take_reaction(channel);
        };
        for whole in whole_lines(&lines) {
            let line = whole.strip_suffix('\n').map_or(whole, |line| line.strip_suffix('\r').unwrap_or(line));
            match channel {
                Channel::Stdout => turn.cancel_timer(),
                Channel::Stderr => turn.count_stderr_line(),
            }
            match channel {
                Channel::Stdout if A::SKIP.iter().any(|start| line.starts_with(start)) => {}
                Channel::Stdout if A::KEEP_LINE_ENDINGS => adapter.stdout(whole, turn),
                Channel::Stdout => adapter.stdout(line, turn),
                Channel::Stderr => adapter.stderr(line, turn),
            }
        }
        turn.take_reaction(channel)
    }

    fn finish(&self, ending: Ending) -> Outcome {
        match self.0.take() {
            Some((adapter, turn)) => adapter.finish(turn, &ending),
            None => Turn::default().outcome(&ending),
        }
    }
}

/// Splits like `split_inclusive('\n')`, but with memchr, which uses SIMD.
fn whole_lines(text: &str) -> impl Iterator<Item = &str> {
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end])).filter(|line| !line.is_empty())
}
