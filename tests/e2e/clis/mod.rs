//! The real CLIs, confined, against the scripted model.
