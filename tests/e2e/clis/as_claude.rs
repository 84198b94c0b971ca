//! `as-claude` over real CLIs.
