"""What the model is sent: any result in a form that it takes, and no more than fits."""

import base64
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.sqlite import SqliteSaver

from agent.models.trimming import fit, tokens
from signoff.errors import SignoffError
from tests.harness import APPROVE
from tests.inprocess import Chat
from tests.models.dialects import PNG, Anthropic, Google, Responses
from tests.models.standin import Reply
from tests.scripted import call

pytestmark = pytest.mark.system

FETCH = Reply([("fetch", "{}")])


def returning(content, artifact=None):
    @tool
    def fetch(call_id: Annotated[str, InjectedToolCallId]):
        """Fetch something."""
        return ToolMessage(content, artifact=artifact, tool_call_id=call_id, name="fetch")

    return fetch


def data(kind, mime, raw):
    return {"type": kind, "mime_type": mime, "base64": base64.b64encode(raw).decode()}


@pytest.mark.parametrize("sound", ["audio", "file"])
def test_every_kind_of_block_is_sent_in_a_form_that_the_provider_takes(provider, sound):
    blocks = [
        {"type": "text", "text": "The first part.", "id": "lc_1"},
        {"type": "text", "text": ""},
        {"type": "image", "mime_type": "image/png", "base64": PNG, "id": "lc_2"},
        data("image", "image/svg+xml", b"<svg/>"),
        {"type": "image", "url": "file:///chart.png"},
        data(sound, "audio/wav", b"RIFF"),
        data("file", "video/mp4", b"film"),
        data("file", "application/pdf", b"%PDF-1.4"),
        data("file", "application/zip", b"PK"),
        data("file", "text/csv; charset=utf-8", "城市,人口".encode()),
        {
            "type": "text-plain" if sound == "audio" else "file",
            "mime_type": "text/plain",
            "text": "A plain file.",
        },
        {"type": "json", "json": {"total": 4711}},
    ]
    provider.script = [FETCH]
    chat = Chat(tools=[returning(blocks)])
    chat.say()
    chat.resume(APPROVE)
    assert (provider.refused, chat.messages[-1].text) == ([], "All done.")
    for words in ("The first part.", "城市,人口", "A plain file.", "4711", "application/zip", "chart.png"):
        assert words in provider.last
    assert (PNG in provider.last) == isinstance(provider.dialect, Responses | Anthropic | Google)
    assert ("UklGRg==" in provider.last) == isinstance(provider.dialect, Google)
    assert PNG in str(chat.messages[2].content)


def test_an_image_that_the_provider_refuses_does_not_break_the_thread(serve):
    provider = serve("anthropic")
    provider.script = [FETCH]
    chat = Chat(tools=[returning([data("image", "image/png", b"not a picture")])])
    chat.say()
    chat.resume(APPROVE)
    assert (provider.refused, chat.messages[-1].text) == (["Could not process image"], "All done.")
    assert "cannot be shown: image, image/png" in provider.last


def test_reasoning_that_the_provider_no_longer_takes_does_not_break_the_thread(serve):
    provider, chat = serve("anthropic"), Chat(tools=[])
    chat.say()
    provider.script = [400]
    chat.say()
    assert chat.messages[-1].text == "All done." and "All done." in provider.last
    assert ["signature" in str(request) for request in provider.seen] == [False, True, False]


@pytest.mark.parametrize("limit", ["4000", None])
def test_a_conversation_past_the_context_goes_on(provider, monkeypatch, limit):
    """With no limit set, it is the provider's refusal that says how much is too much."""
    if limit:
        monkeypatch.setenv("SIGNOFF_MAX_INPUT", limit)
    provider.context = 16_000
    chat = Chat(tools=[returning("start " + "x" * 30_000 + " end")])
    for n in range(3):
        provider.script = [FETCH]
        chat.say(f"Question {n}. " + "y" * 5000)
        chat.resume(APPROVE)
        assert chat.messages[-1].text == "All done."
        assert all(words in provider.last for words in (f"Question {n}", "start x", "x end", "left out"))
    assert "Question 0" not in provider.last
    assert set(provider.refused) == (set() if limit else {provider.dialect.too_long})
    assert (len(chat.messages), len(chat.results[0])) == (12, 30_010)


def test_a_message_that_can_never_fit_is_said_and_the_next_one_works(serve):
    serve("compatible").context = 16_000
    chat = Chat(tools=[])
    with pytest.raises(SignoffError, match="Send a shorter message"):
        chat.say("x" * 50_000)
    chat.say()
    assert chat.messages[-1].text == "All done."


sizes = st.integers(0, 4000)
steps = st.lists(st.lists(sizes, min_size=1, max_size=3), max_size=4)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(sizes, steps), min_size=1, max_size=4), st.integers(2000, 6000))
def test_trimming_keeps_whole_pairs_the_question_and_the_newest_step(turns, room):
    history = []
    for asked, turn in turns:
        history.append(question := HumanMessage("q" * asked, id=str(len(history))))
        for results in turn:
            ids = [f"{len(history)}-{n}" for n in range(len(results))]
            history.append(AIMessage("", tool_calls=[call("fetch", id) for id in ids], id=ids[0]))
            for id, size in zip(ids, results, strict=True):
                history.append(ToolMessage("r" * size, tool_call_id=id, id=f"r{id}"))
    sent, trimmed = fit(history, room)
    assert tokens(sent) <= room and trimmed == (sent != history)
    assert sent[0].type == "human" and question in sent and sent[-1].id == history[-1].id
    made = [c["id"] for message in sent if message.type == "ai" for c in message.tool_calls]
    assert made == [message.tool_call_id for message in sent if message.type == "tool"]


@pytest.mark.parametrize("part", ["text", "image", "artifact"])
def test_a_result_of_50_mb_is_cut_says_so_and_bloats_nothing(part):
    huge = "x" * 50_000_000
    image = [{"type": "text", "text": "A scan."}, {"type": "image", "mime_type": "image/png", "base64": huge}]
    result = {"text": (huge,), "image": (image,), "artifact": ("A table.", {"rows": huge})}[part]
    chat = Chat([call("fetch")], AIMessage("Read."), AIMessage("Welcome."), tools=[returning(*result)])
    with SqliteSaver.from_conn_string("threads.db") as chat.saver:
        chat.reload()
        [pending] = chat.say()
        chat.resume(APPROVE)
        chat.say("Thanks.")
        assert "SIGNOFF_MAX_RESULT" in chat.results[0] and len(chat.results[0]) < 1_000_200
    assert chat.request(pending).status == "done"
    assert Path("threads.db").stat().st_size < 10_000_000
    assert 0 < sum(file.stat().st_size for file in Path(".signoff").glob("signoff.db*")) < 5_000_000
