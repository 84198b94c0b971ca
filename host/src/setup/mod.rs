//! Registration with MCP clients.
