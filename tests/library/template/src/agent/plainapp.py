from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from signoff.server.app import mount

app = mount(Starlette(routes=[Route("/api/hello", lambda request: JSONResponse("Hello"))]))
