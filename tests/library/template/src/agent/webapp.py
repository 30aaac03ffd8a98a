from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from fastapi.responses import PlainTextResponse
from langgraph_sdk import get_client

from signoff.server.app import mount


@asynccontextmanager
async def lifespan(app):
    app.state.greeting = "Hello"
    yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(HTTPException)
async def in_our_own_words(request, error):
    return PlainTextResponse(f"Oops: {error.detail}", error.status_code)


@app.get("/api/hello")
async def hello(fail: bool = False):
    if fail:
        raise HTTPException(418, "tea")
    return app.state.greeting


@app.post("/webhook")
async def webhook(order: str):
    thread = await get_client().threads.create()
    message = {"role": "user", "content": f'refund {{"order": "{order}", "amount": 1}}'}
    await get_client().runs.wait(thread["thread_id"], "support", input={"messages": [message]})


mount(app)
