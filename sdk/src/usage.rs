//! Token counts in the contract's terms.

use crate::Usage;

impl Usage {
    /// Adds the reasoning tokens to the output if the CLI's own `total` shows that it counted them apart. The input
    /// must be what the CLI counted into that total.
    #[must_use]
    pub fn with_reasoning_counted(self, total: Option<u64>) -> Self {
        let output = self.output_tokens.unwrap_or(0).saturating_add(self.reasoning_tokens.unwrap_or(0));
        let apart = total == Some(output.saturating_add(self.input_tokens.unwrap_or(0)));
        Self { output_tokens: self.output_tokens.map(|given| if apart { output } else { given }), ..self }
    }
}

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: None,
            cached_tokens: None,
            output_tokens: None,
            reasoning_tokens: None,
            cost_usd: None,
            whole_session: false,
        }
    }
}
