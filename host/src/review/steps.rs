//! The forum's five steps: who takes each, what it may see, and its files.

use Step::{CritiqueA, CritiqueB, ProposalA, ProposalB, Synthesis};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    A,
    B,
    Synthesizer,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::Synthesizer];

    /// The role's key in front matter, which is also the name of its flag.
    pub fn key(self) -> &'static str {
        ["agent-a", "agent-b", "synthesizer"][self as usize]
    }
}

/// An agent in a role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub id: String,
    pub name: String,
    pub adapter: String,
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    ProposalA,
    ProposalB,
    CritiqueA,
    CritiqueB,
    Synthesis,
}

/// The steps of a round run together, and see only the rounds before it.
pub const ROUNDS: [&[Step]; 3] = [&[ProposalA, ProposalB], &[CritiqueA, CritiqueB], &[Synthesis]];

impl Step {
    pub const ALL: [Self; 5] = [ProposalA, ProposalB, CritiqueA, CritiqueB, Synthesis];

    pub fn role(self) -> Role {
        [Role::A, Role::B, Role::A, Role::B, Role::Synthesizer][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["A's proposal", "B's proposal", "A's critique", "B's critique", "the synthesis"][self as usize]
    }

    pub fn round(self) -> &'static str {
        ["round-1", "round-1", "critique", "critique", "synthesis"][self as usize]
    }

    pub fn reply_file(self) -> &'static str {
        match self {
            ProposalA => "10-agent-a-round1.md",
            ProposalB => "20-agent-b-round1.md",
            CritiqueA => "30-agent-a-critique.md",
            CritiqueB => "40-agent-b-critique.md",
            Synthesis => "50-final-synthesis.md",
        }
    }

    pub fn prompt_file(self) -> &'static str {
        match self {
            ProposalA | ProposalB => "01-round1-shared-prompt.txt",
            CritiqueA => "31-agent-a-critique.prompt.txt",
            CritiqueB => "32-agent-b-critique.prompt.txt",
            Synthesis => "51-synthesis.prompt.txt",
        }
    }
}
