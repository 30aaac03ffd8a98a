"""What the agent can do: the sample tools, the user's own, and those of MCP servers.

The packaged agent's sample tools work on SQL tables, which are seeded once with the users `u-1` to `u-3`, the
orders `o-1` to `o-4` and four cities. Each checks its facts again when it runs, and fails if they have moved.

- `send_email` takes one recipient, and makes its Message-ID from the request's id.
- `refund_order` takes whole cents, never more than is left, and records its approvers.
- `mark_orders` shows the rows that would change, and can be undone.
- `delete_conversation` deletes another thread of the requester's. Its audit trail stays.
"""

from collections.abc import Sequence

from langchain_core.tools import BaseTool

from agent.tools.cities import lookup_city_info
from agent.tools.conversations import delete_conversation
from agent.tools.mail import send_email
from agent.tools.orders import lookup_order, refund_order
from agent.tools.posts import publish_post
from agent.tools.statuses import mark_orders
from agent.tools.users import delete_user, lookup_user, update_user_info
from signoff.settings import Settings
from signoff.tools import modules
from signoff.tools.mcp import WhenDown, mcp_tools
from signoff.tools.questions import ask_human

SAMPLES: tuple[BaseTool, ...] = (
    lookup_city_info,
    lookup_user,
    lookup_order,
    send_email,
    update_user_info,
    publish_post,
    refund_order,
    mark_orders,
    delete_conversation,
    delete_user,
)


def configured_tools(settings: Settings, when_down: WhenDown | None = None) -> list[BaseTool]:
    packaged = [*(SAMPLES if settings.sample_tools else ()), ask_human]
    # A user's module may import a packaged tool, which is then the same tool and no clash.
    own = [
        tool for tool in modules.import_tools(settings.tools) if not any(tool is other for other in packaged)
    ]
    own += mcp_tools(settings, when_down)
    # This sample came after 0.2, when a user may have had a tool of its name.
    if any(tool.name.lower() == mark_orders.name for tool in own):
        packaged = [tool for tool in packaged if tool is not mark_orders]
    tools = [*packaged, *own]
    refuse_clashes(tools)
    return tools


def refuse_clashes(tools: Sequence[BaseTool]) -> None:
    modules.refuse_clashes(tools, samples={tool.name for tool in SAMPLES})
