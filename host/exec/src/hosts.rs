//! Decides for the proxy: by the reach's list, and beyond that by the person's answers.

use bridge_manifest::hosts::{HostPattern, Target, Verdict};
use bridge_policy::Allowlist;
use bridge_proxy::Decider;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// An agent must not be able to wear the person down.
const MOST_QUESTIONS: usize = 5;

/// Puts a question to the person.
pub trait Asker: Send + Sync {
    /// Blocks until the answer has come and is audited. True if it allows the target.
    fn ask(&self, target: &Target) -> bool;

    /// The run has ended. A question that is open, or that comes later, gets no answer.
    fn close(&self);
}

struct Asked {
    target: Target,
    /// What `--allow-host` would cover.
    pattern: HostPattern,
    /// None while the question is open.
    allowed: Option<bool>,
}

#[derive(Clone)]
pub(crate) struct Hosts(Arc<Shared>);

struct Shared {
    list: Allowlist,
    unasked: Vec<HostPattern>,
    asker: Option<Arc<dyn Asker>>,
    asked: Mutex<Vec<Asked>>,
    /// One question is open at a time.
    turn: Mutex<()>,
}

impl Hosts {
    pub fn new(list: Allowlist, unasked: Vec<HostPattern>, asker: Option<Arc<dyn Asker>>) -> Self {
        Self(Arc::new(Shared { list, unasked, asker, asked: Mutex::default(), turn: Mutex::default() }))
    }

    fn asked(&self) -> MutexGuard<'_, Vec<Asked>> {
        self.0.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the targets that were asked about and not allowed. The child may have hung up before the answer.
    pub fn close(&self) -> Vec<Target> {
        self.0.asker.iter().for_each(|asker| asker.close());
        let _turn = self.0.turn.lock();
        self.asked().iter().filter(|it| it.allowed != Some(true)).map(|it| it.target.clone()).collect()
    }
}

impl Decider for Hosts {
    fn judge(&self, target: &Target) -> Verdict {
        let allows = |it: &Asked| it.allowed == Some(true) && it.pattern.matches(target);
        match self.0.list.judge(target) {
            Verdict::Refused if self.0.list.could_allow(target) && self.asked().iter().any(allows) => Verdict::Allowed,
            verdict => verdict,
        }
    }

    fn may_ask(&self, target: &Target) -> bool {
        let Shared { list, unasked, asker, .. } = &*self.0;
        if asker.is_none() || list.judge(target) != Verdict::Refused || !list.could_allow(target) {
            return false;
        }
        let asked = self.asked();
        match asked.iter().find(|it| it.pattern.matches(target)) {
            Some(it) => it.allowed.is_none(),
            None => asked.len() < MOST_QUESTIONS && !unasked.iter().any(|it| it.matches(target)),
        }
    }

    fn ask(&self, target: &Target) {
        let _turn = self.0.turn.lock();
        let (Some(asker), true) = (&self.0.asker, self.may_ask(target)) else { return };
        let pattern = target.as_setting().parse().unwrap_or_else(|_| target.clone().into());
        self.asked().push(Asked { target: target.clone(), pattern, allowed: None });
        let allowed = asker.ask(target);
        self.asked().last_mut().into_iter().for_each(|asked| asked.allowed = Some(allowed));
    }

    fn advice(&self, target: &Target) -> String {
        self.0.list.advice(target)
    }
}
