//! The change report, `send_to_app` and `as-claude`.
