from langchain_core.tools import tool
from sqlalchemy import Connection, insert

from agent.tools.backoffice import Text, once, posts
from signoff import current_call, gated


@gated(summary="Publish the post “{title}”", idempotent=True)
@tool
def publish_post(title: Text, content: Text) -> str:
    """Publish a post. A reviewer may rewrite it first."""
    post_id = f"p-{current_call().request_id}"

    def publish(connection: Connection) -> str:
        connection.execute(insert(posts).values(id=post_id, title=title, content=content))
        return f"Published “{title}” as {post_id}:\n{content}"

    return once(publish)
