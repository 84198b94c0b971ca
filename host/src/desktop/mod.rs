//! Prompts for a desktop IDE.
