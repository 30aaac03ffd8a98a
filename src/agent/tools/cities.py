import json

from langchain_core.tools import tool
from sqlalchemy import select

from agent.tools.backoffice import cities, database
from signoff import gated


@gated(summary="Look up the city {city}", idempotent=True)
@tool
def lookup_city_info(city: str) -> str:
    """Look up a city by its English or local name."""
    with database().read() as connection:
        known = connection.execute(select(cities)).all()
    for row in known:
        if city.strip().casefold().removesuffix("市") in (row.name.casefold(), row.local_name.casefold()):
            return json.dumps(row._asdict(), ensure_ascii=False)
    return f"Nothing is known about {city}. Known cities: {', '.join(row.name for row in known)}."
