//! All of MCP, in both eras, through the front and the bridge.
