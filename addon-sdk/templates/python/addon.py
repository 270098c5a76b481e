"""A hivemesh addon."""

from hivemesh import Addon, Call, ToolError

addon = Addon("my-addon")


@addon.tool(read_only=True)
async def hello(call: Call, name: str) -> str:
    """Greet someone by name."""
    if not name.strip():
        raise ToolError("`name` is empty")
    call.log("debug", "greeting someone")
    return f"{addon.config.get('greeting', 'Hello')}, {name}!"


if __name__ == "__main__":
    addon.serve()
